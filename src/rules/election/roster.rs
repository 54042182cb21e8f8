//! What the Lease says: who holds it, and the note that each replica posts in its annotations.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{
    config::{Host, RegistryIdentity},
    rules::{
        digest::Digest,
        problem::Problem,
        time::{later, whole_seconds},
    },
};

const PREFIX: &str = "replica.pullkey/";
/// For the note of a replica that a refused identity keeps out of its rollout. It must not count as
/// one that can take over, and release 0.1 would count any note under [`PREFIX`].
const HELD_BACK_PREFIX: &str = "held-back.replica.pullkey/";
/// Holds [`REQUESTED`], until the leader replaces that with the time.
const REFRESH: &str = "pullkey/refresh";
const REQUESTED: &str = "requested";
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
    /// The time of the last refresh, once it has tried every sign-in and catalog since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refreshed: Option<Timestamp>,
    /// The registries whose catalog it could not read in full then.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unread_catalogs: Vec<Host>,
}

/// What `pullkey refresh` has asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refresh {
    Requested,
    /// By the leader's clock, which also dates the tokens.
    At(Timestamp),
}

impl Refresh {
    /// The merge patch that asks for one.
    pub fn request() -> Value {
        json!({"metadata": {"annotations": {REFRESH: REQUESTED}}})
    }

    /// Tokens are dated in whole seconds, so it is the next one that tells the old from the new.
    pub(super) fn take_up(annotations: &mut Value, now: Timestamp) {
        annotations[REFRESH] = json!(later(whole_seconds(now), Duration::from_secs(1)));
    }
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

/// Where a replica's note belongs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotePlace {
    Serving,
    HeldBack,
    Nowhere,
}

#[derive(Clone, Debug, Default)]
pub struct Roster {
    pub holder: Option<String>,
    pub renewed_at: Option<Timestamp>,
    pub duration: Duration,
    /// Those of the replicas that can serve.
    pub notes: Vec<Note>,
    /// Those of the replicas that are kept out of their rollout.
    pub held_back: Vec<Note>,
    pub refresh: Option<Refresh>,
    /// The keys of notes that are too old to be believed.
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
    /// Whether it says the same as the `newer` one, and need not be repeated yet.
    fn stands_for(&self, newer: &Self) -> bool {
        let redated = Self {
            at: newer.at,
            ..self.clone()
        };
        redated == *newer && later(self.at, REPEAT_AFTER) > newer.at
    }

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
        let seconds = spec.lease_duration_seconds.unwrap_or_default();
        let mut roster = Self {
            holder: spec.holder_identity.filter(|holder| !holder.is_empty()),
            renewed_at: spec.renew_time.map(|time| time.0),
            duration: Duration::from_secs(seconds.try_into().unwrap_or_default()),
            refresh: lease
                .annotations()
                .get(REFRESH)
                .and_then(|text| match &**text {
                    REQUESTED => Some(Refresh::Requested),
                    time => time.parse().ok().map(Refresh::At),
                }),
            ..Self::default()
        };
        for (key, text) in lease.annotations() {
            let list = match key.split_inclusive('/').next() {
                Some(PREFIX) => &mut roster.notes,
                Some(HELD_BACK_PREFIX) => &mut roster.held_back,
                _ => continue,
            };
            match serde_json::from_str::<Note>(text) {
                Ok(note) if later(note.at, BELIEVED_FOR) > now => list.push(note),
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

    /// The changes to the annotations that leave `note` in this `place` alone, and clear stale notes.
    /// `None` if the Lease says as much already.
    pub fn posting(&self, note: &Note, place: NotePlace) -> Option<Value> {
        let mut changes = Map::new();
        for (list, prefix, is_wanted) in [
            (&self.notes, PREFIX, place == NotePlace::Serving),
            (
                &self.held_back,
                HELD_BACK_PREFIX,
                place == NotePlace::HeldBack,
            ),
        ] {
            // A pod's name can be longer than a key.
            let key = format!("{prefix}{}", Digest::of([&*note.pod]));
            let posted = list.iter().find(|posted| posted.pod == note.pod);
            if is_wanted && !posted.is_some_and(|posted| posted.stands_for(note)) {
                changes.insert(key, json!(note).to_string().into());
            } else if !is_wanted && posted.is_some() {
                changes.insert(key, Value::Null);
            }
        }
        if changes.is_empty() {
            return None;
        }
        for key in &self.stale {
            changes.entry(key).or_insert(Value::Null);
        }
        Some(changes.into())
    }
}
