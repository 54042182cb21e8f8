//! Taking over a pull Secret that a script or another controller made.

use serde_json::{Value, json};

use super::credential::Offer;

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

/// Whether pullkey can replace every one of `hosts` right now, or why it never will.
pub fn is_possible(hosts: Option<&[String]>, offers: &[Offer]) -> Result<bool, Refusal> {
    hosts
        .ok_or(Refusal::NotUpdatable)?
        .iter()
        .try_fold(true, |ready, host| {
            let offer = offers.iter().find(|offer| *offer.server == **host);
            let offer = offer.ok_or_else(|| Refusal::WouldDrop(host.clone()))?;
            Ok(ready && offer.credential.is_some())
        })
}

/// A merge patch that cuts the ties by which the previous owner would delete or prune the Secret.
pub fn release_patch(resource_version: &str) -> Value {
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
            "argocd.argoproj.io/tracking-id": null,
            // This one also holds a copy of the old credential.
            "kubectl.kubernetes.io/last-applied-configuration": null,
        },
    }})
}
