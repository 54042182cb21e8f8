//! Whether to write a Secret, and with what.
//!
//! Replicas hold different tokens, and two configurations run at once during a rollout. So an
//! entry is judged by its own dates, never by whether it is the token that this replica holds.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    Observed, adoption,
    adoption::Refusal,
    credential::{Basis, Credential, Entry, Offer},
};
use crate::{
    config::Host,
    rules::{access::scope::Growth, digest::Digest},
};

/// Renewals are spread over this much of a period.
const SPREAD: f64 = 0.25;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub enum Writer {
    /// Writes only what a pod could not pull without.
    #[strum(serialize = "webhook")]
    Webhook,
    /// Renews what the leader has let age, since it may be alone in not reaching Azure.
    #[strum(serialize = "standby")]
    Standby,
    /// Also renews, repairs, adopts, and has the last word on grants.
    #[strum(serialize = "controller")]
    Leader,
}

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub renew_every: Duration,
    pub adopt: bool,
}

/// One Secret, as one writer sees it.
pub struct PlanInput<'a> {
    pub namespace: &'a str,
    pub observed: Option<&'a Observed>,
    pub offers: &'a [Offer],
    pub writer: Writer,
    pub policy: Policy,
    pub now: Timestamp,
}

#[derive(Debug, Default)]
pub struct Plan {
    /// The entries to write, if a write would improve anything.
    pub write: Option<Vec<Source>>,
    /// The offers, by index, whose entry is due but for which nothing better is in hand.
    pub lacking: Vec<usize>,
    /// When the next entry falls due.
    pub next: Option<Timestamp>,
}

#[derive(Debug)]
pub enum Source {
    /// The entry that the Secret already has for this server.
    Kept(Host),
    Offered(Arc<Credential>),
}

impl PlanInput<'_> {
    pub fn plan(&self) -> Result<Plan, Refusal> {
        match self.observed {
            None => Ok(self.improve(&[], true)),
            Some(Observed::Ours(contents)) => Ok(self.improve(&contents.entries, contents.intact)),
            Some(Observed::Foreign(_)) if !self.policy.adopt => Err(Refusal::NotAsked),
            Some(Observed::Foreign(hosts)) => {
                let ready = adoption::is_possible(hosts.as_deref(), self.offers)?;
                let mut plan = self.improve(&[], true);
                plan.write = plan
                    .write
                    .filter(|_| ready && self.writer == Writer::Leader);
                Ok(plan)
            }
        }
    }

    pub fn entry_for(&self, offer: &Offer) -> Option<&Entry> {
        self.observed?.entry(&offer.server)
    }

    fn improve(&self, held: &[Entry], intact: bool) -> Plan {
        let leads = self.writer == Writer::Leader;
        let mut plan = Plan::default();
        let mut sources = Vec::new();
        let (mut improves, mut damaged) = (false, !intact);

        for (index, offer) in self.offers.iter().enumerate() {
            let found = held.iter().find(|entry| entry.server == offer.server);
            let judges = leads && offer.basis != Basis::Unread;
            // To the leader, a token from an older and perhaps wider grant is as good as none.
            let entry = found.filter(|entry| !judges || entry.grant.may_be(offer.grant));
            damaged |= found.is_some() && entry.is_none();

            // One that is not known to be of this grant stays only until there is another.
            let known = entry.filter(|entry| !judges || entry.grant == offer.grant);
            let due_at = known.map_or(Timestamp::MIN, |entry| self.due_at(entry));
            let is_ours = known.is_some_and(|entry| entry.grant == offer.grant);
            let grows = is_ours
                && offer.growth
                    >= if leads {
                        Growth::Routine
                    } else {
                        Growth::ForPods
                    };
            let due = grows || due_at <= self.now;
            // An entry that is not due is renewed along with the others, which saves a write.
            let may_replace = is_ours || (due && offer.basis != Basis::Static);
            let better = offer.credential.as_ref().filter(|offered| {
                let new = offered.entry.lifetime;
                // Tokens can get shorter, and the life of one with no `exp` is a guess.
                let is_fresh =
                    leads && due && offer.basis != Basis::Static && new.last_quarter() > self.now;
                let is_later = |Entry { lifetime: old, .. }: &Entry| {
                    new.expires_at > old.expires_at || (is_fresh && new.issued_at > old.issued_at)
                };
                grows || known.is_none_or(|entry| may_replace && is_later(entry))
            });
            match (due, better) {
                (true, Some(_)) => improves = true,
                (true, None) => plan.lacking.push(index),
                (false, _) => plan.next = Some(plan.next.map_or(due_at, |next| next.min(due_at))),
            }
            let kept = || entry.map(|entry| Source::Kept(entry.server.clone()));
            sources.extend(better.cloned().map(Source::Offered).or_else(kept));
        }

        let is_offered =
            |entry: &&Entry| self.offers.iter().any(|offer| offer.server == entry.server);
        let mut ungranted = held.iter().filter(|entry| !is_offered(entry));
        let must_write = if leads {
            // A replacement that is moments away is worth more than a gap.
            let awaited = plan.lacking.iter().any(|&index| self.offers[index].pending);
            improves || ungranted.next().is_some() || (damaged && !awaited)
        } else {
            sources.extend(ungranted.map(|entry| Source::Kept(entry.server.clone())));
            improves
        };
        plan.write = must_write.then_some(sources);
        plan
    }

    fn due_at(&self, entry: &Entry) -> Timestamp {
        match self.writer {
            Writer::Webhook => entry.lifetime.last_tenth(),
            Writer::Standby => entry.lifetime.last_quarter(),
            Writer::Leader => {
                let turn = Digest::of([self.namespace]).fraction() * SPREAD;
                entry
                    .lifetime
                    .after_periods(1.0 + turn, self.policy.renew_every)
            }
        }
    }
}

#[cfg(test)]
pub mod tests;
