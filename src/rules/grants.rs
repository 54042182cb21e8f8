//! Whether a namespace has opted in, and which registries it is granted.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use kube::core::{Expression, Selector, SelectorExt};

use super::secret::Contents;
use crate::config::{Grant, INJECT, Recipients, Settings};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OptIn {
    /// Opted in. There is at most one grant for each server, and there may be none.
    Selected(Box<[Arc<Grant>]>),
    /// Labelled `pullkey/inject=disabled`, which wins over any selector.
    Disabled,
    Unselected,
}

impl OptIn {
    pub fn of(settings: &Settings, name: &str, labels: &BTreeMap<String, String>) -> Self {
        if labels.get(INJECT).is_some_and(|value| value == "disabled") {
            return Self::Disabled;
        }
        if !settings.namespace_selector.matches(labels) {
            return Self::Unselected;
        }
        let mut grants: Vec<Arc<Grant>> = Vec::new();
        for registry in &settings.registries {
            let matches = match &registry.recipients {
                Recipients::All => true,
                Recipients::Named(globs) => globs.iter().any(|glob| glob.matches(name)),
                Recipients::Selected(selector) => selector.matches(labels),
            };
            if matches
                && !grants
                    .iter()
                    .any(|grant| grant.server == registry.grant.server)
            {
                grants.push(registry.grant.clone());
            }
        }
        Self::Selected(grants.into())
    }

    pub fn grants(&self) -> &[Arc<Grant>] {
        match self {
            Self::Selected(grants) => grants,
            Self::Disabled | Self::Unselected => &[],
        }
    }

    /// When to remove our Secret, or `None` while it is to be kept.
    pub fn clean_up_at(&self, secret: &Contents) -> Option<Timestamp> {
        match self {
            // Clean-up is over, and an entry that an account has from now on is its owner's.
            _ if secret.deleted => None,
            Self::Selected(grants) if !grants.is_empty() => None,
            Self::Selected(_) | Self::Disabled => Some(Timestamp::MIN),
            // A label that merely vanished is often an accident, so what still works may stay.
            Self::Unselected => {
                let last_expiry = secret
                    .entries
                    .iter()
                    .map(|entry| entry.lifetime.expires_at)
                    .max();
                // With nothing of ours left in it, it is empty, or somebody has taken it back.
                last_expiry.or(secret.intact.then_some(Timestamp::MIN))
            }
        }
    }
}

/// The labels, as `KEY=VALUE`, that a namespace must gain to match. `None` if gaining some is not enough.
pub fn missing_labels(
    selector: &Selector,
    labels: &BTreeMap<String, String>,
) -> Option<Vec<String>> {
    let unmet = selector
        .clone()
        .into_iter()
        .filter(|expression| !expression.matches(labels));
    unmet
        .map(|expression| {
            let (key, value) = match expression {
                Expression::Equal(key, value) => (key, value),
                Expression::In(key, values) => (key, values.into_iter().next()?),
                Expression::Exists(key) => (key, "enabled".into()),
                _ => return None,
            };
            // Kubernetes sets this one to the namespace's name.
            (key != "kubernetes.io/metadata.name").then(|| format!("{key}={value}"))
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::credential::tests::{credential, minute};

    fn opt_in(yaml: &str, name: &str, labels: &[(&str, &str)]) -> OptIn {
        let labels = labels.iter().map(|&(k, v)| (k.into(), v.into())).collect();
        OptIn::of(&Settings::example(yaml), name, &labels)
    }

    #[test]
    fn the_first_matching_entry_for_each_server_decides() {
        let yaml = "registries:
  - {server: a.azurecr.io, namespaces: ['shop-*', 'caf?'], repositories: [shop]}
  - {server: a.azurecr.io}
  - {server: b.azurecr.io, namespaceSelector: {matchLabels: {team: b}}}";
        let ids = |name, team| -> Vec<_> {
            let opt_in = opt_in(yaml, name, &[(INJECT, "enabled"), ("team", team)]);
            opt_in.grants().iter().map(|grant| grant.id).collect()
        };
        assert_eq!(ids("shop-eu", "a"), [0]);
        assert_eq!(ids("cafe", "b"), [0, 2]);
        assert_eq!(ids("my-shop-eu", "a"), [1]);
        assert_eq!(ids("cafes", "a"), [1]);
    }

    #[test]
    fn disabled_wins_over_a_selector_for_all_but_some() {
        let yaml = "registries: [{server: a.azurecr.io}]
namespaceSelector: {matchExpressions: [{key: tier, operator: NotIn, values: [system]}]}";
        assert_eq!(opt_in(yaml, "x", &[]).grants().len(), 1);
        assert_eq!(opt_in(yaml, "x", &[("tier", "system")]), OptIn::Unselected);
        assert_eq!(opt_in(yaml, "x", &[(INJECT, "disabled")]), OptIn::Disabled);
    }

    #[test]
    fn only_a_vanished_label_waits_for_expiry() {
        let entries = [
            credential("a.io", "g", 0).entry,
            credential("b.io", "g", 20).entry,
        ];
        let secret = Contents {
            entries: entries.into(),
            intact: true,
            must_recreate: false,
            deleted: false,
        };
        assert_eq!(OptIn::Unselected.clean_up_at(&secret), Some(minute(200)));
        assert_eq!(OptIn::Disabled.clean_up_at(&secret), Some(Timestamp::MIN));
        assert_eq!(
            OptIn::Selected([].into()).clean_up_at(&secret),
            Some(Timestamp::MIN)
        );
        let granted = opt_in(
            "registries: [{server: a.azurecr.io}]",
            "x",
            &[(INJECT, "enabled")],
        );
        assert_eq!(granted.clean_up_at(&secret), None);
    }

    #[test]
    fn a_secret_that_somebody_refilled_by_hand_outlives_the_label() {
        let secret = |intact| Contents {
            entries: [].into(),
            intact,
            must_recreate: false,
            deleted: false,
        };
        assert_eq!(OptIn::Unselected.clean_up_at(&secret(false)), None);
        assert_eq!(
            OptIn::Unselected.clean_up_at(&secret(true)),
            Some(Timestamp::MIN)
        );
    }
}
