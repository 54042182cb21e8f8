//! `pullkey uninstall`

use std::process::ExitCode;

use anyhow::Context;

use super::{
    consent::{Answer, Consent, Proposal},
    flags::{KubeFlags, ReleaseFlags},
    plan,
    report::{self, Progress},
};
use crate::tools::{install::uninstall::Uninstaller, step, values_file::Values};

/// Remove the Helm release, and what it wrote in the cluster
///
/// That is each namespace's pull Secret and its name in ServiceAccounts, Argo CD's Secrets, the Lease, and
/// the Secrets for pullkey's own certificate and image. An interrupted run resumes.
///
/// Azure is left alone. `pullkey setup --remove` does this, and then also undoes Azure.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pullkey uninstall --dry-run
  pullkey uninstall
  pullkey uninstall --release edge -n edge-system --yes")]
pub struct Args {
    #[command(flatten)]
    release: ReleaseFlags,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    kube: KubeFlags,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let (release, client) = (
            self.release.on(self.kube.target()),
            self.kube.connect().await?,
        );
        let progress = Progress::default();
        let uninstaller = Uninstaller {
            client: &client,
            release: &release,
            progress: &*progress.listener(),
        };
        let planning = async {
            let record = release.record().await?;
            let plan = uninstaller
                .plan(record.as_ref(), &Values::default())
                .await?;
            anyhow::Ok((uninstaller.token_commands(&plan).await?, plan))
        };
        let (token_commands, removal) =
            report::while_showing("Looking", Box::pin(planning)).await?;
        if !step::changes_anything(&removal.steps) {
            report::print(&format!(
                "There is no release {} in {}. `pullkey cleanup` removes any Secrets that an earlier one has left.",
                release.name, release.namespace
            ))?;
            return Ok(ExitCode::SUCCESS);
        }

        let text = plan::steps(&removal.steps, &self.consent.style());
        let proposal = Proposal {
            plan: &text,
            warnings: &removal.warnings,
            question: Some("Remove these?"),
        };
        match self.consent.seek(&proposal)? {
            Answer::DryRun => return report::print(&text).map(|()| ExitCode::SUCCESS),
            Answer::Declined => return Ok(ExitCode::FAILURE),
            Answer::Agreed => {}
        }
        let removing = async {
            uninstaller.carry_out(&removal).await?;
            uninstaller.finish(&removal).await
        };
        let removed = Box::pin(removing)
            .await
            .context("the removal stopped part-way, and running it again resumes");
        removed.map_err(report::failure)?;
        progress.clear();
        // Everything but the commands is a comment, so the whole can be pasted into a shell.
        let mut lines = vec![
            format!("# pullkey is uninstalled. The namespace {} stays.", release.namespace),
            "# Its identity and its roles are still in Azure. `pullkey setup --registry NAME --remove` removes them.".into(),
        ];
        if !token_commands.is_empty() {
            lines.push(
                "# The token for its own image is still there too. These commands delete it:"
                    .into(),
            );
            lines.extend(token_commands);
        }
        report::print(&lines.join("\n"))?;
        Ok(ExitCode::SUCCESS)
    }
}
