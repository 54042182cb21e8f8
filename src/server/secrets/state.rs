//! The little that a replica remembers of one Secret. It is dropped once the Secret is at rest.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Mutex as AsyncMutex;

use crate::{
    config::Host,
    k8s::store::Version,
    rules::{secret::brake::Brake, time::later},
    server::context::SecretId,
};

/// Longer than the brake's longest pause, so that a lasting failure is never forgotten.
const FAILURE_COUNTS_FOR: Duration = Duration::from_mins(2);
/// Anyone who reaches the port can send a review, so reviews add this many names to a Secret at
/// once, and then one a second. The leader adds any others that real pods have.
const NAME_BURST: u32 = 200;
const NAME_SPACING: Duration = Duration::from_secs(1);

/// A repository on a registry.
pub type AskedName = Arc<(Host, String)>;

#[derive(Default)]
pub struct SecretStates(Mutex<HashMap<SecretId, Arc<SecretState>>>);

#[derive(Default)]
pub struct SecretState {
    /// One writer at a time has the Secret. A revocation does not wait for it.
    pub turn: AsyncMutex<()>,
    pub memory: Mutex<SecretMemory>,
}

#[derive(Default)]
pub struct SecretMemory {
    pub brake: Brake,
    /// The last version that this replica wrote, or counted against the brake.
    pub accounted_version: Version,
    /// The version for which tokens were last ordered.
    pub ordered_for: Option<Version>,
    /// When the leader first saw that the Secret gives too much.
    pub revoked_since: Option<Timestamp>,
    entitlements: Option<u64>,
    failure: Option<(Timestamp, Arc<str>)>,
    /// Each lasts as long as a review waits for it.
    asked: Vec<Weak<(Host, String)>>,
    /// When the whole burst of names is available again.
    names_rested_at: Timestamp,
}

impl SecretStates {
    pub fn get(&self, id: &SecretId) -> Option<Arc<SecretState>> {
        self.0.lock().get(id).cloned()
    }

    pub fn get_or_create(&self, id: &SecretId) -> Arc<SecretState> {
        self.0.lock().entry(id.clone()).or_default().clone()
    }

    pub fn forget_those_at_rest(&self, now: Timestamp) {
        let mut states = self.0.lock();
        states.retain(|_, state| {
            Arc::strong_count(state) > 1 || !state.memory.lock().is_at_rest(now)
        });
        states.shrink_to_fit();
    }
}

impl SecretMemory {
    /// Eases the brake if `hash` is not that of the entitlements that were last seen.
    pub fn note_entitlements(&mut self, hash: u64, now: Timestamp) {
        if self
            .entitlements
            .replace(hash)
            .is_some_and(|last| last != hash)
        {
            self.brake.ease(now);
        }
    }

    /// Why the last write failed, if that was recently.
    pub fn failure(&self, now: Timestamp) -> Option<Arc<str>> {
        let (at, why) = self.failure.clone()?;
        (later(at, FAILURE_COUNTS_FOR) > now).then_some(why)
    }

    pub fn note_failure(&mut self, why: &str, now: Timestamp) {
        self.failure = Some((now, why.into()));
    }

    pub fn note_write(&mut self, version: Version) {
        (self.accounted_version, self.failure) = (version, None);
    }

    /// Has every write include those of `names` that the limit allows, for as long as the result is
    /// kept. So the first of several waiting reviews serves them all.
    pub fn ask(&mut self, names: Vec<(Host, String)>, now: Timestamp) -> Vec<AskedName> {
        self.asked.retain(|name| name.strong_count() > 0);
        let known = self.asked();
        let admit = |name: (Host, String)| {
            if let Some(known) = known.iter().find(|known| ***known == name) {
                return Some(known.clone());
            }
            let rested_at = later(self.names_rested_at.max(now), NAME_SPACING);
            (rested_at <= later(now, NAME_SPACING * NAME_BURST)).then(|| {
                let name = Arc::new(name);
                self.asked.push(Arc::downgrade(&name));
                self.names_rested_at = rested_at;
                name
            })
        };
        names.into_iter().filter_map(admit).collect()
    }

    pub fn asked(&self) -> Vec<AskedName> {
        self.asked.iter().filter_map(Weak::upgrade).collect()
    }

    fn is_at_rest(&self, now: Timestamp) -> bool {
        let is_revoking = self
            .revoked_since
            .is_some_and(|since| later(since, FAILURE_COUNTS_FOR) > now);
        self.brake.is_at_rest(now)
            && self.failure(now).is_none()
            && self.names_rested_at <= now
            && !is_revoking
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::time::minute;

    fn names(range: std::ops::Range<u32>) -> Vec<(Host, String)> {
        let name = |n| ("a.azurecr.io".parse().unwrap(), format!("shop/{n}"));
        range.map(name).collect()
    }

    #[test]
    fn reviews_add_a_burst_of_names_and_then_one_a_second() {
        let mut memory = SecretMemory::default();
        let waiting = memory.ask(names(0..201), minute(1));
        assert_eq!((waiting.len(), memory.asked().len()), (200, 200));
        assert_eq!(memory.ask(names(100..300), minute(1)), waiting[100..]);

        drop(waiting);
        assert_eq!(memory.asked(), []);
        assert_eq!(memory.ask(names(200..300), minute(2)).len(), 60);
    }

    #[test]
    fn a_secret_is_forgotten_once_it_is_at_rest() {
        let (states, id) = (SecretStates::default(), SecretId::ArgoCd(0));
        states
            .get_or_create(&id)
            .memory
            .lock()
            .note_failure("quota", minute(1));
        for (now, is_kept) in [(2, true), (3, false)] {
            states.forget_those_at_rest(minute(now));
            assert_eq!(states.get(&id).is_some(), is_kept);
        }
    }
}
