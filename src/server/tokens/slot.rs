//! One token, and the task that keeps it current.

use std::{
    collections::HashSet,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::FutureExt;
use jiff::Timestamp;
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};
use tracing::{debug, info, warn};

use super::{
    Broker, Change, Key, PATIENCE,
    session::{Session, SignedIn},
    state::{Minted, Outcome, Pace, State},
};
use crate::{
    azure::{acr, acr::Token},
    rules::{access::packing, problem::Problem},
};

/// Beyond this many, tokens that have been handed out are not kept to be shared.
const CROWDED: usize = 4096;
const HAND_OUT_TIME: Duration = Duration::from_mins(1);

pub struct Slot {
    pub key: Key,
    pub session: Arc<Session>,
    pub state: Mutex<State>,
    /// When the attempt that is under way began.
    busy_since: Mutex<Option<Instant>>,
    /// The namespaces to tell when that attempt ends.
    waiting: Mutex<HashSet<Arc<str>>>,
    wanted: Notify,
    urgent: Notify,
}

impl Slot {
    pub fn new(key: Key, session: Arc<Session>) -> Self {
        Self {
            key,
            session,
            state: Mutex::default(),
            busy_since: Some(Instant::now()).into(),
            waiting: Mutex::default(),
            wanted: Notify::new(),
            urgent: Notify::new(),
        }
    }

    pub fn want(&self, namespace: Option<&str>, is_urgent: bool) {
        self.waiting.lock().extend(namespace.map(Into::into));
        self.wanted.notify_one();
        if is_urgent {
            self.urgent.notify_one();
        }
    }

    pub fn is_overdue(&self) -> bool {
        self.busy_since
            .lock()
            .is_some_and(|since| since.elapsed() >= PATIENCE)
    }

    pub async fn run(self: Arc<Self>, broker: Arc<Broker>) {
        let (mut pace, renew_every) = (Pace::default(), broker.context.settings.renew_every);
        // With `None`, the token was too long, and its names have gone to other slots.
        // Boxed, or each of thousands of sleeping tasks would hold an attempt's worth of state.
        while let Some(outcome) = Box::pin(self.attempt(&broker)).await {
            // Whoever asked during the attempt is about to be answered.
            self.wanted.notified().now_or_never();
            self.urgent.notified().now_or_never();
            let lifetime = outcome.minted.as_ref().map(|minted| minted.token.lifetime);
            let rest = pace.rest_after(
                lifetime,
                outcome.failure.as_ref(),
                renew_every,
                Timestamp::now(),
            );
            self.publish(&broker, outcome);
            if !self.is_needed_after(rest, pace.period, &broker).await {
                break;
            }
            *self.busy_since.lock() = Some(Instant::now());
        }
        broker.slots.lock().remove(&self.key);
        self.announce(&broker, false);
    }

    async fn is_needed_after(&self, rest: Duration, period: Duration, broker: &Broker) -> bool {
        sleep(rest.min(HAND_OUT_TIME)).await;
        let is_optional = self.key.owner.is_none() && !broker.is_pinned(&self.key);
        if is_optional && rest > HAND_OUT_TIME && broker.slots.lock().len() > CROWDED {
            return false;
        }
        sleep(rest.saturating_sub(HAND_OUT_TIME)).await;
        // A Secret falls due within a period and a quarter, and may need our session.
        broker.is_pinned(&self.key) || timeout(period * 2, self.wanted.notified()).await.is_ok()
    }

    async fn attempt(&self, broker: &Arc<Broker>) -> Option<Outcome> {
        let (login, is_pinned) = (&self.key.grant.identity, broker.is_pinned(&self.key));
        let limits = &broker.logins[login.id].limits;
        // A pod must not wait behind a thousand renewals.
        let _turn = tokio::select! {
            biased;
            () = std::future::ready(()), if is_pinned => None,
            turn = async { self.urgent.notified().await; limits.urgent.pass().await } => turn,
            turn = limits.routine.pass() => turn,
        };
        // The scout keeps a shared session current, so no team waits while Entra hangs.
        let is_scouted = !is_pinned && self.key.owner.is_none();
        let signed_in = match self.session.in_hand().filter(|_| is_scouted) {
            Some(signed_in) => Ok(signed_in),
            None => {
                self.session
                    .current(
                        &broker.context,
                        &broker.http,
                        &login.server,
                        login.acr()?,
                        self.key.owner.as_ref(),
                    )
                    .await
            }
        };
        let (signed_in, failure) = match signed_in {
            Ok(signed_in) => (Some(signed_in), None),
            Err(failure) => (
                failure.fallback.filter(|_| self.may_fall_back(broker)),
                Some(failure.problem),
            ),
        };
        let mut outcome = match signed_in {
            Some(signed_in) => self.mint(broker, &signed_in).await?,
            None => Outcome::default(),
        };
        if outcome.minted.is_some() {
            limits.routine.record_success();
        } else if failure.is_none() {
            self.session.doubt();
        }
        outcome.failure = failure.or(outcome.failure);
        Some(outcome)
    }

