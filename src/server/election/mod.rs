//! The one loop that owns the Lease. It gives this replica its role, and says when it is ready.

mod candidate;

use std::{sync::Arc, time::Duration};

use futures::future::pending;
use jiff::Timestamp;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use kube::{
    Api, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
};
use tokio::{
    sync::{SetOnce, watch},
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{cache::Cache, context::Context, tokens::Broker};
use crate::{
    clock,
    config::CONFIG_KEY,
    k8s::api,
    rules::{
        digest::Digest,
        election::{Ballot, Candidate, Joining, Refresh, Role, Roster, Stage},
        problem::LastComplaint,
        time::until,
    },
};

const POLL: Duration = Duration::from_secs(1);
/// A leader that has hung must not stall a rollout. Its Lease has expired by then.
const HANDOVER: Duration = Duration::from_secs(20);
/// Entra refuses a mistyped client id sooner than this, and an Entra that hangs must not stop a start.
const FIRST_SIGN_INS: Duration = Duration::from_secs(5);

pub struct Election {
    context: Arc<Context>,
    broker: Arc<Broker>,
    configuration: Digest,
    stage: watch::Sender<Stage>,
    /// Why this replica is not ready, unless it is.
    pub waiting_for: watch::Sender<Option<&'static str>>,
    stood_down: CancellationToken,
}

/// What the loop carries from one round to the next. A round that fails changes none of it.
#[derive(Default)]
struct Standing {
    /// The Lease's `renewTime`, and when this replica first saw it.
    last_renewal: Option<(Option<Timestamp>, Timestamp)>,
    holder: Option<String>,
    /// When this replica's turn ends, if it leads.
    leads_until: Option<Timestamp>,
    joining: Joining,
    older_one_worked_at: Option<Timestamp>,
    /// Since when it has been waiting for the handover and nothing else.
    awaits_handover_since: Option<Instant>,
    has_served: bool,
    complaint: LastComplaint,
}

impl Election {
    pub fn new(context: &Arc<Context>, broker: Arc<Broker>, configuration: Digest) -> Arc<Self> {
        Arc::new(Self {
            context: context.clone(),
            broker,
            configuration,
            stage: watch::Sender::new(Stage::Starting),
            waiting_for: watch::Sender::new(Some("the caches are filling")),
            stood_down: CancellationToken::new(),
        })
    }

    pub async fn ready(&self) {
        self.waiting_for
            .subscribe()
            .wait_for(Option::is_none)
            .await
            .ok();
    }

    /// Gives up the Lease and the note at once. The result says when that has been tried. The role
    /// is still kept current, since reviews go on while the replica drains.
    pub fn stand_down(&self) -> impl Future<Output = ()> + use<> {
        self.advance_to(Stage::Draining);
        self.stood_down.clone().cancelled_owned()
    }

    /// Never returns.
    pub async fn run(self: Arc<Self>, cache: Arc<Cache>, registered: Arc<SetOnce<()>>) {
        let start = async {
            _ = tokio::join!(
                cache.synced(),
                timeout(FIRST_SIGN_INS, self.broker.first_sign_ins())
            );
            self.advance_to(Stage::CanLead);
            registered.wait().await;
            self.advance_to(Stage::CanServe);
        };
        tokio::join!(start, self.rounds());
    }

    fn advance_to(&self, stage: Stage) {
        self.stage
            .send_modify(|reached| *reached = stage.max(*reached));
        if stage == Stage::Draining {
            self.waiting_for.send_replace(Some("shutting down"));
        }
    }

    async fn rounds(&self) {
        let (mut stages, mut standing) = (self.stage.subscribe(), Standing::default());
        loop {
            let stage = *stages.borrow_and_update();
            let (own, leads_until) = (self.candidate(stage, &standing), standing.leads_until);
            let turn_ends = async {
                match leads_until {
                    Some(end) => sleep(until(end, clock::now())).await,
                    None => pending().await,
                }
            };
            let result = tokio::select! {
                biased;
                () = turn_ends => {
                    warn!("the Lease could not be renewed in time, so this replica stops leading");
                    standing.leads_until = None;
                    self.assume(Role::ALONE);
                    continue;
                }
                result = self.round(own, &mut standing) => result,
            };
            match result {
                // Another replica was quicker, and the next round sees what it did.
                Err(error) if error.is_conflict() => {}
                result => {
                    self.report_lease(result.err(), &mut standing);
                    if stage == Stage::Draining {
                        self.stood_down.cancel();
                    }
                }
            }
            self.update_readiness(stage, &mut standing);
            timeout(POLL, stages.changed()).await.ok();
        }
    }

    /// Reads the Lease, and makes at most one patch.
    async fn round(&self, mut own: Candidate, standing: &mut Standing) -> api::Result<()> {
        let (leases, name) = (self.leases(), &self.context.replica.name);
        let lease = self.read_or_create().await?;
        let is_mixed = Roster::of(&lease, clock::now()).is_mixed(self.configuration);
        let current = if is_mixed {
            self.current().await?
        } else {
            None
        };
        own.note.at = clock::now();

        // A leader that is to give way stops before it lets go of the Lease.
        let ballot = self.count(&own, &lease, current, standing);
        if let Some(patch) = ballot.patch(lease.resource_version().as_deref()) {
            let lease =
                api::call(leases.patch(name, &PatchParams::default(), &Patch::Merge(patch)))
                    .await?;
            // A note that has arrived meanwhile cannot be ranked without the ConfigMap.
            if is_mixed || !Roster::of(&lease, own.note.at).is_mixed(self.configuration) {
                self.count(&own, &lease, current, standing);
            }
        }
        Ok(())
    }

    /// Takes the role that `lease` gives this replica.
    fn count<'a>(
        &self,
        own: &'a Candidate,
        lease: &Lease,
        current: Option<Digest>,
        standing: &mut Standing,
    ) -> Ballot<'a> {
        let roster = Roster::of(lease, own.note.at);
        if let Some(Refresh::At(time)) = roster.refresh {
            self.context.note_refresh(time);
        }
        standing
            .last_renewal
            .take_if(|(seen, _)| *seen != roster.renewed_at);
        let (_, renewal_seen_at) = *standing
            .last_renewal
            .get_or_insert((roster.renewed_at, own.note.at));
        let ballot = Ballot {
            own,
            roster,
            renewal_seen_at,
            current,
        };

        let (role, holder) = (ballot.role(), &ballot.roster.holder);
        if holder
            .as_ref()
            .is_some_and(|holder| *holder != own.note.pod)
            && *holder != standing.holder
        {
            info!("another replica now leads");
        }
        if let Some(failure) = ballot
            .held_back_by()
            .filter(|_| standing.joining != Joining::HeldBack)
        {
            warn!(
                "this replica stays unready while older ones still sign in: {}",
                failure.sentence()
            );
        }
        standing.holder.clone_from(holder);
        standing.leads_until = (role == Role::Leader).then(|| ballot.expires_at());
        standing.joining = ballot.joining();
        if ballot.older_one_works() {
            standing.older_one_worked_at = Some(own.note.at);
        }
        self.assume(role);

        for failure in ballot.failures_to_check() {
            let identities = self.context.settings.registry_identities.iter();
            identities
                .filter(|identity| failure.is_of(identity))
                .for_each(|identity| self.broker.sign_in_early(identity));
        }
        ballot
    }

    fn assume(&self, role: Role) {
        match (self.context.role(), role) {
            (before, _) if before == role => return,
            (_, Role::Leader) => info!("this replica now leads"),
            (Role::Leader, Role::Superseded) => {
                info!("a replica with the current configuration is ready, so this one stands down");
            }
            (Role::Leader, _) => info!("this replica no longer leads"),
            _ => {}
        }
        self.context
            .metrics
            .leader
            .set((role == Role::Leader).into());
        self.context.role.send_replace(role);
    }

    fn update_readiness(&self, stage: Stage, standing: &mut Standing) {
        let may_serve = stage == Stage::CanServe && standing.joining != Joining::HeldBack;
        let since = standing.awaits_handover_since.unwrap_or_else(Instant::now);
        standing.awaits_handover_since = may_serve.then_some(since);
        standing.has_served |=
            may_serve && (standing.joining == Joining::Joined || since.elapsed() >= HANDOVER);
        let waiting_for = match *self.stage.borrow() {
            Stage::Draining => return,
            _ if standing.has_served => None,
            Stage::Starting => Some("the caches are filling"),
            _ if standing.joining == Joining::HeldBack => {
                Some("an identity that older replicas sign in with does not work here")
            }
            Stage::CanLead => Some("the API server does not trust a certificate of ours yet"),
            Stage::CanServe => Some("a replica with an older configuration still leads"),
        };
        self.waiting_for.send_replace(waiting_for);
    }

    fn report_lease(&self, error: Option<api::Error>, standing: &mut Standing) {
        let own = &self.context.replica;
        let is_news = standing
            .complaint
            .is_news(error.as_ref().map(|error| format!("{:?}", error.code())));
        if let Some(error) = error.filter(|_| is_news) {
            warn!(
                "cannot use Lease {}/{}, and will keep trying: {error}",
                own.namespace, own.name
            );
        }
    }

    async fn read_or_create(&self) -> api::Result<Lease> {
        let (leases, name) = (self.leases(), &self.context.replica.name);
        if let Some(lease) = api::call(leases.get_opt(name)).await? {
            return Ok(lease);
        }
        let metadata = ObjectMeta {
            name: Some(name.clone()),
            ..ObjectMeta::default()
        };
        api::call(leases.create(
            &PostParams::default(),
            &Lease {
                metadata,
                spec: None,
            },
        ))
        .await
    }

    /// The configuration in the ConfigMap.
    async fn current(&self) -> api::Result<Option<Digest>> {
        let own = &self.context.replica;
        let maps = Api::<ConfigMap>::namespaced(self.context.client.clone(), &own.namespace);
        let map = api::call(maps.get_opt(&own.name)).await?;
        Ok(map.and_then(|map| Some(Digest::of([map.data?.get(CONFIG_KEY)?.as_str()]))))
    }

    fn leases(&self) -> Api<Lease> {
        Api::namespaced(self.context.client.clone(), &self.context.replica.namespace)
    }
}
