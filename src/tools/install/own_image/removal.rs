//! Takes the image and its token out of Azure, once the release that ran it is gone.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{OwnImageTools, REPOSITORY, TOKEN_PREFIX};
use crate::{
    azure::arm::{Arm, Registry},
    config::Host,
    rules::problem::{Kind, Problem},
    tools::{install::embedded, step::Step},
};

const ACTIONS: &str = "pull,metadata_read,delete";

/// What `install` has left in a registry for one installation.
pub struct ImageRemains {
    registry: Registry,
    token: String,
    /// The tag and the digest of each image.
    images: Vec<(String, String)>,
    images_kept_because: Option<&'static str>,
}

impl OwnImageTools<'_> {
    /// `None` if the registry has neither the installation's token nor its scope map.
    pub async fn remains(&self, server: &Host, installation: &str) -> Result<Option<ImageRemains>> {
        let (registry, token) = (
            self.registry(server).await?,
            self.token_name(installation).await?,
        );
        let arm = self.azure.arm().await?;
        let (tokens, maps) =
            tokio::try_join!(arm.tokens(&registry.id), arm.scope_maps(&registry.id))?;
        if !tokens.contains(&token) && !maps.contains(&token) {
            return Ok(None);
        }
        let is_shared = tokens
            .iter()
            .any(|name| *name != token && name.starts_with(TOKEN_PREFIX));
        let (images, images_kept_because) = match self_built_images(arm, server).await {
            Ok(images) => (
                images,
                is_shared.then_some("another installation may use it"),
            ),
            Err(problem) if problem.kind == Kind::Refused => (
                vec![("*".into(), String::new())],
                Some("you may not list that repository"),
            ),
            Err(problem) => return Err(problem.into()),
        };
        Ok(Some(ImageRemains {
            registry,
            token,
            images,
            images_kept_because,
        }))
    }

    /// The images are found through the token, so that goes last. Returns what the user has to finish.
    pub async fn remove(&self, remains: &ImageRemains) -> Result<Vec<String>> {
        let (arm, registry, mut unfinished) =
            (self.azure.arm().await?, &remains.registry, Vec::new());
        for (tag, digest) in remains
            .images
            .iter()
            .filter(|_| remains.images_kept_because.is_none())
        {
            let image = format!("{REPOSITORY}:{tag}");
            (self.progress)(&format!("Removing the image {image}"));
            let deleted = async {
                let repository = arm.open_repository(&registry.login_server, REPOSITORY, ACTIONS);
                repository.await?.delete(digest).await
            };
            match deleted.await {
                Err(problem) if problem.kind == Kind::Refused => unfinished.push(format!(
                    "The image {image} is left, since you could not delete it ({}). Somebody who may can run: \
                     az acr repository delete --name={} --image={image}",
                    problem.code.unwrap_or(problem.message),
                    registry.id.name
                )),
                result => result?,
            }
        }
        (self.progress)(&format!("Removing the registry token {}", remains.token));
        arm.delete_token(&registry.id, &remains.token).await?;
        Ok(unfinished)
    }
}

impl ImageRemains {
    pub fn steps(&self) -> Vec<Step> {
        let image = |(tag, _): &(String, String)| {
            Step::removal(
                "image",
                format!("{REPOSITORY}:{tag}"),
                self.images_kept_because,
            )
        };
        let token = Step::removal("registry token", &self.token, None);
        self.images.iter().map(image).chain([token]).collect()
    }
}

/// Less any that the user has given a tag of their own, which would go with it.
async fn self_built_images(arm: &Arm, server: &Host) -> Result<Vec<(String, String)>, Problem> {
    let repository = arm.open_repository(server, REPOSITORY, ACTIONS).await?;
    let tags = match repository.tags().await {
        Err(problem) if problem.has_status(404) => Vec::new(),
        tags => tags?,
    };
    let mut by_digest = BTreeMap::<_, Vec<_>>::new();
    for tag in tags {
        by_digest
            .entry(repository.manifest(&tag).await?)
            .or_default()
            .push(tag);
    }
    by_digest.retain(|_, tags| {
        tags.iter()
            .all(|tag| embedded::architecture_of(tag).is_some())
    });
    Ok(by_digest
        .into_iter()
        .map(|(digest, mut tags)| (tags.remove(0), digest))
        .collect())
}
