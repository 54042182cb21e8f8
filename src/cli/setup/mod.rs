//! `pullkey setup`

mod apply;
mod remove;

use std::{path::PathBuf, process::ExitCode, time::Duration};

use clap::{ArgGroup, ValueEnum};
use console::style;

use super::{
    flags::{KubeFlags, checked, dns_label, release_name},
    report::{OutputFlag, Progress},
};
use crate::{
    azure::{
        Http,
        arm::{
            ActiveCloud, Arm, {self},
        },
    },
    config::{pattern, syntax},
    rules::problem::{Kind, Problem},
    tools::{
        install::helm::{ImageName, Release},
        setup::{
            Discovery, Federation, Kubernetes, RegistryName, Request, Route, render::commands,
        },
        values_file::ValuesFile,
    },
};

const REQUEST_DEADLINE: Duration = Duration::from_mins(1);

/// Give pullkey an Azure identity that may pull from a registry, and install it or write its Helm values
///
/// Uses `az login` and the current kubeconfig. Prints a plan and asks before it changes anything.
/// A second run changes nothing, and an interrupted one resumes.
#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("existing").args(["service_principal", "kubelet_identity"])
        .conflicts_with_all(["team", "identity_name", "resource_group", "cluster_name", "location", "issuer", "skip_issuer_check"]),
    after_help = "\
Examples:
  pullkey setup --registry contoso --install
  pullkey setup --registry contoso --remove
  pullkey setup --registry contoso --image registry.example/pullkey:0.2.0
  pullkey setup --registry contoso --service-principal sp.json
  pullkey setup --registry contoso --kubelet-identity
  pullkey setup --registry contoso --repository '{labels.team}/*' --repository 'base/*'
  pullkey setup --registry contoso --team shop --repository shop/api --repository shop/web
  pullkey setup --registry contoso --emit terraform > main.tf"
)]
#[expect(clippy::struct_excessive_bools, reason = "they are flags")]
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

    /// Also install pullkey. Unless it is given an image, build one in the registry
    #[arg(long, conflicts_with = "emit")]
    install: bool,
    /// Undo what the same flags would make, and what --install made
    #[arg(long, conflicts_with_all = ["emit", "install", "repositories"])]
    remove: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Print the plan and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Change nothing, and print the plan for another tool
    #[arg(long, value_name = "TOOL", conflicts_with = "output")]
    emit: Option<Tool>,
    /// How long to retry each step while Azure replicates or throttles, and to wait for pullkey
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
    /// The region of a new managed identity [default: the registry's]
    #[arg(long, value_name = "REGION", value_parser = location, help_heading = "Identity")]
    location: Option<String>,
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
    #[arg(long, value_name = "NAME", default_value = "pullkey", value_parser = release_name, help_heading = "Helm")]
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
    /// The image to build in, such as a mirror of the Dockerfile's
    #[arg(long, value_name = "REF", value_parser = base_image, requires = "install", conflicts_with = "image", help_heading = "Helm")]
    base_image: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Tool {
    Az,
    Terraform,
}

/// What both making and removing work with.
struct Run<'a> {
    args: &'a Args,
    request: &'a Request,
    http: &'a Http,
    arm: &'a Arm<'a>,
    progress: &'a Progress,
}

#[derive(serde::Serialize)]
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
        let on_wait = |problem: &Problem| {
            if problem.has_status(429) {
                // An identity takes one write in a few seconds, so this is usual.
                progress.show("Retrying, since Azure asks for a pause");
            } else {
                progress.show(&format!("Retrying. {}", problem.message));
            }
        };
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
            config: self.kube.load(),
        };
        let observed = discovery.finish(kubernetes).await?;
        let run = Run {
            args: self,
            request: &request,
            http: &http,
            arm: &arm,
            progress: &progress,
        };
        if self.remove {
            Box::pin(run.remove(observed, &file)).await
        } else {
            Box::pin(run.make(observed, file)).await
        }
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
                    skip_issuer_check: self.skip_issuer_check || self.remove,
                }),
            },
            repositories,
            chart: self.chart.clone(),
            location: self.location.clone(),
            installs: self.install,
            release: Release {
                name: self.release.clone(),
                namespace: self.namespace.clone(),

                image: self.image.clone(),
                cluster: self.kube.target(),
            },
        }
    }
}

fn warn(warnings: &[String]) {
    for warning in warnings {
        eprintln!("{} {warning}", style("warning:").yellow().for_stderr());
    }
}

fn location(text: &str) -> Result<String, &'static str> {
    let name = text.replace(' ', "").to_ascii_lowercase();
    checked(
        &name,
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric()),
        "write a region's name, such as westeurope",
    )
}

fn base_image(text: &str) -> Result<String, &'static str> {
    text.parse::<ImageName>().map(|_| text.into())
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
