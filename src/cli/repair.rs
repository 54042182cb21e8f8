//! `pullkey repair`

use std::process::ExitCode;

use serde::Serialize;

use super::{
    consent::{Answer, Consent, Proposal},
    flags::{KubeFlags, dns_label},
    report::{
        OutputFlag, {self},
    },
};
use crate::tools::{
    cluster::installation::Location,
    repair::{
        RepairItem, RepairOutcome, RepairQuery, {self},
    },
};

/// Replace pods that can never pull
///
/// A pod that was created without the pull Secret stays stuck, since its list cannot change. This
/// deletes such a pod with your own rights, if it has never started a container, belongs to a
/// ReplicaSet, StatefulSet or DaemonSet, and a dry run shows that a new one would get the
/// Secret. Every other pod that is failing to pull is listed with its cause and its fix, and
/// makes the exit code 1.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pullkey repair -n shop
  pullkey repair -A --dry-run
  pullkey repair -A --yes -o json")]
pub struct Args {
    /// The namespace to repair [default: the context's]
    #[arg(short, long, value_parser = dns_label)]
    namespace: Option<String>,
    /// Repair every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// The installation's Deployment [default: the one that selects each namespace]
    #[arg(long, value_name = "NAMESPACE/NAME")]
    installation: Option<Location>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    kube: KubeFlags,
    #[command(flatten)]
    output: OutputFlag,
}

#[derive(Serialize)]
struct Summary {
    pods: Vec<RepairItem>,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let client = self.kube.connect().await?;
        let namespace = self
            .namespace
            .as_deref()
            .unwrap_or(client.default_namespace());
        let request = RepairQuery {
            namespace: (!self.all_namespaces).then_some(namespace),
            installation: self.installation.as_ref(),
            cluster: self.kube.target(),
        };
        let plan = report::while_showing("Looking", Box::pin(request.plan(&client))).await?;
        for caveat in &plan.caveats {
            eprintln!("{}", caveat.message);
        }
        let mut pods = plan.items;
        // The result lists them all, so the plan is shown only with the question.
        let is_asked = !self.consent.yes
            && pods
                .iter()
                .any(|item| item.outcome == RepairOutcome::Planned);
        let plan = is_asked.then(|| lines(&pods));
        let proposal = Proposal {
            plan: &plan.unwrap_or_default(),
            warnings: &[],
            question: is_asked.then_some("Delete them?"),
        };
        match self.consent.seek(&proposal)? {
            Answer::Declined => return Ok(ExitCode::FAILURE),
            Answer::DryRun => {}
            Answer::Agreed => {
                report::while_showing("Deleting", repair::carry_out(&client, &mut pods)).await;
            }
        }
        let ok = !pods
            .iter()
            .any(|item| matches!(item.outcome, RepairOutcome::Left | RepairOutcome::Failed));
        self.output.conclude(ok, Summary { pods }, |summary| {
            match (&summary.pods[..], request.namespace) {
                ([], Some(name)) => format!("No pod in {name} is failing to pull."),
                ([], None) => "No pod that pullkey serves is failing to pull.".into(),
                (pods, _) => lines(pods),
            }
        })
    }
}

fn lines(items: &[RepairItem]) -> String {
    let line = |RepairItem {
                    stuck,
                    outcome,
                    problem,
                    ..
                }: &RepairItem| {
        let pod = format!("pod {}/{}", stuck.namespace, stuck.name);
        let why = [problem.as_deref().unwrap_or_default(), &stuck.message].join(" ");
        match outcome {
            RepairOutcome::Planned => {
                format!("would delete {pod}, which can never pull {}", stuck.image)
            }
            RepairOutcome::Deleted => format!("deleted {pod}; its owner makes a new one"),
            RepairOutcome::Changed => format!("skipped {pod}, which has changed or gone meanwhile"),
            RepairOutcome::Left => format!(
                "left {pod}, which cannot pull {}. {}",
                stuck.image,
                why.trim_start()
            ),
            RepairOutcome::Failed => format!("FAILED to delete {pod}: {why}"),
        }
    };
    items.iter().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::released::assert_json_keys;

    #[test]
    fn the_json_keeps_its_released_keys() {
        let report = Summary {
            pods: vec![RepairItem::example()],
        };
        assert_json_keys("repair", &[report::Concluded { ok: true, report }]);
    }
}
