//! pullkey's own image, built in the user's registry, and a token that can pull nothing else.
//!
//! pullkey cannot supply that credential: once it had expired, pullkey could not start to renew it.

mod build;

use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::ResourceExt;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::{Instant, sleep};

use super::{
    Request,
    cluster::Home,
    names,
    plan::{Action, OwnImage},
};
use crate::{
    azure::{
        Http,
        arm::{Arm, Registry, Slot},
        registry::Repository,
    },
    config::Host,
    rules::{
        secret,
        secret::{DOCKER_CONFIG_KEY, DOCKER_CONFIG_TYPE, docker_config},
        time::{later, whole_seconds},
    },
    tools::{
        cluster::image_password,
        install::{embedded, embedded::REPOSITORY, helm::ImageName},
        values_file::Values,
    },
};

const LIFE: Duration = Duration::from_hours(365 * 24);
const SLOT: &str = "pullkey/password-slot";
/// ACR takes a minute to honour a password that replaces another.
const SETTLING: Duration = Duration::from_mins(2);

pub struct Builder<'a> {
    pub http: &'a Http,
    pub arm: &'a Arm<'a>,
    pub home: &'a Home<'a>,
    pub registry: &'a Registry,
}

/// What the cluster has of the token.
pub struct Stored {
    pub password: SecretString,
    pub slot: Slot,
    pub expires_at: Timestamp,
}

impl Stored {
    /// `None` if the Secret is damaged, or is for another registry or token.
    pub fn read(secret: &Secret, server: &Host, token: &str) -> Option<Self> {
        let auths = secret::auths(secret)?;
        let (username, password) = auths.login(server, "")?;
        (username == token).then_some(Self {
            password: password.into(),
            slot: secret.annotations().get(SLOT)?.parse().ok()?,
            expires_at: image_password::expiry(secret)?,
        })
    }
}

/// What the registry says to that password.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Seen {
    Present,
    Missing,
    Refused,
    /// As behind a firewall.
    Unknown,
}

