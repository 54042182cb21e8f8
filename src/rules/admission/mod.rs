//! The answer to a review. There is no way to say "denied".
//!
//! The `screen` functions run first and can settle the answer early, so that the Secret is
//! written only for an object that is going to use it.

pub mod account;
pub mod exemption;
pub mod patch;
pub mod registration;

use std::sync::Arc;

use json_patch::PatchOperation;

use self::{
    account::{ENFORCE_MOUNTABLE, Exclusion, Intent, NewName, how_to_bind},
    exemption::Exemption,
    patch::PullSecrets,
};
use super::{
    access::{grants, grants::OptIn, scope},
    event,
    event::Event,
    secret::{Observed, readiness::Readiness},
};
use crate::config::{Grant, Host, Settings};

/// The warning that proves to a replica that the API server reached the webhook.
pub const SELF_TEST_WARNING: &str = "pullkey: self-test reached the webhook";
const MAX_IMAGE_WARNINGS: usize = 3;

/// What an opted-in namespace gets.
#[derive(Clone, Copy)]
pub struct NamespaceGrants<'a> {
    pub grants: &'a [Arc<Grant>],
    /// The registries that it would also get if it brought an identity.
    pub unbound: &'a [Host],
}

/// What a review says about a new pod.
#[derive(Debug)]
pub struct Pod {
    pub pull_secrets: PullSecrets,
    pub account: String,
    /// By its own metadata.
    pub exemption: Option<Exemption>,
    /// The registries that its images name, as written.
    pub hosts: Vec<String>,
    /// The host and the repository of each valid image.
    pub repositories: Vec<(String, String)>,
}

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
    PodOnlyMode,
    MountableSecrets,
    ForeignSecret,
    LookupFailed,
    Unsupported,
    Malformed,
}

#[derive(Debug)]
pub struct Verdict {
    pub reason: VerdictReason,
    /// `None` if the object is not ours to change; empty if it is already as it should be.
    pub patch: Option<Vec<PatchOperation>>,
    pub warnings: Vec<String>,
}

impl Verdict {
    pub fn skip(reason: VerdictReason) -> Self {
        Self {
            reason,
            patch: None,
            warnings: Vec::new(),
        }
    }

    fn patch(reason: VerdictReason, patch: Vec<PatchOperation>) -> Self {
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

    pub fn changes_it(&self) -> bool {
        self.patch.iter().any(|operations| !operations.is_empty())
    }

    pub fn outcome(&self) -> &'static str {
        match self.patch.as_deref() {
            None => "skipped",
            Some([]) => "unchanged",
            Some(_) => "patched",
        }
    }
}

impl Pod {
    pub fn screen(&self, exemption: Option<Exemption>, secret: &str) -> Result<(), Verdict> {
        Err(match exemption {
            None => return Ok(()),
            Some(Exemption::SystemNamespace) => Verdict::skip(VerdictReason::SystemNamespace),
            Some(Exemption::MirrorPod) => Verdict::skip(VerdictReason::MirrorPod),
            Some(Exemption::PodOptedOut | Exemption::AccountOptedOut) => Verdict::skip(VerdictReason::OptedOut),
            Some(Exemption::MountableSecrets) => Verdict::skip(VerdictReason::MountableSecrets).warn(&format!(
                "{secret} not added: account {} has {ENFORCE_MOUNTABLE}; list it in the account's \
                 imagePullSecrets",
                self.account
            )),
        })
    }

    /// Where nothing is granted, the reference is only for a pod that a later grant could help.
    pub fn screen_grants(
        &self,
        granted: NamespaceGrants,
        settings: &Settings,
    ) -> Result<(), Verdict> {
        let may_need_one = |host: &String| grants::is_our_concern(host, Some(settings));
        if self.hosts.iter().any(may_need_one) {
            Ok(())
        } else {
            screen_grants(granted.grants)
        }
    }

    /// A namespace hears of an identity that it has not brought only once a pod needs it.
    pub fn unbound_events(
        &self,
        namespace: &str,
        granted: NamespaceGrants,
        secret: &str,
    ) -> impl Iterator<Item = Event> {
        let needed = granted
            .unbound
            .iter()
            .filter(|server| self.hosts.iter().any(|host| ***server == **host));
        needed.map(|server| {
            event::EventReason::CredentialUnavailable.on(
                namespace,
                secret,
                server,
                how_to_bind(server),
            )
        })
    }

    pub fn verdict(
        &self,
        state: &Readiness,
        granted: NamespaceGrants,
        settings: &Settings,
    ) -> Verdict {
        let secret = &settings.secret_name;
        let append = |reason| Verdict::patch(reason, self.pull_secrets.append(secret));
        let verdict = match state {
            Readiness::Foreign => return foreign(secret),
            _ if granted.grants.is_empty() => append(VerdictReason::NoGrant),
            Readiness::Usable | Readiness::Adoptable => append(VerdictReason::Ok),
            // The kubelet retries until a late Secret arrives, but a pod's list never changes.
            Readiness::Incomplete(why) | Readiness::Absent(why) => {
                append(VerdictReason::SecretLate).warn(&format!(
                    "Secret {secret} is not ready, so pulls may fail until it is: {why}"
                ))
            }
        };
        let of_hosts = self
            .hosts
            .iter()
            .filter_map(|host| granted.host_warning(host, settings));
        let of_repositories = self
            .repositories
            .iter()
            .filter_map(|(host, name)| granted.repository_warning(host, name, settings));
        let warnings = of_hosts.chain(of_repositories).take(MAX_IMAGE_WARNINGS);
        warnings.fold(verdict, |verdict, warning| verdict.warn(&warning))
    }
}

impl NamespaceGrants<'_> {
    fn host_warning(self, host: &str, settings: &Settings) -> Option<String> {
        if let Some(grant) = grants::meant_for(self.grants, host) {
            let server = &grant.server;
            return (host != &**server).then(|| {
                format!(
                    "the kubelet will not use the credential for {host}; write the host as {server}"
                )
            });
        } else if self.unbound.iter().any(|server| **server == *host) {
            return Some(how_to_bind(host));
        }
        // Docker Hub serves many who are not granted it, so it is worth a word only where the
        // pod gets a reference to no Secret at all.
        let matters = grants::is_azure(host, Some(settings))
            || (self.grants.is_empty() && grants::is_our_concern(host, Some(settings)));
        matters.then(|| {
            let how = grants::how_to_gain_host(host, Some(settings));
            format!("{host} is not granted to this namespace; {how}")
        })
    }

    fn repository_warning(self, host: &str, name: &str, settings: &Settings) -> Option<String> {
        let grant = self.grants.iter().find(|grant| *grant.server == *host)?;
        (!scope::matches(&grant.rights, name)).then(|| {
            let how = grants::how_to_gain_repository(host, Some(settings));
            format!("{host}/{name} is not granted to this namespace; {how}")
        })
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
                "{secret} will be added to this account once it exists: {why}"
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
