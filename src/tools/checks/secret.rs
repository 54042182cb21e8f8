//! Judges a Secret against what its namespace is granted.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::state::{Judgement, Trials};
use crate::{
    config::{Grant, Host},
    rules::{
        admission::account::how_to_bind,
        secret::{Observed, adoption, adoption::Refusal, health::Health},
    },
    tools::{
        cluster::{
            events::{Trouble, Warnings},
            namespace::NamespaceState,
        },
        finding::{Finding, Link, Status, time_between},
    },
};

pub(super) fn check(state: &NamespaceState, trials: &Trials) -> Judgement {
    let facts = state.facts();
    let expected = Expected {
        namespace: state.policy.name,
        name: facts.secret,
        grants: facts.grants,
        bound: facts.bound,
        adopts: facts.settings.map(|settings| settings.adopt_existing),
        // With no setting to go by, an entry is stale at three quarters of its life.
        renew_every: facts
            .settings
            .map_or(Duration::MAX, |settings| settings.renew_every),
        now: facts.now,
    };
    let observed = state.secret.observed.as_ref()?.as_ref();
    Ok(expected.judge(observed, &trials.warnings))
}

/// What a Secret should hold.
pub struct Expected<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    /// `None` if the configuration or the namespace cannot be read.
    pub grants: Option<&'a [Arc<Grant>]>,
    /// Whether the namespace has brought an identity of its own, or may have.
    pub bound: bool,
    /// `adoptExisting`, if it is known.
    pub adopts: Option<bool>,
    pub renew_every: Duration,
    pub now: Timestamp,
}

impl Expected<'_> {
    /// A finding for each registry, or one for the whole Secret.
    pub fn judge(&self, observed: Option<&Observed>, warnings: &Warnings) -> Vec<Finding> {
        let explain = |(mut finding, trouble): (Finding, Option<Trouble>)| {
            let event = trouble
                .and_then(|trouble| warnings.about(self.namespace, self.name, trouble, self.now));
            finding
                .message
                .extend(event.iter().flat_map(|event| [" ", event]));
            finding
        };
        let mut findings: Vec<_> = self.compare(observed).into_iter().map(explain).collect();
        // The kubelet may read a field other than the one that the entries were checked by.
        if let Some(contents) = observed
            .and_then(Observed::ours)
            .filter(|contents| !contents.intact)
        {
            let by = contents
                .overwritten_by
                .as_ref()
                .map_or_else(String::new, |manager| {
                    format!(" by the field manager {manager:?}")
                });
            let message = format!(
                "Secret {} was edited{by}, and pullkey has not repaired it yet.",
                self.name
            );
            findings.push(Status::Warning.on(Link::Secret, message));
        }
        findings
    }

    /// Each with what an event could add.
    fn compare<'s>(
        &'s self,
        observed: Option<&'s Observed>,
    ) -> Vec<(Finding, Option<Trouble<'s>>)> {
        let (name, renew_every, now) = (self.name, self.renew_every, self.now);
        let failed = |message, trouble| vec![(Status::Failed.on(Link::Secret, message), trouble)];
        // Without the configuration, the entries that there are stand for those that there should be.
        let health: Vec<_> = if let Some(grants) = self.grants {
            let health = Health::of_each(grants, self.bound, observed, renew_every, now);
            grants
                .iter()
                .map(|grant| &grant.server)
                .zip(health)
                .collect()
        } else {
            let entries = observed
                .and_then(Observed::ours)
                .into_iter()
                .flat_map(|ours| &ours.entries);
            entries
                .map(|entry| (&entry.server, Health::of(entry.lifetime, renew_every, now)))
                .collect()
        };
        let is_owed =
            self.grants.is_none() || health.iter().any(|(_, health)| *health != Health::Unbound);
        match observed {
            Some(Observed::Foreign(hosts)) => match self.refusal(hosts.as_deref()) {
                Some(refusal) => failed(refusal.explain(name), None),
                None => failed(
                    format!("Secret {name} is not pullkey's, and has not been adopted."),
                    Some(Trouble::Foreign),
                ),
            },
            None if self.grants.is_none() => failed(
                format!(
                    "Secret {name} does not exist, and pullkey cannot tell with your rights whether it should."
                ),
                Some(Trouble::Whole),
            ),
            None if is_owed => failed(
                format!(
                    "Secret {name} does not exist. A namespace that has just opted in gets it within seconds. If this one does not, pullkey's log says why."
                ),
                Some(Trouble::Whole),
            ),
            _ if is_owed && health.is_empty() => failed(
                format!("Secret {name} holds no credential as pullkey wrote it."),
                Some(Trouble::Whole),
            ),
            _ => health
                .into_iter()
                .map(|(server, health)| self.describe(server, health))
                .collect(),
        }
    }

    /// Why a foreign Secret with these `hosts` stays so, if the configuration shows it.
    fn refusal(&self, hosts: Option<&[String]>) -> Option<Refusal> {
        if !self.adopts? {
            return Some(Refusal::NotAsked);
        }
        let owed = self
            .grants?
            .iter()
            .filter(|grant| self.bound || !grant.is_per_namespace());
        adoption::check(hosts, |host| owed.clone().any(|grant| grant.serves(host))).err()
    }

    fn describe<'s>(&self, server: &'s Host, health: Health) -> (Finding, Option<Trouble<'s>>) {
        let (name, now) = (self.name, self.now);
        let token = format!("The token for {server} in {name}");
        let (status, message) = match health {
            Health::Fresh(life) => {
                let age = time_between(life.issued_at, now);
                let left = time_between(now, life.expires_at);
                (
                    Status::Ok,
                    format!("{token} is {age} old, and has {left} left."),
                )
            }
            Health::Stale(life) => {
                let left = time_between(now, life.expires_at);
                (
                    Status::Warning,
                    format!("{token} has missed a renewal, and has {left} left."),
                )
            }
            Health::Expired(life) => {
                let ago = time_between(life.expires_at, now);
                (
                    Status::Failed,
                    format!("{token} expired {ago} ago. pullkey's log says why."),
                )
            }
            Health::Absent => (
                Status::Failed,
                format!(
                    "Secret {name} has no entry for {server}, or it was edited. pullkey's log says why."
                ),
            ),
            // It may never use that registry. A pod that does has its own finding.
            Health::Unbound => (Status::Ok, how_to_bind(server)),
        };
        let since = match health {
            Health::Stale(life) | Health::Expired(life) => Some(life.issued_at),
            Health::Absent => Some(Timestamp::MIN),
            Health::Fresh(_) | Health::Unbound => None,
        };
        (
            status.on(Link::Secret, message),
            since.map(|since| Trouble::Entry(server, since)),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{config::Settings, rules::time::minute};

    #[test]
    fn each_state_of_a_secret_has_its_verdict() {
        let settings = Settings::example(
            "{registries: [{server: a.azurecr.io}, {server: b.azurecr.io, identity: own}], \
              identities: {own: {type: namespace}}}",
        );
        let (shared, own) = (Some(&settings.grants[..1]), Some(&settings.grants[1..]));
        let holding = |server, intact| Some(Observed::example(server, intact));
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
            (&None, own, false, 0, Status::Ok, "its own identity"),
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
                adopts: Some(false),
                renew_every: settings.renew_every,
                now: minute(at),
            };
            let findings = expected.judge(observed.as_ref(), &Warnings::default());
            findings.last().unwrap().assert(status, words);
        }
    }
}
