//! Installing into many labelled namespaces, against bare applies and patches.

use std::time::Duration;

use anyhow::{Result, ensure};
use axum::http::Request;
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::{
    Api, Client, Config, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use lab::{
    Lab, Metrics, Namespace, Setup, azure::TOKEN_USER, docker_config, eventually,
    eventually_within, pull_secrets, unique,
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    fleet::{
        PATIENCE, Writes, {self},
    },
    pods, process,
    results::{
        Results, Series, {self},
    },
};

const ACCOUNTS: [&str; 3] = ["api", "default", "worker"];
/// They take most of a round's time, so only so many of the last rounds wait for them.
const ACCOUNT_ROUNDS: u32 = 2;

/// Between one new namespace and the next, during a sweep.
const PROBE_PAUSE: Duration = Duration::from_millis(250);

/// Those that a sweep keeps busy. `bench` is this program, which makes the bare applies.
const PROGRAMS: [&str; 4] = ["kube-apiserver", "etcd", "pullkey", "bench"];

pub struct Bench<'a> {
    pub lab: Lab,
    pub setup: Setup,
    pub size: u32,
    results: &'a mut Results,
}

pub async fn run(size: u32, rounds: u32, results: &mut Results) -> Result<()> {
    let mut bench = Bench::new(size, results).await?;
    for round in results::rounds(rounds) {
        let has_accounts = rounds - round < ACCOUNT_ROUNDS;
        // Each sweep uses a new name, so the Secrets of the earlier ones are unrelated to it.
        bench
            .bare("bare", bench.lab.client.clone(), &unique("bare"))
            .await?;
        bench.fenced().await?;
        let (writes, start) = bench.install().await?;
        if has_accounts {
            bench.accounts(start).await?;
        }
        if round == rounds {
            bench.add("unrelated", f64::from(size * (3 * rounds - 1)));
            bench.steady_state(&writes).await?;
        }
        bench.uninstall().await?;
        if has_accounts {
            bench.bare_patches().await?;
        }
    }
    bench.setup.pullkey.keep();
    Ok(())
}

/// The namespaces are created while pullkey runs. The peak is noted at a tenth of them, and at the end.
pub async fn grow(size: u32, results: &mut Results) -> Result<()> {
    eprintln!("Creating {size} namespaces beside a running pullkey");
    let lab = Lab::exclusive().await?;
    let mut setup = lab.prepare_default().await?;
    setup.pullkey.install(json!({"repairPods": true})).await?;
    setup.pullkey.keep();
    let (labels, writes) = (
        setup.pullkey.opt_in_labels(),
        Writes::watch(&lab, "acr-pull"),
    );
    for (name, done, count) in [("tenth", 0, size / 10), ("all", size / 10, size)] {
        let is_new = |name: &String| *name >= fleet::name(done);
        fleet::for_each(count, async |name| {
            if is_new(&name) {
                fleet::create(&lab, &name, &labels, &further_accounts()).await?;
            }
            Ok(())
        })
        .await?;
        writes.first(count).await?;
        caught_up(&lab).await?;
        results.add(&format!("grown.{name}.namespaces"), count.into());
        results.add(
            &format!("grown.{name}.memory"),
            process::peak_mib(&setup.pullkey).await?,
        );
    }
    Ok(())
}

fn further_accounts() -> [Value; 2] {
    [json!({"name": "api"}), json!({"name": "worker"})]
}

/// Kubernetes gives each namespace an account and a ConfigMap, in order.
async fn caught_up(lab: &Lab) -> Result<()> {
    let last = lab.namespace().await?;
    let both = [
        "get",
        "serviceaccount/default",
        "configmap/kube-root-ca.crt",
    ];
    let found = eventually_within(PATIENCE, "Kubernetes has caught up", || {
        last.kubectl(&both).run()
    });
    found.await.map(drop)
}

impl<'a> Bench<'a> {
    async fn new(size: u32, results: &'a mut Results) -> Result<Self> {
        eprintln!("Creating {size} namespaces with three accounts each");
        let lab = Lab::exclusive().await?;
        let setup = lab.prepare_default().await?;
        let labels = setup.pullkey.opt_in_labels();
        fleet::for_each(size, async |name| {
            fleet::create(&lab, &name, &labels, &further_accounts()).await
        })
        .await?;
        caught_up(&lab).await?;

        results.add("large.namespaces", size.into());
        Ok(Self {
            lab,
            setup,
            size,
            results,
        })
    }

    /// Long enough that the first renewal comes after the sweep, and its spread outlasts its writes.
    pub fn period(&self) -> Duration {
        Duration::from_millis(20 * u64::from(self.size)).max(Duration::from_secs(20))
    }

    pub fn add(&mut self, key: &str, value: f64) {
        self.results.add(&format!("large.{key}"), value);
    }

