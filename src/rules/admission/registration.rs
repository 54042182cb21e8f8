//! Whether the webhook registration sends pullkey what it should.
//!
//! Each error is a phrase that follows the registration's name. Match conditions are not judged.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::admissionregistration::v1::{MutatingWebhook, MutatingWebhookConfiguration},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::core::{Selector, SelectorExt};

use crate::{config::Settings, rules::access::grants::missing_labels};

pub const POD_WEBHOOK: &str = "pods.admission.pullkey";
const ACCOUNT_WEBHOOK: &str = "accounts.admission.pullkey";
const GUARD_WEBHOOK: &str = "guard.admission.pullkey";
const UPKEEP_WEBHOOK: &str = "upkeep.admission.pullkey";

type Labels = BTreeMap<String, String>;

pub struct Registration<'a> {
    pub object: Option<&'a MutatingWebhookConfiguration>,
    /// The name and the namespace of pullkey's Service.
    pub service: (&'a str, &'a str),
}

impl<'a> Registration<'a> {
    pub fn pod_webhook(&self) -> Option<&'a MutatingWebhook> {
        self.named(POD_WEBHOOK)
    }

    /// Whether a change of a pod's images is sent to pullkey.
    pub fn has_guard(&self) -> bool {
        self.named(GUARD_WEBHOOK).is_some()
    }

    /// The entry for pods, if it covers a namespace with these `labels`.
    pub fn covers_pods(&self, labels: Option<&Labels>) -> Result<&'a MutatingWebhook, String> {
        self.covers(POD_WEBHOOK, "pods", labels)
    }

    /// The same, for a pod with labels of its own.
    pub fn covers_pod(&self, namespace: &Labels, pod: &Labels) -> bool {
        self.covers_pods(Some(namespace))
            .is_ok_and(|webhook| selects(webhook.object_selector.as_ref(), pod))
    }

    /// For a replica that has just been reached through the `upkeep` entry: whether the others
    /// lead the same way, for a namespace that opts in.
    pub fn is_sound(&self, settings: &Settings) -> Result<(), String> {
        let pairs = missing_labels(&settings.namespace_selector, &Labels::new());
        let split = |pair: &String| {
            pair.split_once('=')
                .map(|(key, value)| (key.into(), value.into()))
        };
        let labels: Option<Labels> = pairs.map(|pairs| pairs.iter().filter_map(split).collect());
        let accounts = settings
            .inject_service_accounts
            .then_some((ACCOUNT_WEBHOOK, "serviceaccounts"));
        for (name, resource) in [(POD_WEBHOOK, "pods")].into_iter().chain(accounts) {
            let config = &self.covers(name, resource, labels.as_ref())?.client_config;
            if self
                .named(UPKEEP_WEBHOOK)
                .is_some_and(|proven| proven.client_config != *config)
            {
                return Err(format!(
                    "has another address or caBundle for {resource} than the one that works"
                ));
            }
        }
        Ok(())
    }

    fn named(&self, name: &str) -> Option<&'a MutatingWebhook> {
        self.object?
            .webhooks
            .iter()
            .flatten()
            .find(|webhook| webhook.name == name)
    }

    fn covers(
        &self,
        name: &str,
        resource: &str,
        labels: Option<&Labels>,
    ) -> Result<&'a MutatingWebhook, String> {
        self.object.ok_or("is missing")?;
        let webhook = self
            .named(name)
            .ok_or_else(|| format!("has no entry for {resource}"))?;
        let has = |list: &Option<Vec<String>>, wanted| {
            list.iter()
                .flatten()
                .any(|item| item == wanted || item == "*")
        };
        let mut rules = webhook.rules.iter().flatten();
        let target = webhook.client_config.service.as_ref();

        Err(
            if target.is_some_and(|to| (&*to.name, &*to.namespace) != self.service) {
                "points at another Service".into()
            } else if !rules
                .any(|rule| has(&rule.resources, resource) && has(&rule.operations, "CREATE"))
            {
                format!("has no rule for new {resource}")
            } else if labels
                .is_some_and(|labels| !selects(webhook.namespace_selector.as_ref(), labels))
            {
                "leaves out a namespace that the configuration selects".into()
            } else if !selects(webhook.object_selector.as_ref(), &Labels::new()) {
                format!("covers only {resource} with certain labels")
            } else {
                return Ok(webhook);
            },
        )
    }
}

fn selects(selector: Option<&LabelSelector>, labels: &Labels) -> bool {
    Selector::try_from(selector.cloned().unwrap_or_default())
        .is_ok_and(|selector| selector.matches(labels))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn each_way_to_lose_pods_or_accounts_is_named() {
        let entry = |name, resource| {
            json!({
                "name": name,
                "clientConfig": {"service": {"name": "pullkey", "namespace": "system"}},
                "rules": [{"resources": [resource], "operations": ["CREATE"]}],
                "namespaceSelector": {"matchLabels": {"pullkey/inject": "enabled"}},
            })
        };
        let tolerated = json!([{"key": "control-plane", "operator": "DoesNotExist"}]);
        for (index, edit, words) in [
            (0, json!({}), ""),
            (
                0,
                json!({"namespaceSelector": {"matchExpressions": tolerated}}),
                "",
            ),
            (0, json!({"name": "other"}), "no entry for pods"),
            (1, json!({"name": "other"}), "no entry for serviceaccounts"),
            (0, json!({"rules": []}), "no rule for new pods"),
            (
                0,
                json!({"clientConfig": {"service": {"name": "other"}}}),
                "another Service",
            ),
            (
                1,
                json!({"clientConfig": {"caBundle": "YQ=="}}),
                "caBundle for serviceaccounts",
            ),
            (
                0,
                json!({"namespaceSelector": {"matchLabels": {"a": "b"}}}),
                "leaves out a namespace",
            ),
            (
                0,
                json!({"objectSelector": {"matchLabels": {"a": "b"}}}),
                "certain labels",
            ),
        ] {
            let mut entries: [Value; 3] = [
                entry(POD_WEBHOOK, "pods"),
                entry(ACCOUNT_WEBHOOK, "serviceaccounts"),
                entry(UPKEEP_WEBHOOK, "serviceaccounts"),
            ];
            json_patch::merge(&mut entries[index], &edit);
            let object = serde_json::from_value(json!({"webhooks": entries})).unwrap();
            let registration = Registration {
                object: Some(&object),
                service: ("pullkey", "system"),
            };
            let fault = registration
                .is_sound(&Settings::example("registries: [{server: a.azurecr.io}]"))
                .err()
                .unwrap_or_default();
            assert!(
                fault.contains(words) && fault.is_empty() == words.is_empty(),
                "{edit}: {fault}"
            );
        }
    }
}
