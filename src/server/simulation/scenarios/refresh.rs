//! `pullkey refresh`, and the margin that regular renewals leave.

use super::*;
use crate::{
    clock,
    rules::{election::Refresh, secret::record::EXPIRES_AT},
};

impl Simulation {
    fn ask_for_refresh(&self) {
        self.api
            .merge(["leases", "pullkey-system", "pullkey"], &Refresh::request());
    }
}

#[tokio::test(start_paused = true)]
async fn a_refresh_renews_each_kind_of_secret_once_from_a_new_sign_in() {
    let own_identity = format!("{BY_TEAM}\nidentities: {{default: {{type: namespace}}}}");
    let listed = "registries: [{server: a.azurecr.io, repositories: [shop/api]}]";
    for (config, sign_ins) in [
        (WHOLE_REGISTRY, 2),
        (listed, 2),
        (BY_TEAM, 2),
        (&own_identity, 1),
    ] {
        let sim = Simulation::new();
        let binding = json!({"azure.workload.identity/client-id": uuid::Uuid::nil().to_string()});
        sim.add_account(
            "shop",
            &json!({"metadata": {"name": "acr-pull", "annotations": binding}}),
        );
        sim.add_shop(config).await;
        pass(10).await;
        sim.azure.catalog.lock().insert("shop/new".into());
        sim.azure.calls.lock().clear();
        let before = sim.writes("shop").len();

        sim.ask_for_refresh();
        within(4, || sim.writes("shop").len() > before).await;
        assert_eq!(
            sim.can_pull("shop", "shop/new"),
            [WHOLE_REGISTRY, BY_TEAM].contains(&config)
        );
        pass(30).await;
        assert_eq!(
            sim.azure.count(|call| call.endpoint == Endpoint::Entra),
            sign_ins,
            "{config}"
        );
        // A new leader does not take the request for a new one.
        assert!(sim.roll_out(config).await);
        pass(30).await;
        assert_eq!(sim.writes("shop").len(), before + 1, "{config}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refresh_outlasts_an_outage_and_its_leader_and_takes_nothing_away() {
    for config in [WHOLE_REGISTRY, BY_TEAM] {
        let sim = Simulation::with_shop(config).await;
        pass(10).await;
        let before = sim.writes("shop").len();
        sim.azure.fail(|_| Some(AzureFault::Status(503)));
        sim.ask_for_refresh();
        pass(5).await;
        sim.leader().unwrap().crash();
        pass(120).await;
        assert_eq!(
            (sim.writes("shop").len(), sim.can_pull("shop", "shop/api")),
            (before, true)
        );
        sim.azure.fail(|_| None);
        within(70, || sim.writes("shop").len() > before).await;
    }
}

#[tokio::test(start_paused = true)]
async fn with_the_defaults_a_one_hour_token_always_has_40_minutes_left() {
    let (sim, teams) = (Simulation::new(), numbered("team", 12));
    *sim.azure.token_life.lock() = Duration::from_hours(1);
    sim.add_teams(WITH_BASE, &teams).await;
    for _ in 0..80 {
        pass(30).await;
        for team in &teams {
            let secret = sim.secret(team).unwrap();
            let expiry: jiff::Timestamp = secret["metadata"]["annotations"][EXPIRES_AT]
                .as_str()
                .unwrap()
                .parse()
                .unwrap();
            assert!(
                expiry.duration_since(clock::now()).as_mins() >= 40,
                "{team}"
            );
        }
    }
}
