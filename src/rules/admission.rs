//! The answer to a review. There is no way to say "denied".
//!
//! The `screen` functions run first and can settle the answer early, so that the Secret is
//! written only for an object that is going to use it.

use std::sync::Arc;

use json_patch::PatchOperation;

use super::{
    account::{ENFORCE_MOUNTABLE, Exclusion, Intent},
    exemption::Exemption,
    grants::{self, OptIn},
    image,
    patch::PullSecrets,
    secret_state::SecretState,
};
use crate::config::{Grant, Settings, cloud};

/// The warning that proves to a replica that the API server reached the webhook.
pub const SELF_TEST_WARNING: &str = "pullkey: self-test reached the webhook";
const MAX_HOST_WARNINGS: usize = 3;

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
    pub pull_secrets: PullSecrets,
    pub exclusion: Option<Exclusion>,
    /// Whether this very request brings the exclusion.
    pub newly_excluded: bool,
    pub intent: Intent,
}

/// Why the answer is what it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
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
    pub reason: Reason,
    /// `None` if the object is not ours to change; empty if it is already as it should be.
    pub patch: Option<Vec<PatchOperation>>,
    pub warnings: Vec<String>,
}

impl Verdict {
    pub fn skip(reason: Reason) -> Self {
        Self {
            reason,
            patch: None,
            warnings: Vec::new(),
        }
    }

    fn patch(reason: Reason, patch: Vec<PatchOperation>) -> Self {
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
            Some(Exemption::SystemNamespace) => Verdict::skip(Reason::SystemNamespace),
            Some(Exemption::MirrorPod) => Verdict::skip(Reason::MirrorPod),
            Some(Exemption::PodOptedOut | Exemption::AccountOptedOut) => Verdict::skip(Reason::OptedOut),
            Some(Exemption::MountableSecrets) => Verdict::skip(Reason::MountableSecrets).warn(&format!(
                "{secret} not added: account {} has {ENFORCE_MOUNTABLE}; list it in the account's \
                 imagePullSecrets",
                self.account
            )),
        })
    }

    pub fn screen_namespace(&self, opt_in: &OptIn, settings: &Settings) -> Result<(), Verdict> {
        screen_namespace(opt_in).map_err(|verdict| match verdict.reason {
            Reason::NoGrant => self.warn_of_hosts(verdict, &[], settings),
            _ => verdict,
        })
    }

    pub fn verdict(
        &self,
        state: &SecretState,
        grants: &[Arc<Grant>],
        settings: &Settings,
    ) -> Verdict {
        let secret = &settings.secret_name;
        let append = |reason| Verdict::patch(reason, self.pull_secrets.append(secret));
        let verdict = match state {
            SecretState::Foreign => return foreign(secret),
            SecretState::Usable | SecretState::Adoptable => append(Reason::Ok),
            // The kubelet retries until a late Secret arrives, but a pod's list never changes.
            SecretState::Incomplete(why) | SecretState::Absent(why) => append(Reason::SecretLate)
                .warn(&format!(
                    "Secret {secret} is not ready, so pulls may fail until it is: {why}"
                )),
        };
        self.warn_of_hosts(verdict, grants, settings)
    }

    fn warn_of_hosts(
        &self,
        verdict: Verdict,
        grants: &[Arc<Grant>],
        settings: &Settings,
    ) -> Verdict {
        let warnings = self
            .hosts
            .iter()
            .filter_map(|host| host_warning(host, grants, settings));
        warnings
            .take(MAX_HOST_WARNINGS)
            .fold(verdict, |verdict, warning| verdict.warn(&warning))
    }
}

fn host_warning(host: &str, grants: &[Arc<Grant>], settings: &Settings) -> Option<String> {
    let name = image::without_port(host);
    if let Some(grant) = grants::meant_for(grants, host) {
        let server = &grant.server;
        return (host != &**server).then(|| {
            format!(
                "the kubelet will not use the credential for {host}; write the host as {server}"
            )
        });
    }
    let mut clouds = cloud::KNOWN.iter().chain(
        settings
            .logins
            .iter()
            .filter_map(|login| Some(&login.acr()?.cloud)),
    );
    clouds.any(|cloud| cloud.hosts(name)).then(|| {
        format!("{host} is not granted to this namespace; add it to `registries` in pullkey's configuration")
    })
}

impl AccountChange {
    /// Settles what does not depend on the namespace.
    pub fn screen_intent(&self, namespace: Option<Exemption>) -> Result<(), Verdict> {
        Err(match self.intent {
            Intent::SelfTest => Verdict {
                warnings: vec![SELF_TEST_WARNING.into()],
                ..Verdict::skip(Reason::SelfTest)
            },
            _ if namespace.is_some() => Verdict::skip(Reason::SystemNamespace),
            Intent::Withdraw => Verdict::patch(Reason::Withdrawn, self.pull_secrets.remove()),
            Intent::Reference => return Ok(()),
        })
    }

    /// Settles what does not depend on the state of a Secret that is, or will be, ours.
    pub fn screen(&self, settings: &Settings, secret_is_foreign: bool) -> Result<(), Verdict> {
        let reason = match self.exclusion {
            _ if !settings.inject_service_accounts => {
                return Err(Verdict::skip(Reason::PodOnlyMode));
            }
            None => return Ok(()),
            Some(Exclusion::OptedOut) => Reason::OptedOut,
            Some(Exclusion::Federated) => Reason::FederatedAccount,
        };
        // Only now can the entry be taken for ours: later, its owner may have written it.
        Err(if self.newly_excluded && !secret_is_foreign {
            Verdict::patch(reason, self.pull_secrets.remove())
        } else {
            Verdict::skip(reason)
        })
    }

