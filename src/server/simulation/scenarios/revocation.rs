//! What is no longer granted goes within 5 s, whatever else is wrong.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_relabelled_namespace_gets_its_new_token_with_no_gap_or_loses_the_old_one_anyway() {
    for fault in [None, Some(AzureFault::Hang)] {
        let sim = Simulation::with_shop(BY_TEAM).await;
        sim.azure.fail(move |_| fault);
        sim.label("shop", &json!({"team": "bank"}));
        within(4, || !sim.can_pull("shop", "shop/api")).await;
        assert_eq!(
            (sim.writes("shop").len(), sim.passwords().is_empty()),
            (2, fault.is_some())
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_credentials_file_keeps_a_teams_token_but_not_past_a_relabelling() {
    let config = format!(
        "{BY_TEAM}\nidentities: {{default: {{type: servicePrincipal, credentialsFile: FILES/az}}}}"
    );
    let file = json!({"appId": uuid::Uuid::nil().to_string(), "password": "s3cret", "tenant": "contoso.example"});
    let sim = Simulation::new();
    sim.write_file("az", &file.to_string());
    sim.add_shop(&config).await;
    sim.write_file("az", "{");
    assert!(sim.roll_out(&config).await);
    pass(10).await;
    assert!(sim.can_pull("shop", "shop/api"));

    sim.label("shop", &json!({"team": "bank"}));
    within(5, || sim.passwords().is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn a_switch_of_static_identity_takes_the_old_password_away_and_says_so() {
    for (file, expected) in [("FILES/mistyped", &[][..]), ("FILES/vendor", &["another"])] {
        let sim = Simulation::with_static_login().await;
        sim.write_file("vendor", "another");
        sim.take_events(EventReason::AccessChanged);
        assert!(
            sim.roll_out(
                &STATIC_LOGIN
                    .replace("FILES/hub", file)
                    .replace("hub", "vendor")
            )
            .await
        );
        within(5, || sim.passwords() == expected).await;
        let said = &sim.take_events(EventReason::AccessChanged)[0].note;
        assert!(
            said.contains("was the whole registry as hub; is now"),
            "{said}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_password_replaces_the_old_and_one_whose_file_has_gone_lasts_until_it_expires() {
    let sim = Simulation::with_static_login().await;
    sim.write_file("hub", "rotated");
    within(3, || sim.passwords() == ["rotated"]).await;
    sim.follower().shut_down().await;

    sim.write_file("hub", "");
    pass(179 * 60).await;
    assert_eq!(sim.passwords(), ["rotated"]);
    within(120, || sim.passwords().is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn a_revocation_waits_neither_for_other_namespaces_hung_writes_nor_for_its_own() {
    let sim = Simulation::new();
    let teams = numbered("team", 40);
    sim.add_teams(BY_TEAM, &teams).await;
    sim.api
        .fail(|call| call.changes("secrets").then_some(ApiFault::Hang));
    for team in &teams {
        sim.store_pod(team, "new", &[format!("{team}/new")]);
    }
    pass(3).await;
    sim.api.fail(|call| {
        (call.changes("secrets") && call.namespace != "team-0000").then_some(ApiFault::Hang)
    });
    for team in &teams {
        sim.label(team, &json!({"team": null}));
    }
    within(3, || sim.tokens("team-0000").0.is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn revocations_go_before_all_other_writes() {
    let sim = Simulation::new();
    let (revoked, added) = (numbered("old", 40), numbered("new", 40));
    sim.add_teams(WHOLE_REGISTRY, &revoked).await;
    pass(2).await;
    sim.api.calls.lock().clear();
    for team in &added {
        sim.add_team(team);
    }
    for team in &revoked {
        sim.label(team, &json!({INJECT: "disabled"}));
    }
    within(5, || sim.all_can_pull(&added, "api")).await;

    // A write that began before the leader heard of the revocations cannot be held back.
    let calls = sim.api.calls.lock().clone();
    let first_call = |team: &String| {
        calls
            .iter()
            .find(|call| call.namespace == *team)
            .unwrap()
            .at
    };
    let last_begun = revoked.iter().map(first_call).max().unwrap();
    assert!(
        added
            .iter()
            .filter(|team| first_call(team) < last_begun)
            .count()
            <= 6
    );
}

#[tokio::test(start_paused = true)]
async fn a_secret_is_emptied_before_its_accounts_are_touched() {
    let sim = Simulation::with_shop(WHOLE_REGISTRY).await;
    within(5, || sim.account_lists("shop", "default") == [SECRET]).await;
    sim.api
        .fail(|call| call.changes("serviceaccounts").then_some(ApiFault::Hang));
    sim.label("shop", &json!({INJECT: "disabled"}));
    within(1, || sim.passwords().is_empty()).await;
    pass(20).await;
    assert!(sim.secret("shop").is_some());

    sim.api.fail(|_| None);
    within(20, || sim.secret("shop").is_none()).await;
    assert_eq!(sim.account_lists("shop", "default"), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_secret_that_a_finalizer_keeps_is_emptied_too() {
    let sim = Simulation::with_shop(WHOLE_REGISTRY).await;
    let held = json!({"finalizers": ["a.example/hold"], "deletionTimestamp": crate::clock::now()});
    sim.api
        .merge(["secrets", "shop", SECRET], &json!({"metadata": held}));
    sim.label("shop", &json!({INJECT: "disabled"}));
    within(1, || sim.passwords().is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn a_changed_or_removed_binding_takes_the_old_identitys_token_away() {
    let bind = |sim: &Simulation, client: Option<&str>| {
        let annotations = json!({"azure.workload.identity/client-id": client});
        sim.add_account("shop", &json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "acr-pull", "annotations": annotations}}));
    };
    for client in [Some(MISTYPED_CLIENT), Some("not a GUID"), None] {
        let sim = Simulation::new();
        bind(&sim, Some(&uuid::Uuid::nil().to_string()));
        sim.add_shop(&format!(
            "{BY_TEAM}\nidentities: {{default: {{type: namespace}}}}"
        ))
        .await;
        bind(&sim, client);
        within(5, || sim.passwords().is_empty()).await;
        assert_eq!(
            sim.take_events(EventReason::FederationFailed).len(),
            usize::from(client.is_some())
        );
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_revoked_on_the_word_of_the_cache() {
    let sim = Simulation::with_shop(WHOLE_REGISTRY).await;
    sim.api
        .fail(|call| (call.resource == "namespaces").then_some(ApiFault::Status(500)));
    sim.label("shop", &json!({INJECT: "disabled"}));
    pass(5).await;
    assert!(sim.can_pull("shop", "shop/api"));
    sim.api.fail(|_| None);
    within(1, || sim.passwords().is_empty()).await;
}
