use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use lab::{account, idle_pod, patch_in, review};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    rules::{admission::account::ENFORCE_MOUNTABLE, event::EventReason},
    server::simulation::{
        ApiFault, AzureFault, SECRET, SimulatedReplica, Simulation, WHOLE_REGISTRY, pass,
    },
};

/// A replica that has its caches and its tokens, but no controller to do anything unasked.
async fn webhook_alone(sim: &Simulation) -> Arc<SimulatedReplica> {
    let replica = sim.start_tasks(WHOLE_REGISTRY, |task| {
        ["the broker", "the cache"].contains(&task)
    });
    pass(1).await;
    replica
}

/// A namespace for each state that one can be in, and an API server that has since begun to fail.
async fn cluster() -> (Simulation, Arc<SimulatedReplica>) {
    let sim = Simulation::new();
    for name in ["shop", "new", "taken", "kube-system", "out"] {
        sim.add_team(name);
    }
    sim.label("out", &json!({"pullkey/inject": "disabled"}));
    sim.api
        .merge(["secrets", "taken", SECRET], &json!({"type": "Opaque"}));
    for metadata in [
        json!({"name": "out", "labels": {"pullkey/inject": "disabled"}}),
        json!({"name": "strict", "annotations": {ENFORCE_MOUNTABLE: "true"}}),
    ] {
        sim.add_account("shop", &json!({"metadata": metadata}));
    }
    let first = webhook_alone(&sim).await;
    first.review_pod("shop", &["api"]).await;
    let replica = webhook_alone(&sim).await;
    sim.api.fail(|_| Some(ApiFault::Status(500)));
    sim.api.take_calls();
    (sim, replica)
}

/// Whether the object is patched, the reason that is counted, and the calls that it takes.
async fn admit(namespace: &str, object: &Value) -> (bool, String, Vec<String>) {
    let (sim, replica) = cluster().await;
    let answer = replica
        .review(review("CREATE", namespace, object).to_string())
        .await;
    let scrape = replica.metrics().text;
    let (_, rest) = scrape.split_once("reason=\"").unwrap();
    (
        patch_in(&answer.unwrap()).unwrap().is_array(),
        rest.split('"').next().unwrap().into(),
        sim.api.take_calls(),
    )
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
        assert_eq!(admit(namespace, pod).await, expected, "{namespace}: {pod}");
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
        let (found, why, _) = admit(namespace, &account("web", &[])).await;
        assert_eq!((found, &*why), (patched, reason), "{namespace}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_is_patched_and_writes_nothing() {
    let ((sim, replica), mut request) = (cluster().await, review("CREATE", "new", &idle_pod("a")));
    request["request"]["dryRun"] = true.into();
    let answer = replica.review(request.to_string()).await.unwrap();
    assert!(patch_in(&answer).unwrap().is_array());
    assert_eq!(sim.api.take_calls(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn reviews_that_wait_for_azure_hold_no_share_of_the_body_budget() {
    let sim = Simulation::new();
    sim.azure.fail(|_| Some(AzureFault::Hang));
    sim.add_team("shop");
    let (replica, start) = (webhook_alone(&sim).await, Instant::now());
    // Three of these are more than the budget for large reviews.
    let large = review("CREATE", "shop", &idle_pod("a")).to_string() + &" ".repeat(17 << 20);
    for answer in join_all((0..3).map(|_| replica.review(large.clone()))).await {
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
    let ((_sim, replica), mut request) =
        (cluster().await, review("CREATE", "shop", &idle_pod("a")));
    for (length, answered) in [(256, true), (257, false)] {
        request["request"]["uid"] = "1".repeat(length).into();
        assert_eq!(
            replica.review(request.to_string()).await.is_some(),
            answered
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_guard_holds_when_the_namespace_cannot_be_read_and_events_are_limited() {
    let sim = Simulation::new();
    sim.add_team("shop");
    let policy = "registries: [{server: a.azurecr.io, repositories: ['{namespace}/*']}]";
    let replica = sim.start_tasks(policy, |task| ["the broker", "the cache"].contains(&task));
    pass(1).await;
    for number in 0..30 {
        replica
            .review_pod("shop", &[&format!("bank/{number}")])
            .await;
    }
    assert_eq!(
        replica
            .metrics()
            .count("pullkey_ungranted_images_total", &[]),
        30
    );
    assert_eq!(
        replica
            .take_events()
            .iter()
            .filter(|event| event.reason == EventReason::ImageNotGranted)
            .count(),
        10
    );

    sim.api.fail(|_| Some(ApiFault::Status(500)));
    for (namespace, image, is_guarded) in [
        ("shop", "shop/api", false),
        ("shop", "bank/api", true),
        ("unseen", "bank/api", true),
    ] {
        let mut pod = idle_pod(&format!("a.azurecr.io/{image}"));
        pod["spec"]["containers"][0]["imagePullPolicy"] = "Never".into();
        let answer = replica
            .review(review("CREATE", namespace, &pod).to_string())
            .await;
        let patch = patch_in(&answer.unwrap()).unwrap().to_string();
        assert_eq!(patch.contains("Always"), is_guarded, "{namespace}, {image}");
    }
}
