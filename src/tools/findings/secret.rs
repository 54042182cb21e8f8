//! Judges a Secret against what its namespace is granted.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{Finding, Status, events::Warnings};
use crate::{
    config::{Grant, Identity},
    rules::{
        account::{BINDING_ACCOUNT, CLIENT_ID},
        adoption::Refusal,
        credential::Entry,
        secret::Observed,
    },
    tools::check::time_between,
};

pub const LINK: &str = "secret";

/// What a Secret should hold.
pub struct Expected<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    /// `None` if the configuration or the namespace cannot be read.
    pub grants: Option<&'a [Arc<Grant>]>,
    /// Whether the namespace has brought an identity of its own, or may have.
    pub bound: bool,
    pub renew_every: Duration,
    pub now: Timestamp,
}

impl Expected<'_> {
    /// A finding for each registry, or one for the whole Secret.
    pub fn judge(&self, observed: Option<&Observed>, warnings: &Warnings) -> Vec<Finding> {
        let mut findings = self.compare(observed);
        // The kubelet may read a field other than the one that the entries were checked by.
        if observed
            .and_then(Observed::ours)
            .is_some_and(|contents| !contents.intact)
        {
            let message = format!(
                "Secret {} was edited, and pullkey has not repaired it yet.",
                self.name
            );
            findings.push(Status::Warning.on(LINK, message));
        }
        let is_trouble = |finding: &&mut Finding| finding.status != Status::Ok;
        if let Some(finding) = findings.iter_mut().find(is_trouble)
            && let Some(event) = warnings.about(self.namespace, [self.name, BINDING_ACCOUNT])
            && !event.contains(&finding.message)
        {
            finding.message = format!("{} {event}", finding.message);
        }
        findings
    }

    fn compare(&self, observed: Option<&Observed>) -> Vec<Finding> {
        let name = self.name;
        let failed = |message| vec![Status::Failed.on(LINK, message)];
        let all_unbound = self
            .grants
            .is_some_and(|grants| grants.iter().all(|grant| self.is_unbound(grant)));
        let entries: &[Entry] = match observed {
            Some(Observed::Ours(contents)) => &contents.entries,
            Some(Observed::Foreign(_)) => return failed(Refusal::NotAsked.explain(name)),
            None if all_unbound => &[],
            None => {
                return failed(format!(
                    "Secret {name} does not exist. pullkey's log says why."
                ));
            }
        };
        let Some(grants) = self.grants else {
            return match entries {
                [] => failed(format!(
                    "Secret {name} holds no credential as pullkey wrote it."
                )),
                _ => entries.iter().map(|entry| self.age(entry)).collect(),
            };
        };
        let judge = |grant: &Arc<Grant>| {
            let server = &grant.server;
            match entries.iter().find(|entry| entry.server == *server) {
                Some(entry) => self.age(entry),
                None if self.is_unbound(grant) => Status::Warning.on(LINK, format!(
                    "For {server}, this namespace must bring its own identity. Annotate its \
                     ServiceAccount {BINDING_ACCOUNT} with {CLIENT_ID}."
                )),
                None => Status::Failed.on(LINK, format!(
                    "Secret {name} has no entry for {server}, or it was edited. pullkey's log says why."
                )),
            }
        };
        grants.iter().map(judge).collect()
    }

    fn is_unbound(&self, grant: &Grant) -> bool {
        !self.bound && matches!(grant.identity, Identity::Namespace { .. })
    }

    fn age(
        &self,
        Entry {
            server, lifetime, ..
        }: &Entry,
    ) -> Finding {
        let (name, now) = (self.name, self.now);
        let age = time_between(lifetime.issued_at, now);
        let left = time_between(now, lifetime.expires_at);
        let (status, state) = if lifetime.expires_at <= now {
            let ago = time_between(lifetime.expires_at, now);
            (
                Status::Failed,
                format!("expired {ago} ago. pullkey's log says why."),
            )
        } else if lifetime.is_stale(self.renew_every, now) {
            (
                Status::Warning,
                format!("has missed a renewal, and has {left} left."),
            )
        } else {
            (Status::Ok, format!("is {age} old, and has {left} left."))
        };
        status.on(LINK, format!("The token for {server} in {name} {state}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        config::Settings,
        rules::{
            credential::tests::{credential, minute},
            secret::Contents,
        },
    };

    #[test]
    fn each_state_of_a_secret_has_its_verdict() {
        let settings = Settings::example(
            "{registries: [{server: a.azurecr.io}, {server: b.azurecr.io, identity: own}], \
              identities: {own: {type: namespace}}}",
        );
        let (shared, own) = (Some(&settings.grants[..1]), Some(&settings.grants[1..]));
        let holding = |server, intact| {
            Some(Observed::Ours(Contents {
                entries: [credential(server, "g", 0).entry].into(),
                intact,
                must_recreate: false,
                deleted: false,
            }))
        };
        let (good, other) = (holding("a.azurecr.io", true), holding("c.azurecr.io", true));
        let edited = holding("a.azurecr.io", false);
        for (observed, grants, bound, at, status, words) in [
            (
                &good,
                shared,
                false,
                10,
                Status::Ok,
                "10m old, and has 2h 50m left",
            ),
            (&edited, shared, false, 10, Status::Warning, "was edited"),
            (&good, None, false, 10, Status::Ok, "a.azurecr.io"),
            (
                &good,
                shared,
                false,
                46,
                Status::Warning,
                "missed a renewal",
            ),
            (&good, shared, false, 185, Status::Failed, "expired 5m ago"),
            (
                &other,
                shared,
                false,
                0,
                Status::Failed,
                "no entry for a.azurecr.io",
            ),
            (&None, shared, false, 0, Status::Failed, "does not exist"),
            (&None, None, false, 0, Status::Failed, "does not exist"),
            (&None, own, false, 0, Status::Warning, "its own identity"),
            (&None, own, true, 0, Status::Failed, "does not exist"),
            (
                &Some(Observed::Foreign(None)),
                shared,
                false,
                0,
                Status::Failed,
                "not pullkey's",
            ),
        ] {
            let expected = Expected {
                namespace: "shop",
                name: "acr-pull",
                grants,
                bound,
                renew_every: settings.renew_every,
                now: minute(at),
            };
            let findings = expected.judge(observed.as_ref(), &Warnings::default());
            findings.last().unwrap().assert(status, words);
        }
    }
}
