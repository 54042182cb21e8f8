//! Runs the controller on the replica that holds the Lease.
//!
//! A Lease does not fence. It need not: every write is guarded by a resource version and made
//! only if it improves something, so two leaders for a moment cost a conflict at most.

use std::{convert::Infallible, sync::Arc, time::Duration};

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client};
use kube_lease_manager::{LeaseManager, LeaseManagerBuilder, LeaseManagerError};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::Worker;
use crate::{k8s::api, server::context::Context};

const DURATION_SECONDS: u64 = 15;
/// How long before its end the Lease is renewed.
const GRACE_SECONDS: u64 = 10;
const RETRY: Duration = Duration::from_secs(2);
/// The Lease library sets no deadlines, so its client needs this as a read timeout. That clock
/// also runs while a connection is idle, so it has to outlast the library's longest sleep.
pub const DEADLINE: Duration = Duration::from_secs(2 * DURATION_SECONDS);

/// Campaigns until `stop`, then gives the Lease up.
pub async fn campaign(worker: Arc<Worker>, client: Client, stop: CancellationToken) {
    let own = &worker.context.replica;
    let mut reported = false;
    stop.run_until_cancelled(worker.cache.synced()).await;
    while !stop.is_cancelled() {
        // Built afresh after any error, which also brings back a Lease that was deleted.
        let builder = LeaseManagerBuilder::new(client.clone(), &own.name)
            .with_namespace(&own.namespace)
            .with_identity(&own.pod)
            .with_duration(DURATION_SECONDS)
            .with_grace(GRACE_SECONDS);
        let ended = match builder.build().await {
            Ok(lease) => {
                let ended = stop
                    .run_until_cancelled(hold(&worker, &lease, &mut reported))
                    .await;
                worker.context.metrics.leader.set(0);
                let Some(ended) = ended else {
                    return release(&lease).await;
                };
                ended
            }
            Err(error) => Err(error),
        };
        if let Err(error) = ended {
            if !std::mem::replace(&mut reported, true) {
                warn!(
                    "cannot use Lease {}/{}, and will keep trying: {error}",
                    own.namespace, own.name
                );
            }
            stop.run_until_cancelled(sleep(RETRY)).await;
        }
    }
}

/// Leads whenever the Lease is ours. Returns `Ok` when another replica has given it up.
async fn hold(
    worker: &Arc<Worker>,
    lease: &LeaseManager,
    reported: &mut bool,
) -> Result<(), LeaseManagerError> {
    let mut leads = false;
    loop {
        // In this task, so that a controller which dies takes the Lease's renewal with it.
        leads = tokio::select! {
            leads = lease.changed() => leads?,
            () = vacated(&worker.context), if !leads => return Ok(()),
            never = lead(worker), if leads => match never {},
        };
        *reported = false;
        info!(
            "{} replica now leads",
            if leads { "this" } else { "another" }
        );
        worker.context.metrics.leader.set(leads.into());
    }
}

/// The library sleeps until the expiry that it last read, and would not notice a release.
async fn vacated(context: &Context) {
    let own = &context.replica;
    let leases = Api::<Lease>::namespaced(context.client.clone(), &own.namespace);
    loop {
        sleep(RETRY).await;
        let lease = api::call(leases.get(&own.name)).await;
        if lease.is_ok_and(|lease| lease.spec.and_then(|spec| spec.holder_identity).is_none()) {
            return;
        }
    }
}

async fn lead(worker: &Arc<Worker>) -> Infallible {
    loop {
        super::run(worker).await;
        sleep(RETRY).await;
    }
}

async fn release(lease: &LeaseManager) {
    if !matches!(timeout(RETRY, lease.release()).await, Ok(Ok(()))) {
        warn!("could not release the Lease; it expires within {DURATION_SECONDS} s");
    }
}
