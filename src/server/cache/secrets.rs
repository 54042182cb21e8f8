//! What is known of the Secrets of one name.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt};

use crate::{
    k8s::{
        api,
        store::{Store, Version, version_of},
        watch,
    },
    rules::{
        admission::account::Account,
        secret::{Observed, Template},
    },
    server::context::Context,
};

pub struct Secrets {
    context: Arc<Context>,
    pub template: Template,
    /// By namespace.
    pub store: Store<Observed>,
    accounts: Arc<Store<Account>>,
}

impl Secrets {
    pub(super) fn new(
        context: &Arc<Context>,
        template: Template,
        store: Store<Observed>,
        accounts: &Arc<Store<Account>>,
    ) -> Self {
        Self {
            context: context.clone(),
            template,
            store,
            accounts: accounts.clone(),
        }
    }

    /// Follows one namespace, or all of them.
    pub(super) async fn watch(&self, namespace: Option<&str>) {
        let secrets = api::within(&self.context.client, namespace);
        let summarise = |live: &Secret| {
            let namespace = live.namespace().unwrap_or_default();
            (namespace, self.template.observe(live))
        };
        let named = watch::named(&self.template.name);
        watch::mirror(secrets, named, &self.store, summarise).await;
    }

    /// The other installation whose Secret it is, so that this one must leave it alone.
    pub fn other_owner(&self, namespace: &str) -> Option<String> {
        let observed = self.store.get(namespace)?;
        let has_account = |installation: &str| self.accounts.get(installation).is_some();
        observed
            .ours()?
            .other_owner(has_account, Timestamp::now())
            .map(Into::into)
    }

    /// Reads the Secret live, and remembers what it finds.
    pub async fn read(&self, namespace: &str) -> api::Result<Option<Secret>> {
        let (known, _) = self.store.versioned(namespace).unzip();
        let (secrets, name) = (self.api(namespace), &self.template.name);
        let live = self.context.read_live(secrets, name).await?;
        self.learn(namespace, live.as_ref(), known.unwrap_or_default());
        Ok(live)
    }

    /// Takes in what has become of the Secret that was `known`.
    pub fn learn(&self, namespace: &str, live: Option<&Secret>, known: Version) {
        match live.map(|live| (version_of(live), self.template.observe(live))) {
            Some((version, observed)) => self.store.learn(namespace, version, observed),
            None => self.store.forget(namespace, known),
        }
    }

    pub fn api(&self, namespace: &str) -> Api<Secret> {
        Api::namespaced(self.context.client.clone(), namespace)
    }
}
