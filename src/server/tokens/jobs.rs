//! Credentials that depend on the namespace, and are made when its Secret needs them.
//!
//! A Secret has at most one job for each registry, and a newer one replaces it. So one busy tenant
//! takes one place in the queue. A job is a single attempt: after a failure it rests, and then has
//! the Secret looked at again, which orders another if one is still needed.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::future::pending;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    connection::SignedIn,
    fixed::PATIENCE,
    identity::AzureIdentity,
    mint::{Minted, TokenOrder},
    refreshed::{FailedAttempt, Refreshed},
    sign_in::SharedSignIn,
};
use crate::{
    clock,
    config::Host,
    rules::{
        problem::Problem,
        secret::{
            credential::Credential,
            entitlement::Entitlement,
            offer::{CredentialOffer, Progress, Urgency},
        },
    },
    server::context::{Change, SecretId},
};

/// How long a finished job's credential is kept for the write.
const HELD_FOR: Duration = Duration::from_mins(1);
/// How long a namespace's own sign-in is kept, which carries its renewals through an outage of Entra.
const SIGN_IN_PERIODS: u32 = 3;

type JobKey = (SecretId, Host);

#[derive(Default)]
pub struct Jobs(Mutex<HashMap<JobKey, TokenJob>>);

struct TokenJob {
    entitlement: Entitlement,
    cell: Refreshed<Minted>,
    /// The last one of the namespace's own identity.
    sign_in: Option<Arc<SignedIn>>,
    progress: Progress,
    ordered_at: Instant,
    /// Ends the job's task when the job is replaced.
    _task: DropGuard,
}

/// What a job's task works with.
struct JobTask {
    jobs: Arc<Jobs>,
    identity: Arc<AzureIdentity>,
    key: JobKey,
    entitlement: Entitlement,
    order: TokenOrder,
    replaced: CancellationToken,
}

impl Jobs {
    pub fn offer(
        &self,
        identity: &AzureIdentity,
        id: &SecretId,
        entitlement: &Entitlement,
    ) -> CredentialOffer {
        let mut offer = CredentialOffer::default();
        let jobs = self.0.lock();
        let job = jobs.get(&(id.clone(), entitlement.grant.server.clone()));
        if let Some(job) = job.filter(|job| job.entitlement == *entitlement) {
            offer.credential = job.cell.value.as_ref().map(|made| made.credential.clone());
            offer.problem.clone_from(&job.cell.problem);
            let is_doubtful = job.cell.is_failing() || identity.connection.limits.pause().is_some();
            offer.progress = match job.progress {
                Progress::Underway(_) if is_doubtful => Progress::Resting,
                Progress::Underway(Urgency::Review) if job.ordered_at.elapsed() >= PATIENCE => {
                    Progress::Resting
                }
                progress => progress,
            };
        }
        if let Some(problem) = identity.sign_in.as_ref().and_then(SharedSignIn::obstacle) {
            (offer.problem, offer.progress) = (Some(problem), Progress::Resting);
        }
        offer
    }

    /// Replaces the Secret's job, and returns the new one's task.
    pub fn order(
        self: &Arc<Self>,
        identity: &Arc<AzureIdentity>,
        id: &SecretId,
        entitlement: &Entitlement,
        (names, reusable): (&[String], Option<&Credential>),
        urgency: Urgency,
    ) -> impl Future<Output = ()> + use<> {
        let (key, replaced) = (
            (id.clone(), entitlement.grant.server.clone()),
            CancellationToken::new(),
        );
        let mut jobs = self.0.lock();
        let last = jobs
            .remove(&key)
            .filter(|last| last.entitlement == *entitlement);
        let (cell, sign_in) = last
            .map(|last| (last.cell, last.sign_in))
            .unwrap_or_default();
        let job = TokenJob {
            entitlement: entitlement.clone(),
            cell,
            sign_in,
            progress: Progress::Underway(urgency),
            ordered_at: Instant::now(),
            _task: replaced.clone().drop_guard(),
        };
        jobs.insert(key.clone(), job);
        let namespace = match id {
            SecretId::Namespace(name) if identity.sign_in.is_none() => Some(name.clone()),
            _ => None,
        };
        let task = JobTask {
            jobs: self.clone(),
            identity: identity.clone(),
            key,
            entitlement: entitlement.clone(),
            order: TokenOrder {
                grant: entitlement.grant.clone(),
                names: names.into(),
                reusable: reusable.cloned(),
                namespace,
                urgency: Some(urgency),
            },
            replaced: replaced.clone(),
        };
        async move { _ = replaced.run_until_cancelled(task.run()).await }
    }
}

