//! Random upgrades, rollbacks, labels, pods, forged records, restarts and Azure faults.
//!
//! The seed decides what happens to the cluster. The checks then go through the API server's
//! history, with a model of the policies that shares no code with the product.

mod policy;
mod replay;

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;
use serde_json::json;
use tokio::time::{Instant, sleep};

use self::{policy::SamplePolicy, replay::Replay};
use super::{AzureFault, HOST, SECRET, Simulation, azure::Endpoint, pass};
use crate::{clock, config::INJECT};

const NAMESPACES: [&str; 4] = ["a", "b", "c", "d"];
/// More than the leader revokes at once.
const CROWD: usize = 20;
const TEAMS: [&str; 3] = ["red", "green", "blue"];
const RENEW_EVERY: u64 = 120;

struct Run {
    sim: Simulation,
    rng: Rng,
    policy: SamplePolicy,
    swaps: usize,
    /// When each replica that has crashed did so.
    crashes: BTreeMap<String, Instant>,
}

impl Run {
    fn pick<T: Copy>(&mut self, all: &[T]) -> T {
        all[self.rng.usize(..all.len())]
    }

    async fn step(&mut self) {
        let namespace = self.pick(&NAMESPACES);
        match self.rng.u8(..21) {
            0..7 => self.create_pod(namespace).await,
            7 => {
                for pod in self.sim.api.list("pods", namespace).iter().take(2) {
                    self.sim.api.delete([
                        "pods",
                        namespace,
                        pod["metadata"]["name"].as_str().unwrap(),
                    ]);
                }
            }
            8..11 => {
                let labels = json!({"team": self.pick(&TEAMS), INJECT: self.pick(&["enabled", "enabled", "disabled"])});
                self.sim.label(namespace, &labels);
            }
            11 => self.forge_record(namespace),
            12..14 => self.break_azure(),
            // An upgrade or a rollback. Later steps replace the replicas, so it may stall or overlap another.
            14 => {
                self.policy = self.pick(&SamplePolicy::ALL);
                self.sim.configure(&self.policy.config());
                self.sim.start(&self.policy.config());
            }
            15 => {
                let running = self.sim.running();
                let victim = &running[self.rng.usize(..running.len())];
                victim.crash();
                self.crashes.insert(victim.pod().into(), Instant::now());
                self.sim.start(&victim.config);
            }
            16 => self.swap_crowds().await,
            _ => self.advance_rollout().await,
        }
        let pause = self.pick(&[0, 20, 300, 1000, 3000, 8000]);
        sleep(Duration::from_millis(pause)).await;
    }

    /// Through any replica that is ready, or past them all.
    async fn create_pod(&mut self, namespace: &str) {
        let stored = self.sim.api.get(["namespaces", "", namespace]).unwrap();
        let team = stored["metadata"]["labels"]["team"].as_str().unwrap();
        let repository = format!(
            "{}/app-{}",
            self.pick(&[team, team, "base", "red"]),
            self.rng.u8(..60)
        );
        let mut ready = self.sim.running();
        ready.retain(|replica| replica.is_ready());
        if let Some(replica) = ready.get(self.rng.usize(..=ready.len())) {
            replica.review_pod(namespace, &[&repository]).await;
        }
        self.sim.store_pod(
            namespace,
            &format!("pod-{}", self.rng.u32(..)),
            &[repository],
        );
    }

    /// Opts one crowd of namespaces in and another out at the same moment, so that the leader has more
    /// to do than it can start at once. Its Drops have to begin first.
    async fn swap_crowds(&mut self) {
        let crowd = |name: &str| -> Vec<_> { (0..CROWD).map(|n| format!("{name}-{n}")).collect() };
        self.swaps += 1;
        let [joining, leaving] =
            [self.swaps % 2, (self.swaps + 1) % 2].map(|n| crowd(["x", "y"][n]));
        let leader = self
            .sim
            .leader()
            .filter(|leader| leader.config == self.policy.config());
        let is_served = leaving
            .iter()
            .all(|name| !self.sim.tokens(name).0.is_empty());
        self.sim.api.calls.lock().clear();
        for (names, inject) in [(&joining, "enabled"), (&leaving, "disabled")] {
            for name in names {
                self.sim
                    .label(name, &json!({INJECT: inject, "team": "red"}));
            }
        }
        pass(3).await;
        let Some(leader) = leader.filter(|leader| is_served && leader.leads()) else {
            return;
        };
        let calls = self.sim.api.calls.lock();
        let first_call = |name: &String| {
            Some(
                calls
                    .iter()
                    .find(|call| call.pod == leader.pod() && call.namespace == *name)?
                    .at,
            )
        };
        let last_drop = leaving.iter().map(|name| first_call(name).unwrap()).max();
        let earlier = joining
            .iter()
            .filter_map(first_call)
            .filter(|&at| Some(at) < last_drop);
        // A write that began before the leader heard of the Drops cannot be held back.
        assert!(earlier.count() <= 6, "other writes went before the Drops");
    }

