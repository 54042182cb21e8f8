//! A queue of one kind of task, and how many of them may run at once.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;

use super::queue::Queue;
use crate::{
    rules::time::{NextLook, later},
    server::context::SecretId,
};

/// A task that takes longer is probably hanging on somebody's webhook, and gives up its place.
const BRISK: Duration = Duration::from_secs(1);

pub struct Lane<P> {
    waiting: Queue<SecretId, P>,
    /// With when each began. A Secret has one task at a time in each lane.
    running: HashMap<SecretId, Timestamp>,
    /// How many may run that have only just begun.
    brisk_at_once: usize,
    /// How many may run, those that hang included.
    at_once: usize,
}

impl<P: Copy + Ord> Lane<P> {
    pub fn new(brisk_at_once: usize, at_once: usize) -> Self {
        Self {
            waiting: Queue::default(),
            running: HashMap::new(),
            brisk_at_once,
            at_once,
        }
    }

    /// Files `id` at `priority`, or takes it out. One that is running is looked at again when it ends.
    pub fn file(&mut self, id: &SecretId, priority: Option<P>) {
        self.waiting
            .set(id, priority.filter(|_| !self.is_running(id)));
    }

    pub fn is_running(&self, id: &SecretId) -> bool {
        self.running.contains_key(id)
    }

    pub fn has_waiting(&self) -> bool {
        self.waiting.first().is_some()
    }

    /// Whether some are waiting, and will get their turn soon. They will not if the lane is full of tasks that hang.
    pub fn has_a_moving_queue(&self) -> bool {
        self.has_waiting() && self.running.len() < self.at_once
    }

    /// The one whose turn it is, if there is room. If there is none, `next` learns when there may be.
    pub fn first(&self, next: &mut NextLook, now: Timestamp) -> Option<SecretId> {
        let (id, _) = self.waiting.first()?;
        let brisk = self
            .running
            .values()
            .filter(|&&began| !next.has_come(later(began, BRISK), now));
        (brisk.count() < self.brisk_at_once && self.running.len() < self.at_once).then_some(id)
    }

    /// Moves `id` from the waiting to the running. Returns `false` if it is not waiting any more.
    pub fn start(&mut self, id: &SecretId, now: Timestamp) -> bool {
        let is_waiting = self.waiting.set(id, None);
        self.running.extend(is_waiting.then(|| (id.clone(), now)));
        is_waiting
    }

    pub fn finish(&mut self, id: &SecretId) {
        self.running.remove(id);
    }
}
