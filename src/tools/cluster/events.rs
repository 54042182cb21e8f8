//! pullkey's own warnings, which say why a Secret is in trouble.

use std::collections::HashMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use kube::{Api, api::ListParams};

use crate::{
    k8s::api,
    rules::{MANAGER, admission::account::BINDING_ACCOUNT, event::EventReason},
    tools::finding::time_between,
};

/// By namespace.
#[derive(Default)]
pub struct Warnings(HashMap<String, Vec<Warning>>);

struct Warning {
    at: Timestamp,
    object: String,
    reason: EventReason,
    message: String,
}

/// What an event has to be about, to be worth quoting.
#[derive(Clone, Copy)]
pub enum Trouble<'a> {
    Foreign,
    /// A registry's entry is missing, or has not been renewed since then.
    Entry(&'a str, Timestamp),
    /// With no registry to go by.
    Whole,
}

impl Warnings {
    /// They only add detail to a failure, so a user who may not read them gets none.
    pub async fn read(events: &Api<Event>) -> Self {
        let ours = format!("reportingComponent={MANAGER},type=Warning");
        let mut warnings = Self::default();
        api::list(events, ListParams::default().fields(&ours), |event| {
            warnings.add(event)
        })
        .await
        .ok();
        warnings
    }

    pub fn add(&mut self, event: Event) -> Option<()> {
        let warning = Warning {
            at: event.event_time?.0,
            object: event.involved_object.name?,
            reason: event.reason?.parse().ok()?,
            message: api::redact(&event.message?),
        };
        self.0
            .entry(event.involved_object.namespace?)
            .or_default()
            .push(warning);
        Some(())
    }

    /// The latest that can explain the trouble, with its age.
    pub fn about(
        &self,
        namespace: &str,
        secret: &str,
        trouble: Trouble,
        now: Timestamp,
    ) -> Option<String> {
        let explains = |warning: &&Warning| {
            let is_of_a_token = match warning.reason {
                EventReason::FederationFailed if warning.object == BINDING_ACCOUNT => true,
                _ if warning.object != secret => return false,
                EventReason::ForeignSecret | EventReason::AdoptionRefused => {
                    return matches!(trouble, Trouble::Foreign);
                }
                EventReason::CredentialUnavailable => true,
                EventReason::SecretWriteFailed => false,
                _ => return false,
            };
            match trouble {
                Trouble::Entry(server, since) => {
                    warning.at >= since && (!is_of_a_token || warning.message.contains(server))
                }
                Trouble::Foreign | Trouble::Whole => true,
            }
        };
        let Warning {
            at,
            reason,
            message,
            ..
        } = self
            .0
            .get(namespace)?
            .iter()
            .filter(explains)
            .max_by_key(|warning| warning.at)?;
        Some(format!(
            "Event {reason:?}, {} ago: {message}",
            time_between(*at, now)
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{rules::time::minute, tools::finding::object};

    #[test]
    fn an_event_is_quoted_only_if_it_can_explain_the_trouble() {
        let of_a = Trouble::Entry("a.azurecr.io", minute(0));
        for (reason, trouble, is_quoted) in [
            ("CredentialUnavailable", of_a, true),
            (
                "CredentialUnavailable",
                Trouble::Entry("b.azurecr.io", minute(0)),
                false,
            ),
            (
                "CredentialUnavailable",
                Trouble::Entry("a.azurecr.io", minute(6)),
                false,
            ),
            (
                "SecretWriteFailed",
                Trouble::Entry("b.azurecr.io", minute(0)),
                true,
            ),
            ("ForeignSecret", of_a, false),
            ("AdoptionRefused", Trouble::Foreign, true),
            ("OptInLost", Trouble::Whole, false),
        ] {
            let mut warnings = Warnings::default();
            warnings.add(object(&format!(
                "{{metadata: {{}}, reason: {reason}, message: a.azurecr.io, eventTime: '1970-01-01T00:05:00Z', \
                 involvedObject: {{namespace: shop, name: acr-pull}}}}"
            )));
            let expected = is_quoted.then(|| format!("Event {reason}, 2m ago: a.azurecr.io"));
            assert_eq!(
                warnings.about("shop", "acr-pull", trouble, minute(7)),
                expected
            );
        }
    }
}
