//! Taking over a pull Secret that a script or another controller made.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::ObjectMeta;
use serde_json::{Value, json};

use crate::config::syntax;

/// The accounts that listed the Secret when it was adopted, with commas between them.
const LISTED_BY: &str = "pullkey/listed-by";
/// A tenant can write the annotation, and what it says is kept in memory.
const MAX_LISTED_BY: usize = 1000;
/// No docker config with a login is shorter in base64.
const SHORTEST_ENCODED: usize = 40;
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
                "Secret {secret} cannot be adopted: it is immutable, or holds anything but one \
                 .dockerconfigjson with `auths` alone. Delete it, or choose another secretName."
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

/// Those of a foreign Secret's `hosts` that [`check`] goes by: the granted ones, and the first other.
pub fn deciding_hosts(hosts: Box<[String]>, is_granted: impl Fn(&str) -> bool) -> Box<[String]> {
    let other = hosts.iter().find(|host| !is_granted(host));
    let other = other.map(|host| format!("{host:.300}"));
    let granted: BTreeSet<_> = hosts.into_iter().filter(|host| is_granted(host)).collect();
    granted.into_iter().chain(other).collect()
}

/// A merge patch that cuts the ties by which the previous owner would delete or prune the Secret.
/// It also drops whatever may hold a copy of its `secrets`, and records the `accounts` that list it already.
pub fn release_patch(live: &ObjectMeta, secrets: &[String], accounts: &[Box<str>]) -> Value {
    let mut patch = json!({ "metadata": {
        "resourceVersion": live.resource_version,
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
            "kubectl.kubernetes.io/last-applied-configuration": null,
        },
    }});
    let quotes = |text: &str| secrets.iter().any(|secret| text.contains(secret));
    for (key, text) in live.labels.iter().flatten() {
        if quotes(text) {
            patch["metadata"]["labels"][key] = Value::Null;
        }
    }
    for (key, text) in live.annotations.iter().flatten() {
        if key != LISTED_BY && (quotes(text) || may_be_encoded(text)) {
            patch["metadata"]["annotations"][key] = Value::Null;
        }
    }
    patch
}

/// Tools keep their last apply in base64, some of them compressed, where no search would find a password.
fn may_be_encoded(text: &str) -> bool {
    let mut runs = text.split(|c: char| !c.is_ascii_alphanumeric() && !"+/".contains(c));
    runs.any(|run| run.len() >= SHORTEST_ENCODED)
}

/// The accounts that listed a Secret when it was adopted.
pub fn listed_by(annotations: &BTreeMap<String, String>) -> impl Iterator<Item = &str> {
    let list = annotations.get(LISTED_BY).into_iter();
    list.flat_map(|names| names.split(','))
        .filter(|name| syntax::is_object_name(name))
        .take(MAX_LISTED_BY)
}

#[cfg(test)]
mod tests {
    use super::*;
    #[test]
    fn a_copy_of_the_credential_is_dropped_in_whatever_form_and_other_notes_stay() {
        let config = br#"{"auths": {"a.io": {"Auth": "bWU6aHVudGVyMg=="}}}"#;
        let secrets = crate::rules::secret::docker_config::Auths::parse(config)
            .unwrap()
            .secrets();
        let mut meta = json!({
            "labels": {"team": "shop", "hint": "hunter2"},
            "annotations": {
                "kapp.k14s.io/original": r#"{"stringData": {"password": "hunter2"}}"#,
                "copy": "bWU6aHVudGVyMg==",
                "objectset.rio.cattle.io/applied": "H4sIAAAAAAAA/3yOwUrEMBCGX2WZc7Mm27RpC54UTyIIgndJJ1M3bpOUZFqRpe8uqRdB9Dj/fHzz",
                "runbook": "https://wiki.example.test/platform/registries/pull-secrets",
            },
        });
        let patch = release_patch(
            &serde_json::from_value(meta.clone()).unwrap(),
            &secrets,
            &[],
        );
        json_patch::merge(&mut meta, &patch["metadata"]);
        let runbook = "https://wiki.example.test/platform/registries/pull-secrets";
        assert_eq!(
            meta,
            json!({"labels": {"team": "shop"}, "annotations": {"runbook": runbook}})
        );
    }
}
