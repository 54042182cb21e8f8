//! From values to a running pullkey: check them, compare, run Helm, and see that it works.

pub mod embedded;
pub mod helm;

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::Client;
use serde_json::{Map, Value};
use tokio::time::{Instant, sleep};

use super::{
    access::{
        AccessQuery, Before,
        sources::Policy,
        {self},
    },
    checks,
};
use crate::{
    config::values,
    tools::{
        cluster::{
            installation::{
                Installation, Location, {self},
            },
            namespaces,
        },
        finding::{Finding, Link, Status},
        install::helm::{Release, Revision, installation_name},
    },
};

use super::cluster::server;

const POLL: Duration = Duration::from_secs(1);

/// Values that both pullkey and the chart accept.
pub struct Checked<'a> {
    release: &'a Release,
    text: String,
    policy: Policy,
    manifests: String,
    pub location: Location,
}

pub struct Plan {
    pub access: access::AccessReport,
    /// Whether the running policy is known, so that `access` has all that changes.
    pub is_compared: bool,
    pub action: Action,
    /// The top-level values that an upgrade changes.
    pub changed_values: Vec<String>,
    /// The last one that worked.
    fallback: Option<u32>,
    /// Whether the leader may run something else than Helm installed, as after `kubectl rollout undo`.
    has_mismatch: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Install,
    Upgrade,
    /// The release is as the values say, and works.
    Keep,
}

impl<'a> Checked<'a> {
    /// Needs Helm, and no cluster.
    pub async fn new(release: &'a Release, text: String) -> Result<Self> {
        let (policy, tree) = (Policy::of_values(&text)?, values::tree(&text)?);
        let named = |pointer| {
            tree.pointer(pointer)
                .and_then(Value::as_str)
                .filter(|text| !text.is_empty())
        };
        ensure!(
            release.image.is_some() || named("/image/repository").is_some(),
            "image.repository: is missing, and no image is published; pass --image, or have `pullkey setup --install` build one"
        );
        let location = Location {
            namespace: release.namespace.clone(),
            name: installation_name(&release.name, named("/fullnameOverride")),
        };
        let manifests = release.render(&text).await?;
        Ok(Self {
            release,
            text,
            policy,
            manifests,
            location,
        })
    }

    /// Changes nothing.
    pub async fn plan(&self, client: &Client) -> Result<Plan> {
        let history = self.release.history().await?;
        let worked = |one: &&Revision| matches!(&*one.status, "deployed" | "superseded");
        let fallback = history.iter().rfind(worked).map(|one| one.revision);
        let installation = Installation::read(client, self.location.clone()).await;
        let has_mismatch = installation.mismatch.is_some();
        let action = match history.last() {
            None => Action::Install,
            Some(last) if last.status.starts_with("pending") => bail!(
                "Helm is changing this release, or was stopped while it was ({}). If nothing is running, first run: {}",
                last.status,
                self.way_back(fallback)
            ),
            Some(last)
                if last.status == "deployed"
                    && !has_mismatch
                    && self.is_current(client).await? =>
            {
                Action::Keep
            }
            Some(_) => Action::Upgrade,
        };
        let running = match action {
            Action::Install => Ok(None),
            // A release whose ConfigMap is damaged is one that an upgrade mends.
            _ => Policy::installed(client, Some(&self.location)).await,
        };
        let is_compared = running.is_ok();
        let question = AccessQuery {
            policy: &self.policy,
            against: Some(&Before(running.unwrap_or_default())),
            namespaces: &namespaces::read(client, None).await?,
            only: None,
            image: None,
        };
        let mut access = question.answer();
        access.findings.extend(
            installation::rival(client, &self.location, &self.policy.settings.secret_name)
                .await
                .map(|rival| checks::server::rivalry(&rival, &self.policy.settings.secret_name)),
        );
        let installed = match action {
            Action::Upgrade => self.release.values().await?,
            Action::Install | Action::Keep => None,
        };
        let changed = installed
            .map(|old| anyhow::Ok(differing(&values::tree(&old)?, &values::tree(&self.text)?)));
        Ok(Plan {
            access,
            changed_values: changed.transpose()?.unwrap_or_default(),
            is_compared,
            action,
            fallback,
            has_mismatch,
        })
    }

    /// The error says how to go back.
    pub async fn carry_out(&self, client: &Client, plan: &Plan, timeout: Duration) -> Result<()> {
        if plan.action == Action::Keep {
            return Ok(());
        }
        let Err(error) = self
            .release
            .upgrade(&self.text, timeout, plan.has_mismatch)
            .await
        else {
            return Ok(());
        };
        let why = server::why_not_ready(client, &self.location)
            .await
            .unwrap_or_default();
        let way_back = self.way_back(plan.fallback);
        Err(anyhow!(
            "Helm failed:\n{error:#}\n{why}\nMend that and run this again. Or, to go back, run: {way_back}"
        ))
    }

    /// The doctor's findings about the installation, once they are sound or `patience` has run out.
    pub async fn verdict(&self, client: &Client, patience: Duration) -> Vec<Finding> {
        let start = Instant::now();
        loop {
            let findings = checks::of_server(
                &Box::pin(server::ServerState::read(
                    client,
                    &Installation::read(client, self.location.clone()).await,
                ))
                .await,
                None,
            );
            if start.elapsed() >= patience
                || !findings
                    .iter()
                    .any(|finding| finding.status == Status::Failed)
            {
                return findings;
            }
            sleep(POLL).await;
        }
    }

    async fn is_current(&self, client: &Client) -> Result<bool> {
        let objects = |text: &str| {
            serde_saphyr::from_multiple::<Value>(text).context("cannot read Helm's manifests")
        };
        let is_same = objects(&self.release.manifests().await?)? == objects(&self.manifests)?;
        // Helm restores what has been deleted, and can do nothing about Azure.
        let is_damaged =
            |finding: &Finding| finding.status == Status::Failed && finding.link != Link::Identity;
        Ok(is_same
            && !self
                .verdict(client, Duration::ZERO)
                .await
                .iter()
                .any(is_damaged))
    }

    fn way_back(&self, fallback: Option<u32>) -> String {
        self.release
            .command(fallback.map_or("uninstall", |_| "rollback"), fallback)
    }
}

fn differing(old: &Value, new: &Value) -> Vec<String> {
    let keys: BTreeSet<_> = [old, new]
        .into_iter()
        .filter_map(Value::as_object)
        .flat_map(Map::keys)
        .collect();
    keys.into_iter()
        .filter(|&key| old[key] != new[key])
        .cloned()
        .collect()
}
