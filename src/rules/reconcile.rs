//! What a replica must do about one Secret and its accounts, what to report, and when to look again.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    access::{grants::OptIn, names::MAX_NAMES},
    admission::account::BINDING_ACCOUNT,
    event::{Event, EventReason},
    secret::{
        Contents, Layout, Observed, Template,
        adoption::Refusal,
        entitlement::Fit,
        offer::Urgency,
        ownership,
        plan::{EntryDecision, PlanInput, RegistryInput, RegistryPlan, Writer},
        terms::IdentityKind,
    },
    time::{NextLook, later},
};

/// Nothing tells a namespace that the installation which kept its Secret has gone.
const RECHECK_OTHER_OWNER: Duration = Duration::from_secs(20);
/// Events expire and can be dropped, and nothing announces that a problem is still there.
const RECHECK_PROBLEM: Duration = Duration::from_mins(5);

/// The place of a Secret's write in the queue. Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// The Secret gives something that is no longer granted, or may.
    Revocation,
    /// The Secret is good until then.
    Expiry(Timestamp),
    /// The same, after a failure. Writes that hang must not keep healthy Secrets waiting.
    Retry(Timestamp),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AccountTask {
    /// Give this account the reference.
    Reference(Box<str>),
    /// Take the reference from every account, and then delete the Secret.
    CleanUp,
}

#[derive(Debug, Default)]
pub struct Needs {
    /// Set if the Secret has to be read, written, or have tokens ordered for it.
    pub write: Option<Priority>,
    pub accounts: Vec<AccountTask>,
    pub events: Vec<Event>,
    /// When the answer changes with time alone.
    pub next: NextLook,
}

impl Needs {
    /// For a Secret that should exist. `accounts` are those that should list it and do not.
    pub fn for_granted(input: &PlanInput, secret: &Template, accounts: Vec<Box<str>>) -> Self {
        let mut needs = Self::default();
        let plan = match input.plan() {
            Ok(plan) => plan,
            Err(refusal) => {
                let reason = match refusal {
                    Refusal::NotAsked => EventReason::ForeignSecret,
                    Refusal::NotUpdatable | Refusal::WouldDrop(_) => EventReason::AdoptionRefused,
                };
                let note = refusal.explain(&secret.name);
                needs.report(
                    reason.on(&input.namespace, &secret.name, &refusal, note),
                    input.now,
                );
                return needs;
            }
        };
        needs.next = plan.next;
        needs.write = plan.has_work().then(|| priority(input));
        for (registry, plan) in input.registries.iter().zip(&plan.registries) {
            needs.report_problem(input, &secret.name, registry, plan);
            if let Some(why) = shortfall(registry, &secret.layout) {
                let server = &registry.entitlement.grant.server;
                let note = format!("Some repositories of {server} are left out. {why}.");
                let cause = (server, registry.names.left_out_in_use.is_some());
                let event = EventReason::RepositoriesLeftOut.on(
                    &input.namespace,
                    &secret.name,
                    cause,
                    note,
                );
                needs.report(event, input.now);
            }
        }
        // A reference must never come before its Secret.
        if let Some(Observed::Ours(_)) = input.observed.as_deref() {
            needs
                .accounts
                .extend(accounts.into_iter().map(AccountTask::Reference));
        }
        needs
    }

    /// Tells the team why a registry's entry cannot be had, once that matters to it.
    fn report_problem(
        &mut self,
        input: &PlanInput,
        secret: &str,
        registry: &RegistryInput,
        plan: &RegistryPlan,
    ) {
        let (Some(problem), entitlement) = (&registry.offer.problem, &registry.entitlement) else {
            return;
        };
        let (reason, object) = match input.entry_for(registry) {
            _ if entitlement.signer.kind() == IdentityKind::Namespace => {
                (EventReason::FederationFailed, BINDING_ACCOUNT)
            }
            _ if matches!(
                plan.decision,
                EntryDecision::Keep | EntryDecision::Replace(_)
            ) =>
            {
                return;
            }
            // An outage that the Secret is riding out is the operator's concern, not the team's.
            Some(entry)
                if problem.kind.is_outage()
                    && (entry.fit, plan.need) == (Fit::Current, Some(Urgency::Renewal))
                    && !self.next.has_come(entry.lifetime.last_tenth(), input.now) =>
            {
                return;
            }
            _ => (EventReason::CredentialUnavailable, secret),
        };
        let server = &entitlement.grant.server;
        let note = format!("{server}: {problem}");
        self.report(
            reason.on(&input.namespace, object, (server, problem.gist()), note),
            input.now,
        );
    }

