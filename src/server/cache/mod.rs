//! Small summaries of the cluster, which watches keep current on every replica.
//!
//! A pod that goes unpatched stays so, and memory may be a moment behind. So what the webhook asks
//! for comes from memory only if it lets the pod be patched. A reason not to is confirmed live.

mod secrets;

use std::sync::Arc;

use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{self as core, ServiceAccount};
use kube::{Api, ResourceExt};
use tokio::sync::broadcast;

pub use self::secrets::Secrets;
use super::context::Context;
use crate::{
    config::{Grant, Host},
    k8s::{
        api,
        store::{Store, version_of},
        watch::{all, mirror},
    },
    rules::{
        access::grants::OptIn,
        admission::{
            NamespaceGrants,
            account::{Account, BINDING_ACCOUNT, Binding, NewName},
            exemption::Exemption,
        },
        secret::{Layout, Observed, Template, argocd::Form},
    },
};

pub struct Cache {
    context: Arc<Context>,
    /// A controller that falls too far behind these looks at everything again.
    pub changes: broadcast::Sender<SecretId>,
    /// By name.
    pub namespaces: Store<Namespace>,
    /// By `namespace/name`.
    pub accounts: Arc<Store<Account>>,
    pub pull_secrets: Arc<Secrets>,
    argocd: Vec<Target>,
}

/// All that is kept of a namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Namespace {
    pub opt_in: OptIn,
    /// Why it does not get some of its patterns.
    pub dropped: Box<[String]>,
    pub terminating: bool,
    uid: Box<str>,
    created_at: Option<Timestamp>,
}

/// What is looked after as one unit: a Secret, and the accounts beside it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SecretId {
    Namespace(Arc<str>),
    /// One of Argo CD's Secrets, by index.
    ArgoCd(usize),
}

/// One Secret, and what it should hold.
#[derive(Clone)]
pub struct Target {
    pub subject: SecretId,
    pub secrets: Arc<Secrets>,
    pub namespace: Arc<str>,
    pub uid: Box<str>,
    pub created_at: Option<Timestamp>,
    pub grants: Box<[Arc<Grant>]>,
    /// The registries that `grants` leaves out until the namespace brings an identity.
    pub unbound: Box<[Host]>,
    pub binding: Option<Box<Binding>>,
}

impl Target {
    pub fn namespace_grants(&self) -> NamespaceGrants<'_> {
        NamespaceGrants {
            grants: &self.grants,
            unbound: &self.unbound,
        }
    }
}

impl Cache {
    /// Empty until [`Self::watch`] runs.
    pub fn new(context: &Arc<Context>) -> Arc<Self> {
        let (settings, replica) = (&context.settings, &context.replica);

        let changes = broadcast::Sender::new(4096);
        let sender = changes.clone();
        let announce = move |key: &str| {
            let namespace = key.split_once('/').map_or(key, |(namespace, _)| namespace);
            sender.send(SecretId::Namespace(namespace.into())).ok();
        };
        let accounts = Arc::new(Store::new(announce.clone()));
        let secrets = |name: &str, layout, store| {
            let mut template = Template::plain(name, layout);
            template.metadata = settings.secret_metadata.clone();
            template.installation = Some(account_key(&replica.namespace, &replica.name));
            Arc::new(Secrets::new(context, template, store, &accounts))
        };
        let mut argocd = Vec::new();
        if let Some(wanted) = &settings.argocd {
            let in_each_form = |grant| {
                Form::wanted_by(wanted)
                    .iter()
                    .map(move |&form| (grant, form))
            };
            for (grant, form) in wanted.registries.iter().flat_map(in_each_form) {
                let (changes, index) = (changes.clone(), argocd.len());
                let store = Store::new(move |_| _ = changes.send(SecretId::ArgoCd(index)));
                let name = form.secret_name(&replica.name, &grant.server);
                let layout = Layout::ArgoCd(form, grant.server.clone());
                argocd.push(Target {
                    subject: SecretId::ArgoCd(index),
                    secrets: secrets(&name, layout, store),
                    namespace: wanted.namespace.as_str().into(),
                    uid: Box::default(),
                    created_at: None,
                    grants: [grant.clone()].into(),
                    unbound: Box::default(),
                    binding: None,
                });
            }
        }
        let (name, store) = (&settings.secret_name, Store::new(announce.clone()));
        let shared = context.clone();
        Arc::new(Self {
            context: context.clone(),
            changes,
            accounts: accounts.clone(),
            // A namespace that is recreated, or opts in anew, has to be told what is wrong again.
            namespaces: Store::new(move |name| {
                shared.events.forget(name);
                announce(name);
            }),
            pull_secrets: secrets(name, Layout::DockerConfig, store),
            argocd,
        })
    }

