use std::convert::Infallible;

use hyper::{Request, Response};
use kube::client::Body;
use serde_json::{Value, json};

use super::*;

fn config(secret_name: &str) -> String {
    format!("{{secretName: {secret_name}, registries: [{{server: a.azurecr.io}}]}}")
}

/// Each replica is named after the `secretName` that it runs with. The cluster's clock is years behind.
fn lease(holder: &str, replicas: &[&str]) -> Value {
    let at = "2020-01-01T00:00:00.000000Z";
    let mut lease = json!({"spec": {"holderIdentity": holder, "renewTime": at}});
    for name in replicas {
        let note = Note {
            pod: (*name).into(),
            configuration: Digest::of([&*config(name)]),
            at: at.parse().unwrap(),
            failures: Vec::new(),
            working: None,
            refreshed: None,
            unread_catalogs: Vec::new(),
        };
        let posting = Roster::default().posting(&note, crate::rules::election::NotePlace::Serving);
        json_patch::merge(&mut lease, &json!({"metadata": {"annotations": posting}}));
    }
    lease
}

fn pod_with(secret_name: &str) -> Value {
    json!({"metadata": {"annotations": {CONFIG_ANNOTATION: config(secret_name)}}})
}

fn refusal(code: u16, reason: &str) -> Value {
    json!({"status": "Failure", "code": code, "reason": reason, "message": reason})
}

/// From an API server whose ConfigMap has the `secretName` `new`, and whose one pod is named `old`.
async fn read(lease: Value, old_pod: Value) -> Installation {
    let server = tower::service_fn(move |request: Request<Body>| {
        let object = match request.uri().path().split_once("/system/").unwrap().1 {
            "configmaps/pullkey" => json!({"data": {CONFIG_KEY: config("new")}}),
            "leases/pullkey" => lease.clone(),
            "pods/old" => old_pod.clone(),
            _ => refusal(404, "NotFound"),
        };
        let code = u16::try_from(object["code"].as_u64().unwrap_or(200)).unwrap();
        let response = Response::builder()
            .status(code)
            .body(Body::from(object.to_string().into_bytes()));
        async { Ok::<_, Infallible>(response.unwrap()) }
    });
    Installation::read(
        &Client::new(server, "default"),
        "system/pullkey".parse().unwrap(),
    )
    .await
}

/// The `secretName` of each configuration, the one in force first.
fn secret_names(installation: &Installation) -> Vec<&str> {
    let all = installation.configurations();
    all.map(|one| one.as_ref().map_or("unknown", |one| &*one.secret_name))
        .collect()
}

#[tokio::test]
async fn the_configuration_in_force_is_that_of_the_leader_or_of_the_next_to_lead() {
    for (lease, expected) in [
        (lease("old", &["old", "new"]), &["old", "new"][..]),
        (lease("new", &["old", "new"]), &["new"]),
        (lease("", &["old", "new"]), &["new"]),
        (lease("", &["old"]), &["old", "new"]),
        (lease("gone", &["gone", "old"]), &["old", "new"]),
        (lease("gone", &["gone"]), &["new"]),
        (refusal(404, "NotFound"), &["new"]),
    ] {
        let found = read(lease.clone(), pod_with("old")).await;
        assert_eq!(secret_names(&found), expected, "{lease}");
        assert_eq!(found.caveat().is_some(), expected.len() == 2, "{lease}");
    }
}

#[tokio::test]
async fn a_config_map_that_is_known_not_to_be_in_force_never_stands_in() {
    for (pod, words) in [
        (refusal(403, "Forbidden"), "cannot be read: Forbidden"),
        (json!({}), "128 KiB"),
        (pod_with("edited"), "no copy"),
    ] {
        let found = read(lease("old", &["old"]), pod).await;
        assert_eq!(secret_names(&found), ["unknown", "new"]);
        found
            .settings
            .unwrap_err()
            .assert(Status::NotChecked, words);
    }
}

#[tokio::test]
async fn without_the_lease_the_config_map_is_used_with_a_caveat() {
    let found = read(refusal(403, "Forbidden"), pod_with("old")).await;
    assert_eq!(secret_names(&found), ["new", "unknown"]);
    found.caveat().unwrap().assert(Status::NotChecked, "Lease");
}
