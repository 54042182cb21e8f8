//! pullkey's own image, built in the user's registry, and a token that can pull nothing else.
//!
//! The token's password never expires. It opens only an image of public source, and its expiry
//! would stop pullkey for every team.

mod apply;
mod build;
mod plan;
mod removal;
mod source;

use anyhow::Result;
use serde::Serialize;

pub use self::{
    removal::ImageRemains,
    source::{Candidates, ImageSource, self_built_in},
};
use super::namespace::ReleaseNamespace;
use crate::{
    azure::arm::{AzureLogin, Registry, RegistryName, name_digest},
    config::Host,
    tools::{
        step::{Action, Step},
        values_file::{Bootstrap, ImageName, ImageSettings},
    },
};

pub const REPOSITORY: &str = "pullkey";
const TOKEN_PREFIX: &str = "pullkey-image-";

pub struct OwnImageTools<'a> {
    pub azure: &'a AzureLogin,
    pub namespace: ReleaseNamespace<'a>,
    /// Spares the search, if it is the image's.
    pub known_registry: Option<&'a Registry>,
    pub base_image: Option<&'a str>,
    pub progress: &'a dyn Fn(&str),
}

/// The field names are part of `setup`'s JSON output.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OwnImage {
    #[serde(skip)]
    server: Host,
    /// `None` if nothing is missing, so that Azure has not been asked.
    #[serde(skip)]
    registry: Option<Registry>,
    tag: String,
    architecture: String,
    image_action: Action,
    token: String,
    token_action: Action,
    /// In pullkey's namespace. It holds the token's password.
    secret: String,
    password_action: Action,
    /// Set if the stored password still works, and has to until the new one is stored.
    #[serde(skip)]
    spare_slot: Option<&'static str>,
}

/// Each installation has a token of its own, since a password cannot be read back to be shared.
pub fn token_name(cluster_id: &str, namespace: &str, installation: &str) -> String {
    format!(
        "{TOKEN_PREFIX}{}",
        name_digest(&[cluster_id, namespace, installation])
    )
}

impl OwnImageTools<'_> {
    async fn registry(&self, server: &Host) -> Result<Registry> {
        if let Some(known) = self
            .known_registry
            .filter(|known| known.login_server == *server)
        {
            return Ok(known.clone());
        }
        let arm = self.azure.arm().await?;
        let name = RegistryName::Server(server.clone());
        arm.find_registry(&arm.subscriptions().await?, &name).await
    }

    async fn token_name(&self, installation: &str) -> Result<String> {
        let cluster_id = self.namespace.cluster_id().await?;
        Ok(token_name(&cluster_id, self.namespace.name, installation))
    }
}

impl OwnImage {
    pub fn settings(&self) -> ImageSettings {
        ImageSettings {
            name: ImageName {
                repository: format!("{}/{REPOSITORY}", self.server),
                tag: Some(self.tag.clone()),
                digest: None,
            },
            bootstrap: Some(Bootstrap {
                secret: self.secret.clone(),
                architecture: self.architecture.clone(),
            }),
        }
    }

    pub fn steps(&self) -> [Step; 3] {
        let mut password = self
            .password_action
            .on("token password", format!("in Secret {}", self.secret));
        if self.password_action == Action::Change {
            let fault = self.spare_slot.map_or("is refused", |_| "expires");
            password = password.with(format!("the present one {fault}, and the new one lasts"));
        }
        let image = self.image_action.on("image", self.reference());
        let token = format!("{} in Azure, which can pull only {REPOSITORY}", self.token);
        [
            image.with("built by Azure in the registry, from this program's own source"),
            self.token_action.on("registry token", token),
            password,
        ]
    }

    fn reference(&self) -> String {
        format!("{}/{REPOSITORY}:{}", self.server, self.tag)
    }
}

#[cfg(test)]
impl OwnImage {
    pub fn example() -> Self {
        Self {
            server: "a.azurecr.io".parse().unwrap(),
            registry: None,
            tag: String::new(),
            architecture: String::new(),
            image_action: Action::Keep,
            token: String::new(),
            token_action: Action::Keep,
            secret: String::new(),
            password_action: Action::Keep,
            spare_slot: None,
        }
    }
}
