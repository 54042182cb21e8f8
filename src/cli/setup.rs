//! `pullkey setup`

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::Context;
use clap::{ArgGroup, ValueEnum};
use console::{Style, style};
use indicatif::ProgressBar;
use serde::Serialize;

use super::{
    flags::{KubeFlags, checked, dns_label},
    report::{self, OutputFlag},
};
use crate::{
    azure::Http,
    config::{pattern, syntax},
    rules::problem::{Kind, Problem},
    tools::setup::{
        self, Applied, Discovery, Federation, ImageName, Kubernetes, Plan, RegistryName, Release,
        Request, Route, ValuesFile,
        arm::{self, ActiveCloud, Arm},
        render::{self, commands},
    },
};

const REQUEST_DEADLINE: Duration = Duration::from_mins(1);

/// Give pullkey an Azure identity that may pull from a registry, and write the Helm values
///
/// Uses `az login` and the current kubeconfig. Prints a plan and asks before it changes anything.
/// A second run changes nothing, and an interrupted one resumes.
#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("existing").args(["service_principal", "kubelet_identity"])
        .conflicts_with_all(["team", "identity_name", "resource_group", "cluster_name", "issuer", "skip_issuer_check"]),
    after_help = "\
Examples:
  pullkey setup --registry contoso --image registry.example/pullkey:0.1.0
  pullkey setup --registry contoso --service-principal sp.json
  pullkey setup --registry contoso --kubelet-identity
  pullkey setup --registry contoso --repository '{labels.team}/*' --repository 'base/*'
  pullkey setup --registry contoso --team shop --repository shop/api --repository shop/web
  pullkey setup --registry contoso --emit terraform > main.tf"
)]
#[expect(
    clippy::option_option,
    reason = "clap's form for a flag whose value is optional"
)]
pub struct Args {
    /// The registry's name, login server or resource id
    #[arg(long)]
    registry: RegistryName,
    /// The registry's subscription, by id or name [default: search them all]
    #[arg(long)]
    subscription: Option<String>,
    /// The registry's tenant [default: that of `az login`]
    #[arg(long, value_parser = syntax::tenant)]
    tenant: Option<String>,
    /// Allow only this repository, prefix (`shop/*`) or template (`{labels.team}/*`); may be repeated
    #[arg(long = "repository", value_name = "NAME", value_parser = repository)]
    repositories: Vec<String>,
    #[command(flatten)]
    kube: KubeFlags,

    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Print the plan and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Change nothing, and print the plan for another tool
    #[arg(long, value_name = "TOOL", conflicts_with = "output")]
    emit: Option<Tool>,
    /// How long to retry each step while Azure replicates or throttles
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    output: OutputFlag,

    /// Use the service principal in this credentials file; with no file, print how to make one
    #[arg(long, value_name = "FILE", help_heading = "Identity")]
    service_principal: Option<Option<PathBuf>>,
    /// Use the kubelet identity of an AKS cluster, by name or id [default: the kubeconfig's]
    #[arg(long, value_name = "CLUSTER", help_heading = "Identity")]
    kubelet_identity: Option<Option<String>>,
    /// Make an identity for this namespace alone
    #[arg(long, value_name = "NAMESPACE", value_parser = dns_label, help_heading = "Identity")]
    team: Option<String>,
    /// The managed identity to make or use [default: named for the cluster]
    #[arg(long, value_name = "NAME", value_parser = identity_name, help_heading = "Identity")]
    identity_name: Option<String>,
    /// The managed identity's resource group [default: the registry's]
    #[arg(long, value_name = "NAME", value_parser = resource_group, help_heading = "Identity")]
    resource_group: Option<String>,
    /// The cluster's name, for naming the identity [default: as in the kubeconfig]
    #[arg(long, value_name = "NAME", help_heading = "Identity")]
    cluster_name: Option<String>,
    /// The cluster's OIDC issuer [default: ask the cluster]
    #[arg(long, value_name = "URL", help_heading = "Identity")]
    issuer: Option<String>,
    /// Trust that Entra can reach the issuer, though this machine cannot
    #[arg(long, help_heading = "Identity")]
    skip_issuer_check: bool,

