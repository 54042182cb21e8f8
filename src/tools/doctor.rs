//! Gathers what one namespace's chain is judged by, with the user's own rights.

use std::collections::BTreeMap;

use anyhow::{Context, bail};
use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use kube::{Api, Client, ResourceExt};
use serde::Serialize;

use super::{
    checks::{
        Examination, Trials, images, pods,
        stuck::Stuck,
        {self},
    },
    cluster::{
        argocd,
        dry_run_pod::{
            DryRunPod, {self},
        },
        events::Warnings,
        flux,
        installation::{
            Location, {self},
        },
        namespace::{NamespaceState, SecretClues},
        policy::NamespacePolicy,
        registry,
        server::ServerState,
        workloads::{Selection, WorkloadName},
    },
    finding::{Finding, Link, Status},
    shell::Target,
};
use crate::{
    azure::Http,
    k8s::api::{
        Reply, {self},
    },
    rules::{
        access::{grants, image, scope::samples},
        admission::account::Account,
        stuck::{fields::Pod, pod::Workload},
    },
};

/// What the user wants to know.
pub struct DoctorQuery {
    pub namespace: String,
    pub image: Option<String>,
    pub pod: Option<WorkloadName>,
    pub installation: Option<Location>,
    pub secret_name: Option<String>,
    /// For printed commands.
    pub cluster: Target,
}

/// The field names are part of the JSON output.
#[derive(Default, Serialize)]
pub struct Diagnosis {
    pub namespace: String,
    pub installation: Option<Location>,
    pub findings: Vec<Finding>,
    pub pods: Vec<Stuck>,
    /// The pod that `--pod` led to. A workload may have none.
    #[serde(skip)]
    pub examined: Option<Workload>,
}

impl DoctorQuery {
    pub async fn diagnose(&self, client: &Client, http: &Http) -> anyhow::Result<Diagnosis> {
        let name = &self.namespace;
        let labels = match api::call(Api::<Namespace>::all(client.clone()).get(name)).await {
            Err(error) if error.is_not_found() => bail!("namespace {name} does not exist"),
            found => found.ok().map(|namespace| namespace.labels().clone()),
        };
        let (pods, example) = match Selection::read(client, name, self.pod.as_ref()).await {
            Err(error) if error.is_not_found() => return Err(error).context("--pod"),
            Err(error) => (Err(error), None),
            Ok(Selection { pods, example }) => (Ok(pods), example),
        };
        let installations = installation::find(client, self.installation.as_ref()).await;
        let known = installations.as_deref().unwrap_or_default();
        let workloads = pods.as_deref().unwrap_or_default();
        let policy = NamespacePolicy::choose(name, labels.as_ref(), known, workloads);

        let mut server = None;
        if let Some(installation) = policy.installation.filter(|_| !policy.is_undecided()) {
            let state = server.insert(Box::pin(ServerState::read(client, installation)).await);
            state.try_image_password(http).await;
        }
        let is_served = !installations.as_ref().is_ok_and(Vec::is_empty)
            && !policy.is_out()
            && !policy.grants().is_some_and(<[_]>::is_empty);
        let account = example.as_ref().map_or("default", |pod| &pod.account);
        let asked = example
            .as_ref()
            .map_or(self.image.as_slice(), |pod| &pod.images);
        let mut dry_run = None;
        if is_served {
            let image = image_for_dry_run(&policy, asked, workloads);
            dry_run = Some(send_dry_run(client, name, account, &image).await);
        }
        let clues = SecretClues {
            name: self.secret_name.clone(),
            ..dry_run
                .as_ref()
                .map(checks::secret_clues)
                .unwrap_or_default()
        };
        let state = NamespaceState::read(client, &self.cluster, policy, pods, clues).await;
        let mut trials = None;
        if let Some(dry_run) = dry_run {
            trials = Some(
                self.try_out(client, http, &state, (account, asked), dry_run)
                    .await,
            );
        }

        let examination = Examination {
            installations: &installations,
            server: server.as_ref(),
            namespace: &state,
            trials: trials.as_ref(),
            argocd: self
                .examine_argocd(client, http, &state.policy)
                .await
                .unwrap_or_default(),
        };
        Ok(Diagnosis {
            namespace: name.clone(),
            installation: server.as_ref().map(|server| server.location().clone()),
            findings: examination.findings(),
            pods: pods::stuck(&state, trials.as_ref()),
            examined: example.filter(|pod| !pod.uid.is_empty()),
        })
    }

