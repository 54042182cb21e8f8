//! Makes a Secret serve the pod or account that is being reviewed, in the time that there is.
//!
//! Nothing is left over for later. Whatever a review does not achieve, the leader does once it sees
//! the namespace or the pod.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use super::SecretWriter;
use crate::{
    clock,
    config::Host,
    rules::{
        election::Role,
        secret::{
            entitlement::Fit,
            offer::Progress,
            plan::Writer,
            readiness::{
                Readiness, WriteProgress, {self},
            },
        },
    },
    server::{
        cache::Target,
        context::{Change, Changes},
    },
};

/// How much a review can afford to do about the Secret.
#[derive(Clone, Copy)]
pub enum WriteBudget {
    DryRun,
    /// Write by this time, with the credentials in hand.
    Write(Instant),
    /// The same, and wait for a credential that is on its way.
    WaitAndWrite(Instant),
}

/// Each a host and a repository.
type Images = [(String, String)];

impl SecretWriter {
    /// A Secret that serves these `images` already costs no call.
    pub async fn prepare_for_review(
        self: &Arc<Self>,
        target: &Target,
        images: &Images,
        budget: WriteBudget,
    ) -> Readiness {
        let Some(uncovered) = shortcomings(target, images) else {
            return Readiness::Usable;
        };
        let (deadline, wait_until) = match budget {
            WriteBudget::DryRun => return self.readiness(target, &[], WriteProgress::Assumed),
            WriteBudget::Write(deadline) => (deadline, None),
            // The rest of the time is kept for writing the entries that there are.
            WriteBudget::WaitAndWrite(deadline) => {
                let time_left = deadline.saturating_duration_since(Instant::now());
                (deadline, Some(deadline - time_left / 2))
            }
        };
        let state = self.states.get_or_create(&target.id);
        let _asked = state.memory.lock().ask(uncovered, clock::now());
        timeout_at(deadline, Box::pin(self.provide(target, images, wait_until)))
            .await
            .ok();
        match shortcomings(target, images) {
            None => Readiness::Usable,
            Some(uncovered) => self.readiness(target, &uncovered, WriteProgress::Underway),
        }
    }

    /// Makes passes until the Secret serves `images`, or nothing more is expected by `wait_until`.
    async fn provide(
        self: &Arc<Self>,
        target: &Target,
        images: &Images,
        wait_until: Option<Instant>,
    ) -> Option<()> {
        let writer = wait_until.map_or(Writer::AccountReview, |_| Writer::PodReview);
        let mut changes = self.context.changes();
        loop {
            // The pass outlives the request that started it, since other reviews may be waiting for it.
            let (this, id) = (self.clone(), target.id.clone());
            let has_worked = tokio::spawn(async move { this.pass(&id, writer).await })
                .await
                .ok()?;
            shortcomings(target, images)?;
            let wait_until = wait_until.filter(|_| has_worked && self.expects_more(target))?;
            timeout_at(wait_until, next_change_for(target, &mut changes))
                .await
                .ok()?;
        }
    }

    /// Whether a token is moments away, or the leader is about to replace a revoked entry.
    fn expects_more(&self, target: &Target) -> bool {
        let view = self.view(target.clone(), Writer::PodReview);
        let plan = view.plan();
        let is_coming =
            view.input
                .registries
                .iter()
                .zip(&plan.registries)
                .any(|(registry, plan)| {
                    let entry = view.input.entry_for(registry);
                    registry.offer.progress != Progress::Resting
                        && (plan.need.is_some()
                            || entry.is_some_and(|entry| entry.fit == Fit::Revoked))
                });
        (is_coming || plan.writes)
            && view.failure.is_none()
            && self.context.role() != Role::Superseded
    }

    fn readiness(
        &self,
        target: &Target,
        uncovered: &[(Host, String)],
        write: WriteProgress,
    ) -> Readiness {
        let view = self.view(target.clone(), Writer::PodReview);
        let write = view.failure.as_deref().map_or(write, WriteProgress::Failed);
        Readiness::of(&view.input, uncovered, write)
    }
}

/// `None` if the Secret serves `images`. Otherwise the names that it lacks, which may be none.
fn shortcomings(target: &Target, images: &Images) -> Option<Vec<(Host, String)>> {
    let observed = target.observed();
    let uncovered = readiness::uncovered(&target.grants, observed.as_deref(), images);
    let is_ready = readiness::is_ready(&target.grants, observed.as_deref(), clock::now());
    (!is_ready || !uncovered.is_empty()).then_some(uncovered)
}

async fn next_change_for(target: &Target, changes: &mut Changes) {
    let concerns_it = |change: &Change| !matches!(change, Change::Secret(id) if *id != target.id);
    while !changes.next().await.iter().any(concerns_it) {}
}
