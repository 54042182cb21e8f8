//! What every part of the server shares.

use kube::{Api, Client};

use super::{events::Events, telemetry::Metrics};
use crate::{
    config::Settings,
    k8s::{api, watch::Watchable},
    rules::admission::exemption::Exemption,
};

pub struct Context {
    pub settings: Settings,
    pub replica: Replica,
    pub client: Client,
    pub metrics: Metrics,
    pub events: Events,
}

/// This process, and the names that the chart gives pullkey's own objects.
pub struct Replica {
    /// Of the Service, the account, the Lease and the webhook registration.
    pub name: String,
    pub namespace: String,
    pub pod: String,
}

impl Context {
    pub fn exemption_of(&self, namespace: &str) -> Option<Exemption> {
        Exemption::of_namespace(namespace, &self.replica.namespace)
    }

    /// For what the cache cannot serve. Boxed, so that a warm admission does not carry its state.
    pub async fn read_live<K: Watchable>(&self, api: Api<K>, name: &str) -> api::Result<Option<K>> {
        self.metrics.live_read::<K>();
        Box::pin(api::call(api.get_opt(name))).await
    }
}
