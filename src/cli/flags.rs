//! Flags that several commands share.

use std::path::PathBuf;

use anyhow::{Context, anyhow};

use crate::{
    config::{
        Environment, Settings, syntax, text, {self},
    },
    k8s::{
        api,
        certificate::{Certificate, read_certificates},
        connect, kubeconfig,
    },
    tools::{
        finding::{Finding, Status},
        install::helm::{self, Release},
        shell::Target,
        values_file::ImageName,
    },
};

#[derive(clap::Args)]
pub struct ConfigFlags {
    /// The configuration file
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// A registry's login server, used with the default identity; may be repeated
    #[arg(long = "registry", value_name = "HOST")]
    pub registries: Vec<String>,
}

impl ConfigFlags {
    /// That of the file, if there is one.
    pub fn text(&self) -> Result<String, text::Error> {
        self.config.as_deref().map_or(Ok(String::new()), text::read)
    }

    pub fn load(&self, env: &Environment) -> Result<Settings, config::Error> {
        Settings::load(self.config.as_deref(), &self.registries, env)
    }
}

#[derive(clap::Args)]
pub struct ExtraCaFlag {
    /// More CAs to trust, in PEM
    #[arg(
        long,
        value_name = "FILE",
        env = "PULLKEY_EXTRA_CA",
        hide_env_values = true
    )]
    extra_ca: Option<PathBuf>,
}

impl ExtraCaFlag {
    pub fn read(&self) -> anyhow::Result<Vec<Certificate>> {
        let roots = self
            .extra_ca
            .as_deref()
            .map_or(Ok(Vec::new()), read_certificates);
        roots.map_err(|why| anyhow!("--extra-ca: {why}"))
    }
}

#[derive(clap::Args)]
pub struct KubeFlags {
    /// The kubeconfig file [default: as kubectl, or the pod's own ServiceAccount]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// Act as this user or ServiceAccount, as with kubectl
    #[arg(long = "as", value_name = "USER")]
    as_user: Option<String>,
    /// A group of that user; may be repeated
    #[arg(long = "as-group", value_name = "GROUP", requires = "as_user")]
    as_groups: Vec<String>,
}

impl KubeFlags {
    /// A client that has been answered once, so that no cluster is one error and not many.
    pub async fn connect(&self) -> anyhow::Result<kube::Client> {
        let config = self.load()?;
        let address = config.cluster_url.clone();
        let provider = config.auth_info.auth_provider.as_ref();
        let uses_oidc = provider.is_some_and(|provider| provider.name == "oidc");
        let client = connect::client(config, &[])?;
        api::call(client.list_core_api_versions())
            .await
            .map_err(|error| match error.code() {
                // kube could renew it, but would use up a refresh token without saving the next.
                Some(401) if uses_oidc => anyhow::anyhow!(
                    "it refuses the kubeconfig's OIDC token, which may have expired; \
                     `kubectl auth whoami` renews it"
                ),
                _ => error.into(),
            })
            .with_context(|| format!("cannot use the cluster at {address}"))?;
        Ok(client)
    }

    /// For printed commands, so that they reach the same cluster.
    pub fn target(&self) -> Target {
        Target {
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.clone(),
            as_user: self.as_user.clone(),
            as_groups: self.as_groups.clone(),
        }
    }

    pub fn load(&self) -> anyhow::Result<kube::Config> {
        let mut config = kubeconfig::config(self.kubeconfig.as_deref(), self.context.as_deref())?;
        if self.as_user.is_some() {
            config.auth_info.impersonate.clone_from(&self.as_user);
            config.auth_info.impersonate_groups = Some(self.as_groups.clone());
        }
        Ok(config)
    }
}

#[derive(clap::Args)]
pub struct ReleaseFlags {
    /// The release's name
    #[arg(long, value_name = "NAME", default_value = helm::DEFAULT_NAME, value_parser = release_name)]
    release: String,
    /// The release's namespace
    #[arg(short, long, value_name = "NAME", default_value = helm::DEFAULT_NAMESPACE, value_parser = dns_label)]
    namespace: String,
}

impl ReleaseFlags {
    pub fn on(&self, cluster: Target) -> Release {
        Release {
            name: self.release.clone(),
            namespace: self.namespace.clone(),
            cluster,
        }
    }
}

#[derive(clap::Args)]
pub struct StrictFlag {
    /// Exit with 1 also for a warning, or for something that was not checked
    #[arg(long)]
    strict: bool,
}

impl StrictFlag {
    pub fn accepts(&self, findings: &[Finding]) -> bool {
        findings.iter().all(|finding| self.allows(finding.status))
    }

    pub fn allows(&self, status: Status) -> bool {
        status == Status::Ok || (status != Status::Failed && !self.strict)
    }
}

/// `text` if it `is_valid`, or else the `rule` that it breaks.
pub fn checked(text: &str, is_valid: bool, rule: &'static str) -> Result<String, &'static str> {
    is_valid.then(|| text.into()).ok_or(rule)
}

pub fn dns_label(text: &str) -> Result<String, &'static str> {
    let rule = "use up to 63 lower-case letters, digits and `-`";
    checked(text, syntax::is_dns_label(text), rule)
}

pub fn object_name(text: &str) -> Result<String, &'static str> {
    let rule = "use up to 253 lower-case letters, digits, `-` and `.`";
    checked(text, syntax::is_object_name(text), rule)
}

pub fn base_image(text: &str) -> Result<String, &'static str> {
    text.parse::<ImageName>().map(|_| text.into())
}

fn release_name(text: &str) -> Result<String, &'static str> {
    let rule = "use up to 53 lower-case letters, digits and `-`";
    checked(text, text.len() <= 53 && syntax::is_dns_label(text), rule)
}
