//! Reading a pull Secret.

use std::fmt;

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::Value;

use crate::azure::claims_of;

/// A docker-config Secret as it was read. `Debug` leaves the tokens out.
#[derive(Clone)]
pub struct PullSecret {
    pub object: Secret,
    /// The parsed `.dockerconfigjson`, for [`crate::Command::docker_config`].
    pub config: Value,
}

impl PullSecret {
    pub fn parse(object: Secret) -> Result<Self> {
        let data = object
            .data
            .as_ref()
            .and_then(|data| data.get(".dockerconfigjson"));
        let config =
            serde_json::from_slice(&data.context("the Secret has no .dockerconfigjson")?.0)?;
        Ok(Self { object, config })
    }

    /// In alphabetical order.
    pub fn hosts(&self) -> Vec<&str> {
        self.config["auths"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(host, _)| host.as_str())
            .collect()
    }

    pub fn password(&self, host: &str) -> Result<&str> {
        self.config["auths"][host]["password"]
            .as_str()
            .with_context(|| format!("no entry for {host} in {self:?}"))
    }

    /// The repositories of the token that Flux would take for `HOST/REPOSITORY`: that of the longest key.
    pub fn scope_for(&self, repository: &str) -> Vec<String> {
        let key = self
            .hosts()
            .into_iter()
            .rfind(|key| repository.starts_with(key));
        let claims = key
            .and_then(|key| claims_of(self.password(key).ok()?).ok())
            .unwrap_or_default();
        let access = claims["access"].as_array().into_iter().flatten();
        access
            .filter_map(|scope| Some(scope["name"].as_str()?.into()))
            .collect()
    }

    /// Whether that token is for the repository.
    pub fn covers(&self, host: &str, name: &str) -> bool {
        self.scope_for(&format!("{host}/{name}"))
            .iter()
            .any(|covered| covered == name)
    }

    /// The client id of the identity whose token the entry for `host` is.
    pub fn client_id(&self, host: &str) -> Option<String> {
        let claims = claims_of(self.password(host).ok()?).ok()?;
        Some(claims["appid"].as_str()?.to_owned())
    }

    pub fn uid(&self) -> &str {
        self.object.metadata.uid.as_deref().unwrap_or_default()
    }

    /// The `resourceVersion`, which changes with every write.
    pub fn version(&self) -> &str {
        self.object
            .metadata
            .resource_version
            .as_deref()
            .unwrap_or_default()
    }

    pub fn expires_at(&self) -> Result<Timestamp> {
        Ok(self
            .object
            .annotations()
            .get("pullkey/expires-at")
            .context("the Secret has no expiry")?
            .parse()?)
    }
}

impl fmt::Debug for PullSecret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("PullSecret")
            .field("version", &self.version())
            .field("hosts", &self.hosts())
            .field("labels", self.object.labels())
            .field("annotations", self.object.annotations())
            .finish_non_exhaustive()
    }
}
