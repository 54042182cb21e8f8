//! What a Secret is worth to the pod or account that is about to use it.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    Observed,
    plan::{PlanInput, RegistryInput},
};
use crate::{
    config::{Grant, Host, Rights},
    rules::access::scope,
};

/// The Secret, after pullkey has done what it can in the time that it has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Readiness {
    Usable,
    /// It is ours and exists, but lacks a working entry or a name, for this reason.
    Incomplete(String),
    /// It is not there yet, for this reason.
    Absent(String),
    /// Somebody else's, which the leader is going to take over.
    Adoptable,
    Foreign,
}

/// What has become of the write that the Secret needs, if it needs one.
#[derive(Clone, Copy)]
pub enum WriteProgress<'a> {
    /// A dry run is answered as if it had been made.
    Assumed,
    Underway,
    Failed(&'a str),
}

/// Whether the Secret is nobody else's, and has an entry that a pod can rely on for each grant.
pub fn is_ready(grants: &[Arc<Grant>], observed: Option<&Observed>, now: Timestamp) -> bool {
    let is_reliable = |grant: &Arc<Grant>| {
        let entry = observed.and_then(|observed| observed.entry(&grant.server));
        entry.is_some_and(|entry| entry.lifetime.last_tenth() > now)
    };
    !matches!(observed, Some(Observed::Foreign(_))) && grants.iter().all(is_reliable)
}

/// Whether only a prefix of `rights` grants the repository `name`, and the Secret does not cover it.
pub fn leaves_out(rights: &Rights, observed: Option<&Observed>, server: &Host, name: &str) -> bool {
    let entry = observed.and_then(|observed| observed.entry(server));
    scope::is_by_prefix(rights, name) && entry.is_none_or(|entry| !entry.names.contains(name))
}

/// Those of `images`, each a host and a repository, that the Secret [`leaves_out`].
pub fn uncovered(
    grants: &[Arc<Grant>],
    observed: Option<&Observed>,
    images: &[(String, String)],
) -> Vec<(Host, String)> {
    let if_left_out = |(host, name): &(String, String)| {
        let grant = grants.iter().find(|grant| *grant.server == **host)?;
        leaves_out(&grant.rights, observed, &grant.server, name)
            .then(|| (grant.server.clone(), name.clone()))
    };
    images.iter().filter_map(if_left_out).collect()
}

impl Readiness {
    /// `uncovered` are those of the pod's repositories that the Secret still leaves out.
    pub fn of(input: &PlanInput, uncovered: &[(Host, String)], write: WriteProgress) -> Self {
        if let Some(Observed::Foreign(_)) = input.observed.as_deref() {
            return input.plan().map_or(Self::Foreign, |_| Self::Adoptable);
        }
        let is_assumed = |registry: &RegistryInput| {
            matches!(write, WriteProgress::Assumed) && registry.offer.credential.is_some()
        };
        let why_not = |registry: &RegistryInput| {
            let (server, offer) = (&registry.entitlement.grant.server, &registry.offer);
            let entry = input.entry_for(registry);
            let works = entry.is_some_and(|entry| entry.lifetime.expires_at > input.now);
            let left_out = uncovered.iter().find(|(host, _)| host == server);
            Some(match (&offer.credential, &offer.problem, write, left_out) {
                _ if is_assumed(registry) || (works && left_out.is_none()) => return None,
                (Some(_), _, WriteProgress::Failed(why), _) => why.into(),
                (None, Some(problem), ..) => format!("No token for {server}. {problem}"),
                (.., Some((_, name))) if works => {
                    format!(
                        "It does not cover {server}/{name} yet, which is added once the pod exists."
                    )
                }
                (Some(_), ..) => "It is being written.".into(),
                (None, None, ..) => format!("No token for {server} has arrived yet."),
            })
        };
        match input.registries.iter().find_map(why_not) {
            None => Self::Usable,
            Some(why) if input.observed.is_some() || input.registries.iter().any(is_assumed) => {
                Self::Incomplete(why)
            }
            Some(why) => Self::Absent(why),
        }
    }
}
