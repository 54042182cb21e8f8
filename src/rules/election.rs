//! What the replicas say of themselves, in annotations of their Lease, and who should lead.
//!
//! Only pullkey's own namespace says which configuration is current, never a tenant's Secret.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{digest::Digest, problem::Problem, secret::credential::later};
use crate::config::{Host, RegistryIdentity};

const PREFIX: &str = "replica.pullkey/";
const REPEAT_AFTER: Duration = Duration::from_secs(15);
/// Several repeats, since clocks differ.
const BELIEVED_FOR: Duration = Duration::from_mins(1);
/// Keeps the Lease small.
pub const MAX_FAILURES: usize = 20;

/// A replica has one from when it can serve until it drains. This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Note {
    pub pod: String,
    /// Of the configuration file's text.
    pub configuration: Digest,
    pub at: Timestamp,
    pub failures: Vec<IdentityFailure>,
}

/// One of pullkey's own identities that does not work for a registry.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct IdentityFailure {
    pub server: Host,
    pub identity: String,
    pub is_outage: bool,
    pub message: String,
}

#[derive(Clone, Debug, Default)]
pub struct Roster {
    pub holder: Option<String>,
    /// Those that are recent.
    pub notes: Vec<Note>,
    /// The keys of the others.
    stale: Vec<String>,
}

impl IdentityFailure {
    pub fn of(login: &RegistryIdentity, problem: &Problem) -> Self {
        // Without the correlation id, which would make each retry a new note.
        let problem = Problem {
            correlation_id: None,
            ..problem.clone()
        };
        Self {
            server: login.server.clone(),
            identity: login.identity_name.clone(),
            is_outage: problem.kind.is_outage(),
            message: problem.to_string(),
        }
    }

    pub fn is_of(&self, login: &RegistryIdentity) -> bool {
        (&self.server, &self.identity) == (&login.server, &login.identity_name)
    }

    pub fn sentence(&self) -> String {
        format!(
            "Identity {} does not work for {}. {}",
            self.identity, self.server, self.message
        )
    }
}

/// A merge patch that frees the Lease, unless it has changed.
pub fn clearance(lease: &Lease) -> Value {
    json!({
        "metadata": {"resourceVersion": lease.resource_version()},
        "spec": {"holderIdentity": null, "acquireTime": null, "renewTime": null},
    })
}

impl Roster {
    pub fn of(lease: &Lease, now: Timestamp) -> Self {
        let holder = lease
            .spec
            .as_ref()
            .and_then(|spec| spec.holder_identity.clone());
        let mut roster = Self {
            holder: holder.filter(|holder| !holder.is_empty()),
            ..Self::default()
        };
        for (key, text) in lease
            .annotations()
            .iter()
            .filter(|(key, _)| key.starts_with(PREFIX))
        {
            match serde_json::from_str::<Note>(text) {
                Ok(note) if later(note.at, BELIEVED_FOR) > now => roster.notes.push(note),
                _ => roster.stale.push(key.clone()),
            }
        }
        roster
    }

    /// Whether some replica has another configuration, so that it matters which is current.
    pub fn is_mixed(&self, own: Digest) -> bool {
        self.notes.iter().any(|note| note.configuration != own)
    }

    /// Whether a replica with this configuration has to leave the Lease to a current one.
    pub fn supersedes(&self, configuration: Digest, current: Option<Digest>) -> bool {
        current != Some(configuration)
            && self
                .notes
                .iter()
                .any(|note| Some(note.configuration) == current)
    }

    pub fn leader_is_failing(&self) -> bool {
        self.notes
            .iter()
            .any(|note| self.holder.as_ref() == Some(&note.pod) && !note.failures.is_empty())
    }

    /// Whether a superseded replica leads, or has only just stopped.
    pub fn awaits_handover(&self, current: Option<Digest>) -> bool {
        let mut superseded = self
            .notes
            .iter()
            .filter(|note| self.supersedes(note.configuration, current));
        superseded.any(|note| {
            self.holder
                .as_ref()
                .is_none_or(|holder| *holder == note.pod)
        })
    }

    /// The merge patch that posts `note` and clears stale ones, unless the Lease says as much.
    pub fn posting(&self, note: &Note) -> Option<Value> {
        let says_it = |posted: &Note| {
            (&posted.pod, posted.configuration, &posted.failures)
                == (&note.pod, note.configuration, &note.failures)
                && later(posted.at, REPEAT_AFTER) > note.at
        };
        let mut changes: Map<_, _> = self
            .stale
            .iter()
            .map(|key| (key.clone(), Value::Null))
            .collect();
        changes.insert(key(&note.pod), json!(note).to_string().into());
        (!self.notes.iter().any(says_it)).then(|| json!({"metadata": {"annotations": changes}}))
    }
}

/// The merge patch that takes a replica's note away.
pub fn withdrawal(pod: &str) -> Value {
    json!({"metadata": {"annotations": {key(pod): null}}})
}

/// A pod's name can be longer than a key.
fn key(pod: &str) -> String {
    format!("{PREFIX}{}", Digest::of([pod]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::secret::credential::tests::minute;

    /// Its pod's name starts with its configuration.
    fn note(pod: &str, at: i64) -> Note {
        Note {
            pod: pod.into(),
            configuration: Digest::of([&pod[..3]]),
            at: minute(at),
            failures: Vec::new(),
        }
    }

    fn roster(holder: &str, notes: &[Note]) -> Roster {
        let mut lease = json!({"spec": {"holderIdentity": holder}});
        for note in notes {
            json_patch::merge(&mut lease, &Roster::default().posting(note).unwrap());
        }
        Roster::of(&serde_json::from_value(lease).unwrap(), minute(10))
    }

    #[test]
    fn an_old_replica_gives_way_only_while_a_current_one_is_there() {
        let [old, new] = ["old", "new"].map(|text| Digest::of([text]));
        for (newer_at, current, yields) in [
            (10, Some(new), true),
            (8, Some(new), false),
            (10, Some(old), false),
            (10, None, false),
        ] {
            let roster = roster("old-1", &[note("old-1", 10), note("new-1", newer_at)]);
            assert_eq!(roster.supersedes(old, current), yields);
            assert_eq!(roster.awaits_handover(current), yields);
        }
        let rolled_back = roster("old-1", &[note("old-1", 10), note("new-1", 10)]);
        assert!(rolled_back.supersedes(new, Some(old)));
    }

    #[test]
    fn the_handover_ends_when_a_current_replica_leads_or_one_that_posts_no_note() {
        let notes = [note("old-1", 10), note("new-1", 10)];
        for (holder, awaits) in [("", true), ("new-1", false), ("unlisted", false)] {
            assert_eq!(
                roster(holder, &notes).awaits_handover(Some(Digest::of(["new"]))),
                awaits
            );
        }
    }

    #[test]
    fn a_note_is_posted_again_only_when_it_changes_or_ages_and_clears_the_stale() {
        let roster = roster("", &[note("new-1", 10), note("old-1", 1)]);
        assert_eq!(roster.posting(&note("new-1", 10)), None);
        let patch = roster.posting(&note("new-1", 11)).unwrap();
        assert_eq!(
            patch["metadata"]["annotations"].get(key("old-1")),
            Some(&Value::Null)
        );
    }
}
