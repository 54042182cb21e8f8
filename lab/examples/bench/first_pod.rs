//! From a new namespace to its first pod being ready.

use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, runtime::wait::await_condition};
use lab::{Lab, Namespace, Setup, azure::TOKEN_USER, docker_config, pod};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::results::{Results, Series};

const PODS_PER_ROUND: usize = 5;
const LATE: Duration = Duration::from_secs(2);
const HAND_MADE: &str = "hand-made";

pub async fn run(lab: &Lab, setup: &Setup, rounds: u32, results: &mut Results) -> Result<()> {
    eprintln!("New namespace to first pod ready");
    let config = docker_config(
        &setup.registry.host,
        TOKEN_USER,
        &setup.registry.owner_password()?,
    );
    let mut random = fastrand::Rng::with_seed(1);
    // The kubelet looks at its containers once a second, so each pod starts at a random phase.
    let mut shift = || sleep(Duration::from_millis(random.u64(..1000)));
    for _ in 0..rounds {
        let (mut ours, mut theirs) = (Series::default(), Series::default());
        for _ in 0..PODS_PER_ROUND {
            shift().await;
            let start = Instant::now();
            ready(setup.namespace().await?, &pod(&setup.image)).await?;
            ours.0.push(start.elapsed().as_secs_f64());

            shift().await;
            let start = Instant::now();
            let namespace = lab.namespace().await?;
            let before_secret = start.elapsed();
            namespace.create_pull_secret(HAND_MADE, &config).await?;
            let start = Instant::now();
            ready(namespace, &referring(&setup.image)).await?;
            theirs
                .0
                .push((before_secret + start.elapsed()).as_secs_f64());
        }
        results.add("first_pod.pullkey", ours.median());
        results.add("first_pod.beforehand", theirs.median());
    }

    let (start, namespace) = (Instant::now(), lab.namespace().await?);
    let pod = namespace.create_pod(&referring(&setup.image)).await?;
    sleep(LATE).await;
    namespace.create_pull_secret(HAND_MADE, &config).await?;
    wait(&namespace, &pod).await?;
    results.add("first_pod.late", start.elapsed().as_secs_f64());
    Ok(())
}

fn referring(image: &str) -> Value {
    let mut pod = pod(image);
    pod["spec"]["imagePullSecrets"] = json!([{"name": HAND_MADE}]);
    pod
}

async fn ready(mut namespace: Namespace, manifest: &Value) -> Result<()> {
    // Deleting it would disturb the next pod.
    namespace.keep();
    let pod = namespace.create_pod(manifest).await?;
    wait(&namespace, &pod).await
}

/// By a watch, since polling would round the time up.
async fn wait(namespace: &Namespace, pod: &Pod) -> Result<()> {
    let is_ready = |pod: Option<&Pod>| {
        let mut conditions = pod
            .and_then(|pod| pod.status.as_ref()?.conditions.as_ref())
            .into_iter()
            .flatten();
        conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
    };
    timeout(
        Duration::from_mins(2),
        await_condition(namespace.api(), &pod.name_any(), is_ready),
    )
    .await??;
    Ok(())
}
