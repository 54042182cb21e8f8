//! Keeps thousands of teams inside a registry's request limits.

use std::time::Duration;

use tokio::{
    sync::{Mutex, Semaphore, SemaphorePermit},
    time::{Instant, sleep_until},
};

use super::backoff::LONGEST_RETRY_AFTER;
use crate::rules::{problem::Problem, secret::offer::Urgency};

const CONCURRENCY: usize = 8;
/// At most 1,500 turns in any minute, the burst included, in each queue of each replica. A turn is
/// one call to ACR. The smallest registries allow 10,000, which the nodes' pulls share.
const SPACING: Duration = Duration::from_millis(41);

/// A turn that was not taken is kept this long, so that one pod's tokens are made side by side.
const BURST: Duration = Duration::from_secs(1);

/// One registry's queues, and the pause that it has asked for.
#[derive(Default)]
pub struct RegistryLimits {
    /// A queue for each urgency, so that no pod waits behind a thousand renewals.
    reviews: RateLimit,
    missing: RateLimit,
    renewals: RateLimit,
    /// For pages, which count as reads and not as token requests.
    catalog: RateLimit,
    paused_until: parking_lot::Mutex<Option<Instant>>,
}

/// The right to make a call. It counts against the queue's concurrency for as long as it is kept.
pub type CallPermit<'a> = Option<SemaphorePermit<'a>>;

impl RegistryLimits {
    /// Without an `urgency`, the call is one of the few that the configuration alone causes.
    pub async fn turn(&self, urgency: Option<Urgency>) -> CallPermit<'_> {
        let turn = match urgency {
            Some(Urgency::Review) => self.reviews.pass().await,
            Some(Urgency::Missing) => self.missing.pass().await,
            Some(Urgency::Renewal) => self.renewals.pass().await,
            None => None,
        };
        self.end_of_pause().await;
        turn
    }

    pub async fn catalog_turn(&self) -> CallPermit<'_> {
        let turn = self.catalog.pass().await;
        self.end_of_pause().await;
        turn
    }

    /// Has every call to the registry wait, if the reply behind `problem` had a `Retry-After`.
    pub fn heed(&self, problem: &Problem) {
        let asked = problem
            .retry_after
            .map(|wait| wait.min(LONGEST_RETRY_AFTER));
        let mut until = self.paused_until.lock();
        *until = asked.map(|wait| Instant::now() + wait).max(*until);
    }

    pub fn pause(&self) -> Option<Instant> {
        self.paused_until
            .lock()
            .filter(|&until| until > Instant::now())
    }

    pub async fn end_of_pause(&self) {
        while let Some(until) = self.pause() {
            sleep_until(until).await;
        }
    }
}

struct RateLimit {
    running: Semaphore,
    next_start: Mutex<Instant>,
}

impl Default for RateLimit {
    fn default() -> Self {
        Self {
            running: Semaphore::new(CONCURRENCY),
            next_start: Mutex::new(Instant::now()),
        }
    }
}

impl RateLimit {
    /// Waits for a turn, in order of arrival.
    async fn pass(&self) -> CallPermit<'_> {
        let permit = self.running.acquire().await.ok();
        let mut next_start = self.next_start.lock().await;
        sleep_until(*next_start).await;
        *next_start = (*next_start).max(Instant::now() - BURST) + SPACING;
        permit
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn turns_are_spaced_and_limited_in_number() {
        let (rate_limit, start) = (RateLimit::default(), Instant::now());
        let mut turns = Vec::new();
        for _ in 0..CONCURRENCY {
            turns.push(rate_limit.pass().await);
        }
        assert!(start.elapsed() >= SPACING * 7);
        assert!(
            tokio::time::timeout(Duration::from_mins(1), rate_limit.pass())
                .await
                .is_err()
        );
        turns.pop();
        assert!(rate_limit.pass().await.is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_minute_that_begins_with_a_burst_keeps_to_the_limit() {
        let rate_limit = RateLimit::default();
        tokio::time::sleep(BURST * 2).await;
        let start = Instant::now();
        for _ in 0..=1500 {
            rate_limit.pass().await;
        }
        let elapsed = start.elapsed();
        assert!((60..62).contains(&elapsed.as_secs()), "{elapsed:?}");
    }
}