    /// Whether this is a scoped token, and due.
    fn may_fall_back(&self, broker: &Broker) -> bool {
        let (held, renew_every) = (
            self.state.lock().minted.clone(),
            broker.context.settings.renew_every,
        );
        self.key.grant.rights.patterns().is_some()
            && held.is_none_or(|held| {
                held.token.lifetime.after_periods(1.0, renew_every) <= Timestamp::now()
            })
    }

    async fn mint(&self, broker: &Arc<Broker>, signed_in: &SignedIn) -> Option<Outcome> {
        let (http, grant, refresh) = (&broker.http, &self.key.grant, &signed_in.refresh);
        let failed = |failure: Problem, is_void| Outcome {
            failure: Some(failure),
            is_void,
            ..Outcome::default()
        };
        let (token, assessment) = if let Some(names) = grant.rights.patterns() {
            match acr::scoped(http, &grant.server, refresh, names).await {
                Ok((token, _)) if self.is_too_long(broker, &token, names) => return None,
                Ok((token, Ok(assessment))) => (token, assessment),
                Ok((_, Err(failure))) => return Some(failed(failure, true)),
                Err(failure) => return Some(failed(failure, false)),
            }
        } else {
            let namespace = self.key.owner.as_ref().map(|owner| &*owner.namespace);
            match acr::assess(http, &grant.server, &grant.rights, refresh, namespace).await {
                Ok(assessment) => (refresh.clone(), assessment),
                Err(failure) => return Some(failed(failure, false)),
            }
        };
        let application = signed_in.application.clone();
        broker.logins[grant.id]
            .application
            .lock()
            .clone_from(&application);
        Some(Outcome {
            minted: Some(Arc::new(Minted { token, application })),
            doubt: assessment.doubt,
            ..Outcome::default()
        })
    }

    /// If so, the broker learns how much room a token really has, and packs the names again.
    fn is_too_long(&self, broker: &Arc<Broker>, token: &Token, names: &[String]) -> bool {
        let length = token.secret.expose_secret().len();
        let is_too_long = length > packing::MAX_PASSWORD && names.len() > 1;
        if is_too_long {
            let overhead = length.saturating_sub(packing::length_of(names));
            broker.logins[self.key.grant.id]
                .overhead
                .fetch_max(overhead, Ordering::Relaxed);
            broker.pin_fixed_grants();
        }
        is_too_long
    }

    pub fn publish(&self, broker: &Broker, outcome: Outcome) {
        let failure = outcome.failure.as_ref().map(|failure| failure.kind);
        broker
            .context
            .metrics
            .token_request(&self.key.grant.server, failure);
        let before = self.state.lock().clone();
        let (state, is_news) = before.after(outcome);
        self.log(broker, &before, &state);
        *self.state.lock() = state;
        *self.busy_since.lock() = None;
        self.announce(broker, is_news);
    }

    fn announce(&self, broker: &Broker, is_news: bool) {
        let pinned = broker.pinned.lock().get(&self.key).cloned();
        let grants = pinned.into_iter().flatten().filter(|_| is_news);
        // A token that is not pinned is tried again only if those who waited ask again.
        let waiting = std::mem::take(&mut *self.waiting.lock());
        for change in grants
            .map(Change::Grant)
            .chain(waiting.into_iter().map(Change::Namespace))
        {
            // Nobody listens unless this replica leads or a pod is waiting.
            broker.changes.send(change).ok();
        }
    }

    /// Logs changes only, so that an outage is two lines however many teams share the login.
    fn log(&self, broker: &Broker, before: &State, after: &State) {
        let (registry, identity) = (&*self.key.grant.server, &*self.key.grant.identity_name);
        let namespace = self.key.owner.as_ref().map(|owner| &*owner.namespace);
        let is_change = before.complaint() != after.complaint()
            && (namespace.is_some()
                || broker.logins[self.key.grant.id].is_first_to_say(after.complaint()));
        match (&after.problem, is_change) {
            (None, false) => debug!(registry, identity, namespace, "renewed the credential"),
            (None, true) => info!(registry, identity, namespace, "the credential works again"),
            (Some(problem), false) => debug!(registry, identity, namespace, "{problem}"),
            (Some(problem), true) => warn!(registry, identity, namespace, "{problem}"),
        }
    }
}
