//! Each replica's role, and what it does to the Lease.
//!
//! Only pullkey's own namespace says which configuration is current, never a tenant's Secret. The
//! Lease does not fence, and need not: each write of a Secret is guarded by a resource version.

mod roster;
#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::{Value, json};

pub use self::roster::{IdentityFailure, MAX_FAILURES, Note, NotePlace, Refresh, Roster};
use super::{digest::Digest, time::later};

/// How long the Lease lasts after each renewal.
const DURATION: Duration = Duration::from_secs(15);
const RENEW_AFTER: Duration = Duration::from_secs(5);
/// A leader whose sign-in has failed for this long looks for a replica that fares better.
const HAND_OVER_AFTER: Duration = Duration::from_mins(1);
/// How long a held-back replica waits for older ones that have gone. Their ReplicaSet brings them
/// back, unless this replica becomes ready first and so finishes the rollout.
const OLDER_ONES_RETURN_WITHIN: Duration = Duration::from_mins(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Leader,
    Follower {
        leader_is_failing: bool,
    },
    /// Another configuration is in force. This replica answers reviews, and writes no Secret.
    Superseded,
}

impl Role {
    /// That of a replica that knows of no leader.
    pub const ALONE: Self = Self::Follower {
        leader_is_failing: false,
    };
}

/// How far a replica is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Its caches are filling, or its first sign-ins are under way.
    Starting,
    /// It could renew Secrets, but the API server cannot reach its webhook yet.
    CanLead,
    CanServe,
    Draining,
}

/// What a replica knows of itself.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub stage: Stage,
    /// Whether it has ever been ready.
    pub has_served: bool,
    /// What it would post, dated now.
    pub note: Note,
    /// Those of its Azure identities that are refused, or whose files are unusable.
    pub refused: Vec<IdentityFailure>,
    /// When it last saw an older replica work with one of those.
    pub older_one_worked_at: Option<Timestamp>,
    /// Since when one of its sign-ins has failed without a break, other than by a 429.
    pub failing_since: Option<Timestamp>,
}

/// One replica's look at the Lease.
pub struct Ballot<'a> {
    pub own: &'a Candidate,
    pub roster: Roster,
    /// When this replica first saw the roster's `renewed_at`, by its own clock.
    pub renewal_seen_at: Timestamp,
    /// The ConfigMap's configuration, which Helm changes before it rolls the pods. It is read only
    /// while the roster is mixed.
    pub current: Option<Digest>,
}

/// A change of the Lease's holder or dates.
#[derive(Debug, PartialEq, Eq)]
pub enum LeaseMove<'a> {
    Renew,
    /// Makes this pod the holder.
    Assign(&'a str),
    Release,
}

/// How far a new replica is in joining the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Joining {
    /// Its note is not up, or an outranked replica leads or has only just stopped. That one could
    /// still undo what this one's reviews grant.
    #[default]
    AwaitsHandover,
    /// See [`Ballot::held_back_by`].
    HeldBack,
    Joined,
}

