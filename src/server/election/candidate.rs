//! What a replica says of itself in the election.

use jiff::Timestamp;

use super::{Election, Standing};
use crate::{
    clock,
    rules::{
        election::{Candidate, IdentityFailure, MAX_FAILURES, Note, Stage},
        event::EventReason,
    },
    server::context::Context,
};

impl Election {
    /// How this replica's identities are faring. That also goes to the metrics and the events.
    pub(super) fn candidate(&self, stage: Stage, standing: &Standing) -> Candidate {
        let Context {
            settings,
            replica,
            metrics,
            events,
            ..
        } = &*self.context;
        let (mut failures, mut working, mut refused, mut since) = (vec![], vec![], vec![], vec![]);
        let identities = settings.registry_identities.iter();
        for identity in identities.filter(|identity| !identity.is_per_namespace()) {
            let health = self.broker.health(identity);
            working.extend(
                health
                    .works
                    .then(|| IdentityFailure::key(&identity.server, &identity.identity_name)),
            );
            since.extend(health.failing_since);
            metrics.identity_failing(
                identity,
                health
                    .problem
                    .iter()
                    .any(|problem| !problem.kind.is_outage()),
            );
            let Some(problem) = health.problem else {
                continue;
            };
            let failure = IdentityFailure::of(identity, &problem);
            if !failure.is_outage {
                let (cause, note) = ((identity.id, problem.gist()), failure.sentence());
                events.warn(EventReason::IdentityFailed.on(
                    &replica.namespace,
                    &replica.name,
                    cause,
                    note,
                ));
                refused.extend(identity.acr().map(|_| failure.clone()));
            }
            failures.push(failure);
        }
        failures.sort_by_key(|failure| failure.is_outage);
        failures.truncate(MAX_FAILURES);
        let identities = || settings.registry_identities.iter();
        let refresh_at = self.context.schedule().refresh_at;
        let has_refreshed = self.context.awaits_repeat(Timestamp::MIN)
            && !identities().any(|identity| self.broker.awaits_refresh(identity));
        let unread =
            identities().filter(|identity| has_refreshed && self.broker.lacks_catalog(identity));
        Candidate {
            stage,
            has_served: standing.has_served,
            older_one_worked_at: standing.older_one_worked_at,
            note: Note {
                pod: replica.pod.clone(),
                configuration: self.configuration,
                at: clock::now(),
                failures,
                working: Some(working),
                refreshed: has_refreshed.then_some(refresh_at),
                unread_catalogs: unread
                    .map(|identity| identity.server.clone())
                    .take(MAX_FAILURES)
                    .collect(),
            },
            refused,
            failing_since: since.into_iter().min(),
        }
    }
}
