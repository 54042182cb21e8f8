//! Finds what is missing of the image, its token and its password, and what would stop them being made.

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::{Node, PodSpec};
use kube::{Api, api::ListParams};

use super::{OwnImage, OwnImageTools, REPOSITORY, build, source::offered_by};
use crate::{
    azure::arm::{Arm, Mode, Registry, Role},
    config::Host,
    k8s::api,
    rules::problem::Kind,
    tools::{
        cluster::{
            image_password::{self, ImagePassword, Lookup},
            server::pod_template,
        },
        install::{
            embedded::{self, ARCHITECTURES},
            rollout::{RenderedRelease, image_of},
        },
        shell::flag,
        step::Action,
        values_file::ARCHITECTURE,
    },
};

const NEEDS_AZURE: &str = "pullkey's own image, or a lasting password for it, has to be made in Azure \
    (pass --image to use an image of your own)";
const NO_NODE: &str = "found no amd64 or arm64 node that pullkey could run on; check `nodeSelector` and \
    `tolerations` in the values, or name the architecture in `nodeSelector`";

impl OwnImageTools<'_> {
    /// Changes nothing, and does without `az` if nothing is missing.
    pub async fn plan(
        &self,
        server: Host,
        given_tag: Option<String>,
        rendered: &RenderedRelease,
    ) -> Result<OwnImage> {
        let installation = &rendered.location.name;
        let is_given = given_tag.is_some();
        let tag = match given_tag {
            Some(tag) => tag,
            None => embedded::tag(self.architecture(&rendered.pod()).await?),
        };
        let mut own = OwnImage {
            server,
            registry: None,
            architecture: embedded::architecture_of(&tag).unwrap_or_default().into(),
            tag,
            image_action: Action::Keep,
            token: self.token_name(installation).await?,
            token_action: Action::Keep,
            secret: image_password::secret_name(installation),
            password_action: Action::Keep,
            spare_slot: None,
        };

        let secret = self.namespace.own_secret(&own.secret).await?;
        let password = secret
            .as_ref()
            .and_then(|secret| ImagePassword::read(secret, &own.server));
        let password = password.filter(|password| password.username == own.token);
        let mut lookup = match &password {
            Some(password) => {
                password
                    .look_up(&self.azure.http, REPOSITORY, &own.tag)
                    .await
            }
            None => Lookup::Unknown,
        };
        let expiring = secret.filter(|secret| image_password::expiry(secret).is_some());
        (own.password_action, own.spare_slot) = match (password, expiring) {
            (None, _) => (Action::Create, None),
            _ if lookup == Lookup::PasswordRefused => (Action::Change, None),
            (_, Some(expiring)) => (Action::Change, image_password::spare_slot(&expiring)),
            (_, None) => (Action::Keep, None),
        };
        // Where the registry does not answer this machine, only these two show that the image is there.
        let is_vouched_for = is_given || self.is_running(installation, &own).await?;
        let is_there =
            |lookup| lookup == Lookup::Present || (lookup != Lookup::Missing && is_vouched_for);
        if own.password_action == Action::Keep && is_there(lookup) {
            return Ok(own);
        }

        let registry = self.registry(&own.server).await.context(NEEDS_AZURE)?;
        let arm = self.azure.arm().await?;
        if !matches!(lookup, Lookup::Present | Lookup::Missing) {
            let manifest = async {
                let repository = arm.open_repository(&own.server, REPOSITORY, "pull").await?;
                repository.manifest(&own.tag).await
            };
            lookup = Lookup::of(&manifest.await);
        }
        if !is_there(lookup) {
            own.image_action = Action::Create;
            if is_given {
                bail!(Kind::Refused.because(format!(
                    "--image: the registry has no {}. Push it, or leave the flag out.",
                    own.reference()
                )));
            }
            self.check_build(arm, &registry, &own).await?;
        }
        if !arm.tokens(&registry.id).await?.contains(&own.token) {
            (own.token_action, own.password_action, own.spare_slot) =
                (Action::Create, Action::Create, None);
            arm.check_token_policy(&registry.id, &own.token).await?;
        }
        own.registry = Some(registry);
        Ok(own)
    }

    async fn architecture(&self, pod: &PodSpec) -> Result<&'static str> {
        // A pool that the values name may have no node until a pod asks for one.
        let named = pod
            .node_selector
            .as_ref()
            .and_then(|labels| labels.get(ARCHITECTURE));
        let offered = if let Some(named) = named {
            vec![named.clone()]
        } else {
            let nodes = Api::all(self.namespace.client.clone());
            let found = api::list(&nodes, ListParams::default(), |node: Node| {
                offered_by(&node, pod)
            });
            found.await.context("cannot list the nodes")?
        };
        let mut known = ARCHITECTURES.into_iter();
        known
            .find(|known| offered.iter().any(|one| one == known))
            .context(NO_NODE)
    }

    /// Whether a node has started that very image.
    async fn is_running(&self, installation: &str, own: &OwnImage) -> Result<bool> {
        let Some(deployment) = self.namespace.deployment(installation).await? else {
            return Ok(false);
        };
        let status = deployment.status.clone().unwrap_or_default();
        Ok(
            pod_template(&deployment).and_then(image_of) == Some(own.reference())
                && status.updated_replicas == status.replicas
                && status.ready_replicas > Some(0),
        )
    }

    /// Fails if the build is sure to, which it would show only after the long compile.
    async fn check_build(&self, arm: &Arm, registry: &Registry, own: &OwnImage) -> Result<()> {
        let name = &registry.id.name;
        if registry.is_private {
            let why = format!(
                "{name} has public network access turned off, so ACR Tasks cannot build pullkey's image there."
            );
            bail!(build::another_way(registry, own, self.base_image, &why));
        }
        if registry.permission_mode == Mode::Abac
            && arm.is_push_refused(&own.server, REPOSITORY).await
        {
            let user = arm.user().await?;
            let assign = |role: Role| {
                let flags = [
                    flag("role", role.name),
                    flag("scope", &registry.id.to_string()),
                    flag("assignee-object-id", &user.object_id),
                    flag("assignee-principal-type", user.principal_type),
                ];
                format!(
                    "  az role assignment create {} --output=none",
                    flags.join(" ")
                )
            };
            let commands = [Role::REPOSITORY_WRITER, Role::CATALOG_LISTER]
                .map(assign)
                .join("\n");
            bail!(Kind::Refused.because(format!(
                "You may not push to {name}, so the build of pullkey's image would fail. On a registry with ABAC \
                 permissions, even an Owner needs two more roles. Run these, allow ten minutes, and run this again:\n\n{commands}"
            )));
        }
        Ok(())
    }
}
