//! The broker: the credentials that this replica can put in Secrets, and their renewal.
//!
//! Each identity has one task, which keeps its sign-in, its [`catalog`] and the tokens of its
//! [`fixed`] grants current, or reads its [`password`]. Tokens that depend on the namespace are made
//! by [`jobs`]. No method here waits or calls Azure: it returns what is in hand, and a change is
//! announced.

mod backoff;
mod catalog;
mod connection;
mod fixed;
mod identity;
mod jobs;
mod mint;
mod password;
mod rate_limit;
mod refreshed;
mod sign_in;

use std::{collections::HashMap, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use tokio::{sync::mpsc, task::JoinSet};

pub use self::catalog::Catalog;
use self::{
    connection::Connection, identity::AzureIdentity, jobs::Jobs, password::StaticIdentity,
    refreshed::Refreshed, sign_in::SharedSignIn,
};
use super::context::{Context, SecretId};
use crate::{
    azure::Http,
    clock,
    config::{IdentitySource, RegistryIdentity},
    rules::{
        admission::account::Binding,
        problem::Problem,
        secret::{
            credential::Credential,
            entitlement::{Entitlement, Signer},
            offer::{CredentialOffer, Urgency},
        },
    },
};

pub struct Broker {
    /// By [`RegistryIdentity::id`].
    identities: Vec<IdentityState>,
    jobs: Arc<Jobs>,
    tasks: mpsc::UnboundedSender<BoxFuture<'static, ()>>,
}

#[derive(Clone)]
enum IdentityState {
    Azure(Arc<AzureIdentity>),
    Static(Arc<StaticIdentity>),
}

/// How one of pullkey's own identities is faring with its sign-in, or with its password's file.
#[derive(Default)]
pub struct IdentityHealth {
    pub works: bool,
    pub problem: Option<Arc<Problem>>,
    /// Since when it has failed without a break, other than by a 429.
    pub failing_since: Option<Timestamp>,
}

impl Broker {
    /// With the future that does all the work, which returns if any of that panics.
    pub fn new(
        context: &Arc<Context>,
        http: &Http,
    ) -> (Arc<Self>, impl Future<Output = ()> + use<>) {
        let mut limits = HashMap::new();
        let state = |identity: &Arc<RegistryIdentity>| match &identity.source {
            IdentitySource::Static(source) => {
                IdentityState::Static(StaticIdentity::new(context, identity, source).into())
            }
            IdentitySource::Acr(acr) => {
                let connection = Connection {
                    context: context.clone(),
                    http: http.clone(),
                    identity: identity.clone(),
                    acr: acr.clone(),
                    limits: Arc::clone(limits.entry(identity.server.token_issuer()).or_default()),
                    last_complaint: parking_lot::Mutex::default(),
                };
                IdentityState::Azure(AzureIdentity::new(connection).into())
            }
        };
        let (tasks, mut queued) = mpsc::unbounded_channel();
        let broker = Arc::new(Self {
            identities: context
                .settings
                .registry_identities
                .iter()
                .map(state)
                .collect(),
            jobs: Arc::default(),
            tasks,
        });
        for identity in broker.identities.iter().cloned() {
            broker.start(async move {
                match identity {
                    IdentityState::Azure(identity) => identity.keep().await,
                    IdentityState::Static(identity) => identity.keep().await,
                }
            });
        }
        (broker, async move {
            let mut running = JoinSet::new();
            loop {
                tokio::select! {
                    Some(task) = queued.recv() => drop(running.spawn(task)),
                    Some(ended) = running.join_next() => if ended.is_err() { return },
                    else => return,
                }
            }
        })
    }

    /// Who `identity` is, for the namespace with this UID and this binding.
    pub fn signer(
        &self,
        identity: &RegistryIdentity,
        uid: &str,
        binding: Option<&Binding>,
    ) -> Signer {
        match &self.identities[identity.id] {
            IdentityState::Azure(identity) => identity.signer(uid, binding),
            IdentityState::Static(identity) => identity.signer(),
        }
    }

    pub fn offer(&self, id: &SecretId, entitlement: &Entitlement) -> CredentialOffer {
        let mut offer = match &self.identities[entitlement.grant.id] {
            IdentityState::Static(identity) => identity.offer(entitlement),
            IdentityState::Azure(identity) => match identity.fixed(&entitlement.grant) {
                Some((fixed, sign_in)) => fixed.offer(sign_in),
                None => self.jobs.offer(identity, id, entitlement),
            },
        };
        offer.credential.take_if(|held| {
            held.lifetime.expires_at <= clock::now()
                || held.terms.identity != entitlement.identity()
        });
        offer
    }

    /// Has a credential for `names` made, with those tokens of `reusable` that still fit. The Secret
    /// is announced when that has ended, either way.
    pub fn order(
        &self,
        id: &SecretId,
        entitlement: &Entitlement,
        names: &[String],
        reusable: Option<&Credential>,
        urgency: Urgency,
    ) {
        if let Some(identity) = self.azure(&entitlement.grant) {
            self.start(
                self.jobs
                    .order(identity, id, entitlement, (names, reusable), urgency),
            );
        }
    }

    pub fn catalog(&self, identity: &RegistryIdentity) -> Catalog {
        self.azure(identity)
            .map(|identity| identity.catalog())
            .unwrap_or_default()
    }

    pub fn health(&self, identity: &RegistryIdentity) -> IdentityHealth {
        match (&self.identities[identity.id], self.sign_in(identity)) {
            (IdentityState::Static(identity), _) => IdentityHealth::of(&identity.cell.lock()),
            (_, Some(sign_in)) => IdentityHealth::of(&sign_in.cell.borrow()),
            (_, None) => IdentityHealth::default(),
        }
    }

    /// Returns once each of pullkey's own identities has tried to sign in.
    pub async fn first_sign_ins(&self) {
        for identity in &self.identities {
            if let IdentityState::Azure(identity) = identity
                && let Some(sign_in) = &identity.sign_in
            {
                sign_in.first_attempt().await;
            }
        }
    }

    pub fn awaits_refresh(&self, identity: &RegistryIdentity) -> bool {
        self.azure(identity).is_some_and(|one| one.awaits_refresh())
    }

    pub fn lacks_catalog(&self, identity: &RegistryIdentity) -> bool {
        self.azure(identity).is_some_and(|one| one.lacks_catalog())
    }

    pub fn sign_in_early(&self, identity: &RegistryIdentity) {
        if let Some(sign_in) = self.sign_in(identity) {
            sign_in.renew_early();
        }
    }

    fn azure(&self, identity: &RegistryIdentity) -> Option<&Arc<AzureIdentity>> {
        match &self.identities[identity.id] {
            IdentityState::Azure(identity) => Some(identity),
            IdentityState::Static(_) => None,
        }
    }

    fn sign_in(&self, identity: &RegistryIdentity) -> Option<&SharedSignIn> {
        self.azure(identity)?.sign_in.as_ref()
    }

    fn start(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.send(task.boxed()).ok();
    }
}

impl IdentityHealth {
    fn of<T>(cell: &Refreshed<T>) -> Self {
        Self {
            works: cell.has_been_tried() && !cell.is_failing(),
            problem: cell.problem.clone(),
            failing_since: cell.failing_since,
        }
    }
}
