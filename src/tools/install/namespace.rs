//! The Secrets that the commands keep beside the release, and those that its values name.

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Namespace, Secret},
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams},
};

use crate::{config::MANAGED_BY, k8s::api, rules::problem::Kind, tools::values_file::Values};

/// Not the server's own, or it and `cleanup` would take these Secrets for theirs.
const MANAGER: &str = "pullkey-setup";

#[derive(Clone, Copy)]
pub struct ReleaseNamespace<'a> {
    pub client: &'a Client,
    pub name: &'a str,
}

impl ReleaseNamespace<'_> {
    /// The same from every machine, whatever its kubeconfig calls the cluster.
    pub async fn cluster_id(&self) -> Result<String> {
        let system = api::call(Api::<Namespace>::all(self.client.clone()).get("kube-system")).await;
        Ok(system
            .context("cannot tell which cluster this is")?
            .uid()
            .unwrap_or_default())
    }

    /// Whether Helm has a record of that release, which it keeps in Secrets.
    pub async fn has_release(&self, release: &str) -> Result<bool> {
        let of_release = ListParams::default()
            .labels(&format!("owner=helm,name={release}"))
            .limit(1);
        let found = api::call(self.secrets().list_metadata(&of_release)).await;
        Ok(!found
            .context("cannot tell whether the release exists")?
            .items
            .is_empty())
    }

    pub async fn deployment(&self, name: &str) -> Result<Option<Deployment>> {
        let found = api::get(self.client, self.name, name).await;
        found.with_context(|| format!("cannot read Deployment {}/{name}", self.name))
    }

    pub async fn secret(&self, name: &str) -> Result<Option<Secret>> {
        let found = api::get(self.client, self.name, name).await;
        found.with_context(|| format!("cannot read Secret {}/{name}", self.name))
    }

    /// Fails if the name is taken by a Secret that the commands did not write.
    pub async fn own_secret(&self, name: &str) -> Result<Option<Secret>> {
        let found = self.secret(name).await?;
        ensure!(
            found.as_ref().is_none_or(is_own),
            "Secret {}/{name} is not pullkey's, and is in the way; rename or delete it",
            self.name
        );
        Ok(found)
    }

    /// Fails if `values` newly name a key that no Secret has, or will have once `coming` are stored.
    ///
    /// For one that the `installed` values name too, it returns a warning: that must not hold up
    /// an unrelated change.
    pub async fn check_references(
        &self,
        values: &Values,
        installed: Option<&Values>,
        coming: &[Secret],
    ) -> Result<Vec<String>> {
        let known = installed.map(Values::secret_references).unwrap_or_default();
        let mut warnings = Vec::new();
        for reference in values.secret_references() {
            let (path, name, key) = (&reference.path, reference.name, reference.key);
            let secret = match coming.iter().find(|secret| secret.name_any() == name) {
                Some(secret) => Some(secret.clone()),
                None => self.secret(name).await?,
            };
            let fault = match secret.map(|secret| secret.data.unwrap_or_default()) {
                Some(data) if data.contains_key(key) => continue,
                Some(_) => "has no such key",
                None => "does not exist",
            };
            let message = format!(
                "{path} names the key {key} of Secret {}/{name}, and that Secret {fault}. Create it or add the key, or correct the values.",
                self.name
            );
            if !known.contains(&reference) {
                bail!(Kind::Refused.because(message));
            }
            warnings.push(message);
        }
        Ok(warnings)
    }

    /// Makes the namespace too, if need be.
    pub async fn store(&self, mut secret: Secret) -> Result<()> {
        let namespaces = Api::<Namespace>::all(self.client.clone());
        if api::call(namespaces.get_opt(self.name)).await?.is_none() {
            let metadata = ObjectMeta {
                name: Some(self.name.into()),
                ..ObjectMeta::default()
            };
            let namespace = Namespace {
                metadata,
                ..Namespace::default()
            };
            let created = api::call(namespaces.create(&PostParams::default(), &namespace)).await;
            created.with_context(|| format!("cannot create namespace {}", self.name))?;
        }
        let (name, params) = (secret.name_any(), PatchParams::apply(MANAGER).force());
        secret
            .labels_mut()
            .insert(MANAGED_BY.into(), MANAGER.into());
        let written = api::call(self.secrets().patch(&name, &params, &Patch::Apply(secret))).await;
        written
            .map(drop)
            .with_context(|| format!("cannot write Secret {}/{name}", self.name))
    }

    pub async fn delete_secret(&self, name: &str) -> Result<()> {
        let deleted = api::call(self.secrets().delete_opt(name, &DeleteParams::default())).await;
        deleted
            .map(drop)
            .with_context(|| format!("cannot delete Secret {}/{name}", self.name))
    }

    /// Fails if Flux manages the release, since it would undo any change.
    pub async fn refuse_if_flux_manages(&self, installation: &str) -> Result<()> {
        let deployment = self.deployment(installation).await?;
        let owner = deployment
            .as_ref()
            .and_then(|found| found.labels().get("helm.toolkit.fluxcd.io/name"));
        match owner {
            Some(owner) => bail!(
                "Flux's HelmRelease {owner} manages this release, and would put it back; remove it there first"
            ),
            None => Ok(()),
        }
    }

    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), self.name)
    }
}

/// Whether `setup` or `install` wrote it.
pub fn is_own(secret: &Secret) -> bool {
    secret
        .labels()
        .get(MANAGED_BY)
        .is_some_and(|manager| manager == MANAGER)
}
