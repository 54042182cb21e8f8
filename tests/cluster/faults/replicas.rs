//! Replicas are replaced, killed or all gone.

use std::slice::from_ref;

use anyhow::Result;
use k8s_openapi::api::coordination::v1::Lease;
use lab::{
    Lab, Namespace, Replica, Setup,
    azure::{Mode, Role},
    idle_pod, pull_secrets, until,
};
use serde_json::json;

use super::{RENEW_EVERY, is_renewed, two_replicas};
use crate::check::assert_says;

#[tokio::test]
async fn an_upgrade_with_a_changed_configuration_and_its_rollback_harm_nothing() -> Result<()> {
    let lab = Lab::join().await?;
    let (setup, traffic) = two_replicas(&lab).await?;
    let (pullkey, host) = (&setup.pullkey, &setup.registry.host);
    let (successor, added) = (setup.tenant.managed_identity(), setup.tenant.registry());
    setup.registry.grant(&successor, Role::AcrPull);
    added.grant(&successor, Role::AcrPull);
    let comes_to = async |client_id: &String, hosts| {
        let secret = || setup.secret(&traffic.namespace);
        until("the Secret follows the configuration", secret, |secret| {
            secret.client_id(host).as_ref() == Some(client_id) && secret.hosts().len() == hosts
        })
        .await
        .map(drop)
    };

    let upgrade = async {
        let values = json!({
            "identities": {"default": pullkey.workload_identity(&successor)},
            "registries": [{"server": host, "repositories": ["shop/api"]}, {"server": added.host}],
        });
        pullkey.upgrade(values).await?;
        comes_to(&successor.client_id, 2).await
    };
    let tally = traffic.during("Rolling upgrade", upgrade).await?;
    tally.unharmed()?;

    let rollback = async {
        let rollback = pullkey.helm(&["rollback", &pullkey.name, "--wait"]);
        rollback.run().await?;
        pullkey.settled().await?;
        comes_to(&setup.identity.client_id, 1).await
    };
    traffic.during("Rollback", rollback).await?.unharmed()
}

/// How many times the replica has written the Secret, and has asked for a token.
async fn writes_and_tokens(replica: &Replica) -> Result<(u64, u64)> {
    let metrics = replica.metrics().await?;
    let count = |name| metrics.count(name, &[]);
    Ok((
        count("pullkey_secret_writes_total"),
        count("pullkey_token_requests_total"),
    ))
}

async fn writes_once_a_renewal(setup: &Setup, namespace: &Namespace) -> Result<()> {
    // The first token may have been the other replica's.
    is_renewed(setup, namespace).await?;
    let leader = setup.pullkey.leader().await?;
    let mut replicas = setup.pullkey.replicas().await?;
    replicas.retain(|replica| replica.name != leader.name);
    let count =
        || async { tokio::try_join!(writes_and_tokens(&leader), writes_and_tokens(&replicas[0])) };

    let ((writes_before, tokens_before), (others_before, _)) = count().await?;
    let mut secret = setup.secret(namespace).await?;
    for _ in 0..3 {
        let next = setup.renewal(namespace, &secret).await?;
        assert!(next.expires_at()? >= secret.expires_at()? + RENEW_EVERY);
        secret = next;
    }
    let ((writes, tokens), (others, _)) = count().await?;
    assert_eq!(others, others_before, "only the leader renews");
    // One token may have been fetched before the count began, and written after.
    assert!(writes - writes_before <= tokens - tokens_before + 1);
    Ok(())
}

#[tokio::test]
async fn two_replicas_write_once_a_renewal_and_survive_the_leaders_death() -> Result<()> {
    let lab = Lab::join().await?;
    let (setup, traffic) = two_replicas(&lab).await?;
    let namespace = &traffic.namespace;
    let steady = writes_once_a_renewal(&setup, namespace);
    traffic.during("None", steady).await?.unharmed()?;

    let kill = async {
        let leader = setup.pullkey.leader().await?;
        leader.signal("SIGKILL").await?;
        let restarts = || async {
            let replicas = setup.pullkey.replicas().await?.into_iter();
            let statuses = replicas.filter_map(|replica| replica.pod.status?.container_statuses);
            Ok(statuses.flatten().collect::<Vec<_>>())
        };
        until("the killed replica is ready again", restarts, |all| {
            all.iter().any(|one| one.restart_count > 0 && one.ready)
        })
        .await?;
        is_renewed(&setup, namespace).await
    };
    let tally = traffic.during("Leader killed by SIGKILL", kill).await?;
    tally.nothing_broke()?;
    assert!(tally.not_accepted.is_empty(), "{tally:?}");
    Ok(())
}

#[tokio::test]
async fn with_every_replica_down_the_lease_is_free_and_the_account_is_the_net() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.setup(json!({})).await?;
    let pullkey = &setup.pullkey;
    let traffic = pullkey.traffic(from_ref(&setup.registry)).await?;
    let namespace = &traffic.namespace;
    let ours = [pullkey.secret_name()];
    namespace.account_lists("default", &[&ours[0]]).await?;
    pullkey.leader().await?;

    pullkey.scale(0).await?;
    let lease = pullkey.namespace.api::<Lease>().get(&pullkey.name).await?;
    let holder = lease.spec.and_then(|spec| spec.holder_identity);
    assert_eq!(holder.unwrap_or_default(), "");

    assert_eq!(pull_secrets(&namespace.run(&setup.image).await?), ours);

    // The net misses pods with a list of their own. This also shows that each harm gets counted.
    setup.registry.switch_to(Mode::Abac);
    let delete = async {
        let delete = namespace.kubectl(&["delete", "secret", &ours[0]]);
        delete.run().await?;
        namespace
            .secret_stays_away(&ours[0], pullkey.has_no_leader())
            .await
    };
    let name = "Control: no replica, a revoked token, a deleted Secret";
    let tally = traffic.during(name, delete).await?;
    assert_eq!(tally.unpatched, tally.pods);
    assert!(tally.lost > 0 && tally.expired > 0, "{tally:?}");

    pullkey
        .upgrade(json!({"failurePolicy": "Fail", "replicaCount": 0}))
        .await?;
    let dry_run = || async { namespace.post("pods?dryRun=All", &idle_pod("a")).await };
    let refusal = until("`Fail` refuses a pod", dry_run, |reply| reply.status != 201).await?;
    assert_says(&refusal.body.to_string(), &["failed calling webhook"]);
    Ok(())
}