impl JobTask {
    async fn run(mut self) -> Option<()> {
        // Boxed, or each of thousands of resting tasks would hold an attempt's worth of memory.
        let (signed_in, result) = Box::pin(self.attempt()).await;
        (self.order.names, self.order.reusable) = (Vec::new(), None);
        let connection = &self.identity.connection;
        let period = connection.period(signed_in.as_deref());
        connection.count_attempt(result.as_ref().err().map(|failed| &failed.problem));
        let (is_news, rest, problem) = self.update(|job| {
            let (is_news, rest) = match result {
                Ok((made, doubt)) => (job.cell.succeed(made, doubt), None),
                Err(failed) => {
                    let (is_news, rest) = job.cell.fail(failed, period);
                    (is_news, Some(rest))
                }
            };
            job.progress = rest.map_or(Progress::Idle, |_| Progress::Resting);
            (is_news, rest, job.cell.problem.clone())
        })?;
        connection.log_attempt(self.order.namespace.as_deref(), problem.as_deref(), is_news);
        self.announce();

        if let Some((rest, problem)) = rest.zip(problem) {
            timeout(rest, self.next_shared_sign_in(signed_in, &problem))
                .await
                .ok();
            self.update(|job| job.progress = Progress::Idle)?;
            self.announce();
        }
        sleep(HELD_FOR).await;
        let has_sign_in = self.update(|job| {
            job.cell.value = None;
            job.sign_in.is_some()
        })?;
        if has_sign_in {
            sleep(period * SIGN_IN_PERIODS).await;
        }
        let mut jobs = self.jobs.0.lock();
        (!self.replaced.is_cancelled()).then(|| _ = jobs.remove(&self.key))
    }

    /// Returns the sign-in that it used, too.
    async fn attempt(
        &self,
    ) -> (
        Option<Arc<SignedIn>>,
        Result<(Minted, Option<Problem>), FailedAttempt>,
    ) {
        let AzureIdentity {
            connection, minter, ..
        } = &*self.identity;
        let signed_in = match &self.identity.sign_in {
            Some(shared) => Ok((shared.other_than(None).await, None)),
            None => self.sign_in_as_namespace().await,
        };
        match signed_in {
            Ok((signed_in, problem)) => {
                let result = minter.mint(connection, &signed_in, &self.order).await;
                (
                    Some(signed_in),
                    result.map(|(made, doubt)| (made, problem.or(doubt))),
                )
            }
            Err(failed) => (None, Err(failed)),
        }
    }

    /// With the reason why a new sign-in failed, if the last one has to stand in for it.
    async fn sign_in_as_namespace(
        &self,
    ) -> Result<(Arc<SignedIn>, Option<Problem>), FailedAttempt> {
        let connection = &self.identity.connection;
        let known = self.update(|job| (job.sign_in.clone(), job.cell.problem.is_some()));
        let (last, is_doubted) = known.unwrap_or_default();
        // A whole registry's token is the sign-in itself, so only scoped ones can come from an old one.
        let is_scoped = self.order.grant.rights.patterns().is_some();
        let last = last.filter(|last| is_scoped && !last.has_expired());
        if let Some(last) = &last
            && !is_doubted
            && last
                .refresh
                .lifetime
                .due(1.0, connection.context.schedule())
                > clock::now()
        {
            return Ok((last.clone(), None));
        }
        let _turn = connection.limits.turn(self.order.urgency).await;
        let namespace = self.order.namespace.as_deref().unwrap_or_default();
        match (
            connection
                .sign_in_for(namespace, &self.entitlement.signer)
                .await,
            last,
        ) {
            (Ok(new), _) => {
                self.update(|job| job.sign_in = Some(new.clone()));
                Ok((new, None))
            }
            (Err(failed), Some(last)) if !failed.discards_last => Ok((last, Some(failed.problem))),
            (Err(failed), _) => {
                self.update(|job| job.sign_in = None);
                Err(failed)
            }
        }
    }

    /// A new sign-in is a reason to try again before the rest is over.
    async fn next_shared_sign_in(&self, used: Option<Arc<SignedIn>>, problem: &Problem) {
        let Some(shared) = &self.identity.sign_in else {
            return pending().await;
        };
        shared.doubt_after(problem);
        shared.other_than(used.as_ref()).await;
    }

    /// `None` if the job has been replaced.
    fn update<T>(&self, change: impl FnOnce(&mut TokenJob) -> T) -> Option<T> {
        let mut jobs = self.jobs.0.lock();
        let job = jobs
            .get_mut(&self.key)
            .filter(|_| !self.replaced.is_cancelled());
        job.map(change)
    }

    fn announce(&self) {
        let context = &self.identity.connection.context;
        context.announce(Change::Secret(self.key.0.clone()));
    }
}
