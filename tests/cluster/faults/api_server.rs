//! The API server restarts, also beside large Secrets and idle connections.

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use kube::api::DeleteParams;
use lab::{Lab, Setup, Traffic};
use serde_json::json;

use super::{is_renewed, two_replicas};

/// One test, because each that needs the whole cluster adds all its time to the suite's.
#[tokio::test]
async fn a_restart_of_the_api_server_large_secrets_and_idle_connections_harm_nothing() -> Result<()>
{
    let lab = Lab::exclusive().await?;
    let (setup, traffic) = two_replicas(&lab).await?;
    a_restart_of_the_api_server_harms_nothing(&lab, &setup, &traffic).await?;
    idle_connections_and_large_secrets_harm_nothing(&lab, &setup, &traffic).await
}

async fn a_restart_of_the_api_server_harms_nothing(
    lab: &Lab,
    setup: &Setup,
    traffic: &Traffic,
) -> Result<()> {
    let restart = async {
        lab.restart_api_server().await?;
        is_renewed(setup, &traffic.namespace).await
    };
    let tally = traffic.during("API server restart", restart).await?;
    tally.nothing_broke()?;
    assert_eq!(tally.unpatched, 0);
    assert!(!tally.not_accepted.is_empty(), "it was never down");

    // The watches are back: no pod comes to make the webhook repair this.
    let secrets = traffic.namespace.api::<Secret>();
    let name = setup.pullkey.secret_name();
    secrets.delete(&name, &DeleteParams::default()).await?;
    setup.secret(&traffic.namespace).await?;
    // So are those of Kubernetes' own controllers.
    lab.namespace().await?.account("default").await?;
    Ok(())
}

async fn idle_connections_and_large_secrets_harm_nothing(
    lab: &Lab,
    setup: &Setup,
    traffic: &Traffic,
) -> Result<()> {
    let (pullkey, mut hoards) = (&setup.pullkey, Vec::new());
    let hoard = json!({"metadata": {"name": pullkey.secret_name()}, "stringData": {"a": "a".repeat(900_000)}});
    for _ in 0..100 {
        let namespace = lab.namespace().await?;
        assert_eq!(namespace.post("secrets", &hoard).await?.status, 201);
        hoards.push(namespace);
    }
    let restart = async {
        pullkey.restart().await?;
        is_renewed(setup, &traffic.namespace).await
    };
    traffic
        .during("A restart beside 100 foreign Secrets of 900 kB", restart)
        .await?
        .unharmed()?;

    let (replicas, mut idle) = (pullkey.replicas().await?, Vec::new());
    let flood = async {
        for replica in &replicas {
            for _ in 0..1100 {
                idle.push(replica.idle_connection().await?);
            }
            let shed = replica
                .metrics()
                .await?
                .count("pullkey_shed_connections_total", &[("port", "webhook")]);
            assert!(shed >= 1100 - 1024, "{shed}");
            let statuses = replica
                .pod
                .status
                .iter()
                .flat_map(|status| status.container_statuses.iter().flatten());
            assert_eq!(statuses.map(|status| status.restart_count).sum::<i32>(), 0);
        }
        lab.restart_api_server().await?;
        is_renewed(setup, &traffic.namespace).await
    };
    let tally = traffic
        .during(
            "1,100 idle connections to each replica, and the API server reconnects",
            flood,
        )
        .await?;
    tally.nothing_broke()?;
    assert_eq!(tally.unpatched, 0);
    Ok(())
}
