//! A release of the real chart.

use std::process;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{
    admissionregistration::v1::MutatingWebhookConfiguration, coordination::v1::Lease, core::v1::Pod,
};
use kube::{Api, api::ListParams};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    CHART, Command, Lab, Metrics, Namespace, PullSecret, Replica, azure::Principal, eventually,
    unique, until,
};

const TIMEOUT: &str = "--timeout=4m";

/// Uninstalled when it is dropped.
pub struct Installation {
    /// The name of the release, and so of its Deployment, account, Lease and registration.
    pub name: String,
    /// Where pullkey itself runs.
    pub namespace: Namespace,
    /// The program that installs and upgrades: `helm` or `helm3`.
    pub helm: &'static str,
    /// The directory of the chart that it installs or upgrades to.
    pub chart: String,
    pub(crate) lab: Lab,
    values: Mutex<Value>,
    pub(crate) on_drop: OnDrop,
}

#[derive(PartialEq, Eq)]
pub(crate) enum OnDrop {
    Nothing,
    PrintLogs,
    PrintLogsAndUninstall,
}

impl Lab {
    /// Names and a namespace for one replica that no other test will notice. Nothing is installed yet.
    pub async fn installation(&self) -> Result<Installation> {
        let name = unique("pullkey");
        let installation =
            Installation::new(self, &name, self.namespace_named(&name, json!({})).await?)?;
        installation.set(&json!({
            "replicaCount": 1,
            // It would hide a pod that the webhook has missed.
            "backstop": false,
            "secretName": unique("pull"),
            "namespaceSelector": {"matchLabels": {&name: "enabled"}},
        }));
        Ok(installation)
    }
}

impl Installation {
    /// A release with the chart's defaults, but for the lab's image and CA. `name` has to contain `pullkey`.
    pub fn new(lab: &Lab, name: &str, namespace: Namespace) -> Result<Self> {
        let values = json!({
            "image": {"repository": "lab.local/pullkey", "tag": "dev", "pullPolicy": "Never"},
            "extraCaBundle": lab.ca()?,
        });
        Ok(Self {
            name: name.to_owned(),
            namespace,
            helm: "helm",
            chart: CHART.into(),
            lab: lab.clone(),
            values: values.into(),
            on_drop: OnDrop::PrintLogsAndUninstall,
        })
    }

    /// Leaves it in the cluster when it is dropped.
    pub fn keep(&mut self) {
        self.on_drop = OnDrop::Nothing;
        self.namespace.keep();
    }

    /// Federates `identity` to pullkey's account, and returns its entry for `identities`.
    pub fn workload_identity(&self, identity: &Principal) -> Value {
        self.lab
            .federate(identity, &self.namespace.name, &self.name);
        json!({"type": "workloadIdentity", "tenantId": identity.tenant_id, "clientId": identity.client_id})
    }

    /// Changes the values for the next install or upgrade. Each top-level key replaces the old one, and `null` removes it.
    pub fn set(&self, changes: &Value) {
        if let (Some(values), Some(changes)) =
            (self.values.lock().as_object_mut(), changes.as_object())
        {
            values.extend(changes.clone());
            values.retain(|_, value| !value.is_null());
        }
    }

    pub fn values(&self) -> Value {
        self.values.lock().clone()
    }

    /// `helm install --wait`, after [`Self::set`].
    pub async fn install(&self, changes: Value) -> Result<()> {
        self.deploy("install", &changes).await
    }

    /// `helm upgrade --wait`, after [`Self::set`]. Returns when the old replicas are gone.
    pub async fn upgrade(&self, changes: Value) -> Result<()> {
        self.deploy("upgrade", &changes).await?;
        self.settled().await
    }

    /// `helm upgrade`, after [`Self::set`], for a rollout that will not finish.
    pub async fn begin_upgrade(&self, changes: Value) -> Result<()> {
        self.set(&changes);
        let helm = self.helm(&["upgrade", &self.name, &self.chart, "--values=-"]);
        helm.stdin(self.values().to_string()).run().await.map(drop)
    }

    /// Changes the registration's entry for pods, with a strategic merge patch.
    pub async fn patch_pod_webhook(&self, mut webhook: Value) -> Result<()> {
        webhook["name"] = "pods.admission.pullkey".into();
        let patch = json!({"webhooks": [webhook]}).to_string();
        let args = [
            "patch",
            "mutatingwebhookconfiguration",
            &self.name,
            "--patch",
            &patch,
        ];
        self.namespace.kubectl(&args).run().await.map(drop)
    }

