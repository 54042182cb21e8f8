//! The work that no review asks for: renewal, revocation, repair, references on accounts, and clean-up.
//!
//! Every replica runs it, with its role as an input. Whenever a Secret changes or one of its times
//! comes, it is reconciled from memory, and what it needs waits in one of three lanes. kube's
//! `Controller` would keep whole objects and has no priorities.

mod accounts;
mod clean_up;
mod lane;
mod pacing;
mod queue;
mod repair;
mod worker;

use std::{sync::Arc, time::Duration};

use futures::future::pending;
use jiff::Timestamp;
use tokio::{
    task::JoinSet,
    time::{MissedTickBehavior, interval, sleep},
};
use tracing::debug;

pub use self::worker::Worker;
use self::{
    lane::Lane,
    pacing::{Pacing, TaskOutcome},
    queue::Queue,
};
use super::context::{Change, SecretId};
use crate::{
    clock,
    rules::{
        election::Role,
        reconcile::{AccountTask, Priority},
        time::{NextLook, until},
    },
};

/// Timers follow the wall clock, which can jump while a monotonic sleep does not.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);
const AFTER_PANIC: Duration = Duration::from_secs(2);

struct Controller {
    worker: Arc<Worker>,
    role: Role,
    timers: Queue<SecretId, Timestamp>,
    /// While any of these is waiting, no other task starts.
    revocations: Lane<()>,
    writes: Lane<Priority>,
    /// Clean-ups go before references. One task at a time, so none is added during a clean-up.
    accounts: Lane<bool>,
    pacing: Pacing,
    running: JoinSet<(SecretId, Finished)>,
}

enum Finished {
    Revocation,
    Write,
    Accounts(AccountTask, TaskOutcome),
}

/// Starts afresh with each new role, which cancels whatever is under way. Never returns.
pub async fn run(worker: Arc<Worker>) {
    worker.cache.synced().await;
    let mut roles = worker.context.role.subscribe();
    loop {
        let role = *roles.borrow_and_update();
        tokio::select! {
            biased;
            _ = roles.changed() => {}
            () = follow_pods(&worker), if role == Role::Leader => {}
            () = Controller::new(&worker, role).run() => sleep(AFTER_PANIC).await,
        }
    }
}

/// Never returns.
async fn follow_pods(worker: &Worker) {
    let settings = &worker.context.settings;
    if !settings.has_prefix() && !settings.repair_pods {
        return pending().await;
    }
    let pods = worker.cache.track_pods();
    tokio::select! {
        () = pods.watch() => {}
        () = repair::run(worker, &pods), if settings.repair_pods => {}
    }
}

impl Controller {
    fn new(worker: &Arc<Worker>, role: Role) -> Self {
        Self {
            worker: worker.clone(),
            role,
            timers: Queue::default(),
            revocations: Lane::new(16, 256),
            // More would write a little faster, but make new pods queue longer at the API server.
            writes: Lane::new(9, 24),
            accounts: Lane::new(12, 12),
            pacing: Pacing::default(),
            running: JoinSet::new(),
        }
    }

    /// Returns only if a task has panicked, whose Secret would otherwise stay busy for good.
    async fn run(mut self) {
        let worker = self.worker.clone();
        let mut changes = worker.context.changes();
        let mut patches_accounts = worker.registered.initialized();
        let mut ticks = interval(LONGEST_SLEEP);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        self.take_in(&Change::Everything);
        loop {
            let NextLook(next) = self.start_what_is_due();
            let rest = next.map_or(LONGEST_SLEEP, |next| until(next, clock::now()));
            tokio::select! {
                // Changes come first, so that a revocation is known before the next write starts.
                biased;
                changes = changes.next() => changes.iter().for_each(|change| self.take_in(change)),
                &() = worker.registered.wait(), if !patches_accounts => {
                    patches_accounts = true;
                    self.take_in(&Change::Everything);
                }
                _ = ticks.tick() => worker.writer.forget_secrets_at_rest(),
                Some(finished) = self.running.join_next() => match finished {
                    Ok((id, finished)) => self.finish(&id, finished),
                    Err(_) => return,
                },
                () = sleep(rest.min(LONGEST_SLEEP)) => {}
            }
            // A steady stream of changes must not keep finished tasks in their lanes.
            while let Some(finished) = self.running.try_join_next() {
                let Ok((id, finished)) = finished else { return };
                self.finish(&id, finished);
            }
        }
    }

