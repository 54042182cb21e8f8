//! How soon a task on a namespace's accounts may run again.
//!
//! Every run counts, not only a failed one: a patch that somebody else undoes at once would
//! otherwise be a loop. The count is dropped when the task has stayed done for a moment.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;

use crate::{
    rules::{
        reconcile::AccountTask,
        time::{NextLook, later},
    },
    server::context::SecretId,
};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);

pub enum TaskOutcome {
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
    task: AccountTask,
    history: History,
    succeeded: bool,
    /// Whether the pause is for accounts that would not change.
    awaits_accounts: bool,
    not_before: Timestamp,
}

impl Pacing {
    /// The first of `needed` that may run now. `next` learns when another may.
    pub fn choose(
        &mut self,
        id: &SecretId,
        needed: Vec<AccountTask>,
        next: &mut NextLook,
        now: Timestamp,
    ) -> Option<AccountTask> {
        let Some(attempts) = self.0.get_mut(id) else {
            return needed.into_iter().next();
        };
        attempts.retain(|attempt| {
            (attempt.succeeded && attempt.not_before > now) || needed.contains(&attempt.task)
        });
        let paused = attempts
            .iter()
            .filter(|attempt| !next.has_come(attempt.not_before, now));
        let paused: Vec<_> = paused.map(|attempt| &attempt.task).collect();
        let task = needed.into_iter().find(|task| !paused.contains(&task));
        if attempts.is_empty() {
            self.0.remove(id);
        }
        task
    }

    /// Ends the pause of a clean-up once none of the accounts that held it up `lists_secret` any more.
    pub fn release_clean_up(&mut self, id: &SecretId, lists_secret: impl Fn(&str) -> bool) {
        for attempt in self.0.get_mut(id).into_iter().flatten() {
            let mut stuck = attempt.history.stuck.iter().flatten();
            if attempt.task == AccountTask::CleanUp
                && attempt.awaits_accounts
                && !stuck.any(|name| lists_secret(name))
            {
                (attempt.not_before, attempt.awaits_accounts) = (Timestamp::MIN, false);
            }
        }
    }

    pub fn history(&self, id: &SecretId, task: &AccountTask) -> History {
        let mut attempts = self.0.get(id).into_iter().flatten();
        let attempt = attempts.find(|attempt| attempt.task == *task);
        attempt
            .map(|attempt| attempt.history.clone())
            .unwrap_or_default()
    }

    pub fn record(
        &mut self,
        id: &SecretId,
        task: AccountTask,
        outcome: TaskOutcome,
        now: Timestamp,
    ) {
        let mut history = self.history(id, &task);
        let mut pause = FIRST_PAUSE
            .saturating_mul(2_u32.saturating_pow(history.runs))
            .min(LONGEST_PAUSE);
        history.runs = history.runs.saturating_add(1);
        let succeeded = matches!(outcome, TaskOutcome::Done);
        let awaits_accounts = matches!(outcome, TaskOutcome::Stuck { .. });
        match outcome {
            TaskOutcome::Done if task == AccountTask::CleanUp => {
                (history, pause) = (History::default(), FIRST_PAUSE);
            }
            TaskOutcome::Done | TaskOutcome::Failed => {}
            TaskOutcome::Stuck { accounts, denied } => {
                history.stuck = Some(accounts);
                pause = if denied { LONGEST_PAUSE } else { pause };
            }
        }
        let attempts = self.0.entry(id.clone()).or_default();
        attempts.retain(|attempt| attempt.task != task);
        attempts.push(Attempt {
            task,
            history,
            succeeded,
            awaits_accounts,
            not_before: later(now, pause),
        });
    }
}

#[cfg(test)]
mod tests {
    use super::{AccountTask::CleanUp, *};
    use crate::rules::time::minute;

    const ID: SecretId = SecretId::ArgoCd(0);

    fn reference(account: &str) -> AccountTask {
        AccountTask::Reference(account.into())
    }

    fn refused() -> TaskOutcome {
        TaskOutcome::Stuck {
            accounts: vec!["a".into()],
            denied: true,
        }
    }

    #[test]
    fn a_refused_account_waits_five_minutes_and_holds_up_no_other() {
        let mut pacing = Pacing::default();
        pacing.record(&ID, reference("a"), refused(), minute(0));
        for (now, chosen, look_again) in [(4, "b", Some(minute(5))), (5, "a", None)] {
            let (needed, mut next) = (vec![reference("a"), reference("b")], NextLook::default());
            let task = pacing.choose(&ID, needed, &mut next, minute(now));
            assert_eq!((task, next.0), (Some(reference(chosen)), look_again));
        }
    }

    #[test]
    fn a_finished_clean_up_does_not_limit_the_next_one() {
        let mut pacing = Pacing::default();
        pacing.record(&ID, CleanUp, refused(), minute(0));
        pacing.record(&ID, CleanUp, TaskOutcome::Done, minute(5));
        assert_eq!(pacing.history(&ID, &CleanUp).stuck, None);
    }

    #[test]
    fn nothing_is_remembered_of_a_task_that_stays_done() {
        let mut pacing = Pacing::default();
        pacing.record(&ID, reference("a"), TaskOutcome::Done, minute(0));
        pacing.record(&ID, CleanUp, TaskOutcome::Failed, minute(1));
        assert_eq!(
            pacing.choose(&ID, vec![], &mut NextLook::default(), minute(1)),
            None
        );
        assert!(pacing.0.is_empty());
    }
}
