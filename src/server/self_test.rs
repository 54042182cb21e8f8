//! Shows that the API server really reaches the webhook.
//!
//! With `failurePolicy: Ignore`, a firewall or a bad certificate is otherwise silent. A dry-run
//! patch of pullkey's own account must come back with the webhook's warning.

use std::{sync::Arc, time::Duration};

use axum::http::header::WARNING;
use kube::core::Request;
use tokio::time::sleep;
use tracing::{info, warn};

use super::cache::Cluster;
use crate::{
    k8s::{accounts, api},
    rules::{account::Intent, admission::SELF_TEST_WARNING},
};

const INTERVAL: Duration = Duration::from_mins(1);
const RETRY: Duration = Duration::from_secs(3);
/// A new replica's Service takes a moment to gain endpoints, so one miss means little.
const MISSES_TO_REPORT: u32 = 5;

pub async fn run(cluster: Arc<Cluster>) {
    let mut misses = 0_u32;
    loop {
        let result = attempt(&cluster).await;
        cluster.metrics.self_test.set(result.is_ok().into());
        match result {
            Ok(()) if std::mem::take(&mut misses) >= MISSES_TO_REPORT => {
                info!("the self-test passes again");
            }
            Ok(()) => {}
            Err(why) => {
                misses = misses.saturating_add(1);
                if misses == MISSES_TO_REPORT {
                    warn!("the self-test fails, so pods may be going unpatched: {why}");
                }
            }
        }
        sleep(if misses == 0 {
            INTERVAL
        } else {
            INTERVAL.min(RETRY * misses)
        })
        .await;
    }
}

async fn attempt(cluster: &Cluster) -> Result<(), String> {
    let own = &cluster.replica;
    let (params, patch) = accounts::empty_patch(Intent::SelfTest, &cluster.settings.secret_name);
    let request = Request::new(cluster.account_api(&own.namespace).resource_url())
        .patch(&own.name, &params, &patch)
        .map_err(|error| error.to_string())?;
    // The typed client drops the headers in which warnings travel.
    let response = api::call(cluster.client.send(request.map(Into::into))).await;
    let response = response.map_err(|error| error.to_string())?;
    let mut warnings = response
        .headers()
        .get_all(WARNING)
        .iter()
        .flat_map(|value| value.to_str());
    if warnings.any(|warning| warning.contains(SELF_TEST_WARNING)) {
        Ok(())
    } else if response.status().is_success() {
        Err("the API server did not reach the webhook. Check firewalls and NetworkPolicies between \
             them, the Service's endpoints, and the registration's caBundle"
            .into())
    } else {
        Err(format!(
            "a dry-run patch of account {}/{} got {}",
            own.namespace,
            own.name,
            response.status()
        ))
    }
}
