//! What the replicas report of pullkey's own identities.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;

use super::{Finding, Seen, Status, unseen};
use crate::rules::{
    election::{IdentityFailure, Roster},
    problem::printable,
};

pub const LINK: &str = "identity";

/// One finding for each failure that `matters`, or else one for them all.
pub fn judge(
    lease: &Seen<Option<Lease>>,
    matters: impl Fn(&IdentityFailure) -> bool,
    now: Timestamp,
) -> Vec<Finding> {
    let notes = match lease {
        Ok(lease) => lease
            .as_ref()
            .map(|lease| Roster::of(lease, now))
            .map(|roster| [roster.notes, roster.held_back].concat())
            .unwrap_or_default(),
        Err(error) => return vec![unseen(LINK, error)],
    };
    let mut worst = BTreeMap::new();
    for failure in notes
        .iter()
        .flat_map(|note| &note.failures)
        .filter(|failure| matters(failure))
    {
        let known = worst
            .entry((&failure.server, &failure.identity))
            .or_insert(failure);
        *known = failure.min(known);
    }
    let finding = |failure: &IdentityFailure| {
        let status = if failure.is_outage {
            Status::Warning
        } else {
            Status::Failed
        };
        status.on(LINK, printable(&failure.sentence()))
    };
    if notes.is_empty() {
        vec![Status::NotChecked.on(LINK, "No replica has reported in the last minute.")]
    } else if worst.is_empty() {
        vec![Status::Ok.on(LINK, "No replica reports a failed sign-in.")]
    } else {
        worst.into_values().map(finding).collect()
    }
}
