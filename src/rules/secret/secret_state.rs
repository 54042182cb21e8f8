//! What a Secret is worth to whoever is about to use it.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Observed, credential::Offer, plan::PlanInput};
use crate::{
    config::{Grant, Host, Rights},
    rules::access::{scope, scope::Growth},
};

/// The Secret, after pullkey has done what it can in the time that it has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SecretState {
    Usable,
    /// It is ours and exists, but lacks a working entry, for this reason.
    Incomplete(String),
    /// It is not there yet, for this reason.
    Absent(String),
    /// Somebody else's, which the leader is going to take over.
    Adoptable,
    Foreign,
}

/// What has become of the write that the Secret needs, if it needs one.
#[derive(Clone, Copy)]
pub enum Write<'a> {
    /// A dry run is answered as if it had been made.
    Assumed,
    Underway,
    Failed(&'a str),
}

/// Whether each grant has an entry that a pod can rely on.
pub fn is_ready(grants: &[Arc<Grant>], observed: Option<&Observed>, now: Timestamp) -> bool {
    let entry = |grant: &Grant| observed?.entry(&grant.server);
    grants
        .iter()
        .all(|grant| entry(grant).is_some_and(|entry| entry.lifetime.last_tenth() > now))
}

/// Whether a replica that does not lead should step in. A missing entry is usually one that the
/// leader is about to write, so it counts only if the `leader_is_failing`.
pub fn is_neglected(
    grants: &[Arc<Grant>],
    observed: Option<&Observed>,
    leader_is_failing: bool,
    now: Timestamp,
) -> bool {
    let entry = |grant: &Grant| observed?.entry(&grant.server);
    grants.iter().any(|grant| {
        entry(grant).map_or(leader_is_failing, |entry| {
            entry.lifetime.last_quarter() <= now
        })
    })
}

/// The grant under whose prefixes the repository is, unless the Secret covers it already.
pub fn lacks<'a>(
    grants: &'a [Arc<Grant>],
    observed: Option<&Observed>,
    host: &str,
    name: &str,
) -> Option<&'a Grant> {
    let grant = grants.iter().find(|grant| *grant.server == *host)?;
    leaves_out(&grant.rights, observed, &grant.server, name).then_some(grant)
}

pub fn leaves_out(rights: &Rights, observed: Option<&Observed>, server: &Host, name: &str) -> bool {
    let covers = |found: &Observed| found.names(server).iter().any(|covered| covered == name);
    scope::is_under_prefix(rights, name) && !observed.is_some_and(covers)
}

/// Those of `images`, each a host and a repository, that the Secret [`lacks`].
pub fn uncovered(
    grants: &[Arc<Grant>],
    observed: Option<&Observed>,
    images: &[(String, String)],
) -> Vec<(Host, String)> {
    let lacking = |(host, name): &(String, String)| {
        Some((
            lacks(grants, observed, host, name)?.server.clone(),
            name.clone(),
        ))
    };
    images.iter().filter_map(lacking).collect()
}

impl SecretState {
    pub fn of(input: &PlanInput, write: Write) -> Self {
        if let Some(Observed::Foreign(_)) = input.observed {
            return if input.plan().is_ok() {
                Self::Adoptable
            } else {
                Self::Foreign
            };
        }
        let assumed = |offer: &Offer| matches!(write, Write::Assumed) && offer.credential.is_some();
        let works = |offer: &Offer| {
            assumed(offer)
                || (offer.growth < Growth::ForPods
                    && input
                        .entry_for(offer)
                        .is_some_and(|entry| entry.lifetime.expires_at > input.now))
        };
        let Some(offer) = input.offers.iter().find(|offer| !works(offer)) else {
            return Self::Usable;
        };
        let why = match (&offer.credential, &offer.problem, write) {
            (Some(_), _, Write::Failed(why)) => why.into(),
            (Some(_), ..) => "It is being written.".into(),
            (None, Some(problem), _) => format!("No token for {}. {problem}", offer.server),
            (None, None, _) => format!("No token for {} has arrived yet.", offer.server),
        };
        if input.observed.is_some() || input.offers.iter().any(assumed) {
            Self::Incomplete(why)
        } else {
            Self::Absent(why)
        }
    }
}