impl Builder<'_> {
    /// `None` if the user has an image of their own, by the flag or in the values.
    pub async fn plan(&self, request: &Request, values: &Values) -> Result<Option<OwnImage>> {
        let (repository, named_tag) = (values.text("/image/repository"), values.text("/image/tag"));
        let is_ours = repository
            == Some(&ImageName::own(&self.registry.login_server, "").repository)
            && named_tag.is_some_and(embedded::is_own_tag);
        if request.release.image.is_some() || (repository.is_some() && !is_ours) {
            return Ok(None);
        }
        let offered = match values.text("/nodeSelector/kubernetes.io~1arch") {
            Some(chosen) => vec![chosen.into()],
            None => self.home.architectures().await?,
        };
        let architecture = embedded::architecture(&offered)
            .context("found no Linux node with amd64 or arm64 to build for")?;
        let (installation, tag) = (
            values.installation(&request.release.name),
            embedded::tag(architecture),
        );
        let token = names::image_token(
            &self.home.cluster_id().await?,
            self.home.namespace,
            &installation,
        );
        let secret = image_password::secret_name(&installation);
        self.home.ensure_free(&secret).await?;
        let has_token = self.arm.tokens(&self.registry.id).await?.contains(&token);
        let stored = self.stored(&secret, &token).await?.filter(|_| has_token);
        let seen = match &stored {
            Some(stored) => self.look(&token, &stored.password, &tag).await,
            None => Seen::Unknown,
        };
        let is_built = seen == Seen::Present
            || (seen != Seen::Missing && has_token && named_tag == Some(&tag));
        let keep_if = |is_there| {
            if is_there {
                Action::Keep
            } else {
                Action::Create
            }
        };
        Ok(Some(OwnImage {
            architecture: architecture.into(),
            image_action: keep_if(is_built),
            token_action: keep_if(has_token),
            password_action: match stored {
                Some(stored)
                    if seen == Seen::Refused
                        || stored.expires_at < later(Timestamp::now(), LIFE / 12) =>
                {
                    Action::Change
                }
                stored => keep_if(stored.is_some()),
            },
            tag,
            token,
            secret,
        }))
    }

    /// The token comes first: with it, this can see whether the image is there, whatever roles the user has.
    pub async fn carry_out(
        &self,
        own: &OwnImage,
        base: Option<&str>,
        progress: &dyn Fn(&str),
    ) -> Result<()> {
        if own.token_action != Action::Keep {
            progress("Creating the token for pullkey's image");
            self.arm
                .create_token(&self.registry.id, &own.token, REPOSITORY)
                .await?;
        }
        let password = match (
            self.stored(&own.secret, &own.token).await?,
            own.password_action,
        ) {
            (Some(stored), Action::Keep) => stored.password,
            (stored, _) => {
                progress("Giving the token a password");
                self.replace_password(own, stored.map(|stored| stored.slot))
                    .await?
            }
        };
        let (look, start) = (
            || self.look(&own.token, &password, &own.tag),
            Instant::now(),
        );
        loop {
            match look().await {
                Seen::Present => return Ok(()),
                Seen::Unknown if own.image_action == Action::Keep => return Ok(()),
                Seen::Missing | Seen::Unknown => break,
                Seen::Refused if start.elapsed() > SETTLING => {
                    bail!(
                        "{} refuses the token {}. See whether it is disabled.",
                        self.registry.login_server,
                        own.token
                    )
                }
                Seen::Refused => progress("Waiting for the new password to work"),
            }
            sleep(Duration::from_secs(3)).await;
        }
        progress("Building pullkey's image in the registry, which takes some minutes");
        let why = match build::run(self.registry, own, base, progress).await {
            // `az` also ends well when it merely stops following a build.
            Ok(()) if look().await == Seen::Missing => "The build has not pushed the image.".into(),
            Ok(()) => return Ok(()),
            Err(why) => why,
        };
        Err(build::another_way(self.registry, own, base, &why).into())
    }

    /// The password that the cluster has keeps working until the new one is stored.
    async fn replace_password(&self, own: &OwnImage, in_use: Option<Slot>) -> Result<SecretString> {
        let slot = if in_use == Some(Slot::Password1) {
            Slot::Password2
        } else {
            Slot::Password1
        };
        let expires_at = whole_seconds(later(Timestamp::now(), LIFE));
        let password = self
            .arm
            .generate_password(&self.registry.id, &own.token, slot, expires_at)
            .await?;
        let config = docker_config::of_login(
            &self.registry.login_server,
            &own.token,
            password.expose_secret(),
        );
        let mut secret = Secret {
            type_: Some(DOCKER_CONFIG_TYPE.into()),
            data: Some([(DOCKER_CONFIG_KEY.into(), ByteString(config.into()))].into()),
            ..Secret::default()
        };
        let notes = [
            (SLOT, <&str>::from(slot).into()),
            ("pullkey/password-expires-at", expires_at.to_string()),
        ];
        secret
            .annotations_mut()
            .extend(notes.map(|(key, value)| (key.into(), value)));
        self.home.store(&own.secret, secret).await?;
        Ok(password)
    }

    async fn stored(&self, name: &str, token: &str) -> Result<Option<Stored>> {
        let secret = self.home.secret(name).await?;
        Ok(secret.and_then(|live| Stored::read(&live, &self.registry.login_server, token)))
    }

    async fn look(&self, token: &str, password: &SecretString, tag: &str) -> Seen {
        let opened = Repository::open_as(
            self.http,
            &self.registry.login_server,
            REPOSITORY,
            (token, password),
            "pull",
        );
        match async { opened.await?.manifest(tag).await }.await {
            Ok(_) => Seen::Present,
            Err(problem) if problem.has_status(404) => Seen::Missing,
            Err(problem) if problem.has_status(401) => Seen::Refused,
            Err(_) => Seen::Unknown,
        }
    }
}
