//! The policy that gives a pod the reference while no replica answers.

use std::slice::from_ref;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use lab::{
    Lab, Namespace, Scratch, Setup, account, eventually, idle_pod, kubectl, pod, pull_secrets,
    pullkey, references, until,
};
use serde_json::{Value, json};

use crate::{
    check::assert_says,
    doctor::{links, location, report},
    install::install,
};

const MARKER: &str = "pullkey/backstop";

/// A Job, a bare pod and a Deployment, each with a list of its own.
async fn workloads(namespace: &Namespace, image: &str, suffix: &str) -> Result<Vec<Pod>> {
    let mut manifest = pod(image);
    manifest["spec"]["imagePullSecrets"] = references(&["own"]);
    let (job, web) = (format!("job-{suffix}"), format!("web-{suffix}"));
    let pods = tokio::try_join!(
        namespace.deploy("Job", &job, &manifest),
        namespace.create_pod(&manifest),
        namespace.deploy("Deployment", &web, &manifest),
    )?;
    Ok(<[Pod; 3]>::from(pods).into())
}

async fn doctor(lab: &Lab, setup: &Setup, namespace: &Namespace) -> Result<Value> {
    report(
        lab,
        pullkey(&[
            "doctor",
            "-n",
            &namespace.name,
            "--installation",
            &location(setup),
        ]),
    )
    .await
}

/// Whether the cluster can have a backstop. One that cannot has to install without it.
async fn install_with_auto(setup: &Setup, values: Value) -> Result<bool> {
    setup.pullkey.set(&json!({"backstop": null}));
    setup.pullkey.install(values).await?;
    let manifest = setup
        .pullkey
        .helm(&["get", "manifest", &setup.pullkey.name])
        .run()
        .await?;
    assert_eq!(
        manifest.contains("MutatingAdmissionPolicy"),
        Lab::has_beta_features()
    );
    Ok(Lab::has_beta_features())
}

#[tokio::test]
async fn pods_that_are_created_during_an_outage_run_unless_it_is_off() -> Result<()> {
    let lab = &Lab::join().await?;
    let setup = &lab.prepare().await?;
    let entry = json!({"server": setup.registry.host, "repositories": ["shop/*"]});
    if !install_with_auto(setup, json!({"registries": [entry]})).await? {
        return Ok(());
    }
    let (pullkey, old) = (&setup.pullkey, setup.namespace().await?);
    old.run(&setup.image).await?;
    let mut traffic = pullkey.traffic(from_ref(&setup.registry)).await?;
    traffic.image.clone_from(&setup.image);
    let kill = async {
        pullkey.leader().await?.signal("SIGKILL").await?;
        let restarts = || async {
            Ok(json!(pullkey.leader().await?.pod.status)["containerStatuses"][0].take())
        };
        until("it is ready again", restarts, |status| {
            status["restartCount"] == 1 && status["ready"] == true
        })
        .await
        .map(drop)
    };
    traffic
        .during("With the backstop: the only replica is killed", kill)
        .await?
        .unharmed()?;

    let outage = async {
        pullkey.scale(0).await?;
        let pods = workloads(&old, &setup.image, "a").await?;
        for pod in try_join_all(pods.iter().map(|pod| old.running(pod))).await? {
            assert_eq!(pod.annotations()[MARKER], pullkey.name);
        }
        Ok(())
    };
    traffic
        .during("With the backstop: no replica", outage)
        .await?
        .unharmed()?;
    assert!(links(&doctor(lab, setup, &old).await?, "failed").contains(&"admission"));
    let new = setup.namespace().await?;
    let waiting = workloads(&new, &setup.image, "a").await?;
    try_join_all(waiting.iter().map(|pod| new.stuck(pod))).await?;
    pullkey.scale(1).await?;
    for pod in &waiting {
        assert_eq!(new.running(pod).await?.uid(), pod.uid());
    }

    pullkey
        .upgrade(json!({"backstop": false, "replicaCount": 0}))
        .await?;
    let mut probe = idle_pod(&setup.image);
    probe["spec"]["imagePullSecrets"] = references(&["own"]);
    until(
        "the policy is gone",
        || old.try_pod(&probe),
        |reply| pull_secrets(&reply.body) == ["own"],
    )
    .await?;
    let stranded = workloads(&old, &setup.image, "b").await?;
    try_join_all(stranded.iter().map(|pod| old.stuck(pod))).await?;
    let mut never = pod(&format!("{}/shop/absent:1", setup.registry.host));
    never["spec"]["containers"][0]["imagePullPolicy"] = "Never".into();
    old.create_pod(&never).await?;
    pullkey.upgrade(json!({"replicaCount": 1})).await?;
    eventually("the gauge counts them by cause", || async {
        let metrics = pullkey.metrics().await?;
        let counts = ["noReference", "neverPull"]
            .map(|cause| metrics.count("pullkey_stuck_pods", &[("cause", cause)]));
        ensure!(counts == [3, 1], "{counts:?}");
        Ok(())
    })
    .await?;
    try_join_all(stranded.iter().map(|pod| old.stuck(pod)))
        .await
        .map(drop)
}

