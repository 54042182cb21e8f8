//! Why a pod in an opted-in namespace is left without the reference. Callers choose the words.

use super::account::{Account, Exclusion, Marks};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exemption {
    /// So that pullkey can never keep the cluster or itself from starting. It covers accounts too.
    SystemNamespace,
    /// The API server refuses a mirror pod that names a Secret.
    MirrorPod,
    PodOptedOut,
    AccountOptedOut,
    /// Its account enforces mountable secrets and does not list ours, so it would be refused.
    MountableSecrets,
}

impl Exemption {
    pub fn of_namespace(name: &str, own_namespace: &str) -> Option<Self> {
        (name == "kube-system" || name == own_namespace).then_some(Self::SystemNamespace)
    }

    pub fn of_pod(is_mirror: bool, marks: Marks) -> Option<Self> {
        let opted_out = marks.opts_out().then_some(Self::PodOptedOut);
        is_mirror.then_some(Self::MirrorPod).or(opted_out)
    }

    pub fn of_account(account: &Account) -> Option<Self> {
        if account.exclusion == Some(Exclusion::OptedOut) {
            return Some(Self::AccountOptedOut);
        }
        (account.limits_secrets && !account.lists_secret).then_some(Self::MountableSecrets)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Exemption::*, *};
    use crate::rules::admission::account::{CLIENT_ID, ENFORCE_MOUNTABLE};

    #[test]
    fn only_kube_system_and_pullkeys_own_namespace_are_exempt() {
        for (name, exempt) in [
            ("kube-system", true),
            ("own", true),
            ("kube-public", false),
            ("shop", false),
        ] {
            assert_eq!(
                Exemption::of_namespace(name, "own").is_some(),
                exempt,
                "{name}"
            );
        }
    }

    #[test]
    fn a_pod_is_exempt_as_a_mirror_or_by_opting_out() {
        for (is_mirror, label, expected) in [
            (false, None, None),
            (false, Some("enabled"), None),
            (false, Some("disabled"), Some(PodOptedOut)),
            (true, None, Some(MirrorPod)),
            (true, Some("disabled"), Some(MirrorPod)),
        ] {
            let marks = Marks {
                label,
                is_federated: true,
                ..Marks::default()
            };
            assert_eq!(Exemption::of_pod(is_mirror, marks), expected);
        }
    }

    #[test]
    fn an_account_exempts_its_pods_by_opting_out_or_by_refusing_the_secret() {
        let (out, limit) = (
            json!({"pullkey/inject": "disabled"}),
            json!({ENFORCE_MOUNTABLE: "true"}),
        );
        for (metadata, listed, expected) in [
            (json!({}), "other", None),
            (json!({"annotations": {CLIENT_ID: "any"}}), "other", None),
            (json!({"labels": out}), "other", Some(AccountOptedOut)),
            (
                json!({"annotations": out}),
                "acr-pull",
                Some(AccountOptedOut),
            ),
            (
                json!({"annotations": limit}),
                "other",
                Some(MountableSecrets),
            ),
            (json!({"annotations": limit}), "acr-pull", None),
            (
                json!({"annotations": {ENFORCE_MOUNTABLE: "false"}}),
                "other",
                None,
            ),
        ] {
            let account = json!({"metadata": metadata, "imagePullSecrets": [{"name": listed}]});
            let account = Account::of(&serde_json::from_value(account).unwrap(), "acr-pull");
            assert_eq!(Exemption::of_account(&account), expected, "{metadata}");
        }
    }
}
