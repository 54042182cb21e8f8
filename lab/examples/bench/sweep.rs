//! Installing into many labelled namespaces, against bare applies; then a renewal and a re-list.

use std::time::Duration;

use anyhow::{Result, ensure};
use axum::http::Request;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use lab::{
    Lab, Metrics, Namespace, Setup, azure::TOKEN_USER, docker_config, eventually_within,
    pull_secrets, unique,
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    fleet::{self, PATIENCE, Writes},
    pods,
    process::{self, Process},
    results::{Results, Series, count},
};

/// Between one new namespace and the next, during a sweep.
const PROBE_PAUSE: Duration = Duration::from_millis(250);

/// Those that a sweep keeps busy. `bench` is this program, which makes the bare applies.
const PROGRAMS: [&str; 4] = ["kube-apiserver", "etcd", "pullkey", "bench"];

struct Bench<'a> {
    lab: Lab,
    setup: Setup,
    name: &'a str,
    size: u32,
    results: &'a mut Results,
}

pub async fn run(name: &str, size: u32, rounds: u32, results: &mut Results) -> Result<()> {
    eprintln!("Creating {size} namespaces with three accounts each");
    let lab = Lab::exclusive().await?;
    let setup = lab.prepare_default().await?;
    let (labels, accounts) = (
        setup.pullkey.opt_in_labels(),
        [json!({"name": "api"}), json!({"name": "worker"})],
    );
    fleet::for_each(size, async |name| {
        fleet::create(&lab, &name, &labels, &accounts).await
    })
    .await?;
    // Kubernetes gives each namespace an account and a ConfigMap, in order.
    let last = lab.namespace().await?;
    eventually_within(PATIENCE, "Kubernetes has caught up", || async {
        last.kubectl(&[
            "get",
            "serviceaccount/default",
            "configmap/kube-root-ca.crt",
        ])
        .run()
        .await
    })
    .await?;

    let mut bench = Bench {
        lab,
        setup,
        name,
        size,
        results,
    };
    bench.add("namespaces", size.into());
    // Long enough that the first renewal comes after the sweep, and its spread outlasts its writes.
    let period = Duration::from_millis(20 * u64::from(size)).max(Duration::from_secs(20));
    eprintln!("A sweep without the fence, to show its share");
    bench.install("unfenced", period, false).await?;
    bench.uninstall().await?;
    for round in 1..=rounds {
        eprintln!("Sweep {round} of {rounds}");
        // Each sweep uses a new name, so the Secrets of the earlier ones are unrelated to it.
        bench.bare().await?;
        let (writes, start) = bench.install("pullkey", period, true).await?;
        if round < rounds {
            bench.uninstall().await?;
        } else {
            bench.add("unrelated", f64::from(size * 2 * rounds));
            bench.steady_state(&writes, start, period).await?;
        }
    }
    bench.setup.pullkey.keep();
    Ok(())
}

