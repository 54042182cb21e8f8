//! Who in this replica is writing each Secret, why its last write failed, and how often it has been fought over.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Mutex as AsyncMutex, OwnedMutexGuard},
    time::Instant,
};

use crate::{k8s::api, server::cache::SecretId};

/// Longer than the controller's slowest retry, so that a lasting failure is never forgotten.
pub const MEMORY: Duration = Duration::from_mins(2);

/// Somebody else's writes are undone this many times at once, and then once in each interval.
const UNDO_BURST: u32 = 10;
const UNDO_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Ledger {
    /// When each subject has its whole burst again.
    undone: Mutex<HashMap<SecretId, Instant>>,
    turns: Mutex<HashMap<SecretId, Weak<AsyncMutex<()>>>>,
    failures: Mutex<HashMap<SecretId, (Instant, Arc<str>)>>,
}

impl Ledger {
    /// One writer at a time has a subject's Secret.
    pub async fn turn(&self, subject: &SecretId) -> OwnedMutexGuard<()> {
        let turn = {
            let mut turns = self.turns.lock();
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns
                .get(subject)
                .and_then(Weak::upgrade)
                .unwrap_or_default();
            turns.insert(subject.clone(), Arc::downgrade(&turn));
            turn
        };
        turn.lock_owned().await
    }

    /// Whether to overwrite another writer once more. If so, this counts it.
    pub fn may_undo(&self, subject: &SecretId) -> bool {
        let (mut undone, now) = (self.undone.lock(), Instant::now());
        undone.retain(|_, rested_at| *rested_at > now);
        let rested_at = undone.entry(subject.clone()).or_insert(now);
        let may = *rested_at - now <= UNDO_INTERVAL * (UNDO_BURST - 1);
        if may {
            *rested_at += UNDO_INTERVAL;
        }
        may
    }

    pub fn failure(&self, subject: &SecretId, within: Duration) -> Option<Arc<str>> {
        let (at, why) = self.failures.lock().get(subject)?.clone();
        (at.elapsed() < within).then_some(why)
    }

    pub fn record(&self, subject: &SecretId, error: Option<&api::Error>) {
        let mut failures = self.failures.lock();
        let Some(error) = error else {
            failures.remove(subject);
            return;
        };
        if failures.len() == failures.capacity() {
            failures.retain(|_, (at, _)| at.elapsed() < MEMORY);
        }
        let why = format!("It could not be written: {error}");
        failures.insert(subject.clone(), (Instant::now(), why.into()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    #[tokio::test(start_paused = true)]
    async fn another_writer_is_undone_in_a_burst_and_then_slowly() {
        let ledger = Ledger::default();
        let undone = |index| {
            (0..100)
                .filter(|_| ledger.may_undo(&SecretId::ArgoCd(index)))
                .count()
        };
        assert_eq!([undone(0), undone(0), undone(1)], [10, 0, 10]);
        tokio::time::advance(Duration::from_mins(1)).await;
        assert_eq!(undone(0), 2);
    }
}
