//! Who may pull what under a policy, by the rules that the server applies, and what a change does.

pub mod from_secret;
pub mod sources;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use kube::Client;
use serde::Serialize;

use self::sources::Policy;
use crate::{
    config::{Grant, Host, Rights},
    rules::access::{
        grants::{Decision, OptIn},
        image::Image,
        policy,
        policy::Change,
        scope,
    },
    tools::{
        checks::{self, grant},
        cluster::{argocd, namespaces::Namespaces},
        finding::{Finding, Link, Status, and_more},
    },
};

/// The policy before a change, or none before the first installation.
pub struct Before(pub Option<Policy>);

pub struct AccessQuery<'a> {
    pub policy: &'a Policy,
    pub against: Option<&'a Before>,
    pub namespaces: &'a Namespaces,
    pub only: Option<&'a str>,
    pub image: Option<&'a Image<'a>>,
}

/// The field names here and below are part of the JSON output.
#[derive(Serialize)]
pub struct AccessReport {
    pub namespaces: Vec<Holder>,
    pub changes: Vec<Difference>,
    pub findings: Vec<Finding>,
}

#[derive(Serialize)]
pub struct Holder {
    /// Argo CD's credentials serve every project, and stand under `argocd:NAMESPACE`.
    pub namespace: String,
    pub registries: Vec<Access>,
    /// Those that give nothing.
    #[serde(skip)]
    pub refusals: Vec<Decision>,
}

#[derive(Serialize)]
pub struct Access {
    pub server: Host,
    pub identity: String,
    /// `None` if this comes from the Secret, which does not say.
    pub entry: Option<usize>,
    /// `None` means the whole registry.
    pub repositories: Option<Vec<String>>,
    #[serde(skip)]
    pub rights: Rights,
    #[serde(skip)]
    pub is_static: bool,
}

#[derive(Serialize)]
pub struct Difference {
    pub namespace: String,
    pub server: Host,
    pub change: Change,
    #[serde(skip)]
    pub old: Option<Holding>,
    #[serde(skip)]
    pub new: Option<Holding>,
}

/// One side of a [`Difference`].
pub struct Holding {
    pub grant: Arc<Grant>,
    /// The grant's rights before their templates were filled in.
    pub as_written: Rights,
}

type Decisions = BTreeMap<String, Vec<Decision>>;

impl AccessQuery<'_> {
    pub fn answer(&self) -> AccessReport {
        let (decisions, settings) = (self.decide(self.policy), &self.policy.settings);
        let dead = policy::dead_entries(settings).into_iter();
        let mut findings: Vec<_> = dead
            .map(|why| Status::Warning.on(Link::Entry, why))
            .collect();
        let policies = self
            .against
            .and_then(|old| old.0.as_ref())
            .into_iter()
            .chain([self.policy]);
        findings.extend(policies.filter_map(|policy| policy.doubt.clone()));
        findings.extend(dropped(&decisions));
        let changes = self
            .against
            .map(|old| self.compare(old.0.as_ref(), &decisions));
        let changes = changes.unwrap_or_default();
        findings.extend(new_static_logins(&changes));
        AccessReport {
            changes,
            namespaces: decisions.into_iter().map(Holder::new).collect(),
            findings,
        }
    }

    /// Says where Argo CD gets less than the installed policy grants it.
    pub async fn shortfalls(&self, client: &Client) -> Option<Vec<Finding>> {
        let granted = self.policy.settings.argocd.as_ref()?;
        let is_asked = self.only.is_none_or(|only| only == granted.namespace);
        let location = self.policy.location.as_ref().filter(|_| is_asked)?;
        let secrets = argocd::secrets(client, location, granted).await;
        Some(checks::argocd::all_left_out(&secrets, self.image))
    }

    fn decide(&self, Policy { settings, .. }: &Policy) -> Decisions {
        let is_asked = |name: &str| self.only.is_none_or(|only| only == name);
        let mut all = Decisions::new();
        for (name, labels) in self.namespaces.iter().filter(|(name, _)| is_asked(name)) {
            if let (OptIn::Selected(_), decisions) = OptIn::explained(settings, name, labels) {
                all.insert(name.clone(), decisions);
            }
        }
        if let Some(argocd) = settings
            .argocd
            .as_ref()
            .filter(|argocd| is_asked(&argocd.namespace))
        {
            let decisions = argocd
                .registries
                .iter()
                .enumerate()
                .map(|(entry, grant)| Decision {
                    server: grant.server.clone(),
                    entry,
                    grant: Some(grant.clone()),
                    dropped: Vec::new(),
                });
            all.insert(format!("argocd:{}", argocd.namespace), decisions.collect());
        }
        if let Some(image) = self.image {
            let reaches = |grant: &Arc<Grant>| {
                *grant.server == *image.host && scope::matches(&grant.rights, image.repository)
            };
            all.retain(|_, decisions| {
                decisions.retain(|made| made.grant.iter().any(reaches));
                !decisions.is_empty()
            });
        }
        all
    }

    fn compare(&self, before: Option<&Policy>, now: &Decisions) -> Vec<Difference> {
        let then = before.map(|policy| self.decide(policy)).unwrap_or_default();
        let (then, now) = (grants(&then), grants(now));
        // Of one image, what else a grant covers is no change.
        let rights = |grant: &&Arc<Grant>| match (self.image, &grant.rights) {
            (Some(_), Rights::Repositories(_)) => Rights::PullOnly,
            (_, rights) => rights.clone(),
        };
        let differ = |key: &(&String, &Host)| {
            let (old, new) = (then.get(key).copied(), now.get(key).copied());
            let old_identity = before
                .zip(old)
                .map(|(policy, grant)| policy.identity_of(grant));
            let is_same = old_identity == new.map(|grant| self.policy.identity_of(grant));
            let change = Change::between(
                old.as_ref().map(rights).as_ref(),
                new.as_ref().map(rights).as_ref(),
                is_same,
            )?;
            Some(Difference {
                namespace: key.0.clone(),
                server: key.1.clone(),
                change,
                old: before
                    .zip(old)
                    .map(|(policy, grant)| self.holding(policy, key.0, grant)),
                new: new.map(|grant| self.holding(self.policy, key.0, grant)),
            })
        };
        let keys: BTreeSet<_> = then.keys().chain(now.keys()).collect();
        keys.into_iter().filter_map(differ).collect()
    }

    fn holding(&self, policy: &Policy, namespace: &str, grant: &Arc<Grant>) -> Holding {
        let entries = policy.settings.registries.iter();
        let written = entries
            .filter(|entry| entry.server == grant.server)
            .flat_map(|entry| entry.effect.patterns());
        let template_of = |filled: &String| {
            let labels = self
                .namespaces
                .get(namespace)
                .filter(|_| grant.from_templates.contains(filled))?;
            let fills_to = |template: &&String| {
                *template != filled
                    && scope::fill(template, namespace, labels).as_ref() == Ok(filled)
            };
            written.clone().find(fills_to)
        };
        let mut as_written = grant.rights.clone();
        if let Rights::Repositories(patterns) = &mut as_written {
            for pattern in patterns.iter_mut() {
                *pattern = template_of(pattern).unwrap_or(pattern).clone();
            }
            patterns.sort();
        }
        Holding {
            grant: grant.clone(),
            as_written,
        }
    }
}

