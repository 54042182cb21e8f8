//! Whether to write a Secret, and with what: one [`EntryDecision`] for each granted registry.
//!
//! Replicas hold different tokens. So an entry is judged by its own terms, names and dates, and never
//! by whether it is the token that this replica holds.

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    Entry, Observed,
    adoption::{
        Refusal, {self},
    },
    credential::{Credential, Schedule},
    entitlement::{Entitlement, Fit},
    offer::{CredentialOffer, Progress, Urgency},
    terms::IdentityKind,
};
use crate::rules::{
    access::names::WantedNames,
    digest::Digest,
    election::Role,
    time::{NextLook, later},
};

/// Renewals are spread over this much of a period.
const SPREAD: f64 = 0.25;
/// How long a revoked entry may wait for its replacement. With the write, it is gone within 5 s.
const GRACE: Duration = Duration::from_secs(3);
/// How soon after a namespace a deployment tool makes its pods. Its date is in whole seconds.
const FIRST_PODS: Duration = Duration::from_secs(2);
/// A pod is stored within this time of its review, unless it was refused.
const POD_STORED_WITHIN: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub enum Writer {
    /// Writes only what the pod could not pull without, and can wait for a token.
    #[strum(serialize = "webhook")]
    PodReview,
    /// The same, with the tokens in hand.
    #[strum(serialize = "webhook")]
    AccountReview,
    /// Renews what the leader has let age, since the leader may be alone in not reaching Azure.
    #[strum(serialize = "standby")]
    Follower { leader_is_failing: bool },
    /// Also renews, repairs, adopts and revokes.
    #[strum(serialize = "controller")]
    Leader,
}

impl Writer {
    pub fn is_review(self) -> bool {
        matches!(self, Self::PodReview | Self::AccountReview)
    }
}

/// The controller of a replica in this role.
impl From<Role> for Writer {
    fn from(role: Role) -> Self {
        match role {
            Role::Leader => Self::Leader,
            Role::Follower { leader_is_failing } => Self::Follower { leader_is_failing },
            Role::Superseded => Role::ALONE.into(),
        }
    }
}

/// One Secret, as one writer sees it.
#[derive(Clone)]
pub struct PlanInput {
    pub namespace: Arc<str>,
    pub namespace_created_at: Option<Timestamp>,
    pub observed: Option<Arc<Observed>>,
    /// When this replica first saw the Secret as it is now.
    pub observed_since: Timestamp,
    /// When this replica first saw that the Secret gives too much.
    pub revoked_since: Timestamp,
    pub registries: Vec<RegistryInput>,
    pub writer: Writer,
    pub schedule: Schedule,
    pub adopts: bool,
    pub now: Timestamp,
}

/// One granted registry.
#[derive(Clone)]
pub struct RegistryInput {
    pub entitlement: Entitlement,
    pub names: WantedNames,
    /// Whether the catalog is being read for the first time, or for a refresh.
    pub awaits_catalog: bool,
    pub offer: CredentialOffer,
}

#[derive(Debug, Default)]
pub struct WritePlan {
    /// One for each of the input's registries.
    pub registries: Vec<RegistryPlan>,
    /// Whether the Secret is to be written. It then holds these registries' entries and no other,
    /// unless the writer is not the leader, which alone takes anything away.
    pub writes: bool,
    /// When the plan changes with time alone.
    pub next: NextLook,
}

#[derive(Debug)]
pub struct RegistryPlan {
    pub decision: EntryDecision,
    /// Why the Secret needs a better entry than it has, if it does.
    pub need: Option<Urgency>,
    /// Whether a credential has to be ordered for that.
    pub orders: bool,
}

#[derive(Clone, Debug)]
pub enum EntryDecision {
    /// The Secret needs nothing for this registry.
    Keep,
    Replace(Arc<Credential>),
    /// The entry goes, though there is nothing to put in its place yet.
    Drop,
    /// The Secret needs something that is not in hand, and stays as it is until then.
    Wait,
}

impl WritePlan {
    pub fn has_work(&self) -> bool {
        self.writes || self.registries.iter().any(|registry| registry.orders)
    }
}