    /// Has the kubelet bring the replicas' mounted files up to date now, and not in a minute.
    pub async fn sync_files(&self) -> Result<()> {
        let args = [
            "annotate",
            "pods",
            "--overwrite",
            "--selector",
            &self.selector(),
            &unique("sync=at"),
        ];
        self.namespace.kubectl(&args).run().await.map(drop)
    }

    /// Any Helm command, in the release's namespace.
    pub fn helm(&self, args: &[&str]) -> Command {
        Command::new(self.helm, args).args(&["--namespace", &self.namespace.name])
    }

    async fn deploy(&self, verb: &str, changes: &Value) -> Result<()> {
        ensure!(
            std::env::var("LAB_NODE").as_deref() != Ok("0"),
            "an installation needs the node: unset LAB_NODE"
        );
        self.set(changes);
        let helm = self.helm(&[
            verb,
            &self.name,
            &self.chart,
            "--values=-",
            "--wait",
            TIMEOUT,
        ]);
        helm.stdin(self.values().to_string()).run().await?;
        if self.values()["replicaCount"] != 0 {
            // Helm waits for the pods, and a busy controller manager lists them in the Service later.
            let ready = "--output=jsonpath={.items[*].endpoints[*].conditions.ready}";
            let selector = format!("--selector=kubernetes.io/service-name={}", self.name);
            let endpoints = || {
                self.namespace
                    .kubectl(&["get", "endpointslices", &selector, ready])
                    .run()
            };
            until("the Service has an endpoint", endpoints, |ready| {
                ready.contains("true")
            })
            .await?;
        }
        Ok(())
    }

    pub async fn uninstall(&self) -> Result<()> {
        self.helm(&["uninstall", &self.name, "--wait", TIMEOUT])
            .run()
            .await?;
        Ok(())
    }

    /// A rolling restart. Returns when the old replicas are gone.
    pub async fn restart(&self) -> Result<()> {
        self.namespace
            .kubectl(&["rollout", "restart", "deployment", &self.name])
            .run()
            .await?;
        self.settled().await
    }

    pub async fn scale(&self, replicas: usize) -> Result<()> {
        self.namespace
            .kubectl(&[
                "scale",
                "deployment",
                &self.name,
                &format!("--replicas={replicas}"),
            ])
            .run()
            .await?;
        self.settled().await
    }

    /// Waits until the rollout is over and no replica is still draining.
    pub async fn settled(&self) -> Result<()> {
        self.namespace
            .kubectl(&["rollout", "status", "deployment", &self.name, TIMEOUT])
            .run()
            .await?;
        let draining = || async {
            Ok(self
                .pods()
                .await?
                .iter()
                .filter(|pod| pod.metadata.deletion_timestamp.is_some())
                .count())
        };
        until("no old replica is left", draining, |&count| count == 0).await?;
        Ok(())
    }

    /// The user that the API server sees when pullkey calls it.
    pub fn user(&self) -> String {
        format!(
            "system:serviceaccount:{}:{}",
            self.namespace.name, self.name
        )
    }

    pub fn secret_name(&self) -> String {
        self.values.lock()["secretName"]
            .as_str()
            .unwrap_or("acr-pull")
            .to_owned()
    }

    /// The labels that opt a namespace in to this installation.
    pub fn opt_in_labels(&self) -> Value {
        match self.values.lock().get("namespaceSelector") {
            Some(selector) => selector
                .get("matchLabels")
                .cloned()
                .unwrap_or_else(|| json!({})),
            None => json!({"pullkey/inject": "enabled"}),
        }
    }

    /// A new namespace whose name starts with `prefix`, opted in from the start: for a `namespaces` glob.
    pub async fn opted_in_namespace_like(&self, prefix: &str) -> Result<Namespace> {
        self.lab
            .namespace_named(&unique(prefix), self.opt_in_labels())
            .await
    }

    /// A new namespace that is opted in from the start.
    pub async fn opted_in_namespace(&self) -> Result<Namespace> {
        self.opted_in_namespace_like("test").await
    }

    /// Waits until the namespace's Secret has an entry for `host`.
    pub async fn secret_for(&self, namespace: &Namespace, host: &str) -> Result<PullSecret> {
        let name = self.secret_name();
        let what = format!("Secret {}/{name} has an entry for {host}", namespace.name);
        until(
            &what,
            || namespace.pull_secret(&name),
            |secret| secret.hosts().contains(&host),
        )
        .await
    }

