//! `repairPods` and `pullkey repair`: pods that were admitted without the reference.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use lab::{
    A_WHILE, Lab, Namespace, Setup, eventually, pod, pull_secrets, pullkey, references, throughout,
    until,
};
use serde_json::{Value, json};

use crate::{
    check::assert_says,
    doctor::{follow, location, report, tenant},
};

async fn stuck(namespace: &Namespace, kind: &str, name: &str, manifest: &Value) -> Result<Pod> {
    namespace
        .stuck(&namespace.deploy(kind, name, manifest).await?)
        .await
}

async fn event_on(namespace: &Namespace, reason: &str, pod: &Pod) -> Result<String> {
    eventually(
        &format!("{} has a {reason} event", pod.name_any()),
        || async {
            let mut events = namespace.events(reason).await?;
            events.retain(|event| event.involved_object.uid == pod.metadata.uid);
            ensure!(events.len() == 1, "{events:?}");
            Ok(events.remove(0).message.unwrap_or_default())
        },
    )
    .await
}

fn outcome<'a>(report: &'a Value, pod: &Pod) -> &'a Value {
    let mut pods = report["pods"].as_array().unwrap().iter();
    pods.find(|one| one["name"] == pod.name_any())
        .map_or(&Value::Null, |one| &one["outcome"])
}

#[tokio::test]
async fn after_an_outage_sets_are_mended_and_other_pods_are_told_what_to_run() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.setup(json!({"repairPods": true})).await?;
    setup.pullkey.scale(0).await?;
    let (namespace, manifest) = (&setup.namespace().await?, &pod(&setup.image));
    let kinds = [
        ("Deployment", "web"),
        ("StatefulSet", "db"),
        ("DaemonSet", "agent"),
        ("Job", "task"),
    ];
    let owned =
        try_join_all(kinds.map(|(kind, name)| stuck(namespace, kind, name, manifest))).await?;
    let bare = namespace
        .stuck(&namespace.create_pod(manifest).await?)
        .await?;

    setup.pullkey.scale(1).await?;
    let mended = try_join_all(
        kinds[..3]
            .iter()
            .map(|(_, name)| namespace.workload_runs(name)),
    );
    tokio::time::timeout(Duration::from_mins(1), mended).await??;
    until(
        "each is told of",
        || namespace.events("PodReplaced"),
        |events| events.len() == 3,
    )
    .await?;
    let metrics = setup.pullkey.metrics().await?;
    assert_eq!(
        metrics.count("pullkey_pod_repairs_total", &[("result", "replaced")]),
        3
    );

    for left in [&owned[3], &bare] {
        let advice = event_on(namespace, "PodStuck", left).await?;
        assert!(namespace.still_has(left).await?);
        follow(&advice).await?;
    }
    namespace.running(&bare).await?;
    // Its limit is no failure at all.
    namespace.workload_runs("task").await?;
    Ok(())
}

/// Stuck pods that a new one would not help, or that have something to lose. The namespace is not opted in yet.
async fn pods_to_spare(lab: &Lab, setup: &Setup, namespace: &Namespace) -> Result<Vec<Pod>> {
    let with = |pointer: [&str; 2], value: Value| {
        let mut manifest = pod(&setup.image);
        manifest[pointer[0]][pointer[1]] = value;
        manifest
    };
    let mut mistyped = pod(&format!("{}typo", setup.image));
    mistyped["spec"]["imagePullSecrets"] = references(&[&setup.pullkey.secret_name()]);
    let init = json!([{"name": "init", "image": "lab.local/pullkey:dev", "imagePullPolicy": "Never", "args": ["--version"]}]);
    let account = json!({"metadata": {"name": "out", "labels": {"pullkey/inject": "disabled"}}});
    namespace.create("serviceaccounts", &account).await?;
    let manifests = [
        ("mistyped", mistyped),
        (
            "elsewhere",
            pod(&format!(
                "{}/shop/api:1",
                lab.azure.tenant().registry().host
            )),
        ),
        (
            "ungranted",
            pod(&format!("{}/bank/api:1", setup.registry.host)),
        ),
        ("started", with(["spec", "initContainers"], init)),
        (
            "opted-out",
            with(
                ["metadata", "labels"],
                json!({"pullkey/inject": "disabled"}),
            ),
        ),
        (
            "account-out",
            with(["spec", "serviceAccountName"], json!("out")),
        ),
    ];
    try_join_all(
        manifests
            .iter()
            .map(|(name, manifest)| stuck(namespace, "Deployment", name, manifest)),
    )
    .await
}

