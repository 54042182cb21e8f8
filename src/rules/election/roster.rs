//! What the Lease says: who holds it, and the note that each replica posts in its annotations.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{
    config::{Host, RegistryIdentity},
    rules::{digest::Digest, problem::Problem, time::later},
};

const PREFIX: &str = "replica.pullkey/";
const REPEAT_AFTER: Duration = Duration::from_secs(15);
/// Several repeats, since clocks differ.
const BELIEVED_FOR: Duration = Duration::from_mins(1);
/// Keeps the Lease small.
pub const MAX_FAILURES: usize = 20;

/// A replica has one from when it can serve until it drains. This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    pub pod: String,
    /// Of the configuration file's text.
    pub configuration: Digest,
    pub at: Timestamp,
    pub failures: Vec<IdentityFailure>,
    /// The [`IdentityFailure::key`] of each identity that it is signed in with. Release 0.1 has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub working: Option<Vec<Digest>>,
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
    pub renewed_at: Option<Timestamp>,
    /// Those that are recent.
    pub notes: Vec<Note>,
    /// The keys of the others.
    stale: Vec<String>,
}

impl IdentityFailure {
    pub fn of(identity: &RegistryIdentity, problem: &Problem) -> Self {
        // Without the correlation id, which would make each retry a new note.
        let problem = Problem {
            correlation_id: None,
            ..problem.clone()
        };
        Self {
            server: identity.server.clone(),
            identity: identity.identity_name.clone(),
            is_outage: problem.kind.is_outage(),
            message: problem.to_string(),
        }
    }

    /// The same in every configuration that has this registry and this name for its identity.
    pub fn key(server: &Host, identity: &str) -> Digest {
        Digest::of([server, identity])
    }

    pub fn is_of(&self, identity: &RegistryIdentity) -> bool {
        (&self.server, &self.identity) == (&identity.server, &identity.identity_name)
    }

    pub fn sentence(&self) -> String {
        format!(
            "Identity {} does not work for {}. {}",
            self.identity, self.server, self.message
        )
    }
}

impl Note {
    /// Whether it reports a failure of the same identity as `failure`.
    pub fn shares(&self, failure: &IdentityFailure) -> bool {
        let mut own = self.failures.iter();
        own.any(|own| (&own.server, &own.identity) == (&failure.server, &failure.identity))
    }

    /// Whether its replica is signed in with an identity of the same name as the one that failed.
    pub fn works_with(&self, failure: &IdentityFailure) -> bool {
        let key = IdentityFailure::key(&failure.server, &failure.identity);
        match &self.working {
            Some(working) => working.contains(&key),
            None => !self.shares(failure),
        }
    }
}

impl Roster {
    pub fn of(lease: &Lease, now: Timestamp) -> Self {
        let spec = lease.spec.clone().unwrap_or_default();
        let mut roster = Self {
            holder: spec.holder_identity.filter(|holder| !holder.is_empty()),
            renewed_at: spec.renew_time.map(|time| time.0),
            ..Self::default()
        };
        let annotations = lease.annotations().iter();
        for (key, text) in annotations.filter(|(key, _)| key.starts_with(PREFIX)) {
            match serde_json::from_str::<Note>(text) {
                Ok(note) if later(note.at, BELIEVED_FOR) > now => roster.notes.push(note),
                _ => roster.stale.push(key.clone()),
            }
        }
        roster
    }

    pub fn note_of(&self, pod: &str) -> Option<&Note> {
        self.notes.iter().find(|note| note.pod == pod)
    }

    /// Whether some replica has another configuration, so that it matters which is current.
    pub fn is_mixed(&self, own: Digest) -> bool {
        self.notes.iter().any(|note| note.configuration != own)
    }

    /// The changes to the annotations that post `note` and clear stale ones, unless it is posted.
    pub fn posting(&self, note: &Note) -> Option<Value> {
        let is_posted = self.note_of(&note.pod).is_some_and(|posted| {
            let is_same = Note {
                at: note.at,
                ..posted.clone()
            } == *note;
            is_same && later(posted.at, REPEAT_AFTER) > note.at
        });
        let stale = self.stale.iter().map(|key| (key.clone(), Value::Null));
        let mut changes: Map<_, _> = stale.collect();
        changes.insert(key(&note.pod), json!(note).to_string().into());
        (!is_posted).then(|| changes.into())
    }

    /// The change to the annotations that takes the note of `pod` away, if it has one.
    pub fn withdrawal(&self, pod: &str) -> Option<Value> {
        self.note_of(pod).map(|_| json!({key(pod): null}))
    }
}

/// A pod's name can be longer than a key.
fn key(pod: &str) -> String {
    format!("{PREFIX}{}", Digest::of([pod]))
}
