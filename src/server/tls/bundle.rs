//! The `caBundle` of the webhook registration.
//!
//! CAs are only ever added, and stay until they expire. So replicas that serve different pairs
//! for a moment are all trusted, and never undo each other's writes.

use jiff::Timestamp;
use k8s_openapi::{ByteString, api::admissionregistration::v1::MutatingWebhookConfiguration};
use pem::{EncodeConfig, LineEnding, Pem};
use serde_json::{Value, json};

use crate::k8s::certificate::{Certificate, certificates, expiry};

/// How many CAs besides our own are kept, newest first.
const MAX_OTHERS: usize = 8;

/// A strategic merge patch that makes each webhook trust `ours`, or `None` if they all do.
pub fn patch(
    registration: &MutatingWebhookConfiguration,
    ours: &[Certificate],
    now: Timestamp,
) -> Option<Value> {
    let webhooks: Vec<_> = registration
        .webhooks
        .iter()
        .flatten()
        .filter_map(|webhook| {
            let present = webhook
                .client_config
                .ca_bundle
                .as_ref()
                .map(|bundle| bundle.0.as_slice());
            let bundle = ByteString(extend(present.unwrap_or_default(), ours, now)?.into());
            Some(json!({ "name": webhook.name, "clientConfig": { "caBundle": bundle } }))
        })
        .collect();
    // Without this directive, a patch that names only some webhooks would move them.
    let order: Vec<_> = registration
        .webhooks
        .iter()
        .flatten()
        .map(|webhook| json!({ "name": webhook.name }))
        .collect();
    (!webhooks.is_empty()).then(|| {
        json!({
            "metadata": { "resourceVersion": registration.metadata.resource_version },
            "$setElementOrder/webhooks": order,
            "webhooks": webhooks,
        })
    })
}

fn extend(bundle: &[u8], ours: &[Certificate], now: Timestamp) -> Option<String> {
    let present = certificates(bundle).unwrap_or_default();
    if ours.iter().all(|certificate| present.contains(certificate)) {
        return None;
    }
    let is_kept =
        |certificate: &&Certificate| !ours.contains(certificate) && expiry(certificate) > Some(now);
    let all = ours
        .iter()
        .chain(present.iter().filter(is_kept).take(MAX_OTHERS));
    let blocks: Vec<_> = all
        .map(|certificate| Pem::new("CERTIFICATE", certificate.to_vec()))
        .collect();
    Some(pem::encode_many_config(
        &blocks,
        EncodeConfig::new().set_line_ending(LineEnding::LF),
    ))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{k8s::certificate::issue, rules::time::minute};

    #[test]
    fn a_new_ca_joins_those_that_have_not_expired() {
        let [expired, current, new] = [0, 60, 90].map(|issued| {
            issue("a.b.svc", minute(issued), Duration::from_hours(1))
                .unwrap()
                .authority
        });
        let parse = |pem: &str| certificates(pem.as_bytes()).unwrap();
        let extend = |bundle: &str| extend(bundle.as_bytes(), &parse(&new), minute(90));

        let bundle = extend(&format!("{current}{expired}")).unwrap();
        assert_eq!(parse(&bundle), parse(&format!("{new}{current}")));
        assert_eq!(extend(&bundle), None);
        assert_eq!(parse(&extend("Cg==").unwrap()), parse(&new));
    }
}
