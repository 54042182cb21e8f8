//! What the leader must do about one Secret and its accounts, what to report, and when to look again.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    access::grants::OptIn,
    admission::account::BINDING_ACCOUNT,
    event::{Event, EventReason},
    secret::{
        Contents, Observed,
        adoption::Refusal,
        credential::{Basis, Lifetime, later},
        plan::PlanInput,
    },
};

/// Nothing announces that a first answer from Azure has become overdue.
const RECHECK_PENDING: Duration = Duration::from_secs(1);
/// Nothing tells a namespace that the installation which kept its Secret has gone.
const RECHECK_KEEPER: Duration = Duration::from_secs(20);
/// Events expire and can be dropped, and nothing announces that a problem is still there.
const RECHECK_PROBLEM: Duration = Duration::from_mins(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Task {
    Write,
    /// Give this account the reference.
    Reference(Box<str>),
    CleanUp,
}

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

#[derive(Debug, Default)]
pub struct Needs {
    /// Most urgent first.
    pub tasks: Vec<(Priority, Task)>,
    pub events: Vec<Event>,
    /// The offers, by index, for which the broker must get something better.
    pub wanted: Vec<usize>,
    /// When the answer changes with time alone.
    pub next: Option<Timestamp>,
}

impl Needs {
    /// For a Secret that should exist. `accounts` are those that should list it and do not.
    pub fn of_owed(input: &PlanInput, secret: &str, accounts: Vec<Box<str>>) -> Self {
        let (mut needs, namespace, now) = (Self::default(), input.namespace, input.now);
        let plan = match input.plan() {
            Ok(plan) => plan,
            Err(refusal) => {
                let reason = match refusal {
                    Refusal::NotAsked => EventReason::ForeignSecret,
                    Refusal::NotUpdatable | Refusal::WouldDrop(_) => EventReason::AdoptionRefused,
                };
                needs.report(
                    reason.on(namespace, secret, &refusal, refusal.explain(secret)),
                    now,
                );
                return needs;
            }
        };
        needs.next = plan.next;
        let mut good_until = Timestamp::MAX;
        for (index, offer) in input.offers.iter().enumerate() {
            let lifetime = input.entry_for(offer).map(|entry| entry.lifetime);
            good_until = good_until.min(lifetime.map_or(Timestamp::MIN, |life| life.expires_at));
            let is_lacking = plan.lacking.contains(&index);
            if is_lacking && offer.pending {
                needs.look_again(later(now, RECHECK_PENDING));
            }
            let Some(problem) = &offer.problem else {
                continue;
            };
            let (reason, object) = match lifetime.map(Lifetime::last_tenth) {
                _ if offer.basis == Basis::Bound => {
                    (EventReason::FederationFailed, BINDING_ACCOUNT)
                }
                _ if !is_lacking => continue,
                // An outage that the Secret is riding out is the operator's concern, not the team's.
                Some(hurts_at) if hurts_at > now && problem.kind.is_outage() => {
                    needs.look_again(hurts_at);
                    continue;
                }
                _ => (EventReason::CredentialUnavailable, secret),
            };
            let note = format!("{}: {problem}", offer.server);
            needs.report(
                reason.on(namespace, object, (&offer.server, problem.gist()), note),
                now,
            );
        }
        if plan.write.is_some() {
            needs
                .tasks
                .push((Priority::Secret(good_until), Task::Write));
        }
        // A reference must never come before its Secret.
        if let Some(Observed::Ours(_)) = input.observed {
            let refer = |account| (Priority::Accounts, Task::Reference(account));
            needs.tasks.extend(accounts.into_iter().map(refer));
        }
        needs.wanted = plan.lacking;
        needs
    }

    /// For a Secret that another installation, its `other_owner`, renews.
    pub fn of_kept(
        namespace: &str,
        secret: &str,
        other_owner: &str,
        is_owed: bool,
        now: Timestamp,
    ) -> Self {
        let note = format!(
            "Secret {secret} is kept by the installation {other_owner}, so a second one cannot serve this \
         namespace. Give each its own secretName."
        );
        Self {
            events: Vec::from_iter(
                is_owed
                    .then(|| EventReason::KeptByAnother.on(namespace, secret, other_owner, note)),
            ),
            next: Some(later(now, RECHECK_KEEPER)),
            ..Self::default()
        }
    }

    /// For our Secret in a namespace that is owed none.
    pub fn of_leftover(
        namespace: &str,
        opt_in: &OptIn,
        secret: &str,
        contents: &Contents,
        now: Timestamp,
    ) -> Self {
        let mut needs = Self::default();
        match opt_in.clean_up_at(contents) {
            Some(at) if at <= now => needs.tasks.push((Priority::CleanUp, Task::CleanUp)),
            Some(at) => {
                let note = format!(
                    "This namespace is no longer opted in, so Secret {secret} is not renewed and \
                     will be removed at {at}. Restore the label to keep it, or set \
                     pullkey/inject=disabled to remove it now."
                );
                needs.report(EventReason::OptInLost.on(namespace, secret, at, note), now);
                needs.look_again(at);
            }
            None => {}
        }
        needs
    }

    pub fn report(&mut self, event: Event, now: Timestamp) {
        self.events.push(event);
        self.look_again(later(now, RECHECK_PROBLEM));
    }

    fn look_again(&mut self, at: Timestamp) {
        self.next = Some(self.next.map_or(at, |next| next.min(at)));
    }
}

#[cfg(test)]
mod tests;
