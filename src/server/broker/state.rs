//! What an attempt to get a token leads to: the next offer, and the time until the next attempt.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::backoff::{Backoff, FIRST_RETRY};
use crate::rules::{
    credential::{Credential, Lifetime, until},
    digest::Fingerprint,
    problem::{Kind, Problem},
};

/// What one attempt brought. A scoped token can be made even though Entra failed.
#[derive(Default)]
pub struct Outcome {
    pub credential: Option<Arc<Credential>>,
    /// What is doubtful about `credential`.
    pub doubt: Option<Problem>,
    pub failure: Option<Problem>,
}

#[derive(Clone, Default)]
pub struct State {
    /// That of the last credential, even if it has since been withheld.
    pub grant: Option<Fingerprint>,
    pub credential: Option<Arc<Credential>>,
    pub problem: Option<Arc<Problem>>,
}

impl State {
    /// The next state, and whether it offers anything else than this one.
    pub fn after(&self, outcome: Outcome) -> (Self, bool) {
        let (is_renewed, failure) = (outcome.credential.is_some(), outcome.failure);
        let credential = outcome.credential.or_else(|| self.credential.clone());
        // An ABAC registry reads the roles at each use, so the token in hand can push too.
        let is_withheld = failure
            .as_ref()
            .is_some_and(|failure| failure.kind == Kind::Withheld);
        let next = Self {
            grant: credential
                .as_ref()
                .map(|held| held.entry.grant)
                .or(self.grant),
            credential: credential.filter(|_| !is_withheld),
            problem: failure.or(outcome.doubt).map(Arc::new),
        };
        let is_news = is_renewed || next.complaint() != self.complaint();
        (next, is_news)
    }

    /// The problem without its correlation id, which differs every time.
    pub fn complaint(&self) -> Option<&str> {
        Some(&self.problem.as_ref()?.message)
    }
}

#[derive(Default)]
pub struct Pace {
    /// That of the last token, or the setting until there has been one.
    pub period: Duration,
    lifetime: Option<Lifetime>,
    backoff: Option<Backoff>,
}

impl Pace {
    pub fn rest_after(
        &mut self,
        outcome: &Outcome,
        renew_every: Duration,
        now: Timestamp,
    ) -> Duration {
        let lifetime = outcome.credential.as_ref().map(|held| held.entry.lifetime);
        self.lifetime = lifetime.or(self.lifetime);
        self.period = self
            .lifetime
            .map_or(renew_every, |last| last.period(renew_every));
        if let Some(failure) = &outcome.failure {
            let backoff = self
                .backoff
                .get_or_insert_with(|| Backoff::new(self.period));
            return backoff.delay(failure.retry_after);
        }
        self.backoff = None;
        let due = lifetime.map_or(now, |lifetime| lifetime.after_periods(1.0, renew_every));
        until(due, now).max(FIRST_RETRY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::credential::tests::{credential, fingerprint, minute};

    const PERIOD: Duration = Duration::from_mins(30);

    /// With a token issued at that minute, and a failure with a correlation id of its own.
    fn outcome(issued: Option<i64>, failure: Option<Kind>) -> Outcome {
        Outcome {
            credential: issued.map(|issued| credential("a.azurecr.io", "g", issued).into()),
            doubt: None,
            failure: failure.map(|kind| Problem {
                correlation_id: Some(uuid::Uuid::new_v4().to_string()),
                ..kind.because(format!("{kind:?}"))
            }),
        }
    }

    #[test]
    fn the_last_good_token_stays_unless_withheld_and_only_a_changed_offer_is_news() {
        let (down, refused, withheld) = (
            Some(Kind::Unavailable),
            Some(Kind::Refused),
            Some(Kind::Withheld),
        );
        let mut state = State::default();
        for (step, (issued, failure, offered, is_news)) in [
            (None, down, None, true),
            (None, down, None, false),
            (Some(1), None, Some(1), true),
            (Some(31), None, Some(31), true),
            (None, down, Some(31), true),
            (None, down, Some(31), false),
            (None, refused, Some(31), true),
            (Some(70), refused, Some(70), true),
            (None, withheld, None, true),
            (None, withheld, None, false),
            (Some(90), None, Some(90), true),
        ]
        .into_iter()
        .enumerate()
        {
            let (next, news) = state.after(outcome(issued, failure));
            let held = next
                .credential
                .as_ref()
                .map(|held| held.entry.lifetime.issued_at);
            assert_eq!((held, news), (offered.map(minute), is_news), "step {step}");
            assert_eq!(
                next.problem.as_ref().map(|problem| problem.kind),
                failure,
                "step {step}"
            );
            assert_eq!(
                next.grant,
                (step >= 2).then(|| fingerprint("g")),
                "step {step}"
            );
            state = next;
        }
    }

    #[test]
    fn a_success_rests_for_a_period_and_ends_a_run_of_failures() {
        fastrand::seed(1);
        let mut pace = Pace::default();
        let down = Some(Kind::Unavailable);
        for (issued, failure, now, millis) in [
            (None, down, 0, 500..=1000),
            (None, down, 0, 1000..=2000),
            (Some(0), down, 0, 2000..=4000),
            (Some(0), None, 10, 1_200_000..=1_200_000),
            (None, down, 30, 500..=1000),
            (Some(0), None, 99, 500..=500),
        ] {
            let rest = pace.rest_after(&outcome(issued, failure), PERIOD, minute(now));
            assert!(
                millis.contains(&rest.as_millis()),
                "{rest:?} is not in {millis:?}"
            );
        }
    }
}
