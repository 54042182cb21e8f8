//! Azure failing, for everybody or for one replica.

use super::*;

#[tokio::test(start_paused = true)]
async fn pods_pull_through_an_outage_with_a_restart_and_renewal_resumes_after_it() {
    let faults = [
        AzureFault::RetryAfter(5),
        AzureFault::Status(503),
        AzureFault::Html,
        AzureFault::Hang,
    ];
    let places = [Endpoint::Entra, Endpoint::Exchange];
    for (fault, place) in faults
        .into_iter()
        .flat_map(|fault| places.map(|place| (fault, place)))
    {
        let config = format!("{WHOLE_REGISTRY}\nrenewEvery: 20s");
        let sim = Simulation::with_shop(&config).await;
        sim.azure
            .fail(move |call| (call.endpoint == place).then_some(fault));
        sim.azure.calls.lock().clear();
        pass(40).await;
        assert!(sim.roll_out(&config).await);
        pass(40).await;
        for replica in sim.running() {
            assert_eq!(replica.review_pod("shop", &["shop/api"]).await, "");
        }
        let tries = sim.azure.count(|call| call.endpoint == place);
        assert!((4..80).contains(&tries), "{fault:?} at {place:?}: {tries}");
        assert_eq!(
            (sim.writes("shop").len(), sim.can_pull("shop", "shop/api")),
            (1, true)
        );
        assert_eq!(sim.take_events(EventReason::CredentialUnavailable), []);

        sim.azure.fail(|_| None);
        within(25, || sim.writes("shop").len() > 1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn scoped_tokens_are_renewed_from_the_last_sign_in_while_entra_is_down() {
    let own_identity = format!("{BY_TEAM}\nidentities: {{default: {{type: namespace}}}}");
    let listed = "registries: [{server: a.azurecr.io, repositories: [shop/api]}]";
    for config in [BY_TEAM, listed, &own_identity] {
        let sim = Simulation::new();
        let binding = json!({"azure.workload.identity/client-id": uuid::Uuid::nil().to_string()});
        sim.add_account(
            "shop",
            &json!({"metadata": {"name": "acr-pull", "annotations": binding}}),
        );
        sim.add_shop(&format!("{config}\nrenewEvery: 30s")).await;
        sim.azure
            .fail(|call| (call.endpoint == Endpoint::Entra).then_some(AzureFault::Status(503)));
        within(160, || sim.writes("shop").len() > 4).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_alone_cannot_reach_azure_hands_over_within_two_minutes() {
    let sim = Simulation::with_shop(BY_TEAM).await;
    let leader = sim.leader().unwrap();
    let cut_off = leader.pod().to_owned();
    sim.azure
        .fail(move |call| (call.pod == cut_off).then_some(AzureFault::Hang));
    assert_ne!(leader.review_pod("shop", &["shop/new"]).await, "");
    sim.store_pod("shop", "new", &["shop/new"]);
    within(110, || sim.can_pull("shop", "shop/new")).await;
    pass(120).await;
    assert!(!leader.leads());
}

#[tokio::test(start_paused = true)]
async fn the_lease_stays_put_when_every_replica_fails_or_the_leader_is_only_throttled() {
    for (fault, is_everywhere) in [
        (AzureFault::Status(503), true),
        (AzureFault::Status(429), false),
    ] {
        let sim = Simulation::with_shop(&format!("{WHOLE_REGISTRY}\nrenewEvery: 20s")).await;
        let leader = sim.leader().unwrap();
        let pod = leader.pod().to_owned();
        sim.azure
            .fail(move |call| (is_everywhere || call.pod == pod).then_some(fault));
        for _ in 0..200 {
            pass(1).await;
            assert!(leader.leads());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_follower_renews_what_a_throttled_leader_lets_reach_its_last_quarter() {
    let sim = Simulation::new();
    *sim.azure.token_life.lock() = Duration::from_secs(200);
    sim.add_shop(BY_TEAM).await;
    let leader = sim.leader().unwrap().pod().to_owned();
    sim.azure
        .fail(move |call| (call.pod == leader).then_some(AzureFault::Status(429)));
    pass(145).await;
    assert_eq!(sim.writes("shop").len(), 1);
    within(10, || sim.writes("shop").len() == 2).await;
    assert!(sim.can_pull("shop", "shop/api"));
}

#[tokio::test(start_paused = true)]
async fn retry_after_holds_for_the_whole_registry_and_costs_no_sign_in() {
    let sim = Simulation::new();
    let teams = numbered("team", 200);
    sim.add_teams(BY_TEAM, &teams).await;
    let (leader, start) = (sim.leader().unwrap().pod().to_owned(), Instant::now());
    sim.azure.fail(move |call| {
        (call.at < start + Duration::from_secs(1)).then_some(AzureFault::RetryAfter(30))
    });
    sim.azure.calls.lock().clear();
    for team in &teams {
        sim.store_pod(team, "new", &[format!("{team}/new")]);
    }
    pass(29).await;
    let calls = sim.azure.count(|call| call.pod == leader);
    assert!((1..=8).contains(&calls), "{calls}");
    within(20, || sim.all_can_pull(&teams, "new")).await;
    assert_eq!(sim.azure.count(|call| call.endpoint == Endpoint::Entra), 0);
}

#[tokio::test(start_paused = true)]
async fn a_scope_that_is_refused_costs_no_other_team_its_tokens_and_few_sign_ins() {
    let sim = Simulation::new();
    sim.add_teams(BY_TEAM, &["shop".into(), "bank".into()])
        .await;
    sim.azure.fail(|call| {
        let is_refused =
            call.endpoint == Endpoint::Entra || call.names.contains(&"shop/refused".into());
        is_refused.then_some(AzureFault::Status(401))
    });
    sim.store_pod("shop", "new", &["shop/refused"]);
    pass(50).await;
    assert_eq!(
        sim.leader()
            .unwrap()
            .review_pod("bank", &["bank/new"])
            .await,
        ""
    );
    assert!(sim.azure.count(|call| call.endpoint == Endpoint::Entra) < 20);
}

#[tokio::test(start_paused = true)]
async fn a_pod_waits_half_its_time_for_a_token_an_account_not_at_all_and_neither_for_a_hung_azure()
{
    let sim = Simulation::installed(BY_TEAM).await;
    sim.azure.fail(|_| Some(AzureFault::Hang));
    sim.add_team("shop");
    pass(1).await;
    let (follower, account) = (sim.follower(), lab::account("web", &[]));
    for (object, waits) in [
        (&account, false),
        (&pod(&["shop/a"]), true),
        (&pod(&["shop/b"]), false),
    ] {
        let start = Instant::now();
        let (_, warning) = admitted(Some(&follower), &lab::review("CREATE", "shop", object)).await;
        assert!(warning.contains("No token"), "{warning}");
        assert_eq!(start.elapsed().as_millis(), if waits { 1250 } else { 0 });
        pass(6).await;
    }
}
