//! What a Secret is worth to whoever is about to use it.

use super::{credential::Offer, plan::PlanInput, secret::Observed};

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
                || input
                    .entry_for(offer)
                    .is_some_and(|entry| entry.lifetime.expires_at > input.now)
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
