//! An account with a list of its own settles, whichever tool applies it.

use std::{fs, time::Duration};

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::{Patch, PatchParams};
use lab::{Command, Lab, Namespace, account, clock_passes, pull_secrets};
use serde_json::{Value, json};

use crate::accounts::assert_pullkey_owns_no_field;

const NAME: &str = "app";
/// On a busy machine the API server may skip the webhook once, which costs a write. Drift never ends.
const TRIES: usize = 4;

#[derive(Clone, Copy)]
enum Tool {
    ClientSide,
    ServerSide,
    Helm(&'static str),
    /// A dry run, and a forced apply if its result differs from the live object.
    Flux,
}

impl Tool {
    /// A conflict is an error.
    async fn apply(self, namespace: &Namespace, list: &[&str]) -> Result<()> {
        let manifest = account(NAME, list);
        let kubectl = namespace.kubectl(&["apply", "--filename=-"]);
        let kubectl = kubectl.stdin(manifest.to_string());
        match self {
            Self::ClientSide => kubectl.run().await.map(drop),
            Self::ServerSide => kubectl.arg("--server-side").run().await.map(drop),
            Self::Helm(program) => helm_upgrade(program, namespace, &manifest).await,
            Self::Flux => reconcile(namespace, &manifest).await,
        }
    }

    async fn settles_on(self, namespace: &Namespace, list: &[&str], live: &[&str]) -> Result<()> {
        for _ in 0..TRIES {
            let before = namespace.account_lists(NAME, live).await?;
            // Field managers' times are in seconds, so a repeat in the same second could hide a write.
            clock_passes(jiff::Timestamp::now() + Duration::from_secs(1)).await?;
            let differs = matches!(self, Self::Flux)
                && force(namespace, &account(NAME, list), true).await? != before;
            self.apply(namespace, list).await?;
            if !differs && namespace.account(NAME).await? == before {
                assert_pullkey_owns_no_field(&before);
                return Ok(());
            }
        }
        bail!("every repeat wrote: {:?}", namespace.account(NAME).await?)
    }

    async fn opts_in_and_out(self) -> Result<()> {
        let lab = Lab::join().await?;
        let (setup, namespace) = (lab.shared().await?, lab.namespace().await?);
        self.apply(&namespace, &["z"]).await?;
        self.settles_on(&namespace, &["z"], &["z"]).await?;

        setup.opt_in(&namespace).await?;
        self.settles_on(&namespace, &["z"], &["z", "acr-pull"])
            .await?;
        self.apply(&namespace, &["z", "a"]).await?;
        self.settles_on(&namespace, &["z", "a"], &["z", "a", "acr-pull"])
            .await?;

        namespace
            .label(json!({"pullkey/inject": "disabled"}))
            .await?;
        self.settles_on(&namespace, &["z", "a"], &["z", "a"])
            .await?;
        self.apply(&namespace, &["a"]).await?;
        assert_eq!(pull_secrets(&namespace.account(NAME).await?), ["a"]);
        Ok(())
    }
}

pub async fn helm_upgrade(program: &str, namespace: &Namespace, manifest: &Value) -> Result<()> {
    let chart = tempfile::tempdir()?;
    let path = chart.path();
    fs::write(
        path.join("Chart.yaml"),
        "{apiVersion: v2, name: app, version: 1.0.0}",
    )?;
    fs::create_dir(path.join("templates"))?;
    fs::write(path.join("templates/account.yaml"), manifest.to_string())?;
    let upgrade = Command::new(program, &["upgrade", "--install", NAME]).arg(path);
    upgrade
        .args(&["--namespace", &namespace.name])
        .run()
        .await?;
    Ok(())
}

async fn reconcile(namespace: &Namespace, manifest: &Value) -> Result<()> {
    let live = namespace.api().get_opt(NAME).await?;
    if live != Some(force(namespace, manifest, true).await?) {
        force(namespace, manifest, false).await?;
    }
    Ok(())
}

async fn force(namespace: &Namespace, manifest: &Value, dry_run: bool) -> Result<ServiceAccount> {
    let params = PatchParams {
        dry_run,
        ..PatchParams::apply("kustomize-controller").force()
    };
    let accounts = namespace.api();
    Ok(accounts
        .patch(NAME, &params, &Patch::Apply(manifest))
        .await?)
}

#[tokio::test]
async fn client_side_apply_settles() -> Result<()> {
    Tool::ClientSide.opts_in_and_out().await
}

#[tokio::test]
async fn server_side_apply_settles() -> Result<()> {
    Tool::ServerSide.opts_in_and_out().await
}

#[tokio::test]
async fn helm_3_settles() -> Result<()> {
    Tool::Helm("helm3").opts_in_and_out().await
}

#[tokio::test]
async fn helm_4_settles() -> Result<()> {
    Tool::Helm("helm").opts_in_and_out().await
}

#[tokio::test]
async fn a_forced_apply_after_a_dry_run_settles() -> Result<()> {
    Tool::Flux.opts_in_and_out().await
}
