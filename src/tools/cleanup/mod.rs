//! Removes what an installation left behind, with the user's own rights.
//!
//! A Secret goes after its references, because Flux fails on a reference to a missing one. It is
//! also the only record of progress, so an interrupted run resumes.

mod accounts;
mod find;

use futures::{StreamExt, stream};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Secret};
use kube::{
    Api, Client, Resource,
    api::{DeleteParams, ObjectMeta, Patch, PatchParams, Preconditions},
};
use serde::Serialize;

use super::findings::printable;
use crate::{
    config::Host,
    k8s::api,
    rules::{
        MANAGER,
        secret::{Layout, Template},
    },
};

const CONCURRENCY: usize = 8;

/// What to look for. Secrets are only ever asked for by name.
pub struct Request {
    pub secret_name: String,
    /// The installation's, which its Lease and its Argo CD Secrets bear.
    pub name: String,
    /// Those of Argo CD's registries that no pull Secret mentions.
    pub registries: Vec<Host>,
}

/// One object to remove. The field names are part of the JSON output.
#[derive(Serialize)]
pub struct Item {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
    /// The accounts that listed it.
    pub accounts: Vec<String>,
    pub outcome: Outcome,
    pub problem: Option<String>,
    #[serde(skip)]
    unchanged: Preconditions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    PullSecret,
    ArgoCdSecret,
    Lease,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Planned,
    Removed,
    /// Kept without its credentials, because an account still lists it.
    Emptied,
    Failed,
}

/// One failure does not stop the rest.
pub async fn carry_out(client: &Client, items: &mut [Item]) {
    let remove = async |item: &mut Item| {
        (item.outcome, item.problem) = match item.remove(client).await {
            Ok(None) => (Outcome::Removed, None),
            Ok(Some(obstacle)) => (Outcome::Emptied, Some(printable(&obstacle))),
            Err(error) => (Outcome::Failed, Some(printable(&error.to_string()))),
        };
    };
    let removals = stream::iter(items).map(remove);
    removals.buffer_unordered(CONCURRENCY).collect::<()>().await;
}

impl Item {
    pub fn new(kind: Kind, meta: &ObjectMeta) -> Self {
        Self {
            kind,
            namespace: meta.namespace.clone().unwrap_or_default(),
            name: meta.name.clone().unwrap_or_default(),
            accounts: Vec::new(),
            outcome: Outcome::Planned,
            problem: None,
            unchanged: Preconditions {
                resource_version: meta.resource_version.clone(),
                uid: meta.uid.clone(),
            },
        }
    }

    /// `Some` is why it could only be emptied.
    async fn remove(&self, client: &Client) -> Result<Option<String>, api::Error> {
        let secrets = Api::<Secret>::namespaced(client.clone(), &self.namespace);
        if self.kind == Kind::PullSecret {
            // The user may have taken a while to agree, and by now the Secret may be another's.
            let live = api::call(secrets.get_metadata_opt(&self.name)).await?;
            if live.is_some_and(|live| {
                live.metadata.resource_version != self.unchanged.resource_version
            }) {
                return Err(api::Error::conflict());
            }
            if let Some(obstacle) =
                accounts::withdraw_all(client, &self.namespace, &self.name).await?
            {
                self.empty(&secrets).await?;
                return Ok(Some(obstacle));
            }
        }
        let params = DeleteParams::default().preconditions(self.unchanged.clone());
        if self.kind == Kind::Lease {
            let leases = Api::<Lease>::namespaced(client.clone(), &self.namespace);
            api::call(leases.delete_opt(&self.name, &params)).await?;
        } else {
            api::call(secrets.delete_opt(&self.name, &params)).await?;
        }
        Ok(None)
    }

    async fn empty(&self, secrets: &Api<Secret>) -> Result<(), api::Error> {
        let mut empty = Template::plain(&self.name, Layout::DockerConfig).render(&[]);
        let Preconditions {
            resource_version,
            uid,
        } = self.unchanged.clone();
        (empty.meta_mut().resource_version, empty.meta_mut().uid) = (resource_version, uid);
        let params = PatchParams::apply(MANAGER).force();
        api::call(secrets.patch(&self.name, &params, &Patch::Apply(empty)))
            .await
            .map(drop)
    }
}
