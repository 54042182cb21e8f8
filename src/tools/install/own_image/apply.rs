//! Makes the token, its password and the image, as far as the plan found them missing.

use std::time::Duration;

use anyhow::{Result, bail};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::api::ObjectMeta;
use secrecy::ExposeSecret;
use tokio::time::{Instant, sleep};

use super::{OwnImage, OwnImageTools, REPOSITORY, build};
use crate::{
    azure::arm::Registry,
    rules::secret::{DOCKER_CONFIG_KEY, DOCKER_CONFIG_TYPE, docker_config},
    tools::{
        cluster::image_password::{ImagePassword, Lookup},
        step::Action,
    },
};

/// ACR takes a minute to honour a password that replaces another, and a geo-replica can lag as long behind a push.
const SETTLING: Duration = Duration::from_mins(2);
const POLL: Duration = Duration::from_secs(2);

impl OwnImageTools<'_> {
    /// The token comes first: with it, this can see whether the image is there, whatever roles the user has.
    pub async fn carry_out(&self, own: &OwnImage) -> Result<()> {
        let Some(registry) = &own.registry else {
            return Ok(());
        };
        let arm = self.azure.arm().await?;
        if own.token_action != Action::Keep {
            (self.progress)("Creating the token for pullkey's image");
            arm.create_token(&registry.id, &own.token, REPOSITORY)
                .await?;
        }
        let stored = self.namespace.own_secret(&own.secret).await?;
        let password = match stored.and_then(|secret| ImagePassword::read(&secret, &own.server)) {
            Some(password) if own.password_action == Action::Keep => password,
            _ => self.replace_password(own, registry).await?,
        };
        let waiting = "Waiting for the new password to work";
        match self
            .wait_while(Lookup::PasswordRefused, waiting, own, &password)
            .await
        {
            Lookup::PasswordRefused => bail!(
                "{} refuses the token {}. See whether it is disabled.",
                own.server,
                own.token
            ),
            Lookup::Present => return Ok(()),
            Lookup::Unknown if own.image_action == Action::Keep => return Ok(()),
            Lookup::Missing | Lookup::Unknown => {}
        }

        (self.progress)("Building pullkey's image in the registry, which takes some minutes");
        let mut built = build::run(registry, own, self.base_image, self.progress).await;
        // `az` also ends well when it merely stops following a build.
        let waiting = "Waiting for the new image to show in the registry";
        if built.is_ok()
            && self
                .wait_while(Lookup::Missing, waiting, own, &password)
                .await
                == Lookup::Missing
        {
            built = Err("The build has not pushed the image.".into());
        }
        built.map_err(|why| build::another_way(registry, own, self.base_image, &why).into())
    }

    async fn replace_password(&self, own: &OwnImage, registry: &Registry) -> Result<ImagePassword> {
        (self.progress)("Giving the token a password");
        let arm = self.azure.arm().await?;
        let password = arm
            .generate_password(&registry.id, &own.token, own.spare_slot)
            .await?;
        let config = docker_config::of_login(&own.server, &own.token, password.expose_secret());
        let secret = Secret {
            metadata: ObjectMeta {
                name: Some(own.secret.clone()),
                ..ObjectMeta::default()
            },
            type_: Some(DOCKER_CONFIG_TYPE.into()),
            data: Some([(DOCKER_CONFIG_KEY.into(), ByteString(config.into()))].into()),
            ..Secret::default()
        };
        self.namespace.store(secret).await?;
        Ok(ImagePassword {
            server: own.server.clone(),
            username: own.token.clone(),
            password,
        })
    }

    /// Asks for the image until the answer is another than `passing`, or time is up.
    async fn wait_while(
        &self,
        passing: Lookup,
        message: &str,
        own: &OwnImage,
        password: &ImagePassword,
    ) -> Lookup {
        let start = Instant::now();
        loop {
            let lookup = password
                .look_up(&self.azure.http, REPOSITORY, &own.tag)
                .await;
            if lookup != passing || start.elapsed() > SETTLING {
                return lookup;
            }
            (self.progress)(message);
            sleep(POLL).await;
        }
    }
}
