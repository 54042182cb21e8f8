//! One story for each promise about timing, and for each fault that stress has shown.

mod accounts;
mod names;
mod outages;
mod refresh;
mod revocation;
mod rollouts;
mod tenants;

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    ApiFault, AzureFault, BY_TEAM, HOST, SECRET, Simulation, WHOLE_REGISTRY, admitted,
    azure::{Endpoint, MISTYPED_CLIENT},
    pass, pod, within,
};
use crate::{config::INJECT, rules::event::EventReason};

const WITH_BASE: &str =
    "registries: [{server: a.azurecr.io, repositories: ['{labels.team}/*', base/*]}]";
/// Its password is in the file `hub`.
const STATIC_LOGIN: &str = "{registries: [{server: r.example, identity: hub, namespaces: [shop]}], \
    identities: {hub: {type: static, username: me, passwordFile: FILES/hub}}}";

fn numbered(stem: &str, count: usize) -> Vec<String> {
    (0..count).map(|n| format!("{stem}-{n:04}")).collect()
}

impl Simulation {
    /// Installed, with a team `shop` whose one pod can pull `shop/api`.
    async fn with_shop(config: &str) -> Self {
        let sim = Self::new();
        sim.add_shop(config).await;
        sim
    }

    async fn add_shop(&self, config: &str) {
        self.add_teams(config, &["shop".into()]).await;
    }

    /// Installs, and waits until the one pod of each team can pull `TEAM/api`.
    async fn add_teams(&self, config: &str, teams: &[String]) {
        for team in teams {
            self.add_team(team);
            self.store_pod(team, "api", &[format!("{team}/api")]);
        }
        self.install(config).await;
        within(30, || self.all_can_pull(teams, "api")).await;
    }

    fn all_can_pull(&self, teams: &[String], name: &str) -> bool {
        teams
            .iter()
            .all(|team| self.can_pull(team, &format!("{team}/{name}")))
    }

    /// Installed with [`STATIC_LOGIN`], whose password `shop` has.
    async fn with_static_login() -> Self {
        let sim = Self::new();
        sim.write_file("hub", "hunter2");
        sim.add_team("shop");
        sim.install(STATIC_LOGIN).await;
        within(5, || sim.passwords() == ["hunter2"]).await;
        sim
    }

    /// All that the Secret of `shop` holds. A static one is under several keys, and counts once.
    fn passwords(&self) -> Vec<String> {
        let mut passwords: Vec<_> = self.tokens("shop").0.into_values().collect();
        passwords.dedup();
        passwords
    }

    /// Edits the record in the Secret of `namespace`, as its tenant can.
    fn edit_record(&self, namespace: &str, patch: &serde_json::Value) {
        let secret = self.secret(namespace).unwrap();
        let mut record = secret["metadata"]["annotations"]["pullkey/record"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap();
        json_patch::merge(&mut record, patch);
        let annotations = json!({"pullkey/record": record.to_string()});
        self.api.merge(
            ["secrets", namespace, SECRET],
            &json!({"metadata": {"annotations": annotations}}),
        );
    }
}