    /// Never returns.
    pub async fn watch(self: Arc<Self>) {
        let client = &self.context.client;
        let argocd = self.argocd.iter();
        tokio::join!(
            mirror(Api::all(client.clone()), all(), &self.namespaces, |live| {
                self.summarise_namespace(live)
            }),
            mirror(Api::all(client.clone()), all(), &self.accounts, |live| self
                .summarise_account(live)),
            self.pull_secrets.watch(None),
            join_all(argocd.map(|target| target.secrets.watch(Some(&target.namespace)))),
        );
    }

    /// Returns once all that admission reads has been filled.
    pub async fn synced(&self) {
        self.namespaces.synced().await;
        self.accounts.synced().await;
        self.pull_secrets.store.synced().await;
    }

    pub async fn namespace(&self, name: &str) -> api::Result<Option<Namespace>> {
        match self.namespaces.get(name) {
            Some(namespace) if !namespace.opt_in.grants().is_empty() => Ok(Some(namespace)),
            _ => self.read_namespace(name).await,
        }
    }

    pub async fn read_namespace(&self, name: &str) -> api::Result<Option<Namespace>> {
        let namespaces = Api::all(self.context.client.clone());
        let live = self.context.read_live(namespaces, name).await?;
        Ok(live.map(|live| {
            let (_, namespace) = self.summarise_namespace(&live);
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
        let mut names = self
            .accounts
            .keys(&account_key(namespace, ""), |account| account.lists_secret);
        names.retain(|found| name.may_be(found));
        names
    }

    pub fn secret_is_foreign(&self, namespace: &str) -> bool {
        let observed = self.pull_secrets.store.get(namespace);
        matches!(observed, Some(Observed::Foreign(_)))
    }

    /// Argo CD's Secrets, and the namespaces that are `wanted`.
    pub fn subjects(&self, wanted: impl Fn(&[Arc<Grant>]) -> bool) -> Vec<SecretId> {
        let argocd = self.argocd.iter().filter(|target| wanted(&target.grants));
        let argocd = argocd.map(|target| target.subject.clone());
        let is_wanted = |namespace: &Namespace| wanted(namespace.opt_in.grants());
        let names = self.namespaces.keys("", is_wanted).into_iter();
        argocd
            .chain(names.map(|name| SecretId::Namespace(name.into())))
            .collect()
    }

    /// The Secret that a subject should have, if it should have one.
    pub fn target_of(&self, subject: &SecretId) -> Option<Target> {
        match subject {
            SecretId::Namespace(name) => {
                let namespace = self.namespaces.get(name)?;
                let is_owed = !namespace.terminating && !namespace.opt_in.grants().is_empty();
                is_owed.then(|| self.target(name.clone(), &namespace))
            }
            SecretId::ArgoCd(index) => {
                let target = self.argocd.get(*index)?;
                target.secrets.store.is_synced().then(|| target.clone())
            }
        }
    }

    pub fn target(&self, name: Arc<str>, namespace: &Namespace) -> Target {
        let grants = namespace.opt_in.grants();
        let binds = grants.iter().any(|grant| grant.is_per_namespace());
        let account = binds.then(|| self.known_account(&name, BINDING_ACCOUNT));
        let binding = account.flatten().and_then(|account| account.binding);
        let is_owed = |grant: &&Arc<Grant>| binding.is_some() || !grant.is_per_namespace();
        let unbound = grants.iter().filter(|grant| !is_owed(grant));
        Target {
            subject: SecretId::Namespace(name.clone()),
            secrets: self.pull_secrets.clone(),
            namespace: name,
            uid: namespace.uid.clone(),
            created_at: namespace.created_at,
            grants: grants.iter().filter(is_owed).cloned().collect(),
            unbound: unbound.map(|grant| grant.server.clone()).collect(),
            binding,
        }
    }

    pub fn summarise_namespace(&self, live: &core::Namespace) -> (String, Namespace) {
        let name = live.name_any();
        let (opt_in, decisions) = OptIn::explained(&self.context.settings, &name, live.labels());
        let namespace = Namespace {
            opt_in,
            dropped: decisions
                .into_iter()
                .flat_map(|made| made.dropped)
                .collect(),
            terminating: live.metadata.deletion_timestamp.is_some(),
            uid: live.uid().unwrap_or_default().into(),
            created_at: live.creation_timestamp().map(|time| time.0),
        };
        (name, namespace)
    }

    fn summarise_account(&self, live: &ServiceAccount) -> (String, Account) {
        let key = account_key(&live.namespace().unwrap_or_default(), &live.name_any());
        (key, Account::of(live, &self.context.settings.secret_name))
    }
}

fn account_key(namespace: &str, name: &str) -> String {
    [namespace, name].join("/")
}
