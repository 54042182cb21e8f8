//! pullkey's own warnings, which say why a Secret is in trouble.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::Event;
use kube::{Api, api::ListParams};

use crate::{k8s::api, rules::MANAGER};

/// The latest warning about each object, by namespace and name.
#[derive(Default)]
pub struct Warnings(HashMap<(String, String), String>);

impl Warnings {
    /// They only add detail to a failure, so a user who may not read them gets none.
    pub async fn read(events: &Api<Event>) -> Self {
        let ours = format!("reportingComponent={MANAGER},type=Warning");
        let summarise = |event: Event| {
            let reason = event
                .reason
                .filter(|reason| reason != "AccountPatchRefused")?;
            let object = event.involved_object;
            let text = format!("Last event: {reason}: {}", api::redact(&event.message?));
            Some((event.event_time?.0, (object.namespace?, object.name?), text))
        };
        let found = api::list(events, ListParams::default().fields(&ours), summarise).await;
        let mut found = found.unwrap_or_default();
        found.sort();
        Self(
            found
                .into_iter()
                .map(|(_, key, text)| (key, text))
                .collect(),
        )
    }

    /// About the first of `names` that has one.
    pub fn about(&self, namespace: &str, names: [&str; 2]) -> Option<&str> {
        let found = names
            .into_iter()
            .find_map(|name| self.0.get(&(namespace.into(), name.into())));
        found.map(String::as_str)
    }
}
