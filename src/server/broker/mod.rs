//! The current credential for each way into a registry, and its renewal.
//!
//! Each credential has one task, so one request is in flight for it at most. A credential that
//! namespaces share is renewed for as long as the process lives. One that belongs to a single
//! namespace is fetched when its Secret needs it, and forgotten when nobody asks any more.

mod backoff;
mod rate_limit;
mod renewal;

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use jiff::Timestamp;
use parking_lot::Mutex;
use secrecy::SecretString;
use tokio::{
    sync::{Notify, broadcast},
    time::Instant,
};

use self::{rate_limit::RateLimit, renewal::Renewal};
use super::telemetry::Metrics;
use crate::{
    azure::{Http, entra},
    config::{self, Grant, Identity, Principal, Settings, syntax},
    rules::{
        account::{BINDING_ACCOUNT, Binding, CLIENT_ID, TENANT_ID},
        credential::{Credential, Digest},
        plan::Offer,
        problem::{Kind, Problem},
    },
};

/// How long a first answer from Azure is worth waiting for.
const PATIENCE: Duration = Duration::from_secs(5);

/// Gets a token of a namespace's `acr-pull` account, given the namespace and the audience.
pub type AccountTokens =
    Box<dyn Fn(&str, &str) -> BoxFuture<'static, Result<SecretString, Problem>> + Send + Sync>;

/// The namespace that a credential is wanted for.
#[derive(Clone, Copy)]
pub struct Requester<'a> {
    pub namespace: &'a str,
    pub uid: &'a str,
    pub binding: Option<&'a Binding>,
}

/// An attempt has ended, for one namespace's credential or (`None`) for a shared one.
pub type Change = Option<Arc<str>>;

pub struct Broker {
    http: Http,
    renew_every: Duration,
    metrics: Arc<Metrics>,
    account_tokens: AccountTokens,
    /// By [`Grant::id`]. Those of one registry share a gate, and hold up no other registry.
    rate_limits: Vec<Arc<RateLimit>>,
    changes: broadcast::Sender<Change>,
    /// By [`Grant::id`]. For a `namespace` identity, the grant of a namespace with no binding.
    grants: Vec<Digest>,
    slots: Mutex<HashMap<Key, Arc<Slot>>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    access: usize,
    owner: Option<Owner>,
}

/// The UID is part of this so that no namespace gets another's token by naming its client id.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Owner {
    namespace: Arc<str>,
    uid: String,
    tenant: String,
    client_id: String,
}

struct Slot {
    started: Instant,
    state: Mutex<State>,
    wanted: Notify,
}

#[derive(Clone, Default)]
struct State {
    /// That of the last credential, even if it has since been withheld.
    grant: Option<Digest>,
    credential: Option<Arc<Credential>>,
    problem: Option<Arc<Problem>>,
}

impl Broker {
    /// Starts renewing every shared credential. Fails only if a credential file is unusable.
    pub fn start(
        settings: &Settings,
        http: Http,
        metrics: Arc<Metrics>,
        account_tokens: AccountTokens,
    ) -> Result<Arc<Self>, config::Error> {
        let grant = |access: &Arc<Grant>| match entra::describe(&access.identity) {
            Ok(principal) => Ok(Digest::of_grant(access, &principal)),
            Err(why) => Err(config::Error::new(
                format!("identities.{}", access.identity_name),
                why,
            )),
        };
        let mut rate_limits = HashMap::new();
        let mut rate_limit = |access: &Arc<Grant>| {
            Arc::clone(rate_limits.entry(access.server.token_issuer()).or_default())
        };
        let broker = Arc::new(Self {
            http,
            renew_every: settings.renew_every,
            metrics,
            account_tokens,
            rate_limits: settings.grants.iter().map(&mut rate_limit).collect(),
            changes: broadcast::Sender::new(1024),
            grants: settings
                .grants
                .iter()
                .map(grant)
                .collect::<Result<_, _>>()?,
            slots: Mutex::default(),
        });
        for access in &settings.grants {
            broker.want(access, None);
        }
        Ok(broker)
    }

