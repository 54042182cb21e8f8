//! Keeps thousands of teams inside a registry's request limits.

use std::time::Duration;

use tokio::{
    sync::{Mutex, Semaphore, SemaphorePermit},
    time::{Instant, sleep_until},
};

const CONCURRENCY: usize = 8;
/// At most 1,500 attempts in any minute, the burst included, in each queue of each replica. One
/// makes one call to ACR, or two for a namespace's own identity. The smallest registries allow
/// 10,000, which the nodes' pulls share.
const SPACING: Duration = Duration::from_millis(41);

/// A turn that was not taken is kept this long, so that one pod's tokens are made side by side.
const BURST: Duration = Duration::from_secs(1);

/// One registry's queues.
#[derive(Default)]
pub struct Limits {
    pub routine: RateLimit,
    /// For tokens that a pod is waiting for.
    pub urgent: RateLimit,
    /// For pages, which count as reads and not as token requests.
    pub catalog: RateLimit,
}

pub struct RateLimit {
    running: Semaphore,
    next_start: Mutex<Instant>,
    last_success: parking_lot::Mutex<Option<Instant>>,
}

impl Default for RateLimit {
    fn default() -> Self {
        Self {
            running: Semaphore::new(CONCURRENCY),
            next_start: Mutex::new(Instant::now()),
            last_success: None.into(),
        }
    }
}

impl RateLimit {
    /// Waits for a turn, in order of arrival. The turn lasts as long as the result is kept.
    pub async fn pass(&self) -> Option<SemaphorePermit<'_>> {
        let permit = self.running.acquire().await.ok();
        let mut next_start = self.next_start.lock().await;
        sleep_until(*next_start).await;
        *next_start = (*next_start).max(Instant::now() - BURST) + SPACING;
        permit
    }

    pub fn record_success(&self) {
        *self.last_success.lock() = Some(Instant::now());
    }

    pub fn succeeded_within(&self, time: Duration) -> bool {
        self.last_success
            .lock()
            .is_some_and(|at| at.elapsed() < time)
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
