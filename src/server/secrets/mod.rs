//! Brings Secrets up to date with what the broker offers. Every write of one goes through here.
//!
//! A [`review`] and the controller both make a [`pass`], which plans on a [`view`] of the Secret.

mod calls;
mod pass;
#[cfg(test)]
mod properties;
mod review;
mod state;
mod view;

use std::sync::Arc;

use self::state::SecretStates;
pub use self::{review::WriteBudget, view::View};
use super::{cache::Cache, context::Context, tokens::Broker};
use crate::{
    clock,
    rules::{
        election::Role,
        secret::{
            Observed,
            entitlement::Fit,
            health::{Health, SecretCounts},
        },
    },
};

pub struct SecretWriter {
    context: Arc<Context>,
    cache: Arc<Cache>,
    broker: Arc<Broker>,
    states: SecretStates,
}

impl SecretWriter {
    pub fn new(context: &Arc<Context>, cache: Arc<Cache>, broker: Arc<Broker>) -> Arc<Self> {
        Arc::new(Self {
            context: context.clone(),
            cache,
            broker,
            states: SecretStates::default(),
        })
    }

    pub fn forget_secrets_at_rest(&self) {
        self.states.forget_those_at_rest(clock::now());
    }

    pub fn counts(&self) -> SecretCounts {
        let (mut counts, now) = (SecretCounts::default(), clock::now());
        let renew_every = self.context.settings.renew_every;
        // A superseded replica would judge every entry by a configuration that is not in force.
        let judges = self.context.role() != Role::Superseded;
        let ids = self.cache.secret_ids(|grants| !grants.is_empty());
        for target in ids.iter().filter_map(|id| self.cache.target_of(id)) {
            let observed = target.observed();
            let (observed, bound) = (observed.as_deref(), target.binding.is_some());
            let entries = observed
                .and_then(Observed::ours)
                .map(|ours| ours.entries.iter());
            let is_behind = judges
                && entries
                    .into_iter()
                    .flatten()
                    .any(|entry| entry.fit != Fit::Current);
            let state = self.states.get(&target.id);
            let has_failed = state.is_some_and(|state| state.memory.lock().failure(now).is_some());
            let health = Health::of_each(&target.grants, bound, observed, renew_every, now);
            counts.count(health, observed, is_behind, has_failed);
        }
        counts
    }
}
