//! Small summaries of the cluster, which watches keep current on every replica.
//!
//! A pod that goes unpatched stays so, and memory may be a moment behind. So what the webhook asks
//! for comes from memory only if it lets the pod be patched. A reason not to is confirmed live.

mod pods;
mod secrets;
mod stuck;
mod target;

use std::sync::{Arc, Weak};

use futures::future::join_all;
use k8s_openapi::api::core::v1::{
    ServiceAccount, {self as core},
};
use kube::{Api, ResourceExt};
use parking_lot::Mutex;

use self::target::NamedSecrets;
pub use self::{
    pods::Pods,
    secrets::hash_of,
    target::{JudgedSecret, Namespace, Target},
};
use super::{
    context::{Change, Context, SecretId},
    tokens::Broker,
};
use crate::{
    config::Grant,
    k8s::{
        api,
        store::{Store, version_of},
        watch::{all, mirror},
    },
    rules::{
        admission::{
            account::{Account, BINDING_ACCOUNT, NewName},
            exemption::Exemption,
        },
        secret::{Layout, Template, argocd::Form},
    },
};

pub struct Cache {
    context: Arc<Context>,
    broker: Arc<Broker>,
    /// By name.
    namespaces: Store<Namespace>,
    /// By `namespace/name`.
    accounts: Store<Account>,
    pull_secrets: Arc<NamedSecrets>,
    argocd: Vec<Target>,
    /// The leader's controller owns them, so they go when it stops.
    pods: Mutex<Weak<Pods>>,
}

impl Cache {
    /// Empty until [`Self::watch`] runs.
    pub fn new(context: &Arc<Context>, broker: Arc<Broker>) -> Arc<Self> {
        let announcer = context.clone();
        let announce = move |key: &str| {
            let namespace = key.split_once('/').map_or(key, |(namespace, _)| namespace);
            announcer.announce(Change::Secret(SecretId::Namespace(namespace.into())));
        };
        let pull_secrets = NamedSecrets {
            template: template(context, &context.settings.secret_name, Layout::DockerConfig),
            store: Store::new(announce.clone()),
        };
        let shared = context.clone();
        Arc::new(Self {
            context: context.clone(),
            broker,
            accounts: Store::new(announce.clone()),
            // A namespace that is recreated, or opts in anew, has to be told what is wrong again.
            namespaces: Store::new(move |name| {
                shared.events.forget(name);
                announce(name);
            }),
            pull_secrets: pull_secrets.into(),
            argocd: argocd_targets(context),
            pods: Mutex::default(),
        })
    }

    /// Never returns.
    pub async fn watch(self: Arc<Self>) {
        let Context {
            client, settings, ..
        } = &*self.context;
        let summarise_namespace =
            |live: &core::Namespace| (live.name_any(), Namespace::of(live, settings));
        let summarise_account = |live: &ServiceAccount| self.summarise_account(live);
        // A Secret is summarised by what its namespace is entitled to, so that has to be known first.
        let pull_secrets = async {
            self.namespaces.synced().await;
            if settings.grants.iter().any(|grant| grant.is_per_namespace()) {
                self.accounts.synced().await;
            }
            self.watch_secrets(&self.pull_secrets, None).await;
        };
        let argocd = self.argocd.iter();
        tokio::join!(
            mirror(
                Api::all(client.clone()),
                all(),
                &self.namespaces,
                summarise_namespace
            ),
            mirror(
                Api::all(client.clone()),
                all(),
                &self.accounts,
                summarise_account
            ),
            pull_secrets,
            join_all(argocd.map(|target| self.watch_secrets(&target.secrets, Some(target)))),
        );
    }

    /// Returns once all that admission reads has been filled.
    pub async fn synced(&self) {
        self.namespaces.synced().await;
        self.accounts.synced().await;
        self.pull_secrets.store.synced().await;
    }

    /// The pods, which the cache goes by for as long as the caller keeps them.
    pub fn track_pods(&self) -> Arc<Pods> {
        let pods = Pods::new(&self.context);
        *self.pods.lock() = Arc::downgrade(&pods);
        pods
    }

    /// What the pods beside a Secret name, as `HOST/NAME`, if this replica knows.
    pub fn repositories_in_use(&self, id: &SecretId) -> Option<Vec<Arc<str>>> {
        match id {
            SecretId::Namespace(name) => {
                let pods = self.pods.lock().upgrade()?;
                pods.repositories(name)
            }
            SecretId::ArgoCd(_) => Some(Vec::new()),
        }
    }

    pub async fn namespace(&self, name: &str) -> api::Result<Option<Namespace>> {
        match self.namespaces.get(name) {
            Some(namespace) if !namespace.opt_in.grants().is_empty() => Ok(Some(namespace)),
            _ => self.read_namespace(name).await,
        }
    }

    /// From memory alone.
    pub fn known_namespace(&self, name: &str) -> Option<Namespace> {
        self.namespaces.get(name)
    }

