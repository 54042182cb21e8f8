//! How soon a task may run again.
//!
//! Every run counts, not only a failed one: a write that somebody else undoes at once would
//! otherwise be a loop. The count is dropped when the task has stayed done for a moment.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;

use crate::{
    rules::{
        reconcile::{Priority, Task},
        secret::credential::later,
    },
    server::cache::SecretId,
};

const FIRST_PAUSE: Duration = Duration::from_millis(250);

pub enum Outcome {
    Done,
    Failed,
    /// These accounts would not change. `denied` if a policy refused each of them outright.
    Stuck {
        accounts: Vec<String>,
        denied: bool,
    },
}

/// The runs of a task since it was last seen to be done.
#[derive(Clone, Default)]
pub struct History {
    pub runs: u32,
    pub stuck: Option<Vec<String>>,
}

#[derive(Default)]
pub struct Pacing(HashMap<SecretId, Vec<Attempt>>);

struct Attempt {
    task: Task,
    history: History,
    succeeded: bool,
    not_before: Timestamp,
}

impl Pacing {
    /// The first of `needed` that may run now, and when to look again.
    pub fn choose(
        &mut self,
        subject: &SecretId,
        needed: Vec<(Priority, Task)>,
        now: Timestamp,
    ) -> (Option<(Priority, Task)>, Option<Timestamp>) {
        let Some(attempts) = self.0.get_mut(subject) else {
            return (needed.into_iter().next(), None);
        };
        attempts.retain(|attempt| {
            (attempt.succeeded && attempt.not_before > now)
                || needed.iter().any(|(_, task)| *task == attempt.task)
        });
        let paused = || attempts.iter().filter(|attempt| attempt.not_before > now);
        let failed = |task: &Task| {
            attempts
                .iter()
                .any(|attempt| attempt.task == *task && !attempt.succeeded)
        };
        let task = needed
            .into_iter()
            .find(|(_, task)| paused().all(|attempt| attempt.task != *task))
            .map(|(priority, task)| match priority {
                Priority::Secret(expiry) if failed(&task) => (Priority::Retry(expiry), task),
                priority => (priority, task),
            });
        let next = paused().map(|attempt| attempt.not_before).min();
        if attempts.is_empty() {
            self.0.remove(subject);
        }
        (task, next)
    }

    pub fn history(&self, subject: &SecretId, task: &Task) -> History {
        let mut attempts = self.0.get(subject).into_iter().flatten();
        let attempt = attempts.find(|attempt| attempt.task == *task);
        attempt
            .map(|attempt| attempt.history.clone())
            .unwrap_or_default()
    }

    pub fn record(&mut self, subject: &SecretId, task: Task, outcome: Outcome, now: Timestamp) {
        let mut history = self.history(subject, &task);
        let slowest = match task {
            Task::Write => Duration::from_secs(30),
            Task::CleanUp | Task::Reference(_) => Duration::from_mins(5),
        };
        let mut pause = FIRST_PAUSE
            .saturating_mul(2_u32.saturating_pow(history.runs))
            .min(slowest);
        history.runs = history.runs.saturating_add(1);
        let succeeded = matches!(outcome, Outcome::Done);
        match outcome {
            Outcome::Done if task == Task::CleanUp => {
                (history, pause) = (History::default(), FIRST_PAUSE);
            }
            Outcome::Done | Outcome::Failed => {}
            Outcome::Stuck { accounts, denied } => {
                history.stuck = Some(accounts);
                pause = if denied { slowest } else { pause };
            }
        }
        let attempts = self.0.entry(subject.clone()).or_default();
        attempts.retain(|attempt| attempt.task != task);
        attempts.push(Attempt {
            task,
            history,
            succeeded,
            not_before: later(now, pause),
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::secret::credential::tests::minute;

    const SUBJECT: SecretId = SecretId::ArgoCd(0);

    fn reference(account: &str) -> (Priority, Task) {
        (Priority::Accounts, Task::Reference(account.into()))
    }

    #[test]
    fn a_write_that_is_always_undone_slows_to_twice_a_minute() {
        let (mut pacing, mut now, mut writes) = (Pacing::default(), minute(0), 0);
        while now < minute(10) {
            match pacing.choose(&SUBJECT, vec![(Priority::Secret(now), Task::Write)], now) {
                (Some((_, task)), _) => {
                    writes += 1;
                    pacing.record(&SUBJECT, task, Outcome::Done, now);
                }
                (None, next) => now = next.unwrap(),
            }
        }
        assert_eq!(writes, 26);
    }

    #[test]
    fn a_refused_account_waits_five_minutes_and_holds_up_no_other() {
        let mut pacing = Pacing::default();
        let refused = Outcome::Stuck {
            accounts: vec!["a".into()],
            denied: true,
        };
        pacing.record(&SUBJECT, reference("a").1, refused, minute(0));
        let mut choose =
            |now| pacing.choose(&SUBJECT, vec![reference("a"), reference("b")], minute(now));
        assert_eq!(choose(4), (Some(reference("b")), Some(minute(5))));
        assert_eq!(choose(5), (Some(reference("a")), None));
    }

    #[test]
    fn a_write_that_failed_goes_behind_those_that_have_not() {
        let mut pacing = Pacing::default();
        pacing.record(&SUBJECT, Task::Write, Outcome::Failed, minute(0));
        let needed = vec![(Priority::Secret(Timestamp::MIN), Task::Write)];
        let (priority, _) = pacing.choose(&SUBJECT, needed, minute(1)).0.unwrap();
        assert!(priority > Priority::Secret(Timestamp::MAX));
    }

    #[test]
    fn a_finished_clean_up_does_not_limit_the_next_one() {
        let mut pacing = Pacing::default();
        let stuck = Outcome::Stuck {
            accounts: vec!["a".into()],
            denied: true,
        };
        pacing.record(&SUBJECT, Task::CleanUp, stuck, minute(0));
        pacing.record(&SUBJECT, Task::CleanUp, Outcome::Done, minute(5));
        assert_eq!(pacing.history(&SUBJECT, &Task::CleanUp).stuck, None);
    }

    #[test]
    fn nothing_is_remembered_of_a_task_that_stays_done() {
        let mut pacing = Pacing::default();
        pacing.record(&SUBJECT, Task::Write, Outcome::Done, minute(0));
        pacing.record(&SUBJECT, Task::CleanUp, Outcome::Failed, minute(1));
        assert_eq!(pacing.choose(&SUBJECT, vec![], minute(1)), (None, None));
        assert!(pacing.0.is_empty());
    }
}
