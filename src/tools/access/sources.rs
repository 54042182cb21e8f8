//! A policy, from values, from what Helm rendered, or from a cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::PodSpec};
use kube::{Api, Client};

use crate::{
    config::{Environment, Identity, IdentitySource, RegistryIdentity, Settings, values},
    k8s::api,
    rules::access::policy::labels_read,
    tools::{
        checks::server::judge_replicas,
        cluster::installation::{
            Installation, Location, {self},
        },
        finding::{Finding, Link, Status},
        inputs::values::GivenValues,
    },
};

pub struct Policy {
    pub settings: Settings,
    /// The installation that has it, unless it comes from a file.
    pub location: Option<Location>,
    /// For each credential file of a running pullkey, its Secret as `NAME/KEY`.
    mounts: BTreeMap<PathBuf, PathBuf>,
    /// Says why `settings` may not be all that is in force.
    pub doubt: Option<Finding>,
    /// The labels that choose a grant and are locked, if values say so.
    locked: Option<BTreeSet<String>>,
}

impl From<Settings> for Policy {
    fn from(settings: Settings) -> Self {
        Self {
            settings,
            location: None,
            mounts: BTreeMap::new(),
            doubt: None,
            locked: None,
        }
    }
}

impl Policy {
    pub fn of_values(text: &str) -> Result<Self> {
        Ok(values::settings(text, &[])?.into())
    }

    /// `pod` is the one that would be started with that `configuration`.
    pub fn of_rendered(configuration: &str, pod: &PodSpec) -> Result<Self> {
        let settings = Settings::parse(configuration, &[], &Environment::default());
        Ok(Self {
            mounts: mounts(pod).unwrap_or_default(),
            ..settings
                .context("in the configuration that Helm rendered")?
                .into()
        })
    }

    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let given = GivenValues::read(paths)?;
        let is_partial = values::tree(&given.text)
            .is_ok_and(|tree| tree["identities"].is_null() && !tree["registries"].is_null());
        let hint = if is_partial {
            " has no `identities`; give each file of the values with its own --values, or all of them as `helm get values` prints them"
        } else {
            ""
        };
        let settings = values::settings(&given.text, &[]);
        let settings = settings.with_context(|| format!("{}{hint}", given.name))?;
        Ok(Self::given(settings, given))
    }

    /// Like [`Policy::read`], but the values need not say who signs in.
    pub fn read_grants(paths: &[PathBuf]) -> Result<Self> {
        let given = GivenValues::read(paths)?;
        let settings = values::grants_alone(&given.text).context(given.name.clone())?;
        Ok(Self::given(settings, given))
    }

    fn given(settings: Settings, given: GivenValues) -> Self {
        let tree = values::tree(&given.text).unwrap_or_default();
        let (lock, mut locked) = (&tree["lockLabels"], labels_read(&settings));
        let is_excepted = |key: &String| {
            lock["except"]
                .as_array()
                .into_iter()
                .flatten()
                .any(|one| one == key)
        };
        locked.retain(|key| lock["enabled"] != false && !is_excepted(key));
        Self {
            locked: Some(locked),
            doubt: given.doubt.map(|why| Status::Warning.on(Link::Values, why)),
            ..settings.into()
        }
    }

    /// `None` if pullkey is not installed.
    pub async fn installed(client: &Client, location: Option<&Location>) -> Result<Option<Self>> {
        match installation::only_one(client, location).await? {
            Some(installed) => Self::of_installation(client, installed).await.map(Some),
            None => Ok(None),
        }
    }

    pub async fn of_installation(client: &Client, installed: Installation) -> Result<Self> {
        let caveat = installed.caveat().cloned();
        let Installation {
            location,
            settings,
            mismatch,
        } = installed;
        let settings = settings.map_err(|finding| anyhow!(finding.message))?;
        let deployments = Api::<Deployment>::namespaced(client.clone(), &location.namespace);
        let deployment = api::call(deployments.get_opt(&location.name)).await;
        let deployment =
            deployment.with_context(|| format!("cannot read Deployment {location}"))?;
        let is_settled = judge_replicas(deployment.as_ref(), &location).status == Status::Ok;
        let unsettled = format!(
            "Not every replica of {location} is ready and current. Some may still run an earlier policy than the one that is used here."
        );
        let unsettled = (!is_settled).then(|| Status::Warning.on(Link::Replicas, unsettled));
        let leader_pod = mismatch.and_then(|mismatch| mismatch.leader_pod);
        let pod = leader_pod.or_else(|| deployment?.spec?.template.spec);
        Ok(Self {
            settings,
            location: Some(location),
            doubt: caveat.or(unsettled),
            locked: None,
            mounts: pod.as_ref().and_then(mounts).unwrap_or_default(),
        })
    }

    /// The safeguards of `before` that this policy does without. Tenants can then take more than their grant.
    pub fn safeguards_lost_since(&self, before: &Self) -> Vec<Finding> {
        let mut lost = Vec::new();
        if before.settings.guard_cached_images && !self.settings.guard_cached_images {
            lost.push(
                "The guard is turned off, so a pod can start any image that its node has.".into(),
            );
        }
        if let (Some(old), Some(new)) = (&before.locked, &self.locked) {
            let read = labels_read(&self.settings);
            let freed = old.difference(new).filter(|key| read.contains(*key));
            lost.extend(freed.map(|key| format!("The label {key} is no longer locked, so whoever can label a namespace chooses its grant.")));
        }
        lost.into_iter()
            .map(|message: String| Status::Warning.on(Link::Safeguard, message))
            .collect()
    }

    /// The Secret that a credential file comes from, as `NAME/KEY`.
    pub fn source_of<'a>(&'a self, file: &'a PathBuf) -> &'a Path {
        self.mounts.get(file).unwrap_or(file)
    }

    /// Equal for logins that are the same to a registry, whatever they are called.
    pub fn identity_of(&self, login: &RegistryIdentity) -> String {
        let source = |file: &PathBuf| self.source_of(file).display().to_string();
        match &login.source {
            IdentitySource::Static(login) => {
                format!("{} {}", login.username, source(&login.password_file))
            }
            IdentitySource::Acr(acr) => match &acr.identity {
                Identity::Application { principal, .. } => format!("{principal:?}"),
                Identity::CredentialsFile {
                    path, authority, ..
                } => format!("{} {authority:?}", source(path)),
                other => format!("{other:?}"),
            },
        }
    }
}

fn mounts(pod: &PodSpec) -> Option<BTreeMap<PathBuf, PathBuf>> {
    let mut files = BTreeMap::new();
    for mount in pod.containers.first()?.volume_mounts.iter().flatten() {
        let volume = pod
            .volumes
            .iter()
            .flatten()
            .filter(|volume| volume.name == mount.name);
        let sources = volume.filter_map(|volume| volume.projected.as_ref()?.sources.as_ref());
        for secret in sources
            .flatten()
            .filter_map(|source| source.secret.as_ref())
        {
            for item in secret.items.iter().flatten() {
                files.insert(
                    Path::new(&mount.mount_path).join(&item.path),
                    Path::new(&secret.name).join(&item.key),
                );
            }
        }
    }
    Some(files)
}
