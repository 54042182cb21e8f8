//! `pullkey cleanup`

use std::process::ExitCode;

use serde::Serialize;

use super::{
    consent::{Answer, Consent, Proposal},
    flags::{KubeFlags, dns_label, object_name},
    report::{
        OutputFlag, {self},
    },
};
use crate::{
    config::{DEFAULT_SECRET_NAME, Host},
    tools::{
        checks::leftovers,
        cleanup::{
            CleanupItem, CleanupOutcome, CleanupPlan, CleanupQuery, ObjectKind, {self},
        },
    },
};

const CAUTION: &str = "Pods that use these Secrets will fail at their next pull.";

/// Remove the Secrets that pullkey has left behind, as after `helm uninstall`
///
/// In each namespace that has such a Secret, this takes its name out of the ServiceAccounts, and
/// then deletes it. If a ServiceAccount cannot be changed, the Secret is emptied and kept. Argo CD's
/// Secrets and the Lease go too. Secrets that an installation still manages are left alone.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pullkey cleanup --dry-run
  pullkey cleanup --yes
  pullkey cleanup --secret-name old-pull
  pullkey cleanup --name edge-pullkey")]
pub struct Args {
    /// The Secret to remove: the last secretName, or a former one
    #[arg(long, value_name = "NAME", default_value = DEFAULT_SECRET_NAME, value_parser = object_name)]
    secret_name: String,
    /// The name of the installation's Deployment, which its Lease and Argo CD Secrets bear
    #[arg(long, default_value = "pullkey", value_parser = dns_label)]
    name: String,
    /// A registry of Argo CD's, if you may list Secrets only by name; may be repeated
    #[arg(long = "registry", value_name = "HOST")]
    registries: Vec<Host>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    kube: KubeFlags,
    #[command(flatten)]
    output: OutputFlag,
}

#[derive(Serialize)]
struct Summary {
    items: Vec<CleanupItem>,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let client = self.kube.connect().await?;
        let request = CleanupQuery {
            secret_name: self.secret_name,
            name: self.name,
            registries: self.registries,
            leaving: None,
        };
        let CleanupPlan { mut items, others } =
            report::while_showing("Looking", Box::pin(request.plan(&client))).await?;
        // The result lists them all, so the plan is shown only with the question.
        let is_asked = !self.consent.yes && !items.is_empty();
        let plan = is_asked.then(|| format!("{}\n\n{CAUTION}", lines(&items)));
        let proposal = Proposal {
            plan: &plan.unwrap_or_default(),
            warnings: &[],
            question: is_asked.then_some("Remove them?"),
        };
        match self.consent.seek(&proposal)? {
            Answer::Declined => return Ok(ExitCode::FAILURE),
            Answer::DryRun => {}
            Answer::Agreed => {
                report::while_showing("Removing", cleanup::carry_out(&client, &mut items)).await;
            }
        }
        let ok = items.iter().all(|item| item.problem.is_none());
        let others = leftovers::findings(&others, &self.kube.target());
        let text = |summary: &Summary| {
            format!(
                "{}\n\n{}",
                text(&summary.items, &request),
                report::lines(&others)
            )
        };
        self.output.conclude(ok, Summary { items }, text)
    }
}

fn text(items: &[CleanupItem], request: &CleanupQuery) -> String {
    let mut text = match items {
        [] => format!("No Secret {} of pullkey's is left.", request.secret_name),
        _ => lines(items),
    };
    if items.iter().any(|item| item.problem.is_some()) {
        text += "\n\nFix what stood in the way, and run this again.";
    }

    text
}

fn lines(items: &[CleanupItem]) -> String {
    let line = |item: &CleanupItem| {
        let outcome = match item.outcome {
            CleanupOutcome::Planned if item.kept_for.is_empty() => "would remove",
            CleanupOutcome::Planned => "would empty and keep",
            CleanupOutcome::Removed => "removed",
            CleanupOutcome::Emptied => "emptied and kept",
            CleanupOutcome::Failed => "FAILED to remove",
        };
        let kind = match item.kind {
            ObjectKind::PullSecret => "Secret",
            ObjectKind::ArgoCdSecret => "Argo CD Secret",
            ObjectKind::Lease => "Lease",
        };
        let detail = match (&item.problem, &item.accounts[..]) {
            (Some(problem), _) => format!(": {problem}"),
            (None, _) if !item.kept_for.is_empty() => format!(
                ", for the ServiceAccounts that listed it before pullkey adopted it: {}",
                item.kept_for.join(", ")
            ),
            (None, []) => String::new(),
            (None, accounts) => format!(", and its references in: {}", accounts.join(", ")),
        };
        format!("{outcome} {kind} {}/{}{detail}", item.namespace, item.name)
    };
    items.iter().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::released::assert_json_keys;

    #[test]
    fn the_json_keeps_its_released_keys() {
        let items = vec![CleanupItem::new(
            ObjectKind::Lease,
            &k8s_openapi::api::coordination::v1::Lease::default(),
        )];
        assert_json_keys(
            "cleanup",
            &[report::Concluded {
                ok: true,
                report: Summary { items },
            }],
        );
    }
}
