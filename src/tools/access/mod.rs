//! Who may pull what under a policy, by the rules that the server applies, and what a change does.

pub mod from_secret;
mod losses;
mod newcomers;
pub mod sources;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use kube::Client;
use serde::Serialize;

use self::{newcomers::Newcomer, sources::Policy};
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

/// How things are before a change.
#[derive(Clone, Copy)]
pub struct Before<'a> {
    /// `None` before the first installation.
    pub policy: Option<&'a Policy>,
    pub namespaces: &'a Namespaces,
}

#[derive(Clone, Copy)]
pub struct AccessQuery<'a> {
    pub policy: &'a Policy,
    pub against: Option<Before<'a>>,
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
    /// One that has yet to opt in stands under what it would match, as in `new:pr-*`.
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

/// What a plan shows: whose access changes in a cluster, and what that breaks.
pub async fn review(
    client: &Client,
    before: Option<&Policy>,
    after: &Policy,
    namespaces: &Namespaces,
) -> AccessReport {
    let query = AccessQuery {
        policy: after,
        against: Some(Before {
            policy: before,
            namespaces,
        }),
        namespaces,
        only: None,
        image: None,
    };
    let mut report = query.answer();
    query.add_losses(client, &mut report).await;
    report
}

impl AccessQuery<'_> {
    pub fn answer(&self) -> AccessReport {
        let (decisions, settings) = (
            self.decide(self.policy, self.namespaces),
            &self.policy.settings,
        );
        let dead = policy::dead_entries(settings).into_iter();
        let mut findings: Vec<_> = dead
            .map(|why| Status::Warning.on(Link::Entry, why))
            .collect();
        let old_doubt = self.against.and_then(|old| old.policy?.doubt.clone());
        let mut doubts: Vec<_> = old_doubt
            .into_iter()
            .chain(self.policy.doubt.clone())
            .collect();
        doubts.dedup_by(|one, other| one.message == other.message);
        findings.extend(doubts);
        findings.extend(dropped(&decisions));
        let mut changes = Vec::new();
        if let Some(before) = self.against {
            findings.extend(
                before
                    .policy
                    .iter()
                    .flat_map(|old| self.policy.safeguards_lost_since(old)),
            );
            changes = self.compare(before, &decisions);
            changes.extend(self.gains_of_newcomers(before, &changes));
        }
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

    fn decide(&self, Policy { settings, .. }: &Policy, namespaces: &Namespaces) -> Decisions {
        let is_asked = |name: &str| self.only.is_none_or(|only| only == name);
        let mut all = Decisions::new();
        for (name, labels) in namespaces.iter().filter(|(name, _)| is_asked(name)) {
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
            all.insert(argocd.holder(), decisions.collect());
        }
        if let Some(image) = self.image {
            let reaches = |grant: &Arc<Grant>| {
                image
                    .host
                    .parse()
                    .is_ok_and(|host: Host| grant.server == host)
                    && scope::matches(&grant.rights, image.repository)
            };
            all.retain(|_, decisions| {
                decisions.retain(|made| made.grant.iter().any(reaches));
                !decisions.is_empty()
            });
        }
        all
    }

    /// Those that none of the `real` changes shows already.
    fn gains_of_newcomers(&self, before: Before, real: &[Difference]) -> Vec<Difference> {
        let policies = before
            .policy
            .into_iter()
            .chain([self.policy])
            .filter(|_| self.only.is_none());
        let newcomers =
            policies.flat_map(|policy| newcomers::under(&policy.settings, self.namespaces));
        let mut gains = Vec::<Difference>::new();
        for Newcomer {
            title,
            name,
            labels,
        } in newcomers.collect::<BTreeSet<_>>()
        {
            let namespaces = &Namespaces::from([(name.clone(), labels)]);
            let query = AccessQuery {
                namespaces,
                ..*self
            };
            for one in query.compare(
                Before {
                    namespaces,
                    ..before
                },
                &query.decide(self.policy, namespaces),
            ) {
                let is_shown = |other: &Difference| one.is_like(other);
                let mut of_this_title = gains.iter().filter(|other| other.namespace == title);
                if one.namespace == name
                    && one.change.may_allow_more()
                    && !real.iter().any(is_shown)
                    && !of_this_title.any(is_shown)
                {
                    gains.push(Difference {
                        namespace: title.clone(),
                        ..one
                    });
                }
            }
        }
        gains
    }

    fn compare(
        &self,
        Before {
            policy: before,
            namespaces,
        }: Before,
        now: &Decisions,
    ) -> Vec<Difference> {
        let then = before
            .map(|policy| self.decide(policy, namespaces))
            .unwrap_or_default();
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
                    .map(|(policy, grant)| Holding::new(policy, key.0, namespaces, grant)),
                new: new.map(|grant| Holding::new(self.policy, key.0, self.namespaces, grant)),
            })
        };
        let keys: BTreeSet<_> = then.keys().chain(now.keys()).collect();
        keys.into_iter().filter_map(differ).collect()
    }
}

impl Difference {
    pub fn is_of_newcomer(&self) -> bool {
        self.namespace.starts_with(newcomers::MARK)
    }

    /// Whether the same edit of the policy is behind both.
    fn is_like(&self, other: &Self) -> bool {
        let written = |side: &Option<Holding>| {
            side.as_ref()
                .map(|held| (held.grant.identity_name.clone(), held.as_written.clone()))
        };
        (&self.server, self.change) == (&other.server, other.change)
            && [&self.old, &self.new].map(written) == [&other.old, &other.new].map(written)
    }
}

impl Holding {
    fn new(policy: &Policy, namespace: &str, namespaces: &Namespaces, grant: &Arc<Grant>) -> Self {
        let entries = policy.settings.registries.iter();
        let written = entries
            .filter(|entry| entry.server == grant.server)
            .flat_map(|entry| entry.effect.patterns());
        let template_of = |filled: &String| {
            let labels = namespaces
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
        Self {
            grant: grant.clone(),
            as_written,
        }
    }
}

impl AccessReport {
    /// Whether nobody may do more than before, no workload loses an image, and every entry can have an effect.
    pub fn is_safe(&self) -> bool {
        let is_fault = |finding: &Finding| {
            [Link::Entry, Link::Safeguard, Link::Workloads].contains(&finding.link)
                && finding.status == Status::Warning
        };
        !self.changes.iter().any(|one| one.change.may_allow_more())
            && !self.findings.iter().any(is_fault)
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
