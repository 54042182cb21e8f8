//! Undoes what the same flags would make, and nothing that others made or still need.
//!
//! Every read comes before the first change. The release stops using the role before the role
//! goes, and each thing goes before whatever it is found by. So an interrupted run leaves nothing
//! running that lacks what it needs, and the next run resumes.

mod decide;
mod release;
mod users;

use std::path::PathBuf;

use anyhow::Result;

use self::{
    decide::Needs,
    release::{ClusterRemoval, ReleaseChange},
};
use super::{
    SetupRequest,
    observed::{Observed, trusted_account},
    resources::{self, Spec},
};
use crate::{
    azure::arm::{Arm, Assignment, Registry},
    tools::{
        cluster::image_password,
        install::{Installer, own_image::self_built_in, rollout::Rollout},
        step::{Action, Step},
        values_file::{Values, ValuesFile},
    },
};

const NO_CLUSTER: &str = "The cluster is not looked at. If pullkey still runs there, it loses this registry. \
    Whatever --install made stays: the release, pullkey's image and its token.";
const SHARED_IDENTITY: &str = "Any other cluster that uses this identity loses the role too.";

pub struct Remover<'a> {
    pub request: &'a SetupRequest,
    pub arm: &'a Arm,
    /// `None` if the user has said that the cluster is gone.
    pub installer: Option<&'a Installer<'a>>,
    pub file: &'a ValuesFile,
    pub progress: &'a dyn Fn(&str),
}

pub struct Removal {
    pub registry: Registry,
    pub steps: Vec<Step>,
    pub warnings: Vec<String>,
    cluster: Option<ClusterRemoval>,
    /// What the file is to hold, if that changes.
    values: Option<Values>,
    in_azure: Vec<(Step, Spec)>,
}

impl Removal {
    /// The upgrade of a release that stays.
    pub fn rollout(&self) -> Option<&Rollout> {
        match &self.cluster.as_ref()?.change {
            ReleaseChange::Upgrade(plan) => Some(&plan.rollout),
            ReleaseChange::Uninstall(..) | ReleaseChange::Leave => None,
        }
    }
}

