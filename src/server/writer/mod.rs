//! Brings Secrets up to date with what the broker offers. Every write of one goes through here.

mod ledger;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::{
    sync::broadcast,
    time::{Instant, timeout_at},
};
use tracing::debug;

use self::ledger::Ledger;
use super::{
    broker::{Broker, Change, Requester},
    cache::{Cache, Target},
    context::Context,
};
use crate::{
    config::Grant,
    k8s::{
        api,
        secrets::{self, ABSENT},
        store::{Version, version_of},
    },
    rules::{
        credential::{Credential, Offer},
        event::Reason,
        plan::{Plan, PlanInput, Policy, Source, Writer},
        secret::Observed,
        secret_state::{SecretState, Write},
        status::{Census, Health},
    },
};

const MAX_CONFLICTS: usize = 4;
/// After a failed write, admissions in that namespace do not wait for another for this long.
const QUIET_AFTER_FAILURE: Duration = Duration::from_secs(5);

pub struct SecretWriter {
    context: Arc<Context>,
    broker: Arc<Broker>,
    ledger: Ledger,
}

/// A target at one moment, from memory alone.
pub struct View<'a> {
    namespace: &'a str,
    observed: Option<Observed>,
    version: Version,
    offers: Vec<Offer>,
    policy: Policy,
    now: Timestamp,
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

impl View<'_> {
    pub fn input(&self, writer: Writer) -> PlanInput<'_> {
        PlanInput {
            namespace: self.namespace,
            observed: self.observed.as_ref(),
            offers: &self.offers,
            writer,
            policy: self.policy,
            now: self.now,
        }
    }

    /// Nothing is planned for a Secret that is not ours to write.
    fn plan(&self, writer: Writer) -> Plan {
        self.input(writer).plan().unwrap_or_default()
    }
}

impl SecretWriter {
    pub fn new(context: &Arc<Context>, broker: Arc<Broker>) -> Arc<Self> {
        Arc::new(Self {
            context: context.clone(),
            broker,
            ledger: Ledger::default(),
        })
    }

    pub fn view<'a>(&self, target: &'a Target) -> View<'a> {
        let (now, requester) = (Timestamp::now(), Some(requester(target)));
        let (version, observed) = target.secrets.store.versioned(&target.namespace).unzip();
        let offer = |grant: &Arc<Grant>| self.broker.offer(grant, requester, now);
        View {
            namespace: &target.namespace,
            observed,
            version: version.unwrap_or(ABSENT),
            offers: target.grants.iter().map(offer).collect(),
            policy: Policy {
                renew_every: self.context.settings.renew_every,
                adopt: self.context.settings.adopt_existing,
            },
            now,
        }
    }

    /// Asks the broker for better credentials for these of the target's grants.
    pub fn want(&self, target: &Target, grants: &[usize]) {
        for &index in grants {
            self.broker
                .want(&target.grants[index], Some(requester(target)));
        }
    }

    pub fn offer_changes(&self) -> broadcast::Receiver<Change> {
        self.broker.changes.subscribe()
    }

    /// Makes sure of a namespace's Secret for an admission. A usable one costs no call.
    pub async fn ensure_for_admission(
        self: &Arc<Self>,
        target: &Target,
        budget: WriteBudget,
    ) -> SecretState {
        let mut view = self.view(target);
        let plan = view.plan(Writer::Webhook);
        if let WriteBudget::Write(deadline) | WriteBudget::WaitAndWrite(deadline) = budget
            && (plan.write.is_some() || !plan.lacking.is_empty())
        {
            // Half the time is kept for writing the entries that there are.
            let give_up = matches!(budget, WriteBudget::WaitAndWrite(_))
                .then(|| deadline - deadline.saturating_duration_since(Instant::now()) / 2);
            let provide = Box::pin(self.provide(target, give_up));
            timeout_at(deadline, provide).await.ok();
            view = self.view(target);
        }
        let failure = self.ledger.failure(&target.subject, ledger::MEMORY);
        let write = match (&failure, budget) {
            (Some(why), _) => Write::Failed(why),
            (None, WriteBudget::DryRun) => Write::Assumed,
            (None, _) => Write::Underway,
        };
        SecretState::of(&view.input(Writer::Webhook), write)
    }

    /// Writes what a pod needs, and waits until `give_up` for credentials that are moments away.
    async fn provide(self: &Arc<Self>, target: &Target, give_up: Option<Instant>) {
        let mut changes = self.offer_changes();
        let plan = loop {
            let view = self.view(target);
            let plan = view.plan(Writer::Webhook);
            self.want(target, &plan.lacking);
            let expected = plan.lacking.iter().any(|&index| view.offers[index].pending);
            match give_up.filter(|_| expected) {
                Some(give_up) if timeout_at(give_up, changes.recv()).await.is_ok() => {}
                _ => break plan,
            }
        };
        if plan.write.is_none() {
            return;
        }
        let turn = self.ledger.turn(&target.subject).await;
        let failure = self.ledger.failure(&target.subject, QUIET_AFTER_FAILURE);
        if failure.is_some() {
            return;
        }
        // The write outlives the request that started it, since others are waiting for it too.
        let (this, target) = (self.clone(), target.clone());
        let write = tokio::spawn(async move {
            this.ensure(&target, Writer::Webhook).await.ok();
            drop(turn);
        });
        write.await.ok();
    }

    /// The leader's write.
    pub async fn renew(&self, target: &Target) -> api::Result<()> {
        let _turn = self.ledger.turn(&target.subject).await;
        self.ensure(target, Writer::Leader).await
    }

    /// Writes the Secret if that would improve it. The caller has its turn.
    async fn ensure(&self, target: &Target, writer: Writer) -> api::Result<()> {
        let mut conflicts = 0;
        let result = loop {
            match self.write(target, writer).await {
                Err(error) if error.is_conflict() && conflicts < MAX_CONFLICTS => conflicts += 1,
                result => break result,
            }
        };
        self.ledger.record(&target.subject, result.as_ref().err());
        match result {
            Err(error) if !error.is_namespace_terminating() && !error.is_not_found() => {
                let (namespace, name) = (&target.namespace, &target.secrets.template.name);
                let note = format!("Secret {name} could not be written: {error}");
                let event = Reason::SecretWriteFailed.on(namespace, name, error.code(), note);
                self.context.events.raise(event);
                Err(error)
            }
            _ => Ok(()),
        }
    }

    /// One round of deciding and writing. After a conflict, memory holds the live Secret.
    async fn write(&self, target: &Target, writer: Writer) -> api::Result<()> {
        let (view, name) = (self.view(target), &target.secrets.template.name);
        let Some(sources) = view.plan(writer).write else {
            return Ok(());
        };
        let credentials = gather(target, view.version, sources).await?;
        let result = replace(target, &view, &credentials).await;
        let namespace = view.namespace;
        let outcome = self.context.metrics.secret_write(writer, &result);
        debug!(namespace, secret = name, outcome, "wrote the Secret");
        match &result {
            Ok(()) if matches!(view.observed, Some(Observed::Foreign(_))) => {
                let note = format!("pullkey took over Secret {name} and now renews it.");
                let event = Reason::Adopted.on(namespace, name, view.version, note);
                self.context.events.raise(event);
            }
            Err(error) if error.is_conflict() => _ = target.secrets.read(namespace).await?,
            _ => {}
        }
        result
    }

    /// Deletes the Secret at `version`, or only empties it if `keep`.
    pub async fn withdraw(&self, target: &Target, version: Version, keep: bool) -> api::Result<()> {
        let _turn = self.ledger.turn(&target.subject).await;
        if keep {
            apply(target, version, &[]).await
        } else {
            delete(target, version).await
        }
    }

    pub fn census(&self, cache: &Cache) -> Census {
        let (mut census, now) = (Census::default(), Timestamp::now());
        let renew_every = self.context.settings.renew_every;
        let subjects = cache.subjects(|_| true).into_iter();
        for target in subjects.filter_map(|subject| cache.target_of(&subject)) {
            let observed = target.secrets.store.get(&target.namespace);
            let (observed, bound) = (observed.as_ref(), target.binding.is_some());
            let entries = Health::of_each(&target.grants, bound, observed, renew_every, now);
            let failure = self.ledger.failure(&target.subject, ledger::MEMORY);
            census.count(entries, observed, failure.is_some());
        }
        census
    }
}

