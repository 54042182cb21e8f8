//! The fault suite: pods are created throughout each fault, and each prints its row of the table
//! in `docs/reliability.md`.

use std::{
    slice::from_ref,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Secret};
use kube::api::{DeleteParams, Patch, PatchParams};
use lab::{
    Lab, Namespace, PullSecret, Replica, Setup, Traffic,
    azure::{Call, Endpoint, Fault, Mode, Role, Tenant},
    idle_pod, pull_secrets, pullkey, until,
};
use serde_json::json;
use tokio::time::sleep;

use crate::{check::assert_says, doctor::location};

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

#[tokio::test]
async fn a_second_release_with_the_same_secret_name_harms_nothing_and_takes_over_later()
-> Result<()> {
    let lab = Lab::join().await?;
    let ((first, traffic), second) = (two_replicas(&lab).await?, lab.prepare().await?);
    let (namespace, name) = (&traffic.namespace, first.pullkey.secret_name());
    let rivalry = async {
        let selector = json!({"matchLabels": first.pullkey.opt_in_labels()});
        let registries = |glob| json!([{"server": second.registry.host, "namespaces": [glob]}]);
        // It is granted nothing here at first, and then something else.
        second.pullkey.install(json!({"secretName": name, "namespaceSelector": selector, "registries": registries("other-*")})).await?;
        second.pullkey.leader().await?;
        is_renewed(&first, namespace).await?;
        second
            .pullkey
            .upgrade(json!({"registries": registries("*")}))
            .await?;
        assert_says(
            &namespace.event("KeptByAnother").await?,
            &[&location(&first)],
        );
        is_renewed(&first, namespace).await
    };
    traffic
        .during("A second release with the same `secretName`", rivalry)
        .await?
        .unharmed()?;
    let doctor = pullkey(&[
        "doctor",
        "-n",
        &namespace.name,
        "--installation",
        &location(&second),
    ]);
    assert_says(
        &doctor.output().await?.text(),
        &[&format!("{} also keeps", location(&first))],
    );

    first.pullkey.uninstall().await?;
    second.secret(namespace).await.map(drop)
}

#[tokio::test]
async fn a_writer_that_keeps_overwriting_the_secret_is_named_and_not_fought_for_long() -> Result<()>
{
    let lab = Lab::join().await?;
    let setup = lab.setup(json!({})).await?;
    let traffic = setup.pullkey.traffic(from_ref(&setup.registry)).await?;
    let (namespace, name) = (&traffic.namespace, setup.pullkey.secret_name());
    // A token that works, as a CronJob's would.
    let config = setup.registry.owner_config()?;
    let patch = Patch::Merge(json!({"stringData": {".dockerconfigjson": config.to_string()}}));
    let params = PatchParams {
        field_manager: Some("old-cronjob".into()),
        ..PatchParams::default()
    };
    let writes = || async {
        anyhow::Ok(
            setup
                .pullkey
                .metrics()
                .await?
                .count("pullkey_secret_writes_total", &[("result", "ok")]),
        )
    };
    let (before, start) = (writes().await?, Instant::now());
    let rivalry = async {
        for _ in 0..40 {
            namespace
                .api::<Secret>()
                .patch(&name, &params, &patch)
                .await?;
            let pod = namespace.post("pods", &idle_pod(&setup.image)).await?;
            assert_eq!(pull_secrets(&pod.body), [&*name]);
        }
        Ok(())
    };
    traffic
        .during("Another writer keeps overwriting the Secret", rivalry)
        .await?
        .unharmed()?;
    assert!(writes().await? - before <= 11 + start.elapsed().as_secs() / 30);
    assert_says(
        &namespace.event("SecretWriteFailed").await?,
        &["old-cronjob"],
    );
    namespace
        .api::<Secret>()
        .patch(&name, &params, &patch)
        .await?;
    let doctor = pullkey(&[
        "doctor",
        "-n",
        &namespace.name,
        "--installation",
        &location(&setup),
    ]);
    assert_says(&doctor.failure().await?, &["old-cronjob"]);
    Ok(())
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
