//! From values to a running pullkey, and back. This is the only code that changes the release.
//!
//! [`Installer::plan`] only reads, and finds every obstacle that can be known beforehand. Each step
//! of [`Installer::carry_out`] can be repeated, so the next run finishes an interrupted one.

mod argocd;
mod dry_run;
pub mod embedded;
pub mod helm;
pub mod namespace;
pub mod own_image;
pub mod rollout;
pub mod uninstall;

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use kube::{Client, ResourceExt};

use self::{
    argocd::SurplusSecret,
    helm::{Record, Release},
    namespace::ReleaseNamespace,
    own_image::{ImageSource, OwnImage, OwnImageTools},
    rollout::{RenderedRelease, Rollout},
};
use super::{
    step::{self, Action, Step},
    values_file::{ImageName, ImageSettings, Values},
};
use crate::azure::arm::{AzureLogin, Registry};

pub struct Installer<'a> {
    pub client: &'a Client,
    pub release: &'a Release,
    /// Used only if a self-built image, or the password for it, is missing.
    pub azure: &'a AzureLogin,
    pub options: &'a InstallOptions,
    /// The registry that `setup` has found, which is the first choice for a self-built image.
    pub registry: Option<&'a Registry>,
    /// Hears of each step as it begins.
    pub progress: &'a dyn Fn(&str),
}

#[derive(Debug, Default)]
pub struct InstallOptions {
    /// In place of that in the values.
    pub image: Option<ImageName>,
    /// The image to build in.
    pub base_image: Option<String>,
    /// How long to wait for the pods.
    pub timeout: Duration,
}

pub struct InstallPlan {
    pub own_image: Option<OwnImage>,
    /// Those to put beside the release.
    secrets: Vec<(Action, Secret)>,
    pub rollout: Rollout,
    pub warnings: Vec<String>,
}

impl InstallOptions {
    /// Finds what is wrong with the values, with no call to the cluster.
    pub async fn check(&self, release: &Release, text: String) -> Result<RenderedRelease> {
        // The chart needs some image, and which one it will be can depend on the cluster.
        let has_image =
            Values::parse(&text).is_ok_and(|values| values.text("/image/repository").is_some());
        let placeholder = (!has_image).then(|| ImageName {
            repository: own_image::REPOSITORY.into(),
            tag: None,
            digest: None,
        });
        let image = self.image.clone().or(placeholder).map(ImageSettings::from);
        RenderedRelease::new(release, text, image, None).await
    }
}

impl Installer<'_> {
    /// `secrets` are those that the values name, and that the caller wants stored.
    pub async fn plan(
        &self,
        rendered: RenderedRelease,
        secrets: Vec<Secret>,
    ) -> Result<InstallPlan> {
        let (release, namespace) = (self.release, self.namespace());
        let record = release.record().await?.filter(Record::is_installed);
        let installed = record.as_ref().map(|record| &record.values);
        let warnings = namespace
            .check_references(&rendered.values, installed, &secrets)
            .await?;

        let source = ImageSource::choose(&own_image::Candidates {
            flag: self.options.image.as_ref(),
            values: &rendered.values,
            installed,
            published: embedded::PUBLISHED_IMAGE,
            setups_registry: self.registry.map(|registry| &registry.login_server),
            settings: &rendered.policy.settings,
            installation: &rendered.location.name,
        })?;
        let (image, own_image) = match source {
            ImageSource::AsInValues => (None, None),
            ImageSource::Named(name) => (Some(name.into()), None),
            ImageSource::SelfBuilt { server, given_tag } => {
                let own = self
                    .image_tools()
                    .plan(server, given_tag, &rendered)
                    .await?;
                (Some(own.settings()), Some(own))
            }
        };
        let rendered = rendered.for_cluster(self.client, release, image).await?;

        let mut planned = Vec::new();
        for secret in secrets {
            let action = match namespace.secret(&secret.name_any()).await? {
                None => Action::Create,
                Some(live) if live.data == secret.data => Action::Keep,
                Some(_) => Action::Change,
            };
            planned.push((action, secret));
        }
        Ok(InstallPlan {
            own_image,
            secrets: planned,
            rollout: Box::pin(Rollout::plan(
                self.client,
                release,
                record.as_ref(),
                rendered,
            ))
            .await?,
            warnings,
        })
    }

    /// Plans the rollout again, for values that have learnt the ids of a new identity since.
    pub async fn revise(&self, plan: &mut InstallPlan, text: String) -> Result<()> {
        let rendered = plan
            .rollout
            .rendered
            .with_values(self.release, text)
            .await?;
        let record = self.release.record().await?.filter(Record::is_installed);
        plan.rollout = Box::pin(Rollout::plan(
            self.client,
            self.release,
            record.as_ref(),
            rendered,
        ))
        .await?;
        Ok(())
    }

    pub async fn carry_out(&self, plan: &InstallPlan) -> Result<()> {
        if let Some(own) = &plan.own_image {
            self.image_tools().carry_out(own).await?;
        }
        for (_, secret) in plan
            .secrets
            .iter()
            .filter(|(action, _)| *action != Action::Keep)
        {
            self.namespace().store(secret.clone()).await?;
        }
        (self.progress)("Waiting for pullkey to be ready");
        Box::pin(
            plan.rollout
                .carry_out(self.client, self.release, self.options.timeout),
        )
        .await?;
        // Only now has the old release lost its right to write them again.
        for secret in &plan.rollout.surplus {
            secret.delete(self.client).await?;
        }
        Ok(())
    }

    pub fn namespace(&self) -> ReleaseNamespace<'_> {
        ReleaseNamespace {
            client: self.client,
            name: &self.release.namespace,
        }
    }

    pub fn image_tools(&self) -> OwnImageTools<'_> {
        OwnImageTools {
            azure: self.azure,
            namespace: self.namespace(),
            known_registry: self.registry,
            base_image: self.options.base_image.as_deref(),
            progress: self.progress,
        }
    }
}

impl InstallPlan {
    /// What happens beside Helm's work.
    pub fn steps(&self) -> Vec<Step> {
        let namespace = &self.rollout.rendered.location.namespace;
        let of_secret = |(action, secret): &(Action, Secret)| {
            let step = action.on("Secret", format!("{namespace}/{}", secret.name_any()));
            step.with(
                "a copy of the service principal's credentials, with its password or private key",
            )
        };
        let of_image = self.own_image.iter().flat_map(OwnImage::steps);
        let of_argocd = self.rollout.surplus.iter().map(SurplusSecret::step);
        of_image
            .chain(self.secrets.iter().map(of_secret))
            .chain(of_argocd)
            .collect()
    }

    pub fn changes_anything(&self) -> bool {
        self.rollout.action != Action::Keep || step::changes_anything(&self.steps())
    }
}
