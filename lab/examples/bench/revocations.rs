//! How soon a changed label takes a token away, while a renewal runs and one tenant is busy.

use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, future::try_join_all, stream::FuturesUnordered};
use k8s_openapi::api::core::v1::Secret;
use kube::runtime::wait::await_condition;
use lab::{Lab, Namespace, PullSecret, Setup, idle_pod, unique};
use serde_json::json;
use tokio::time::{Instant, interval, sleep, timeout};

use crate::{
    fleet::{self, PATIENCE},
    results::Series,
};

const BUSY_TENANTS_PAUSE: Duration = Duration::from_millis(50);

/// Moves a tenth of the teams to another prefix and back, evenly over `window`. Returns the seconds
/// that each took to lose its token.
pub async fn measure(lab: &Lab, setup: &Setup, teams: u32, window: Duration) -> Result<Series> {
    let (host, moved) = (&setup.registry.host, teams / 10);
    let revoke = async |index: u32| {
        sleep(window * index / moved).await;
        let name = fleet::name(teams - 1 - index);
        let (namespace, repository) =
            (Namespace::existing(lab, &name), format!("{name}/service-0"));
        let is_gone = |secret: Option<&Secret>| {
            let parsed = secret.cloned().map(PullSecret::parse);
            parsed.is_none_or(|secret| secret.is_ok_and(|secret| !secret.covers(host, &repository)))
        };
        let start = Instant::now();
        namespace
            .label(json!({"team": format!("moved-{index}")}))
            .await?;
        timeout(
            PATIENCE,
            await_condition(namespace.api(), "acr-pull", is_gone),
        )
        .await??;
        let seconds = start.elapsed().as_secs_f64();
        namespace.label(json!({"team": name})).await?;
        anyhow::Ok(seconds)
    };
    tokio::select! {
        times = try_join_all((0..moved).map(revoke)) => times.map(Series),
        stopped = make_pods_with_new_names(lab, host) => stopped,
    }
}

/// Ends only with an error.
async fn make_pods_with_new_names<T>(lab: &Lab, host: &str) -> Result<T> {
    let (tenant, mut ticks) = (
        Namespace::existing(lab, &fleet::name(0)),
        interval(BUSY_TENANTS_PAUSE),
    );
    let mut pending = FuturesUnordered::new();
    loop {
        tokio::select! {
            _ = ticks.tick() => pending.push(async {
                let image = format!("{host}/{}/{}:1", tenant.name, unique("new"));
                tenant.create_pod(&idle_pod(&image)).await
            }),
            Some(created) = pending.next() => drop(created?),
        }
    }
}
