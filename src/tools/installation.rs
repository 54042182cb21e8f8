//! Finds a cluster's installations, and reads their configuration.
//!
//! Only cluster-scoped objects say where one is. A tenant can put a look-alike ConfigMap in their
//! own namespace, and it must not decide which hosts are contacted or what is deleted.

use std::{collections::BTreeSet, str::FromStr};

use futures::future::join_all;
use k8s_openapi::api::{
    admissionregistration::v1::MutatingWebhookConfiguration, apps::v1::Deployment,
    core::v1::ConfigMap, rbac::v1::ClusterRoleBinding,
};
use kube::{Api, Client, api::ListParams};
use serde_with::SerializeDisplay;

use super::findings::{Finding, Seen, Status, printable, unseen};
use crate::{
    config::{CONFIG_KEY, Environment, Settings, syntax},
    k8s::api,
};

const LABEL: &str = "app.kubernetes.io/name=pullkey";

pub const LINK: &str = "installation";
pub const REPLICAS: &str = "replicas";
pub const RESTORE: &str = "`helm upgrade` restores it.";

/// Where an installation is, written `NAMESPACE/NAME`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display, SerializeDisplay)]
#[display("{namespace}/{name}")]
pub struct Location {
    pub namespace: String,
    pub name: String,
}

pub struct Installation {
    pub location: Location,
    /// Or why they are not known.
    pub settings: Result<Settings, Finding>,
}

/// The one at `location`, or else all of them.
pub async fn find(client: &Client, location: Option<&Location>) -> Seen<Vec<Installation>> {
    let locations = match location {
        Some(location) => [location.clone()].into(),
        None => locations(client).await?,
    };
    Ok(join_all(
        locations
            .into_iter()
            .map(|at| Installation::read(client, at)),
    )
    .await)
}

/// Like [`find`]. Work in one `namespace` can go on without them, so then a refusal is no error.
pub async fn find_for(
    client: &Client,
    location: Option<&Location>,
    namespace: Option<&str>,
) -> anyhow::Result<Seen<Vec<Installation>>> {
    match find(client, location).await {
Err(error) if namespace.is_none() || !error.is_denial() => Err(anyhow::Error::new(error).context(
"cannot look for installations; name one with --installation, or your own namespace with -n")),
found => Ok(found),
}
}

/// A warning if another installation has the same `secret` name.
pub async fn rival(client: &Client, own: &Location, secret: &str) -> Option<Finding> {
    let mut all = find(client, None).await.ok()?.into_iter();
    let rival = all.find(|one| {
        one.location != *own
            && one
                .settings
                .iter()
                .any(|settings| settings.secret_name == secret)
    })?;
    Some(Status::Warning.on(LINK, format!(
        "{} also keeps Secrets named {secret}. In a namespace that both serve, only the first to write counts. Give each its own secretName.",
        rival.location
    )))
}

pub fn none_found() -> Finding {
    Status::Failed.on(
        LINK,
        "pullkey is not installed in this cluster. Check the context, or install the chart.",
    )
}

/// Either object is enough, so that an installation which has lost the other is still found.
async fn locations(client: &Client) -> Seen<BTreeSet<Location>> {
    let labelled = || ListParams::default().labels(LABEL);
    let (registrations, bindings) = (Api::all(client.clone()), Api::all(client.clone()));
    let (registered, bound) = tokio::join!(
        api::list(
            &registrations,
            labelled(),
            |registration: MutatingWebhookConfiguration| {
                let service = registration.webhooks?.pop()?.client_config.service?;
                Location::new(&service.namespace, &service.name)
            }
        ),
        api::list(&bindings, labelled(), |binding: ClusterRoleBinding| {
            let account = binding.subjects?.pop()?;
            Location::new(&account.namespace?, &account.name)
        }),
    );
    match (registered, bound) {
        (Ok(registered), Ok(bound)) => Ok(registered.into_iter().chain(bound).collect()),
        (Ok(found), Err(_)) | (Err(_), Ok(found)) if !found.is_empty() => {
            Ok(found.into_iter().collect())
        }
        (Err(error), _) | (_, Err(error)) => Err(error),
    }
}

pub async fn replicas_at(client: &Client, location: &Location) -> Finding {
    let deployments = Api::namespaced(client.clone(), &location.namespace);
    replicas(
        &api::call(deployments.get_opt(&location.name)).await,
        location,
    )
}

