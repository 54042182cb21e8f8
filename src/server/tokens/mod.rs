//! The current credentials for each way into a registry, and their renewal.
//!
//! Each token has a [`slot`] and a task, so one request is in flight for it at most, and namespaces
//! that need the same names share it. Those of a fixed grant are pinned: renewed for as long as
//! the process lives. The others are made when a Secret needs them, and forgotten when nobody asks
//! any more.

mod backoff;
mod login;
mod offer;
mod rate_limit;
mod session;
mod slot;
mod state;
#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    sync::{Arc, Weak, atomic::Ordering},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::{
    sync::{broadcast, mpsc},
    task::JoinSet,
};

pub use self::login::Catalog;
use self::{login::LoginState, session::Session, slot::Slot};
use super::context::Context;
use crate::{
    azure::{Http, entra},
    config::{
        Effect, Grant, Identity, IdentitySource, Principal, RegistryIdentity, Rights, Settings,
        credentials::read_password, pattern, syntax,
    },
    rules::{
        access::{packing, scope},
        admission::account::{BINDING_ACCOUNT, Binding, CLIENT_ID, TENANT_ID, how_to_bind},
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
    /// Everybody's who has a grant with this login, whose password or catalog is new.
    RegistryIdentity(Arc<RegistryIdentity>),
    Namespace(Arc<str>),
}

pub struct Broker {
    context: Arc<Context>,
    http: Http,
    /// By [`RegistryIdentity::id`].
    logins: Vec<LoginState>,
    /// Those of namespaces' own identities, which last as long as a slot has them.
    sessions: Mutex<HashMap<(usize, Owner), Weak<Session>>>,
    slots: Mutex<HashMap<Key, Arc<Slot>>>,
    /// The fixed grants that each pinned slot serves.
    pinned: Mutex<HashMap<Key, Vec<Arc<Grant>>>>,
    tasks: mpsc::UnboundedSender<BoxFuture<'static, ()>>,
    pub changes: broadcast::Sender<Change>,
}

/// One token: a grant whose patterns, if it has any, are exact names.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    grant: Grant,
    owner: Option<Owner>,
}

/// The UID is part of this so that no namespace gets another's token by naming its client id.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Owner {
    namespace: Arc<str>,
    uid: String,
    principal: Principal,
}

impl Broker {
    /// With the future that does the renewing, which returns if any of that panics.
    pub fn new(
        context: &Arc<Context>,
        http: Http,
    ) -> (Arc<Self>, impl Future<Output = ()> + use<>) {
        let (tasks, mut queued) = mpsc::unbounded_channel();
        let broker = Arc::new(Self {
            context: context.clone(),
            http,
            logins: login_states(&context.settings),
            sessions: Mutex::default(),
            slots: Mutex::default(),
            pinned: Mutex::default(),
            tasks,
            changes: broadcast::Sender::new(1024),
        });
        broker.pin_fixed_grants();
        for login in &context.settings.registry_identities {
            let (this, login) = (broker.clone(), login.clone());
            match (login.source.clone(), on_demand(&context.settings, &login)) {
                (IdentitySource::Static(source), _) => {
                    broker.start(login::follow_password(this, login, source));
                }
                (IdentitySource::Acr(acr), Some(lists)) if !login.is_per_namespace() => {
                    broker.logins[login.id]
                        .awaits_catalog
                        .store(lists, Ordering::Relaxed);
                    broker.start(login::scout(this, login, acr, lists));
                }
                (IdentitySource::Acr(_), _) => {}
            }
        }
        (broker, async move {
            let mut running = JoinSet::new();
            loop {
                tokio::select! {
                    Some(task) = queued.recv() => drop(running.spawn(task)),
                    Some(ended) = running.join_next() => if ended.is_err() { return },
                }
            }
        })
    }

    /// Why one of pullkey's own identities cannot sign in, or its password cannot be read.
    pub fn failure(&self, login: &RegistryIdentity) -> Option<Problem> {
        let state = &self.logins[login.id];
        let unread = state.password.lock().1.as_deref().cloned();
        unread.or_else(|| state.session.failure.lock().clone())
    }

    /// Whether the first attempt to read the catalog is under way.
    pub fn awaits_catalog(&self, login: &RegistryIdentity) -> bool {
        self.logins[login.id].awaits_catalog.load(Ordering::Relaxed)
    }

    pub fn catalog(&self, login: &RegistryIdentity) -> Catalog {
        self.logins[login.id].catalog.lock().clone()
    }

    /// Says that a Secret needs better tokens for `names` than those on offer. Backoff still holds.
    pub fn want(
        self: &Arc<Self>,
        grant: &Grant,
        names: &[String],
        requester: Requester,
        is_urgent: bool,
    ) {
        let (Some(_), Ok(owner)) = (grant.acr(), Owner::of(grant, requester)) else {
            return;
        };
        for (_, key) in self.keys(grant, names, owner.as_ref()) {
            let is_told_anyway = self
                .pinned
                .lock()
                .get(&key)
                .is_some_and(|served| served.iter().any(|one| **one == *grant));
            self.slot(key)
                .want((!is_told_anyway).then_some(requester.namespace), is_urgent);
        }
    }

