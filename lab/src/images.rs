//! Filling registries.

use std::{env, path::Path};

use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use serde_json::{Value, json};

use crate::{
    StandIn,
    azure::{Registry, TOKEN_USER},
    crane,
};

/// A docker config with one login.
pub fn docker_config(host: &str, user: &str, password: &str) -> Value {
    let auth = BASE64.encode(format!("{user}:{password}"));
    json!({"auths": {host: {"username": user, "password": password, "auth": auth}}})
}

impl Registry {
    /// A docker config that may push anything, for [`crate::Command::docker_config`].
    pub fn owner_config(&self) -> Result<Value> {
        Ok(docker_config(
            &self.host,
            TOKEN_USER,
            &self.owner_password()?,
        ))
    }
}

impl StandIn {
    /// Pushes a busybox that sleeps as `name`, such as `shop/api:1`, and returns its full reference.
    pub async fn push(&self, registry: &Registry, name: &str) -> Result<String> {
        push_archive(&self.directory.join("busybox.tar"), registry, name).await
    }
}

impl Registry {
    /// Pushes the lab's own image of pullkey as `pullkey:TAG`, as if the registry had built it.
    pub async fn push_pullkey(&self, tag: &str) -> Result<String> {
        push_archive(
            env::var("LAB_IMAGE")?.as_ref(),
            self,
            &format!("pullkey:{tag}"),
        )
        .await
    }
}

pub async fn push_archive(archive: &Path, registry: &Registry, name: &str) -> Result<String> {
    let image = format!("{}/{name}", registry.host);
    let push = crane(&["push"]).arg(archive).arg(&image);
    push.docker_config(&registry.owner_config()?).run().await?;
    Ok(image)
}
