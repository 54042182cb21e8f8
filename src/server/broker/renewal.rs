//! The task that keeps one credential current.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use jiff::Timestamp;
use secrecy::SecretString;
use tokio::time::{sleep, timeout};
use tracing::{debug, info, warn};

use super::{
    Broker, Key, Slot, State,
    backoff::{Backoff, FIRST_RETRY},
};
use crate::{
    azure::{
        acr::{self, Password, Token},
        entra,
    },
    config::{Grant, Identity, Proof, Rights},
    rules::{
        credential::{Credential, Digest, Entry, Lifetime, until},
        problem::{Kind, Problem},
    },
};

pub struct Renewal {
    broker: Arc<Broker>,
    access: Arc<Grant>,
    key: Key,
    slot: Arc<Slot>,
    /// Kept only for scoped tokens, which it outlives by two hours.
    refresh: Option<Token>,
    /// That of the last token, or the setting until there has been one.
    period: Duration,
    backoff: Option<Backoff>,
}

/// What one attempt brought. A scoped token can be made even though Entra failed.
struct Outcome {
    password: Option<Password>,
    failure: Option<Problem>,
}

impl Renewal {
    pub(super) fn new(broker: Arc<Broker>, access: Arc<Grant>, key: Key, slot: Arc<Slot>) -> Self {
        let period = broker.renew_every;
        Self {
            broker,
            access,
            key,
            slot,
            refresh: None,
            period,
            backoff: None,
        }
    }

    pub async fn run(mut self) {
        loop {
            // Boxed, or each of thousands of sleeping tasks would hold an attempt's worth of state.
            let outcome = Box::pin(self.attempt()).await;
            // Whoever asked during the attempt is about to be answered.
            self.slot.wanted.notified().now_or_never();
            sleep(self.publish(outcome)).await;
            // Its Secret falls due within a period and a quarter, and may need our refresh token.
            if self.key.owner.is_some()
                && timeout(self.period * 2, self.slot.wanted.notified())
                    .await
                    .is_err()
            {
                self.broker.slots.lock().remove(&self.key);
                return self.announce();
            }
        }
    }

    async fn attempt(&mut self) -> Outcome {
        let broker = self.broker.clone();
        let _turn = match self.key.owner {
            Some(_) => broker.rate_limits[self.access.id].pass().await,
            None => None,
        };
        let (refresh, failure) = match self.sign_in().await {
            Ok(entra) => match acr::exchange(&broker.http, &self.access.server, &entra).await {
                Ok(refresh) => (Some(refresh), None),
                Err(failure) => (None, Some(failure)),
            },
            Err(failure) => (self.fallback(), Some(failure)),
        };
        let Some(refresh) = refresh else {
            return Outcome {
                password: None,
                failure,
            };
        };
        let password = acr::password(&broker.http, &self.access, &refresh).await;
        if matches!(self.access.rights, Rights::Repositories(_)) {
            self.refresh = Some(refresh);
        }
        match password {
            Ok(password) => Outcome {
                password: Some(password),
                failure,
            },
            Err(problem) => Outcome {
                password: None,
                failure: failure.or(Some(problem)),
            },
        }
    }

    async fn sign_in(&self) -> Result<SecretString, Problem> {
        let Self { broker, access, .. } = self;
        let identity = match (&access.identity, &self.key.owner) {
            (
                Identity::Namespace {
                    audience,
                    authority,
                    ..
                },
                Some(owner),
            ) => &Identity::Application {
                principal: owner.principal(authority.clone()),
                proof: Proof::Token((broker.account_tokens)(&owner.namespace, audience).await?),
            },
            (identity, _) => identity,
        };
        acr::sign_in(&broker.http, &access.cloud, identity).await
    }

    /// The refresh token in hand, if a scoped token is due and can still be made from it.
    fn fallback(&self) -> Option<Token> {
        let now = Timestamp::now();
        let current = self.slot.state.lock().credential.clone();
        let due = current.is_none_or(|held| self.renewal_of(held.entry.lifetime) <= now);
        let usable = |refresh: &Token| due && refresh.lifetime.expires_at > now;
        self.refresh.clone().filter(usable)
    }

    /// Makes the outcome known, and returns how long to rest.
    fn publish(&mut self, Outcome { password, failure }: Outcome) -> Duration {
        let result = failure
            .as_ref()
            .map_or("ok", |failure| failure.kind.as_str());
        self.broker
            .metrics
            .token_request(&self.access.server, result);

        let before = self.slot.state.lock().clone();
        let mut state = State {
            grant: before.grant,
            credential: before.credential,
            problem: None,
        };
        let mut rest = Duration::ZERO;
        if let Some(Password { token, assessment }) = password {
            self.broker.rate_limits[self.access.id].record_success();
            self.period = token.lifetime.period(self.broker.renew_every);
            rest = until(self.renewal_of(token.lifetime), Timestamp::now()).max(FIRST_RETRY);
            let entry = Entry {
                server: self.access.server.clone(),
                grant: self.grant(),
                lifetime: token.lifetime,
            };
            state.grant = Some(entry.grant);
            state.credential = Some(Arc::new(Credential {
                entry,
                password: token.secret,
            }));
            state.problem = assessment.doubt.map(Arc::new);
        }
        match failure {
            Some(failure) => {
                // An ABAC registry reads the roles at each use, so the token in hand can push too.
                if failure.kind == Kind::Withheld {
                    state.credential = None;
                }
                let backoff = self
                    .backoff
                    .get_or_insert_with(|| Backoff::new(self.period));
                rest = backoff.delay(failure.retry_after);
                state.problem = Some(failure.into());
            }
            None => self.backoff = None,
        }
        self.log(before.problem.as_deref(), state.problem.as_deref());
        *self.slot.state.lock() = state;
        self.announce();
        rest
    }

    /// A credentials file may have come to name another application since start-up.
    fn grant(&self) -> Digest {
        if let Identity::CredentialsFile { .. } = self.access.identity
            && let Ok(principal) = entra::describe(&self.access.identity)
        {
            return Digest::of_grant(&self.access, &principal);
        }
        self.broker.grant(&self.key)
    }

    fn renewal_of(&self, lifetime: Lifetime) -> Timestamp {
        lifetime.after_periods(1.0, self.broker.renew_every)
    }

    fn announce(&self) {
        let namespace = self.key.owner.as_ref().map(|owner| owner.namespace.clone());
        // Nobody listens unless this replica leads or a pod is waiting.
        self.broker.changes.send(namespace).ok();
    }

    /// Logs changes only, so that an outage is two lines.
    fn log(&self, before: Option<&Problem>, after: Option<&Problem>) {
        let (registry, identity) = (&*self.access.server, &*self.access.identity_name);
        let namespace = self.key.owner.as_ref().map(|owner| &*owner.namespace);
        match (before, after) {
            (None, None) => debug!(registry, identity, namespace, "renewed the credential"),
            (Some(_), None) => info!(registry, identity, namespace, "the credential works again"),
            (Some(before), Some(after)) if before.message == after.message => {
                debug!(registry, identity, namespace, "{after}");
            }
            (_, Some(after)) => warn!(registry, identity, namespace, "{after}"),
        }
    }
}
