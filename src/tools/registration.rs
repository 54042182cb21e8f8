//! Whether the API server sends new pods to an installation.

use std::collections::BTreeMap;

use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;

use super::{
    findings::{Finding, Seen, Status, unseen},
    installation::{Location, RESTORE},
};
use crate::rules::admission::registration::Registration;

pub const LINK: &str = "registration";

/// `labels` are those of a namespace whose pods it should cover.
pub fn judge(
    seen: &Seen<Option<MutatingWebhookConfiguration>>,
    location: &Location,
    labels: Option<&BTreeMap<String, String>>,
) -> Finding {
    let object = match seen {
        Ok(object) => object.as_ref(),
        Err(error) => return unseen(LINK, error),
    };
    let (status, words) = match of(object, location).covers_pods(labels) {
        Ok(webhook) => {
            let policy = webhook.failure_policy.as_deref().unwrap_or("Fail");
            (
                Status::Ok,
                format!("covers new pods, with failurePolicy {policy}."),
            )
        }
        Err(why) => (Status::Failed, format!("{why}. {RESTORE}")),
    };
    status.on(
        LINK,
        format!("MutatingWebhookConfiguration {} {words}", location.name),
    )
}

pub fn of<'a>(
    object: Option<&'a MutatingWebhookConfiguration>,
    location: &'a Location,
) -> Registration<'a> {
    Registration {
        object,
        service: (&location.name, &location.namespace),
    }
}
