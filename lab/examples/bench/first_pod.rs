//! From a new namespace, team or repository to its first pod being ready, with a distant Azure.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, runtime::wait::await_condition};
use lab::{
    Lab, Namespace, Setup,
    azure::{Endpoint, Fault, TOKEN_USER},
    docker_config, pod, unique,
};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::results::{
    Results, Series, count, {self},
};

const LATE: Duration = Duration::from_secs(2);
/// Added to each call to Entra and ACR, the kubelet's sign-in included.
const DISTANCE: Duration = Duration::from_millis(100);
const HAND_MADE: &str = "hand-made";
const SIDES: [&str; 5] = ["namespace", "team", "beforehand", "repository", "warm"];

/// In seconds from the start. pullkey's part ends with admission, and the kubelet's varies far more.
struct PodTimes {
    admitted: f64,
    ready: f64,
}

/// The repository of each team that is going to join, which the catalog has when pullkey starts.
pub fn repositories(teams: u32) -> impl Iterator<Item = String> {
    (0..teams).map(|index| format!("team-{index}/api"))
}

/// Each round has so many `pods` a side.
pub async fn run(
    lab: &Lab,
    setup: &Setup,
    rounds: u32,
    pods: u32,
    results: &mut Results,
) -> Result<()> {
    eprintln!("First pods");
    let registry = &setup.registry;
    let config = docker_config(&registry.host, TOKEN_USER, &registry.owner_password()?);
    let mut images = Vec::new();
    for name in repositories(rounds * pods) {
        images.push(lab.push(registry, &format!("{name}:1")).await?);
    }
    setup.tenant.fail(&Fault::Slow(DISTANCE));
    registry.fail_at(
        &[Endpoint::Exchange, Endpoint::Token, Endpoint::Login],
        &Fault::Slow(DISTANCE),
    );
    let mut random = fastrand::Rng::with_seed(1);
    // The kubelet looks at its containers once a second, so each pod starts at a random phase.
    let mut shift = || sleep(Duration::from_millis(random.u64(..1000)));
    let mut teams = images.iter().enumerate();
    for _ in results::rounds(rounds) {
        let (mut times, mut used) = (SIDES.map(|_| Vec::new()), Vec::new());
        for (index, known) in teams.by_ref().take(pods as usize) {
            shift().await;
            let start = Instant::now();
            let labelled = kept(setup.namespace().await?);
            times[0].push(run_pod(&labelled, &pod(&setup.image), start).await?);

            shift().await;
            let labels = json!({"pullkey/inject": "enabled", "team": format!("team-{index}")});
            let (before, start) = (effort(setup).await?, Instant::now());
            let team = kept(lab.namespace_named(&unique("team"), labels).await?);
            times[1].push(run_pod(&team, &pod(known), start).await?);
            add_effort("team", before, effort(setup).await?, results);

            shift().await;
            let start = Instant::now();
            let plain = kept(lab.namespace().await?);
            let writing = Instant::now();
            plain.create_pull_secret(HAND_MADE, &config).await?;
            let start = start + writing.elapsed();
            times[2].push(run_pod(&plain, &referring(known), start).await?);

            // Any earlier, and the leader would have found it in the catalog.
            let new = &lab
                .push(registry, &format!("team-{index}/api-new:1"))
                .await?;
            shift().await;
            let before = effort(setup).await?;
            times[3].push(run_pod(&team, &pod(new), Instant::now()).await?);
            add_effort("repository", before, effort(setup).await?, results);

            shift().await;
            times[4].push(run_pod(&plain, &referring(new), Instant::now()).await?);
            used.extend([labelled, team, plain]);
        }
        try_join_all(used.iter().map(empty)).await?;
        for (side, times) in SIDES.iter().zip(times) {
            let mean = |of: fn(&PodTimes) -> f64| Series(times.iter().map(of).collect()).mean();
            results.add(&format!("first_pod.{side}"), mean(|pod| pod.ready));
            results.add(
                &format!("first_pod.{side}.admitted"),
                mean(|pod| pod.admitted),
            );
        }
    }

    let (start, namespace) = (Instant::now(), lab.namespace().await?);
    let pod = namespace.create_pod(&referring(&setup.image)).await?;
    sleep(LATE).await;
    namespace.create_pull_secret(HAND_MADE, &config).await?;
    wait(&namespace, &pod).await?;
    results.add("first_pod.late", start.elapsed().as_secs_f64());
    Ok(())
}

/// Token calls and attempted writes so far, by both replicas.
async fn effort(setup: &Setup) -> Result<[f64; 2]> {
    let writes = setup
        .pullkey
        .metrics()
        .await?
        .sum("pullkey_secret_writes_total", &[]);
    Ok([count(setup.registry.calls(Endpoint::Token).len()), writes])
}

fn add_effort(side: &str, before: [f64; 2], after: [f64; 2], results: &mut Results) {
    results.add(&format!("first_pod.{side}.tokens"), after[0] - before[0]);
    results.add(&format!("first_pod.{side}.writes"), after[1] - before[1]);
}

fn referring(image: &str) -> Value {
    let mut pod = pod(image);
    pod["spec"]["imagePullSecrets"] = json!([{"name": HAND_MADE}]);
    pod
}

/// Deleting it would disturb the next pod.
fn kept(mut namespace: Namespace) -> Namespace {
    namespace.keep();
    namespace
}

/// Running pods slow the kubelet. With a grace period, a pod stays until the kubelet is done with it.
async fn empty(namespace: &Namespace) -> Result<()> {
    let delete = ["delete", "pods", "--all", "--grace-period=1"];
    namespace.kubectl(&delete).run().await.map(drop)
}

async fn run_pod(namespace: &Namespace, manifest: &Value, start: Instant) -> Result<PodTimes> {
    let pod = namespace.create_pod(manifest).await?;
    let admitted = start.elapsed().as_secs_f64();
    wait(namespace, &pod).await?;
    Ok(PodTimes {
        admitted,
        ready: start.elapsed().as_secs_f64(),
    })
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
