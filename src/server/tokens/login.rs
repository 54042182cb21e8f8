//! What the broker knows of one registry and identity, and the task that keeps it current.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::{
    Broker, Change,
    rate_limit::Limits,
    session::{Session, SignedIn},
    state::Pace,
};
use crate::{
    azure::{
        catalog::{Listing, MAX_NAMES, WITHOUT_IT},
        entra,
    },
    config::{Acr, Principal, RegistryIdentity, Static, credentials::read_password},
    rules::{
        digest::Digest,
        problem::{Kind, Problem},
    },
};

/// The kubelet swaps a mounted Secret through a symbolic link, which polling cannot miss.
const POLL: Duration = Duration::from_secs(2);

/// Sorted.
pub type Catalog = Arc<[Box<str>]>;

#[derive(Default)]
pub struct LoginState {
    /// Shared by the logins of one registry, and no other.
    pub limits: Arc<Limits>,
    pub session: Arc<Session>,
    pub route: Option<Digest>,
    /// The one that the last token was for.
    pub application: Mutex<Option<Principal>>,
    /// How long its tokens are before any name is added.
    pub overhead: AtomicUsize,
    pub catalog: Mutex<Catalog>,
    pub awaits_catalog: AtomicBool,
    /// A static identity's last good password, and why its file cannot be read now.
    pub password: Mutex<(Option<SecretString>, Option<Arc<Problem>>)>,
    last_said: Mutex<Option<String>>,
}

impl LoginState {
    /// Whether the log has yet to hear of this complaint, or of the lack of one.
    pub fn is_first_to_say(&self, complaint: Option<String>) -> bool {
        let mut last = self.last_said.lock();
        std::mem::replace(&mut *last, complaint) != *last
    }
}

/// Re-reads a static password. Never returns.
pub async fn follow_password(broker: Arc<Broker>, login: Arc<RegistryIdentity>, source: Static) {
    let (registry, identity) = (&*login.server, &*login.identity_name);
    let state = &broker.logins[login.id];
    loop {
        sleep(POLL).await;
        let read = read_password(&source.password_file).map_err(entra::misconfigured);
        let (password, problem) = &mut *state.password.lock();
        let is_news = state.is_first_to_say(read.as_ref().err().map(Problem::gist));
        *problem = read.as_ref().err().cloned().map(Arc::new);
        match read {
            Ok(read)
                if is_news
                    || Some(read.expose_secret())
                        != password.as_ref().map(ExposeSecret::expose_secret) =>
            {
                info!(registry, identity, "read a new password");
                *password = Some(read);
                broker
                    .changes
                    .send(Change::RegistryIdentity(login.clone()))
                    .ok();
            }
            Ok(_) => {}
            Err(problem) => {
                broker
                    .context
                    .metrics
                    .token_request(registry, Some(problem.kind));
                match password {
                    _ if !is_news => {}
                    Some(_) => warn!(
                        registry,
                        identity, "keeping the last good password: {problem}"
                    ),
                    None => warn!(registry, identity, "there is no password: {problem}"),
                }
            }
        }
    }
}

/// For a login whose tokens are made on demand: keeps it signed in and, if it `lists`, reads the
/// registry's catalog once a period. Never returns.
pub async fn scout(broker: Arc<Broker>, login: Arc<RegistryIdentity>, acr: Acr, lists: bool) {
    let (registry, identity) = (&*login.server, &*login.identity_name);
    let (state, context) = (&broker.logins[login.id], &broker.context);
    let renew_every = context.settings.renew_every;
    let (mut pace, mut complaint, mut listed_at) = (Pace::default(), None, None::<Instant>);
    loop {
        let result = state
            .session
            .current(context, &broker.http, &login.server, &acr, None)
            .await;
        let failure = result.as_ref().err().map(|failure| &failure.problem);
        context
            .metrics
            .token_request(registry, failure.map(|problem| problem.kind));
        let mut trouble = failure.map(ToString::to_string).zip(failure.cloned());
        let mut retry = failure.cloned();
        if let Ok(signed_in) = &result
            && lists
            && listed_at.is_none_or(|at| at.elapsed() >= pace.period / 2)
        {
            let (is_read, problem) = read_catalog(&broker, &login, signed_in).await;
            listed_at = is_read.then(Instant::now);
            retry = problem.clone().filter(|_| !is_read);
            trouble = problem.map(|problem| (format!("{problem} {WITHOUT_IT}"), problem));
        }
        state.awaits_catalog.store(false, Ordering::Relaxed);
        let (text, problem) = trouble.unzip();
        let before = std::mem::replace(&mut complaint, problem.as_ref().map(Problem::gist));
        match text {
            _ if before == complaint => {}
            Some(text) => warn!(registry, identity, "{text}"),
            None => info!(registry, identity, "the sign-in and the catalog work again"),
        }
        let lifetime = result.ok().map(|signed_in| signed_in.refresh.lifetime);
        sleep(pace.rest_after(lifetime, retry.as_ref(), renew_every, Timestamp::now())).await;
    }
}

/// Says whether that was this period's read, or ACR failed before it began; and what went wrong.
async fn read_catalog(
    broker: &Broker,
    login: &Arc<RegistryIdentity>,
    signed_in: &SignedIn,
) -> (bool, Option<Problem>) {
    let (state, mut listing) = (&broker.logins[login.id], Listing::default());
    let pace = || state.limits.catalog.pass();
    let problem = listing
        .read(&broker.http, &login.server, &signed_in.refresh, pace)
        .await
        .err();
    let is_read = !listing.names.is_empty()
        || problem
            .as_ref()
            .is_none_or(|problem| problem.kind == Kind::Refused);
    let known = state.catalog.lock().clone();
    if problem.is_some() {
        let room = MAX_NAMES - known.len();
        let new = listing
            .names
            .into_iter()
            .filter(|name| known.binary_search(name).is_err());
        listing.names = new.take(room).chain(known.iter().cloned()).collect();
    }
    broker
        .context
        .metrics
        .catalog(login, listing.names.len(), problem.is_none());
    if !listing.names.iter().eq(known.iter()) {
        *state.catalog.lock() = listing.names.into_iter().collect();
        broker
            .changes
            .send(Change::RegistryIdentity(login.clone()))
            .ok();
    }
    (is_read, problem)
}
