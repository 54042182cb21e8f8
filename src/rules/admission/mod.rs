//! The answer to a review. Only the [`guard`] ever refuses one.
//!
//! The `screen` functions run first and can settle the answer early, so that the Secret is
//! written only for an object that is going to use it.

pub mod account;
pub mod backstop;
pub mod exemption;
pub mod guard;
pub mod images;
pub mod patch;
pub mod pod;
pub mod registration;

use std::sync::Arc;

use json_patch::PatchOperation;

use self::{
    account::{Exclusion, Intent, NewName},
    exemption::Exemption,
    patch::PullSecrets,
};
use super::{
    access::grants::OptIn,
    secret::{Observed, readiness::Readiness},
};
use crate::config::{Grant, Settings};

/// The warning that proves to a replica that the API server reached the webhook.
pub const SELF_TEST_WARNING: &str = "pullkey: self-test reached the webhook";

/// What a review says about a new or changed account.
#[derive(Debug)]
pub struct AccountChange {
    pub name: String,
    /// If the account is new.
    pub created_as: Option<NewName>,
    pub pull_secrets: PullSecrets,
    pub exclusion: Option<Exclusion>,
    /// Whether this very request brings the exclusion.
    pub newly_excluded: bool,
    pub intent: Intent,
}

/// Why the answer is what it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum VerdictReason {
    Ok,
    SecretLate,
    Withdrawn,
    SelfTest,
    NotOptedIn,
    SystemNamespace,
    NoGrant,
    OptedOut,
    MirrorPod,
    FederatedAccount,
    ArgocdAccount,
    PodOnlyMode,
    MountableSecrets,
    ForeignSecret,
    Guarded,
    LookupFailed,
    Unsupported,
    Malformed,
}

#[derive(Debug)]
pub struct Verdict {
    pub reason: VerdictReason,
    /// `None` if the object is not ours to change; empty if it is already as it should be.
    pub patch: Option<Vec<PatchOperation>>,
    /// Takes back what the backstop has done to a pod that is not ours to change.
    undoing: Vec<PatchOperation>,
    pub warnings: Vec<String>,
    /// Why the request is refused, with the fix.
    pub refusal: Option<String>,
}

impl Verdict {
    pub fn skip(reason: VerdictReason) -> Self {
        Self {
            reason,
            patch: None,
            undoing: Vec::new(),
            warnings: Vec::new(),
            refusal: None,
        }
    }

    pub fn patch(reason: VerdictReason, patch: Vec<PatchOperation>) -> Self {
        Self {
            patch: Some(patch),
            ..Self::skip(reason)
        }
    }

    #[must_use]
    pub fn warn(mut self, warning: &str) -> Self {
        self.warnings.push(format!("pullkey: {warning}"));
        self
    }

    pub fn operations(&self) -> impl Iterator<Item = &PatchOperation> {
        self.patch.iter().flatten().chain(&self.undoing)
    }

    pub fn changes_it(&self) -> bool {
        self.patch.iter().any(|operations| !operations.is_empty())
    }

    pub fn outcome(&self) -> &'static str {
        match self.patch.as_deref() {
            _ if self.refusal.is_some() => "refused",
            None => "skipped",
            Some([]) => "unchanged",
            Some(_) => "patched",
        }
    }
}

impl AccountChange {
    /// Settles what does not depend on the namespace.
    pub fn screen_intent(&self, namespace: Option<Exemption>) -> Result<(), Verdict> {
        Err(match self.intent {
            Intent::SelfTest => Verdict {
                warnings: vec![SELF_TEST_WARNING.into()],
                ..Verdict::skip(VerdictReason::SelfTest)
            },
            _ if namespace.is_some() => Verdict::skip(VerdictReason::SystemNamespace),
            Intent::Withdraw => {
                Verdict::patch(VerdictReason::Withdrawn, self.pull_secrets.remove())
            }
            Intent::Reference => return Ok(()),
        })
    }

    /// Settles what does not depend on the state of a Secret that is, or will be, ours.
    pub fn screen(&self, settings: &Settings, secret: Option<&Observed>) -> Result<(), Verdict> {
        let reason = match self.exclusion {
            _ if !settings.inject_service_accounts => {
                return Err(Verdict::skip(VerdictReason::PodOnlyMode));
            }
            None => return Ok(()),
            Some(Exclusion::OptedOut) => VerdictReason::OptedOut,
            Some(Exclusion::Federated) => VerdictReason::FederatedAccount,
            Some(Exclusion::SyncedByArgoCd) => VerdictReason::ArgocdAccount,
        };
        let is_its_owners = secret.is_some_and(|secret| secret.is_listed_by_choice(&self.name));
        // Only now can the entry be taken for ours: later, its owner may have written it.
        Err(if self.newly_excluded && !is_its_owners {
            Verdict::patch(reason, self.pull_secrets.remove())
        } else {
            Verdict::skip(reason)
        })
    }

    pub fn verdict(&self, state: &Readiness, secret: &str) -> Verdict {
        match state {
            Readiness::Usable | Readiness::Incomplete(_) => {
                Verdict::patch(VerdictReason::Ok, self.pull_secrets.append(secret))
            }
            // Flux fails on a reference to a missing Secret, and an account can be patched later.
            Readiness::Absent(why) => Verdict::skip(VerdictReason::SecretLate).warn(&format!(
                "{secret} will be added to this ServiceAccount once it exists: {why}"
            )),
            Readiness::Adoptable => Verdict::skip(VerdictReason::SecretLate),
            Readiness::Foreign => foreign(secret),
        }
    }
}

pub fn screen_namespace(opt_in: &OptIn) -> Result<(), Verdict> {
    match opt_in {
        OptIn::Selected(_) => Ok(()),
        OptIn::Disabled | OptIn::Unselected => Err(Verdict::skip(VerdictReason::NotOptedIn)),
    }
}

pub fn screen_grants(grants: &[Arc<Grant>]) -> Result<(), Verdict> {
    if grants.is_empty() {
        Err(Verdict::skip(VerdictReason::NoGrant))
    } else {
        Ok(())
    }
}

fn foreign(secret: &str) -> Verdict {
    Verdict::skip(VerdictReason::ForeignSecret).warn(&format!(
        "{secret} not added: a Secret of that name exists and is not pullkey's; delete it, or see adoptExisting"
    ))
}

#[cfg(test)]
mod tests;