impl Bench<'_> {
    fn add(&mut self, key: &str, value: f64) {
        self.results.add(&format!("{}.{key}", self.name), value);
    }

    async fn bare(&mut self) -> Result<()> {
        let (name, registry) = (unique("bare"), &self.setup.registry);
        let secret = Patch::Apply(json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": name},
            "type": "kubernetes.io/dockerconfigjson",
            "stringData": {".dockerconfigjson": docker_config(&registry.host, TOKEN_USER, &registry.owner_password()?).to_string()},
        }));
        let (writes, start, params) = (
            Writes::watch(&self.lab, &name),
            Instant::now(),
            PatchParams::apply("bench"),
        );
        let cpu = cpu_seconds()?;
        let apply = async |namespace: String| {
            Api::<Secret>::namespaced(self.lab.client.clone(), &namespace)
                .patch(&name, &params, &secret)
                .await?;
            Ok(())
        };
        let ((), pods) = tokio::try_join!(
            fleet::for_each(self.size, apply),
            self.probe(&writes, false)
        )?;
        self.add(
            "bare",
            fleet::seconds(start, &writes.first(self.size).await?),
        );
        self.add("pods.bare", pods.median());
        self.add_cpu("bare", cpu)?;
        Ok(())
    }

    async fn install(
        &mut self,
        side: &str,
        period: Duration,
        fence: bool,
    ) -> Result<(Writes, Instant)> {
        let name = unique("pull");
        let values = json!({"secretName": name, "renewEvery": format!("{}s", period.as_secs()), "fence": {"enabled": fence}});
        let (writes, start, cpu) = (
            Writes::watch(&self.lab, &name),
            Instant::now(),
            cpu_seconds()?,
        );
        self.setup.pullkey.install(values).await?;
        // Until the replicas were ready, the API server had nobody to call.
        let failed_open = self.failed_open().await?;
        let pods = self.probe(&writes, true).await?;
        let times = writes.first(self.size).await?;
        self.add_cpu(side, cpu)?;
        self.add(side, fleet::seconds(start, &times));
        self.add(&format!("writing.{side}"), fleet::seconds(times[0], &times));
        self.add(&format!("pods.{side}"), pods.median());
        self.add("pods.slowest", pods.max());
        self.add("timeouts", self.failed_open().await? - failed_open);
        Ok((writes, start))
    }

    async fn uninstall(&self) -> Result<()> {
        let pullkey = &self.setup.pullkey;
        pullkey.uninstall().await?;
        let gone = ["wait", "--for=delete", "pods", "--all", "--timeout=2m"];
        pullkey.namespace.kubectl(&gone).run().await?;
        Ok(())
    }

    fn add_cpu(&mut self, side: &str, before: [f64; 4]) -> Result<()> {
        for ((program, before), after) in PROGRAMS.iter().zip(before).zip(cpu_seconds()?) {
            self.add(&format!("cpu.{side}.{program}"), after - before);
        }
        Ok(())
    }

    /// Creates a pod in one new namespace after another, until the sweep is over.
    async fn probe(&self, writes: &Writes, patched: bool) -> Result<Series> {
        let mut times = Series::default();
        writes.first(1).await?;
        while times.0.is_empty() || writes.count() < self.size as usize {
            let mut namespace = self.setup.namespace().await?;
            namespace.keep();
            namespace.account("default").await?;
            times
                .0
                .push(pods::create(&namespace, &self.setup.image, patched).await?);
            sleep(PROBE_PAUSE).await;
        }
        Ok(times)
    }

    /// Calls to a webhook that the API server gave up on, for a timeout or any other reason.
    async fn failed_open(&self) -> Result<f64> {
        let text = self
            .lab
            .client
            .request_text(Request::get("/metrics").body(Vec::new())?)
            .await?;
        Ok(Metrics { text }.sum("apiserver_admission_webhook_fail_open_count", &[]))
    }

    async fn steady_state(
        &mut self,
        writes: &Writes,
        start: Instant,
        period: Duration,
    ) -> Result<()> {
        eprintln!("Waiting for the renewal, {period:?} after the start");
        let times = writes.first(2 * self.size).await?;
        let renewal = &times[self.size as usize..];
        self.add("renewal.period", period.as_secs_f64());
        self.add("renewal.seconds", fleet::seconds(renewal[0], renewal));
        self.add(
            "renewal.busiest",
            count(fleet::busiest(renewal, Duration::from_secs(1))),
        );
        // Both replicas started, and so renew, within half a period of the installation.
        let second_period =
            (start + period.mul_f64(0.9)).into_std()..(start + period.mul_f64(1.9)).into_std();
        let both_renewed = || async {
            let renewed = async |replica: lab::Replica| {
                anyhow::Ok(
                    replica
                        .metrics()
                        .await?
                        .count("pullkey_token_requests_total", &[])
                        >= 2,
                )
            };
            for replica in self.setup.pullkey.replicas().await? {
                ensure!(renewed(replica).await?, "a replica has not renewed");
            }
            Ok(())
        };
        eventually_within(PATIENCE, "both replicas have renewed", both_renewed).await?;
        let calls = fleet::azure_calls(&self.setup);
        self.add(
            "renewal.calls",
            count(
                calls
                    .iter()
                    .filter(|call| second_period.contains(&call.at))
                    .count(),
            ),
        );

        eprintln!("Waiting for every account to have the reference");
        let secret = self.setup.pullkey.secret_name();
        fleet::for_each(self.size, async |name| {
            let namespace = Namespace::existing(&self.lab, &name);
            loop {
                if pull_secrets(&namespace.account("worker").await?).contains(&secret) {
                    return Ok(());
                }
                ensure!(start.elapsed() < PATIENCE, "{name}/worker has no reference");
                sleep(Duration::from_secs(2)).await;
            }
        })
        .await?;
        self.add("accounts", start.elapsed().as_secs_f64());

        self.relist().await?;
        self.add("memory", process::peak_mib(&self.setup.pullkey).await?);
        Ok(())
    }

    /// A new API server has no history, so every watch has to list again.
    async fn relist(&self) -> Result<()> {
        eprintln!("Restarting the API server, to force a re-list");
        let processes = Process::all(&self.setup.pullkey).await?;
        let before: Vec<_> = processes
            .iter()
            .map(|process| process.received_bytes())
            .collect::<Result<_>>()?;
        self.lab.restart_api_server().await?;
        // A namespace's Secret, three accounts and itself come to more than this.
        let expected = 5000.0 * f64::from(self.size);
        for (process, before) in processes.iter().zip(before) {
            eventually_within(
                PATIENCE,
                "the replica has listed everything again",
                || async {
                    let so_far = process.received_bytes()?;
                    sleep(Duration::from_secs(2)).await;
                    let (all, lately) = (so_far - before, process.received_bytes()? - so_far);
                    ensure!(
                        all > expected && lately < 1e6,
                        "it has received {all} bytes, and {lately} since"
                    );
                    Ok(())
                },
            )
            .await?;
        }
        Ok(())
    }
}

fn cpu_seconds() -> Result<[f64; 4]> {
    let [a, b, c, d] = PROGRAMS.map(process::cpu_seconds_of);
    Ok([a?, b?, c?, d?])
}
