//! `pullkey install`

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::Context;

use super::{
    changes,
    flags::{KubeFlags, dns_label, release_name},
    report::{
        Progress, {self},
    },
};
use crate::{
    config::text,
    tools::{
        finding::{Finding, any_failed},
        install::{
            Action, Checked, Plan,
            helm::{ImageName, Release},
        },
    },
};

/// Long enough for a leader to be elected.
const SETTLING: Duration = Duration::from_secs(20);

/// Install or upgrade pullkey, with the chart that is inside this program
///
/// Checks the values before it touches the cluster, shows whose access would change, and asks.
/// It then runs Helm, waits, and ends with the doctor's findings about the installation. The
/// result is an ordinary Helm release. These values replace those that it had.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pullkey install --values pullkey-values.yaml
  pullkey install --values pullkey-values.yaml --dry-run
  pullkey install --values values.yaml --image registry.example/pullkey:0.2.0 --yes")]
pub struct Args {
    /// The Helm values
    #[arg(short = 'f', long, value_name = "FILE")]
    values: PathBuf,
    /// The release's namespace
    #[arg(short, long, value_name = "NAME", default_value = "pullkey-system", value_parser = dns_label)]
    namespace: String,
    /// The release's name
    #[arg(long, value_name = "NAME", default_value = "pullkey", value_parser = release_name)]
    release: String,
    /// pullkey's own image [default: as in the values]
    #[arg(long, value_name = "REF")]
    image: Option<ImageName>,
    /// Show the change in access, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// How long to wait for the pods
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    kube: KubeFlags,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let release = Release {
            name: self.release,
            namespace: self.namespace,
            image: self.image,
            cluster: self.kube.target(),
        };
        let checked = Checked::new(&release, text::read(&self.values)?).await;
        let checked = checked.with_context(|| self.values.display().to_string())?;
        let client = self.kube.connect().await?;
        let plan = report::while_showing(
            "Comparing with the cluster",
            Box::pin(checked.plan(&client)),
        )
        .await?;
        if self.dry_run {
            report::print(&summary(&plan, &release))?;
            return Ok(ExitCode::SUCCESS);
        }
        eprintln!("{}\n", summary(&plan, &release));
        if plan.action != Action::Keep && !self.yes && !report::confirm("Go on?")? {
            return Ok(ExitCode::FAILURE);
        }
        let progress = Progress::default();
        progress.show("Waiting for pullkey to be ready");
        if let Err(error) = Box::pin(checked.carry_out(&client, &plan, self.timeout)).await {
            progress.clear();
            eprintln!("error: {error:#}");
            return Ok(ExitCode::FAILURE);
        }
        let findings = checked.verdict(&client, SETTLING).await;
        progress.clear();
        report::print(&verdict(&findings))?;
        Ok(ExitCode::from(u8::from(any_failed(&findings))))
    }
}

pub fn summary(
    plan: &Plan,
    Release {
        name, namespace, ..
    }: &Release,
) -> String {
    let action = match plan.action {
        Action::Install => "will be installed",
        Action::Upgrade => "will be upgraded",
        Action::Keep => "is up to date",
    };
    let caveat = if plan.is_compared {
        ""
    } else {
        " Its present policy cannot be read, so a loss of access does not show."
    };
    let values = match &plan.changed_values[..] {
        [] => String::new(),
        keys => format!(" These values change: {}.", keys.join(", ")),
    };
    format!(
        "Release {name} in {namespace} {action}.{values}{caveat}\n\n{}",
        changes::review(&plan.access)
    )
}

pub fn verdict(findings: &[Finding]) -> String {
    format!(
        "{}\n\n{}",
        report::lines(findings),
        report::verdict(findings)
    )
}
