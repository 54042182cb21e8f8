use std::time::Duration;

use axum::{Router, body, extract::Request};
use futures::future::join_all;
use lab::{account, idle_pod, patch_in, review};
use serde_json::{Value, json};
use tokio::time::Instant;
use tower::ServiceExt;

use super::{recheck_new_accounts::AccountRecheck, router};
use crate::{
    rules::{admission::account::ENFORCE_MOUNTABLE, secret::health::SecretCounts},
    server::harness::{Harness, ONE_REGISTRY},
};

fn webhook(server: &Harness) -> Router {
    let (recheck, _) = AccountRecheck::new(server.context.clone(), server.cache.clone());
    router(
        server.context.clone(),
        server.cache.clone(),
        server.writer.clone(),
        recheck,
    )
}

async fn post(webhook: Router, review: String) -> Option<Value> {
    let request = Request::post("/mutate").body(body::Body::from(review));
    let reply = webhook.oneshot(request.unwrap()).await.unwrap();
    serde_json::from_slice(&body::to_bytes(reply.into_body(), usize::MAX).await.unwrap()).ok()
}

/// Whether the object is patched, the reason that is counted, and the calls that it takes.
async fn admit(server: &Harness, namespace: &str, object: &Value) -> (bool, String, Vec<String>) {
    let answer = post(
        webhook(server),
        review("CREATE", namespace, object).to_string(),
    )
    .await;
    let scrape = server
        .context
        .metrics
        .render(&SecretCounts::default())
        .unwrap();
    let reason = scrape
        .split("reason=\"")
        .nth(1)
        .and_then(|rest| rest.split('"').next());
    (
        patch_in(&answer.unwrap()).unwrap().is_array(),
        reason.unwrap().into(),
        server.calls(),
    )
}

/// A token in hand, and a namespace for each state that one can be in.
fn cluster() -> Harness {
    let server = Harness::new(ONE_REGISTRY);
    server.renew();
    for name in ["shop", "new", "taken", "kube-system"] {
        server.add_namespace(name, "enabled");
    }
    server.add_namespace("out", "disabled");
    server.add_secret("shop", 1);
    server.add_foreign_secret("taken");
    for metadata in [
        json!({"name": "out", "labels": {"pullkey/inject": "disabled"}}),
        json!({"name": "strict", "annotations": {ENFORCE_MOUNTABLE: "true"}}),
    ] {
        server.add_account("shop", json!({"metadata": metadata}));
    }
    server
}

fn pod_with(pointer: &str, key: &str, value: Value) -> Value {
    let mut pod = idle_pod("a.azurecr.io/api");
    pod[pointer][key] = value;
    pod
}

#[tokio::test(start_paused = true)]
async fn a_pod_is_patched_from_memory_and_left_alone_only_for_a_reason_that_is_live() {
    let as_account = |name: &str| pod_with("spec", "serviceAccountName", name.into());
    let plain = as_account("default");
    let opted_out = pod_with("metadata", "labels", json!({"pullkey/inject": "disabled"}));
    let mirror = pod_with(
        "metadata",
        "annotations",
        json!({"kubernetes.io/config.mirror": ""}),
    );
    for (namespace, pod, patched, reason, call) in [
        ("shop", &plain, true, "ok", None),
        (
            "new",
            &plain,
            true,
            "secret_late",
            Some("PATCH new/secrets/acr-pull"),
        ),
        ("kube-system", &plain, false, "system_namespace", None),
        ("pullkey-system", &plain, false, "system_namespace", None),
        ("shop", &opted_out, false, "opted_out", None),
        ("shop", &mirror, false, "mirror_pod", None),
        ("out", &plain, false, "lookup_failed", Some("GET out")),
        ("unseen", &plain, false, "lookup_failed", Some("GET unseen")),
        (
            "shop",
            &as_account("unseen"),
            false,
            "lookup_failed",
            Some("GET shop/serviceaccounts/unseen"),
        ),
        (
            "shop",
            &as_account("out"),
            false,
            "lookup_failed",
            Some("GET shop/serviceaccounts/out"),
        ),
        (
            "shop",
            &as_account("strict"),
            false,
            "lookup_failed",
            Some("GET shop/serviceaccounts/strict"),
        ),
        (
            "taken",
            &plain,
            false,
            "foreign_secret",
            Some("GET taken/secrets/acr-pull"),
        ),
    ] {
        let expected = (
            patched,
            reason.into(),
            Vec::from_iter(call.map(String::from)),
        );
        assert_eq!(
            admit(&cluster(), namespace, pod).await,
            expected,
            "{namespace}: {pod}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_account_is_patched_only_beside_a_secret_of_ours() {
    for (namespace, patched, reason) in [
        ("shop", true, "ok"),
        ("new", false, "secret_late"),
        ("taken", false, "foreign_secret"),
        ("kube-system", false, "system_namespace"),
    ] {
        let (found, why, _) = admit(&cluster(), namespace, &account("web", &[])).await;
        assert_eq!((found, &*why), (patched, reason), "{namespace}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_is_patched_and_writes_nothing() {
    let (server, mut request) = (cluster(), review("CREATE", "new", &idle_pod("a")));
    request["request"]["dryRun"] = true.into();
    let answer = post(webhook(&server), request.to_string()).await.unwrap();
    assert!(patch_in(&answer).unwrap().is_array());
    assert_eq!(server.calls(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn reviews_that_wait_for_azure_hold_no_share_of_the_body_budget() {
    let server = Harness::new(ONE_REGISTRY);
    server.add_namespace("shop", "enabled");
    let (webhook, start) = (webhook(&server), Instant::now());
    // Three of these are more than the budget for large reviews.
    let large = review("CREATE", "shop", &idle_pod("a")).to_string() + &" ".repeat(17 << 20);
    for answer in join_all((0..3).map(|_| post(webhook.clone(), large.clone()))).await {
        assert!(patch_in(&answer.unwrap()).unwrap().is_array());
    }
    assert_eq!(
        start.elapsed(),
        Duration::from_millis(1250),
        "they wait side by side"
    );
}

#[tokio::test(start_paused = true)]
async fn a_uid_too_long_to_keep_is_refused() {
    let mut request = review("CREATE", "shop", &idle_pod("a"));
    for (length, answered) in [(256, true), (257, false)] {
        request["request"]["uid"] = "1".repeat(length).into();
        assert_eq!(
            post(webhook(&cluster()), request.to_string())
                .await
                .is_some(),
            answered
        );
    }
}
