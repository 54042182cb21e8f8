//! Which repositories a prefix covers.

use super::*;

#[tokio::test(start_paused = true)]
async fn the_first_pods_of_a_new_team_pull_at_once_and_share_their_writes() {
    let sim = Simulation::installed(BY_TEAM).await;
    sim.add_team("shop");
    let (follower, names) = (sim.follower(), numbered("shop/app", 20));
    let reviews = names
        .chunks(1)
        .map(|name| follower.review_pod("shop", name));
    assert_eq!(futures::future::join_all(reviews).await.concat(), "");
    assert!(names.iter().all(|name| sim.can_pull("shop", name)));
    assert!(sim.writes("shop").len() <= 2);
}

#[tokio::test(start_paused = true)]
async fn a_name_that_no_review_brought_is_covered_before_the_kubelets_next_try() {
    let sim = Simulation::with_shop(BY_TEAM).await;
    let debug = json!([{"name": "debug", "image": format!("{HOST}/shop/debug")}]);
    let volume = json!([{"name": "model", "image": {"reference": format!("{HOST}/shop/model")}}]);
    let init = json!([{"name": "init", "image": format!("{HOST}/shop/init")}]);
    for (spec, name) in [
        (pod(&["shop/set-image"])["spec"].take(), "shop/set-image"),
        (json!({"ephemeralContainers": debug}), "shop/debug"),
        (json!({"volumes": volume}), "shop/model"),
        (json!({"initContainers": init}), "shop/init"),
    ] {
        sim.api
            .merge(["pods", "shop", "api"], &json!({"spec": spec}));
        within(1, || sim.can_pull("shop", name)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_was_made_while_no_replica_ran_is_covered_without_the_catalog() {
    let sim = Simulation::with_shop(BY_TEAM).await;
    sim.azure.fail(|call| {
        matches!(call.endpoint, Endpoint::Catalog(_)).then_some(AzureFault::Status(403))
    });
    for replica in sim.running() {
        replica.shut_down().await;
    }
    sim.store_pod("shop", "new", &["shop/new"]);
    sim.start(BY_TEAM);
    within(3, || sim.can_pull("shop", "shop/new")).await;
}

#[tokio::test(start_paused = true)]
async fn a_real_repository_pulls_at_first_try_after_refused_pods_have_named_a_thousand() {
    let sim = Simulation::with_shop(BY_TEAM).await;
    let follower = sim.follower();
    for names in numbered("shop/never", 1020).chunks(60) {
        follower.review_pod("shop", names).await;
        pass(60).await;
    }
    assert_eq!(sim.tokens("shop").names().unwrap().len(), 1000);
    assert_eq!(follower.review_pod("shop", &["shop/real"]).await, "");
    assert!(sim.can_pull("shop", "shop/real"));
    // It had to push out the last name, which the leader restores if a pod needs it.
    within(2, || sim.can_pull("shop", "shop/api")).await;
}

#[tokio::test(start_paused = true)]
async fn past_the_limit_on_reviews_the_leader_adds_the_names_of_real_pods() {
    let sim = Simulation::with_shop(BY_TEAM).await;
    let (follower, names) = (sim.follower(), numbered("shop/app", 250));
    let mut warnings = String::new();
    for names in names.chunks(50) {
        warnings = follower.review_pod("shop", names).await;
    }
    assert!(warnings.contains("added once the pod exists"), "{warnings}");
    assert!(!sim.can_pull("shop", &names[249]));
    sim.store_pod("shop", "last", &names[249..]);
    within(2, || sim.can_pull("shop", &names[249])).await;
}

#[tokio::test(start_paused = true)]
async fn a_large_shared_prefix_and_dead_names_leave_room_for_the_teams_own() {
    let sim = Simulation::new();
    let (base, old) = (numbered("base/a", 1200), numbered("shop/old", 500));
    sim.azure.catalog.lock().extend([&base[..], &old].concat());
    sim.add_shop(&format!("{WITH_BASE}\nrenewEvery: 2m")).await;
    within(15, || sim.can_pull("shop", &old[400])).await;

    *sim.azure.catalog.lock() = [base, numbered("shop/new", 2)]
        .concat()
        .into_iter()
        .collect();
    within(90, || sim.can_pull("shop", "shop/new-0001")).await;
    let under_the_host = sim.tokens("shop").own_claims().unwrap().to_string();
    assert!(under_the_host.contains("shop/new-0001") && !sim.can_pull("shop", &old[0]));
    assert!(!sim.take_events(EventReason::RepositoriesLeftOut).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_full_secret_keeps_a_reviewed_name_until_its_pod_is_stored() {
    let sim = Simulation::new();
    sim.azure.catalog.lock().extend(numbered("shop/a", 1100));
    sim.add_shop(BY_TEAM).await;
    within(15, || sim.can_pull("shop", "shop/a-0900")).await;
    assert_eq!(sim.follower().review_pod("shop", &["shop/new"]).await, "");
    let writes = sim.writes("shop").len();
    pass(3).await;
    sim.store_pod("shop", "new", &["shop/new"]);
    pass(30).await;
    assert!(sim.can_pull("shop", "shop/new"));
    assert_eq!(sim.writes("shop").len(), writes);
}

#[tokio::test(start_paused = true)]
async fn a_renewal_drops_an_unused_name_only_if_a_whole_catalog_lacks_it() {
    for (may_list, is_kept) in [(true, false), (false, true)] {
        let sim = Simulation::new();
        let refusal = (!may_list).then_some(AzureFault::Status(403));
        sim.azure
            .fail(move |call| refusal.filter(|_| call.endpoint == Endpoint::Catalog(0)));
        sim.add_shop(&format!("{BY_TEAM}\nrenewEvery: 1m")).await;
        sim.api.merge(
            ["pods", "shop", "api"],
            &json!({"status": {"phase": "Succeeded"}}),
        );
        pass(30).await;
        assert!(sim.can_pull("shop", "shop/api"));
        pass(50).await;
        assert_eq!(
            (sim.writes("shop").len(), sim.can_pull("shop", "shop/api")),
            (2, is_kept)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_listing_that_a_429_cuts_short_is_tried_again() {
    let sim = Simulation::new();
    sim.azure
        .catalog
        .lock()
        .extend([numbered("bank/a", 150), numbered("shop/a", 1)].concat());
    let mut throttled = std::collections::HashSet::new();
    sim.azure.fail(move |call| {
        let is_first = call.endpoint == Endpoint::Catalog(1) && throttled.insert(call.pod.clone());
        is_first.then_some(AzureFault::Status(429))
    });
    sim.add_shop(BY_TEAM).await;
    within(5, || sim.can_pull("shop", "shop/a-0000")).await;
}

#[tokio::test(start_paused = true)]
async fn the_leader_reads_a_small_catalog_every_minute_and_a_large_one_less_often() {
    for (names, listings) in [(2000, 4), (6000, 1)] {
        let sim = Simulation::new();
        sim.azure.catalog.lock().extend(numbered("other/a", names));
        sim.install(BY_TEAM).await;
        pass(10).await;
        sim.azure.calls.lock().clear();
        pass(250).await;
        assert_eq!(
            sim.azure
                .count(|call| call.endpoint == Endpoint::Catalog(0)),
            listings
        );
    }
}

#[tokio::test(start_paused = true)]
async fn teams_with_the_same_names_share_one_token() {
    let sim = Simulation::new();
    sim.azure.catalog.lock().insert("base/a".into());
    let teams = numbered("team", 30);
    for team in &teams {
        sim.add_team(team);
    }
    sim.install(WITH_BASE).await;
    within(3, || teams.iter().all(|team| sim.can_pull(team, "base/a"))).await;
    assert_eq!(sim.azure.count(|call| !call.names.is_empty()), 1);
}

#[tokio::test(start_paused = true)]
async fn pods_are_listed_only_for_a_prefix_and_renewals_do_not_wait_for_that() {
    for (config, lists_pods) in [(WHOLE_REGISTRY, false), (BY_TEAM, true)] {
        let sim = Simulation::new();
        sim.api
            .fail(|call| (call.resource == "pods").then_some(ApiFault::Hang));
        sim.add_team("shop");
        sim.install(&format!("{config}\nrenewEvery: 20s")).await;
        assert_eq!(sim.follower().review_pod("shop", &["shop/api"]).await, "");
        within(60, || sim.writes("shop").len() >= 3).await;
        assert!(sim.can_pull("shop", "shop/api"));
        assert_eq!(
            sim.api
                .calls
                .lock()
                .iter()
                .any(|call| call.resource == "pods"),
            lists_pods
        );
    }
}
