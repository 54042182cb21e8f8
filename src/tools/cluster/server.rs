//! The snapshot of one installation: the objects that the chart made, and what they say of its replicas.

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::api::{
    admissionregistration::v1::MutatingWebhookConfiguration,
    apps::v1::Deployment,
    coordination::v1::Lease,
    core::v1::{Pod, PodSpec, Secret, ServiceAccount},
    discovery::v1::{Endpoint, EndpointSlice},
};
use kube::{Api, Client, ResourceExt, api::ListParams};

use super::{
    backstop::{self, Backstop},
    image_password::{
        ImagePassword, Lookup, {self},
    },
    installation::{
        Installation, Location, {self},
    },
    lock, rights,
};
use crate::{
    azure::Http,
    k8s::api,
    rules::{access::image::Image, election::Roster, problem::printable},
};

pub struct ServerState<'a> {
    pub installation: &'a Installation,
    pub deployment: api::Result<Option<Deployment>>,
    pub account: api::Result<Option<ServiceAccount>>,
    pub lease: api::Result<Option<Lease>>,
    pub has_endpoints: api::Result<bool>,
    pub registration: api::Result<Option<MutatingWebhookConfiguration>>,
    pub locked_labels: api::Result<BTreeSet<String>>,
    pub backstop: api::Result<Backstop>,
    pub tls_name: String,
    pub tls: api::Result<Option<Secret>>,
    /// What its account needs and may not do. `None` without the configuration.
    pub missing_rights: Option<api::Result<Vec<String>>>,
    /// Another installation that has the same `secretName`.
    pub rival: Option<Location>,
    /// The one with which the nodes pull a self-built image.
    pub image_secret: api::Result<Option<Secret>>,
    /// What the registry says to that Secret's password, if it has been tried.
    pub image_lookup: Option<Lookup>,
    pub now: Timestamp,
}

impl<'a> ServerState<'a> {
    pub async fn read(client: &Client, installation: &'a Installation) -> Self {
        let location = &installation.location;
        let (namespace, name) = (&*location.namespace, &*location.name);
        let settings = installation.settings.as_ref().ok();
        let registrations = Api::all(client.clone());
        let image_secret = image_password::secret_name(name);
        let (
            deployment,
            account,
            lease,
            image_secret,
            registration,
            locked_labels,
            backstop,
            has_endpoints,
            missing_rights,
            rival,
        ) = tokio::join!(
            api::get(client, namespace, name),
            api::get(client, namespace, name),
            api::get(client, namespace, name),
            api::get(client, namespace, &image_secret),
            api::call(registrations.get_opt(name)),
            lock::locked_labels(client, location),
            backstop::read(client, location),
            has_endpoints(client, location),
            async { Some(rights::missing(client, location, settings?).await) },
            async { installation::rival(client, location, &settings?.secret_name).await },
        );
        let mounted = deployment.iter().flatten().find_map(mounted_tls_secret);
        let tls_name = mounted.unwrap_or_else(|| format!("{name}-tls"));
        Self {
            installation,
            tls: api::get(client, namespace, &tls_name).await,
            tls_name,
            deployment,
            account,
            lease,
            has_endpoints,
            registration,
            locked_labels,
            backstop,
            missing_rights,
            rival,
            image_secret,
            image_lookup: None,
            now: Timestamp::now(),
        }
    }

    /// Asks the registry for pullkey's own image, as a new node would.
    pub async fn try_image_password(&mut self, http: &Http) {
        let lookup = async {
            let pod = pod_template(self.deployment.as_ref().ok()?.as_ref()?)?;
            let secret = self.image_secret.as_ref().ok()?.as_ref()?;
            let mut listed = pod.image_pull_secrets.iter().flatten();
            listed.find(|entry| entry.name == secret.name_any())?;
            let image = Image::parse(pod.containers.first()?.image.as_ref()?)?;
            let password = ImagePassword::read(secret, &image.host.parse().ok()?)?;
            Some(
                password
                    .look_up(http, image.repository, image.reference)
                    .await,
            )
        };
        self.image_lookup = lookup.await;
    }

