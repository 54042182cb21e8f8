//! Brings Secrets up to date with what the broker offers. Every write of one goes through here.

mod calls;
mod ledger;
mod names;
#[cfg(test)]
mod properties;
#[cfg(test)]
mod tests;
mod view;

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use tokio::{
    sync::broadcast,
    time::{Instant, sleep, timeout_at},
};
use tracing::debug;

pub use self::view::View;
use self::{
    ledger::Ledger,
    names::{Names, Queue},
};
use super::{
    cache::{Cache, SecretId, Target},
    context::Context,
    tokens::{Broker, Change},
};
use crate::{
    config::{Grant, Host},
    k8s::{api, store::Version},
    rules::{
        access::scope,
        event::EventReason,
        secret::{
            Observed, Unpatchable,
            credential::later,
            health::{Health, SecretCounts},
            plan::Writer,
            secret_state,
            secret_state::{SecretState, Write},
        },
    },
};

const MAX_CONFLICTS: usize = 4;
/// After a failed write, admissions in that namespace do not wait for another for this long.
const QUIET_AFTER_FAILURE: Duration = Duration::from_secs(5);

/// How soon after a namespace a deployment tool makes its pods. Its date is in whole seconds.
const FIRST_PODS: Duration = Duration::from_secs(2);

const RETRY_NAMES: Duration = Duration::from_secs(1);
const RETRY_CONCURRENCY: usize = 8;

pub struct SecretWriter {
    context: Arc<Context>,
    broker: Arc<Broker>,
    ledger: Ledger,
    names: Queue,
}

/// How much an admission can afford to do about the Secret.
#[derive(Clone, Copy)]
pub enum WriteBudget {
    DryRun,
    /// Write by this time, with the credentials in hand.
    Write(Instant),
    /// The same, and wait for a credential that is on its way.
    WaitAndWrite(Instant),
}

impl SecretWriter {
    pub fn new(context: &Arc<Context>, broker: Arc<Broker>) -> Arc<Self> {
        Arc::new(Self {
            context: context.clone(),
            broker,
            ledger: Ledger::default(),
            names: Queue::default(),
        })
    }

