//! Brings one Secret up to date. The webhook and the controller both write through here.

mod census;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::{Instant, timeout_at};
use tracing::debug;

use super::{
    broker::Requester,
    cache::{Cluster, Namespace, secrets::Secrets},
    events::{Object, Reason},
};
use crate::{
    config::{Grant, Identity},
    k8s::{
        accounts,
        api::{self, ABSENT},
        store::{Version, version_of},
    },
    rules::{
        account::{BINDING_ACCOUNT, Binding},
        credential::Credential,
        plan::{Offer, Plan, PlanInput, Policy, Source, Writer},
        secret::{Contents, Observed},
        secret_state::{SecretState, Write},
    },
};

const MAX_CONFLICTS: usize = 4;
/// After a failed write, admissions in that namespace do not wait for another for this long.
const QUIET_AFTER_FAILURE: Duration = Duration::from_secs(5);

/// One Secret, and what it should hold.
#[derive(Clone)]
pub struct Target {
    pub secrets: Arc<Secrets>,
    pub namespace: Arc<str>,
    pub grants: Box<[Arc<Grant>]>,
    pub binding: Option<Box<Binding>>,
    uid: Box<str>,
}

/// A target at one moment, from memory alone.
pub struct View {
    pub observed: Option<Observed>,
    pub offers: Vec<Offer>,
    pub now: Timestamp,
    version: Version,
    policy: Policy,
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

impl Target {
    pub fn argocd(secrets: &Arc<Secrets>, namespace: &str, grant: &Arc<Grant>) -> Self {
        Self {
            secrets: secrets.clone(),
            namespace: namespace.into(),
            grants: [grant.clone()].into(),
            binding: None,
            uid: Box::default(),
        }
    }

    pub fn object(&self) -> Object {
        Object::secret(&self.namespace, &self.secrets.template.name)
    }

    fn requester(&self) -> Requester<'_> {
        Requester {
            namespace: &self.namespace,
            uid: &self.uid,
            binding: self.binding.as_deref(),
        }
    }

    fn failed_just_now(&self) -> bool {
        let failure = self.secrets.failure(&self.namespace);
        failure.is_some_and(|failure| failure.at.elapsed() < QUIET_AFTER_FAILURE)
    }
}

impl View {
    pub fn input<'a>(&'a self, target: &'a Target, writer: Writer) -> PlanInput<'a> {
        PlanInput {
            namespace: &target.namespace,
            observed: self.observed.as_ref(),
            offers: &self.offers,
            writer,
            policy: self.policy,
            now: self.now,
        }
    }

    /// Nothing is planned for a Secret that is not ours to write.
    fn plan(&self, target: &Target, writer: Writer) -> Plan {
        self.input(target, writer).plan().unwrap_or_default()
    }
}

impl Cluster {
    pub fn target(&self, name: &str, namespace: &Namespace) -> Target {
        let grants = namespace.opt_in.grants();
        let binds = grants
            .iter()
            .any(|grant| matches!(grant.identity, Identity::Namespace { .. }));
        let account = binds.then(|| self.accounts.get(&accounts::key(name, BINDING_ACCOUNT)));
        Target {
            secrets: self.pull_secrets.clone(),
            namespace: name.into(),
            grants: grants.into(),
            binding: account.flatten().and_then(|account| account.binding),
            uid: namespace.uid.clone(),
        }
    }

    pub fn view(&self, target: &Target) -> View {
        let now = Timestamp::now();
        let (version, observed) = target.secrets.store.versioned(&target.namespace).unzip();
        let offer = |grant: &Arc<Grant>| self.broker.offer(grant, Some(target.requester()), now);
        View {
            observed,
            offers: target.grants.iter().map(offer).collect(),
            now,
            version: version.unwrap_or(ABSENT),
            policy: Policy {
                renew_every: self.settings.renew_every,
                adopt: self.settings.adopt_existing,
            },
        }
    }

    /// Asks the broker for what `plan` lacks, and says whether any of it is moments away.
    pub fn request(&self, target: &Target, view: &View, plan: &Plan) -> bool {
        for &index in &plan.lacking {
            self.broker
                .want(&target.grants[index], Some(target.requester()));
        }
        plan.lacking.iter().any(|&index| view.offers[index].pending)
    }

    /// Makes sure of a namespace's Secret for an admission. A usable one costs no call.
    pub async fn ensure_for_admission(
        self: &Arc<Self>,
        name: &str,
        namespace: &Namespace,
        budget: WriteBudget,
    ) -> SecretState {
        let target = self.target(name, namespace);
        let mut view = self.view(&target);
        let plan = view.plan(&target, Writer::Webhook);
        if let WriteBudget::Write(deadline) | WriteBudget::WaitAndWrite(deadline) = budget
            && (plan.write.is_some() || !plan.lacking.is_empty())
        {
            // Half the time is kept for writing the entries that there are.
            let patience = matches!(budget, WriteBudget::WaitAndWrite(_))
                .then(|| deadline.saturating_duration_since(Instant::now()) / 2);
            timeout_at(deadline, Box::pin(self.provide(&target, patience)))
                .await
                .ok();
            view = self.view(&target);
        }
        let failure = target.secrets.failure(name);
        let write = match (&failure, budget) {
            (Some(failure), _) => Write::Failed(&failure.why),
            (None, WriteBudget::DryRun) => Write::Assumed,
            (None, _) => Write::Underway,
        };
        view.input(&target, Writer::Webhook).state(write)
    }