impl Remover<'_> {
    /// Changes nothing.
    pub async fn plan(&self, observed: &Observed) -> Result<Removal> {
        let (request, in_file) = (self.request, &self.file.values);
        let (mut steps, mut warnings, mut cluster) = (Vec::new(), Vec::new(), None);
        if let Some(installer) = self.installer {
            let plan = cluster.insert(
                Box::pin(ClusterRemoval::plan(installer, request, observed, in_file)).await?,
            );
            steps = plan.steps(&request.release.name);
            if let ReleaseChange::Uninstall(uninstall, _) = &plan.change {
                warnings.clone_from(&uninstall.warnings);
            }
        } else {
            warnings.push(NO_CLUSTER.into());
        }
        let in_force = cluster.as_ref().map_or(in_file, |cluster| &cluster.values);
        let installation = in_force.installation(&request.release.name);
        let edit = observed.edit(request, &installation);

        let rest = self.without_image(in_file.without(&edit), &installation);
        let users = cluster.as_ref().map(|cluster| &cluster.users);
        let needs = Needs {
            serves_elsewhere: (request.team().is_none() && rest.uses(&edit.identity))
                || users.is_some_and(|users| users.own_uses_elsewhere),
            has_other_user: users.is_some_and(|users| users.others_use_role),
            roles: self.all_roles(observed).await?,
        };
        let mut values = (rest != *in_file && self.file.exists()).then_some(rest);
        if trusts_only_others(request, observed, &installation) {
            let (name, namespace) = (&request.release.name, &request.release.namespace);
            warnings.push(format!(
                "The identity trusts other ServiceAccounts, and not that of release {name} in {namespace}, so the values stay. \
                 Check --release, --namespace and --team."
            ));
            values = None;
        }
        if let Some(values) = &values {
            let step = Action::Remove.on("Helm values", self.file.path.display().to_string());
            let mut step = step.with(format!(
                "the entries for {} that use this identity",
                edit.server
            ));
            step.details.extend(
                self.file
                    .is_deleted_by(values)
                    .then(|| "and the file itself, which has nothing else".into()),
            );
            steps.push(step);
        } else if !self.file.exists()
            && cluster
                .iter()
                .any(|one| matches!(one.change, ReleaseChange::Upgrade(_)))
        {
            warnings.push(format!(
                "There is no file {}. If you keep the values elsewhere, name that file with --values, or the next install from it brings this entry back.",
                self.file.path.display()
            ));
        }
        let in_azure = decide::removals(
            resources::list(request, observed, in_force)?,
            observed,
            &needs,
        );
        steps.extend(in_azure.iter().map(|(step, _)| step.clone()));
        if observed.managed().is_none()
            && in_azure
                .iter()
                .any(|(step, _)| step.action == Action::Remove)
        {
            warnings.push(SHARED_IDENTITY.into());
        }
        Ok(Removal {
            registry: observed.registry.clone(),
            steps,
            warnings,
            cluster,
            values,
            in_azure,
        })
    }

    /// Returns what the user has to finish, of the things that nothing else waits for, and
    /// where the old values are if their comments could not be kept.
    pub async fn carry_out(&self, removal: &Removal) -> Result<(Vec<String>, Option<PathBuf>)> {
        let (cluster, mut unfinished) = (removal.cluster.as_ref().zip(self.installer), Vec::new());
        let mut backup = None;
        if let Some((cluster, installer)) = cluster {
            unfinished = Box::pin(cluster.carry_out(installer)).await?;
        }
        if let Some(values) = &removal.values {
            backup = self.file.write(values)?;
        }
        for (step, spec) in removal
            .in_azure
            .iter()
            .filter(|(step, _)| step.action == Action::Remove)
        {
            (self.progress)(&format!("Removing the {} {}", step.what, step.name));
            match spec {
                Spec::Credential {
                    identity,
                    credential,
                } => {
                    self.arm
                        .delete_credential(identity, &credential.name)
                        .await?;
                }
                Spec::Role { assignment, .. } => {
                    if let Some(name) = assignment {
                        self.arm.unassign(&removal.registry.id, name).await?;
                    }
                }
                Spec::Identity { id, .. } => self.arm.delete_identity(id).await?,
            }
        }
        if let Some((cluster, installer)) = cluster {
            cluster.finish(installer).await?;
        }
        Ok((unfinished, backup))
    }

    /// pullkey needs its image for as long as it serves anything. After that, one that setup put there goes.
    fn without_image(&self, values: Values, installation: &str) -> Values {
        let given = self.request.image.as_ref().map(|image| &*image.repository);
        if values.grants_anything() {
            values
        } else if self_built_in(&values, installation).is_some() {
            values.without_image(Some(&image_password::secret_name(installation)))
        } else if given.is_some() && given == values.text("/image/repository") {
            values.without_image(None)
        } else {
            values
        }
    }

    /// A managed identity's roles in the whole subscription. `None` if the user may not list them.
    async fn all_roles(&self, observed: &Observed) -> Result<Option<Vec<Assignment>>> {
        let Some(ids) = observed.managed().and(observed.ids()) else {
            return Ok(None);
        };
        let subscription = format!("/subscriptions/{}", observed.registry.id.subscription);
        match self.arm.assignments(&subscription, &ids.object_id).await {
            Err(problem) if problem.code.as_deref() == Some("AuthorizationFailed") => Ok(None),
            roles => Ok(Some(roles?)),
        }
    }
}

/// Whether the identity is in use, but not by this release, whose name is then probably mistyped.
fn trusts_only_others(request: &SetupRequest, observed: &Observed, installation: &str) -> bool {
    let credentials = observed
        .managed()
        .map_or(&[][..], |managed| &managed.credentials);
    let (_, subject) = trusted_account(request, installation);
    !credentials.is_empty()
        && credentials
            .iter()
            .all(|one| one.subject.as_ref() != Some(&subject))
}
