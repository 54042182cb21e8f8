//! What one tenant can cost the others.

use super::*;
use crate::rules::secret::{Layout, Template};

#[tokio::test(start_paused = true)]
async fn a_tenant_who_keeps_forging_its_record_delays_no_revocation_and_drives_no_calls() {
    let sim = Simulation::new();
    sim.add_teams(BY_TEAM, &["shop".into(), "bank".into()])
        .await;
    sim.azure.calls.lock().clear();
    let forging = async {
        for edit in 0..350 {
            let names = numbered(&format!("shop/forged-{edit}"), 1000);
            sim.edit_record("shop", &json!({"entries": {HOST: {"names": names}}}));
            sleep(Duration::from_millis(200)).await;
        }
    };
    let relabelling = async {
        pass(30).await;
        for team in ["bank", "shop"] {
            sim.label(team, &json!({"team": "other"}));
            within(5, || !sim.can_pull(team, &format!("{team}/api"))).await;
        }
    };
    tokio::join!(forging, relabelling);
    assert!(
        sim.take_events(EventReason::SecretWriteFailed)[0]
            .note
            .contains("keeps overwriting")
    );
    let (calls, writes) = (sim.azure.count(|_| true), sim.writes("shop").len());
    assert!(
        calls < 60 && writes < 40,
        "{calls} calls and {writes} writes"
    );
}

#[tokio::test(start_paused = true)]
async fn a_flawless_record_with_absurd_dates_causes_one_repair() {
    let sim = Simulation::with_shop(BY_TEAM).await;
    let (template, secret) = (
        Template::plain(SECRET, Layout::DockerConfig),
        sim.secret("shop").unwrap(),
    );
    let mut held = template
        .read(&serde_json::from_value(json!(secret)).unwrap(), &[])
        .credentials;
    // It is in its last tenth, and yet outlasts any new token.
    held[0].lifetime.issued_at = jiff::Timestamp::UNIX_EPOCH;
    held[0].lifetime.expires_at += Duration::from_hours(24);
    sim.leader().unwrap().crash();
    sim.api.calls.lock().clear();
    sim.api
        .merge(["secrets", "shop", SECRET], &json!(template.render(held)));
    pass(5).await;
    assert_eq!(sim.writes("shop").len(), 2);
    assert!(
        sim.api
            .calls
            .lock()
            .iter()
            .filter(|call| call.resource == "secrets")
            .count()
            <= 3
    );
}

#[tokio::test(start_paused = true)]
async fn large_records_in_namespaces_that_never_opted_in_cause_no_call() {
    let sim = Simulation::with_shop(BY_TEAM).await;
    sim.edit_record(
        "shop",
        &json!({"entries": {HOST: {"names": numbered("shop/forged-name", 10_000)}}}),
    );
    let large = sim.secret("shop").unwrap();
    pass(5).await;
    sim.api.calls.lock().clear();
    for namespace in numbered("outsider", 7) {
        sim.label(&namespace, &json!({}));
        pass(1).await;
        sim.api.merge(["secrets", &namespace, SECRET], &large);
    }
    pass(30).await;
    assert!(
        sim.api
            .calls
            .lock()
            .iter()
            .all(|call| call.resource == "leases")
    );
}

#[tokio::test(start_paused = true)]
async fn a_tenant_with_ever_new_names_holds_one_place_in_the_queue() {
    let sim = Simulation::new();
    sim.add_teams(BY_TEAM, &["shop".into(), "bank".into()])
        .await;
    let flood = async {
        for name in numbered("shop/new", 300) {
            sim.store_pod("shop", &name.replace('/', "-"), &[&name]);
            sleep(Duration::from_millis(50)).await;
        }
    };
    let neighbour = async {
        pass(10).await;
        sim.store_pod("bank", "new", &["bank/new"]);
        within(1, || sim.can_pull("bank", "bank/new")).await;
    };
    tokio::join!(flood, neighbour);
    within(5, || sim.can_pull("shop", "shop/new-0299")).await;
}

#[tokio::test(start_paused = true)]
async fn a_forged_claim_of_another_installation_keeps_no_password_in_a_disabled_namespace() {
    let as_pullkey =
        json!({"metadata": {"name": "pullkey", "labels": {"app.kubernetes.io/name": "pullkey"}}});
    for owner in ["shop", "elsewhere"] {
        let sim = Simulation::with_static_login().await;
        sim.add_account(owner, &as_pullkey);
        sim.edit_record("shop", &json!({"installation": format!("{owner}/pullkey")}));
        pass(1).await;
        sim.label("shop", &json!({INJECT: "disabled"}));
        within(5, || sim.secret("shop").is_none()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_with_no_grant_gets_no_reference_to_somebody_elses_secret() {
    let sim = Simulation::installed(BY_TEAM).await;
    sim.label("shop", &json!({INJECT: "enabled"}));
    let (follower, review) = (
        sim.follower(),
        lab::review("CREATE", "shop", &pod(&["shop/api"])),
    );
    assert_eq!(
        lab::pull_secrets(&admitted(Some(&follower), &review).await.0),
        [SECRET]
    );

    sim.api
        .merge(["secrets", "shop", SECRET], &json!({"type": "Opaque"}));
    pass(1).await;
    let (pod, warning) = admitted(Some(&follower), &review).await;
    assert!(
        lab::pull_secrets(&pod).is_empty() && warning.contains("not pullkey's"),
        "{warning}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_secret_that_cannot_be_written_is_reported_once_and_tried_twice_a_minute() {
    let sim = Simulation::installed(WHOLE_REGISTRY).await;
    sim.api
        .fail(|call| call.changes("secrets").then_some(ApiFault::Status(403)));
    sim.add_team("shop");
    pass(120).await;
    sim.api.calls.lock().clear();
    let leader = sim.leader().unwrap();
    for _ in 0..60 {
        let warning = leader.review_pod("shop", &["api"]).await;
        assert!(warning.contains("could not be written"), "{warning}");
        pass(1).await;
    }
    let tries = sim
        .api
        .calls
        .lock()
        .iter()
        .filter(|call| call.changes("secrets"))
        .count();
    assert!((2..=3).contains(&tries), "{tries}");
    assert_eq!(sim.take_events(EventReason::SecretWriteFailed).len(), 1);
    assert_eq!(
        leader
            .metrics()
            .count("pullkey_secrets", &[("state", "blocked")]),
        1
    );
}
