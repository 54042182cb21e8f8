//! Runs the controller on the replica that holds the Lease.
//!
//! A Lease does not fence. It need not: every write is guarded by a resource version and made
//! only if it improves something, so two leaders for a moment cost a conflict at most.

use std::{convert::Infallible, sync::Arc, time::Duration};

use kube::Client;
use kube_lease_manager::{LeaseManager, LeaseManagerBuilder, LeaseManagerError};
use tokio::{
    sync::watch::Receiver,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::Worker;
use crate::{
    k8s::api,
    server::election::{POLL, Standing},
};

const DURATION_SECONDS: u64 = 15;
/// How long before its end the Lease is renewed.
const GRACE_SECONDS: u64 = 10;
const RETRY: Duration = Duration::from_secs(2);
/// The Lease library sets no deadlines, so its client needs this as a read timeout. That clock
/// also runs while a connection is idle, so it has to outlast the library's longest sleep.
pub const DEADLINE: Duration = Duration::from_secs(2 * DURATION_SECONDS);

/// Campaigns until `stop`, except while this replica is superseded. Either way it gives the Lease up.
pub async fn campaign(
    worker: Arc<Worker>,
    client: Client,
    standing: Receiver<Standing>,
    stop: CancellationToken,
) {
    let own = &worker.context.replica;
    let mut reported = false;
    stop.run_until_cancelled(worker.cache.synced()).await;
    let may_lead = || {
        comes_to(
            &standing,
            &[Standing::Vacant, Standing::Eligible, Standing::Needed],
        )
    };
    while stop.run_until_cancelled(may_lead()).await.is_some() {
        // Built afresh after any error, which also brings back a Lease that was deleted.
        let builder = LeaseManagerBuilder::new(client.clone(), &own.name)
            .with_namespace(&own.namespace)
            .with_identity(&own.pod)
            .with_duration(DURATION_SECONDS)
            .with_grace(GRACE_SECONDS);
        let ended = match builder.build().await {
            Ok(lease) => {
                let ended = tokio::select! {
                    ended = hold(&worker, &lease, &standing, &mut reported) => Some(ended),
                    () = stop.cancelled() => None,
                    () = comes_to(&standing, &[Standing::Superseded]) => {
                        info!("a replica with the current configuration is ready, so this one stands down");
                        None
                    }
                };
                worker.context.metrics.leader.set(0);
                let Some(ended) = ended else {
                    release(&lease).await;
                    continue;
                };
                ended
            }
            Err(error) => Err(error),
        };
        if let Err(error) = ended {
            if !std::mem::replace(&mut reported, true) {
                warn!(
                    "cannot use Lease {}/{}, and will keep trying: {}",
                    own.namespace,
                    own.name,
                    in_words(error)
                );
            }
            stop.run_until_cancelled(sleep(RETRY)).await;
        }
    }
}

fn in_words(error: LeaseManagerError) -> String {
    match error {
        LeaseManagerError::KubeError(error) => api::Error::from(error).to_string(),
        error => error.to_string(),
    }
}

/// Leads whenever the Lease is ours. Returns `Ok` when another replica has given it up.
async fn hold(
    worker: &Arc<Worker>,
    lease: &LeaseManager,
    standing: &Receiver<Standing>,
    reported: &mut bool,
) -> Result<(), LeaseManagerError> {
    let mut leads = false;
    loop {
        // In this task, so that a controller which dies takes the Lease's renewal with it.
        leads = tokio::select! {
            leads = lease.changed() => leads?,
            () = vacated(standing), if !leads => return Ok(()),
            never = lead(worker), if leads => match never {},
            never = super::standby::run(worker, standing), if !leads => match never {},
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
async fn vacated(standing: &Receiver<Standing>) {
    sleep(POLL).await;
    comes_to(standing, &[Standing::Vacant]).await;
}

async fn comes_to(standing: &Receiver<Standing>, wanted: &[Standing]) {
    standing
        .clone()
        .wait_for(|standing| wanted.contains(standing))
        .await
        .ok();
}

async fn lead(worker: &Arc<Worker>) -> Infallible {
    loop {
        tokio::select! {
            () = super::run(worker) => {}
            () = super::repair::run(worker), if worker.context.settings.repair_pods => {}
        }
        sleep(RETRY).await;
    }
}

async fn release(lease: &LeaseManager) {
    if !matches!(timeout(RETRY, lease.release()).await, Ok(Ok(()))) {
        warn!("could not release the Lease; it expires within {DURATION_SECONDS} s");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_logged_as_the_api_server_words_it() {
        let status = kube::core::Status::failure("leases is forbidden", "Forbidden");
        assert_eq!(
            in_words(kube::Error::Api(status.boxed()).into()),
            "leases is forbidden"
        );
    }
}
