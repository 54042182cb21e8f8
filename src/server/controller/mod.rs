//! The leader's work: renewal, repair, references on accounts, and clean-up.
//!
//! Whenever a subject changes or one of its times comes, it is surveyed from memory. What it
//! needs waits in one queue, with the Secrets nearest to expiry first and accounts last.
//! kube's `Controller` would keep whole objects and has no priorities.

pub mod lease;
mod pacing;
mod queue;
mod repair;
mod standby;
mod tasks;
#[cfg(test)]
mod tests;

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::{task::JoinSet, time::sleep};

pub use self::tasks::Worker;
use self::{
    pacing::{Outcome, Pacing},
    queue::Queue,
};
use super::{cache::SecretId, tokens::Change};
use crate::{
    config::Grant,
    rules::{
        reconcile::{Priority, Task},
        secret::credential::until,
    },
};

/// More would write hardly faster, and make new pods queue longer at the API server.
const SECRETS_AT_ONCE: usize = 6;
/// Counted apart from Secrets, since each patch waits for a webhook and may hang.
const ACCOUNTS_AT_ONCE: usize = 12;
/// Timers follow the wall clock, which can jump while a monotonic sleep does not.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

struct Controller {
    worker: Arc<Worker>,
    timers: Queue<SecretId, Timestamp>,
    waiting: Queue<SecretId, Priority>,
    pacing: Pacing,
    /// One task runs for a subject at a time, so a reference cannot be added during its clean-up.
    busy: HashSet<SecretId>,
    accounts_running: usize,
    running: JoinSet<(SecretId, Priority, Task, Outcome)>,
}

/// Runs until it is dropped, which cancels whatever is under way, or until a task panics.
async fn run(worker: &Arc<Worker>) {
    let mut objects = worker.cache.changes.subscribe();
    let mut offers = worker.writer.offer_changes();
    let mut patches_accounts = worker.registered.initialized();
    let mut controller = Controller {
        worker: worker.clone(),
        timers: Queue::default(),
        waiting: Queue::default(),
        pacing: Pacing::default(),
        busy: HashSet::new(),
        accounts_running: 0,
        running: JoinSet::new(),
    };
    controller.schedule_all(|_| true);
    loop {
        controller.start_what_is_due();
        let next_timer = controller
            .timers
            .first()
            .map(|(_, at)| until(at, Timestamp::now()));
        tokio::select! {
            changed = objects.recv() => if let Ok(subject) = changed {
                controller.schedule(&subject);
            } else {
                objects = objects.resubscribe();
                controller.schedule_all(|_| true);
            },
            changed = offers.recv() => match changed {
                Ok(Change::Namespace(name)) => _ = controller.schedule(&SecretId::Namespace(name)),
                Ok(Change::Grant(grant)) => controller.schedule_all(|grants| grants.contains(&grant)),
                Ok(Change::RegistryIdentity(login)) => controller.schedule_all(|grants| grants.iter().any(|grant| grant.identity == login)),
                Err(_) => controller.schedule_all(|_| true),
            },
            &() = worker.registered.wait(), if !patches_accounts => {
                patches_accounts = true;
                controller.schedule_all(|_| true);
            }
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
    /// Surveys each subject whose grants are `affected`.
    fn schedule_all(&mut self, affected: impl Fn(&[Arc<Grant>]) -> bool) {
        for subject in self.worker.cache.subjects(affected) {
            self.schedule(&subject);
        }
    }

    /// Surveys a subject, files it in the queues, and returns the task that it is waiting to do.
    fn schedule(&mut self, subject: &SecretId) -> Option<Task> {
        if self.busy.contains(subject) {
            return None;
        }
        let needs = self.worker.survey(subject);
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
            let for_accounts = priority >= Priority::CleanUp;
            let is_full = if for_accounts {
                self.accounts_running >= ACCOUNTS_AT_ONCE
            } else {
                self.running.len() - self.accounts_running >= SECRETS_AT_ONCE
            };
            if is_full {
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
            let (worker, history) = (self.worker.clone(), self.pacing.history(&subject, &task));
            self.running.spawn(async move {
                let outcome = worker.carry_out(&subject, &task, &history).await;
                (subject, priority, task, outcome)
            });
        }
    }

    fn finish(&mut self, (subject, priority, task, outcome): (SecretId, Priority, Task, Outcome)) {
        self.busy.remove(&subject);
        self.accounts_running -= usize::from(priority >= Priority::CleanUp);
        self.pacing
            .record(&subject, task, outcome, Timestamp::now());
        self.schedule(&subject);
    }
}
