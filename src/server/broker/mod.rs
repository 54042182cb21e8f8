//! The current credential for each way into a registry, and its renewal.
//!
//! Each credential has one task, so one request is in flight for it at most. A credential that
//! namespaces share is renewed for as long as the process lives. One that belongs to a single
//! namespace is fetched when its Secret needs it, and forgotten when nobody asks any more.

mod backoff;
mod rate_limit;
mod renewal;
mod state;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, broadcast, mpsc},
    task::JoinSet,
    time::Instant,
};

use self::{rate_limit::RateLimit, renewal::Renewal, state::State};
use super::context::Context;
use crate::{
    azure::{Http, entra},
    config::{self, Grant, Identity, Principal, syntax},
    rules::{
        account::{BINDING_ACCOUNT, Binding, CLIENT_ID, TENANT_ID},
        credential::Offer,
        digest::Fingerprint,
        problem::{Kind, Problem},
    },
};

/// How long a first answer from Azure is worth waiting for.
const PATIENCE: Duration = Duration::from_secs(5);

/// The namespace that a credential is wanted for.
#[derive(Clone, Copy)]
pub struct Requester<'a> {
    pub namespace: &'a str,
    pub uid: &'a str,
    pub binding: Option<&'a Binding>,
}

/// Whose offer has changed.
#[derive(Clone)]
pub enum Change {
    /// Everybody's who has this grant.
    Grant(Arc<Grant>),
    Namespace(Arc<str>),
}

pub struct Broker {
    context: Arc<Context>,
    http: Http,
    /// By [`Grant::id`]. Those of one registry share a limit, and hold up no other registry.
    rate_limits: Vec<Arc<RateLimit>>,
    /// By [`Grant::id`]. For a `namespace` identity, that of a namespace with no binding.
    fingerprints: Vec<Fingerprint>,
    slots: Mutex<HashMap<Key, Arc<Slot>>>,
    renewals: mpsc::UnboundedSender<Renewal>,
    pub changes: broadcast::Sender<Change>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    grant: usize,
    owner: Option<Owner>,
}

/// The UID is part of this so that no namespace gets another's token by naming its client id.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Owner {
    namespace: Arc<str>,
    uid: String,
    principal: Principal,
}

struct Slot {
    started: Instant,
    state: Mutex<State>,
    wanted: Notify,
}

impl Broker {
    /// With the future that does the renewing, which returns if a renewal panics. Fails only if a
    /// credential file is unusable.
    pub fn new(
        context: &Arc<Context>,
        http: Http,
    ) -> Result<(Arc<Self>, impl Future<Output = ()> + use<>), config::Error> {
        let (mut by_registry, mut rate_limits, mut all) = (HashMap::new(), Vec::new(), Vec::new());
        for grant in &context.settings.grants {
            let unusable =
                |why| config::Error::new(format!("identities.{}", grant.identity_name), why);
            let application = entra::application(&grant.identity).map_err(unusable)?;
            all.push(Fingerprint::of(grant, application.as_ref()));
            rate_limits.push(Arc::clone(
                by_registry.entry(grant.server.token_issuer()).or_default(),
            ));
        }
        let (renewals, mut wanted) = mpsc::unbounded_channel();
        let broker = Arc::new(Self {
            context: context.clone(),
            http,
            rate_limits,
            fingerprints: all.iter().map(|one| one.apart_from(&all)).collect(),
            slots: Mutex::default(),
            renewals,
            changes: broadcast::Sender::new(1024),
        });
        for grant in &context.settings.grants {
            broker.want(grant, None);
        }
        Ok((broker, async move {
            let mut running = JoinSet::new();
            loop {
                tokio::select! {
                    Some(renewal) = wanted.recv() => drop(running.spawn(renewal.run())),
                    Some(ended) = running.join_next() => if ended.is_err() { return },
                }
            }
        }))
    }

    /// What is in hand right now. This never waits and never calls Azure.
    pub fn offer(&self, grant: &Grant, requester: Option<Requester>, now: Timestamp) -> Offer {
        let mut offer = Offer {
            server: grant.server.clone(),
            grant: self.fingerprints[grant.id],
            is_bound: grant.is_per_namespace() && requester.is_some_and(|by| by.binding.is_some()),
            credential: None,
            pending: false,
            problem: None,
        };
        match Key::of(grant, requester) {
            Err(problem) => offer.problem = Some(problem.into()),
            Ok(key) => {
                let slot = self.slots.lock().get(&key).cloned();
                let state = slot
                    .as_ref()
                    .map(|slot| slot.state.lock().clone())
                    .unwrap_or_default();
                // A place in a queue that is moving is as good as a request that has just been sent.
                let queued =
                    offer.is_bound && self.rate_limits[grant.id].succeeded_within(PATIENCE);
                let expected = queued || slot.is_none_or(|slot| slot.started.elapsed() < PATIENCE);
                offer.grant = state.grant.unwrap_or_else(|| self.fingerprint(&key));
                offer.pending = state.credential.is_none() && state.problem.is_none() && expected;
                offer.credential = state
                    .credential
                    .filter(|held| held.entry.lifetime.expires_at > now);
                offer.problem = state.problem;
            }
        }
        offer
    }

    /// Says that a Secret needs a better credential than the one on offer. Backoff still holds.
    pub fn want(self: &Arc<Self>, grant: &Arc<Grant>, requester: Option<Requester>) {
        let Ok(key) = Key::of(grant, requester) else {
            return;
        };
        let mut slots = self.slots.lock();
        let slot = slots.entry(key).or_insert_with_key(|key| {
            let slot = Arc::new(Slot {
                started: Instant::now(),
                state: Mutex::default(),
                wanted: Notify::new(),
            });
            let renewal = Renewal {
                broker: self.clone(),
                grant: grant.clone(),
                key: key.clone(),
                slot: slot.clone(),
            };
            self.renewals.send(renewal).ok();
            slot
        });
        slot.wanted.notify_one();
    }

    fn fingerprint(&self, key: &Key) -> Fingerprint {
        let shared = self.fingerprints[key.grant];
        let owner = key.owner.as_ref();
        owner.map_or(shared, |owner| {
            shared.bound_to(&owner.uid, &owner.principal)
        })
    }
}

impl Key {
    fn of(grant: &Grant, requester: Option<Requester>) -> Result<Self, Problem> {
        let Identity::Namespace {
            default_tenant,
            authority,
            ..
        } = &grant.identity
        else {
            return Ok(Self {
                grant: grant.id,
                owner: None,
            });
        };
        let Some((requester, binding)) = requester.and_then(|by| Some((by, by.binding?))) else {
            return Err(Kind::Misconfigured.because(format!(
                "This namespace must bring its own identity. Annotate its ServiceAccount \
                 {BINDING_ACCOUNT} with {CLIENT_ID}."
            )));
        };
        let invalid = |key, why| {
            Kind::Misconfigured.because(format!("The annotation {key} of {BINDING_ACCOUNT} {why}."))
        };
        let tenant = binding.tenant.as_ref().unwrap_or(default_tenant);
        let principal = Principal {
            tenant: syntax::tenant(tenant).map_err(|why| invalid(TENANT_ID, why))?,
            client_id: syntax::guid(&binding.client_id).map_err(|why| invalid(CLIENT_ID, why))?,
            authority: authority.clone(),
        };
        let owner = Owner {
            namespace: requester.namespace.into(),
            uid: requester.uid.into(),
            principal,
        };
        Ok(Self {
            grant: grant.id,
            owner: Some(owner),
        })
    }
}
