//! Everything that talks to the API server.
//!
//! Watches feed small summaries into memory on every replica. The webhook and, on the leader, the
//! controller read those and change a Secret through the one [`Cluster::ensure`].

mod lookup;
pub mod secrets;

use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use kube::{Api, Client, ResourceExt, runtime::watcher};
use tokio::sync::broadcast;

use self::secrets::Secrets;
use super::{broker::Broker, events::Events, telemetry::Metrics};
use crate::{
    config::{Grant, Settings},
    k8s::{accounts, store::Store, watch},
    rules::{
        account::Account,
        argocd,
        grants::{self, OptIn},
        secret::{Layout, Template},
    },
};

/// The names that the chart gives pullkey's own objects.
#[derive(Clone, Debug)]
pub struct Replica {
    /// Of the Service, the account, the Lease and the webhook registration.
    pub name: String,
    pub namespace: String,
    /// Of this replica.
    pub pod: String,
}

pub struct Cluster {
    pub settings: Arc<Settings>,
    pub client: Client,
    pub replica: Replica,
    pub broker: Arc<Broker>,
    pub metrics: Arc<Metrics>,
    pub events: Arc<Events>,
    pub changes: broadcast::Sender<Subject>,
    /// By name.
    pub namespaces: Store<Namespace>,
    /// By `namespace/name`.
    pub accounts: Store<Account>,
    pub pull_secrets: Arc<Secrets>,
    pub argocd_secrets: Vec<(Arc<Secrets>, Arc<Grant>)>,
}

/// All that is kept of a namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Namespace {
    pub opt_in: OptIn,
    pub uid: Box<str>,
    pub terminating: bool,
}

/// What the controller looks after as one unit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    Namespace(Arc<str>),
    /// An index into `argocd_secrets`.
    ArgoCd(usize),
}

impl Namespace {
    fn of(namespace: &core::Namespace, settings: &Settings) -> Self {
        Self {
            opt_in: OptIn::of(settings, &namespace.name_any(), namespace.labels()),
            uid: namespace.uid().unwrap_or_default().into(),
            terminating: namespace.metadata.deletion_timestamp.is_some(),
        }
    }
}

impl Cluster {
    /// Starts the watches.
    pub fn start(
        client: Client,
        replica: Replica,
        settings: Arc<Settings>,
        broker: Arc<Broker>,
        metrics: Arc<Metrics>,
    ) -> Arc<Self> {
        // A controller that falls this far behind looks at everything again.
        let changes = broadcast::Sender::new(4096);
        let in_namespace = || {
            let changes = changes.clone();
            move |key: &str| {
                let namespace = key.split_once('/').map_or(key, |(namespace, _)| namespace);
                changes.send(Subject::Namespace(namespace.into())).ok();
            }
        };
        let template = |name, layout| Template {
            name,
            layout,
            metadata: settings.secret_metadata.clone(),
        };

        let mut argocd_secrets = Vec::new();
        for grant in settings.argocd.iter().flat_map(|argocd| &argocd.registries) {
            for form in argocd::Form::ALL {
                let (changes, subject) = (changes.clone(), Subject::ArgoCd(argocd_secrets.len()));
                let secrets = Secrets::watch(
                    &client,
                    settings.argocd.as_ref().map(|argocd| &*argocd.namespace),
                    template(
                        form.secret_name(&replica.name, &grant.server),
                        Layout::ArgoCd(form, grant.server.clone()),
                    ),
                    Store::new(move |_| _ = changes.send(subject.clone())),
                );
                argocd_secrets.push((secrets, grant.clone()));
            }
        }
        let events = Arc::new(Events::start(client.clone(), replica.pod.clone()));
        let namespaces = {
            let (events, announce) = (events.clone(), in_namespace());
            // A namespace that is recreated, or opts in anew, has to be told what is wrong again.
            Store::new(move |name| {
                events.forget(name);
                announce(name);
            })
        };
        let pull_template = template(settings.secret_name.clone(), Layout::DockerConfig);
        let cluster = Arc::new(Self {
            namespaces,
            accounts: Store::new(in_namespace()),
            pull_secrets: Secrets::watch(&client, None, pull_template, Store::new(in_namespace())),
            argocd_secrets,
            events,
            changes,
            settings,
            client,
            replica,
            broker,
            metrics,
        });
        tokio::spawn(cluster.clone().watch());
        cluster
    }

    async fn watch(self: Arc<Self>) {
        let Self {
            client, settings, ..
        } = &*self;
        let everything = watcher::Config::default;
        tokio::join!(
            watch::mirror(
                Api::all(client.clone()),
                everything(),
                &self.namespaces,
                |namespace| {
                    (
                        core::Namespace::name_any(namespace),
                        Namespace::of(namespace, settings),
                    )
                }
            ),
            watch::mirror(
                Api::all(client.clone()),
                everything(),
                &self.accounts,
                |account| {
                    (
                        accounts::key_of(account),
                        Account::of(account, &settings.secret_name),
                    )
                }
            ),
        );
    }

    /// Returns once each cache that admission reads has been filled.
    pub async fn synced(&self) {
        self.namespaces.synced().await;
        self.accounts.synced().await;
        self.pull_secrets.store.synced().await;
    }

    pub fn is_system(&self, namespace: &str) -> bool {
        grants::is_system(namespace, &self.replica.namespace)
    }
}
