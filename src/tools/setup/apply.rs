//! Grants, and then installs if it was asked to. Each step can be repeated, so the next run
//! finishes an interrupted one.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use kube::Client;
use tokio::time::timeout;

use super::{
    Observed, SetupMode, SetupPlan, SetupRequest, names, observed::FoundIdentity, resources::Spec,
    wait_for_role::wait_for_role,
};
use crate::{
    azure::arm::Arm,
    config::text,
    tools::{
        access::{self, AccessReport, sources::Policy},
        cluster::{installation, namespaces},
        finding::{Finding, Status},
        install::{InstallPlan, Installer, helm::Record},
        shell::{flag, quote},
        step::Action,
        values_file::{Values, ValuesFile},
    },
};

/// Once the role works, a replica may still be resting for a minute after its last refusal.
const SETTLING: Duration = Duration::from_secs(90);
const HELM_PATIENCE: Duration = Duration::from_secs(20);

pub struct Setup<'a> {
    pub request: &'a SetupRequest,
    pub arm: &'a Arm,
    /// Only with `--install`.
    pub installer: Option<&'a Installer<'a>>,
    /// Hears of each step as it begins.
    pub progress: &'a dyn Fn(&str),
}

pub struct SetupResult {
    pub values: Values,
    /// Where the old values are, if some of their comments or anchors could not be kept.
    pub backup: Option<PathBuf>,
    /// The doctor's, with `--install`.
    pub findings: Vec<Finding>,
}