    pub fn changes(&self) -> broadcast::Receiver<Change> {
        self.changes.subscribe()
    }

    /// What is in hand right now. This never waits and never calls Azure.
    pub fn offer(&self, access: &Grant, requester: Option<Requester>, now: Timestamp) -> Offer {
        let mut offer = Offer {
            server: access.server.clone(),
            grant: self.grants[access.id],
            credential: None,
            pending: false,
            problem: None,
        };
        let key = match Key::of(access, requester) {
            Ok(key) => key,
            Err(problem) => {
                return Offer {
                    problem: Some(problem.into()),
                    ..offer
                };
            }
        };
        offer.grant = self.grant(&key);
        let slots = self.slots.lock();
        let Some(slot) = slots.get(&key) else {
            return Offer {
                pending: true,
                ..offer
            };
        };
        let State {
            grant,
            credential,
            problem,
        } = slot.state.lock().clone();
        // A place in a queue that is moving is as good as a request that has just been sent.
        let queued = key.owner.is_some() && self.rate_limits[access.id].succeeded_within(PATIENCE);
        let expected = queued || slot.started.elapsed() < PATIENCE;
        Offer {
            grant: grant.unwrap_or(offer.grant),
            pending: credential.is_none() && problem.is_none() && expected,
            credential: credential.filter(|held| held.entry.lifetime.expires_at > now),
            problem,
            ..offer
        }
    }

    /// Says that a Secret needs a better credential than the one on offer. Backoff still holds.
    pub fn want(self: &Arc<Self>, access: &Arc<Grant>, requester: Option<Requester>) {
        let Ok(key) = Key::of(access, requester) else {
            return;
        };
        let mut slots = self.slots.lock();
        let slot = slots.entry(key).or_insert_with_key(|key| {
            let slot = Arc::new(Slot {
                started: Instant::now(),
                state: Mutex::default(),
                wanted: Notify::new(),
            });
            tokio::spawn(
                Renewal::new(self.clone(), access.clone(), key.clone(), slot.clone()).run(),
            );
            slot
        });
        slot.wanted.notify_one();
    }

    fn grant(&self, key: &Key) -> Digest {
        let grant = self.grants[key.access];
        key.owner.as_ref().map_or(grant, |owner| {
            Digest::of([
                &*grant.to_string(),
                &owner.uid,
                &owner.tenant,
                &owner.client_id,
            ])
        })
    }
}

impl Key {
    fn of(access: &Grant, requester: Option<Requester>) -> Result<Self, Problem> {
        let Identity::Namespace { default_tenant, .. } = &access.identity else {
            return Ok(Self {
                access: access.id,
                owner: None,
            });
        };
        let Some(Requester {
            namespace,
            uid,
            binding: Some(binding),
        }) = requester
        else {
            return Err(Kind::Misconfigured.because(format!(
                "This namespace must bring its own identity. Annotate its ServiceAccount \
                 {BINDING_ACCOUNT} with {CLIENT_ID}."
            )));
        };
        let invalid = |key, why| {
            Kind::Misconfigured.because(format!("The annotation {key} of {BINDING_ACCOUNT} {why}."))
        };
        let tenant = binding.tenant.as_ref().unwrap_or(default_tenant);
        let owner = Owner {
            namespace: namespace.into(),
            uid: uid.into(),
            tenant: syntax::tenant(tenant).map_err(|why| invalid(TENANT_ID, why))?,
            client_id: syntax::guid(&binding.client_id).map_err(|why| invalid(CLIENT_ID, why))?,
        };
        Ok(Self {
            access: access.id,
            owner: Some(owner),
        })
    }
}

impl Owner {
    fn principal(&self, authority: Option<String>) -> Principal {
        Principal {
            tenant: self.tenant.clone(),
            client_id: self.client_id.clone(),
            authority,
        }
    }
}
