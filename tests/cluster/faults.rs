//! The fault suite: pods are created throughout each fault, and each prints its row of the table
//! in `lab/README.md`.

mod api_server;
mod azure;
mod replicas;
mod rivals;

use std::{slice::from_ref, time::Duration};

use anyhow::Result;
use lab::{Lab, Namespace, Setup, Traffic};
use serde_json::json;

const TOKEN_LIFE: Duration = Duration::from_mins(2);
const RENEW_EVERY: Duration = Duration::from_secs(5);

/// Two replicas that renew often.
async fn two_replicas(lab: &Lab) -> Result<(Setup, Traffic)> {
    let setup = lab.prepare().await?;
    setup.registry.set_token_lifetime(TOKEN_LIFE);
    let values = json!({"replicaCount": 2, "renewEvery": format!("{RENEW_EVERY:?}")});
    setup.pullkey.install(values).await?;
    let traffic = setup.pullkey.traffic(from_ref(&setup.registry)).await?;
    Ok((setup, traffic))
}

async fn is_renewed(setup: &Setup, namespace: &Namespace) -> Result<()> {
    let old = setup.secret(namespace).await?;
    setup.renewal(namespace, &old).await?;
    Ok(())
}