    /// The same applies by pullkey's own account, with the chart installed and no replica.
    async fn fenced(&mut self) -> Result<()> {
        let (pullkey, name) = (&self.setup.pullkey, unique("fenced"));
        pullkey
            .install(json!({"secretName": name, "replicaCount": 0, "injectServiceAccounts": false, "backstop": false}))
            .await?;
        let token = pullkey
            .namespace
            .kubectl(&["create", "token", &pullkey.name])
            .run()
            .await?;
        let mut config = Config::infer().await?;
        config.auth_info.token = Some(token.trim().into());
        let client = Client::try_from(config)?;
        let outside = Api::<Secret>::namespaced(client.clone(), "default");
        let attempt =
            Patch::Apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}));
        eventually("the fence is in force", || async {
            let reply = outside
                .patch(&name, &PatchParams::apply("bench").dry_run(), &attempt)
                .await;
            let refusal = reply
                .err()
                .map(|error| error.to_string())
                .unwrap_or_default();
            ensure!(refusal.contains("pullkey may"), "{refusal}");
            Ok(())
        })
        .await?;
        self.bare("fenced", client, &name).await?;
        self.setup
            .pullkey
            .set(&json!({"replicaCount": null, "injectServiceAccounts": null, "backstop": null}));
        self.uninstall().await
    }

    async fn bare(&mut self, side: &str, client: Client, name: &str) -> Result<()> {
        let registry = &self.setup.registry;
        let secret = Patch::Apply(json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": name},
            "type": "kubernetes.io/dockerconfigjson",
            "stringData": {".dockerconfigjson": docker_config(&registry.host, TOKEN_USER, &registry.owner_password()?).to_string()},
        }));
        let (writes, start, params) = (
            Writes::watch(&self.lab, name),
            Instant::now(),
            PatchParams::apply("bench"),
        );
        let cpu = cpu_seconds()?;
        let apply = async |namespace: String| {
            Api::<Secret>::namespaced(client.clone(), &namespace)
                .patch(name, &params, &secret)
                .await?;
            Ok(())
        };
        let ((), pods) = tokio::try_join!(
            fleet::for_each(self.size, apply),
            self.probe(&writes, false)
        )?;
        self.add(side, fleet::seconds(start, &writes.first(self.size).await?));
        self.add(&format!("pods.{side}"), pods.median());
        self.add_cpu(side, cpu)
    }

    /// By the administrator, with pullkey uninstalled.
    async fn bare_patches(&mut self) -> Result<()> {
        let patch = Patch::Merge(json!({"imagePullSecrets": [{"name": unique("bare")}]}));
        let (start, cpu) = (Instant::now(), cpu_seconds()?);
        fleet::for_each(self.size, async |namespace| {
            let accounts = Api::<ServiceAccount>::namespaced(self.lab.client.clone(), &namespace);
            for name in ACCOUNTS {
                accounts
                    .patch(name, &PatchParams::default(), &patch)
                    .await?;
            }
            Ok(())
        })
        .await?;
        self.add("accounts.bare", start.elapsed().as_secs_f64());
        self.add_cpu("accounts.bare", cpu)
    }

    /// The controller goes by name, so only the last account is polled. A list then confirms the rest.
    async fn accounts(&mut self, start: Instant) -> Result<()> {
        let (secret, cpu, after_secrets) = (
            self.setup.pullkey.secret_name(),
            cpu_seconds()?,
            Instant::now(),
        );
        let last = Namespace::existing(&self.lab, &fleet::name(self.size - 1));
        let all = Api::<ServiceAccount>::all(self.lab.client.clone());
        let (end, cpu_at_end) =
            eventually_within(PATIENCE, "every account has the reference", || async {
                ensure!(pull_secrets(&last.account("worker").await?).contains(&secret));
                let end = (Instant::now(), cpu_seconds()?);
                let mut accounts = all.list(&ListParams::default()).await?.into_iter();
                ensure!(accounts.all(|one| !fleet::has(one.namespace().as_deref())
                    || pull_secrets(&one).contains(&secret)));
                Ok(end)
            })
            .await?;
        self.add("accounts.pullkey", (end - start).as_secs_f64());
        self.add("accounts.patching", (end - after_secrets).as_secs_f64());
        self.add_cpu_between("accounts.patching", cpu, cpu_at_end);
        Ok(())
    }

    async fn install(&mut self) -> Result<(Writes, Instant)> {
        let (side, name) = ("pullkey", unique("pull"));
        let values = json!({"secretName": name, "renewEvery": format!("{}s", self.period().as_secs()), "repairPods": true});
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
        self.add_cpu_between(side, before, cpu_seconds()?);
        Ok(())
    }

    fn add_cpu_between(&mut self, side: &str, before: [f64; 4], after: [f64; 4]) {
        for ((program, before), after) in PROGRAMS.iter().zip(before).zip(after) {
            self.add(&format!("cpu.{side}.{program}"), after - before);
        }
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
}

fn cpu_seconds() -> Result<[f64; 4]> {
    let [a, b, c, d] = PROGRAMS.map(process::cpu_seconds_of);
    Ok([a?, b?, c?, d?])
}