impl Ballot<'_> {
    fn now(&self) -> Timestamp {
        self.own.note.at
    }

    /// When the holder's turn ends. A clock that runs ahead does not lengthen it.
    pub fn expires_at(&self) -> Timestamp {
        let renewed_at = self.roster.renewed_at.unwrap_or(Timestamp::MIN);
        later(renewed_at.min(self.renewal_seen_at), self.roster.duration)
    }

    fn live_holder(&self) -> Option<&str> {
        let holder = self.roster.holder.as_deref();
        holder.filter(|_| self.expires_at() > self.now())
    }

    /// Whether a replica with this configuration has to leave the Lease to one that is current.
    fn is_outranked(&self, configuration: Digest) -> bool {
        let mut notes = self.roster.notes.iter();
        self.current != Some(configuration)
            && notes.any(|note| Some(note.configuration) == self.current)
    }

    fn notes_of_other_configurations(&self) -> impl Iterator<Item = &Note> {
        let notes = self.roster.notes.iter();
        notes.filter(|note| note.configuration != self.own.note.configuration)
    }

    /// Whether a replica with another configuration signs in under a name that is refused here.
    pub fn older_one_works(&self) -> bool {
        let mut others = self.notes_of_other_configurations();
        others.any(|note| {
            self.own
                .refused
                .iter()
                .any(|failure| note.works_with(failure))
        })
    }

    /// The identity that keeps a new replica out of its rollout: it is refused here, though a replica
    /// with another configuration signs in under the same name, or did until it went away just now.
    pub fn held_back_by(&self) -> Option<&IdentityFailure> {
        let others = || self.notes_of_other_configurations();
        let worked_at = self.own.older_one_worked_at;
        let awaits_return = others().next().is_none()
            && worked_at.is_some_and(|at| later(at, OLDER_ONES_RETURN_WITHIN) > self.now());
        let mut refused = self.own.refused.iter().filter(|_| !self.own.has_served);
        // One that is back has a note before it has signed in, if Azure is slow.
        let is_undecided = |note: &Note, failure| worked_at.is_some() && !note.shares(failure);
        refused.find(|&failure| {
            awaits_return
                || others().any(|note| note.works_with(failure) || is_undecided(note, failure))
        })
    }

    fn may_lead(&self) -> bool {
        matches!(self.own.stage, Stage::CanLead | Stage::CanServe)
            && !self.is_outranked(self.own.note.configuration)
            && self.held_back_by().is_none()
    }

    /// A replica with the same configuration that has fewer of this one's failures, and no other.
    fn better_placed(&self) -> Option<&Note> {
        let (own, since) = (&self.own.note, self.own.failing_since?);
        let is_better = |other: &&Note| {
            other.pod != own.pod
                && other.configuration == own.configuration
                && other.failures.len() < own.failures.len()
                && other.failures.iter().all(|failure| own.shares(failure))
        };
        let better = self.roster.notes.iter().filter(is_better);
        better
            .min_by_key(|other| other.failures.len())
            .filter(|_| later(since, HAND_OVER_AFTER) <= self.now())
    }

    pub fn role(&self) -> Role {
        let (own, Some(holder)) = (&self.own.note, self.live_holder()) else {
            return Role::ALONE;
        };
        let leader = self.roster.note_of(holder).filter(|_| holder != own.pod);
        if self.is_outranked(own.configuration)
            || leader.is_some_and(|leader| leader.configuration != own.configuration)
        {
            Role::Superseded
        } else if holder == own.pod && self.may_lead() && self.better_placed().is_none() {
            Role::Leader
        } else {
            Role::Follower {
                leader_is_failing: leader.is_some_and(|leader| !leader.failures.is_empty()),
            }
        }
    }

    pub fn next_move(&self) -> Option<LeaseMove<'_>> {
        let own = &self.own.note.pod;
        if self.roster.holder.as_ref() != Some(own) {
            let takes_it = self.live_holder().is_none() && self.may_lead();
            takes_it.then_some(LeaseMove::Assign(own))
        } else if self.own.stage == Stage::Starting {
            // It was restarted under the same name, and is about to lead again.
            None
        } else if !self.may_lead() {
            Some(LeaseMove::Release)
        } else if let Some(other) = self.better_placed() {
            Some(LeaseMove::Assign(&other.pod))
        } else {
            let is_due =
                later(self.now(), DURATION.saturating_sub(RENEW_AFTER)) >= self.expires_at();
            is_due.then_some(LeaseMove::Renew)
        }
    }

    pub fn joining(&self) -> Joining {
        let holder = self.live_holder();
        let may_lead = |note: &Note| holder.is_none_or(|holder| holder == note.pod);
        let mut notes = self.roster.notes.iter();
        if self.held_back_by().is_some() {
            Joining::HeldBack
        } else if self.roster.note_of(&self.own.note.pod).is_none()
            || notes.any(|note| self.is_outranked(note.configuration) && may_lead(note))
        {
            Joining::AwaitsHandover
        } else {
            Joining::Joined
        }
    }

    /// The failures that the leader or a held-back replica reports. Both go by how this replica fares
    /// with the same identities, so it has to sign in again rather than rely on its last success.
    pub fn failures_to_check(&self) -> impl Iterator<Item = &IdentityFailure> {
        let leader = self
            .live_holder()
            .and_then(|holder| self.roster.note_of(holder));
        let others = leader.into_iter().chain(&self.roster.held_back);
        others
            .filter(|note| note.pod != self.own.note.pod)
            .flat_map(|note| &note.failures)
    }

    /// The merge patch for this replica's move and its note. `version` is the Lease's.
    pub fn patch(&self, version: Option<&str>) -> Option<Value> {
        let place = match self.own.stage {
            Stage::CanServe if self.held_back_by().is_some() => NotePlace::HeldBack,
            Stage::CanServe => NotePlace::Serving,
            Stage::Starting | Stage::CanLead | Stage::Draining => NotePlace::Nowhere,
        };
        let now = MicroTime(self.now());
        let spec = self.next_move().map(|next| match next {
            LeaseMove::Renew => json!({"renewTime": now}),
            LeaseMove::Assign(pod) => json!({
                "holderIdentity": pod,
                "acquireTime": now,
                "renewTime": now,
                "leaseDurationSeconds": DURATION.as_secs(),
            }),
            LeaseMove::Release => {
                json!({"holderIdentity": null, "acquireTime": null, "renewTime": null})
            }
        });
        let mut patch = Value::Null;
        if let Some(annotations) = self.roster.posting(&self.own.note, place) {
            patch["metadata"]["annotations"] = annotations;
        }
        if self.roster.refresh == Some(Refresh::Requested) && self.role() == Role::Leader {
            Refresh::take_up(&mut patch["metadata"]["annotations"], self.now());
        }
        if let Some(spec) = spec {
            patch["metadata"]["resourceVersion"] = version.into();
            patch["spec"] = spec;
        }
        (!patch.is_null()).then_some(patch)
    }
}