fn requester(target: &Target) -> Requester<'_> {
    Requester {
        namespace: &target.namespace,
        uid: &target.uid,
        binding: target.binding.as_deref(),
    }
}

/// Tokens are not kept in memory, so an entry that stays is read back from the Secret.
async fn gather(
    target: &Target,
    version: Version,
    sources: Vec<Source>,
) -> api::Result<Vec<Credential>> {
    let (mut credentials, mut kept) = (Vec::new(), Vec::new());
    for source in sources {
        match source {
            Source::Offered(credential) => credentials.push(Arc::unwrap_or_clone(credential)),
            Source::Kept(server) => kept.push(server),
        }
    }
    if !kept.is_empty() {
        let live = target.secrets.read(&target.namespace).await?;
        let live = live.filter(|live| version_of(live) == version);
        let live = live.ok_or_else(api::Error::conflict)?;
        let held = target.secrets.template.credentials(&live).into_iter();
        credentials.extend(held.filter(|held| kept.contains(&held.entry.server)));
    }
    Ok(credentials)
}

/// Clears away whatever would stand in the way of an apply, and then applies.
async fn replace(target: &Target, view: &View<'_>, credentials: &[Credential]) -> api::Result<()> {
    let (secrets, namespace) = (&target.secrets, view.namespace);
    let version = match &view.observed {
        Some(Observed::Foreign(_)) => {
            let (api, name) = (secrets.api(namespace), &secrets.template.name);
            let released = secrets::release(&api, name, view.version).await?;
            secrets.learn(namespace, Some(&released), view.version);
            version_of(&released)
        }
        Some(Observed::Ours(contents)) if contents.must_recreate => {
            delete(target, view.version).await?;
            ABSENT
        }
        _ => view.version,
    };
    apply(target, version, credentials).await
}

async fn apply(target: &Target, version: Version, credentials: &[Credential]) -> api::Result<()> {
    let (secrets, namespace) = (&target.secrets, &target.namespace);
    let wanted = secrets.template.render(credentials);
    let written = secrets::apply(&secrets.api(namespace), wanted, version).await?;
    secrets.learn(namespace, Some(&written), version);
    Ok(())
}

async fn delete(target: &Target, version: Version) -> api::Result<()> {
    let (secrets, namespace) = (&target.secrets, &target.namespace);
    let remains = secrets::delete(&secrets.api(namespace), &secrets.template.name, version).await?;
    secrets.learn(namespace, remains.as_ref(), version);
    Ok(())
}