/// What admission makes of every kind of pod under every kind of account.
async fn admitted(setup: &Setup, namespaces: &[Namespace]) -> Result<Vec<Value>> {
    let (out, image) = (json!({"pullkey/inject": "disabled"}), &setup.image);
    let own = references(&["own"]);
    let kinds = [
        json!({}),
        json!({"spec": {"imagePullSecrets": own}}),
        json!({"spec": {"imagePullSecrets": [{}]}}),
        json!({"spec": {"imagePullSecrets": references(&[&setup.pullkey.secret_name(), "own"])}}),
        json!({"spec": {"imagePullSecrets": own, "containers": [{"name": "a", "image": "ghcr.io/a"}]}}),
        json!({"spec": {"imagePullSecrets": own, "containers": [{"name": "a", "image": "a"}], "initContainers": [{"name": "b", "image": image}]}}),
        json!({"metadata": {"annotations": {"note": "kept"}}, "spec": {"imagePullSecrets": own}}),
        json!({"metadata": {"labels": out}}),
        json!({"metadata": {"annotations": out}, "spec": {"imagePullSecrets": own}}),
    ];
    let mut results = Vec::new();
    for namespace in namespaces {
        for account in ["default", "out", "strict", "federated"] {
            for kind in &kinds {
                let mut pod = idle_pod(image);
                pod["metadata"]["name"] = "same".into();
                pod["spec"]["serviceAccountName"] = account.into();
                json_patch::merge(&mut pod, kind);
                let reply = namespace.post("pods?dryRun=All", &pod).await?;
                let (body, case) = (
                    &reply.body,
                    [&*namespace.name, account, &kind.to_string()].join(" "),
                );
                let list = &body["spec"]["imagePullSecrets"];
                results.push(json!([
                    case,
                    reply.status,
                    list,
                    body["metadata"]["annotations"],
                    reply.warnings
                ]));
            }
        }
    }
    Ok(results)
}

#[tokio::test]
async fn while_a_replica_answers_it_changes_no_pods_outcome() -> Result<()> {
    let (lab, files) = (&Lab::join().await?, Scratch::new()?);
    let setup = &lab.prepare().await?;
    let (host, secret) = (&setup.registry.host, setup.pullkey.secret_name());
    let registries =
        json!([{"server": host, "namespaces": ["denied-*"], "deny": true}, {"server": host}]);
    let foreign = lab.namespace().await?;
    foreign.create_foreign_secret(&secret).await?;
    if !install_with_auto(setup, json!({"registries": registries})).await? {
        return Ok(());
    }
    setup.opt_in(&foreign).await?;
    let namespaces = [
        setup.served_namespace().await?,
        setup.pullkey.opted_in_namespace_like("denied").await?,
        foreign,
    ];
    for namespace in &namespaces {
        namespace.account("default").await?;
        for metadata in [
            json!({"name": "out", "labels": {"pullkey/inject": "disabled"}}),
            json!({"name": "federated", "annotations": {"azure.workload.identity/client-id": "any"}}),
            json!({"name": "strict", "annotations": {"kubernetes.io/enforce-mountable-secrets": "true", "azure.workload.identity/client-id": "any"}}),
        ] {
            let mut manifest = account("", &["own"]);
            manifest["metadata"] = metadata;
            namespace.create("serviceaccounts", &manifest).await?;
        }
    }
    let mut probe = idle_pod(&setup.image);
    probe["spec"]["serviceAccountName"] = "out".into();
    let acts = async || {
        let sent = async || {
            anyhow::Ok(
                lab::Metrics {
                    text: kubectl(&["get", "--raw", "/metrics"]).run().await?,
                }
                .count(
                    "apiserver_mutating_admission_policy_check_total",
                    &[("policy", &format!("{}-backstop", setup.pullkey.name))],
                ),
            )
        };
        let before = sent().await?;
        namespaces[0].try_pod(&probe).await?;
        anyhow::Ok(sent().await? > before)
    };
    until("the policy acts", acts, |&acts| acts).await?;
    let with = admitted(setup, &namespaces).await?;
    assert!(!json!(with).to_string().contains(MARKER));
    assert_says(
        &install(setup, &files, &["--dry-run"])?.run().await?,
        &["is up to date"],
    );

    let binding = format!(
        "mutatingadmissionpolicybinding/{}-backstop",
        setup.pullkey.name
    );
    kubectl(&["delete", &binding]).run().await?;
    until("the policy no longer acts", acts, |&acts| !acts).await?;
    for (with, without) in with.iter().zip(admitted(setup, &namespaces).await?) {
        assert_eq!(*with, without);
    }
    assert_eq!(
        links(&doctor(lab, setup, &namespaces[0]).await?, "warning"),
        ["backstop"]
    );
    Ok(())
}