    /// The values file to create or merge into
    #[arg(
        short = 'f',
        long,
        value_name = "FILE",
        default_value = "pullkey-values.yaml",
        help_heading = "Helm"
    )]
    values: PathBuf,
    /// The release's name
    #[arg(long, value_name = "NAME", default_value = "pullkey", value_parser = release, help_heading = "Helm")]
    release: String,
    /// The release's namespace
    #[arg(short, long, value_name = "NAME", default_value = "pullkey-system", value_parser = dns_label, help_heading = "Helm")]
    namespace: String,
    /// The chart, for the printed command
    #[arg(long, default_value = "./charts/pullkey", help_heading = "Helm")]
    chart: String,
    /// pullkey's own image [default: as in the values file]
    #[arg(long, value_name = "REF", help_heading = "Helm")]
    image: Option<ImageName>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Tool {
    Az,
    Terraform,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Outcome {
    applied: bool,
    changed: bool,
    plan: Plan,
    backup: Option<PathBuf>,
    next_steps: Vec<commands::Step>,
}

#[derive(Serialize)]
struct Offer {
    command: String,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self.set_up().await {
            // Azure, or the cluster's issuer, was asked and the answer was no.
            Err(error)
                if error
                    .downcast_ref()
                    .is_some_and(|problem: &Problem| problem.kind != Kind::Misconfigured) =>
            {
                eprintln!("error: {error:#}");
                Ok(ExitCode::FAILURE)
            }
            result => result,
        }
    }

    async fn set_up(&self) -> anyhow::Result<ExitCode> {
        let (request, file) = (self.request(), ValuesFile::read(&self.values)?);
        let http = Http::new(&[], REQUEST_DEADLINE)?;
        let progress = Progress::default();
        progress.show("Looking at Azure and the cluster");
        let active = ActiveCloud::of_cli().await?;
        let on_wait = |problem: &Problem| progress.show(&format!("Retrying. {}", problem.message));
        let arm = Arm::new(&http, &active, self.tenant.clone(), self.timeout, &on_wait);

        let discovery = Discovery::begin(&http, &arm, &active.cloud, &request).await?;
        if self.service_principal == Some(None) {
            progress.clear();
            let command = commands::create_service_principal(&discovery.registry);
            self.output.print(&Offer { command }, |_| {
                commands::service_principal_offer(&discovery.registry)
            })?;
            return Ok(ExitCode::SUCCESS);
        }
        let kubernetes = Kubernetes {
            name: self
                .cluster_name
                .clone()
                .or_else(|| self.kube.cluster_name())
                .unwrap_or_default(),
            config: self.kube.load().await,
        };
        let mut plan = Plan::new(&request, discovery.finish(kubernetes).await?, &file)?;
        progress.clear();

        if let Some(tool) = self.emit {
            warn(&plan);
            report::print(&match tool {
                Tool::Az => render::script(&plan),
                Tool::Terraform => render::terraform(&plan),
            })?;
            return Ok(ExitCode::SUCCESS);
        }
        if self.dry_run {
            let outcome = Outcome {
                applied: false,
                changed: false,
                plan,
                backup: None,
                next_steps: Vec::new(),
            };
            self.output.print(&outcome, |outcome| {
                render::summary(&outcome.plan, &Style::new())
            })?;
            warn(&outcome.plan);
            return Ok(ExitCode::SUCCESS);
        }

        eprintln!("{}\n", render::summary(&plan, &Style::new().for_stderr()));
        warn(&plan);
        let changed = plan.changes_anything();
        if changed && !self.yes && !report::confirm("Apply this plan?")? {
            return Ok(ExitCode::FAILURE);
        }
        let Applied { values, backup } = setup::apply(&arm, &mut plan, &|step| progress.show(step))
            .await
            .context("setup stopped part-way, and running it again resumes")?;
        progress.clear();
        let next_steps = commands::next_steps(&plan, &request.release, &values)?;
        self.output.print(
            &Outcome {
                applied: true,
                changed,
                plan,
                backup,
                next_steps,
            },
            text,
        )?;
        Ok(ExitCode::SUCCESS)
    }

    fn request(&self) -> Request {
        let mut repositories = self.repositories.clone();
        repositories.sort();
        repositories.dedup();
        Request {
            registry: self.registry.clone(),
            subscription: self.subscription.clone(),
            route: match (&self.service_principal, &self.kubelet_identity) {
                (Some(file), _) => Route::ServicePrincipal(file.clone().unwrap_or_default()),
                (None, Some(cluster)) => Route::Kubelet(cluster.clone()),
                (None, None) => Route::Federated(Federation {
                    team: self.team.clone(),
                    identity_name: self.identity_name.clone(),
                    resource_group: self.resource_group.clone(),
                    issuer: self.issuer.clone(),
                    skip_issuer_check: self.skip_issuer_check,
                }),
            },
            repositories,
            release: Release {
                name: self.release.clone(),
                namespace: self.namespace.clone(),
                chart: self.chart.clone(),
                image: self.image.clone(),
                cluster: self.kube.target(),
            },
        }
    }
}