impl Setup<'_> {
    /// Changes nothing. A new file starts from the values of the running release.
    pub async fn plan(
        &self,
        observed: Observed,
        file: ValuesFile,
    ) -> Result<(SetupPlan, Option<InstallPlan>)> {
        let release = &self.request.release;
        let running_values = if file.exists() {
            None
        } else {
            self.installed_values().await?
        };
        let file = file.or_starting_from(running_values.clone())?;
        let mut plan = SetupPlan::new(self.request, observed, &file)?;
        plan.starts_from = running_values;
        let Some(installer) = self.installer else {
            return Ok((plan, None));
        };
        let rendered = installer
            .options
            .check(release, plan.foreseen().to_string())
            .await;
        let rendered = rendered.with_context(|| file.path.display().to_string())?;
        let principal = plan.observed.principal_secret(&plan.installation);
        let secret = principal
            .map(|(files, name)| files.to_secret(&name))
            .transpose()?;
        let install = Box::pin(installer.plan(rendered, Vec::from_iter(secret))).await?;
        if let Some(own) = &install.own_image {
            plan.use_own_image(own);
        }
        Ok((plan, Some(install)))
    }

    /// Fills in the ids of an identity that it creates.
    pub async fn carry_out(
        &self,
        plan: &mut SetupPlan,
        install: Option<InstallPlan>,
    ) -> Result<SetupResult> {
        self.grant(plan).await?;
        // The file is read afresh: Azure can take minutes, and it may have been edited meanwhile.
        let file = ValuesFile::read(&plan.file)?.or_starting_from(plan.starts_from.take())?;
        plan.edit = plan.observed.edit(self.request, &plan.installation);
        let values = plan.applied_to(&file.values);
        let backup = file.write(&values)?;
        let findings = match self.installer.zip(install) {
            Some((installer, install)) => Box::pin(self.install(installer, install, plan)).await?,
            None => Vec::new(),
        };
        Ok(SetupResult {
            values,
            backup,
            findings,
        })
    }

    async fn grant(&self, plan: &mut SetupPlan) -> Result<()> {
        let (arm, observed) = (self.arm, &mut plan.observed);
        for resource in plan
            .resources
            .iter()
            .filter(|resource| resource.action() != Action::Keep)
        {
            match &resource.spec {
                Spec::Identity { id, location } => {
                    (self.progress)("Creating the identity");
                    if let FoundIdentity::Managed(managed) = &mut observed.identity {
                        managed.ids = Some(arm.create_identity(id, location).await?);
                    }
                }
                Spec::Credential {
                    identity,
                    credential,
                } => {
                    (self.progress)("Federating it with the cluster");
                    arm.federate(identity, credential).await?;
                }
                Spec::Role {
                    role,
                    assignment,
                    condition,
                } => {
                    (self.progress)(&format!("Assigning {}", role.name));
                    let registry = &observed.registry.id;
                    let object_id = &observed.ids().context("the identity has no ids")?.object_id;
                    let name = assignment
                        .clone()
                        .unwrap_or_else(|| names::assignment(registry, *role, object_id));
                    arm.assign(*role, registry, &name, object_id, condition.as_deref())
                        .await?;
                }
            }
        }
        Ok(())
    }

    /// The role was assigned first, so that Azure has the time of the build to honour it.
    async fn install(
        &self,
        installer: &Installer<'_>,
        mut install: InstallPlan,
        plan: &SetupPlan,
    ) -> Result<Vec<Finding>> {
        installer
            .revise(&mut install, text::read(&plan.file)?)
            .await?;
        installer.carry_out(&install).await?;
        let (rollout, timeout) = (&install.rollout, installer.options.timeout);
        let (cluster, location) = (&self.request.release.cluster, &rollout.rendered.location);
        let role =
            wait_for_role(cluster, location, &plan.edit.server, timeout, self.progress).await;
        let patience = if role.status == Status::Failed {
            Duration::ZERO
        } else {
            SETTLING.min(timeout)
        };
        Ok([
            rollout.verdict(installer.client, patience).await,
            vec![role],
        ]
        .concat())
    }

    /// Plain `setup` needs neither Helm nor a cluster, so there it is only tried.
    async fn installed_values(&self) -> Result<Option<String>> {
        let record = self.request.release.record();
        let record = match self.request.mode {
            SetupMode::Install => record.await?,
            SetupMode::Grant => timeout(HELM_PATIENCE, record)
                .await
                .ok()
                .and_then(Result::ok)
                .flatten(),
            SetupMode::Emit | SetupMode::Remove => None,
        };
        Ok(record
            .filter(Record::is_installed)
            .map(|record| record.text))
    }

    /// Whose access the plan's values would change, among the namespaces that the cluster has now.
    /// `None` if they cannot be read, or if the values alone are no whole policy.
    pub async fn review(
        &self,
        plan: &mut SetupPlan,
        client: Option<&Client>,
    ) -> Option<AccessReport> {
        let location = self.request.release.location(&plan.before);
        let running = async {
            let found = installation::find(client?, None).await.ok()?;
            match found.into_iter().find(|one| one.location == location) {
                Some(one) => Some(Some(Policy::of_installation(client?, one).await.ok()?)),
                None => Some(None),
            }
        };
        let running = running.await;
        if plan.values_action() == Action::Create
            && plan.starts_from.is_none()
            && !matches!(running, Some(None))
        {
            plan.warnings.push(self.new_file_warning(plan));
        }
        let policy = |values: &Values| Policy::of_values(&values.to_string()).ok();
        let before = match running.flatten() {
            None if plan.before.grants_anything() => Some(policy(&plan.before)?),
            running => running,
        };
        let (after, namespaces) = (
            policy(&plan.foreseen())?,
            namespaces::read(client?, None).await.ok()?,
        );
        Some(access::review(client?, before.as_ref(), &after, &namespaces).await)
    }

    fn new_file_warning(&self, plan: &SetupPlan) -> String {
        let (release, path) = (&self.request.release, plan.file.display().to_string());
        let (helm, namespace) = (
            release.cluster.helm(),
            flag("namespace", &release.namespace),
        );
        let command = format!(
            "{helm} get values {} {namespace} --output=yaml >{}",
            release.name,
            quote(&path)
        );
        format!(
            "{path} is a new file, and Helm did not show the values of a running pullkey to start it \
             from. If one is installed, this file would replace all its grants, which can widen \
             access as well as take it away. In that case save its values first, and run setup again: {command}"
        )
    }
}
