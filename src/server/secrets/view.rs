//! One Secret at one moment, from memory alone: what it holds, should cover, and can be given.

use jiff::Timestamp;

use crate::{
    config::{Host, Settings},
    k8s::{secrets::ABSENT, store::Version},
    rules::{
        access::scope::{Coverage, Growth, Known, MAX_BYTES, MAX_NAMES},
        event::{Event, EventReason},
        secret::{
            Layout, Observed,
            credential::Offer,
            plan::{Plan, PlanInput, Policy, Writer},
        },
    },
    server::{
        cache::Target,
        tokens::{Broker, Requester},
    },
};

pub struct View<'a> {
    pub target: &'a Target,
    pub observed: Option<Observed>,
    pub version: Version,
    /// One for each of the target's grants, like `offers`.
    pub coverages: Vec<Coverage>,
    pub offers: Vec<Offer>,
    policy: Policy,
    now: Timestamp,
}

impl<'a> View<'a> {
    /// `asked` are the names that pods are waiting for.
    pub fn of(
        target: &'a Target,
        asked: &[(Host, String)],
        broker: &Broker,
        settings: &Settings,
    ) -> Self {
        let (version, observed) = target.secrets.store.versioned(&target.namespace).unzip();
        let mut view = Self {
            target,
            observed,
            version: version.unwrap_or(ABSENT),
            coverages: Vec::new(),
            offers: Vec::new(),
            policy: Policy {
                renew_every: settings.renew_every,
                adopt: settings.adopt_existing,
            },
            now: Timestamp::now(),
        };
        let scoped = target
            .grants
            .iter()
            .filter(|grant| grant.rights.patterns().is_some());
        let share = MAX_BYTES / scoped.count().max(1);
        for grant in &target.grants {
            let asked = asked.iter().filter(|(server, _)| *server == grant.server);
            let known = Known {
                stored: view
                    .observed
                    .as_ref()
                    .map_or(&[], |found| found.names(&grant.server)),
                asked: &asked.map(|(_, name)| name.clone()).collect::<Vec<_>>(),
                catalog: &broker.catalog(grant),
            };
            let coverage = Coverage::of(&grant.rights, known, share);
            let mut offer = broker.offer(grant, &coverage.names, view.requester(), view.now);
            // An earlier release put a long list in one token, which ACR refuses.
            let is_unsplit = known.stored.is_empty()
                && offer.credential.iter().any(|held| !held.paths.is_empty());
            offer.growth = coverage.growth.max(if is_unsplit {
                Growth::Routine
            } else {
                Growth::None
            });
            view.offers.push(offer);
            view.coverages.push(coverage);
        }
        view
    }

    pub fn input(&self, writer: Writer) -> PlanInput<'_> {
        PlanInput {
            namespace: &self.target.namespace,
            observed: self.observed.as_ref(),
            offers: &self.offers,
            writer,
            policy: self.policy,
            now: self.now,
        }
    }

    /// Nothing is planned for a Secret that is not ours to write.
    pub fn plan(&self, writer: Writer) -> Plan {
        self.input(writer).plan().unwrap_or_default()
    }

    pub fn requester(&self) -> Requester<'a> {
        let target = self.target;
        Requester {
            namespace: &target.namespace,
            uid: &target.uid,
            binding: target.binding.as_deref(),
        }
    }

    /// For each registry of which the Secret has no room for all that is known.
    pub fn shortfalls(&self) -> impl Iterator<Item = Event> {
        let template = &self.target.secrets.template;
        self.offers
            .iter()
            .zip(&self.coverages)
            .filter_map(|(offer, coverage)| {
                let is_split = offer.credential.iter().any(|held| !held.paths.is_empty());
                let why = if is_split && matches!(template.layout, Layout::ArgoCd(..)) {
                    "Argo CD takes one token, which has room for about 40. List fewer".to_owned()
                } else if coverage.is_partial {
                    format!(
                        "Up to {} are taken from the catalog. One that a pod names is still added",
                        MAX_NAMES / 2
                    )
                } else {
                    return None;
                };
                let note = format!("Some repositories of {} are left out. {why}.", offer.server);
                Some(EventReason::RepositoriesLeftOut.on(
                    &self.target.namespace,
                    &template.name,
                    &offer.server,
                    note,
                ))
            })
    }
}