    fn forge_record(&mut self, namespace: &str) {
        let Some(secret) = self.sim.secret(namespace) else {
            return;
        };
        let record = secret["metadata"]["annotations"]["pullkey/record"]
            .as_str()
            .unwrap();
        let (from, to) = self.pick(&[
            ("\"names\":[", "\"names\":[\"blue/stolen\","),
            ("2030", "2099"),
            ("{", "["),
        ]);
        let annotations = json!({"pullkey/record": record.replace(from, to)});
        self.sim.api.merge(
            ["secrets", namespace, SECRET],
            &json!({"metadata": {"annotations": annotations}}),
        );
    }

    fn break_azure(&mut self) {
        let fault = self.pick(&[
            AzureFault::Status(503),
            AzureFault::RetryAfter(4),
            AzureFault::Html,
            AzureFault::Hang,
        ]);
        let place = self.pick(&[None, Some(Endpoint::Entra), Some(Endpoint::Token)]);
        let leader = self
            .sim
            .leader()
            .filter(|_| self.rng.bool())
            .map(|leader| leader.pod().to_owned());
        let until = Instant::now() + Duration::from_secs(self.rng.u64(1..40));
        self.sim.azure.fail(move |call| {
            let is_hit = place.is_none_or(|place| place == call.endpoint)
                && leader.iter().all(|pod| *pod == call.pod);
            (is_hit && call.at < until).then_some(fault)
        });
    }

    /// One move of a Deployment towards two ready replicas with today's policy.
    async fn advance_rollout(&self) {
        let config = self.policy.config();
        let (new, old): (Vec<_>, Vec<_>) = self
            .sim
            .running()
            .into_iter()
            .partition(|one| one.config == config);
        if new.iter().any(|replica| !replica.is_ready()) {
        } else if new.len() + old.len() > 2 {
            old.first().unwrap_or(&new[0]).shut_down().await;
        } else if !old.is_empty() {
            self.sim.start(&config);
        }
    }

    /// Azure recovers, the rollout ends, and every Secret has had the time for a renewal.
    async fn come_to_rest(&self) {
        self.sim.azure.fail(|_| None);
        for _ in 0..RENEW_EVERY * 3 / 2 {
            self.advance_rollout().await;
            pass(1).await;
        }
    }

    fn check_that_every_granted_pod_can_pull(&self) {
        for name in NAMESPACES {
            let namespace = self.sim.api.get(["namespaces", "", name]).unwrap();
            assert!(
                self.policy.allows(&namespace, &self.sim.tokens(name)),
                "{name} has too much"
            );
            for pod in self.sim.api.list("pods", name) {
                let image = pod["spec"]["containers"][0]["image"].as_str().unwrap();
                let repository = image[HOST.len() + 1..].trim_end_matches(":1");
                let is_granted = self.policy.grants(&namespace, Some(repository));
                assert_eq!(
                    self.sim.can_pull(name, repository),
                    is_granted,
                    "{repository} in {name}"
                );
            }
        }
    }

    /// In less than a period, a Secret is renewed once at most, and written for no other reason.
    async fn check_that_writes_have_stopped(&self) {
        let before = NAMESPACES.map(|name| (self.sim.writes(name).len(), self.sim.tokens(name)));
        let start = clock::now();
        pass(RENEW_EVERY / 2).await;
        for (name, (writes, tokens)) in NAMESPACES.into_iter().zip(before) {
            let issued_at = tokens
                .own_claims()
                .map(|claims| claims["exp"].as_i64().unwrap() - 3 * 3600);
            let falls_due =
                issued_at.is_some_and(|at| start.as_second().abs_diff(at) + 1 >= RENEW_EVERY / 2);
            assert!(
                self.sim.writes(name).len() <= writes + usize::from(falls_due),
                "{name} is still being written"
            );
        }
    }
}

/// Returns how many revocations it saw.
async fn run(seed: u64) -> usize {
    println!("seed {seed}");
    fastrand::seed(seed);
    let (sim, mut rng) = (Simulation::new(), Rng::with_seed(seed));
    sim.azure
        .catalog
        .lock()
        .extend(["base/app-0", "red/app-0", "blue/app-1"].map(Into::into));
    for name in NAMESPACES {
        sim.add_team(name);
        sim.label(name, &json!({"team": rng.choice(TEAMS)}));
    }
    let policy = rng.choice(SamplePolicy::ALL).unwrap();
    sim.install(&policy.config()).await;
    let mut run = Run {
        sim,
        rng,
        policy,
        swaps: 0,
        crashes: BTreeMap::new(),
    };
    for _ in 0..100 {
        run.step().await;
    }
    run.come_to_rest().await;
    run.check_that_every_granted_pod_can_pull();
    run.check_that_writes_have_stopped().await;
    Replay::check(&run)
}

/// `SIMULATION_SEEDS=500 cargo test whatever_happens` searches further.
#[test]
fn whatever_happens_access_follows_the_policy_and_the_cluster_comes_to_rest() {
    let seeds = std::env::var("SIMULATION_SEEDS").map_or(8, |count| count.parse().unwrap());
    let runtime = || {
        tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
    };
    let revocations: usize = (0..seeds)
        .map(|seed| runtime().unwrap().block_on(run(seed)))
        .sum();
    assert!(revocations > 0);
}
