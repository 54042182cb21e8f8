//! What Helm would do to the release, and whose access that changes.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Pod, PodSpec},
};
use kube::Client;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::{
    argocd::SurplusSecret,
    dry_run,
    helm::{ChartInput, Record, Release},
    namespace::ReleaseNamespace,
};
use crate::{
    config::CONFIG_KEY,
    tools::{
        access::{self, AccessReport, sources::Policy},
        checks,
        cluster::{
            backstop, image_password,
            installation::{self, Installation, Location},
            lock, namespaces,
            server::{self, ServerState, pod_template},
        },
        finding::{Finding, Link, Status, any_failed},
        step::Action,
        values_file::{ImageSettings, Values},
    },
};

const POLL: Duration = Duration::from_secs(1);
/// Longer than a replica takes to shut down.
const DRAIN: Duration = Duration::from_secs(20);

/// Values that both pullkey and the chart accept, and the objects that they make.
pub struct RenderedRelease {
    pub location: Location,
    /// As the user wrote them.
    pub values: Values,
    /// That of the configuration which Helm has rendered.
    pub policy: Policy,
    /// In place of the values' own.
    pub image: Option<ImageSettings>,
    input: ChartInput,
    objects: Vec<Value>,
}

pub struct Rollout {
    pub rendered: RenderedRelease,
    /// `Keep` if the release is as the values say, and works.
    pub action: Action,
    pub access: AccessReport,
    /// Whether the running policy is known, so that `access` has all that changes.
    pub is_compared: bool,
    /// The top-level values that an upgrade changes, apart from the image's name.
    pub changed_values: Vec<String>,
    /// pullkey's own image as it runs now.
    pub old_image: Option<String>,
    /// What others have done to the release's objects, which the upgrade undoes.
    pub edits: Vec<String>,
    /// The keys of the labels that are locked now, and of those that will be.
    pub locked_labels: [BTreeSet<String>; 2],
    /// Argo CD's, which the new release does not keep.
    pub surplus: Vec<SurplusSecret>,
    force: bool,
    /// The command that returns to the last revision that worked.
    way_back: String,
}

impl RenderedRelease {
    /// Needs Helm, and no cluster.
    pub async fn new(
        release: &Release,
        text: String,
        image: Option<ImageSettings>,
        capability: Option<String>,
    ) -> Result<Self> {
        // pullkey's own messages name a mistake more exactly than the chart's.
        Policy::of_values(&text)?;
        let values = Values::parse(&text).map_err(|why| anyhow!("it {why}"))?;
        let assignments = image
            .iter()
            .flat_map(|image| values.image_assignments(image))
            .collect();
        let input = ChartInput {
            values: text,
            assignments,
            capability,
        };
        let objects = release.render(&input).await?;
        let mut configurations = objects.iter().map(|object| &object["data"][CONFIG_KEY]);
        let configuration = configurations.find_map(Value::as_str);
        let configuration = configuration.context("Helm rendered no configuration")?;
        Ok(Self {
            location: release.location(&values),
            policy: Policy::of_rendered(configuration, &pod_in(&objects))?,
            objects,
            values,
            image,
            input,
        })
    }

    /// The same values as this cluster gets them, with that image.
    pub async fn for_cluster(
        self,
        client: &Client,
        release: &Release,
        image: Option<ImageSettings>,
    ) -> Result<Self> {
        let capability = backstop::capability(client).await;
        let capability = capability.context("cannot read which APIs the cluster has")?;
        if (&image, &capability) == (&self.image, &self.input.capability) {
            return Ok(self);
        }
        Self::new(release, self.input.values, image, capability).await
    }

    /// Other values, for the same cluster and with the same image.
    pub async fn with_values(&self, release: &Release, text: String) -> Result<Self> {
        Self::new(
            release,
            text,
            self.image.clone(),
            self.input.capability.clone(),
        )
        .await
    }

    /// That of pullkey's own pods.
    pub fn pod(&self) -> PodSpec {
        pod_in(&self.objects)
    }

    fn locked_labels(&self) -> BTreeSet<String> {
        let mut objects = self.objects.iter();
        lock::keys_in(
            objects.find_map(|object| object["metadata"]["annotations"][lock::LOCKED].as_str()),
        )
    }

    /// The image is left out, because the plan shows it on a line of its own.
    fn changes_from(&self, installed: &Values) -> Vec<String> {
        let secret = image_password::secret_name(&self.location.name);
        let [old, new] =
            [installed, &self.values].map(|values| values.without_image(Some(&secret)));
        old.differing_keys(&new)
    }
}

