//! `pullkey refresh`

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, anyhow};

use super::{
    flags::KubeFlags,
    plan,
    report::{self, OutputFlag, Progress},
    status,
};
use crate::tools::{
    cluster::installation::{self, Location},
    finding::any_failed,
    refresh::{RefreshReport, Refresher},
};

/// Have pullkey sign in again, read the catalog and renew every Secret now
///
/// Use it after a change in Azure, such as a new role or a switch to ABAC, or to have a repository
/// that was just pushed covered at once. It waits, and says what was renewed and what was not. A
/// token is only ever replaced by a new one, so nothing is lost if Azure is down.
///
/// It needs the right to patch pullkey's Lease, and to read what `status` reads.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pullkey refresh
  pullkey refresh --installation pullkey-system/pullkey -o json")]
pub struct Args {
    /// The installation's Deployment [default: the only one]
    #[arg(long, value_name = "NAMESPACE/NAME")]
    installation: Option<Location>,
    /// How long to wait. pullkey goes on by itself afterwards
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    kube: KubeFlags,
    #[command(flatten)]
    output: OutputFlag,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let client = self.kube.connect().await?;
        let installed = installation::only_one(&client, self.installation.as_ref()).await?;
        let installed =
            installed.context("pullkey is not installed in this cluster; check the context")?;
        let progress = Progress::default();
        let refresher = Refresher {
            client: &client,
            location: &installed.location,
            settings: &installed
                .settings
                .map_err(|finding| anyhow!(finding.message))
                .context(
                    "cannot read pullkey's configuration; a refresh is for its administrators",
                )?,
            timeout: self.timeout,
            progress: &|step| progress.show(step),
        };
        let outcome = Box::pin(refresher.run()).await?;
        progress.clear();
        let ok = outcome.not_renewed.is_empty() && !any_failed(&outcome.findings);
        self.output.conclude(ok, outcome, text)
    }
}

fn text(outcome: &RefreshReport) -> String {
    let (done, left) = (outcome.renewed.len(), &outcome.not_renewed);
    let mut parts = vec![
        match done + left.len() {
            0 => "No Secret was renewed.".into(),
            all => format!("Secrets renewed: {done} of {all}."),
        },
        report::lines(&outcome.findings).trim_end().into(),
    ];
    if !left.is_empty() {
        let shown: Vec<_> = left.iter().take(status::MAX_ROWS).collect();
        parts.push(
            "These were not renewed. They keep what they have, and pullkey goes on trying:".into(),
        );
        parts.push(status::table(&shown));
    }
    if let more @ 1.. = left.len().saturating_sub(status::MAX_ROWS) {
        parts.push(format!("{more} more were not renewed. -o json lists them."));
    }
    plan::paragraphs(parts)
}
