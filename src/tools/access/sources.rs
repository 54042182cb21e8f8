//! Policies and namespaces, from files or from a cluster.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::PodSpec};
use kube::{Api, Client};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    config::{
        Identity, IdentitySource, NAME_LABEL, RegistryIdentity, Settings, syntax, text, values,
    },
    k8s::api,
    tools::{
        checks::server::judge_replicas,
        cluster::{
            installation::{
                Installation, Location, {self},
            },
            namespaces::Namespaces,
        },
        finding::{Finding, Link, Status},
    },
};

/// `kubectl get namespaces -o json` prints about 1 KiB for each.
const MAX_LISTING_MIB: u64 = 64;

pub struct Policy {
    pub settings: Settings,
    /// The installation that has it, unless it comes from a file.
    pub location: Option<Location>,
    /// For each credential file of a running pullkey, its Secret as `NAME/KEY`.
    mounts: BTreeMap<PathBuf, PathBuf>,
    /// Says that `settings` are not the ConfigMap's, or may not be in force everywhere.
    pub doubt: Option<Finding>,
}

impl Policy {
    pub fn of_values(text: &str) -> Result<Self> {
        Ok(Self {
            settings: values::settings(text, &[])?,
            location: None,
            mounts: BTreeMap::new(),
            doubt: None,
        })
    }

    pub fn read(path: &Path) -> Result<Self> {
        let text = text::read(path)?;
        let is_partial = values::tree(&text)
            .is_ok_and(|tree| tree["identities"].is_null() && !tree["registries"].is_null());
        let hint = if is_partial {
            " has no `identities`; give all of the values, as `helm get values` prints them"
        } else {
            ""
        };
        Self::of_values(&text).with_context(|| format!("{}{hint}", path.display()))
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
            mounts: pod.as_ref().and_then(mounts).unwrap_or_default(),
        })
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

pub fn read_namespaces(path: &Path) -> Result<Namespaces> {
    namespaces_in(&text::read_up_to(path, MAX_LISTING_MIB)?)
        .with_context(|| path.display().to_string())
}

/// Takes manifests, or a list as `kubectl get` prints it. Objects of other kinds are passed over.
pub fn namespaces_in(text: &str) -> Result<Namespaces> {
    #[derive(Deserialize)]
    struct Metadata {
        name: String,
        labels: Option<BTreeMap<String, String>>,
    }

    // The default budget would refuse a few thousand namespaces.
    let options = serde_saphyr::options! { with_snippet: false, budget: None };
    let documents: Vec<Value> =
        serde_saphyr::from_multiple_with_options(text, options).context("not valid YAML")?;
    let mut namespaces = Namespaces::new();
    for document in &documents {
        let items = document["items"].as_array().into_iter().flatten();
        let is_namespace = |object: &&Value| {
            object["kind"] == "Namespace"
                || (document["kind"] == "NamespaceList" && object["kind"].is_null())
        };
        for object in items.chain([document]).filter(is_namespace) {
            let Metadata { name, labels } = serde_path_to_error::deserialize(&object["metadata"])
                .with_context(|| {
                format!(
                    "the metadata of Namespace {} is not valid",
                    object["metadata"]["name"]
                )
            })?;
            ensure!(
                syntax::is_dns_label(&name),
                "{name:?} is not a namespace's name"
            );
            let mut labels = labels.unwrap_or_default();
            // The API server sets this one on every namespace.
            labels.insert(NAME_LABEL.into(), name.clone());
            if namespaces
                .insert(name.clone(), labels.clone())
                .is_some_and(|first| first != labels)
            {
                bail!("namespace {name} is there twice, with different labels; keep one");
            }
        }
    }
    ensure!(
        !namespaces.is_empty(),
        "holds no Namespace; give manifests, or the output of `kubectl get namespaces -o yaml`"
    );
    Ok(namespaces)
}
