//! One sign-in to a registry, which all of an identity's tokens are made from.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{sync::Mutex as AsyncMutex, time::Instant};

use super::Owner;
use crate::{
    azure::{Http, acr, acr::Token, entra},
    config::{Acr, Host, Identity, Principal, Proof},
    k8s::accounts,
    rules::{problem::Problem, secret::credential::later},
    server::context::Context,
};

/// Those who ask within this time of an attempt share its result. It is less than any retry's delay.
const SHARED_FOR: Duration = Duration::from_millis(400);

pub struct SignedIn {
    pub refresh: Token,
    /// The application that it is for. A credentials file may come to name another.
    pub application: Option<Principal>,
}

#[derive(Clone)]
pub struct Failure {
    pub problem: Problem,
    /// The last sign-in, if only Entra has failed and it is still good for scoped tokens.
    pub fallback: Option<Arc<SignedIn>>,
}

type Attempt = Result<Arc<SignedIn>, Failure>;

#[derive(Default)]
pub struct Session {
    held: Mutex<Option<Held>>,
    /// Why the last attempt failed.
    pub failure: Mutex<Option<Problem>>,
    /// The last attempt's result, and until when it stands.
    attempt: AsyncMutex<Option<(Instant, Attempt)>>,
}

#[derive(Clone)]
struct Held {
    signed_in: Arc<SignedIn>,
    doubted: bool,
}

impl Session {
    /// The last sign-in, unless it has expired or there is reason to make another.
    pub fn in_hand(&self) -> Option<Arc<SignedIn>> {
        self.unexpired()
            .filter(|held| !held.doubted)
            .map(|held| held.signed_in)
    }

    /// Has the next caller sign in afresh: roles may have changed, or the registry's mode.
    pub fn doubt(&self) {
        self.held
            .lock()
            .iter_mut()
            .for_each(|held| held.doubted = true);
    }

    fn unexpired(&self) -> Option<Held> {
        let held = self.held.lock().clone();
        held.filter(|held| held.signed_in.refresh.lifetime.expires_at > Timestamp::now())
    }

    /// A sign-in that is less than a period old.
    pub async fn current(
        &self,
        context: &Context,
        http: &Http,
        server: &Host,
        acr: &Acr,
        owner: Option<&Owner>,
    ) -> Attempt {
        let mut attempt = self.attempt.lock().await;
        let is_current = |held: &Arc<SignedIn>| {
            let due = held
                .refresh
                .lifetime
                .after_periods(1.0, context.settings.renew_every);
            due > later(Timestamp::now(), SHARED_FOR)
        };
        match (self.in_hand().filter(is_current), &*attempt) {
            (Some(held), _) => return Ok(held),
            (None, Some((until, result))) if *until > Instant::now() => return result.clone(),
            (None, _) => {}
        }
        let result = match sign_in(context, http, acr, owner).await {
            Ok((token, application)) => {
                let refresh = acr::exchange(http, server, &token).await;
                let signed_in = refresh.map(|refresh| {
                    Arc::new(SignedIn {
                        refresh,
                        application,
                    })
                });
                match &signed_in {
                    Ok(new) => {
                        *self.held.lock() = Some(Held {
                            signed_in: new.clone(),
                            doubted: false,
                        });
                    }
                    Err(_) => self.doubt(),
                }
                signed_in.map_err(|problem| Failure {
                    problem,
                    fallback: None,
                })
            }
            Err(problem) => Err(Failure {
                problem,
                fallback: self.unexpired().map(|held| held.signed_in),
            }),
        };
        let problem = result.as_ref().err().map(|failure| &failure.problem);
        *self.failure.lock() = problem.cloned();
        let asked = problem.and_then(|problem| problem.retry_after);
        let stands_for = asked
            .unwrap_or_default()
            .clamp(SHARED_FOR, super::backoff::LONGEST_RETRY_AFTER);
        attempt
            .insert((Instant::now() + stands_for, result))
            .1
            .clone()
    }
}

async fn sign_in(
    context: &Context,
    http: &Http,
    acr: &Acr,
    owner: Option<&Owner>,
) -> Result<(secrecy::SecretString, Option<Principal>), Problem> {
    let identity = match (&acr.identity, owner) {
        (Identity::Namespace { audience, .. }, Some(owner)) => {
            let token = accounts::token(&context.client, &owner.namespace, audience);
            &Identity::Application {
                principal: owner.principal.clone(),
                proof: Proof::Token(token.await?),
            }
        }
        (identity, _) => identity,
    };
    let token = acr::sign_in(http, &acr.cloud, identity).await?;
    Ok((token, entra::application(&acr.identity)))
}
