//! Argo CD's own repo server and application controller, as processes beside the cluster.

use std::{env, fs, net::TcpListener, os::unix::fs::symlink};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::process::Child;

use crate::{Command, Lab, Namespace, Scratch, eventually, kubectl, until};

/// Stops when it is dropped.
pub struct ArgoCd {
    pub namespace: Namespace,
    files: Scratch,
    _processes: Vec<Child>,
}

impl Lab {
    /// Argo CD in a new namespace, with a project `default` that allows everything.
    pub async fn argocd(&self) -> Result<ArgoCd> {
        let (namespace, files) = (self.namespace().await?, Scratch::new()?);
        define_kinds().await?;
        eventually("Argo CD's kinds are served", || async {
            namespace.apply(&settings()).await
        })
        .await?;

        // Argo CD 3 runs Helm 3, under the name `helm`.
        let helm3 = Command::new("bash", &["-c", "command -v helm3"])
            .run()
            .await?;
        symlink(helm3.trim(), files.path().join("helm"))?;
        let path = format!("{}:{}", files.path().display(), env::var("PATH")?);
        let [redis, repo_server, repo_metrics, metrics] = free_ports()?;
        let part = |name: &str| {
            Command::new("argocd", &[&format!("--redis=127.0.0.1:{redis}")])
                .env("ARGOCD_BINARY_NAME", format!("argocd-{name}"))
                .env("ARGOCD_GPG_ENABLED", "false")
                .env("ARGOCD_FAKE_IN_CLUSTER", "true")
                .env("PATH", &path)
                .env("HOME", files.path())
                .env("TMPDIR", files.path())
        };
        let commands = [
            Command::new(
                "redis-server",
                &["--bind", "127.0.0.1", "--save", "", "--port", &redis],
            ),
            part("repo-server").args(&[
                "--address=127.0.0.1",
                "--port",
                &repo_server,
                "--metrics-port",
                &repo_metrics,
            ]),
            part("application-controller")
                .args(&["--namespace", &namespace.name, "--metrics-port", &metrics])
                .args(&["--kubeconfig", &env::var("KUBECONFIG")?])
                .arg(format!("--repo-server=127.0.0.1:{repo_server}")),
        ];
        let mut processes = Vec::new();
        for (command, log) in commands.into_iter().zip(LOGS) {
            processes.push(command.spawn(&files.path().join(log))?);
        }
        Ok(ArgoCd {
            namespace,
            files,
            _processes: processes,
        })
    }
}

const LOGS: [&str; 3] = ["redis.log", "repo-server.log", "controller.log"];

impl ArgoCd {
    /// Creates or changes an Application that syncs by itself. `spec` is merged into the rest.
    pub async fn apply(&self, name: &str, destination: &str, spec: &Value) -> Result<()> {
        let mut application = json!({
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "Application",
            "metadata": {"name": name},
            "spec": {
                "project": "default",
                "destination": {"server": "https://kubernetes.default.svc", "namespace": destination},
                "syncPolicy": {"automated": {"prune": true}},
            },
        });
        json_patch::merge(&mut application["spec"], spec);
        self.namespace.apply(&application).await.map(drop)
    }

    /// The Application's status, from a comparison that begins after this call.
    pub async fn compare(&self, name: &str) -> Result<Value> {
        let key = "argocd.argoproj.io/refresh";
        let refresh = [
            "annotate",
            "--overwrite",
            "application",
            name,
            &format!("{key}=hard"),
        ];
        self.namespace.kubectl(&refresh).run().await?;
        let read = || {
            self.namespace
                .kubectl(&["get", "application", name, "--output=json"])
                .json()
        };
        let is_done = |application: &Value| application["metadata"]["annotations"][key].is_null();
        Ok(until("Argo CD has compared", read, is_done).await?["status"].take())
    }

    /// Waits until it has synced that revision, and finds no difference afterwards.
    pub async fn synced(&self, name: &str, revision: &str) -> Result<Value> {
        eventually(
            &format!("Application {name} is Synced at {revision}"),
            || async {
                let status = self.compare(name).await?;
                let (operation, sync) = (&status["operationState"], &status["sync"]);
                let is_done = operation["phase"] == "Succeeded"
                    && operation["syncResult"]["source"]["targetRevision"] == revision;
                ensure!(is_done && sync["status"] == "Synced", "{status:#}");
                Ok(status)
            },
        )
        .await
    }
}

/// The test runner shows what a test printed only if it fails.
impl Drop for ArgoCd {
    fn drop(&mut self) {
        for log in LOGS {
            let text = fs::read_to_string(self.files.path().join(log)).unwrap_or_default();
            let lines: Vec<_> = text.lines().collect();
            let end = &lines[lines.len().saturating_sub(10)..];
            eprintln!("--- the end of Argo CD's {log}\n{}", end.join("\n"));
        }
    }
}

fn free_ports<const COUNT: usize>() -> Result<[String; COUNT]> {
    let listeners = [(); COUNT].map(|()| TcpListener::bind("127.0.0.1:0"));
    let port = |listener: &std::io::Result<TcpListener>| {
        Some(
            listener
                .as_ref()
                .ok()?
                .local_addr()
                .ok()?
                .port()
                .to_string(),
        )
    };
    let ports: Option<Vec<_>> = listeners.iter().map(port).collect();
    ports
        .and_then(|ports| ports.try_into().ok())
        .context("there is no free port")
}

/// The program comes without its definitions, and needs no more of them than this.
async fn define_kinds() -> Result<()> {
    let definition = |kind: &str| {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.argoproj.io")},
            "spec": {
                "group": "argoproj.io",
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
            },
        })
    };
    let definitions = ["Application", "AppProject", "ApplicationSet"].map(definition);
    let list = json!({"apiVersion": "v1", "kind": "List", "items": definitions});
    let apply = kubectl(&["apply", "--server-side", "--filename=-"]);
    apply.stdin(list.to_string()).run().await.map(drop)
}

fn settings() -> Value {
    let metadata = |name| json!({"name": name, "labels": {"app.kubernetes.io/part-of": "argocd"}});
    // Other tests make many of these, and watching them costs CPU.
    let unwatched = json!([
        {"apiGroups": ["", "events.k8s.io"], "kinds": ["Event", "Endpoints", "Secret"]},
        {"apiGroups": ["coordination.k8s.io", "discovery.k8s.io"]},
    ]);
    let everything = json!({
        "sourceRepos": ["*"],
        "destinations": [{"server": "*", "namespace": "*"}],
        "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
    });
    json!({"apiVersion": "v1", "kind": "List", "items": [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata("argocd-cm"), "data": {"resource.exclusions": unwatched.to_string()}},
        {"apiVersion": "v1", "kind": "Secret", "metadata": metadata("argocd-secret"), "stringData": {"server.secretkey": "lab"}},
        {"apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject", "metadata": {"name": "default"}, "spec": everything},
    ]})
}