    fn take_in(&mut self, change: &Change) {
        let cache = &self.worker.cache;
        let affected = match change {
            Change::Secret(id) => vec![id.clone()],
            Change::Grant(grant) => cache.secret_ids(|grants| grants.contains(grant)),
            Change::Identity(identity) => {
                cache.secret_ids(|grants| grants.iter().any(|grant| grant.identity == *identity))
            }
            Change::Everything => cache.secret_ids(|_| true),
        };
        for id in affected {
            self.schedule(&id);
        }
    }

    /// Reconciles a Secret and files it in the lanes. Returns the task that its accounts need next.
    fn schedule(&mut self, id: &SecretId) -> Option<AccountTask> {
        let mut needs = self.worker.reconcile(id, self.role);
        let is_revocation = needs.write == Some(Priority::Revocation);
        let is_write = !is_revocation && !self.revocations.is_running(id);
        self.revocations.file(id, is_revocation.then_some(()));
        self.writes.file(id, needs.write.filter(|_| is_write));
        if let SecretId::Namespace(name) = id {
            let account = |account: &str| self.worker.cache.known_account(name, account);
            self.pacing.release_clean_up(id, |name| {
                account(name).is_some_and(|found| found.lists_secret)
            });
        }
        let task = (!self.accounts.is_running(id))
            .then(|| {
                self.pacing
                    .choose(id, needs.accounts, &mut needs.next, clock::now())
            })
            .flatten();
        self.accounts
            .file(id, task.as_ref().map(|task| *task != AccountTask::CleanUp));
        self.timers.set(id, needs.next.0);
        task
    }

    /// Returns when more may be due.
    fn start_what_is_due(&mut self) -> NextLook {
        let (now, mut next) = (clock::now(), NextLook::default());
        while let Some((id, _)) = self.timers.first().filter(|(_, at)| *at <= now) {
            self.schedule(&id);
        }
        // A Secret may have waited for a while, so each is reconciled again before its task starts.
        loop {
            if let Some(id) = self.revocations.first(&mut next, now) {
                self.schedule(&id);
                if self.revocations.start(&id, now) {
                    self.spawn_pass(id, true);
                }
            } else if self.revocations.has_waiting() {
                break;
            } else if let Some(id) = self.writes.first(&mut next, now) {
                self.schedule(&id);
                if self.writes.start(&id, now) {
                    self.spawn_pass(id, false);
                }
            } else if self.writes.has_a_moving_queue() {
                // Pulls need the Secrets, and patches of accounts would take most of the API server's time.
                break;
            } else if let Some(id) = self.accounts.first(&mut next, now) {
                if let Some(task) = self.schedule(&id)
                    && self.accounts.start(&id, now)
                {
                    self.spawn_account_task(id, task);
                }
            } else {
                break;
            }
        }
        if let Some((_, at)) = self.timers.first() {
            next.by(at);
        }
        next
    }

    fn spawn_pass(&mut self, id: SecretId, is_revocation: bool) {
        let (secrets, writer) = (self.worker.writer.clone(), self.role.into());
        self.running.spawn(async move {
            if is_revocation {
                secrets.pass_at_once(&id, writer).await;
                (id, Finished::Revocation)
            } else {
                secrets.pass(&id, writer).await;
                (id, Finished::Write)
            }
        });
    }

    fn spawn_account_task(&mut self, id: SecretId, task: AccountTask) {
        let (worker, history) = (self.worker.clone(), self.pacing.history(&id, &task));
        self.running.spawn(async move {
            let outcome = match (&id, &task) {
                (SecretId::Namespace(name), AccountTask::Reference(account)) => {
                    worker.refer(name, account, &history).await
                }
                (SecretId::Namespace(name), AccountTask::CleanUp) => worker
                    .clean_up(name, &history)
                    .await
                    .unwrap_or_else(|error| {
                        debug!(namespace = &**name, "will try the clean-up again: {error}");
                        TaskOutcome::Failed
                    }),
                (SecretId::ArgoCd(_), _) => TaskOutcome::Done,
            };
            (id, Finished::Accounts(task, outcome))
        });
    }

    fn finish(&mut self, id: &SecretId, finished: Finished) {
        match finished {
            Finished::Revocation => self.revocations.finish(id),
            Finished::Write => self.writes.finish(id),
            Finished::Accounts(task, outcome) => {
                self.accounts.finish(id);
                self.pacing.record(id, task, outcome, clock::now());
            }
        }
        self.schedule(id);
    }
}
