//! Namespaces and accounts for the webhook: from memory, or live when memory may be behind.
//!
//! Live reads are boxed, so that a warm admission does not carry their state.

use k8s_openapi::api::core::v1 as core;
use kube::Api;

use super::{Cluster, Namespace};
use crate::{
    k8s::{accounts, api, store::version_of},
    rules::{account::Account, secret::Observed},
};

impl Cluster {
    /// A pod that goes unpatched stays so, and its namespace may have been labelled a moment
    /// ago. So only a grant is taken from memory, and the lack of one is checked.
    pub async fn namespace(&self, name: &str) -> Result<Option<Namespace>, api::Error> {
        match self.namespaces.get(name) {
            Some(namespace) if !namespace.opt_in.grants().is_empty() => Ok(Some(namespace)),
            _ => Box::pin(self.read_namespace(name)).await,
        }
    }

    pub async fn read_namespace(&self, name: &str) -> Result<Option<Namespace>, api::Error> {
        self.metrics.live_read("namespace");
        let api = Api::<core::Namespace>::all(self.client.clone());
        Ok(api::call(api.get_opt(name)).await?.map(|live| {
            let namespace = Namespace::of(&live, &self.settings);
            self.namespaces
                .learn(name, version_of(&live), namespace.clone());
            namespace
        }))
    }

    pub async fn account(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Account>, api::Error> {
        if let Some(account) = self.accounts.get(&accounts::key(namespace, name)) {
            return Ok(Some(account));
        }
        self.metrics.live_read("serviceaccount");
        let live = Box::pin(api::call(self.account_api(namespace).get_opt(name))).await?;
        Ok(live.map(|live| self.learn_account(&live)))
    }

    pub fn secret_is_foreign(&self, namespace: &str) -> bool {
        matches!(
            self.pull_secrets.store.get(namespace),
            Some(Observed::Foreign(_))
        )
    }
}