impl PlanInput {
    pub fn plan(&self) -> Result<WritePlan, Refusal> {
        let Some(Observed::Foreign(hosts)) = self.observed.as_deref() else {
            return Ok(self.plan_ours());
        };
        if !self.adopts {
            return Err(Refusal::NotAsked);
        }
        let registry = |host: &str| {
            let mut registries = self.registries.iter();
            registries.find(|one| one.entitlement.grant.serves(host))
        };
        let hosts = adoption::check(hosts.as_deref(), |host| registry(host).is_some())?;
        let mut replaced = hosts.iter().filter_map(|host| registry(host));
        let loses_nothing = replaced.all(|one| one.offer.credential.is_some());
        let mut plan = self.plan_ours();
        plan.writes &= loses_nothing && self.writer == Writer::Leader;
        Ok(plan)
    }

    pub fn entry_for(&self, registry: &RegistryInput) -> Option<&Entry> {
        let observed = self.observed.as_ref()?;
        observed.entry(&registry.entitlement.grant.server)
    }

    /// Whether the entry's tokens are as good as new ones, apart from the names that they lack.
    pub fn needs_only_names(&self, registry: &RegistryInput) -> bool {
        self.entry_for(registry).is_some_and(|entry| {
            entry.fit == Fit::Current && self.renewal_at(entry, registry.awaits_catalog) > self.now
        })
    }

    /// When the leader renews an entry. Namespaces take turns, so that they do not all fall due at
    /// once. A refresh waits for the catalog, or each Secret would be renewed twice.
    pub fn renewal_at(&self, entry: &Entry, awaits_catalog: bool) -> Timestamp {
        let periods = 1.0 + Digest::of([&*self.namespace]).fraction() * SPREAD;
        if awaits_catalog {
            entry
                .lifetime
                .after_periods(periods, self.schedule.renew_every)
        } else {
            entry.lifetime.due(periods, self.schedule)
        }
    }

    fn plan_ours(&self) -> WritePlan {
        let mut next = NextLook::default();
        let is_early = self.is_too_early_to_order(&mut next);
        let mut registries = Vec::new();
        for registry in &self.registries {
            let need = self.need(registry, &mut next);
            let decision = self.decide(registry, need, &mut next);
            let orders = matches!(decision, EntryDecision::Drop | EntryDecision::Wait)
                && !is_early
                && need.is_some_and(|need| registry.offer.progress.is_helped_by(need));
            registries.push(RegistryPlan {
                decision,
                need,
                orders,
            });
        }
        let changes = |one: &RegistryPlan| {
            matches!(
                one.decision,
                EntryDecision::Replace(_) | EntryDecision::Drop
            )
        };
        let writes = registries.iter().any(changes) || self.must_tidy(&registries);
        if writes {
            // An entry that is not due is renewed along with the others, which saves a write.
            for (plan, registry) in registries.iter_mut().zip(&self.registries) {
                let is_current = self
                    .entry_for(registry)
                    .is_some_and(|entry| entry.fit == Fit::Current);
                if let (EntryDecision::Keep, true, Some(newer)) = (
                    &plan.decision,
                    is_current,
                    self.improvement(registry, false),
                ) {
                    plan.decision = EntryDecision::Replace(newer);
                }
            }
        }
        WritePlan {
            registries,
            writes,
            next,
        }
    }

    fn need(&self, registry: &RegistryInput, next: &mut NextLook) -> Option<Urgency> {
        let for_pods = match self.writer {
            Writer::PodReview => Urgency::Review,
            _ => Urgency::Missing,
        };
        let Some(entry) = self.entry_for(registry) else {
            // A missing entry is usually one that the leader is about to write.
            let leaves_it = Writer::Follower {
                leader_is_failing: false,
            };
            return (self.writer != leaves_it).then_some(for_pods);
        };
        let lacks_any = |names: &[String]| names.iter().any(|name| !entry.names.contains(name));
        let (lifetime, names) = (entry.lifetime, &registry.names);
        match self.writer {
            Writer::PodReview | Writer::AccountReview => {
                let lacks_name = entry.fit != Fit::Revoked && lacks_any(names.of_pods());
                (lacks_name || lifetime.last_tenth() <= self.now).then_some(for_pods)
            }
            Writer::Follower { .. } => {
                let is_due = next.has_come(lifetime.last_quarter(), self.now);
                is_due.then_some(Urgency::Renewal)
            }
            Writer::Leader if entry.fit == Fit::Revoked || lacks_any(names.of_pods()) => {
                Some(Urgency::Missing)
            }
            Writer::Leader => {
                // A review has to push a name out of a full Secret to add its pod's. Putting that
                // one back before the pod is stored would push the pod's out again.
                let settled_at = later(self.observed_since, POD_STORED_WITHIN);
                let lacks_name = lacks_any(names.by_prefix())
                    && (!names.is_catalog_cut || next.has_come(settled_at, self.now));
                let is_due =
                    next.has_come(self.renewal_at(entry, registry.awaits_catalog), self.now);
                (lacks_name || is_due || entry.fit == Fit::Outdated).then_some(Urgency::Renewal)
            }
        }
    }

