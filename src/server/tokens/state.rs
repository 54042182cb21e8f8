//! What an attempt to get a token leads to: the next state, and the time until the next attempt.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::backoff::{Backoff, FIRST_RETRY};
use crate::{
    azure::acr::Token,
    config::Principal,
    rules::{
        problem::{Kind, Problem},
        secret::credential::{Lifetime, until},
    },
};

pub struct Minted {
    pub token: Token,
    /// The application that it is for, if the identity is one.
    pub application: Option<Principal>,
}

/// What one attempt brought. A scoped token can be made even though Entra failed.
#[derive(Default)]
pub struct Outcome {
    pub minted: Option<Arc<Minted>>,
    /// What is doubtful about `minted`.
    pub doubt: Option<Problem>,
    pub failure: Option<Problem>,
    /// Whether the failure is that the identity may pull none of the names.
    pub is_void: bool,
}

#[derive(Clone, Default)]
pub struct State {
    pub minted: Option<Arc<Minted>>,
    pub problem: Option<Arc<Problem>>,
    pub is_void: bool,
}

impl State {
    /// The next state, and whether it offers anything else than this one.
    pub fn after(&self, outcome: Outcome) -> (Self, bool) {
        let (is_renewed, failure) = (outcome.minted.is_some(), outcome.failure);
        // An ABAC registry reads the roles at each use, so the token in hand can push too.
        let is_withheld = failure.iter().any(|failure| failure.kind == Kind::Withheld);
        let kept = self
            .minted
            .clone()
            .filter(|_| !is_withheld && !outcome.is_void);
        let next = Self {
            minted: outcome.minted.or(kept),
            problem: failure.or(outcome.doubt).map(Arc::new),
            is_void: outcome.is_void,
        };
        let is_news = is_renewed || next.complaint() != self.complaint();
        (next, is_news)
    }

    pub fn complaint(&self) -> Option<String> {
        self.problem.as_deref().map(Problem::gist)
    }

    /// One in its last tenth is worth handing out only if no other is to be had.
    pub fn usable(&self, now: Timestamp) -> Option<&Minted> {
        let minted = self.minted.as_deref()?;
        let lifetime = minted.token.lifetime;
        let until = if self.problem.is_some() {
            lifetime.expires_at
        } else {
            lifetime.last_tenth()
        };
        (now < until).then_some(minted)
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
    /// `lifetime` is that of the token that the attempt brought, if any.
    pub fn rest_after(
        &mut self,
        lifetime: Option<Lifetime>,
        failure: Option<&Problem>,
        renew_every: Duration,
        now: Timestamp,
    ) -> Duration {
        self.lifetime = lifetime.or(self.lifetime);
        self.period = self
            .lifetime
            .map_or(renew_every, |last| last.period(renew_every));
        if let Some(failure) = failure {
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
    use crate::rules::secret::credential::tests::{credential, minute};

    const PERIOD: Duration = Duration::from_mins(30);

    /// With a token issued at that minute, and a failure with a correlation id of its own.
    fn outcome(issued: Option<i64>, failure: Option<Kind>) -> Outcome {
        let mint = |issued| {
            let held = credential("a.azurecr.io", "g", issued);
            let token = Token {
                secret: held.password,
                lifetime: held.entry.lifetime,
            };
            Arc::new(Minted {
                token,
                application: None,
            })
        };
        Outcome {
            minted: issued.map(mint),
            failure: failure.map(|kind| Problem {
                correlation_id: Some(uuid::Uuid::new_v4().to_string()),
                ..kind.because(format!("{kind:?}"))
            }),
            ..Outcome::default()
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
                .usable(minute(90))
                .map(|held| held.token.lifetime.issued_at);
            assert_eq!((held, news), (offered.map(minute), is_news), "step {step}");
            assert_eq!(
                next.problem.as_ref().map(|problem| problem.kind),
                failure,
                "step {step}"
            );
            state = next;
        }
    }

    #[test]
    fn a_token_in_its_last_tenth_is_offered_only_while_no_other_can_be_had() {
        for (failure, last_minute) in [(None, 161), (Some(Kind::Unavailable), 179)] {
            let (state, _) = State::default().after(outcome(Some(0), failure));
            assert!(state.usable(minute(last_minute)).is_some());
            assert!(state.usable(minute(last_minute + 1)).is_none());
        }
    }

    #[test]
    fn a_success_rests_for_a_period_and_ends_a_run_of_failures() {
        fastrand::seed(1);
        let (mut pace, down) = (Pace::default(), Some(Kind::Unavailable));
        for (issued, failure, now, millis) in [
            (None, down, 0, 500..=1000),
            (None, down, 0, 1000..=2000),
            (Some(0), down, 0, 2000..=4000),
            (Some(0), None, 10, 1_200_000..=1_200_000),
            (None, down, 30, 500..=1000),
            (Some(0), None, 99, 500..=500),
        ] {
            let outcome = outcome(issued, failure);
            let lifetime = outcome.minted.map(|minted| minted.token.lifetime);
            let rest = pace.rest_after(lifetime, outcome.failure.as_ref(), PERIOD, minute(now));
            assert!(
                millis.contains(&rest.as_millis()),
                "{rest:?} is not in {millis:?}"
            );
        }
    }
}
