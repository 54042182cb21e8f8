//! Counts the Secrets that should exist, for a scrape.

use super::Target;
use crate::{
    config::Identity,
    rules::{plan::Writer, secret::Observed},
    server::{cache::Cluster, telemetry::Census},
};

impl Cluster {
    pub fn census(&self) -> Census {
        let mut census = Census::default();
        for subject in self.subjects() {
            if let Some(target) = self.target_of(&subject) {
                self.count(&target, &mut census);
            }
        }
        census
    }

    fn count(&self, target: &Target, census: &mut Census) {
        let view = self.view(target);
        let input = view.input(target, Writer::Leader);
        // A team that has not bound an identity is owed nothing yet.
        let owed = target.grants.iter().zip(&view.offers).filter(|(grant, _)| {
            target.binding.is_some() || !matches!(grant.identity, Identity::Namespace { .. })
        });
        let lifetimes: Vec<_> = owed
            .map(|(_, offer)| Some(input.entry_for(offer)?.lifetime))
            .collect();
        if lifetimes.is_empty() {
            return;
        }
        let expiries = lifetimes
            .iter()
            .flatten()
            .map(|lifetime| lifetime.expires_at);
        census.earliest_expiry = expiries.chain(census.earliest_expiry).min();

        let fresh = lifetimes.iter().all(|lifetime| {
            lifetime.is_some_and(|lifetime| !lifetime.is_stale(self.settings.renew_every, view.now))
        });
        *match view.observed {
            _ if fresh => &mut census.fresh,
            _ if target.secrets.failure(&target.namespace).is_some() => &mut census.blocked,
            Some(Observed::Foreign(_)) => &mut census.blocked,
            Some(Observed::Ours(_)) => &mut census.stale,
            None => &mut census.missing,
        } += 1;
    }
}