    /// For a Secret that another installation renews. `is_granted` is whether this one would too.
    pub fn for_other_owner(
        namespace: &str,
        secret: &str,
        owner: &str,
        is_granted: bool,
        now: Timestamp,
    ) -> Self {
        let mut needs = Self::default();
        needs.next.by(later(now, RECHECK_OTHER_OWNER));
        if is_granted {
            let note = format!(
                "Secret {secret} is kept by the installation {owner}, so a second one cannot serve \
                 this namespace. Give each its own secretName."
            );
            needs.report(
                EventReason::KeptByAnother.on(namespace, secret, owner, note),
                now,
            );
        }
        needs
    }

    /// For the leader, and our Secret in a namespace that is granted nothing.
    ///
    /// The Secret is emptied first, since its accounts may take any time to change. They go ahead
    /// without that only if emptying it is impossible or `has_failed`.
    pub fn for_leftover(
        namespace: &str,
        opt_in: &OptIn,
        (secret, contents): (&str, &Contents),
        has_failed: bool,
        now: Timestamp,
    ) -> Self {
        let mut needs = Self::default();
        match ownership::goes_at(opt_in, contents) {
            Some(at) if at <= now => {
                let can_be_emptied = ownership::must_be_emptied(opt_in, contents, now);
                needs.write = can_be_emptied.then_some(Priority::Revocation);
                // Once it is deleted, a reference that an account has is its owner's.
                if !contents.deleted && (!can_be_emptied || has_failed) {
                    needs.accounts.push(AccountTask::CleanUp);
                }
            }
            Some(at) => {
                let note = format!(
                    "This namespace is no longer opted in, so Secret {secret} is not renewed and \
                     will be removed at {at}. Restore the label to keep it, or set \
                     pullkey/inject=disabled to remove it now."
                );
                needs.report(EventReason::OptInLost.on(namespace, secret, at, note), now);
                needs.next.by(at);
            }
            None => {}
        }
        needs
    }

    pub fn report(&mut self, event: Event, now: Timestamp) {
        self.events.push(event);
        self.next.by(later(now, RECHECK_PROBLEM));
    }
}

fn priority(input: &PlanInput) -> Priority {
    let contents = input.observed.as_deref().and_then(Observed::ours);
    if input.writer == Writer::Leader && contents.is_some_and(Contents::gives_too_much) {
        return Priority::Revocation;
    }
    let good_until = |registry: &RegistryInput| {
        let entry = input.entry_for(registry);
        let serves_pods = entry.filter(|entry| {
            let mut names = registry.names.of_pods().iter();
            names.all(|name| entry.names.contains(name))
        });
        serves_pods.map_or(Timestamp::MIN, |entry| entry.lifetime.expires_at)
    };
    let earliest = input.registries.iter().map(good_until).min();
    Priority::Expiry(earliest.unwrap_or(Timestamp::MAX))
}

/// Why the Secret has no room for all of a registry's names, if it has not.
fn shortfall(registry: &RegistryInput, layout: &Layout) -> Option<String> {
    let is_split = registry
        .offer
        .credential
        .iter()
        .any(|held| !held.paths.is_empty());
    let room =
        format!("A Secret has room for {MAX_NAMES} of one registry, or fewer with long names");
    if is_split && matches!(layout, Layout::ArgoCd(..)) {
        Some(
            "Argo CD takes one token, which has room for about 40. `pullkey status` names them"
                .into(),
        )
    } else if let Some(name) = &registry.names.left_out_in_use {
        Some(format!(
            "{room}, and this namespace's pods name more. Those of the oldest pods, such as {name}, cannot be pulled"
        ))
    } else {
        let is_cut = registry.names.is_catalog_cut;
        is_cut.then(|| {
            format!("{room}, and the catalog has more. One that a pod names is still added")
        })
    }
}

#[cfg(test)]
mod tests;