impl AccessReport {
    /// Whether nobody may do more than before, and every entry can have an effect.
    pub fn is_safe(&self) -> bool {
        !self.changes.iter().any(|one| one.change.may_allow_more())
            && !self
                .findings
                .iter()
                .any(|finding| finding.link == Link::Entry)
    }
}

impl Holder {
    fn new((namespace, decisions): (String, Vec<Decision>)) -> Self {
        let (mut registries, mut refusals) = (Vec::new(), Vec::new());
        for made in decisions {
            match made.grant {
                Some(grant) => registries.push(Access {
                    server: made.server,
                    identity: grant.identity_name.clone(),
                    entry: Some(made.entry),
                    repositories: grant.rights.patterns().map(Into::into),
                    rights: grant.rights.clone(),
                    is_static: grant.acr().is_none(),
                }),
                None => refusals.push(made),
            }
        }
        Self {
            namespace,
            registries,
            refusals,
        }
    }
}

fn grants(decisions: &Decisions) -> BTreeMap<(&String, &Host), &Arc<Grant>> {
    let pairs = decisions
        .iter()
        .flat_map(|(name, all)| all.iter().map(move |made| (name, made)));
    pairs
        .filter_map(|(name, made)| Some(((name, &made.server), made.grant.as_ref()?)))
        .collect()
}

/// A reminder for each static password that somebody gets who did not have it.
fn new_static_logins(changes: &[Difference]) -> impl Iterator<Item = Finding> {
    let gained = changes.iter().filter(|one| one.change.may_allow_more());
    let grants = gained.filter_map(|one| Some(&one.new.as_ref()?.grant));
    let logins: BTreeSet<_> = grants
        .filter(|grant| grant.acr().is_none())
        .map(|grant| (&grant.identity_name, &grant.server))
        .collect();
    logins
        .into_iter()
        .map(|(name, server)| grant::static_login(name, server))
}

/// One for each reason, however many namespaces share it.
fn dropped(decisions: &Decisions) -> impl Iterator<Item = Finding> {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for (name, all) in decisions {
        for sentence in all.iter().flat_map(|made| &made.dropped) {
            by_reason.entry(sentence).or_default().push(name);
        }
    }
    by_reason.into_iter().map(|(sentence, names)| {
        let who = format!("{}{}", names[0], and_more(names.len() - 1));
        Status::Warning.on(Link::Pattern, format!("{who}: {sentence}"))
    })
}