    pub fn verdict(&self, state: &SecretState, secret: &str) -> Verdict {
        match state {
            SecretState::Usable | SecretState::Incomplete(_) => {
                Verdict::patch(Reason::Ok, self.pull_secrets.append(secret))
            }
            // Flux fails on a reference to a missing Secret, and an account can be patched later.
            SecretState::Absent(why) => Verdict::skip(Reason::SecretLate).warn(&format!(
                "{secret} will be added to this account once it exists: {why}"
            )),
            SecretState::Adoptable => Verdict::skip(Reason::SecretLate),
            SecretState::Foreign => foreign(secret),
        }
    }
}

pub fn screen_namespace(opt_in: &OptIn) -> Result<(), Verdict> {
    match opt_in {
        OptIn::Selected(grants) if grants.is_empty() => Err(Verdict::skip(Reason::NoGrant)),
        OptIn::Selected(_) => Ok(()),
        OptIn::Disabled | OptIn::Unselected => Err(Verdict::skip(Reason::NotOptedIn)),
    }
}

fn foreign(secret: &str) -> Verdict {
    Verdict::skip(Reason::ForeignSecret).warn(&format!(
        "{secret} not added: a Secret of that name exists and is not pullkey's; delete it, or see adoptExisting"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::{
        account::Account,
        patch::{IN_ACCOUNT, IN_POD},
    };

    fn settings() -> Settings {
        Settings::example("registries: [{server: a.azurecr.io}]")
    }

    fn pod(hosts: &[&str]) -> Pod {
        Pod {
            pull_secrets: PullSecrets::new(IN_POD, &[], "acr-pull"),
            account: "default".into(),
            exemption: None,
            repositories: Vec::new(),
            hosts: hosts.iter().map(|&host| host.into()).collect(),
        }
    }

    fn account(
        names: &[&str],
        exclusion: Option<Exclusion>,
        newly_excluded: bool,
    ) -> AccountChange {
        let names: Vec<_> = names.iter().map(|&name| Some(name.into())).collect();
        AccountChange {
            pull_secrets: PullSecrets::new(IN_ACCOUNT, &names, "acr-pull"),
            exclusion,
            newly_excluded,
            intent: Intent::Reference,
        }
    }

    #[test]
    fn a_late_secret_is_referenced_by_a_pod_but_not_by_an_account() {
        let settings = settings();
        for (state, pod_outcome, account_outcome) in [
            (SecretState::Usable, "patched", "patched"),
            (SecretState::Incomplete("why".into()), "patched", "patched"),
            (SecretState::Absent("why".into()), "patched", "skipped"),
            (SecretState::Adoptable, "patched", "skipped"),
            (SecretState::Foreign, "skipped", "skipped"),
        ] {
            let verdict = pod(&[]).verdict(&state, &settings.grants, &settings);
            assert_eq!(verdict.outcome(), pod_outcome, "{state:?}");
            assert_eq!(verdict.warnings.is_empty(), verdict.reason == Reason::Ok);
            let verdict = account(&[], None, false).verdict(&state, "acr-pull");
            assert_eq!(verdict.outcome(), account_outcome, "{state:?}");
        }
    }

    #[test]
    fn hosts_that_the_secret_will_not_serve_are_named() {
        let settings = settings();
        for (host, warning) in [
            ("a.azurecr.io", None),
            ("ghcr.io", None),
            ("a.azurecr.io.example.test", None),
            ("A.azurecr.io", Some("write the host as a.azurecr.io")),
            ("a.azurecr.io:443", Some("write the host as a.azurecr.io")),
            ("b.AzureCR.us", Some("b.AzureCR.us is not granted")),
        ] {
            let verdict = pod(&[host]).verdict(&SecretState::Usable, &settings.grants, &settings);
            assert_eq!(verdict.outcome(), "patched");
            match warning {
                Some(text) => assert!(verdict.warnings[0].contains(text), "{verdict:?}"),
                None => assert!(verdict.warnings.is_empty(), "{verdict:?}"),
            }
        }
    }

    #[test]
    fn a_pod_is_not_given_a_reference_that_its_account_would_refuse() {
        let screen = |lists_secret| {
            let account = Account {
                limits_secrets: true,
                lists_secret,
                ..Account::default()
            };
            pod(&[])
                .screen(Exemption::of_account(&account), "acr-pull")
                .map_err(|verdict| verdict.reason)
        };
        assert_eq!(screen(false), Err(Reason::MountableSecrets));
        assert_eq!(screen(true), Ok(()));
    }

    #[test]
    fn an_account_loses_the_reference_only_on_the_request_that_excludes_it() {
        let outcome = |newly_excluded, foreign| {
            let change = account(
                &["mine", "acr-pull"],
                Some(Exclusion::Federated),
                newly_excluded,
            );
            change.screen(&settings(), foreign).unwrap_err().outcome()
        };
        assert_eq!(outcome(true, false), "patched");
        assert_eq!(outcome(false, false), "skipped");
        assert_eq!(outcome(true, true), "skipped");
    }

    #[test]
    fn a_withdrawal_is_honoured_only_for_our_secret_and_outside_system_namespaces() {
        let screen = |secret, is_system: bool| {
            let change = AccountChange {
                intent: Intent::of(Some(&Intent::Withdraw.field_manager(secret)), "acr-pull"),
                ..account(&["acr-pull"], None, false)
            };
            change
                .screen_intent(is_system.then_some(Exemption::SystemNamespace))
                .map_err(|verdict| verdict.outcome())
        };
        assert_eq!(screen("acr-pull", false), Err("patched"));
        assert_eq!(screen("acr-pull", true), Err("skipped"));
        assert_eq!(screen("regcred", false), Ok(()));
    }
}
