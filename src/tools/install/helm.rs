//! A release of the chart that is inside the binary, through the user's own Helm.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;

use super::embedded;
use crate::{
    config::yaml::Dialect,
    tools::{
        cluster::installation::Location,
        shell::{Target, flag, program::Program},
        values_file::Values,
    },
};

pub const DEFAULT_NAME: &str = "pullkey";
pub const DEFAULT_NAMESPACE: &str = "pullkey-system";
/// The oldest that the chart takes. Helm 3.14 and earlier assume an older one, and refuse to render.
const KUBE_VERSION: &str = "--kube-version=1.30.0";
const FORCE: &str = "--force-conflicts";

/// The Helm release, and how to reach its cluster. Its names have been checked.
#[derive(Debug, Default)]
pub struct Release {
    pub name: String,
    pub namespace: String,
    pub cluster: Target,
}

/// What Helm is given with the chart.
#[derive(Clone)]
pub struct ChartInput {
    pub values: String,
    /// For `--set-string`.
    pub assignments: Vec<String>,
    /// An API that the cluster has, and that Helm does not assume when it renders away from it.
    pub capability: Option<String>,
}

/// What Helm has stored of a release.
pub struct Record {
    /// Oldest first, and never empty.
    history: Vec<Revision>,
    /// The values of the last revision, as Helm prints them.
    pub text: String,
    pub values: Values,
}

#[derive(Deserialize)]
struct Revision {
    revision: u32,
    status: String,
}

impl Record {
    /// Such as `deployed`, `failed` or `pending-upgrade`.
    pub fn status(&self) -> &str {
        self.history.last().map_or("", |last| &last.status)
    }

    /// False once only the record is left.
    pub fn is_installed(&self) -> bool {
        self.status() != "uninstalled"
    }

    pub fn last_that_worked(&self) -> Option<u32> {
        let worked = |one: &&Revision| matches!(&*one.status, "deployed" | "superseded");
        self.history.iter().rfind(worked).map(|one| one.revision)
    }
}

impl Release {
    pub fn location(&self, values: &Values) -> Location {
        Location {
            namespace: self.namespace.clone(),
            name: values.installation(&self.name),
        }
    }

    /// The chart's objects, with no call to the cluster.
    pub async fn render(&self, input: &ChartInput) -> Result<Vec<Value>> {
        let mut command = vec!["template", KUBE_VERSION];
        command.extend(
            input
                .capability
                .iter()
                .flat_map(|api| ["--api-versions", api]),
        );
        objects(&self.with_chart(&command, input).await?)
    }

    /// With `force`, it takes back the fields that others have edited.
    pub async fn upgrade(&self, input: &ChartInput, timeout: Duration, force: bool) -> Result<()> {
        let timeout = format!("--timeout={}s", timeout.as_secs());
        // With no values at all, Helm would reuse the last ones.
        let mut command = vec![
            "upgrade",
            "--install",
            "--create-namespace",
            "--reset-values",
            "--wait",
            &timeout,
        ];
        command.extend(force.then_some(FORCE));
        self.with_chart(&command, input).await.map(drop)
    }

    /// Keeps the record, whose values tell a later run what is left to clean up.
    pub async fn uninstall(&self) -> Result<()> {
        let command = [
            "uninstall",
            "--keep-history",
            "--wait",
            "--cascade=foreground",
        ];
        self.helm(&command).run().await.map(drop)
    }

    /// Deletes the record of a release that has been uninstalled.
    pub async fn forget(&self) -> Result<()> {
        self.helm(&["uninstall"]).run().await.map(drop)
    }

    pub async fn record(&self) -> Result<Option<Record>> {
        let unknown = "cannot ask Helm about the release";
        let json = match self.helm(&["history", "--output=json"]).run().await {
            Err(error) if error.to_string().contains("release: not found") => return Ok(None),
            json => json.context(unknown)?,
        };
        let text = self
            .helm(&["get", "values", "--output=yaml"])
            .run()
            .await
            .context(unknown)?;
        Ok(Some(Record {
            history: serde_json::from_str(&json).context("cannot read Helm's history")?,
            values: Values::parse(&text)
                .map_err(|why| anyhow!("what Helm has as the release's values {why}"))?,
            text,
        }))
    }

    pub async fn installed_objects(&self) -> Result<Vec<Value>> {
        objects(&self.helm(&["get", "manifest"]).run().await?)
    }

    /// Whether Helm applies the release on the server, and so stops at a field that somebody has
    /// edited. Only Helm 4 does, for a release that it installed. Only then does it take `force`.
    pub async fn needs_force(&self) -> Result<bool> {
        let version = self
            .cluster
            .run_helm()
            .args(["version", "--short"])
            .run()
            .await?;
        if version.starts_with("v3") {
            return Ok(false);
        }
        let metadata = self
            .helm(&["get", "metadata", "--output=json"])
            .run()
            .await?;
        let metadata: Value =
            serde_json::from_str(&metadata).context("cannot read Helm's metadata")?;
        Ok(metadata["applyMethod"] == "ssa")
    }

    /// For the user to run.
    pub fn rollback_command(&self, revision: u32, force: bool) -> String {
        let (
            helm,
            Self {
                name, namespace, ..
            },
        ) = (self.cluster.helm(), self);
        let force = if force {
            format!(" {FORCE}")
        } else {
            String::new()
        };
        format!("{helm} rollback {name} {revision} --namespace={namespace} --wait{force}")
    }

    /// One of pullkey's commands for this release, for the user to run.
    pub fn pullkey_command(&self, command: &str) -> String {
        let mut words = vec![self.cluster.pullkey(command)];
        for (name, value, default) in [
            ("release", &self.name, DEFAULT_NAME),
            ("namespace", &self.namespace, DEFAULT_NAMESPACE),
        ] {
            words.extend((value != default).then(|| flag(name, value)));
        }
        words.join(" ")
    }

    async fn with_chart(&self, command: &[&str], input: &ChartInput) -> Result<String> {
        let chart =
            TempDir::with_prefix("pullkey-chart-").context("cannot make a temporary directory")?;
        embedded::write_chart(chart.path()).context("cannot unpack the chart")?;
        let assignments = input
            .assignments
            .iter()
            .map(|one| format!("--set-string={one}"));
        let helm = self.helm(command).args([chart.path()]).args(["--values=-"]);
        // Helm 4 can drop a last line that has no end.
        let values = format!(
            "{}\n",
            input.values.strip_suffix('\n').unwrap_or(&input.values)
        );
        helm.args(assignments).input(&values).run().await
    }

    fn helm<'a>(&self, command: &[&str]) -> Program<'a> {
        let helm = self.cluster.run_helm().args(command);
        helm.args([&self.name, "--namespace", &self.namespace])
    }
}

fn objects(manifests: &str) -> Result<Vec<Value>> {
    Dialect::Manifests
        .documents(manifests)
        .context("cannot read Helm's manifests")
}
