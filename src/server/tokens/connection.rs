//! One Azure identity's way to one registry, and signing in through it.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tracing::{debug, info, warn};

use super::{rate_limit::RegistryLimits, refreshed::FailedAttempt};
use crate::{
    azure::{
        Http,
        acr::{
            Token, {self},
        },
        entra,
    },
    clock,
    config::{Acr, Identity, Proof, RegistryIdentity},
    k8s::accounts,
    rules::{
        problem::{Kind, LastComplaint, Problem},
        secret::entitlement::Signer,
    },
    server::context::Context,
};

pub struct Connection {
    pub context: Arc<Context>,
    pub http: Http,
    pub identity: Arc<RegistryIdentity>,
    pub acr: Acr,
    /// Shared by all identities of the registry.
    pub limits: Arc<RegistryLimits>,
    /// That of the last token, whichever namespace it was for.
    pub last_complaint: Mutex<LastComplaint>,
}

/// A refresh token, which all of an identity's other tokens are made from.
pub struct SignedIn {
    pub refresh: Token,
    /// Whose it is. A credentials file may come to name another application.
    pub signer: Signer,
}

impl SignedIn {
    pub fn has_expired(&self) -> bool {
        self.refresh.lifetime.expires_at <= clock::now()
    }
}

impl Connection {
    /// Who pullkey's own identity is, by its file if it has one.
    pub fn own_signer(&self) -> Signer {
        Signer::Azure(entra::application(&self.acr.identity).map(Arc::new))
    }

    pub async fn sign_in(&self) -> Result<Arc<SignedIn>, FailedAttempt> {
        let refresh = self.refresh_token(&self.acr.identity).await?;
        let signer = self.own_signer();
        Ok(Arc::new(SignedIn { refresh, signer }))
    }

    /// As the identity that `namespace` has brought, with a token of its account.
    pub async fn sign_in_for(
        &self,
        namespace: &str,
        signer: &Signer,
    ) -> Result<Arc<SignedIn>, FailedAttempt> {
        let (Identity::Namespace { audience, .. }, Signer::Namespace { principal, .. }) =
            (&self.acr.identity, signer)
        else {
            return self.sign_in().await;
        };
        let principal = principal
            .clone()
            .map_err(|why| Kind::Misconfigured.because(why))?;
        let token = accounts::token(&self.context.client, namespace, audience).await?;
        let identity = Identity::Application {
            principal: Arc::unwrap_or_clone(principal),
            proof: Proof::Token(token),
        };
        let refresh = self.refresh_token(&identity).await?;
        let signer = signer.clone();
        Ok(Arc::new(SignedIn { refresh, signer }))
    }

    async fn refresh_token(&self, identity: &Identity) -> Result<Token, FailedAttempt> {
        self.limits.end_of_pause().await;
        let token = acr::sign_in(&self.http, &self.acr.cloud, identity).await?;
        self.limits.end_of_pause().await;
        let refresh = acr::exchange(&self.http, &self.identity.server, &token).await;
        refresh.map_err(|problem| {
            self.limits.heed(&problem);
            // The last sign-in outlasts a failure of Entra's, but not the registry's own refusal.
            FailedAttempt {
                discards_last: problem.kind == Kind::Refused,
                problem,
            }
        })
    }

    /// The time from one renewal of the tokens that are made from `signed_in` to the next.
    pub fn period(&self, signed_in: Option<&SignedIn>) -> Duration {
        let renew_every = self.context.settings.renew_every;
        signed_in.map_or(renew_every, |last| {
            last.refresh.lifetime.period(renew_every)
        })
    }

    pub fn count_attempt(&self, failure: Option<&Problem>) {
        let kind = failure.map(|problem| problem.kind);
        self.context
            .metrics
            .token_request(&self.identity.server, kind);
    }

    /// Logs changes only, so that an outage is two lines however many teams share the identity.
    /// `namespace` is given where the identity is that namespace's own.
    pub fn log_attempt(&self, namespace: Option<&str>, problem: Option<&Problem>, is_news: bool) {
        let (registry, identity) = (&*self.identity.server, &*self.identity.identity_name);
        let is_news = is_news
            && (namespace.is_some()
                || self
                    .last_complaint
                    .lock()
                    .is_news(problem.map(Problem::gist)));
        match (problem, is_news) {
            (None, false) => debug!(registry, identity, namespace, "renewed the credential"),
            (None, true) => info!(registry, identity, namespace, "the credential works again"),
            (Some(problem), false) => debug!(registry, identity, namespace, "{problem}"),
            (Some(problem), true) => warn!(registry, identity, namespace, "{problem}"),
        }
    }
}
