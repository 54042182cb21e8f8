//! What every part of the server shares.

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::{Api, Client};
use tokio::{
    sync::{broadcast, watch},
    time::timeout,
};

use super::{events::Events, telemetry::Metrics};
use crate::{
    clock,
    config::{Grant, RegistryIdentity, Settings},
    k8s::{api, watch::Watchable},
    rules::{
        admission::exemption::Exemption, election::Role, secret::credential::Schedule, time::until,
    },
};

/// A controller that falls further behind than this looks at everything again.
const UNREAD_CHANGES: usize = 4096;

pub struct Context {
    pub settings: Settings,
    pub replica: Replica,
    pub client: Client,
    pub metrics: Metrics,
    pub events: Events,
    /// The election sets this.
    pub role: watch::Sender<Role>,
    /// The time of the last `pullkey refresh`, which the election reads on the Lease.
    refresh_at: watch::Sender<Timestamp>,
    changes: broadcast::Sender<Change>,
}

/// This process, and the names that the chart gives pullkey's own objects.
pub struct Replica {
    /// Of the Service, the account, the Lease and the webhook registration.
    pub name: String,
    pub namespace: String,
    pub pod: String,
}

/// What is looked after as one unit: a Secret, and the accounts beside it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SecretId {
    Namespace(Arc<str>),
    /// One of Argo CD's Secrets, by index.
    ArgoCd(usize),
}

/// Which Secrets may need something else than before.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Change {
    Secret(SecretId),
    /// Those with this grant, whose tokens are new.
    Grant(Arc<Grant>),
    /// Those with a grant of this identity, whose sign-in, password or catalog has changed.
    Identity(Arc<RegistryIdentity>),
    Everything,
}

impl Context {
    pub fn new(
        settings: Settings,
        replica: Replica,
        client: Client,
        events: Events,
    ) -> prometheus::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            settings,
            replica,
            client,
            metrics: Metrics::new()?,
            events,
            role: watch::Sender::new(Role::ALONE),
            refresh_at: watch::Sender::new(Timestamp::MIN),
            changes: broadcast::Sender::new(UNREAD_CHANGES),
        }))
    }

    pub fn role(&self) -> Role {
        *self.role.borrow()
    }

    pub fn schedule(&self) -> Schedule {
        Schedule {
            renew_every: self.settings.renew_every,
            refresh_at: *self.refresh_at.borrow(),
        }
    }

    pub fn note_refresh(&self, time: Timestamp) {
        if self
            .refresh_at
            .send_if_modified(|known| std::mem::replace(known, time) != time)
        {
            self.announce(Change::Everything);
        }
    }

    /// Whether a refresh is waiting for something that was last begun at that time.
    pub fn awaits_repeat(&self, begun_at: Timestamp) -> bool {
        self.schedule().awaits_repeat(begun_at, clock::now())
    }

    /// Returns once [`Self::awaits_repeat`] holds.
    pub async fn refresh_after(&self, begun_at: Timestamp) {
        let mut times = self.refresh_at.subscribe();
        while !self.awaits_repeat(begun_at) {
            let time = *times.borrow_and_update();
            let wait = if time > begun_at {
                until(time, clock::now())
            } else {
                Duration::MAX
            };
            timeout(wait, times.changed()).await.ok();
        }
    }

    pub fn announce(&self, change: Change) {
        // Nobody listens until the caches are full.
        self.changes.send(change).ok();
    }

    pub fn changes(&self) -> Changes {
        Changes(self.changes.subscribe())
    }

    pub fn exemption_of(&self, namespace: &str) -> Option<Exemption> {
        Exemption::of_namespace(namespace, &self.replica.namespace)
    }

    /// For what the cache cannot serve. Boxed, so that a warm admission does not carry its state.
    pub async fn read_live<K: Watchable>(&self, api: Api<K>, name: &str) -> api::Result<Option<K>> {
        self.metrics.live_read::<K>();
        Box::pin(api::call(api.get_opt(name))).await
    }
}

/// The changes that have been announced since it was made.
pub struct Changes(broadcast::Receiver<Change>);

impl Changes {
    /// Waits for one, and returns it together with any others that are waiting, each once.
    pub async fn next(&mut self) -> HashSet<Change> {
        let mut found = HashSet::from([self.0.recv().await.unwrap_or(Change::Everything)]);
        for _ in 0..self.0.len() {
            found.insert(self.0.try_recv().unwrap_or(Change::Everything));
        }
        if found.contains(&Change::Everything) {
            found.retain(|change| *change == Change::Everything);
        }
        found
    }
}
