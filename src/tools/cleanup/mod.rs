//! Removes what an installation left behind, with the user's own rights.
//!
//! A Secret goes after its references, because Flux fails on a reference to a missing one. It is
//! also the only record of progress, so an interrupted run resumes.

mod accounts;
mod find;

use futures::{StreamExt, stream};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Secret};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;

use crate::{
    config::Host,
    k8s::{
        api, secrets,
        store::{Version, version_of},
    },
    rules::{
        problem::printable,
        secret::{Layout, Template},
    },
    tools::cluster::{installation::Location, leftovers::Leftover},
};

const CONCURRENCY: usize = 8;

/// What to look for.
pub struct CleanupQuery {
    pub secret_name: String,
    /// The installation's, which its Lease and its Argo CD Secrets bear.
    pub name: String,
    /// Those of Argo CD's registries that no pull Secret mentions.
    pub registries: Vec<Host>,
    /// The installation that is being uninstalled. It counts as gone, and only its own Secrets are taken.
    pub leaving: Option<Location>,
}

pub struct CleanupPlan {
    pub items: Vec<CleanupItem>,
    /// What is left over under other names, and stays.
    pub others: Vec<Leftover>,
}

/// One object to remove. The field names are part of the JSON output.
#[derive(Serialize)]
pub struct CleanupItem {
    pub kind: ObjectKind,
    pub namespace: String,
    pub name: String,
    /// The accounts that listed it.
    pub accounts: Vec<String>,
    /// Those that listed it before pullkey adopted it. They keep their reference.
    #[serde(rename = "keptFor")]
    pub kept_for: Vec<String>,
    pub outcome: CleanupOutcome,
    pub problem: Option<String>,
    #[serde(skip)]
    version: Version,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum ObjectKind {
    PullSecret,
    ArgoCdSecret,
    Lease,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum CleanupOutcome {
    Planned,
    Removed,
    /// Kept without its credentials, because an account still lists it.
    Emptied,
    Failed,
}

/// One failure does not stop the rest.
pub async fn carry_out(client: &Client, items: &mut [CleanupItem]) {
    let remove = async |item: &mut CleanupItem| {
        (item.outcome, item.problem) = match item.remove(client).await {
            Ok(None) if item.kept_for.is_empty() => (CleanupOutcome::Removed, None),
            Ok(None) => (CleanupOutcome::Emptied, None),
            Ok(Some(obstacle)) => (CleanupOutcome::Emptied, Some(printable(&obstacle))),
            Err(error) => (CleanupOutcome::Failed, Some(printable(&error.to_string()))),
        };
    };
    let removals = stream::iter(items).map(remove);
    removals.buffer_unordered(CONCURRENCY).collect::<()>().await;
}

impl CleanupItem {
    pub fn new(kind: ObjectKind, object: &impl Resource) -> Self {
        Self {
            kind,
            namespace: object.namespace().unwrap_or_default(),
            name: object.name_any(),
            accounts: Vec::new(),
            kept_for: Vec::new(),
            outcome: CleanupOutcome::Planned,
            problem: None,
            version: version_of(object),
        }
    }

    /// `Some` is what kept a reference from being removed.
    async fn remove(&self, client: &Client) -> api::Result<Option<String>> {
        let secrets = Api::<Secret>::namespaced(client.clone(), &self.namespace);
        if self.kind == ObjectKind::PullSecret {
            // The user may have taken a while to agree, and by now the Secret may be another's.
            let live = api::call(secrets.get_metadata_opt(&self.name)).await?;
            if live.is_some_and(|live| version_of(&live) != self.version) {
                return Err(api::Error::conflict());
            }
            let obstacle =
                accounts::withdraw_all(client, &self.namespace, &self.name, &self.kept_for).await?;
            if obstacle.is_some() || !self.kept_for.is_empty() {
                let empty = Template::plain(&self.name, Layout::DockerConfig).render(Vec::new());
                secrets::apply(&secrets, empty, self.version).await?;
                return Ok(obstacle);
            }
        }
        let params = api::delete_at(self.version);
        if self.kind == ObjectKind::Lease {
            let leases = Api::<Lease>::namespaced(client.clone(), &self.namespace);
            api::call(leases.delete_opt(&self.name, &params)).await?;
        } else {
            api::call(secrets.delete_opt(&self.name, &params)).await?;
        }
        Ok(None)
    }
}