    /// `asked` are the names that pods are waiting for.
    pub fn view<'a>(&self, target: &'a Target, asked: &[(Host, String)]) -> View<'a> {
        View::of(target, asked, &self.broker, &self.context.settings)
    }

    /// Asks the broker for better credentials for these of the view's offers.
    pub fn want(&self, view: &View, offers: &[usize], is_urgent: bool) {
        for &index in offers {
            let (grant, names) = (&view.target.grants[index], &view.coverages[index].names);
            self.broker.want(grant, names, view.requester(), is_urgent);
        }
    }

    /// Whether a first token that is asked for now would probably have to be made again: a new
    /// namespace's pods are about to name their repositories, or the catalog is still being read.
    pub fn may_learn_more(&self, view: &View) -> bool {
        let target = view.target;
        let is_new = target
            .created_at
            .is_some_and(|at| (at..later(at, FIRST_PODS)).contains(&Timestamp::now()));
        let may_grow = |grant: &Arc<Grant>| {
            grant.rights.prefixes().next().is_some()
                && (is_new || self.broker.awaits_catalog(grant))
        };
        view.observed.is_none() && target.grants.iter().all(may_grow)
    }

    pub fn offer_changes(&self) -> broadcast::Receiver<Change> {
        self.broker.changes.subscribe()
    }

    /// Makes sure that a namespace's Secret serves an object with these `images`, each a host and a
    /// repository. One that does already costs no call.
    pub async fn ensure_for_admission(
        self: &Arc<Self>,
        target: &Target,
        images: &[(String, String)],
        budget: WriteBudget,
    ) -> SecretState {
        let observed = target.secrets.store.get(&target.namespace);
        let mut missing = secret_state::uncovered(&target.grants, observed.as_ref(), images);
        if missing.is_empty()
            && secret_state::is_ready(&target.grants, observed.as_ref(), Timestamp::now())
        {
            return SecretState::Usable;
        }
        let (deadline, give_up) = match budget {
            WriteBudget::DryRun => return self.state(target, &[], Write::Assumed),
            WriteBudget::Write(deadline) => (deadline, None),
            // The rest of the time is kept for writing the entries that there are.
            WriteBudget::WaitAndWrite(deadline) => (
                deadline,
                Some(deadline - deadline.saturating_duration_since(Instant::now()) / 2),
            ),
        };
        let limit = format!(
            "A namespace gets {} new ones at once, and then one a second",
            names::BURST
        );
        self.leave_out(target, &self.names.add(&target.namespace, &missing), &limit);
        timeout_at(deadline, Box::pin(self.provide(target, give_up)))
            .await
            .ok();

        missing = secret_state::uncovered(
            &target.grants,
            target.secrets.store.get(&target.namespace).as_ref(),
            images,
        );
        let queued = self.names.retain(&target.namespace, |_| true);
        match missing.iter().find(|name| !queued.contains(name)) {
            Some((server, name)) => SecretState::Incomplete(format!(
                "There is no room for {server}/{name}. The namespace's events have the limit."
            )),
            None => self.state(
                target,
                if missing.is_empty() { &[] } else { &queued },
                Write::Underway,
            ),
        }
    }

    fn state(&self, target: &Target, asked: &[(Host, String)], write: Write) -> SecretState {
        let failure = self.ledger.failure(&target.subject, ledger::MEMORY);
        let write = failure.as_deref().map_or(write, Write::Failed);
        SecretState::of(&self.view(target, asked).input(Writer::Webhook), write)
    }

    /// Writes what pods need, and waits until `give_up` for tokens that are moments away. Those who
    /// come meanwhile wait their turn, and the first of them serves them all.
    async fn provide(self: &Arc<Self>, target: &Target, give_up: Option<Instant>) -> Option<()> {
        let mut turn = self.ledger.turn(&target.subject).await;
        let (asked, mut changes) = (self.waiting_names(target), self.offer_changes());
        let mut rounds = 0..MAX_CONFLICTS;
        loop {
            let view = self.view(target, &asked);
            let plan = view.plan(Writer::Webhook);
            if give_up.is_some() || !asked.is_empty() || !self.may_learn_more(&view) {
                self.want(&view, &plan.lacking, give_up.is_some());
            }
            let is_expected = plan.lacking.iter().any(|&index| view.offers[index].pending);
            if let Some(give_up) = give_up.filter(|_| is_expected)
                && timeout_at(give_up, changes.recv()).await.is_ok()
            {
                continue;
            }
            let failure = self.ledger.failure(&target.subject, QUIET_AFTER_FAILURE);
            // Another replica's write may bring names for which our tokens have to be made again.
            if plan.write.is_none() || failure.is_some() || rounds.next().is_none() {
                return None;
            }
            // The write outlives the request that started it, since others are waiting for it too.
            let (this, target, asked) = (self.clone(), target.clone(), asked.clone());
            let write = tokio::spawn(async move {
                let written = this.ensure(&target, &asked, Writer::Webhook).await;
                written.ok().map(|()| turn)
            });
            turn = write.await.ok()??;
        }
    }

    /// The queued names that the Secret still lacks and has room for. The others leave the queue.
    fn waiting_names(&self, target: &Target) -> Names {
        let observed = target.secrets.store.get(&target.namespace);
        let is_lacking = |(server, name): &(Host, String)| {
            secret_state::lacks(&target.grants, observed.as_ref(), server, name).is_some()
        };
        let asked = self.names.retain(&target.namespace, is_lacking);
        if asked.is_empty() {
            return asked;
        }
        let view = self.view(target, &asked);
        let by_server = target.grants.iter().zip(view.coverages);
        let refused = by_server.flat_map(|(grant, coverage)| {
            coverage
                .refused
                .into_iter()
                .map(|name| (grant.server.clone(), name))
        });
        let refused: Names = refused.collect();
        let limit = format!(
            "A Secret has room for {} of one registry, or fewer with long names. Deleting it starts afresh",
            scope::MAX_NAMES
        );
        self.leave_out(target, &refused, &limit);
        self.names
            .retain(&target.namespace, |name| !refused.contains(name))
    }

    fn leave_out(&self, target: &Target, names: &Names, limit: &str) {
        if let Some((server, name)) = names.first() {
            let note =
                format!("New repositories, such as {server}/{name}, were left out. {limit}.");
            let (namespace, secret) = (&target.namespace, &target.secrets.template.name);
            self.context
                .events
                .warn(EventReason::RepositoriesLeftOut.on(namespace, secret, limit, note));
        }
    }

    /// Sees to the names that could not be added while their pods were admitted. Never returns.
    pub async fn retry_names(self: Arc<Self>, cache: Arc<Cache>) {
        let retry = |namespace: Arc<str>| {
            let (this, target) = (
                &self,
                cache.target_of(&SecretId::Namespace(namespace.clone())),
            );
            async move {
                match target {
                    Some(target) => _ = this.provide(&target, None).await,
                    None => _ = this.names.retain(&namespace, |_| false),
                }
            }
        };
        loop {
            sleep(RETRY_NAMES).await;
            let waiting = stream::iter(self.names.namespaces());
            waiting.for_each_concurrent(RETRY_CONCURRENCY, retry).await;
        }
    }

    /// Renews a Secret that the leader has let age, or asks for the tokens to do so next time.
    pub async fn stand_in(&self, target: &Target) {
        let _turn = self.ledger.turn(&target.subject).await;
        let view = self.view(target, &[]);
        let plan = view.plan(Writer::Standby);
        self.want(&view, &plan.lacking, false);
        if plan.write.is_some()
            && self
                .ledger
                .failure(&target.subject, QUIET_AFTER_FAILURE)
                .is_none()
        {
            self.ensure(target, &[], Writer::Standby).await.ok();
        }
    }

    /// The leader's write.
    pub async fn renew(&self, target: &Target) -> api::Result<()> {
        let _turn = self.ledger.turn(&target.subject).await;
        self.ensure(target, &[], Writer::Leader).await
    }

    /// Writes the Secret if that would improve it. The caller has its turn.
    async fn ensure(
        &self,
        target: &Target,
        asked: &[(Host, String)],
        writer: Writer,
    ) -> api::Result<()> {
        let mut conflicts = 0;
        let result = loop {
            match self.write(&self.view(target, asked), writer).await {
                Err(error) if error.is_conflict() && conflicts < MAX_CONFLICTS => conflicts += 1,
                result => break result,
            }
        };
        self.ledger.record(&target.subject, result.as_ref().err());
        match result {
            Err(error) if !error.is_namespace_terminating() && !error.is_not_found() => {
                let (namespace, name) = (&target.namespace, &target.secrets.template.name);
                let note = format!("Secret {name} could not be written: {error}");
                let event = EventReason::SecretWriteFailed.on(namespace, name, error.code(), note);
                self.context.events.warn(event);
                Err(error)
            }
            _ => Ok(()),
        }
    }

    /// One round of deciding and writing. After a conflict, memory holds the live Secret.
    async fn write(&self, view: &View<'_>, writer: Writer) -> api::Result<()> {
        let (target, name) = (view.target, &view.target.secrets.template.name);
        let is_kept = target.secrets.other_owner(&target.namespace).is_some();
        let Some(sources) = view.plan(writer).write.filter(|_| !is_kept) else {
            return Ok(());
        };
        let contents = view.observed.as_ref().and_then(Observed::ours);
        if let Some(rival) = contents.and_then(|contents| contents.overwritten_by.as_ref())
            && !self.ledger.may_undo(&target.subject)
        {
            return Err(api::Error::held_back(&format!(
                "the field manager {rival:?} keeps overwriting it. Stop that writer, or choose another secretName"
            )));
        }
        let credentials = calls::gather(target, view.version, sources).await?;
        let change = calls::access_change(target, &credentials).await?;
        if let (Some(Unpatchable::Immutable), SecretId::Namespace(namespace)) = (
            contents.and_then(|contents| contents.unpatchable),
            &target.subject,
        ) {
            let note = format!(
                "Secret {name} was made immutable, so pullkey replaces it. A node keeps the old copy, which will expire, while any of its pods names it: restart those pods."
            );
            self.context
                .events
                .warn(EventReason::SecretReplaced.on(namespace, name, (), note));
        }
        let result = calls::replace(target, view, &credentials).await;
        let namespace = &*target.namespace;
        let outcome = self.context.metrics.secret_write(writer, &result);
        debug!(namespace, secret = name, outcome, "wrote the Secret");
        match &result {
            Ok(()) => {
                if let Some(Observed::Foreign(_)) = view.observed {
                    let note = format!("pullkey took over Secret {name} and now renews it.");
                    self.context
                        .events
                        .info(EventReason::Adopted.on(namespace, name, (), note));
                }
                self.tell_of(target, change);
            }
            Err(error) if error.is_conflict() => _ = target.secrets.read(namespace).await?,
            Err(_) => {}
        }
        result
    }

    fn tell_of(&self, target: &Target, change: Option<String>) {
        if let Some(note) = change {
            let (namespace, name) = (&target.namespace, &target.secrets.template.name);
            self.context
                .events
                .info(EventReason::AccessChanged.on(namespace, name, (), note));
        }
    }

    /// Deletes the Secret at `version`, or only empties it if `keep`.
    pub async fn withdraw(&self, target: &Target, version: Version, keep: bool) -> api::Result<()> {
        let _turn = self.ledger.turn(&target.subject).await;
        let change = calls::access_change(target, &[]).await?;
        if keep {
            calls::apply(target, version, &[]).await?;
        } else {
            calls::delete(target, version).await?;
        }
        self.tell_of(target, change);
        Ok(())
    }

    pub fn counts(&self, cache: &Cache) -> SecretCounts {
        let (mut counts, now) = (SecretCounts::default(), Timestamp::now());
        let renew_every = self.context.settings.renew_every;
        let subjects = cache.subjects(|_| true).into_iter();
        for target in subjects.filter_map(|subject| cache.target_of(&subject)) {
            let observed = target.secrets.store.get(&target.namespace);
            let (observed, bound) = (observed.as_ref(), target.binding.is_some());
            let entries = Health::of_each(&target.grants, bound, observed, renew_every, now);
            let failure = self.ledger.failure(&target.subject, ledger::MEMORY);
            counts.count(entries, observed, failure.is_some());
        }
        counts
    }
}
