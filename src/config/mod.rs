//! What users write, and the validated settings that it becomes.
//!
//! Parsing touches neither Azure nor the credential files, so a workstation can read an
//! installation's configuration out of its ConfigMap.

pub mod cloud;
pub mod credentials;
mod entries;
mod file;
mod grant;
mod host;
mod identity;
pub mod pattern;
pub mod proxy;
mod recipients;
pub mod syntax;
#[cfg(test)]
mod tests;
pub mod text;
mod validate;
pub mod values;
pub mod yaml;

use std::{collections::BTreeMap, fmt, path::Path, sync::Arc, time::Duration};

use kube::core::Selector;
use serde::Deserialize;

pub use self::{
    cloud::Cloud,
    grant::{Acr, Effect, Grant, IdentitySource, Registry, RegistryIdentity, Rights},
    host::{DOCKER_HUB, Host, unaliased},
    identity::{
        DEFAULT_IDENTITY, Environment, FEDERATION_AUDIENCE, Identity, METADATA_ENDPOINT, ManagedId,
        Principal, Proof, Static,
    },
    recipients::{Recipients, opt_in_selector},
};

/// The Secret's name unless `secretName` says otherwise.
pub const DEFAULT_SECRET_NAME: &str = "acr-pull";
/// The configuration file's key in an installation's ConfigMap.
pub const CONFIG_KEY: &str = "config.yaml";
/// The label or annotation that opts a namespace in, or anything out.
pub const INJECT: &str = "pullkey/inject";
/// The label that Kubernetes sets to a namespace's name.
pub const NAME_LABEL: &str = "kubernetes.io/metadata.name";
/// The label that marks what pullkey wrote.
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
/// The label by which Argo CD finds its credentials.
pub const ARGOCD_SECRET_TYPE: &str = "argocd.argoproj.io/secret-type";

/// A configuration that has passed every check.
#[derive(Debug)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "each is a setting of its own"
)]
pub struct Settings {
    /// In the order written: for each server, the first entry that matches a namespace decides.
    pub registries: Vec<Registry>,
    /// Every distinct login of `registries` and `argocd`.
    pub registry_identities: Vec<Arc<RegistryIdentity>>,
    /// Every distinct grant of theirs, as written.
    pub grants: Vec<Arc<Grant>>,
    pub renew_every: Duration,
    pub secret_name: String,
    pub namespace_selector: Selector,
    pub inject_service_accounts: bool,
    pub adopt_existing: bool,
    pub repair_pods: bool,
    pub guard_cached_images: bool,
    pub secret_metadata: SecretMetadata,
    pub argocd: Option<ArgoCd>,
}

/// Labels and annotations to add to every Secret that holds a registry credential.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SecretMetadata {
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

/// Credentials to keep in Argo CD's namespace.
#[derive(Debug)]
pub struct ArgoCd {
    pub namespace: String,
    /// Whether a Helm repository may be a registry's bare host.
    pub bare_host: bool,
    pub registries: Vec<Arc<Grant>>,
}

impl ArgoCd {
    /// What stands for it in a list of namespaces. Its credentials serve every project.
    pub fn holder(&self) -> String {
        format!("argocd:{}", self.namespace)
    }
}

impl Settings {
    /// Reads `file`, if there is one, and grants `servers` to every opted-in namespace.
    pub fn load(file: Option<&Path>, servers: &[String], env: &Environment) -> Result<Self, Error> {
        let Some(path) = file else {
            return Self::parse("", servers, env);
        };
        let yaml = text::read(path).map_err(|error| Error::new("--config", error))?;
        Self::parse(&yaml, servers, env).map_err(|error| Error {
            key: format!("{}: {}", path.display(), error.key),
            ..error
        })
    }

    /// Whether some entry of `registries` has a prefix, so that a Secret's names depend on the pods.
    pub fn has_prefix(&self) -> bool {
        let mut patterns = self
            .registries
            .iter()
            .flat_map(|entry| entry.effect.patterns());
        patterns.any(|one| pattern::prefix(one).is_some())
    }

    /// Like [`Settings::load`], from the file's text.
    pub fn parse(yaml: &str, servers: &[String], env: &Environment) -> Result<Self, Error> {
        validate::settings(file::parse(file::tree(yaml)?)?, servers, env)?.with_any_registry()
    }

    /// A server with no registry would have nothing to do.
    fn with_any_registry(self) -> Result<Self, Error> {
        if self.registries.is_empty() && self.grants.is_empty() {
            let advice = "none is configured; list one, such as `- server: contoso.azurecr.io`. \
                          `check` and `serve` also take --registry";
            return Err(Error::new("registries", advice));
        }
        Ok(self)
    }
}

/// A mistake in the configuration: the key, then the problem and its fix.
#[derive(Debug, thiserror::Error)]
#[error("{key}: {advice}")]
pub struct Error {
    key: String,
    advice: String,
}

impl Error {
    pub fn new(key: impl fmt::Display, advice: impl fmt::Display) -> Self {
        Self {
            key: key.to_string(),
            advice: advice.to_string(),
        }
    }
}