    async fn provide(self: &Arc<Self>, target: &Target, patience: Option<Duration>) {
        let give_up = Instant::now() + patience.unwrap_or_default();
        let mut changes = self.broker.changes();
        let plan = loop {
            let view = self.view(target);
            let plan = view.plan(target, Writer::Webhook);
            let expected = self.request(target, &view, &plan) && patience.is_some();
            if !expected || timeout_at(give_up, changes.recv()).await.is_err() {
                break plan;
            }
        };
        if plan.write.is_none() {
            return;
        }
        let turn = target.secrets.turn(&target.namespace).await;
        if target.failed_just_now() {
            return;
        }
        // The write outlives the request that started it, since others are waiting for it too.
        let (cluster, target) = (self.clone(), target.clone());
        let write = tokio::spawn(async move {
            cluster.ensure(&target, Writer::Webhook).await.ok();
            drop(turn);
        });
        write.await.ok();
    }

    /// Writes the Secret if that would improve it. The caller holds its [`Secrets::turn`].
    pub async fn ensure(&self, target: &Target, writer: Writer) -> Result<(), api::Error> {
        let mut conflicts = 0;
        let result = loop {
            match self.write(target, writer).await {
                Err(error) if error.is_conflict() && conflicts < MAX_CONFLICTS => conflicts += 1,
                result => break result,
            }
        };
        target
            .secrets
            .record(&target.namespace, result.as_ref().err());
        match result {
            Err(error) if error.is_namespace_terminating() || error.is_not_found() => Ok(()),
            Err(error) => {
                let name = &target.secrets.template.name;
                let note = format!("Secret {name} could not be written: {error}");
                self.events.raise(
                    target.object(),
                    Reason::SecretWriteFailed,
                    error.code(),
                    note,
                );
                Err(error)
            }
            Ok(()) => Ok(()),
        }
    }

    /// One round of deciding and writing. After a conflict, memory holds the live Secret.
    async fn write(&self, target: &Target, writer: Writer) -> Result<(), api::Error> {
        let Target {
            secrets, namespace, ..
        } = target;
        let view = self.view(target);
        let Some(sources) = view.plan(target, writer).write else {
            return Ok(());
        };
        let credentials = self.gather(target, view.version, sources).await?;
        let result = async {
            let version = match view.observed {
                Some(Observed::Foreign(_)) => secrets.release(namespace, view.version).await?,
                Some(Observed::Ours(Contents {
                    must_recreate: true,
                    ..
                })) => {
                    secrets.delete(namespace, view.version).await?;
                    ABSENT
                }
                _ => view.version,
            };
            secrets.apply(namespace, version, &credentials).await
        }
        .await;

        let outcome = match &result {
            Ok(()) => "ok",
            Err(error) if error.is_conflict() => "conflict",
            Err(_) => "error",
        };
        self.metrics.secret_write(writer.as_str(), outcome);
        debug!(
            namespace = &**namespace,
            secret = secrets.template.name,
            outcome,
            "wrote the Secret"
        );
        match &result {
            Ok(()) if matches!(view.observed, Some(Observed::Foreign(_))) => {
                let note = format!(
                    "pullkey took over Secret {} and now renews it.",
                    secrets.template.name
                );
                self.events
                    .raise(target.object(), Reason::Adopted, view.version, note);
            }
            Err(error) if error.is_conflict() => {
                self.metrics.live_read("secret");
                secrets.read(namespace, view.version).await?;
            }
            _ => {}
        }
        result
    }

    /// Tokens are not kept in memory, so an entry that stays is read back from the Secret.
    async fn gather(
        &self,
        target: &Target,
        version: Version,
        sources: Vec<Source>,
    ) -> Result<Vec<Credential>, api::Error> {
        let mut held = Vec::new();
        if sources
            .iter()
            .any(|source| matches!(source, Source::Kept(_)))
        {
            self.metrics.live_read("secret");
            let live = target.secrets.read(&target.namespace, version).await?;
            let live = live
                .filter(|live| version_of(live) == version)
                .ok_or_else(api::Error::conflict)?;
            held = target.secrets.template.credentials(&live);
        }
        let resolve = |source| match source {
            Source::Offered(credential) => Some(Arc::unwrap_or_clone(credential)),
            Source::Kept(server) => held
                .iter()
                .find(|held| held.entry.server == server)
                .cloned(),
        };
        Ok(sources.into_iter().filter_map(resolve).collect())
    }
}
