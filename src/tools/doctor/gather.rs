//! Reads what the doctor judges. A refusal is kept as a fact, and never ends the walk.

use jiff::Timestamp;
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::Deployment,
        coordination::v1::Lease,
        core::v1::{Pod, Secret, ServiceAccount},
        discovery::v1::EndpointSlice,
    },
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};

use super::{flux, server::Server};
use crate::{
    config::{DEFAULT_SECRET_NAME, syntax},
    k8s::{api, secrets},
    rules::{election::Roster, problem::printable, secret::is_ours},
    tools::{findings::Seen, installation::Location},
};

/// Reads within one namespace.
pub struct Reader<'a> {
    pub client: &'a Client,
    pub namespace: &'a str,
}

pub async fn server(client: &Client, Location { namespace, name }: &Location) -> Server {
    let reader = Reader { client, namespace };
    let (registrations, slices) = (Api::all(client.clone()), reader.api());
    let of_service = ListParams::default().labels(&format!("kubernetes.io/service-name={name}"));
    let ready = |slice: EndpointSlice| {
        let is_ready = |endpoint: &k8s_openapi::api::discovery::v1::Endpoint| {
            endpoint
                .conditions
                .as_ref()
                .and_then(|conditions| conditions.ready)
                != Some(false)
        };
        slice.endpoints.iter().any(is_ready).then_some(())
    };
    let (deployment, account, lease, registration, endpoints) = tokio::join!(
        reader.get::<Deployment>(name),
        reader.get(name),
        reader.get(name),
        api::call(registrations.get_opt(name)),
        api::list(&slices, of_service, ready),
    );
    let mounted = deployment.iter().flatten().find_map(|deployment| {
        let volumes = deployment
            .spec
            .as_ref()?
            .template
            .spec
            .as_ref()?
            .volumes
            .as_ref()?;
        let volume = volumes.iter().find(|volume| volume.name == "tls")?;
        volume.secret.as_ref()?.secret_name.clone()
    });
    let tls_name = mounted.unwrap_or_else(|| format!("{name}-tls"));
    Server {
        tls: reader.get(&tls_name).await,
        tls_name,
        deployment,
        account,
        lease,
        registration,
        has_endpoints: endpoints.map(|ready| !ready.is_empty()),
    }
}

/// What keeps the newest of an installation's pods from being ready, as a line.
pub async fn why_not_ready(
    client: &Client,
    Location { namespace, name }: &Location,
) -> Option<String> {
    let pods = Api::<Pod>::namespaced(client.clone(), namespace);
    let own =
        |pod: Pod| (pod.spec.as_ref()?.service_account_name.as_ref() == Some(name)).then_some(pod);
    let pod = api::list(&pods, ListParams::default(), own)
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

impl Reader<'_> {
    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), self.namespace)
    }

    pub async fn get<K>(&self, name: &str) -> Seen<Option<K>>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
        K: Clone + serde::de::DeserializeOwned + std::fmt::Debug,
    {
        api::call(self.api().get_opt(name)).await
    }

    pub async fn accounts(&self) -> Seen<Vec<ServiceAccount>> {
        api::list(&self.api(), ListParams::default(), Some).await
    }

    /// The Secret of that name. Without one: ours among those that a new pod gets, any of ours, or the default.
    pub async fn pull_secret(
        &self,
        name: Option<&String>,
        given: &[String],
    ) -> Seen<Option<Secret>> {
        if let Some(name) = name {
            return self.get(name).await;
        }
        for name in given.iter().filter(|name| syntax::is_object_name(name)) {
            if let Ok(Some(secret)) = self.get::<Secret>(name).await
                && is_ours(&secret.metadata)
            {
                return Ok(Some(secret));
            }
        }
        match secrets::longest_lasting(&self.api()).await {
            Ok(Some(secret)) => Ok(Some(secret)),
            _ => self.get(DEFAULT_SECRET_NAME).await,
        }
    }

    pub async fn flux_objects(&self) -> Seen<Vec<flux::Source>> {
        let groups = api::call(self.client.list_api_groups()).await?.groups;
        let mut sources = Vec::new();
        for (group, kind, plural) in flux::KINDS {
            let served = groups.iter().filter(|served| served.name == group);
            // A group's versions do not all have each of its kinds.
            for version in served.flat_map(|served| &served.versions) {
                let gvk = GroupVersionKind::gvk(group, &version.version, kind);
                let resource = ApiResource::from_gvk_with_plural(&gvk, plural);
                let objects = Api::<DynamicObject>::namespaced_with(
                    self.client.clone(),
                    self.namespace,
                    &resource,
                );
                let source = |object| flux::Source::of(kind, &object);
                match api::list(&objects, ListParams::default(), source).await {
                    Err(error) if error.is_not_found() => {}
                    found => {
                        sources.extend(found?);
                        break;
                    }
                }
            }
        }
        Ok(sources)
    }
}