#[tokio::test]
async fn a_pod_that_a_new_one_would_not_mend_is_never_deleted_and_a_loop_is_capped() -> Result<()> {
    let lab = &Lab::join().await?;
    let setup = &lab.prepare().await?;
    let registries = json!([{"server": setup.registry.host, "repositories": ["shop/api"]}]);
    let values =
        json!({"registries": registries, "repairPods": true, "injectServiceAccounts": false});
    setup.pullkey.install(values).await?;
    // pullkey reads the registration's selectors, but cannot judge its conditions.
    let mut selector =
        json!(setup.pullkey.registration().await?)["webhooks"][0]["namespaceSelector"].take();
    selector["matchExpressions"]
        .as_array_mut()
        .unwrap()
        .push(json!({"key": "missed", "operator": "DoesNotExist"}));
    let condition =
        json!({"name": "loop", "expression": "object.metadata.?labels.?app.orValue('') != 'loop'"});
    setup
        .pullkey
        .patch_pod_webhook(json!({"namespaceSelector": selector, "matchConditions": [condition]}))
        .await?;

    let (shop, missed, manifest) = (
        &lab.namespace().await?,
        &lab.namespace().await?,
        &pod(&setup.image),
    );
    let (spared, unpatched, ..) = tokio::try_join!(
        pods_to_spare(lab, setup, shop),
        stuck(missed, "Deployment", "web", manifest),
        stuck(shop, "Deployment", "web", manifest),
        stuck(shop, "Deployment", "loop", manifest),
    )?;
    missed.label(json!({"missed": "yes"})).await?;
    tokio::try_join!(setup.opt_in(shop), setup.opt_in(missed))?;
    shop.workload_runs("web").await?;
    assert_says(
        &event_on(missed, "PodStuck", &unpatched).await?,
        &["registration"],
    );
    assert_says(
        &shop.event("RepairCapped").await?,
        &["3 replacements were stuck too"],
    );

    for namespace in [shop, missed] {
        let repair = pullkey(&[
            "repair",
            "--yes",
            "-n",
            &namespace.name,
            "--installation",
            &location(setup),
        ]);
        let done = report(lab, repair).await?;
        let pods = done["pods"].as_array().unwrap();
        assert!(
            done["ok"] == false && pods.iter().all(|one| one["outcome"] == "left"),
            "{done:#}"
        );
    }
    throughout(A_WHILE, "no more pods are deleted", || async {
        for pod in &spared {
            ensure!(shop.still_has(pod).await?, "{} is gone", pod.name_any());
        }
        let replaced = setup
            .pullkey
            .metrics()
            .await?
            .count("pullkey_pod_repairs_total", &[("result", "replaced")]);
        ensure!(
            missed.still_has(&unpatched).await? && replaced == 1 + 1 + 3,
            "{replaced} were replaced"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_team_repairs_its_own_namespace_and_pullkey_by_default_does_not() -> Result<()> {
    let lab = &Lab::join().await?;
    let setup = &lab.setup(json!({"injectServiceAccounts": false})).await?;
    let (shop, manifest) = (&lab.namespace().await?, &pod(&setup.image));
    let (web, task) = tokio::try_join!(
        stuck(shop, "StatefulSet", "web", manifest),
        stuck(shop, "Job", "task", manifest)
    )?;
    setup.opt_in(shop).await?;
    setup.secret(shop).await?;
    let (editor, viewer) = (tenant(shop, "edit").await?, tenant(shop, "view").await?);
    let repair = |config: &tempfile::NamedTempFile, flag| {
        pullkey(&["repair", flag, "--kubeconfig"]).arg(config.path())
    };

    let everywhere = || {
        report(
            lab,
            pullkey(&[
                "repair",
                "-A",
                "--dry-run",
                "--installation",
                &location(setup),
            ]),
        )
    };
    let plan = until("it would be deleted", everywhere, |plan| {
        outcome(plan, &web) == "planned"
    })
    .await?;
    assert_eq!(plan["pods"].as_array().unwrap().len(), 2, "{plan:#}");
    assert_says(
        &repair(&editor, "--output=text").failure().await?,
        &["would delete pod", "no terminal"],
    );
    assert_says(
        &repair(&editor, "-A").failure().await?,
        &["your own namespace with -n"],
    );
    assert_eq!(
        outcome(&report(lab, repair(&viewer, "--yes")).await?, &web),
        "left"
    );
    setup.pullkey.scale(0).await?;
    assert_says(
        &repair(&editor, "--yes").failure().await?,
        &["A new pod would not get"],
    );
    setup.pullkey.scale(1).await?;
    let secret = [setup.pullkey.secret_name()];
    until(
        "pods are patched again",
        || shop.try_pod(manifest),
        |reply| pull_secrets(&reply.body) == secret,
    )
    .await?;
    assert!(shop.still_has(&web).await?);

    let done = report(lab, repair(&editor, "--yes")).await?;
    assert_eq!(
        [outcome(&done, &web), outcome(&done, &task)],
        ["deleted", "left"],
        "{done:#}"
    );
    shop.workload_runs("web").await?;
    follow(done["pods"][0]["message"].as_str().unwrap()).await?;
    shop.workload_runs("task").await?;
    assert_says(&repair(&editor, "--yes").run().await?, &["No pod in"]);
    Ok(())
}

#[tokio::test]
async fn a_pod_whose_repository_the_secret_lacks_is_left_for_the_leader() -> Result<()> {
    let lab = &Lab::join().await?;
    let setup = &lab.prepare().await?;
    let registries = json!([{"server": setup.registry.host, "repositories": ["shop/*"]}]);
    setup
        .pullkey
        .install(json!({"registries": registries}))
        .await?;
    let shop = &setup.served_namespace().await?;
    // A leader would add the name before the command could look.
    setup.pullkey.scale(0).await?;
    let mut manifest = pod(&lab.push(&setup.registry, "shop/new:1").await?);
    manifest["spec"]["imagePullSecrets"] = references(&[&setup.pullkey.secret_name()]);
    let web = stuck(shop, "Deployment", "web", &manifest).await?;

    let repair = pullkey(&["repair", "--yes", "-n", &shop.name]);
    let done = report(lab, repair.args(&["--installation", &location(setup)])).await?;
    assert_eq!(outcome(&done, &web), "left");
    // Had it meant to replace the pod, the dry run would have failed and said so in `problem`.
    let left = &done["pods"][0];
    assert_eq!(
        (&left["cause"], &left["problem"]),
        (&json!("notCovered"), &Value::Null)
    );
    assert_says(
        &left["message"].to_string(),
        &[
            "The leader adds it within seconds",
            "whether a replica leads",
        ],
    );
    Ok(())
}
