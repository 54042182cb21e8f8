//! `pullkey setup`

mod apply;
mod remove;

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::Context;
use clap::{ArgGroup, ValueEnum};

use super::{
    consent::Consent,
    flags::{KubeFlags, ReleaseFlags, base_image, checked, dns_label},
    report::{OutputFlag, Progress},
};
use crate::{
    azure::{
        Http,
        arm::{self, AzureLogin, REQUEST_DEADLINE, RegistryName},
    },
    config::{pattern, syntax},
    tools::{
        install::{InstallOptions, Installer},
        setup::{
            Discovery, Federation, IdentityChoice, Setup, SetupMode, SetupRequest, remove::Remover,
            service_principal,
        },
        values_file::{ImageName, ValuesFile},
    },
};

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

    /// Then run `pullkey install`, and wait for the role to work
    #[arg(long, conflicts_with = "emit")]
    install: bool,
    /// Uninstall pullkey, or take this registry out of it, and undo what the same flags made in Azure
    #[arg(long, conflicts_with_all = ["emit", "install", "repositories"])]
    remove: bool,
    /// With --remove, for a cluster that no longer exists: undo Azure and the values alone
    #[arg(long, requires = "remove")]
    without_cluster: bool,
    #[command(flatten)]
    consent: Consent,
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
    /// The managed identity to make or use [default: the cluster's own, found by its issuer]
    #[arg(long, value_name = "NAME", value_parser = identity_name, help_heading = "Identity")]
    identity_name: Option<String>,
    /// The managed identity's resource group [default: the registry's]
    #[arg(long, value_name = "NAME", value_parser = resource_group, help_heading = "Identity")]
    resource_group: Option<String>,
    /// The region of a new managed identity [default: the registry's]
    #[arg(long, value_name = "REGION", value_parser = location, help_heading = "Identity")]
    location: Option<String>,
    /// A name for the cluster, to put into the identity's name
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
    /// Print a `helm` command for this chart, in place of `pullkey install`
    #[arg(long, help_heading = "Helm")]
    chart: Option<String>,
    /// pullkey's own image [default: as in the values file]
    #[arg(long, value_name = "REF", help_heading = "Helm")]
    image: Option<ImageName>,
    /// The image to build in, such as a mirror of the Dockerfile's
    #[arg(long, value_name = "REF", value_parser = base_image, requires = "install", conflicts_with = "image", help_heading = "Helm")]
    base_image: Option<String>,
    #[command(flatten, next_help_heading = "Helm")]
    release: ReleaseFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Tool {
    Az,
    Terraform,
}

#[derive(serde::Serialize)]
struct PrincipalOffer {
    command: String,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let (request, file) = (self.request(), ValuesFile::read(&self.values)?);
        let (http, progress) = (Http::new(&[], REQUEST_DEADLINE)?, Progress::default());
        let show = progress.listener();
        show("Looking at Azure and the cluster");
        let azure = AzureLogin::new(
            http.clone(),
            self.tenant.clone(),
            self.timeout,
            show.clone(),
        );
        let arm = azure.arm().await?;
        let discovery = Discovery::begin(&http, arm, &request).await?;
        let registry = discovery.registry.clone();
        if self.service_principal == Some(None) {
            progress.clear();
            let command = service_principal::create_command(&registry);
            self.output.print(&PrincipalOffer { command }, |_| {
                service_principal::offer(&registry)
            })?;
            return Ok(ExitCode::SUCCESS);
        }
        let client = match request.mode {
            SetupMode::Install => Some(self.kube.connect().await?),
            SetupMode::Remove if !self.without_cluster => {
                let advice =
                    "nothing was removed (if the cluster no longer exists, pass --without-cluster)";
                Some(self.kube.connect().await.context(advice)?)
            }
            _ => None,
        };
        let observed = discovery.finish(self.kube.load(), &file.values).await?;
        let options = InstallOptions {
            // A removal keeps the image of a release that stays.
            image: self.image.clone().filter(|_| !self.remove),
            base_image: self.base_image.clone(),
            timeout: self.timeout,
        };
        let installer = client.as_ref().map(|client| Installer {
            client,
            release: &request.release,
            azure: &azure,
            options: &options,
            registry: Some(&registry),
            progress: &*show,
        });
        let (request, installer) = (&request, installer.as_ref());
        if self.remove {
            let remover = Remover {
                request,
                arm,
                installer,
                file: &file,
                progress: &*show,
            };
            Box::pin(self.undo(&remover, &observed, &progress)).await
        } else {
            let setup = Setup {
                request,
                arm,
                installer,
                progress: &*show,
            };
            Box::pin(self.grant(&setup, observed, file, &progress)).await
        }
    }

    fn request(&self) -> SetupRequest {
        let mut repositories = self.repositories.clone();
        repositories.sort();
        repositories.dedup();
        SetupRequest {
            registry: self.registry.clone(),
            subscription: self.subscription.clone(),
            identity: match (&self.service_principal, &self.kubelet_identity) {
                (Some(file), _) => {
                    IdentityChoice::ServicePrincipal(file.clone().unwrap_or_default())
                }
                (None, Some(cluster)) => IdentityChoice::Kubelet(cluster.clone()),
                (None, None) => IdentityChoice::Federated(Federation {
                    team: self.team.clone(),
                    identity_name: self.identity_name.clone(),
                    cluster_name: self.cluster_name.clone(),
                    resource_group: self.resource_group.clone(),
                    issuer: self.issuer.clone(),
                    skip_issuer_check: self.skip_issuer_check || self.remove,
                }),
            },
            repositories,
            release: self.release.on(self.kube.target()),
            image: self.image.clone(),
            location: self.location.clone(),
            mode: match self.emit {
                Some(_) => SetupMode::Emit,
                None if self.install => SetupMode::Install,
                None if self.remove => SetupMode::Remove,
                None => SetupMode::Grant,
            },
        }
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
