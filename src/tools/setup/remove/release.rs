//! What a removal does in the cluster: the release has to stop using the role before the role goes.

use anyhow::{Result, bail};

use super::users::{UserSearch, Users};
use crate::tools::{
    access::sources::Policy,
    install::{
        InstallPlan, Installer,
        helm::Record,
        namespace,
        own_image::{ImageRemains, self_built_in},
        uninstall::{UninstallPlan, Uninstaller},
    },
    setup::{SetupRequest, observed::Observed},
    step::{Action, Step},
    values_file::Values,
};

pub struct ClusterRemoval {
    /// Those of the release if Helm has them, and otherwise the file's.
    pub values: Values,
    pub change: ReleaseChange,
    /// Who uses the identity once that change is made.
    pub users: Users,
    /// The one that setup stored for a service principal, if nothing will need it.
    principal_secret: Option<String>,
}

pub enum ReleaseChange {
    /// It serves nothing else, or is gone already.
    Uninstall(Box<UninstallPlan>, Option<ImageRemains>),
    /// It serves other registries or teams, and loses this one's entries.
    Upgrade(Box<InstallPlan>),
    /// It does not use the identity on this registry.
    Leave,
}

impl ClusterRemoval {
    /// Changes nothing. Fails if the release cannot be made to do without the role.
    pub async fn plan(
        installer: &Installer<'_>,
        request: &SetupRequest,
        observed: &Observed,
        in_file: &Values,
    ) -> Result<Self> {
        let (client, release, namespace) =
            (installer.client, installer.release, installer.namespace());
        let record = match release.record().await {
            // Without Helm's word, only a cluster with no sign of the release is safe to go on with.
            Err(_) if !namespace.has_release(&release.name).await? => None,
            record => record?,
        };
        let values = record
            .as_ref()
            .map_or(in_file, |record| &record.values)
            .clone();
        let location = release.location(&values);
        let search = UserSearch::new(client, observed, request.team(), &location).await?;
        let mut users = search
            .in_cluster(client, &location, record.is_some())
            .await?;

        let edit = observed.edit(request, &location.name);
        let rest = values.without(&edit);
        let is_running = |record: &Record| !record.status().starts_with("uninstall");
        let change = match record.as_ref().filter(|record| is_running(record)) {
            Some(_) if rest == values && !users.own_uses_role => ReleaseChange::Leave,
            Some(_) if rest.grants_anything() => {
                namespace.refuse_if_flux_manages(&location.name).await?;
                let text = rest.to_string();
                users.own_uses_role = search.uses(&Policy::of_values(&text)?, true);
                let rendered = installer.options.check(release, text).await?;
                ReleaseChange::Upgrade(Box::pin(installer.plan(rendered, Vec::new())).await?.into())
            }
            None if record.is_none() && namespace.deployment(&location.name).await?.is_some() => {
                ReleaseChange::Leave
            }
            _ => {
                (users.own_uses_role, users.own_uses_elsewhere) = (false, false);
                let plan = Box::pin(uninstaller(installer).plan(record.as_ref(), in_file)).await?;
                let server = plan
                    .image_server
                    .clone()
                    .or_else(|| self_built_in(in_file, &location.name));
                let server = server.as_ref().unwrap_or(&observed.registry.login_server);
                let remains = installer
                    .image_tools()
                    .remains(server, &location.name)
                    .await?;
                // The next `install` of what the file still grants needs the image.
                let is_needed = record.is_none() && rest.grants_anything();
                ReleaseChange::Uninstall(plan.into(), remains.filter(|_| !is_needed))
            }
        };
        if users.own_uses_role {
            bail!(
                "{location} pulls from {} with this identity, and setup cannot take that out of its configuration: it is not \
                 the Helm release {}, or its entry serves others too. Take it out where pullkey is configured, and run this again",
                observed.registry.login_server,
                release.name
            );
        }
        let mut principal_secret = None;
        if let Some((_, name)) = observed.principal_secret(&location.name)
            && !users.own_uses_elsewhere
            && namespace
                .secret(&name)
                .await?
                .as_ref()
                .is_some_and(namespace::is_own)
        {
            principal_secret = Some(name);
        }
        Ok(Self {
            values,
            change,
            users,
            principal_secret,
        })
    }

    pub fn steps(&self, release: &str) -> Vec<Step> {
        let mut steps = match &self.change {
            ReleaseChange::Uninstall(plan, remains) => {
                let of_image = remains.iter().flat_map(ImageRemains::steps);
                plan.steps.iter().cloned().chain(of_image).collect()
            }
            ReleaseChange::Upgrade(plan) => {
                let upgrade = Action::Change.on("Helm release", release);
                let mut steps = plan.steps();
                steps.retain(|step| step.action != Action::Keep);
                steps.push(upgrade.with(
                    "it serves other registries or teams, so it stays, and loses this entry",
                ));
                steps
            }
            ReleaseChange::Leave => {
                vec![Step::removal(
                    "Helm release",
                    release,
                    Some("it does not use this identity for this registry"),
                )]
            }
        };
        steps.extend(
            self.principal_secret
                .iter()
                .map(|name| Action::Remove.on("Secret", name)),
        );
        steps
    }

    /// All but [`Self::finish`]. Returns what the user has to finish.
    pub async fn carry_out(&self, installer: &Installer<'_>) -> Result<Vec<String>> {
        let mut unfinished = Vec::new();
        match &self.change {
            ReleaseChange::Uninstall(plan, remains) => {
                uninstaller(installer).carry_out(plan).await?;
                if let Some(remains) = remains {
                    unfinished = installer.image_tools().remove(remains).await?;
                }
            }
            ReleaseChange::Upgrade(plan) => installer.carry_out(plan).await?,
            ReleaseChange::Leave => {}
        }
        if let Some(name) = &self.principal_secret {
            installer.namespace().delete_secret(name).await?;
        }
        Ok(unfinished)
    }

    /// Deletes Helm's record, which has the installation's name for a run that resumes.
    pub async fn finish(&self, installer: &Installer<'_>) -> Result<()> {
        match &self.change {
            ReleaseChange::Uninstall(plan, _) => uninstaller(installer).finish(plan).await,
            ReleaseChange::Upgrade(_) | ReleaseChange::Leave => Ok(()),
        }
    }
}

fn uninstaller<'a>(installer: &Installer<'a>) -> Uninstaller<'a> {
    Uninstaller {
        client: installer.client,
        release: installer.release,
        progress: installer.progress,
    }
}
