//! Azure fails, for every replica or for the leader alone.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use lab::{
    Lab, PullSecret,
    azure::{Call, Endpoint, Fault, Role, Tenant},
    until,
};
use serde_json::json;
use tokio::time::sleep;

use super::{TOKEN_LIFE, two_replicas};

/// Each fault, at Entra and at ACR, strikes a tenant of its own. All eight share one Secret.
#[tokio::test]
#[ignore = "waits out an outage of 80 s: ./dev test --slow"]
async fn azure_failing_for_two_thirds_of_a_tokens_life_harms_nothing() -> Result<()> {
    let lab = Lab::join().await?;
    let pullkey = lab.installation().await?;
    let outage = TOKEN_LIFE * 2 / 3;
    let faults = [
        Fault::Throttled(outage),
        Fault::Unavailable,
        Fault::Html(200),
        Fault::Hang,
    ];
    let tenants = [(); 8].map(|()| lab.azure.tenant());
    let registries = tenants.each_ref().map(Tenant::registry);
    let (mut identities, mut entries) = (json!({}), Vec::new());
    for (tenant, registry) in tenants.iter().zip(&registries) {
        let identity = tenant.managed_identity();
        registry.grant(&identity, Role::AcrPull);
        registry.set_token_lifetime(TOKEN_LIFE);
        identities[&registry.name] = pullkey.workload_identity(&identity);
        entries.push(json!({"server": registry.host, "identity": registry.name}));
    }
    let values = json!({
        "replicaCount": 2,
        "renewEvery": format!("{:?}", TOKEN_LIFE / 6),
        "identities": identities,
        "registries": entries,
    });
    pullkey.install(values).await?;
    let traffic = pullkey.traffic(&registries).await?;
    let namespace = &traffic.namespace;

    let azure = async {
        for (index, fault) in faults.iter().enumerate() {
            tenants[index].fail(fault);
            registries[index + faults.len()].fail(fault);
        }
        // The length of the outage is the point, so this waits on the clock.
        sleep(outage).await;
        let (stale, end) = (
            namespace.pull_secret(&pullkey.secret_name()).await,
            Instant::now(),
        );
        for (tenant, registry) in tenants.iter().zip(&registries) {
            tenant.recover();
            registry.recover();
        }
        anyhow::Ok((stale?, end))
    };
    let restart = async {
        sleep(outage / 3).await;
        pullkey.restart().await
    };
    let fault = async {
        let ((stale, end), ()) = tokio::try_join!(azure, restart)?;
        let restarted = pullkey.replicas().await?;
        let is_restarted = |call: &Call| restarted.iter().any(|replica| replica.ip == call.peer);
        let at_entra = tenants[..4].iter().map(Tenant::calls);
        let at_acr = registries[4..].iter();
        for calls in at_entra.chain(at_acr.map(|acr| acr.calls(Endpoint::Exchange))) {
            let met_it = calls.iter().any(|call| call.at < end && is_restarted(call));
            ensure!(met_it, "no restarted replica met this fault");
        }
        for registry in &registries {
            pullkey.renewal(namespace, &registry.host, &stale).await?;
        }
        Ok(())
    };
    let name = "Entra and ACR answer 429, 503, HTML or nothing, with a restart";
    traffic.during(name, fault).await?.unharmed()
}

#[tokio::test]
async fn a_leader_that_alone_cannot_reach_azure_harms_nothing() -> Result<()> {
    let lab = Lab::join().await?;
    let (setup, traffic) = two_replicas(&lab).await?;
    let (namespace, leader) = (&traffic.namespace, setup.pullkey.leader().await?);
    let life = Duration::from_secs(32);

    setup.registry.set_token_lifetime(life);
    let is_short = |secret: &PullSecret| {
        secret
            .expires_at()
            .is_ok_and(|at| at <= Timestamp::now() + life)
    };
    let shorter = async {
        until(
            "a shorter token is written",
            || setup.secret(namespace),
            is_short,
        )
        .await
        .map(drop)
    };
    traffic
        .during("A token that expires before the last one", shorter)
        .await?
        .unharmed()?;

    let outage = async {
        setup.registry.fail(&Fault::HangFor(leader.ip));
        let by_standby = || async {
            let replicas = setup.pullkey.replicas().await?;
            let other = replicas
                .iter()
                .find(|replica| replica.name != leader.name)
                .unwrap();
            let labels = [("writer", "standby"), ("result", "ok")];
            Ok(other
                .metrics()
                .await?
                .count("pullkey_secret_writes_total", &labels))
        };
        for count in 1..=2 {
            until("the other replica renews", by_standby, |&writes| {
                writes >= count
            })
            .await?;
        }
        assert_eq!(setup.pullkey.leader().await?.name, leader.name);
        Ok(())
    };
    traffic
        .during("The leader alone cannot reach Azure", outage)
        .await?
        .unharmed()
}
