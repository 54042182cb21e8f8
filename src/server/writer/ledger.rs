//! Who in this replica is writing each Secret, and why its last write failed.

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

use crate::{k8s::api, server::cache::Subject};

/// Longer than the controller's slowest retry, so that a lasting failure is never forgotten.
pub const MEMORY: Duration = Duration::from_mins(2);

#[derive(Default)]
pub struct Ledger {
    turns: Mutex<HashMap<Subject, Weak<AsyncMutex<()>>>>,
    failures: Mutex<HashMap<Subject, (Instant, Arc<str>)>>,
}

impl Ledger {
    /// One writer at a time has a subject's Secret.
    pub async fn turn(&self, subject: &Subject) -> OwnedMutexGuard<()> {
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

    pub fn failure(&self, subject: &Subject, within: Duration) -> Option<Arc<str>> {
        let (at, why) = self.failures.lock().get(subject)?.clone();
        (at.elapsed() < within).then_some(why)
    }

    pub fn record(&self, subject: &Subject, error: Option<&api::Error>) {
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
