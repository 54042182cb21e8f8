//! Looks for what setup may have made. Nothing here changes anything.

use std::collections::BTreeMap;

use anyhow::Result;

use super::Remover;
use crate::{
    azure::{
        Http,
        arm::{Arm, Assignment, Registry},
        registry::Repository,
    },
    rules::{problem::Problem, secret::credential::USERNAME},
    tools::{
        cluster::image_password,
        install::{embedded, embedded::REPOSITORY},
        setup::{
            cluster,
            cluster::Home,
            names,
            plan::{Found, Observed},
        },
        values_file::{Values, ValuesFile},
    },
};

pub struct Traces {
    pub(super) observed: Observed,
    /// All of the identity's roles in the subscription, if the user may list them.
    pub(super) roles: Option<Vec<Assignment>>,
    /// `None` if the cluster cannot be reached.
    pub(super) cluster: Option<InCluster>,
}

#[derive(Default)]
pub(super) struct InCluster {
    pub is_installed: bool,
    /// Whether setup installed it.
    pub is_claimed: bool,
    /// Those of the Helm release.
    pub values: Option<Values>,
    /// Those of setup's that are there.
    pub secrets: Vec<String>,
    /// This installation's, if it or its scope map is there.
    pub token: Option<String>,
    pub has_other_tokens: bool,
    /// The tag and the digest of each image that setup built, or why they cannot be listed.
    pub images: Option<Result<Vec<(String, String)>, Problem>>,
}

impl Remover<'_> {
    pub async fn look(&self, observed: Observed) -> Result<Traces> {
        let subscription = format!("/subscriptions/{}", observed.registry.id.subscription);
        let roles = match &observed.found {
            Found::Managed { ids: Some(ids), .. } => self
                .arm
                .assignments(&subscription, &ids.object_id)
                .await
                .ok(),
            _ => None,
        };
        let cluster = match self.home {
            Some(home) => Some(self.look_in(home, &observed).await?),
            None => None,
        };
        Ok(Traces {
            observed,
            roles,
            cluster,
        })
    }

    async fn look_in(
        &self,
        home: &Home<'_>,
        Observed {
            registry, found, ..
        }: &Observed,
    ) -> Result<InCluster> {
        let release = &self.request.release;
        let text = match release.values().await {
            Ok(text) => text,
            // Without Helm's word, only a cluster with no sign of the release is safe to go on with.
            Err(error) => {
                let installation = self.file.values.installation(&release.name);
                if home.has_installation(&installation).await?
                    || home.has_release(&release.name).await?
                {
                    return Err(error.context("pullkey is installed, so nothing was removed"));
                }
                None
            }
        };
        let values = text
            .map(|text| ValuesFile::parse(&self.file.path, Some(text)))
            .transpose()?
            .map(|file| file.values);
        let installation = values
            .as_ref()
            .unwrap_or(&self.file.values)
            .installation(&release.name);
        let mut wanted = vec![
            image_password::secret_name(&installation),
            cluster::claim_name(&installation),
        ];
        if let Found::ServicePrincipal { ids, .. } = found {
            wanted.insert(0, names::credentials_secret(&installation, &ids.client_id));
        }
        let mut secrets = Vec::new();
        for name in wanted {
            secrets.extend(home.secret(&name).await?.map(|_| name));
        }
        let own = names::image_token(&home.cluster_id().await?, home.namespace, &installation);
        let (tokens, maps) = tokio::try_join!(
            self.arm.tokens(&registry.id),
            self.arm.scope_maps(&registry.id)
        )?;
        let has_token = tokens.contains(&own) || maps.contains(&own);
        Ok(InCluster {
            is_installed: home.has_installation(&installation).await?,
            is_claimed: secrets.contains(&cluster::claim_name(&installation)),
            has_other_tokens: tokens
                .iter()
                .any(|name| *name != own && name.starts_with(names::IMAGE_TOKEN_PREFIX)),
            images: if has_token {
                Some(self.images(registry).await)
            } else {
                None
            },
            token: has_token.then_some(own),
            values,
            secrets,
        })
    }

    /// Less any that the user has given a tag of their own, which would go with it.
    async fn images(&self, registry: &Registry) -> Result<Vec<(String, String)>, Problem> {
        let repository = open(self.http, self.arm, registry).await?;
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
        by_digest.retain(|_, tags| tags.iter().all(|tag| embedded::is_own_tag(tag)));
        Ok(by_digest
            .into_iter()
            .map(|(digest, mut tags)| (tags.remove(0), digest))
            .collect())
    }
}

/// As the user.
pub async fn open<'a>(
    http: &'a Http,
    arm: &Arm<'_>,
    registry: &'a Registry,
) -> Result<Repository<'a>, Problem> {
    let server = &registry.login_server;
    let token = arm.registry_token(server).await?;
    Repository::open_as(
        http,
        server,
        REPOSITORY,
        (USERNAME, &token),
        "pull,metadata_read,delete",
    )
    .await
}
