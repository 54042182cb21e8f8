//! Changing the accounts and Secrets in a namespace, and waiting for what pullkey does to them.

use std::{fmt::Debug, time::Duration};

use anyhow::{Result, ensure};
use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{Secret, ServiceAccount},
};
use kube::{
    Resource, ResourceExt,
    api::{Patch, PatchParams},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{Namespace, PullSecret, pull_secrets, throughout, until};

/// Long enough for a write that has been decided on to arrive.
pub const A_WHILE: Duration = Duration::from_secs(3);

/// An `imagePullSecrets` list.
pub fn references(names: &[&str]) -> Value {
    names.iter().map(|name| json!({"name": name})).collect()
}

/// A ServiceAccount that lists these pull secrets.
pub fn account(name: &str, secrets: &[&str]) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ServiceAccount",
        "metadata": {"name": name},
        "imagePullSecrets": references(secrets),
    })
}

impl Namespace {
    /// Sends a merge patch, and returns the stored object.
    pub async fn merge<K>(&self, name: &str, patch: Value) -> Result<K>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
        K: Clone + Debug + DeserializeOwned,
    {
        let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
        Ok(self.api().patch(name, &params, &patch).await?)
    }

    /// Waits until the account lists exactly these pull secrets, in this order.
    pub async fn account_lists(&self, name: &str, secrets: &[&str]) -> Result<ServiceAccount> {
        until(
            &format!("account {}/{name} lists {secrets:?}", self.name),
            || self.account(name),
            |account| pull_secrets(account) == secrets,
        )
        .await
    }

    /// Requires that nothing writes to the account once `looked` has shown that the controller has
    /// had its chance, as [`crate::Setup::controller_has_looked`] does.
    pub async fn account_stays<T>(
        &self,
        account: &ServiceAccount,
        looked: impl Future<Output = Result<T>>,
    ) -> Result<()> {
        looked.await?;
        throughout(A_WHILE, "the account is left alone", || async {
            let now = self.account(&account.name_any()).await?;
            ensure!(now == *account, "{account:?} became {now:?}");
            Ok(())
        })
        .await
    }

    pub async fn has_secret(&self, name: &str) -> Result<bool> {
        Ok(self.api::<Secret>().get_opt(name).await?.is_some())
    }

    /// Waits until there is no such Secret.
    pub async fn secret_goes(&self, name: &str) -> Result<()> {
        let what = format!("Secret {}/{name} is gone", self.name);
        until(&what, || self.has_secret(name), |found| !found).await?;
        Ok(())
    }

    /// Like [`Self::account_stays`], for a Secret that must not appear.
    pub async fn secret_stays_away<T>(
        &self,
        name: &str,
        looked: impl Future<Output = Result<T>>,
    ) -> Result<()> {
        looked.await?;
        throughout(A_WHILE, "there is no Secret", || async {
            ensure!(!self.has_secret(name).await?, "{} has {name}", self.name);
            Ok(())
        })
        .await
    }

    /// Like [`Self::account_stays`], for a Secret that nothing may write to.
    pub async fn secret_stays<T>(
        &self,
        secret: &PullSecret,
        looked: impl Future<Output = Result<T>>,
    ) -> Result<()> {
        looked.await?;
        throughout(A_WHILE, "the Secret is left alone", || async {
            let now = self.pull_secret(&secret.object.name_any()).await?;
            ensure!(now.version() == secret.version(), "it became {now:?}");
            Ok(())
        })
        .await
    }

    /// Somebody else's pull Secret, with a login for another registry.
    pub async fn create_foreign_secret(&self, name: &str) -> Result<PullSecret> {
        self.create_pull_secret(name, &crate::docker_config("ghcr.io", "team", "theirs"))
            .await
    }
}