    pub async fn read_namespace(&self, name: &str) -> api::Result<Option<Namespace>> {
        let namespaces = Api::<core::Namespace>::all(self.context.client.clone());
        let live = self.context.read_live(namespaces, name).await?;
        Ok(live.map(|live| {
            let namespace = Namespace::of(&live, &self.context.settings);
            self.namespaces
                .learn(name, version_of(&live), namespace.clone());
            namespace
        }))
    }

    pub async fn account(&self, namespace: &str, name: &str) -> api::Result<Option<Account>> {
        match self.known_account(namespace, name) {
            Some(account) if Exemption::of_account(&account).is_none() => Ok(Some(account)),
            _ => {
                let accounts = Api::namespaced(self.context.client.clone(), namespace);
                let live = self.context.read_live(accounts, name).await?;
                Ok(live.map(|live| self.learn_account(&live)))
            }
        }
    }

    /// From memory alone.
    pub fn known_account(&self, namespace: &str, name: &str) -> Option<Account> {
        self.accounts.get(&account_key(namespace, name))
    }

    pub fn learn_account(&self, live: &ServiceAccount) -> Account {
        let (key, account) = self.summarise_account(live);
        self.accounts.learn(&key, version_of(live), account.clone());
        account
    }

    pub fn accounts_without_reference(&self, namespace: &str) -> Vec<Box<str>> {
        self.accounts
            .keys(&account_key(namespace, ""), Account::lacks_reference)
    }

    pub fn accounts_with_reference(&self, namespace: &str, name: &NewName) -> Vec<Box<str>> {
        let lists_secret = |account: &Account| account.lists_secret;
        let mut names = self
            .accounts
            .keys(&account_key(namespace, ""), lists_secret);
        names.retain(|found| name.may_be(found));
        names
    }

    /// The Secrets of Argo CD and of the namespaces, as far as their grants are `wanted`.
    pub fn secret_ids(&self, wanted: impl Fn(&[Arc<Grant>]) -> bool) -> Vec<SecretId> {
        let argocd = self.argocd.iter().filter(|target| wanted(&target.grants));
        let argocd = argocd.map(|target| target.id.clone());
        let is_wanted = |namespace: &Namespace| wanted(namespace.opt_in.grants());
        let names = self.namespaces.keys("", is_wanted).into_iter();
        argocd
            .chain(names.map(|name| SecretId::Namespace(name.into())))
            .collect()
    }

    /// `None` if there is nothing to do about the Secret: it has not been listed yet, or its
    /// namespace is going or gone.
    pub fn target_of(&self, id: &SecretId) -> Option<Target> {
        let target = self.known_target(id)?;
        (target.secrets.store.is_synced() && !target.namespace.terminating).then_some(target)
    }

    fn known_target(&self, id: &SecretId) -> Option<Target> {
        match id {
            SecretId::Namespace(name) => {
                Some(self.target(name.clone(), self.namespaces.get(name)?))
            }
            SecretId::ArgoCd(index) => self.argocd.get(*index).cloned(),
        }
    }

    /// The pull Secret of a namespace.
    pub fn target(&self, name: Arc<str>, namespace: Namespace) -> Target {
        let mut grants = namespace.opt_in.grants().iter();
        let binds = grants.any(|grant| grant.is_per_namespace());
        let account = binds.then(|| self.known_account(&name, BINDING_ACCOUNT));
        let binding = account.flatten().and_then(|account| account.binding);
        let id = SecretId::Namespace(name.clone());
        Target::new(id, &self.pull_secrets, name, namespace, binding)
    }

    fn summarise_account(&self, live: &ServiceAccount) -> (String, Account) {
        let key = account_key(&live.namespace().unwrap_or_default(), &live.name_any());
        (key, Account::of(live, &self.context.settings.secret_name))
    }
}

fn account_key(namespace: &str, name: &str) -> String {
    [namespace, name].join("/")
}

fn template(context: &Context, name: &str, layout: Layout) -> Template {
    Template {
        name: name.into(),
        layout,
        metadata: context.settings.secret_metadata.clone(),
        installation: Some(account_key(
            &context.replica.namespace,
            &context.replica.name,
        )),
    }
}

/// One for each of Argo CD's registries in each form.
fn argocd_targets(context: &Arc<Context>) -> Vec<Target> {
    let mut targets = Vec::new();
    let Some(argocd) = &context.settings.argocd else {
        return targets;
    };
    for grant in &argocd.registries {
        for &form in Form::wanted_by(argocd) {
            let id = SecretId::ArgoCd(targets.len());
            let (announcer, change) = (context.clone(), Change::Secret(id.clone()));
            let name = form.secret_name(&context.replica.name, &grant.server);
            let secrets = Arc::new(NamedSecrets {
                template: template(context, &name, Layout::ArgoCd(form, grant.server.clone())),
                store: Store::new(move |_| announcer.announce(change.clone())),
            });
            let (name, namespace) = (
                argocd.namespace.as_str().into(),
                Namespace::with_grant(grant),
            );
            targets.push(Target::new(id, &secrets, name, namespace, None));
        }
    }
    targets
}
