//! A release of the chart that is inside the binary, through the user's own Helm.

use std::{str::FromStr, time::Duration};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::embedded;
use crate::{
    config::{Host, syntax},
    tools::shell::{Target, program::Program},
};

/// The Helm release, and how to reach its cluster. Its names have been checked.
#[derive(Debug, Default)]
pub struct Release {
    pub name: String,
    pub namespace: String,
    /// In place of that in the values.
    pub image: Option<ImageName>,
    pub cluster: Target,
}

/// pullkey's own image.
#[derive(Clone, Debug, Serialize)]
pub struct ImageName {
    pub repository: String,
    pub tag: Option<String>,
    pub digest: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Revision {
    pub revision: u32,
    pub status: String,
}

/// The name that the chart gives its objects, including pullkey's account.
pub fn installation_name(release: &str, fullname_override: Option<&str>) -> String {
    let name = match fullname_override {
        Some(name) => name.into(),
        None if release.contains("pullkey") => release.into(),
        None => format!("{release}-pullkey"),
    };
    let name: String = name.chars().take(63).collect();
    name.strip_suffix('-').unwrap_or(&name).into()
}

fn is_conflict_with_kubectl(error: &anyhow::Error) -> bool {
    let said = format!("{error:#}");
    said.contains("Apply failed with") && said.contains("with \"kubectl")
}

impl Release {
    /// The manifests, with no call to the cluster.
    pub async fn render(&self, values: &str) -> Result<String> {
        self.with_chart(&["template"], values).await
    }

    /// With `was_edited`, it also takes back the fields that kubectl has changed, as Helm 3 always does.
    pub async fn upgrade(&self, values: &str, timeout: Duration, was_edited: bool) -> Result<()> {
        let timeout = format!("--timeout={}s", timeout.as_secs());
        // With no values at all, Helm would reuse the last ones.
        let command = [
            "upgrade",
            "--install",
            "--create-namespace",
            "--reset-values",
            "--wait",
            &timeout,
        ];
        match self.with_chart(&command, values).await {
            // Only Helm 4 has this flag, and only for a release that it applies on the server side.
            Err(error) if was_edited && is_conflict_with_kubectl(&error) => {
                let forced = [&command[..], &["--force-conflicts"]].concat();
                self.with_chart(&forced, values).await.map(drop)
            }
            result => result.map(drop),
        }
    }

    pub async fn uninstall(&self) -> Result<()> {
        self.helm(&["uninstall", "--wait", "--cascade=foreground"])
            .run()
            .await
            .map(drop)
    }

    /// Oldest first, and none if it is not installed.
    pub async fn history(&self) -> Result<Vec<Revision>> {
        let json = match self.helm(&["history", "--output=json"]).run().await {
            Err(error) if error.to_string().contains("release: not found") => return Ok(Vec::new()),
            json => json.context("cannot ask Helm about the release")?,
        };
        let mut revisions: Vec<Revision> =
            serde_json::from_str(&json).context("cannot read Helm's history")?;
        // `helm uninstall --keep-history` leaves these.
        if revisions
            .last()
            .is_some_and(|last| last.status == "uninstalled")
        {
            revisions.clear();
        }
        Ok(revisions)
    }

    pub async fn manifests(&self) -> Result<String> {
        self.helm(&["get", "manifest"]).run().await
    }

    /// Those that it was installed with, if it is installed.
    pub async fn values(&self) -> Result<Option<String>> {
        if self.history().await?.is_empty() {
            return Ok(None);
        }
        self.helm(&["get", "values", "--output=yaml"])
            .run()
            .await
            .map(Some)
    }

    /// For the user to run.
    pub fn command(&self, verb: &str, revision: Option<u32>) -> String {
        let revision = revision
            .map(|number| format!(" {number}"))
            .unwrap_or_default();
        format!(
            "{} {verb} {}{revision} --namespace={} --wait",
            self.cluster.helm(),
            self.name,
            self.namespace
        )
    }

    async fn with_chart(&self, command: &[&str], values: &str) -> Result<String> {
        let chart =
            TempDir::with_prefix("pullkey-chart-").context("cannot make a temporary directory")?;
        embedded::write_chart(chart.path()).context("cannot unpack the chart")?;
        let image = self.image.as_ref().map(|ImageName { repository, tag, digest }| {
            let [tag, digest] = [tag, digest].map(|part| part.as_deref().unwrap_or_default());
            format!("--set-string=image.repository={repository},image.tag={tag},image.digest={digest}")
        });
        self.helm(command)
            .args([chart.path()])
            .args(["--values=-"])
            .args(image)
            .input(values)
            .run()
            .await
    }

    fn helm<'a>(&self, command: &[&str]) -> Program<'a> {
        let helm = self.cluster.run_helm().args(command);
        helm.args([&self.name, "--namespace", &self.namespace])
    }
}

impl ImageName {
    /// One that setup builds.
    pub fn own(server: &Host, tag: &str) -> Self {
        Self {
            repository: format!("{server}/{}", embedded::REPOSITORY),
            tag: Some(tag.into()),
            digest: None,
        }
    }
}

impl FromStr for ImageName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, digest) = text
            .split_once('@')
            .map_or((text, None), |(name, digest)| (name, Some(digest)));
        let (repository, tag) = match name.rsplit_once(':') {
            Some((repository, tag)) if !tag.contains('/') => (repository, Some(tag)),
            _ => (name, None),
        };
        let is_word = |word: &str| {
            !word.is_empty()
                && word
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "_.-:".contains(c))
        };
        let is_valid = syntax::is_loose_repository(&repository.replacen(':', "-", 1))
            && [tag, digest].into_iter().flatten().all(is_word);
        let image = Self {
            repository: repository.into(),
            tag: tag.map(Into::into),
            digest: digest.map(Into::into),
        };
        is_valid
            .then_some(image)
            .ok_or("is not a reference such as registry.example/pullkey:0.2.0")
    }
}