    fn decide(
        &self,
        registry: &RegistryInput,
        need: Option<Urgency>,
        next: &mut NextLook,
    ) -> EntryDecision {
        if need.is_none() {
            return EntryDecision::Keep;
        } else if let Some(better) = self.improvement(registry, true) {
            return EntryDecision::Replace(better);
        }
        let is_static = registry.entitlement.signer.kind() == IdentityKind::Static;
        let entry = self
            .entry_for(registry)
            .filter(|_| self.writer == Writer::Leader);
        let drop_at = entry.and_then(|entry| match entry.fit {
            Fit::Revoked => Some(later(self.revoked_since, GRACE)),
            Fit::Outdated => Some(entry.lifetime.expires_at),
            // A token stops working by itself, but a password does not.
            Fit::Current => is_static.then_some(entry.lifetime.expires_at),
        });
        if drop_at.is_some_and(|at| next.has_come(at, self.now)) {
            EntryDecision::Drop
        } else {
            EntryDecision::Wait
        }
    }

    /// The offered credential, if the Secret would gain by it and lose no name that is wanted.
    fn improvement(&self, registry: &RegistryInput, is_needed: bool) -> Option<Arc<Credential>> {
        let offered = registry.offer.credential.clone()?;
        let leads = self.writer == Writer::Leader;
        let entry = match self.entry_for(registry) {
            None => return Some(offered),
            Some(entry) if leads && entry.fit == Fit::Revoked => return Some(offered),
            // Replicas see a new password at different times, so only the leader changes one.
            Some(entry) if !leads && entry.fit != Fit::Current && offered.is_static() => {
                return None;
            }
            Some(entry) => entry,
        };
        let offered_names: HashSet<_> = offered.names.iter().collect();
        let mut gains_name = false;
        for name in registry.names.by_prefix() {
            match (entry.names.contains(name), offered_names.contains(name)) {
                (true, false) if entry.fit != Fit::Revoked => return None,
                (false, true) => gains_name = true,
                _ => {}
            }
        }
        let (old, new) = (entry.lifetime, offered.lifetime);
        // Tokens can get shorter, and the life of one with no `exp` is a guess.
        let is_renewal = new.issued_at > old.issued_at && new.last_quarter() > self.now;
        let meets_need = gains_name || is_renewal || (leads && entry.fit == Fit::Outdated);
        (new.expires_at > old.expires_at || (is_needed && meets_need)).then_some(offered)
    }

    /// Whether the Secret has to be written though none of its granted entries changes.
    fn must_tidy(&self, plans: &[RegistryPlan]) -> bool {
        let contents = self.observed.as_deref().and_then(Observed::ours);
        // A damaged entry may still work, so a replacement that is moments away is waited for.
        let awaits_token = plans.iter().zip(&self.registries).any(|(plan, registry)| {
            matches!(plan.decision, EntryDecision::Wait)
                && registry.offer.progress != Progress::Resting
        });
        self.writer == Writer::Leader
            && contents.is_some_and(|ours| ours.has_surplus || (!ours.intact && !awaits_token))
    }

    /// Whether first tokens that were ordered now would probably have to be made again: a new
    /// namespace's pods are about to name their repositories, or the catalog is still being read.
    fn is_too_early_to_order(&self, next: &mut NextLook) -> bool {
        if self.observed.is_some() || self.writer == Writer::PodReview {
            return false;
        }
        let created_at = self.namespace_created_at.filter(|&at| at <= self.now);
        self.registries.iter().all(|registry| {
            registry.entitlement.grant.rights.has_prefix()
                && registry.names.of_pods().is_empty()
                && (registry.awaits_catalog
                    || created_at.is_some_and(|at| !next.has_come(later(at, FIRST_PODS), self.now)))
        })
    }
}

#[cfg(test)]
pub mod tests;
