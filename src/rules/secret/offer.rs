//! What a replica can put in a Secret for one registry, right now.

use std::sync::Arc;

use super::credential::Credential;
use crate::rules::problem::Problem;

#[derive(Clone, Debug, Default)]
pub struct CredentialOffer {
    /// It was made for today's entitlement, and has not expired.
    pub credential: Option<Arc<Credential>>,
    pub progress: Progress,
    /// Why the last attempt failed, or what is doubtful about the credential.
    pub problem: Option<Arc<Problem>>,
}

/// Whether a better credential is to be had.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Progress {
    /// One is made if it is ordered.
    #[default]
    Idle,
    /// One is being made, and is expected in a moment.
    Underway(Urgency),
    /// An order would change nothing: it is renewed by itself, or attempts are failing or slow.
    Resting,
}

/// Why a credential is wanted. Each has a queue of its own, and the most urgent is the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// A pod's review is waiting for it.
    Review,
    /// Something cannot be pulled without it.
    Missing,
    Renewal,
}

impl Progress {
    /// Whether ordering a credential with this `urgency` would bring one sooner.
    pub fn is_helped_by(self, urgency: Urgency) -> bool {
        match self {
            Self::Idle => true,
            Self::Underway(ordered) => urgency < ordered,
            Self::Resting => false,
        }
    }
}
