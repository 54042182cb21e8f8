//! Removes the release, and what it and `install` wrote in the cluster. Azure is left alone.
//!
//! Helm's record of the release goes last. Until then its values tell a later run what is left.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kube::Client;
use tokio::time::{Instant, sleep};

use super::{
    helm::{Record, Release},
    namespace::{self, ReleaseNamespace},
    own_image::{self, self_built_in},
};
use crate::{
    config::{DEFAULT_SECRET_NAME, Host},
    rules::secret::is_ours,
    tools::{
        cleanup::{self, CleanupQuery, ObjectKind},
        cluster::{
            image_password,
            installation::{self, Location},
        },
        step::{Action, Step},
        values_file::Values,
    },
};

const POLL: Duration = Duration::from_secs(1);
/// Several times what a replica takes to shut down.
const STOPPING: Duration = Duration::from_mins(2);

pub struct Uninstaller<'a> {
    pub client: &'a Client,
    pub release: &'a Release,
    pub progress: &'a dyn Fn(&str),
}

pub struct UninstallPlan {
    pub location: Location,
    pub steps: Vec<Step>,
    pub warnings: Vec<String>,
    /// The registry of a self-built image, where its token stays.
    pub image_server: Option<Host>,
    has_record: bool,
    is_installed: bool,
    /// `None` if the namespaces' Secrets stay.
    cleanup: Option<CleanupQuery>,
    /// In the release's namespace.
    secrets: Vec<String>,
}

/// Those that an installation may have in its own namespace. Release 0.1.0's `setup` left a note in the last.
pub fn own_secrets(installation: &str) -> [String; 3] {
    [
        image_password::secret_name(installation),
        format!("{installation}-tls"),
        format!("{installation}-setup"),
    ]
}

impl<'a> Uninstaller<'a> {
    /// Changes nothing. Without a `record`, `values` say what the installation was called.
    pub async fn plan(&self, record: Option<&Record>, values: &Values) -> Result<UninstallPlan> {
        let values = record.map_or(values, |record| &record.values);
        let (namespace, location) = (self.namespace(), self.release.location(values));
        if record.is_none() && namespace.deployment(&location.name).await?.is_some() {
            bail!(
                "{location} is running, and is not the Helm release {}; remove it with whatever installed it, such as Argo CD, or check --release",
                self.release.name
            );
        }
        namespace.refuse_if_flux_manages(&location.name).await?;
        let mut plan = UninstallPlan {
            steps: Vec::new(),
            warnings: Vec::new(),
            image_server: self_built_in(values, &location.name),
            has_record: record.is_some(),
            is_installed: record.is_some_and(Record::is_installed),
            cleanup: None,
            secrets: Vec::new(),
            location,
        };
        if record.is_some() {
            let mut step = Action::Remove.on("Helm release", &self.release.name);
            step.details
                .extend((!plan.is_installed).then(|| "only Helm's record of it is left".into()));
            plan.steps.push(step);
            self.plan_cleanup(values, &mut plan).await?;
        }
        for name in own_secrets(&plan.location.name) {
            let found = namespace.secret(&name).await?;
            if found.is_some_and(|secret| namespace::is_own(&secret) || is_ours(&secret.metadata)) {
                plan.steps.push(Action::Remove.on("Secret", &name));
                plan.secrets.push(name);
            }
        }
        Ok(plan)
    }

    async fn plan_cleanup(&self, values: &Values, plan: &mut UninstallPlan) -> Result<()> {
        let secret = values.text("/secretName").unwrap_or(DEFAULT_SECRET_NAME);
        if let Some(rival) = installation::rival(self.client, &plan.location, secret).await {
            let reason = format!("{rival} also keeps Secrets of that name");
            plan.steps
                .push(Step::removal("pull Secrets", secret, Some(&reason)));
            return Ok(());
        }
        let query = CleanupQuery {
            secret_name: secret.into(),
            name: plan.location.name.clone(),
            registries: Vec::new(),
            leaving: Some(plan.location.clone()),
        };
        let items = Box::pin(query.plan(self.client)).await?.items;
        let count = |kind| items.iter().filter(|item| item.kind == kind).count();
        let namespaces = match count(ObjectKind::PullSecret) {
            1 => "1 namespace".into(),
            count => format!("{count} namespaces"),
        };
        let step = Action::Remove.on("pull Secrets", secret);
        plan.steps.push(step.with(format!(
            "in {namespaces}, with their ServiceAccounts' references"
        )));
        if let count @ 1.. = count(ObjectKind::ArgoCdSecret) {
            plan.steps
                .push(Action::Remove.on("Argo CD Secrets", count.to_string()));
        }
        if count(ObjectKind::PullSecret) > 0 {
            plan.warnings.push(format!(
                "Pods that use {secret} will fail at their next pull. `pullkey usage` shows their workloads as granted."
            ));
        }
        plan.cleanup = Some(query);
        Ok(())
    }

    /// All but [`Self::finish`].
    pub async fn carry_out(&self, plan: &UninstallPlan) -> Result<()> {
        if plan.is_installed {
            (self.progress)(&format!("Removing the Helm release {}", self.release.name));
            if let Err(error) = self.release.uninstall().await {
                // Helm 4 sometimes gives up its wait early, although it has deleted everything.
                let record = self.release.record().await;
                if !matches!(record, Ok(Some(record)) if !record.is_installed()) {
                    return Err(error).context("Helm failed");
                }
            }
        }
        if plan.has_record {
            self.wait_until_stopped(&plan.location).await?;
        }
        if let Some(query) = &plan.cleanup {
            (self.progress)("Removing the pull Secrets");
            // pullkey has gone on writing since the plan was made.
            let mut items = Box::pin(query.plan(self.client)).await?.items;
            cleanup::carry_out(self.client, &mut items).await;
            if let Some((item, problem)) = items
                .iter()
                .find_map(|item| Some((item, item.problem.as_ref()?)))
            {
                bail!("cannot remove {}/{}: {problem}", item.namespace, item.name);
            }
        }
        for name in &plan.secrets {
            self.namespace().delete_secret(name).await?;
        }
        Ok(())
    }

    /// A replica that still runs would write the Secrets again. The Deployment goes after its pods.
    async fn wait_until_stopped(&self, location: &Location) -> Result<()> {
        let deadline = Instant::now() + STOPPING;
        while self.namespace().deployment(&location.name).await?.is_some() {
            ensure!(
                Instant::now() < deadline,
                "Deployment {location} is still there; see what keeps it or its pods from being deleted"
            );
            sleep(POLL).await;
        }
        Ok(())
    }

    pub async fn finish(&self, plan: &UninstallPlan) -> Result<()> {
        if plan.has_record {
            self.release.forget().await.context("Helm failed")?;
        }
        Ok(())
    }

    /// The commands that delete the token of a self-built image, if there was one.
    pub async fn token_commands(&self, plan: &UninstallPlan) -> Result<Vec<String>> {
        let Some(server) = &plan.image_server else {
            return Ok(Vec::new());
        };
        let Location { namespace, name } = &plan.location;
        let token = own_image::token_name(&self.namespace().cluster_id().await?, namespace, name);
        let registry = server.resource_name();
        let delete =
            |kind| format!("az acr {kind} delete --registry={registry} --name={token} --yes");
        Ok(["token", "scope-map"].map(delete).into())
    }

    fn namespace(&self) -> ReleaseNamespace<'a> {
        ReleaseNamespace {
            client: self.client,
            name: &self.release.namespace,
        }
    }
}