pub fn replicas(deployment: &Seen<Option<Deployment>>, location: &Location) -> Finding {
    let deployment = match deployment {
        Ok(Some(deployment)) => deployment,
        Ok(None) => {
            return Status::Failed.on(
                REPLICAS,
                format!("Deployment {location} is missing. {RESTORE}"),
            );
        }
        Err(error) => return unseen(REPLICAS, error),
    };
    let wanted = deployment
        .spec
        .as_ref()
        .and_then(|spec| spec.replicas)
        .unwrap_or(1);
    let status = deployment.status.clone().unwrap_or_default();
    let ready = status.ready_replicas.unwrap_or(0);
    let look = "Look at its pods' status and logs.";
    let (status, advice) = match ready {
        0 if wanted == 0 => (Status::Failed, "Scale it up."),
        0 => (Status::Failed, look),
        _ if ready < wanted => (Status::Warning, look),
        _ if status.updated_replicas < status.replicas => (
            Status::Warning,
            "A rollout has not finished, so some may have an older configuration.",
        ),
        _ => (Status::Ok, ""),
    };
    let message = format!("Deployment {location} has {ready} of {wanted} ready. {advice}");
    status.on(REPLICAS, message.trim_end())
}

impl Installation {
    pub async fn read(client: &Client, location: Location) -> Self {
        let maps = Api::<ConfigMap>::namespaced(client.clone(), &location.namespace);
        let settings = match api::call(maps.get_opt(&location.name)).await {
            Ok(map) => settings_in(map, &location),
            Err(error) => Err(unseen(LINK, &error)),
        };
        Self { location, settings }
    }
}

fn settings_in(map: Option<ConfigMap>, location: &Location) -> Result<Settings, Finding> {
    let failed = |why: &str| Status::Failed.on(LINK, format!("ConfigMap {location} {why}"));
    let yaml = map.and_then(|map| map.data?.remove(CONFIG_KEY)).ok_or_else(|| {
        failed("is missing, or has no config.yaml. If pullkey belongs there, `helm upgrade` restores it.")
    })?;
    // The pod may have Azure's variables. These stand for them, and nothing signs in with them.
    let any_id = || Some(uuid::Uuid::nil().to_string());
    let environment = Environment {
        tenant_id: any_id(),
        client_id: any_id(),
        client_secret: any_id().map(Into::into),
        ..Environment::default()
    };
    Settings::parse(&yaml, &[], &environment).map_err(|error| {
        let (error, own) = (printable(&error.to_string()), env!("CARGO_PKG_VERSION"));
        failed(&format!(
            "is not valid for pullkey {own}. If another version is installed, use that one: {error}"
        ))
    })
}

impl Location {
    pub fn parts(&self) -> (&str, &str) {
        (&self.namespace, &self.name)
    }

    fn new(namespace: &str, name: &str) -> Option<Self> {
        (syntax::is_dns_label(namespace) && syntax::is_dns_label(name)).then(|| Self {
            namespace: namespace.into(),
            name: name.into(),
        })
    }
}

impl FromStr for Location {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.split_once('/')
            .and_then(|(namespace, name)| Self::new(namespace, name))
            .ok_or("write the namespace and name of its Deployment, such as pullkey-system/pullkey")
    }
}

#[cfg(test)]
impl Installation {
    pub fn example(location: &str, yaml: &str) -> Self {
        Self {
            location: location.parse().unwrap(),
            settings: Ok(Settings::example(yaml)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools::findings::object;

    #[test]
    fn replicas_are_judged_by_how_many_are_ready_and_current() {
        let location = "system/pullkey".parse().unwrap();
        for (wanted, state, status, words) in [
            (2, "readyReplicas: 2", Status::Ok, "2 of 2"),
            (2, "readyReplicas: 1", Status::Warning, "1 of 2"),
            (
                2,
                "readyReplicas: 2, replicas: 3, updatedReplicas: 1",
                Status::Warning,
                "rollout",
            ),
            (2, "", Status::Failed, "logs"),
            (0, "", Status::Failed, "Scale it up"),
        ] {
            let deployment = object(&format!(
                "{{spec: {{replicas: {wanted}}}, status: {{{state}}}}}"
            ));
            replicas(&Ok(Some(deployment)), &location).assert(status, words);
        }
        replicas(&Ok(None), &location).assert(Status::Failed, "missing");
        replicas(&Err(api::Error::conflict()), &location).assert(Status::NotChecked, "");
    }
}
