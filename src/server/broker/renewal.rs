//! The task that keeps one credential current.

use std::sync::Arc;

use futures::FutureExt;
use jiff::Timestamp;
use secrecy::SecretString;
use tokio::time::{sleep, timeout};
use tracing::{debug, info, warn};

use super::{
    Broker, Change, Key, Slot,
    state::{Outcome, Pace, State},
};
use crate::{
    azure::{
        acr::{self, Password, Token},
        entra,
    },
    config::{Grant, Identity, Proof, Rights},
    k8s::accounts,
    rules::{
        credential::{Credential, Entry},
        digest::Fingerprint,
        problem::Problem,
    },
};

pub(super) struct Renewal {
    pub broker: Arc<Broker>,
    pub grant: Arc<Grant>,
    pub key: Key,
    pub slot: Arc<Slot>,
}

impl Renewal {
    pub async fn run(self) {
        let (broker, key, slot) = (&self.broker, &self.key, &self.slot);
        let renew_every = broker.context.settings.renew_every;
        let (mut pace, mut refresh) = (Pace::default(), None);
        loop {
            // Boxed, or each of thousands of sleeping tasks would hold an attempt's worth of state.
            let outcome = Box::pin(self.attempt(&mut refresh)).await;
            // Whoever asked during the attempt is about to be answered.
            slot.wanted.notified().now_or_never();
            let rest = pace.rest_after(&outcome, renew_every, Timestamp::now());
            self.publish(outcome);
            sleep(rest).await;
            // Its Secret falls due within a period and a quarter, and may need our refresh token.
            let wanted = timeout(pace.period * 2, slot.wanted.notified());
            if key.owner.is_some() && wanted.await.is_err() {
                broker.slots.lock().remove(key);
                return self.announce();
            }
        }
    }

    /// `kept` is the last refresh token, for scoped tokens, which it outlives by two hours.
    async fn attempt(&self, kept: &mut Option<Token>) -> Outcome {
        let (broker, grant, key) = (&self.broker, &self.grant, &self.key);
        let rate_limit = &broker.rate_limits[grant.id];
        let _turn = match key.owner {
            Some(_) => rate_limit.pass().await,
            None => None,
        };
        let mut outcome = Outcome::default();
        let refresh = match self.sign_in().await {
            Ok(entra) => acr::exchange(&broker.http, &grant.server, &entra).await,
            Err(failure) => {
                outcome.failure = Some(failure.clone());
                kept.clone()
                    .filter(|kept| self.may_fall_back_on(kept))
                    .ok_or(failure)
            }
        };
        let password = async {
            let refresh = refresh?;
            *kept = matches!(grant.rights, Rights::Repositories(_)).then(|| refresh.clone());
            acr::password(&broker.http, grant, &refresh).await
        };
        match password.await {
            Ok(Password { token, assessment }) => {
                rate_limit.record_success();
                let entry = Entry {
                    server: grant.server.clone(),
                    grant: self.fingerprint(),
                    lifetime: token.lifetime,
                };
                outcome.credential = Some(Arc::new(Credential {
                    entry,
                    password: token.secret,
                }));
                outcome.doubt = assessment.doubt;
            }
            Err(failure) => _ = outcome.failure.get_or_insert(failure),
        }
        outcome
    }

    async fn sign_in(&self) -> Result<SecretString, Problem> {
        let (broker, grant, key) = (&self.broker, &self.grant, &self.key);
        let identity = match (&grant.identity, &key.owner) {
            (Identity::Namespace { audience, .. }, Some(owner)) => {
                let token = accounts::token(&broker.context.client, &owner.namespace, audience);
                &Identity::Application {
                    principal: owner.principal.clone(),
                    proof: Proof::Token(token.await?),
                }
            }
            (identity, _) => identity,
        };
        acr::sign_in(&broker.http, &grant.cloud, identity).await
    }

    /// Whether a scoped token is due, and can still be made from `refresh`.
    fn may_fall_back_on(&self, refresh: &Token) -> bool {
        let (now, renew_every) = (Timestamp::now(), self.broker.context.settings.renew_every);
        let current = self.slot.state.lock().credential.clone();
        refresh.lifetime.expires_at > now
            && current.is_none_or(|held| held.entry.lifetime.after_periods(1.0, renew_every) <= now)
    }

    /// A credentials file may have come to name another application since start-up.
    fn fingerprint(&self) -> Fingerprint {
        let mut fingerprint = self.broker.fingerprint(&self.key);
        if let Identity::CredentialsFile { .. } = self.grant.identity
            && let Ok(application) = entra::application(&self.grant.identity)
        {
            fingerprint.digest = Fingerprint::of(&self.grant, application.as_ref()).digest;
        }
        fingerprint
    }

    pub fn publish(&self, outcome: Outcome) {
        let failure = outcome.failure.as_ref().map(|failure| failure.kind);
        let metrics = &self.broker.context.metrics;
        metrics.token_request(&self.grant.server, failure);
        let before = self.slot.state.lock().clone();
        let (state, is_news) = before.after(outcome);
        self.log(&before, &state);
        *self.slot.state.lock() = state;
        // A namespace's own credential is tried again only if that namespace asks again.
        if is_news || self.key.owner.is_some() {
            self.announce();
        }
    }

    fn announce(&self) {
        let change = match &self.key.owner {
            Some(owner) => Change::Namespace(owner.namespace.clone()),
            None => Change::Grant(self.grant.clone()),
        };
        // Nobody listens unless this replica leads or a pod is waiting.
        self.broker.changes.send(change).ok();
    }

    /// Logs changes only, so that an outage is two lines.
    fn log(&self, before: &State, after: &State) {
        let (registry, identity) = (&*self.grant.server, &*self.grant.identity_name);
        let namespace = self.key.owner.as_ref().map(|owner| &*owner.namespace);
        match (&after.problem, before.complaint() == after.complaint()) {
            (None, true) => debug!(registry, identity, namespace, "renewed the credential"),
            (None, false) => info!(registry, identity, namespace, "the credential works again"),
            (Some(problem), true) => debug!(registry, identity, namespace, "{problem}"),
            (Some(problem), false) => warn!(registry, identity, namespace, "{problem}"),
        }
    }
}
