//! What `setup --install` reads in the cluster, and the Secrets that it puts beside the release.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Namespace, Node, Secret},
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams},
};
use serde_json::json;

use super::{
    Plan,
    plan::{CERTIFICATE_KEY, CREDENTIALS_KEY, Identity},
};
use crate::{config::MANAGED_BY, k8s::api, tools::values_file::ARCHITECTURE};

/// Not pullkey's own, or the server and `cleanup` would take these Secrets for theirs.
const MANAGER: &str = "pullkey-setup";

/// The release's namespace.
pub struct Home<'a> {
    pub client: &'a Client,
    pub namespace: &'a str,
}

impl Home<'_> {
    /// The same from every machine, whatever its kubeconfig calls the cluster.
    pub async fn cluster_id(&self) -> Result<String> {
        let system = api::call(Api::<Namespace>::all(self.client.clone()).get("kube-system")).await;
        Ok(system
            .context("cannot tell which cluster this is")?
            .uid()
            .unwrap_or_default())
    }

    /// Those of the Linux nodes.
    pub async fn architectures(&self) -> Result<Vec<String>> {
        let (nodes, linux) = (
            Api::all(self.client.clone()),
            ListParams::default().labels("kubernetes.io/os=linux"),
        );
        let found = api::list(&nodes, linux, |node: Node| {
            node.labels().get(ARCHITECTURE).cloned()
        })
        .await;
        found.context("cannot list the nodes")
    }

    /// Whether an installation of that name runs here, however it came.
    pub async fn has_installation(&self, name: &str) -> Result<bool> {
        let maps = Api::<ConfigMap>::namespaced(self.client.clone(), self.namespace);
        Ok(api::call(maps.get_opt(name))
            .await
            .context("cannot tell whether pullkey is installed")?
            .is_some())
    }

    /// Whether Helm has a record of that release, which it keeps in Secrets.
    pub async fn has_release(&self, name: &str) -> Result<bool> {
        let of_release = ListParams::default()
            .labels(&format!("owner=helm,name={name}"))
            .limit(1);
        let found = api::call(self.secrets().list_metadata(&of_release)).await;
        Ok(!found
            .context("cannot tell whether the release exists")?
            .items
            .is_empty())
    }

    /// One of setup's. Somebody else's counts as none.
    pub async fn secret(&self, name: &str) -> Result<Option<Secret>> {
        Ok(self.read(name).await?.filter(is_setups))
    }

    /// Fails if setup would have to overwrite somebody else's.
    pub async fn ensure_free(&self, name: &str) -> Result<()> {
        let is_free = self.read(name).await?.as_ref().is_none_or(is_setups);
        ensure!(
            is_free,
            "Secret {}/{name} is not setup's, and is in the way; rename or delete it",
            self.namespace
        );
        Ok(())
    }

    /// Makes the namespace too, if need be.
    pub async fn store(&self, name: &str, mut secret: Secret) -> Result<()> {
        let namespaces = Api::<Namespace>::all(self.client.clone());
        if api::call(namespaces.get_opt(self.namespace))
            .await?
            .is_none()
        {
            let metadata = ObjectMeta {
                name: Some(self.namespace.into()),
                ..ObjectMeta::default()
            };
            let created = api::call(namespaces.create(
                &PostParams::default(),
                &Namespace {
                    metadata,
                    ..Namespace::default()
                },
            ))
            .await;
            created.with_context(|| format!("cannot create namespace {}", self.namespace))?;
        }
        secret.metadata.name = Some(name.into());
        secret
            .labels_mut()
            .insert(MANAGED_BY.into(), MANAGER.into());
        let written = api::call(self.secrets().patch(
            name,
            &PatchParams::apply(MANAGER).force(),
            &Patch::Apply(secret),
        ))
        .await;
        written
            .map(drop)
            .with_context(|| format!("cannot write Secret {}/{name}", self.namespace))
    }

    /// A service principal's files, if that is the plan's identity.
    pub async fn store_credentials(&self, plan: &Plan) -> Result<()> {
        let Identity::ServicePrincipal {
            file,
            certificate,
            secret,
            ..
        } = &plan.identity
        else {
            return Ok(());
        };
        let read = |(key, path): (&str, &Path)| {
            let bytes =
                fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            Ok((key.into(), ByteString(bytes)))
        };
        let files = [(CREDENTIALS_KEY, &**file)]
            .into_iter()
            .chain(certificate.as_deref().map(|path| (CERTIFICATE_KEY, path)));
        let data = Some(files.map(read).collect::<Result<_>>()?);
        self.store(
            secret,
            Secret {
                data,
                ..Secret::default()
            },
        )
        .await
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        api::call(self.secrets().delete_opt(name, &DeleteParams::default())).await?;
        Ok(())
    }

    /// Notes, before Helm runs, that setup is the one who installs this release. Helm's own record
    /// would not outlast an upgrade by other means.
    pub async fn claim(&self, installation: &str) -> Result<()> {
        let note = json!({ "data": { "note": ByteString(b"`pullkey setup --remove` may uninstall this release.".into()) } });
        self.store(&claim_name(installation), serde_json::from_value(note)?)
            .await
    }

    async fn read(&self, name: &str) -> Result<Option<Secret>> {
        let found = api::call(self.secrets().get_opt(name)).await;
        found.with_context(|| format!("cannot read Secret {}/{name}", self.namespace))
    }

    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), self.namespace)
    }
}

pub fn claim_name(installation: &str) -> String {
    format!("{installation}-setup")
}

pub fn is_setups(secret: &Secret) -> bool {
    secret
        .labels()
        .get(MANAGED_BY)
        .is_some_and(|manager| manager == MANAGER)
}
