//! How long to rest after a failed attempt.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

pub const FIRST_RETRY: Duration = Duration::from_millis(500);
/// Before jitter, which adds up to as much again.
const SLOWEST_RETRY: Duration = Duration::from_secs(30);
/// A longer `Retry-After` is a fault in itself, and must not let every Secret expire.
pub const LONGEST_RETRY_AFTER: Duration = Duration::from_mins(15);

/// The delays of one run of failures.
pub struct Backoff(ExponentialBackoff);

impl Backoff {
    /// Leaves room for several attempts in each renewal `period`.
    pub fn new(period: Duration) -> Self {
        let delays = ExponentialBuilder::new()
            .with_min_delay(FIRST_RETRY)
            .with_max_delay((period / 8).clamp(FIRST_RETRY, SLOWEST_RETRY))
            .with_jitter()
            .with_jitter_seed(fastrand::u64(..))
            .without_max_times();
        Self(delays.build())
    }

    pub fn delay(&mut self, retry_after: Option<Duration>) -> Duration {
        let asked = retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER);
        self.0.next().unwrap_or(SLOWEST_RETRY).max(asked)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    const PERIOD: Duration = Duration::from_mins(30);

    /// The delays are `millis`, each with its jitter, and the last of them from then on.
    fn assert_delays(period: Duration, millis: &[u128]) {
        fastrand::seed(1);
        let mut backoff = Backoff::new(period);
        for attempt in 0..100 {
            let least = millis[attempt.min(millis.len() - 1)];
            let delay = backoff.delay(None).as_millis();
            assert!((least..=least * 2).contains(&delay), "{attempt}: {delay}");
        }
    }

    #[test]
    fn delays_double_up_to_half_a_minute() {
        assert_delays(PERIOD, &[500, 1000, 2000, 4000, 8000, 16_000, 30_000]);
    }

    #[test]
    fn a_short_period_lowers_the_cap_as_far_as_the_first_delay() {
        assert_delays(Duration::from_secs(24), &[500, 1000, 2000, 3000]);
        assert_delays(Duration::from_secs(1), &[500]);
    }

    #[test]
    fn credentials_that_fail_together_retry_apart() {
        fastrand::seed(1);
        let first = |_| Backoff::new(PERIOD).delay(None).as_millis() / 100;
        let tenths: HashSet<_> = (0..100).map(first).collect();
        assert_eq!(tenths, (5..10).collect());
    }

    #[test]
    fn retry_after_lengthens_one_delay_to_a_quarter_of_an_hour_at_most() {
        let (mut backoff, minutes) = (Backoff::new(PERIOD), Duration::from_mins);
        assert!(backoff.delay(Some(Duration::ZERO)) >= FIRST_RETRY);
        assert_eq!(backoff.delay(Some(minutes(10))), minutes(10));
        assert_eq!(backoff.delay(Some(Duration::MAX)), minutes(15));
        assert!(backoff.delay(None) <= Duration::from_secs(8));
    }
}