    pub fn location(&self) -> &'a Location {
        &self.installation.location
    }
}

pub fn pod_template(deployment: &Deployment) -> Option<&PodSpec> {
    deployment.spec.as_ref()?.template.spec.as_ref()
}

fn mounted_tls_secret(deployment: &Deployment) -> Option<String> {
    let volumes = pod_template(deployment)?.volumes.as_ref()?;
    let volume = volumes.iter().find(|volume| volume.name == "tls")?;
    volume.secret.as_ref()?.secret_name.clone()
}

async fn has_endpoints(
    client: &Client,
    Location { namespace, name }: &Location,
) -> api::Result<bool> {
    let is_ready = |endpoint: &Endpoint| {
        let conditions = endpoint.conditions.as_ref();
        conditions.and_then(|conditions| conditions.ready) != Some(false)
    };
    let ready = |slice: EndpointSlice| slice.endpoints.iter().any(is_ready).then_some(());
    let of_service = ListParams::default().labels(&format!("kubernetes.io/service-name={name}"));
    let slices = Api::namespaced(client.clone(), namespace);
    Ok(!api::list(&slices, of_service, ready).await?.is_empty())
}

pub async fn own_pods(
    client: &Client,
    Location { namespace, name }: &Location,
) -> api::Result<Vec<Pod>> {
    let own =
        |pod: Pod| (pod.spec.as_ref()?.service_account_name.as_ref() == Some(name)).then_some(pod);
    api::list(
        &Api::namespaced(client.clone(), namespace),
        ListParams::default(),
        own,
    )
    .await
}

/// What keeps the newest of an installation's pods from being ready, as a line.
pub async fn why_not_ready(client: &Client, location: &Location) -> Option<String> {
    let Location { namespace, name } = location;
    let pod = own_pods(client, location)
        .await
        .ok()?
        .into_iter()
        .max_by_key(Pod::creation_timestamp)?;
    let lease = api::call(Api::<Lease>::namespaced(client.clone(), namespace).get(name)).await;
    let roster = lease
        .map(|lease| Roster::of(&lease, Timestamp::now()))
        .unwrap_or_default();
    let held_back = roster
        .held_back
        .iter()
        .find(|note| note.pod == pod.name_any());
    let refusal = held_back.and_then(|note| Some(note.failures.first()?.sentence()));
    let status = pod.status.as_ref()?;
    let container = status.container_statuses.iter().flatten().next();
    let crash = container.and_then(|one| {
        one.last_state
            .as_ref()?
            .terminated
            .as_ref()?
            .message
            .as_ref()
    });
    let wait = container.and_then(|one| one.state.as_ref()?.waiting.as_ref()?.message.as_ref());
    let condition = status
        .conditions
        .iter()
        .flatten()
        .find_map(|one| one.message.as_ref());
    Some(format!(
        "Pod {}: {:.600}\n",
        pod.name_any(),
        printable(refusal.as_ref().or(crash).or(wait).or(condition)?)
    ))
}

#[cfg(test)]
impl<'a> ServerState<'a> {
    /// One in which every object is missing.
    pub fn example(installation: &'a Installation) -> Self {
        Self {
            installation,
            deployment: Ok(None),
            account: Ok(None),
            lease: Ok(None),
            has_endpoints: Ok(false),
            registration: Ok(None),
            locked_labels: Ok(BTreeSet::new()),
            backstop: Ok(Backstop::Impossible),
            tls_name: "pullkey-tls".into(),
            tls: Ok(None),
            missing_rights: None,
            rival: None,
            image_secret: Ok(None),
            image_lookup: None,
            now: Timestamp::UNIX_EPOCH,
        }
    }
}
