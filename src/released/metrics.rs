use std::{collections::BTreeSet, time::Duration};

use serde_json::json;

use crate::{
    rules::{
        admission::{Reason, Verdict},
        plan::Writer,
        problem::Kind,
    },
    server::{
        telemetry::{Census, Metrics},
        webhook::{body::Rejection, review::Review},
    },
};

fn count_admissions(metrics: &Metrics) {
    let kinds = ["Pod", "ServiceAccount", "Node"].map(|kind| {
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
            "uid": "1", "namespace": "shop", "operation": "CREATE", "object": {"spec": {}},
            "kind": {"version": "v1", "kind": kind},
        }});
        Review::parse(review.to_string().as_bytes()).unwrap().kind()
    });
    let removal = serde_json::from_value(json!([{"op": "remove", "path": "/a"}])).unwrap();
    let outcomes = [None, Some(Vec::new()), Some(removal)].map(|patch| {
        let verdict = Verdict {
            patch,
            ..Verdict::skip(Reason::Ok)
        };
        verdict.outcome()
    });
    for reason in [
        Reason::Ok,
        Reason::SecretLate,
        Reason::Withdrawn,
        Reason::SelfTest,
        Reason::NotOptedIn,
        Reason::SystemNamespace,
        Reason::NoGrant,
        Reason::OptedOut,
        Reason::MirrorPod,
        Reason::FederatedAccount,
        Reason::PodOnlyMode,
        Reason::MountableSecrets,
        Reason::ForeignSecret,
        Reason::LookupFailed,
        Reason::Unsupported,
        Reason::Malformed,
    ] {
        for (kind, outcome) in kinds.into_iter().zip(outcomes) {
            metrics.admission(kind, outcome, reason.as_str(), Duration::ZERO);
        }
    }
}

#[test]
fn every_metric_keeps_its_name_its_type_and_its_label_values() {
    let metrics = Metrics::new().unwrap();
    count_admissions(&metrics);
    for rejection in [
        Rejection::TooLarge,
        Rejection::Overloaded,
        Rejection::Slow,
        Rejection::Unreadable,
    ] {
        metrics.rejected_request(rejection.parts().1);
    }
    let failures = [
        Kind::Refused,
        Kind::Throttled,
        Kind::Unavailable,
        Kind::Withheld,
        Kind::Misconfigured,
    ];
    for result in failures.map(Kind::as_str).into_iter().chain(["ok"]) {
        metrics.token_request("contoso.azurecr.io", result);
    }
    for result in ["ok", "conflict", "error"] {
        metrics.secret_write(Writer::Webhook.as_str(), result);
        metrics.secret_write(Writer::Leader.as_str(), result);
    }
    for resource in ["namespace", "serviceaccount", "secret"] {
        metrics.live_read(resource);
    }

    let scrape = metrics.render(&Census::default()).unwrap();
    let version = concat!("version=\"", env!("CARGO_PKG_VERSION"));
    let mut current = BTreeSet::new();
    for line in scrape.replace(version, "version=\"VERSION").lines() {
        current.extend(line.strip_prefix("# TYPE ").map(String::from));
        if let [name, labels, _] = line.split(['{', '}']).collect::<Vec<_>>()[..] {
            let name = name.trim_end_matches("_bucket");
            current.extend(labels.split(',').map(|label| format!("{name} {label}")));
        }
    }
    super::assert_kept("metrics.txt", "pullkey_", &current);
}
