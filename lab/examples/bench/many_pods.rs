//! What a cluster full of pods costs the leader, which watches them, and `usage`, which lists them.

use std::{
    hint::black_box,
    time::{Duration, Instant},
};

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use lab::{Lab, Namespace, Setup, idle_pod, pullkey};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    fleet::{self, REPOSITORIES},
    pods,
    process::{self, Process},
    results::{self, Results},
};

const PODS_PER_TEAM: usize = 30;
/// The leader reads changes in batches, and has read the last one well within this time.
const LAST_BATCH: Duration = Duration::from_millis(250);
const KINDS: &str = "pods,deployments,statefulsets,daemonsets,jobs,cronjobs";

pub async fn run(
    lab: &Lab,
    setup: &Setup,
    teams: u32,
    rounds: u32,
    results: &mut Results,
) -> Result<()> {
    let leader = Process::of(&setup.pullkey.leader().await?)?;
    let without_pods = leader.resident_mib()?;
    for (name, numbers) in [
        ("tenth", 0..PODS_PER_TEAM / 10),
        ("all", PODS_PER_TEAM / 10..PODS_PER_TEAM),
    ] {
        eprintln!("Creating pods, up to {} for each team", numbers.end);
        fleet::for_each(teams, async |team| {
            let namespace = Namespace::existing(lab, &team);
            for number in numbers.clone() {
                let mut pod = idle_pod(&format!(
                    "{}/{team}/service-{}:1",
                    setup.registry.host,
                    number % REPOSITORIES
                ));
                pod["metadata"]["name"] = format!("pod-{number}").into();
                namespace.create("pods", &pod).await?;
            }
            Ok(())
        })
        .await?;
        process::until_quiet(&setup.pullkey).await?;
        results.add(
            &format!("teams.pods.memory.{name}"),
            leader.resident_mib()? - without_pods,
        );
    }
    results.add(
        "teams.pods",
        f64::from(teams) * results::count(PODS_PER_TEAM),
    );

    eprintln!("Changing their status, and listing them");
    let writes = async || {
        anyhow::Ok(
            setup
                .pullkey
                .metrics()
                .await?
                .sum("pullkey_secret_writes_total", &[]),
        )
    };
    let writes_before = writes().await?;
    for round in results::rounds(rounds) {
        change_statuses(lab, leader, teams, round, results).await?;
        for (name, program, args) in [
            (
                "kubectl",
                "kubectl",
                &["get", KINDS, "--all-namespaces", "--output=json"][..],
            ),
            ("pullkey", "pullkey", &["usage", "--output=json"]),
        ] {
            let (seconds, mib) = process::cost_of(program, args).await?;
            results.add(&format!("usage.seconds.{name}"), seconds);
            results.add(&format!("usage.memory.{name}"), mib);
        }
    }
    results.add("teams.status.writes", writes().await? - writes_before);

    eprintln!("Renewing every Secret, and restarting");
    pullkey(&["refresh", "--timeout=5m"]).run().await?;
    let (peak, _) = Box::pin(pods::peak_through(setup.pullkey.restart(), setup)).await?;
    results.add("teams.pods.peak", peak);
    Ok(())
}

/// Of one pod in each team. Both sides are in microseconds of CPU for a change.
async fn change_statuses(
    lab: &Lab,
    leader: Process,
    teams: u32,
    round: u32,
    results: &mut Results,
) -> Result<()> {
    let patch = &Patch::Merge(json!({"status": {"message": format!("round {round}")}}));
    let change = async |team: &str| {
        let pods = Namespace::existing(lab, team).api::<Pod>();
        pods.patch_status("pod-0", &PatchParams::default(), patch)
            .await
    };
    let event = json!({"type": "MODIFIED", "object": change(&fleet::name(0)).await?}).to_string();
    let before = leader.cpu_seconds()?;
    fleet::for_each(teams, async |team| Ok(change(&team).await.map(drop)?)).await?;
    sleep(LAST_BATCH).await;
    results.add(
        "teams.status.pullkey",
        (leader.cpu_seconds()? - before) * 1e6 / f64::from(teams),
    );

    let start = Instant::now();
    for _ in 0..teams {
        black_box(serde_json::from_str::<Value>(black_box(&event))?);
    }
    results.add(
        "teams.status.parse",
        start.elapsed().as_secs_f64() * 1e6 / f64::from(teams),
    );
    Ok(())
}
