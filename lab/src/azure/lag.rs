//! The time that a change takes to show.

use std::{
    sync::OnceLock,
    time::{Duration, Instant},
};

/// It counts from the first look, not from the change, so that even a slow client has to wait.
#[derive(Clone, Debug, Default)]
pub(super) struct Lag {
    length: Duration,
    first_look: OnceLock<Instant>,
}

impl Lag {
    pub fn new(length: Duration) -> Self {
        Self {
            length,
            first_look: OnceLock::new(),
        }
    }

    pub fn is_over(&self) -> bool {
        self.first_look.get_or_init(Instant::now).elapsed() >= self.length
    }
}