impl Rollout {
    /// Changes nothing. `record` is that of the release, if it is installed.
    pub async fn plan(
        client: &Client,
        release: &Release,
        record: Option<&Record>,
        rendered: RenderedRelease,
    ) -> Result<Self> {
        let location = &rendered.location;
        let force = record.is_some() && release.needs_force().await?;
        let way_back = match record.and_then(Record::last_that_worked) {
            Some(revision) => release.rollback_command(revision, force),
            None => release.pullkey_command("uninstall"),
        };
        match record.map(Record::status) {
            Some("uninstalling") => bail!(
                "an uninstall has not finished. First run: {}",
                release.pullkey_command("uninstall")
            ),
            Some(status) if status.starts_with("pending") => {
                bail!(
                    "Helm is changing this release, or was killed while it was ({status}). If nothing is running, first run: {way_back}"
                )
            }
            _ => {}
        }
        dry_run::check_rights(client, &rendered.objects).await?;

        let (mut action, mut edits, mut running) = (Action::Create, Vec::new(), Ok(None));
        if let Some(record) = record {
            let installed = release.installed_objects().await?;
            edits = dry_run::edits(client, &rendered.objects, &installed).await?;
            let installation = Installation::read(client, location.clone()).await;
            let is_current = record.status() == "deployed"
                && installed == rendered.objects
                && edits.is_empty()
                && installation.mismatch.is_none()
                && !is_damaged(&examine(client, &installation).await);
            action = if is_current {
                Action::Keep
            } else {
                Action::Change
            };
            // A release whose ConfigMap is damaged is one that an upgrade mends.
            running = Policy::of_installation(client, installation)
                .await
                .map(Some);
        }
        let is_compared = running.is_ok();
        let policies = running.iter().flatten().chain([&rendered.policy]);
        let surplus = SurplusSecret::find(client, location, policies, &rendered.policy).await?;
        let locked_now = lock::locked_labels(client, location).await;
        let locked_now = locked_now.context("cannot read which labels are locked")?;
        let running = running.unwrap_or_default();
        let namespaces = namespaces::read(client, None).await?;
        let mut access =
            access::review(client, running.as_ref(), &rendered.policy, &namespaces).await;
        let secret = &rendered.policy.settings.secret_name;
        let rival = installation::rival(client, location, secret).await;
        access
            .findings
            .extend(rival.map(|rival| checks::server::rivalry(&rival, secret)));
        let namespace = ReleaseNamespace {
            client,
            name: &release.namespace,
        };
        let deployment = namespace.deployment(&location.name).await?;
        Ok(Self {
            changed_values: record
                .map(|record| rendered.changes_from(&record.values))
                .unwrap_or_default(),
            old_image: deployment
                .as_ref()
                .and_then(pod_template)
                .and_then(image_of),
            locked_labels: [locked_now, rendered.locked_labels()],
            surplus,
            rendered,
            action,
            access,
            is_compared,
            edits,
            force,
            way_back,
        })
    }

    pub fn new_image(&self) -> String {
        image_of(&self.rendered.pod()).unwrap_or_default()
    }

    /// The error says how to go back.
    pub async fn carry_out(
        &self,
        client: &Client,
        release: &Release,
        timeout: Duration,
    ) -> Result<()> {
        if self.action == Action::Keep {
            return Ok(());
        }
        let Err(error) = release
            .upgrade(&self.rendered.input, timeout, self.force)
            .await
        else {
            tokio::time::timeout(DRAIN, self.old_pods_gone(client))
                .await
                .ok();
            return Ok(());
        };
        let why = server::why_not_ready(client, &self.rendered.location)
            .await
            .unwrap_or_default();
        let advice = format!(
            "Fix that and run this again. Or, to go back, run: {}",
            self.way_back
        );
        Err(anyhow!("{error:#}\n{why}\n{advice}")).context("Helm failed")
    }

    /// Helm does not wait for that, and until then an old pod may answer by the old configuration.
    async fn old_pods_gone(&self, client: &Client) {
        let is_draining = |pod: &Pod| pod.metadata.deletion_timestamp.is_some();
        let location = &self.rendered.location;
        while server::own_pods(client, location)
            .await
            .iter()
            .flatten()
            .any(is_draining)
        {
            sleep(POLL).await;
        }
    }

    /// The doctor's findings about the installation, once they are sound or `patience` has run out.
    pub async fn verdict(&self, client: &Client, patience: Duration) -> Vec<Finding> {
        let start = Instant::now();
        loop {
            let installation = Installation::read(client, self.rendered.location.clone()).await;
            let findings = examine(client, &installation).await;
            if start.elapsed() >= patience || !any_failed(&findings) {
                return findings;
            }
            sleep(POLL).await;
        }
    }
}

fn pod_in(objects: &[Value]) -> PodSpec {
    let deployment = objects.iter().find(|object| object["kind"] == "Deployment");
    let deployment = deployment.and_then(|object| Deployment::deserialize(object).ok());
    deployment
        .as_ref()
        .and_then(pod_template)
        .cloned()
        .unwrap_or_default()
}

pub fn image_of(pod: &PodSpec) -> Option<String> {
    pod.containers.first()?.image.clone()
}

async fn examine(client: &Client, installation: &Installation) -> Vec<Finding> {
    checks::of_server(
        &Box::pin(ServerState::read(client, installation)).await,
        None,
    )
}

/// Whether an upgrade could mend something. Helm can do nothing about Azure, or the image's password.
fn is_damaged(findings: &[Finding]) -> bool {
    let is_for_helm = |finding: &Finding| ![Link::Identity, Link::OwnImage].contains(&finding.link);
    findings
        .iter()
        .any(|finding| finding.status == Status::Failed && is_for_helm(finding))
}
