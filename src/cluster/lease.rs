//! Runs the controller on the replica that holds the Lease.
//!
//! A Lease does not fence. It need not: every write is guarded by a resource version and made
//! only if it improves something, so two leaders for a moment cost a conflict at most.

use std::{sync::Arc, time::Duration};

use kube::Client;
use kube_lease_manager::{LeaseManager, LeaseManagerBuilder, LeaseManagerError};
use tokio::time::{sleep, timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::{info, warn};

use super::{Cluster, controller};

const DURATION_SECONDS: u64 = 15;
/// How long before its end the Lease is renewed.
const GRACE_SECONDS: u64 = 10;
const RETRY: Duration = Duration::from_secs(2);
/// The Lease library sets no deadlines, so its client needs this as a read timeout.
pub const DEADLINE: Duration = Duration::from_secs(GRACE_SECONDS);

/// Campaigns until `stop`, then gives the Lease up.
pub async fn campaign(cluster: Arc<Cluster>, client: Client, stop: CancellationToken) {
    let own = &cluster.installation;
    let mut reported = false;
    while !stop.is_cancelled() {
        // Built afresh after any error, which also brings back a Lease that was deleted.
        let builder = LeaseManagerBuilder::new(client.clone(), &own.name)
            .with_namespace(&own.namespace)
            .with_identity(&own.replica)
            .with_duration(DURATION_SECONDS)
            .with_grace(GRACE_SECONDS);
        let error = match builder.build().await {
            Ok(lease) => {
                let ended = stop
                    .run_until_cancelled(hold(&cluster, &lease, &mut reported))
                    .await;
                cluster.metrics.leader.set(0);
                let Some(error) = ended else {
                    return release(&lease).await;
                };
                error
            }
            Err(error) => error,
        };
        if !std::mem::replace(&mut reported, true) {
            warn!(
                "cannot use Lease {}/{}, and will keep trying: {error}",
                own.namespace, own.name
            );
        }
        stop.run_until_cancelled(sleep(RETRY)).await;
    }
}

async fn hold(
    cluster: &Arc<Cluster>,
    lease: &LeaseManager,
    reported: &mut bool,
) -> LeaseManagerError {
    let mut _controller = None;
    loop {
        let leads = match lease.changed().await {
            Ok(leads) => leads,
            Err(error) => return error,
        };
        *reported = false;
        info!(
            "{}",
            if leads {
                "this replica now leads"
            } else {
                "another replica now leads"
            }
        );
        cluster.metrics.leader.set(leads.into());
        _controller = leads.then(|| AbortOnDropHandle::new(tokio::spawn(lead(cluster.clone()))));
    }
}

async fn lead(cluster: Arc<Cluster>) {
    loop {
        controller::run(cluster.clone()).await;
        sleep(RETRY).await;
    }
}

async fn release(lease: &LeaseManager) {
    if !matches!(timeout(RETRY, lease.release()).await, Ok(Ok(()))) {
        warn!("could not release the Lease; it expires within {DURATION_SECONDS} s");
    }
}
