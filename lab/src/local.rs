//! `pullkey serve` as a plain process: the broker and the controller, at a fraction of an installation's cost.

use std::fs;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use tokio::process::Child;

use crate::{
    Command, Lab, Namespace, PullSecret, Scratch, pod, pullkey, references, unique, until,
};

/// A server with no webhook registration. Its name is also its Secret's and its opt-in label's.
pub struct LocalServer {
    pub name: String,
    /// For its credential files.
    pub files: Scratch,
    home: Namespace,
    lab: Lab,
    process: Option<Child>,
}

impl Lab {
    /// Nothing runs until [`LocalServer::start`].
    pub async fn local_server(&self) -> Result<LocalServer> {
        Ok(LocalServer {
            name: unique("pullkey"),
            files: Scratch::new()?,
            home: self.namespace().await?,
            lab: self.clone(),
            process: None,
        })
    }
}

impl LocalServer {
    /// Runs with this configuration file, in place of the process that ran before.
    pub async fn start(&mut self, config: Value) -> Result<()> {
        self.start_with(config, |serve| serve).await
    }

    /// [`Self::start`], with more flags or variables.
    pub async fn start_with(
        &mut self,
        mut config: Value,
        adjust: impl FnOnce(Command) -> Command,
    ) -> Result<()> {
        if let Some(mut old) = self.process.take() {
            old.kill().await?;
        }
        config["secretName"] = self.name.as_str().into();
        config["namespaceSelector"] = json!({"matchLabels": {&self.name: "enabled"}});
        config["injectServiceAccounts"] = false.into();
        let config = self.files.write("config.yaml", config.to_string())?;
        let serve = pullkey(&["serve", "--config", &config, "--name", &self.name])
            .args(&["--namespace", &self.home.name])
            .args(&["--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0"])
            .args(&["--tls-cert=lab.crt", "--tls-key=lab.key"])
            .current_dir(self.lab.directory.join("pki"))
            .env("POD_NAME", &self.name);
        self.process = Some(adjust(serve).spawn(&self.files.path().join("log"))?);
        Ok(())
    }

    /// A new namespace that is opted in, and has these labels too.
    pub async fn namespace(&self, mut labels: Value) -> Result<Namespace> {
        labels[&self.name] = "enabled".into();
        self.lab.namespace_named(&unique("test"), labels).await
    }

    /// A new namespace that is opted in, and whose name starts with `prefix`: for a `namespaces` glob.
    pub async fn namespace_like(&self, prefix: &str) -> Result<Namespace> {
        let labels = json!({&self.name: "enabled"});
        self.lab.namespace_named(&unique(prefix), labels).await
    }

    /// Creates a pod of `image` that lists the Secret itself, since no webhook will add it.
    pub async fn create_pod(&self, namespace: &Namespace, image: &str) -> Result<Pod> {
        let mut manifest = pod(image);
        manifest["spec"]["imagePullSecrets"] = references(&[&self.name]);
        namespace.create_pod(&manifest).await
    }

    /// Waits until the namespace's Secret has a token for `host` that is not the one in `old`.
    pub async fn token(
        &self,
        namespace: &Namespace,
        host: &str,
        old: Option<&PullSecret>,
    ) -> Result<PullSecret> {
        let old = old.map(|old| old.password(host)).transpose()?;
        let is_new = |secret: &PullSecret| secret.password(host).is_ok_and(|new| Some(new) != old);
        self.secret(namespace, &format!("it has a new token for {host}"), is_new)
            .await
    }

    /// Waits until `accept` likes the namespace's Secret.
    pub async fn secret(
        &self,
        namespace: &Namespace,
        what: &str,
        accept: impl Fn(&PullSecret) -> bool,
    ) -> Result<PullSecret> {
        until(what, || namespace.pull_secret(&self.name), accept).await
    }

    pub fn logs(&self) -> Result<String> {
        Ok(fs::read_to_string(self.files.path().join("log"))?)
    }

    /// Waits until the log has `text`.
    pub async fn logged(&self, text: &str) -> Result<()> {
        let what = format!("the log says {text:?}");
        until(&what, || async { self.logs() }, |logs| logs.contains(text)).await?;
        Ok(())
    }
}

impl Drop for LocalServer {
    /// The test runner shows what a test printed only if it fails.
    fn drop(&mut self) {
        let logs = self.logs().unwrap_or_default();
        eprintln!("--- the logs of {}\n{logs}", self.name);
    }
}
