//! What the replicas report of pullkey's own identities.

use std::collections::BTreeMap;

use super::state::Judgement;
use crate::{
    rules::election::{IdentityFailure, Roster},
    tools::{
        cluster::{policy::NamespacePolicy, server::ServerState},
        finding::{Link, Status},
    },
};

/// One finding for each identity that is failing, or else one for them all. Other teams'
/// identities are left out for a namespace.
pub fn check(state: &ServerState, policy: Option<&NamespacePolicy>) -> Judgement {
    let lease = state.lease.as_ref()?.as_ref();
    let Roster {
        notes, held_back, ..
    } = lease
        .map(|lease| Roster::of(lease, state.now))
        .unwrap_or_default();
    if notes.is_empty() && held_back.is_empty() {
        return Err("No replica has reported in the last minute.".into());
    }
    let mut worst = BTreeMap::new();
    let failures = notes
        .iter()
        .chain(&held_back)
        .flat_map(|note| &note.failures);
    for failure in failures.filter(|failure| policy.is_none_or(|policy| is_used(failure, policy))) {
        let known = worst
            .entry((&failure.server, &failure.identity))
            .or_insert(failure);
        *known = failure.min(known);
    }
    if worst.is_empty() {
        return Ok(vec![
            Status::Ok.on(Link::Identity, "No replica reports a failed sign-in."),
        ]);
    }
    let finding = |failure: &IdentityFailure| {
        let status = if failure.is_outage {
            Status::Warning
        } else {
            Status::Failed
        };
        let mut message = failure.sentence();
        let mut of_serving = notes.iter().flat_map(|note| &note.failures);
        if !notes.is_empty() && !of_serving.any(|other| other.identity == failure.identity) {
            message += " Only the new replica has this fault. Its rollout has stalled, and the older replicas still serve.";
        }
        status.on(Link::Identity, message)
    };
    Ok(worst.into_values().map(finding).collect())
}

fn is_used(failure: &IdentityFailure, policy: &NamespacePolicy) -> bool {
    let (Some(settings), Some(grants)) = (policy.settings(), policy.grants()) else {
        return true;
    };
    let argocd = settings
        .argocd
        .iter()
        .filter(|argocd| argocd.namespace == policy.name);
    let mut grants = grants
        .iter()
        .chain(argocd.flat_map(|argocd| &argocd.registries));
    grants.any(|grant| failure.is_of(grant))
}
