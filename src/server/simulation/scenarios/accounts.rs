//! The references on ServiceAccounts.

use super::*;
use crate::server::simulation::api_server::ApiCall;

#[tokio::test(start_paused = true)]
async fn renewal_does_not_wait_for_the_registration_and_account_patches_do() {
    let sim = Simulation::new();
    sim.add_team("shop");
    let replica = sim.start_tasks(&format!("{WHOLE_REGISTRY}\nrenewEvery: 10s"), |_| true);
    within(15, || sim.writes("shop").len() == 2).await;
    assert!(
        !sim.api
            .calls
            .lock()
            .iter()
            .any(|call| call.changes("serviceaccounts"))
    );
    replica.registered.set(()).unwrap();
    within(2, || sim.account_lists("shop", "default") == [SECRET]).await;
}

#[tokio::test(start_paused = true)]
async fn accounts_are_left_alone_in_system_namespaces() {
    let sim = Simulation::new();
    sim.add_teams(WHOLE_REGISTRY, &["shop".into(), "kube-system".into()])
        .await;
    within(2, || sim.account_lists("shop", "default") == [SECRET]).await;
    let calls = sim.api.calls.lock();
    assert!(
        !calls
            .iter()
            .any(|call| call.changes("serviceaccounts") && call.namespace != "shop")
    );
}

#[tokio::test(start_paused = true)]
async fn in_pod_only_mode_no_account_is_changed_even_by_a_clean_up() {
    let sim =
        Simulation::with_shop(&format!("{WHOLE_REGISTRY}\ninjectServiceAccounts: false")).await;
    sim.add_account("shop", &lab::account("owners", &[SECRET]));
    sim.label("shop", &json!({INJECT: "disabled"}));
    pass(10).await;
    assert!(
        !sim.api
            .calls
            .lock()
            .iter()
            .any(|call| call.changes("serviceaccounts"))
    );
    assert!(sim.secret("shop").is_some() && sim.passwords().is_empty());
    assert!(
        sim.take_events(EventReason::CleanupBlocked)[0]
            .note
            .contains("ServiceAccount owners")
    );

    sim.add_account("shop", &lab::account("owners", &["mine"]));
    within(1, || sim.secret("shop").is_none()).await;
}

#[tokio::test(start_paused = true)]
async fn an_account_that_is_stored_after_the_clean_up_loses_the_reference_unless_its_owner_declared_it()
 {
    let sim = Simulation::with_shop(WHOLE_REGISTRY).await;
    let mut generated = lab::account("", &[]);
    generated["metadata"] = json!({"generateName": "job-"});
    let mut reviewed = Vec::new();
    for account in [
        lab::account("own-list", &["mine"]),
        generated,
        lab::account("declared", &[SECRET]),
    ] {
        reviewed.push(
            admitted(
                Some(&sim.follower()),
                &lab::review("CREATE", "shop", &account),
            )
            .await
            .0,
        );
    }
    reviewed[1]["metadata"]["name"] = "job-x7k2p".into();
    sim.label("shop", &json!({INJECT: "disabled"}));
    within(5, || sim.secret("shop").is_none()).await;

    for account in &reviewed {
        sim.add_account("shop", account);
    }
    let lists = || {
        ["own-list", "job-x7k2p", "declared"].map(|name| sim.account_lists("shop", name).join(" "))
    };
    assert_eq!(lists(), ["mine acr-pull", SECRET, SECRET]);
    pass(42).await;
    assert_eq!(lists(), ["mine", "", SECRET]);
}

fn many_teams() -> Vec<String> {
    (0..100).map(|index| format!("team-{index}")).collect()
}

#[tokio::test(start_paused = true)]
async fn an_installation_writes_the_secrets_before_it_patches_the_accounts() {
    let sim = Simulation::new();
    let teams = many_teams();
    sim.add_teams(WHOLE_REGISTRY, &teams).await;
    within(5, || {
        teams
            .iter()
            .all(|team| sim.account_lists(team, "default") == [SECRET])
    })
    .await;
    let calls = sim.api.calls.lock();
    let patches_a_team =
        |call: &ApiCall| call.changes("serviceaccounts") && teams.contains(&call.namespace);
    let mut from_the_first_patch = calls.iter().skip_while(|call| !patches_a_team(call));
    assert!(!from_the_first_patch.any(|call| call.changes("secrets")));
}

#[tokio::test(start_paused = true)]
async fn writes_that_hang_do_not_keep_an_account_from_its_reference() {
    let sim = Simulation::with_shop(WHOLE_REGISTRY).await;
    sim.api
        .fail(|call| call.changes("secrets").then_some(ApiFault::Hang));
    for team in many_teams() {
        sim.add_team(&team);
    }
    pass(1).await;
    sim.add_account("shop", &lab::account("late", &[]));
    within(5, || sim.account_lists("shop", "late") == [SECRET]).await;
}
