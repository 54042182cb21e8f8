//! `pullkey install`

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, bail};

use super::{
    consent::{Answer, Consent, Proposal},
    flags::{KubeFlags, ReleaseFlags, base_image},
    plan,
    report::{self, Progress},
};
use crate::{
    azure::{
        Http,
        arm::{AzureLogin, REQUEST_DEADLINE},
    },
    config::syntax,
    tools::{
        finding::{Finding, any_failed},
        inputs::values::GivenValues,
        install::{InstallOptions, Installer},
        values_file::ImageName,
    },
};

/// Long enough for a leader to be elected.
const SETTLING: Duration = Duration::from_secs(20);

/// Install or upgrade pullkey, with the chart that is inside this program
///
/// Checks the values before it touches the cluster, shows whose access would change, and asks.
/// It then runs Helm, waits, and ends with the doctor's findings about the installation. The
/// result is an ordinary Helm release. These values replace those that it had.
///
/// Unless you name an image or one is published, your registry builds this version's. That uses
/// `az login`, and happens only if the image or its password is missing.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pullkey install --values pullkey-values.yaml
  pullkey install --values pullkey-values.yaml --values registries.yaml --dry-run
  pullkey install --values values.yaml --image registry.example/pullkey:0.2.0 --yes")]
pub struct Args {
    /// The Helm values, or - for standard input; may be repeated, and later ones override
    #[arg(short = 'f', long, value_name = "FILE", required = true)]
    values: Vec<PathBuf>,
    #[command(flatten)]
    release: ReleaseFlags,
    /// pullkey's own image [default: as in the values]
    #[arg(long, value_name = "REF")]
    image: Option<ImageName>,
    /// The image to build in, such as a mirror of the Dockerfile's
    #[arg(long, value_name = "REF", value_parser = base_image, conflicts_with = "image")]
    base_image: Option<String>,
    /// The tenant of the registry that builds the image [default: that of `az login`]
    #[arg(long, value_parser = syntax::tenant)]
    tenant: Option<String>,
    #[command(flatten)]
    consent: Consent,
    /// How long to wait for the pods
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    kube: KubeFlags,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let release = self.release.on(self.kube.target());
        let options = InstallOptions {
            image: self.image,
            base_image: self.base_image,
            timeout: self.timeout,
        };
        let given = GivenValues::read(&self.values)?;
        if let Some(kind) = given.wrapper {
            bail!(
                "{} has a {kind}, whose controller installs the release; `pullkey access --against cluster` reviews it",
                given.name
            );
        }
        let rendered = options
            .check(&release, given.text)
            .await
            .context(given.name)?;
        let (client, http) = (
            self.kube.connect().await?,
            Http::new(&[], REQUEST_DEADLINE)?,
        );
        let progress = Progress::default();
        let show = progress.listener();
        let installer = Installer {
            client: &client,
            release: &release,
            azure: &AzureLogin::new(http, self.tenant, self.timeout, show.clone()),
            options: &options,
            registry: None,
            progress: &*show,
        };
        let planning = Box::pin(installer.plan(rendered, Vec::new()));
        let install = report::while_showing("Comparing with the cluster", planning).await?;
        progress.clear();

        let steps = plan::steps(&install.steps(), &self.consent.style());
        let text = plan::paragraphs([steps, plan::rollout(&install.rollout, &release)]);
        let proposal = Proposal {
            plan: &text,
            warnings: &install.warnings,
            question: install.changes_anything().then_some("Go on?"),
        };
        match self.consent.seek(&proposal)? {
            Answer::DryRun => return report::print(&text).map(|()| ExitCode::SUCCESS),
            Answer::Declined => return Ok(ExitCode::FAILURE),
            Answer::Agreed => {}
        }
        installer
            .carry_out(&install)
            .await
            .map_err(report::failure)?;
        let findings = install.rollout.verdict(&client, SETTLING).await;
        progress.clear();
        report::print(&verdict(&findings))?;
        Ok(ExitCode::from(u8::from(any_failed(&findings))))
    }
}

pub fn verdict(findings: &[Finding]) -> String {
    plan::paragraphs([report::condensed(findings, ""), report::verdict(findings)])
}
