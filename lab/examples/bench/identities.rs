//! A start with thousands of namespaces that each have an identity of their own.

use std::time::Duration;

use anyhow::{Result, ensure};
use lab::{
    Lab,
    azure::{Endpoint, Role},
};
use serde_json::json;
use tokio::time::Instant;

use crate::{
    fleet::{
        Writes, {self},
    },
    process,
    results::{Results, count},
};

pub async fn run(size: u32, results: &mut Results) -> Result<()> {
    eprintln!("Creating {size} namespaces with an identity each");
    let lab = Lab::exclusive().await?;
    let mut setup = lab.prepare_default().await?;
    fleet::for_each(size, async |name| {
        let identity = setup.tenant.managed_identity();
        setup.registry.grant(&identity, Role::AcrPull);
        lab.federate(&identity, &name, "acr-pull");
        let account = json!({"name": "acr-pull", "annotations": {"azure.workload.identity/client-id": identity.client_id}});
        fleet::create(&lab, &name, &setup.pullkey.opt_in_labels(), &[account]).await
    })
    .await?;

    eprintln!("Installing");
    let (writes, start) = (Writes::watch(&lab, "acr-pull"), Instant::now());
    // A scoped token takes two calls to the registry, which is the most that any does.
    let values = json!({
        "registries": [{"server": setup.registry.host, "repositories": ["shop/api"]}],
        "identities": {"default": {"type": "namespace", "tenantId": setup.tenant.id}},
    });
    setup.pullkey.install(values).await?;
    results.add(
        "identities.seconds",
        fleet::seconds(start, &writes.first(size).await?),
    );

    let calls = [Endpoint::Exchange, Endpoint::Token]
        .map(|endpoint| setup.registry.calls(endpoint))
        .concat();
    let mut per_minute = 0;
    for replica in setup.pullkey.replicas().await? {
        let own = calls.iter().filter(|call| call.peer == replica.ip);
        let mut times: Vec<_> = own.map(|call| Instant::from_std(call.at)).collect();
        times.sort();
        per_minute = per_minute.max(fleet::busiest(&times, Duration::from_mins(1)));
    }
    ensure!(per_minute > 0, "no call came from a replica's address");
    let concurrency = fleet::azure_calls(&setup)
        .iter()
        .map(|call| call.concurrent)
        .max();
    results.add("identities.namespaces", size.into());
    results.add("identities.per_minute", count(per_minute));
    results.add(
        "identities.concurrency",
        count(concurrency.unwrap_or_default()),
    );
    results.add(
        "identities.memory",
        process::peak_mib(&setup.pullkey).await?,
    );
    setup.pullkey.keep();
    Ok(())
}
