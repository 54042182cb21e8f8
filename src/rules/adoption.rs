//! Taking over a pull Secret that a script or another controller made.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::credential::Offer;
use crate::config::syntax;

/// The accounts that listed the Secret when it was adopted, with commas between them.
const LISTED_BY: &str = "pullkey/listed-by";
/// A tenant can write the annotation, and what it says is kept in memory.
const MAX_LISTED_BY: usize = 1000;
/// Why such an account keeps its reference.
pub const LISTED_BEFORE: &str = "it did so before pullkey adopted the Secret";

/// Why a Secret that is not ours stays as it is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Refusal {
    /// `adoptExisting` is off.
    NotAsked,
    NotUpdatable,
    WouldDrop(String),
}

impl Refusal {
    pub fn explain(&self, secret: &str) -> String {
        match self {
            Self::NotAsked => format!(
                "Secret {secret} is not pullkey's, so it is left alone. Delete it, choose another \
                 secretName, or set adoptExisting to take over a pull Secret."
            ),
            Self::NotUpdatable => format!(
                "Secret {secret} cannot be adopted: it is immutable, or not a readable \
                 kubernetes.io/dockerconfigjson. Delete it, or choose another secretName."
            ),
            Self::WouldDrop(host) => format!(
                "Secret {secret} cannot be adopted: it holds a credential for {host:.100}, which \
                 pullkey would drop. Move that entry to another Secret, or grant that registry."
            ),
        }
    }
}

/// The `hosts` of a foreign Secret, unless they show that it can never be adopted.
pub fn check(
    hosts: Option<&[String]>,
    is_granted: impl Fn(&str) -> bool,
) -> Result<&[String], Refusal> {
    let hosts = hosts.ok_or(Refusal::NotUpdatable)?;
    let dropped = hosts.iter().find(|host| !is_granted(host));
    dropped.map_or(Ok(hosts), |host| Err(Refusal::WouldDrop(host.clone())))
}

/// Whether pullkey can replace every one of `hosts` right now, or why it never will.
pub fn is_possible(hosts: Option<&[String]>, offers: &[Offer]) -> Result<bool, Refusal> {
    let offer = |host: &str| offers.iter().find(|offer| *offer.server == *host);
    let hosts = check(hosts, |host| offer(host).is_some())?;
    Ok(hosts
        .iter()
        .filter_map(|host| offer(host))
        .all(|offer| offer.credential.is_some()))
}

/// A merge patch that cuts the ties by which the previous owner would delete or prune the Secret.
/// It also records the `accounts` that list it already.
pub fn release_patch(resource_version: &str, accounts: &[Box<str>]) -> Value {
    json!({ "metadata": {
        "resourceVersion": resource_version,
        "ownerReferences": null,
        "labels": {
            "app.kubernetes.io/instance": null,
            "argocd.argoproj.io/instance": null,
            "kustomize.toolkit.fluxcd.io/name": null,
            "kustomize.toolkit.fluxcd.io/namespace": null,
        },
        "annotations": {
            LISTED_BY: (!accounts.is_empty()).then(|| accounts.join(",")),
            "argocd.argoproj.io/tracking-id": null,
            // This one also holds a copy of the old credential.
            "kubectl.kubernetes.io/last-applied-configuration": null,
        },
    }})
}

pub fn listed_by(annotations: &BTreeMap<String, String>) -> Box<[Box<str>]> {
    let names = annotations
        .get(LISTED_BY)
        .into_iter()
        .flat_map(|names| names.split(','));
    names
        .filter(|name| syntax::is_object_name(name))
        .take(MAX_LISTED_BY)
        .map(Into::into)
        .collect()
}
