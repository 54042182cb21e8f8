//! Every namespace's pull Secret, from one pass over the cluster's Secrets.
//!
//! The API server reads every Secret to answer any list of them, so a second list doubles the time.

use std::collections::HashMap;

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Secret;
use kube::{Client, ResourceExt};

use super::leftovers::Leftover;
use crate::{
    k8s::{api, secrets},
    rules::secret::{Layout, Observed, Template},
};

/// For more missing Secrets than this, another list is quicker than asking for each.
const MAX_SINGLE_READS: usize = 50;

/// By namespace.
type Found = HashMap<String, Observed>;

/// Those that have pullkey's label.
#[derive(Default)]
pub struct LabelledSecrets {
    /// By name. Empty if the caller may list Secrets only by their names, or not at all.
    found: HashMap<String, Found>,
    pub leftover_candidates: Vec<Leftover>,
}

impl LabelledSecrets {
    /// Those with other `names` count only as leftovers.
    pub async fn read(client: &Client, only: Option<&str>, names: &[&str]) -> Self {
        let mut found: HashMap<_, _> = names
            .iter()
            .map(|&name| (name.to_owned(), Found::new()))
            .collect();
        let note = |secret: Secret| {
            if let Some(found) = found.get_mut(&secret.name_any()) {
                found.extend(observe(&secret));
            }
            Leftover::candidate(&secret)
        };
        match api::list(&api::within(client, only), secrets::ours(), note).await {
            Ok(leftover_candidates) => Self {
                found,
                leftover_candidates,
            },
            Err(_) => Self::default(),
        }
    }

    /// The Secrets called `name`. In the namespaces that are `owed` one, that includes a Secret without the label.
    pub async fn named(
        &self,
        client: &Client,
        only: Option<&str>,
        name: &str,
        owed: &[&str],
    ) -> api::Result<Found> {
        if let Some(mut found) = self.found.get(name).cloned() {
            let missing: Vec<_> = owed
                .iter()
                .filter(|namespace| !found.contains_key(**namespace))
                .collect();
            if missing.len() <= MAX_SINGLE_READS {
                let reads = missing
                    .iter()
                    .map(|namespace| api::get(client, namespace, name));
                found.extend(
                    try_join_all(reads)
                        .await?
                        .iter()
                        .flatten()
                        .filter_map(observe),
                );
                return Ok(found);
            }
        }
        let listed = api::list(&api::within(client, only), api::named(name), |secret| {
            observe(&secret)
        })
        .await;
        listed.map(Found::from_iter)
    }
}

fn observe(secret: &Secret) -> Option<(String, Observed)> {
    let template = Template::plain(&secret.name_any(), Layout::DockerConfig);
    Some((secret.namespace()?, template.inspect(secret)))
}
