//! Posts this replica's note on the Lease, and reads the others'.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use super::{context::Context, tokens::Broker};
use crate::{
    config::CONFIG_KEY,
    k8s::api,
    rules::{
        digest::Digest,
        election,
        election::{IdentityFailure, MAX_FAILURES, Note, Roster},
        event::EventReason,
    },
};

pub const POLL: Duration = Duration::from_secs(1);
/// A leader that has hung must not stall a rollout. Its Lease has expired by then.
const HANDOVER: Duration = Duration::from_secs(20);

/// What the last look at the Lease showed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// There has been none yet.
    Unknown,
    /// A replica with the current configuration is there, and this one has another.
    Superseded,
    /// The Lease has been given up.
    Vacant,
    /// Eligible, and the leader says that one of its identities does not work.
    Needed,
    Eligible,
}

pub struct Presence {
    context: Arc<Context>,
    broker: Arc<Broker>,
    configuration: Digest,
    pub standing: watch::Sender<Standing>,
    can_serve: CancellationToken,
    /// Set once this replica's note is up and no superseded one leads, or the Lease is of no use.
    settled: CancellationToken,
    /// The Lease's `renewTime`, and when this replica first saw it.
    last_renewal: Mutex<(Option<Timestamp>, Instant)>,
}

impl Presence {
    pub fn new(context: &Arc<Context>, broker: Arc<Broker>, configuration: Digest) -> Arc<Self> {
        Arc::new(Self {
            context: context.clone(),
            broker,
            configuration,
            standing: watch::Sender::new(Standing::Unknown),
            can_serve: CancellationToken::new(),
            settled: CancellationToken::new(),
            last_renewal: Mutex::new((None, Instant::now())),
        })
    }

    /// Says that this replica can serve, and waits until no older one can undo what it grants.
    pub async fn enter(&self) {
        self.can_serve.cancel();
        timeout(HANDOVER, self.settled.cancelled()).await.ok();
    }

    /// Runs until `stop`, and then takes the note away.
    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        let rounds = async {
            loop {
                let can_serve = self.can_serve.is_cancelled();
                let failures = self.report_failures();
                let (standing, is_settled) = self
                    .look(can_serve.then_some(failures))
                    .await
                    .unwrap_or_else(|error| {
                        // The campaign says what is wrong with the Lease.
                        debug!("cannot post this replica's note: {error}");
                        (Standing::Eligible, true)
                    });
                self.standing.send_replace(standing);
                if can_serve && is_settled {
                    self.settled.cancel();
                }
                tokio::select! {
                    () = sleep(POLL) => {}
                    () = self.can_serve.cancelled(), if !can_serve => {}
                }
            }
        };
        stop.run_until_cancelled(rounds).await;
        self.patch(election::withdrawal(&self.context.replica.pod))
            .await
            .ok();
    }

    fn report_failures(&self) -> Vec<IdentityFailure> {
        let Context {
            settings,
            replica,
            metrics,
            events,
            ..
        } = &*self.context;
        let mut failures = Vec::new();
        for login in settings
            .registry_identities
            .iter()
            .filter(|login| !login.is_per_namespace())
        {
            let problem = self.broker.failure(login);
            let failure = problem
                .as_ref()
                .map(|problem| IdentityFailure::of(login, problem));
            let lasting = failure.as_ref().filter(|failure| !failure.is_outage);
            metrics.identity_failing(login, lasting.is_some());
            if let Some(failure) = lasting {
                events.warn(EventReason::IdentityFailed.on(
                    &replica.namespace,
                    &replica.name,
                    (login.id, problem.map(|problem| problem.gist())),
                    failure.sentence(),
                ));
            }
            failures.extend(failure);
        }
        failures.sort_by_key(|failure| failure.is_outage);
        failures.truncate(MAX_FAILURES);
        failures
    }

    /// Posts a note if given its `failures`. Also says whether the handover, if any, is over.
    async fn look(&self, failures: Option<Vec<IdentityFailure>>) -> api::Result<(Standing, bool)> {
        let (own, configuration, at) =
            (&self.context.replica, self.configuration, Timestamp::now());
        let mut lease = api::call(self.leases().get(&own.name)).await?;
        if self.is_abandoned(&lease) {
            warn!(
                "the Lease's holder has stopped renewing it, but its dates lie in the future, so it is cleared"
            );
            lease = self.patch(election::clearance(&lease)).await?;
        }
        let mut roster = Roster::of(&lease, at);
        let note = failures.map(|failures| Note {
            pod: own.pod.clone(),
            configuration,
            at,
            failures,
        });
        if let Some(patch) = note.and_then(|note| roster.posting(&note)) {
            roster = Roster::of(&self.patch(patch).await?, at);
        }
        let current = if roster.is_mixed(configuration) {
            self.current().await?
        } else {
            None
        };
        let standing = match &roster.holder {
            _ if roster.supersedes(configuration, current) => Standing::Superseded,
            None => Standing::Vacant,
            Some(_) if roster.leader_is_failing() => Standing::Needed,
            Some(_) => Standing::Eligible,
        };
        Ok((standing, !roster.awaits_handover(current)))
    }

    /// By this replica's own clock. The Lease library believes the holder's.
    fn is_abandoned(&self, lease: &Lease) -> bool {
        let renewed_at = lease
            .spec
            .as_ref()
            .and_then(|spec| Some(spec.renew_time.as_ref()?.0));
        let mut seen = self.last_renewal.lock();
        if seen.0 != renewed_at {
            *seen = (renewed_at, Instant::now());
        }
        renewed_at > Some(Timestamp::now()) && seen.1.elapsed() > HANDOVER
    }

    /// That of the ConfigMap, which Helm changes before it rolls the pods.
    async fn current(&self) -> api::Result<Option<Digest>> {
        let own = &self.context.replica;
        let maps = Api::<ConfigMap>::namespaced(self.context.client.clone(), &own.namespace);
        let map = api::call(maps.get_opt(&own.name)).await?;
        Ok(map.and_then(|map| Some(Digest::of([map.data?.get(CONFIG_KEY)?.as_str()]))))
    }

    async fn patch(&self, patch: Value) -> api::Result<Lease> {
        let (name, params) = (&self.context.replica.name, PatchParams::default());
        api::call(self.leases().patch(name, &params, &Patch::Merge(patch))).await
    }

    fn leases(&self) -> Api<Lease> {
        Api::namespaced(self.context.client.clone(), &self.context.replica.namespace)
    }
}
