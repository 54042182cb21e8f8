use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::api::core::v1::{Namespace, Secret, ServiceAccount};
use serde_json::json;

use crate::{
    config::Settings,
    k8s::api,
    rules::{
        admission::{Verdict, VerdictReason},
        problem::Kind,
        secret::{health::SecretCounts, plan::Writer},
    },
    server::{
        telemetry::Metrics,
        webhook::{body::Rejection, review::Review},
    },
};

fn count_admissions(metrics: &Metrics) {
    let kinds = ["Pod", "ServiceAccount", "Node"].map(|kind| {
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
            "uid": "1", "namespace": "shop", "operation": "CREATE", "object": {"spec": {}},
            "kind": {"version": "v1", "kind": kind},
        }});
        Review::parse(review.to_string().as_bytes(), "acr-pull", "pullkey").unwrap().kind()
    });
    let removal = serde_json::from_value(json!([{"op": "remove", "path": "/a"}])).unwrap();
    let patches = [None, Some(Vec::new()), Some(removal)];
    for reason in [
        VerdictReason::Ok,
        VerdictReason::SecretLate,
        VerdictReason::Withdrawn,
        VerdictReason::SelfTest,
        VerdictReason::NotOptedIn,
        VerdictReason::SystemNamespace,
        VerdictReason::NoGrant,
        VerdictReason::OptedOut,
        VerdictReason::MirrorPod,
        VerdictReason::FederatedAccount,
        VerdictReason::PodOnlyMode,
        VerdictReason::MountableSecrets,
        VerdictReason::ForeignSecret,
        VerdictReason::LookupFailed,
        VerdictReason::Unsupported,
        VerdictReason::Malformed,
    ] {
        for (kind, patch) in kinds.into_iter().zip(patches.clone()) {
            let mut verdict = Verdict::skip(reason);
            verdict.patch = patch;
            metrics.admission(kind, &verdict, Duration::ZERO);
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
        metrics.rejected_request(rejection.into());
    }
    let failures = [
        Kind::Refused,
        Kind::Throttled,
        Kind::Unavailable,
        Kind::Withheld,
        Kind::Misconfigured,
    ];
    for result in failures.map(Some).into_iter().chain([None]) {
        metrics.token_request("contoso.azurecr.io", result);
    }
    for result in [
        Ok(()),
        Err(api::Error::conflict()),
        Err(api::Error::NoAnswer(String::new())),
    ] {
        metrics.secret_write(Writer::PodReview, &result);
        metrics.secret_write(Writer::Leader, &result);
    }
    metrics.live_read::<Namespace>();
    metrics.live_read::<ServiceAccount>();
    metrics.live_read::<Secret>();
    let settings = Settings::example("registries: [{server: contoso.azurecr.io}]");
    metrics.catalog(&settings.registry_identities[0], 1, true);
    metrics.identity_failing(&settings.registry_identities[0], false);
    // These two take their label's value as text. The cluster tests check what the server passes.
    metrics.shed_connections("webhook")();
    metrics.pod_repair("replaced");

    let scrape = metrics.render(&SecretCounts::default(), &[]).unwrap();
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