fn warn(plan: &Plan) {
    for warning in &plan.warnings {
        eprintln!("{} {warning}", style("warning:").yellow().for_stderr());
    }
}

/// Everything but the commands is a comment, so the whole can be pasted into a shell.
fn text(outcome: &Outcome) -> String {
    let mut parts = vec![
        match (outcome.plan.changes_azure(), outcome.changed) {
            (true, _) => {
                "# Done. Azure can take ten minutes to honour a new role, and pullkey keeps trying."
            }
            (false, true) => "# Done.",
            (false, false) => "# Nothing needed changing.",
        }
        .to_owned(),
    ];
    if let Some(backup) = &outcome.backup {
        let backup = backup.display().to_string();
        parts.push(format!(
            "# Comments or layout could not all be kept, so the old values are in {backup:?}."
        ));
    }
    let steps = outcome.next_steps.iter();
    parts.extend(steps.map(|step| {
        format!(
            "{}\n{}",
            style(format!("# {}", step.purpose)).dim(),
            step.command
        )
    }));
    parts.join("\n\n")
}

/// A spinner on a terminal, and plain lines in a log.
#[derive(Default)]
struct Progress(parking_lot::Mutex<Option<ProgressBar>>);

impl Progress {
    fn show(&self, message: &str) {
        let mut spinner = self.0.lock();
        let spinner = spinner.get_or_insert_with(report::spinner);
        if spinner.is_hidden() {
            eprintln!("{message}");
        } else {
            spinner.set_message(message.to_owned());
        }
    }

    fn clear(&self) {
        self.0.lock().take();
    }
}

fn release(text: &str) -> Result<String, &'static str> {
    let rule = "use up to 53 lower-case letters, digits and `-`";
    checked(text, text.len() <= 53 && syntax::is_dns_label(text), rule)
}

fn repository(text: &str) -> Result<String, String> {
    pattern::check(text).map_err(|why| format!("it {why}"))?;
    Ok(text.into())
}

fn resource_group(text: &str) -> Result<String, &'static str> {
    let rule = "use letters, digits, `-`, `_`, `.` and parentheses";
    checked(text, arm::is_name(text), rule)
}

fn identity_name(text: &str) -> Result<String, &'static str> {
    let is_valid = (3..=128).contains(&text.len())
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    let rule = "use 3 to 128 letters, digits, `-` and `_`, and start with a letter or digit";
    checked(text, is_valid, rule)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::released::assert_json_keys;

    #[test]
    fn the_json_keeps_its_released_keys() {
        let outcome = |plan| {
            let next_steps = vec![commands::Step {
                purpose: "",
                command: String::new(),
            }];
            json!(Outcome {
                applied: true,
                changed: true,
                plan,
                backup: None,
                next_steps
            })
        };
        let mut reports = Vec::from(Plan::examples().map(outcome));
        reports.push(json!(Offer {
            command: String::new()
        }));
        assert_json_keys("setup", &reports);
    }
}
