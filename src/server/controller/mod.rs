//! The leader's work: renewal, repair, references on accounts, and clean-up.
//!
//! Whenever a subject changes or one of its times comes, it is surveyed from memory. What it
//! needs waits in one queue, with the Secrets nearest to expiry first and accounts last.
//! kube's `Controller` would keep whole objects and has no priorities.

pub mod lease;
mod pacing;
mod queue;
mod survey;
mod tasks;

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::{sync::broadcast::error::RecvError, task::JoinSet, time::sleep};

use self::{
    pacing::Pacing,
    queue::Queue,
    tasks::{Outcome, Task},
};
use super::cache::{Cluster, Subject};
use crate::rules::credential::until;

const CONCURRENCY: usize = 16;
/// Each of these passes through a webhook, and may hang where a Secret's write would not.
const ACCOUNT_CONCURRENCY: usize = 4;
/// Timers follow the wall clock, which can jump while a monotonic sleep does not.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

/// Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// A Secret that is good until then.
    Secret(Timestamp),
    /// The same, after a failure. Writes that hang must not keep healthy Secrets waiting.
    Retry(Timestamp),
    CleanUp,
    Accounts,
}

impl Priority {
    fn patches_accounts(self) -> bool {
        matches!(self, Self::CleanUp | Self::Accounts)
    }
}

struct Controller {
    cluster: Arc<Cluster>,
    timers: Queue<Subject, Timestamp>,
    waiting: Queue<Subject, Priority>,
    pacing: Pacing,
    /// One task runs for a subject at a time, so a reference cannot be added during its clean-up.
    busy: HashSet<Subject>,
    accounts_running: usize,
    running: JoinSet<(Subject, Priority, Task, Outcome)>,
}

/// Runs until it is dropped, which cancels whatever is under way.
pub async fn run(cluster: Arc<Cluster>) {
    let (mut objects, mut credentials) = (cluster.changes.subscribe(), cluster.broker.changes());
    let mut controller = Controller {
        cluster,
        timers: Queue::default(),
        waiting: Queue::default(),
        pacing: Pacing::default(),
        busy: HashSet::new(),
        accounts_running: 0,
        running: JoinSet::new(),
    };
    controller.schedule_all();
    loop {
        controller.start_what_is_due();
        let next_timer = controller
            .timers
            .first()
            .map(|(_, at)| until(at, Timestamp::now()));
        tokio::select! {
            changed = objects.recv() => match changed {
                Ok(subject) => _ = controller.schedule(&subject),
                Err(RecvError::Lagged(_) | RecvError::Closed) => {
                    objects = objects.resubscribe();
                    controller.schedule_all();
                }
            },
            changed = credentials.recv() => match changed {
                Ok(Some(namespace)) => _ = controller.schedule(&Subject::Namespace(namespace)),
                Ok(None) | Err(_) => controller.schedule_all(),
            },
            Some(finished) = controller.running.join_next() => match finished {
                Ok(finished) => controller.finish(finished),
                // A task panicked, and its subject would stay busy for good. Start afresh.
                Err(_) => return,
            },
            () = sleep(next_timer.unwrap_or(LONGEST_SLEEP).min(LONGEST_SLEEP)) => {}
        }
    }
}

impl Controller {
    fn schedule_all(&mut self) {
        for subject in self.cluster.subjects() {
            self.schedule(&subject);
        }
    }

    /// Surveys a subject, files it in the queues, and returns the task that it is waiting to do.
    fn schedule(&mut self, subject: &Subject) -> Option<Task> {
        if self.busy.contains(subject) {
            return None;
        }
        let needs = self.cluster.survey(subject);
        let (task, retry) = self.pacing.choose(subject, needs.tasks, Timestamp::now());
        self.timers
            .set(subject, needs.next.into_iter().chain(retry).min());
        self.waiting
            .set(subject, task.as_ref().map(|(priority, _)| *priority));
        task.map(|(_, task)| task)
    }

    fn start_what_is_due(&mut self) {
        let now = Timestamp::now();
        while let Some((subject, _)) = self.timers.first().filter(|(_, at)| *at <= now) {
            self.schedule(&subject);
        }
        while let Some((subject, priority)) = self.waiting.first() {
            let for_accounts = priority.patches_accounts();
            if self.running.len() >= CONCURRENCY
                || (for_accounts && self.accounts_running >= ACCOUNT_CONCURRENCY)
            {
                return;
            }
            // It may have waited for a while, so what it needs is worked out again.
            let Some(task) = self.schedule(&subject) else {
                continue;
            };
            self.waiting.set(&subject, None);
            self.timers.set(&subject, None);
            self.busy.insert(subject.clone());
            self.accounts_running += usize::from(for_accounts);
            let (cluster, history) = (self.cluster.clone(), self.pacing.history(&subject, &task));
            self.running.spawn(async move {
                let outcome = cluster.carry_out(&subject, &task, history).await;
                (subject, priority, task, outcome)
            });
        }
    }

    fn finish(&mut self, (subject, priority, task, outcome): (Subject, Priority, Task, Outcome)) {
        self.busy.remove(&subject);
        self.accounts_running -= usize::from(priority.patches_accounts());
        self.pacing
            .record(&subject, task, outcome, Timestamp::now());
        self.schedule(&subject);
    }
}
