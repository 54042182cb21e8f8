//! The namespaces of a cluster, as far as a policy depends on them.

use std::collections::BTreeMap;

use anyhow::Context;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, ResourceExt, api::ListParams};

use crate::k8s::api;

pub type Labels = BTreeMap<String, String>;
/// The labels of each, by name.
pub type Namespaces = BTreeMap<String, Labels>;

/// The one that is named, or else all. Those that are being deleted are left out.
pub async fn read(client: &Client, only: Option<&str>) -> anyhow::Result<Namespaces> {
    let summarise = |namespace: Namespace| {
        let alive = namespace.metadata.deletion_timestamp.is_none();
        alive.then(|| (namespace.name_any(), namespace.labels().clone()))
    };
    let all = Api::all(client.clone());
    let found = match only {
        Some(name) => api::call(all.get(name))
            .await
            .map(|found| Vec::from_iter(summarise(found))),
        None => api::list(&all, ListParams::default(), summarise).await,
    };
    Ok(found
        .context("cannot read namespaces")?
        .into_iter()
        .collect())
}
