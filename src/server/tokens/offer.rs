//! Puts the tokens in hand together into what one namespace is offered for one grant.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use secrecy::ExposeSecret;

use super::{Broker, Owner, PATIENCE, Requester, state::State};
use crate::{
    config::{Grant, Identity, IdentitySource, Principal, Static},
    rules::{
        access::scope::Growth,
        digest::Fingerprint,
        secret::{
            access::Access,
            credential::{Basis, Credential, Entry, Lifetime, Offer, later, whole_seconds},
        },
    },
};

/// A static entry counts as lasting as long as an ACR token, so that it is looked after like one.
const STATIC_LIFE: Duration = Duration::from_hours(3);

impl Broker {
    /// For a grant that covers `names`. This never waits and never calls Azure.
    pub fn offer(
        &self,
        grant: &Grant,
        names: &[String],
        requester: Requester,
        now: Timestamp,
    ) -> Offer {
        let application = self.logins[grant.id].application.lock().clone();
        let owner = Owner::of(grant, requester);
        let mut offer = Offer {
            server: grant.server.clone(),
            grant: self.fingerprint(
                grant,
                application.as_ref(),
                owner.as_ref().ok().and_then(Option::as_ref),
            ),
            basis: match grant.acr().map(|acr| &acr.identity) {
                None => Basis::Static,
                Some(Identity::Namespace { .. }) => Basis::Bound,
                Some(Identity::CredentialsFile { .. }) if application.is_none() => Basis::Unread,
                Some(_) => Basis::Shared,
            },
            growth: Growth::None,
            credential: None,
            pending: false,
            problem: None,
        };
        match (&grant.source, owner) {
            (IdentitySource::Static(source), _) => {
                self.fill_in_password(&mut offer, grant, source, now)
            }
            (IdentitySource::Acr(_), Ok(owner)) => {
                self.fill_in_tokens(&mut offer, grant, names, owner.as_ref(), now);
            }
            (IdentitySource::Acr(_), Err(problem)) => offer.problem = Some(problem.into()),
        }
        offer
    }

    fn fingerprint(
        &self,
        grant: &Grant,
        application: Option<&Principal>,
        owner: Option<&Owner>,
    ) -> Fingerprint {
        let mut shared = Fingerprint::of(grant, application);
        shared.route = shared.route.or(self.logins[grant.id].route);
        owner.map_or(shared, |owner| {
            shared.bound_to(&owner.uid, &owner.principal)
        })
    }

    fn fill_in_password(&self, offer: &mut Offer, grant: &Grant, source: &Static, now: Timestamp) {
        let (password, problem) = self.logins[grant.id].password.lock().clone();
        offer.problem = problem;
        let Some(password) = password else { return };
        offer.grant = Fingerprint::of_static(
            &grant.server,
            Some((&source.username, password.expose_secret())),
        );
        let issued_at = whole_seconds(now);
        let lifetime = Lifetime {
            issued_at,
            expires_at: later(issued_at, STATIC_LIFE),
        };
        let mut credential = Credential::new(
            Entry {
                server: grant.server.clone(),
                grant: offer.grant,
                lifetime,
            },
            password,
        );
        credential.username = Some(source.username.clone());
        credential.access = Some(Access::of(grant));
        offer.credential = Some(credential.into());
    }

    fn fill_in_tokens(
        &self,
        offer: &mut Offer,
        grant: &Grant,
        names: &[String],
        owner: Option<&Owner>,
        now: Timestamp,
    ) {
        // A place in a queue that is moving is as good as a request that has just been sent.
        let is_moving = self.logins[grant.id]
            .limits
            .routine
            .succeeded_within(PATIENCE);
        let (mut states, mut is_stuck) = (Vec::new(), false);
        for (path, key) in self.keys(grant, names, owner) {
            let slot = self.slots.lock().get(&key).cloned();
            let state = slot
                .as_ref()
                .map_or_else(State::default, |slot| slot.state.lock().clone());
            let is_overdue =
                slot.is_some_and(|slot| slot.is_overdue()) && (!is_moving || self.is_pinned(&key));
            offer.problem = offer.problem.take().or(state.problem.clone());
            // Names that the identity cannot pull must not cost it the others.
            if !state.is_void {
                is_stuck |= state.usable(now).is_none() && (state.problem.is_some() || is_overdue);
                states.push((path, state));
            }
        }
        let tokens = states
            .iter()
            .map(|(path, state)| Some((path, state.usable(now)?)));
        let Some(tokens) = tokens.collect::<Option<Vec<_>>>() else {
            offer.pending = !is_stuck;
            return;
        };
        let Some((_, first)) = tokens.first() else {
            return;
        };
        offer.grant = self.fingerprint(grant, first.application.as_ref(), owner);
        let lifetimes = tokens.iter().map(|(_, minted)| minted.token.lifetime);
        let lifetime = lifetimes.fold(first.token.lifetime, |a, b| Lifetime {
            issued_at: a.issued_at.min(b.issued_at),
            expires_at: a.expires_at.min(b.expires_at),
        });
        let entry = Entry {
            server: grant.server.clone(),
            grant: offer.grant,
            lifetime,
        };
        let mut credential = Credential::new(entry, first.token.secret.clone());
        credential.access = Some(Access::of(grant));
        let paths = tokens.iter().filter(|(path, _)| !path.is_empty());
        credential.paths = paths
            .map(|&(path, minted)| (path.clone(), minted.token.secret.clone()))
            .collect();
        if !(grant.rights.is_fixed() && credential.paths.is_empty()) {
            credential.names = names.into();
        }
        offer.credential = Some(Arc::new(credential));
    }
}