    /// Waits until the entry for `host` has another token than it has in `old`.
    pub async fn renewal(
        &self,
        namespace: &Namespace,
        host: &str,
        old: &PullSecret,
    ) -> Result<PullSecret> {
        let (name, old) = (self.secret_name(), old.password(host)?);
        let what = format!(
            "Secret {}/{name} has a new token for {host}",
            namespace.name
        );
        until(
            &what,
            || namespace.pull_secret(&name),
            |secret| secret.password(host).is_ok_and(|new| new != old),
        )
        .await
    }

    pub async fn registration(&self) -> Result<MutatingWebhookConfiguration> {
        Ok(Api::all(self.lab.client.clone()).get(&self.name).await?)
    }

    /// The replicas that have started and are not draining.
    pub async fn replicas(&self) -> Result<Vec<Replica>> {
        let mut webhooks = self.registration().await?.webhooks.into_iter().flatten();
        let ca_bundle = webhooks
            .find_map(|webhook| webhook.client_config.ca_bundle)
            .unwrap_or_default();
        let server_name = format!("{}.{}.svc", self.name, self.namespace.name);
        let (pods, api) = (self.pods().await?, self.namespace.api());
        Ok(pods
            .into_iter()
            .filter_map(|pod| Replica::of(pod, &api, &server_name, &ca_bundle.0))
            .collect())
    }

    /// Waits until a replica holds the Lease.
    pub async fn leader(&self) -> Result<Replica> {
        eventually("a replica holds the Lease", || async {
            let holder = self
                .namespace
                .api::<Lease>()
                .get(&self.name)
                .await?
                .spec
                .and_then(|spec| spec.holder_identity);
            let leader = self
                .replicas()
                .await?
                .into_iter()
                .find(|replica| Some(&replica.name) == holder.as_ref());
            leader.with_context(|| format!("the holder is {holder:?}"))
        })
        .await
    }

    /// Requires that no replica runs the controller.
    pub async fn has_no_leader(&self) -> Result<()> {
        let leaders = self.metrics().await?.count("pullkey_leader", &[]);
        ensure!(leaders == 0, "{leaders} replicas lead");
        Ok(())
    }

    /// The logs of the current replicas, one after another.
    pub async fn logs(&self) -> Result<String> {
        let mut logs = String::new();
        for replica in self.replicas().await? {
            logs += &replica.logs().await?;
        }
        Ok(logs)
    }

    /// Waits until a replica has logged `text`.
    pub async fn logged(&self, text: &str) -> Result<()> {
        let what = format!("the log says {text:?}");
        until(&what, || self.logs(), |logs| logs.contains(text)).await?;
        Ok(())
    }

    /// The series of every replica together.
    pub async fn metrics(&self) -> Result<Metrics> {
        let mut all = Metrics::default();
        for replica in self.replicas().await? {
            all.text += &replica.metrics().await?.text;
        }
        Ok(all)
    }

    async fn pods(&self) -> Result<Vec<Pod>> {
        Ok(self
            .namespace
            .api()
            .list(&ListParams::default().labels(&self.selector()))
            .await?
            .items)
    }

    fn selector(&self) -> String {
        format!("app.kubernetes.io/instance={}", self.name)
    }

    /// Blocks, because a destructor cannot await.
    fn run_now(&self, program: &str, args: &[&str]) -> String {
        match process::Command::new(program)
            .args(args)
            .args(["--namespace", &self.namespace.name])
            .output()
        {
            Ok(output) => {
                String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
            }
            Err(error) => format!("cannot run {program}: {error}"),
        }
    }

    /// The test runner shows what a test printed only if it fails.
    fn print_logs(&self) {
        let logs = self.run_now(
            "kubectl",
            &[
                "logs",
                "--prefix",
                "--tail=60",
                "--selector",
                &self.selector(),
            ],
        );
        eprintln!("--- the end of the logs of {}\n{logs}", self.name);
    }
}

impl Drop for Installation {
    fn drop(&mut self) {
        if self.on_drop != OnDrop::Nothing {
            self.print_logs();
        }
        if self.on_drop == OnDrop::PrintLogsAndUninstall {
            self.run_now(self.helm, &["uninstall", &self.name, "--ignore-not-found"]);
        }
    }
}
