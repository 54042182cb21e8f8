//! A Secret's health, for the metrics and for the tools.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{Observed, credential::Lifetime};
use crate::config::Grant;

/// Of one registry's entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Fresh(Lifetime),
    /// It has missed a renewal by more than the spread and some slack explain.
    Stale(Lifetime),
    Expired(Lifetime),
    Absent,
    /// A team that has not bound an identity of its own is owed nothing yet.
    Unbound,
}

impl Health {
    pub fn of(lifetime: Lifetime, renew_every: Duration, now: Timestamp) -> Self {
        if now >= lifetime.expires_at {
            Self::Expired(lifetime)
        } else if now >= lifetime.after_periods(1.5, renew_every) {
            Self::Stale(lifetime)
        } else {
            Self::Fresh(lifetime)
        }
    }

    /// One for each of `grants`. `bound` is whether the namespace has brought an identity.
    pub fn of_each(
        grants: &[Arc<Grant>],
        bound: bool,
        observed: Option<&Observed>,
        renew_every: Duration,
        now: Timestamp,
    ) -> Vec<Self> {
        let judge = |grant: &Arc<Grant>| match observed.and_then(|found| found.entry(&grant.server))
        {
            Some(entry) => Self::of(entry.lifetime, renew_every, now),
            None if grant.is_per_namespace() && !bound => Self::Unbound,
            None => Self::Absent,
        };
        grants.iter().map(judge).collect()
    }
}

/// The state of every Secret that should exist.
#[derive(Debug, Default)]
pub struct SecretCounts {
    pub fresh: u32,
    pub stale: u32,
    pub missing: u32,
    pub blocked: u32,
    pub earliest_expiry: Option<Timestamp>,
}

impl SecretCounts {
    /// `is_behind` is whether the Secret still has an entry of a former grant.
    pub fn count(
        &mut self,
        mut entries: Vec<Health>,
        observed: Option<&Observed>,
        is_behind: bool,
        write_failed: bool,
    ) {
        entries.retain(|&health| health != Health::Unbound);
        for health in &entries {
            if let Health::Fresh(life) | Health::Stale(life) | Health::Expired(life) = health {
                let earliest = self.earliest_expiry.get_or_insert(life.expires_at);
                *earliest = life.expires_at.min(*earliest);
            }
        }
        let is_fresh = entries
            .iter()
            .all(|health| matches!(health, Health::Fresh(_)));
        *match observed {
            _ if entries.is_empty() => return,
            _ if is_fresh && !is_behind => &mut self.fresh,
            Some(Observed::Ours(_)) if !write_failed => &mut self.stale,
            None if !write_failed => &mut self.missing,
            _ => &mut self.blocked,
        } += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{config::Settings, rules::time::minute};

    #[test]
    fn each_secret_that_is_owed_counts_under_one_state() {
        let settings = Settings::example(
            "{registries: [{server: a.azurecr.io}, {server: b.azurecr.io, identity: own}], \
              identities: {own: {type: namespace}}}",
        );
        let (both, own) = (&settings.grants[..], &settings.grants[1..]);
        let ours = Some(Observed::example("a.azurecr.io", true));
        // Fresh, stale, missing and blocked.
        for (grants, bound, observed, write_failed, now, expected) in [
            (both, false, &ours, false, 44, [1, 0, 0, 0]),
            (both, false, &ours, true, 44, [1, 0, 0, 0]),
            (both, false, &ours, false, 45, [0, 1, 0, 0]),
            (both, true, &ours, false, 0, [0, 1, 0, 0]),
            (both, false, &ours, true, 200, [0, 0, 0, 1]),
            (both, false, &None, false, 0, [0, 0, 1, 0]),
            (both, false, &None, true, 0, [0, 0, 0, 1]),
            (
                both,
                false,
                &Some(Observed::Foreign(None)),
                false,
                0,
                [0, 0, 0, 1],
            ),
            (own, false, &None, false, 0, [0, 0, 0, 0]),
        ] {
            let (mut counts, found) = (SecretCounts::default(), observed.as_ref());
            let entries = Health::of_each(grants, bound, found, settings.renew_every, minute(now));
            counts.count(entries, found, false, write_failed);
            assert_eq!(
                [counts.fresh, counts.stale, counts.missing, counts.blocked],
                expected
            );
            assert_eq!(
                counts.earliest_expiry,
                (*observed == ours).then(|| minute(180))
            );
        }
    }
}
