//! A thousand teams, each under its own prefix of a large catalog: a start, a renewal, and then pods.

use std::time::Duration;

use anyhow::{Result, ensure};
use lab::{
    Lab, Namespace,
    azure::{Call, Endpoint},
    eventually_within,
};
use serde_json::json;
use tokio::time::Instant;

use crate::{
    fleet::{
        PATIENCE, REPOSITORIES, Writes, {self},
    },
    many_pods, pods, process,
    results::{Results, count},
    revocations,
};

/// For each team, so many more belong to nobody.
const STRAYS: usize = 30;
const MINUTE: Duration = Duration::from_mins(1);

pub async fn run(size: u32, rounds: u32, results: &mut Results) -> Result<()> {
    eprintln!("Creating {size} teams");
    let lab = Lab::exclusive().await?;
    let mut setup = lab.prepare_default().await?;
    let (registry, labels) = (&setup.registry, setup.pullkey.opt_in_labels());
    fleet::for_each(size, async |name| {
        registry.list((0..REPOSITORIES).map(|index| format!("{name}/service-{index}")));
        registry.list((0..STRAYS).map(|index| format!("archive/{name}/service-{index}")));
        let mut labels = labels.clone();
        labels["team"] = name.clone().into();
        fleet::create(&lab, &name, &labels, &[]).await
    })
    .await?;

    // Long enough for the start to be over before the renewal.
    let period = Duration::from_millis(100 * u64::from(size)).max(Duration::from_secs(20));
    let (writes, start) = (Writes::watch(&lab, "acr-pull"), Instant::now());
    let entry = json!({"server": registry.host, "repositories": ["{labels.team}/*"]});
    setup
        .pullkey
        .install(json!({"registries": [entry], "renewEvery": format!("{}s", period.as_secs())}))
        .await?;
    writes.first(size).await?;
    fleet::for_each(size, async |name| {
        let namespace = Namespace::existing(&lab, &name);
        eventually_within(PATIENCE, "the Secret has every name", || async {
            ensure!(
                setup
                    .secret(&namespace)
                    .await?
                    .scope_for(&registry.host)
                    .len()
                    == REPOSITORIES
            );
            Ok(())
        })
        .await
    })
    .await?;
    let at_start = u32::try_from(writes.count())?;
    let started = writes.first(at_start).await?;
    results.add("teams.seconds", fleet::seconds(start, &started));
    results.add("teams.writes", at_start.into());

    eprintln!("Waiting for the renewal");
    let renewing = Instant::now();
    writes.first(at_start + 1).await?;
    let revoked = revocations::measure(&lab, &setup, size, period / 4).await?;
    results.add("teams.revocation", revoked.percentile(99));
    writes.first(at_start + size).await?;
    let times = |calls: Vec<Call>, range: std::ops::Range<Instant>| {
        let times = calls.into_iter().map(|call| Instant::from_std(call.at));
        times.filter(|at| range.contains(at)).collect::<Vec<_>>()
    };
    for (phase, range) in [
        ("start", start..renewing),
        ("renewal", renewing..Instant::now()),
    ] {
        for (name, endpoint) in [("tokens", Endpoint::Token), ("pages", Endpoint::Catalog)] {
            let busiest = fleet::busiest(&times(registry.calls(endpoint), range.clone()), MINUTE);
            results.add(&format!("teams.{phase}.{name}"), count(busiest));
        }
    }
    results.add("teams.count", size.into());
    results.add(
        "teams.names",
        f64::from(size) * count(REPOSITORIES + STRAYS),
    );
    results.add("teams.memory", process::peak_mib(&setup.pullkey).await?);

    // The usual period, since a renewal would disturb what is left.
    let upgrade = setup.pullkey.upgrade(json!({"renewEvery": null}));
    Box::pin(pods::peak_through(upgrade, &setup)).await?;
    Box::pin(many_pods::run(&lab, &setup, size, rounds, results)).await?;
    setup.pullkey.keep();
    Ok(())
}
