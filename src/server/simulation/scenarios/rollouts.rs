//! Upgrades and rollbacks, while two configurations run side by side.

use super::*;
use crate::rules::election::Role;

#[tokio::test(start_paused = true)]
async fn every_pods_repository_is_covered_through_an_upgrade_and_its_rollback() {
    let sim = Simulation::with_shop(BY_TEAM).await;
    for (round, config) in [WITH_BASE, BY_TEAM].into_iter().enumerate() {
        let names = numbered(&format!("shop/pushed-{round}"), 18);
        let pods = async {
            for (index, name) in names.iter().enumerate() {
                let mut ready = sim.running();
                ready.retain(|replica| replica.is_ready());
                ready[index % ready.len()].review_pod("shop", &[name]).await;
                sim.store_pod("shop", &name.replace('/', "-"), &[name]);
                sleep(Duration::from_millis(150)).await;
            }
        };
        assert!(tokio::join!(sim.roll_out(config), pods).0);
        within(3, || names.iter().all(|name| sim.can_pull("shop", name))).await;
    }
    assert!(
        sim.writes("shop")
            .iter()
            .all(|tokens| tokens.can_pull("shop/api", crate::clock::now()))
    );
}

#[tokio::test(start_paused = true)]
async fn a_wider_grant_empties_no_secret_while_acr_throttles() {
    let sim = Simulation::new();
    let teams = numbered("team", 60);
    sim.azure.catalog.lock().insert("base/a".into());
    sim.add_teams(BY_TEAM, &teams).await;
    let mut throttled = 0..12;
    sim.azure.fail(move |call| {
        (!call.names.is_empty() && throttled.next().is_some()).then_some(AzureFault::RetryAfter(2))
    });
    assert!(sim.roll_out(WITH_BASE).await);
    within(40, || teams.iter().all(|team| sim.can_pull(team, "base/a"))).await;
    for team in &teams {
        let own = format!("{team}/api");
        assert!(
            sim.writes(team)
                .iter()
                .all(|tokens| tokens.can_pull(&own, crate::clock::now()))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_narrower_entry_that_cannot_be_replaced_is_an_event_and_counts_as_stale() {
    let sim = Simulation::with_shop(BY_TEAM).await;
    sim.azure
        .fail(|call| (call.endpoint == Endpoint::Token).then_some(AzureFault::Status(503)));
    assert!(sim.roll_out(WITH_BASE).await);
    pass(10).await;
    assert!(sim.can_pull("shop", "shop/api"));
    assert_eq!(sim.take_events(EventReason::CredentialUnavailable).len(), 1);
    let metrics = sim.leader().unwrap().metrics();
    assert_eq!(metrics.count("pullkey_secrets", &[("state", "stale")]), 1);
}

#[tokio::test(start_paused = true)]
async fn old_replicas_write_nothing_while_an_upgrade_to_deny_is_stalled() {
    let sim = Simulation::with_shop(WHOLE_REGISTRY).await;
    let (old, deny) = (
        sim.running(),
        "registries: [{server: a.azurecr.io, namespaces: [shop], deny: true}, {server: a.azurecr.io}]",
    );
    sim.configure(deny);
    sim.start(deny).parts.election.ready().await;
    within(5, || sim.secret("shop").is_none()).await;
    pass(1).await;
    let writes = sim.writes("shop").len();
    for replica in old.iter().cycle().take(20) {
        assert_eq!(replica.context.role(), Role::Superseded);
        replica.review_pod("shop", &["shop/api"]).await;
        pass(2).await;
    }
    assert_eq!(
        (sim.writes("shop").len(), sim.secret("shop")),
        (writes, None)
    );
}

#[tokio::test(start_paused = true)]
async fn a_mistyped_client_id_stalls_its_own_rollout_and_empties_nothing() {
    let config = format!("{WHOLE_REGISTRY}\nrenewEvery: 20s");
    let mistyped = format!(
        "{config}\nidentities: {{default: {{type: servicePrincipal, clientId: {MISTYPED_CLIENT}}}}}"
    );
    let sim = Simulation::with_shop(&config).await;
    let leader = sim.leader().unwrap();
    assert!(!sim.roll_out(&mistyped).await);
    assert!(leader.leads() && sim.writes("shop").len() >= 3);
    assert!(
        sim.take_events(EventReason::IdentityFailed)[0]
            .note
            .contains("AADSTS700016")
    );

    // The stall outlasts a moment with no old replica, as when their node is drained.
    let stalled = sim.running().pop().unwrap();
    for old in &sim.running()[..2] {
        old.shut_down().await;
    }
    pass(60).await;
    let returned = sim.start(&config);
    within(3, || returned.leads()).await;
    assert!(!stalled.is_ready());

    // If they never return, pods are at least patched, and the old token stays until it expires.
    returned.shut_down().await;
    within(310, || stalled.leads() && stalled.is_ready()).await;
    pass(30).await;
    assert!(sim.writes("shop").iter().all(|tokens| !tokens.0.is_empty()));
}

#[tokio::test(start_paused = true)]
async fn an_identity_that_entra_has_begun_to_refuse_everywhere_stalls_no_rollout() {
    let sim = Simulation::with_shop(BY_TEAM).await;
    sim.azure
        .fail(|call| (call.endpoint == Endpoint::Exchange).then_some(AzureFault::Status(401)));
    assert!(sim.roll_out(WITH_BASE).await);
    assert!(!sim.take_events(EventReason::IdentityFailed).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_failed_read_of_the_lease_does_not_end_the_wait_for_the_handover() {
    let sim = Simulation::with_shop(BY_TEAM).await;
    let (old, mut reads) = (sim.leader().unwrap().pod().to_owned(), 0);
    sim.api.fail(move |call| {
        reads += usize::from(call.resource == "leases");
        // The old leader does not hear of the new replica, and every third call of the others fails.
        let fails = call.resource == "leases" && (call.pod == old || reads % 3 == 0);
        fails.then_some(ApiFault::Status(500))
    });
    sim.configure(WITH_BASE);
    let new = sim.start(WITH_BASE);
    within(20, || new.is_ready()).await;
    assert!(new.leads());
    assert_eq!(
        sim.running()
            .iter()
            .filter(|replica| replica.leads())
            .count(),
        1
    );
}

#[tokio::test(start_paused = true)]
async fn a_leader_is_replaced_at_once_if_it_shuts_down_and_within_its_lease_if_it_crashes() {
    let sim = Simulation::installed(WHOLE_REGISTRY).await;
    sim.leader().unwrap().shut_down().await;
    within(2, || sim.leader().is_some()).await;
    sim.start(WHOLE_REGISTRY);
    sim.leader().unwrap().crash();
    within(17, || sim.leader().is_some()).await;

    sim.api.delete(["leases", "pullkey-system", "pullkey"]);
    pass(2).await;
    assert!(
        sim.leader().is_some()
            && sim
                .api
                .get(["leases", "pullkey-system", "pullkey"])
                .is_some()
    );
}
