//! The one cell for a value that is fetched again and again: a sign-in, a token, a catalog or a password.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::backoff::Backoff;
use crate::{
    clock,
    rules::problem::{Kind, LastComplaint, Problem},
};

/// The last good value, what went wrong since, and how long to rest before the next attempt.
pub struct Refreshed<T> {
    pub value: Option<T>,
    /// Why the last attempt failed, or what is doubtful about the value that it brought.
    pub problem: Option<Arc<Problem>>,
    /// Since when every attempt has failed, other than by a 429.
    pub failing_since: Option<Timestamp>,
    /// When the last attempt that has ended began, where a refresh has to know that.
    pub begun_at: Timestamp,
    /// Set while attempts are failing.
    backoff: Option<Backoff>,
    has_been_tried: bool,
    complaint: LastComplaint,
}

/// An attempt that brought no value.
pub struct FailedAttempt {
    pub problem: Problem,
    /// Whether it shows that the last value is no good either.
    pub discards_last: bool,
}

impl From<Problem> for FailedAttempt {
    fn from(problem: Problem) -> Self {
        Self {
            // An ABAC registry reads the roles at each use, so the token in hand can push too.
            discards_last: problem.kind == Kind::Withheld,
            problem,
        }
    }
}

impl<T> Default for Refreshed<T> {
    fn default() -> Self {
        Self {
            value: None,
            problem: None,
            failing_since: None,
            begun_at: Timestamp::MIN,
            backoff: None,
            has_been_tried: false,
            complaint: LastComplaint::default(),
        }
    }
}

impl<T> Refreshed<T> {
    pub fn has_been_tried(&self) -> bool {
        self.has_been_tried
    }

    pub fn is_failing(&self) -> bool {
        self.backoff.is_some()
    }

    /// Returns whether the problem, or the lack of one, is news.
    pub fn succeed(&mut self, value: T, doubt: Option<Problem>) -> bool {
        (self.value, self.failing_since, self.backoff) = (Some(value), None, None);
        self.note(doubt)
    }

    /// Returns whether the problem is news, and the time until the next attempt. That leaves room for
    /// several attempts in each renewal `period`.
    pub fn fail(&mut self, failed: FailedAttempt, period: Duration) -> (bool, Duration) {
        let problem = failed.problem;
        self.value.take_if(|_| failed.discards_last);
        let since = self.failing_since.unwrap_or_else(clock::now);
        self.failing_since = (problem.kind != Kind::Throttled).then_some(since);
        let backoff = self.backoff.get_or_insert_with(|| Backoff::new(period));
        let rest = backoff.delay(problem.retry_after);
        (self.note(Some(problem)), rest)
    }

    fn note(&mut self, problem: Option<Problem>) -> bool {
        self.has_been_tried = true;
        self.problem = problem.map(Arc::new);
        self.complaint
            .is_news(self.problem.as_deref().map(Problem::gist))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD: Duration = Duration::from_mins(30);

    /// Each has a correlation id of its own.
    fn failed(kind: Kind) -> FailedAttempt {
        let problem = Problem {
            correlation_id: Some(uuid::Uuid::new_v4().to_string()),
            ..kind.because(format!("{kind:?}"))
        };
        problem.into()
    }

    #[test]
    fn the_last_good_value_stays_unless_withheld_and_only_a_changed_problem_is_news() {
        let mut cell = Refreshed::default();
        for (attempt, value, is_news) in [
            (Err(Kind::Unavailable), None, true),
            (Err(Kind::Unavailable), None, false),
            (Ok(1), Some(1), true),
            (Ok(2), Some(2), false),
            (Err(Kind::Unavailable), Some(2), true),
            (Err(Kind::Refused), Some(2), true),
            (Err(Kind::Withheld), None, true),
        ] {
            let said = match attempt {
                Ok(value) => cell.succeed(value, None),
                Err(kind) => cell.fail(failed(kind), PERIOD).0,
            };
            assert_eq!((cell.value, said), (value, is_news), "{attempt:?}");
        }
    }

    #[test]
    fn a_success_ends_a_run_of_failures_and_a_429_is_no_part_of_one() {
        let mut cell = Refreshed::default();
        for least in [500, 1000, 2000] {
            let rest = cell.fail(failed(Kind::Unavailable), PERIOD).1.as_millis();
            assert!((least..=2 * least).contains(&rest) && cell.failing_since.is_some());
        }
        cell.succeed((), None);
        assert!(cell.fail(failed(Kind::Throttled), PERIOD).1.as_millis() <= 1000);
        assert_eq!(cell.failing_since, None);
    }
}