    /// `account` and `asked` are those of the pod or the image that the user named.
    async fn try_out(
        &self,
        client: &Client,
        http: &Http,
        state: &NamespaceState<'_>,
        (account, asked): (&str, &[String]),
        dry_run: Reply<Pod>,
    ) -> Trials {
        let policy = &state.policy;
        // A pod's other images are no concern of pullkey's.
        let matters = |text: &&String| {
            let is_ours = |host| policy.serves(host) || grants::is_azure(host, policy.settings());
            self.image.is_some() || image::registry(text).is_some_and(is_ours)
        };
        let mut images: Vec<_> = asked.iter().filter(matters).cloned().collect();
        let failing = pods::worth_trying(state).into_iter();
        images.extend(failing.filter(|image| !asked.contains(image)));

        let sign_ins = registry::sign_in(http, state, &images).await;
        let mut pulls = BTreeMap::new();
        for text in &images {
            if let Some((image, held)) = images::to_try(state, &sign_ins, text) {
                let password = held.password_for(image.repository);
                let findings = registry::try_image(http, &held.server, &image, password).await;
                pulls.insert(text.clone(), findings);
            }
        }
        Trials {
            account: account.into(),
            dry_run,
            flux: flux::read(client, Some(policy.name)).await,
            image_updater: argocd::image_updater(client, policy.name).await,
            warnings: Warnings::read(&Api::namespaced(client.clone(), policy.name)).await,
            sign_ins,
            images,
            pulls,
            has_subject: self.image.is_some() || self.pod.is_some(),
        }
    }

    /// `None` unless this is Argo CD's namespace. Where that has no pull Secret, `--image` is tried as Argo CD.
    async fn examine_argocd(
        &self,
        client: &Client,
        http: &Http,
        policy: &NamespacePolicy<'_>,
    ) -> Option<Vec<Finding>> {
        let (settings, granted) = (policy.settings()?, policy.argocd()?);
        let secrets = argocd::secrets(client, &policy.installation?.location, granted).await;
        let warnings = Warnings::read(&Api::namespaced(client.clone(), policy.name)).await;
        let mut findings = Vec::new();
        for secret in &secrets {
            let expected = checks::argocd::expected(settings, granted, secret);
            findings.extend(checks::argocd::health(&expected, secret, &warnings));
        }
        findings.extend(checks::argocd::all_left_out(&secrets, None));
        findings.extend(checks::argocd::bare_host(granted));

        let asked = self
            .image
            .as_deref()
            .filter(|_| policy.is_for_argocd_alone());
        if let Some(text) = asked {
            match checks::argocd::to_try(&secrets, text) {
                Ok((image, held)) => findings
                    .extend(registry::try_image(http, &held.server, &image, &held.password).await),
                Err(why) => findings.push(Status::Failed.on(Link::Image, why)),
            }
        }
        Some(findings)
    }
}

impl Diagnosis {
    /// Whether neither the Secret nor a new pod could be looked at, on which all else depends.
    pub fn is_blind(&self) -> bool {
        let is_decisive = |finding: &&Finding| {
            [Link::Secret, Link::Admission, Link::ArgoCd].contains(&finding.link)
        };
        let mut decisive = self.findings.iter().filter(is_decisive);
        decisive.all(|finding| finding.status == Status::NotChecked)
    }
}

fn image_for_dry_run(policy: &NamespacePolicy, asked: &[String], pods: &[Workload]) -> String {
    // The webhook's warning about a failing image can tell a tenant what the configuration would.
    let failures = pods.iter().flat_map(|pod| &pod.failures);
    let failing = failures
        .map(|failure| &failure.image)
        .find(|text| policy.grants().is_none() && grants::is_azure(image::host(text), None));
    // A policy on registries is likeliest to accept one that the namespace uses.
    let granted = policy.grants().and_then(<[_]>::first).map(|grant| {
        let repository = samples(&grant.rights).into_iter().next();
        let repository = repository.as_deref().unwrap_or(dry_run_pod::NAME);
        format!("{}/{repository}:1", grant.server)
    });
    let known = asked.first().or(failing).cloned().or(granted);
    known.unwrap_or_else(|| format!("{}:1", dry_run_pod::NAME))
}

async fn send_dry_run(client: &Client, namespace: &str, account: &str, image: &str) -> Reply<Pod> {
    let found = api::get::<ServiceAccount>(client, namespace, account).await;
    let limits_secrets = found
        .iter()
        .flatten()
        .any(|found| Account::of(found, "").limits_secrets);
    let pod = DryRunPod {
        namespace,
        account,
        image,
        labels: None,
        // A pod with a list of its own inherits nothing, so only the webhook can add the reference.
        pull_secrets: &Vec::from_iter((!limits_secrets).then(|| dry_run_pod::NAME.into())),
    };
    pod.send(client).await
}