    /// The tokens that make up a credential, each with its path. The host's own comes first.
    fn keys(&self, grant: &Grant, names: &[String], owner: Option<&Owner>) -> Vec<(String, Key)> {
        let key = |rights| Key {
            grant: Grant {
                identity: grant.identity.clone(),
                rights,
            },
            owner: owner.cloned(),
        };
        if grant.rights.patterns().is_none() {
            return vec![(String::new(), key(grant.rights.clone()))];
        }
        let probes = names.is_empty().then(|| scope::probes(&grant.rights));
        let names: Vec<_> = names
            .iter()
            .chain(probes.iter().flatten())
            .map(String::as_str)
            .collect();
        let overhead = self.logins[grant.id].overhead.load(Ordering::Relaxed);
        let groups = packing::pack(&names, overhead.max(packing::LEAST_OVERHEAD)).into_iter();
        groups
            .map(|group| {
                (
                    group.path.into(),
                    key(Rights::Repositories(
                        group.names.into_iter().map(Into::into).collect(),
                    )),
                )
            })
            .collect()
    }

    fn slot(self: &Arc<Self>, key: Key) -> Arc<Slot> {
        let mut slots = self.slots.lock();
        let slot = slots.entry(key).or_insert_with_key(|key| {
            let slot = Arc::new(Slot::new(key.clone(), self.session(key)));
            self.start(slot.clone().run(self.clone()));
            slot
        });
        slot.clone()
    }

    fn session(&self, key: &Key) -> Arc<Session> {
        let Some(owner) = &key.owner else {
            return self.logins[key.grant.id].session.clone();
        };
        let mut sessions = self.sessions.lock();
        if sessions.len() == sessions.capacity() {
            sessions.retain(|_, session| session.strong_count() > 0);
        }
        let known = sessions.entry((key.grant.id, owner.clone())).or_default();
        let session = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&session);
        session
    }

    /// Called again whenever their names have to be packed another way.
    fn pin_fixed_grants(self: &Arc<Self>) {
        let mut pinned = self.pinned.lock();
        pinned.clear();
        for grant in &self.context.settings.grants {
            if grant.acr().is_some() && !grant.is_per_namespace() && grant.rights.is_fixed() {
                for (_, key) in self.keys(grant, grant.rights.patterns().unwrap_or_default(), None)
                {
                    pinned.entry(key.clone()).or_default().push(grant.clone());
                    self.slot(key).want(None, false);
                }
            }
        }
    }

    fn is_pinned(&self, key: &Key) -> bool {
        self.pinned.lock().contains_key(key)
    }

    fn start(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.send(task.boxed()).ok();
    }
}

/// A file that cannot be used fails its own identity alone, which keeps trying it.
fn login_states(settings: &Settings) -> Vec<LoginState> {
    let (mut limits, mut states, mut fingerprints) = (HashMap::new(), Vec::new(), Vec::new());
    for login in &settings.registry_identities {
        let mut state = LoginState::default();
        state.limits = Arc::clone(limits.entry(login.server.token_issuer()).or_default());
        match &login.source {
            IdentitySource::Acr(acr) => {
                *state.application.get_mut() = entra::application(&acr.identity);
            }
            IdentitySource::Static(source) => {
                *state.password.get_mut() = match read_password(&source.password_file) {
                    Ok(password) => (Some(password), None),
                    Err(why) => (None, Some(entra::misconfigured(why).into())),
                };
            }
        }
        let any = Grant {
            identity: login.clone(),
            rights: Rights::Any,
        };
        fingerprints.push(Fingerprint::of(&any, state.application.get_mut().as_ref()));
        states.push(state);
    }
    for (state, fingerprint) in states.iter_mut().zip(&fingerprints) {
        state.route = fingerprint.apart_from(&fingerprints).route;
    }
    states
}

/// `Some` if any of the login's tokens depend on the namespace, with whether on the catalog too.
fn on_demand(settings: &Settings, login: &RegistryIdentity) -> Option<bool> {
    let own = settings
        .grants
        .iter()
        .filter(|grant| *grant.identity == *login);
    let own: Vec<_> = own
        .filter_map(|grant| grant.rights.patterns())
        .flatten()
        .collect();
    let added = settings
        .registries
        .iter()
        .filter_map(|entry| match &entry.effect {
            Effect::Add(added) if entry.server == login.server && !own.is_empty() => Some(added),
            _ => None,
        });
    let added: Vec<_> = added.flatten().collect();
    let lists = own
        .iter()
        .chain(&added)
        .any(|one| pattern::prefix(one).is_some());
    (lists || !added.is_empty() || own.iter().any(|one| pattern::is_template(one))).then_some(lists)
}

impl Owner {
    fn of(login: &RegistryIdentity, requester: Requester) -> Result<Option<Self>, Problem> {
        let Some(Identity::Namespace {
            default_tenant,
            authority,
            ..
        }) = login.acr().map(|acr| &acr.identity)
        else {
            return Ok(None);
        };
        let Some(binding) = requester.binding else {
            return Err(Kind::Misconfigured.because(how_to_bind(&login.server)));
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
        Ok(Some(Self {
            namespace: requester.namespace.into(),
            uid: requester.uid.into(),
            principal,
        }))
    }
}
