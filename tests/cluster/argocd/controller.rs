//! Argo CD itself, with pullkey's Secrets and with pullkey's chart.

use std::{fs, time::Duration};

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{Pod, Secret};
use lab::{
    ArgoCd, CHART, Command, Lab, Namespace, Scratch, Setup, account,
    azure::{LOOK_ALIKE_SUFFIX, Registry, TOKEN_USER},
    crane, eventually, helm, kubectl, pod, pull_secrets, unique, until,
};
use serde_json::{Value, json};

use super::fields;

/// Archives `files` below the directory `top`. `helm package` would insist on a chart's dependencies.
async fn archive(scratch: &Scratch, top: &str, files: &[(&str, Value)]) -> Result<()> {
    for (name, content) in files {
        let path = scratch.path().join("tree").join(top).join(name);
        fs::create_dir_all(path.parent().unwrap())?;
        fs::write(path, content.to_string())?;
    }
    let tar = Command::new("tar", &["-czf", "out.tgz", "-C", "tree", top]);
    tar.current_dir(scratch.path()).run().await.map(drop)
}

/// Pushes `charts/NAME`, with the objects as its templates.
async fn push_chart(registry: &Registry, mut chart: Value, objects: &[Value]) -> Result<()> {
    let (scratch, list) = (
        Scratch::new()?,
        json!({"apiVersion": "v1", "kind": "List", "items": objects}),
    );
    chart["apiVersion"] = "v2".into();
    let name = chart["name"].as_str().unwrap().to_owned();
    archive(
        &scratch,
        &name,
        &[("Chart.yaml", chart), ("templates/all.yaml", list)],
    )
    .await?;
    let push = helm(&[
        "push",
        "out.tgz",
        &format!("oci://{}/charts", registry.host),
    ]);
    let push = push
        .current_dir(scratch.path())
        .docker_config(&registry.owner_config()?);
    push.run().await.map(drop)
}

async fn push_manifests(registry: &Registry, tag: &str, object: Value) -> Result<()> {
    let scratch = Scratch::new()?;
    archive(&scratch, "shop", &[("object.yaml", object)]).await?;
    let reference = format!("{}/manifests/shop:{tag}", registry.host);
    let push = crane(&[
        "append",
        "--oci-empty-base",
        "--new_layer=out.tgz",
        "--new_tag",
        &reference,
    ]);
    let push = push
        .current_dir(scratch.path())
        .docker_config(&registry.owner_config()?);
    push.run().await.map(drop)
}

fn config_map(name: &str, version: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"version": version}})
}

fn chart_source(registry: &Registry, chart: &str, version: &str) -> Value {
    json!({"source": {"repoURL": format!("{}/charts", registry.host), "chart": chart, "targetRevision": version}})
}

fn depending_on(host: &str, name: &str, version: &str) -> Value {
    let library = json!({"name": "library", "version": version, "repository": format!("oci://{host}/charts")});
    json!({"name": name, "version": version, "dependencies": [library]})
}

/// Argo CD is slow to start, so one test runs the checks in turn.
#[tokio::test]
async fn argo_cd_syncs_with_pullkeys_secrets_and_beside_its_webhook() -> Result<()> {
    let lab = &Lab::join().await?;
    let (setup, argocd) = &tokio::try_join!(lab.prepare(), lab.argocd())?;
    setup.registry.set_token_lifetime(Duration::from_secs(30));
    let names = [
        "charts/direct",
        "charts/umbrella",
        "charts/library",
        "charts/lure",
        "charts/shop",
        "charts/pullkey",
        "manifests/shop",
    ];
    let registries = json!([{"server": setup.registry.host, "repositories": names}]);
    let values = json!({"argocd": {"namespace": argocd.namespace.name, "registries": registries}});
    setup.pullkey.install(values).await?;
    let name = format!("{}-{}-helm", setup.pullkey.name, setup.registry.host);
    let secrets = argocd.namespace.api::<Secret>();
    let first = eventually("Argo CD has its Secret", || async {
        Ok(secrets.get(&name).await?)
    })
    .await?;
    let (first, target) = (fields(&first)["password"], &lab.namespace().await?);

    each_kind_of_source_syncs(setup, argocd, target, "1.0.0").await?;
    tokio::try_join!(
        a_new_namespaces_first_pod_pulls_and_its_account_stays_synced(lab, setup, argocd),
        pullkeys_own_chart_stays_synced_through_a_rotation(lab, setup, argocd),
    )?;
    let works = || async { Ok(setup.registry.honours(first)) };
    until("the first token has expired", works, |works| !works).await?;
    each_kind_of_source_syncs(setup, argocd, target, "1.1.0").await?;
    a_look_alike_host_gets_no_credential(lab, setup, argocd, target).await
}

async fn each_kind_of_source_syncs(
    setup: &Setup,
    argocd: &ArgoCd,
    target: &Namespace,
    version: &str,
) -> Result<()> {
    let (registry, host) = (&setup.registry, &setup.registry.host);
    for name in ["direct", "library"] {
        push_chart(
            registry,
            json!({"name": name, "version": version}),
            &[config_map(name, version)],
        )
        .await?;
    }
    push_chart(registry, depending_on(host, "umbrella", version), &[]).await?;
    push_manifests(registry, version, config_map("native", version)).await?;
    let native = json!({"source": {"repoURL": format!("oci://{host}/manifests/shop"), "path": "shop", "targetRevision": version}});
    let applications = [
        ("direct", chart_source(registry, "direct", version)),
        ("library", chart_source(registry, "umbrella", version)),
        ("native", native),
    ];
    for (name, spec) in &applications {
        argocd.apply(name, &target.name, spec).await?;
    }
    for (name, _) in applications {
        argocd.synced(name, version).await?;
        let made = target
            .kubectl(&["get", "configmap", name, "--output=json"])
            .json()
            .await?;
        assert_eq!(made["data"]["version"], version, "{name}");
    }
    Ok(())
}

async fn a_new_namespaces_first_pod_pulls_and_its_account_stays_synced(
    lab: &Lab,
    setup: &Setup,
    argocd: &ArgoCd,
) -> Result<()> {
    let (shop, mut pod) = (Namespace::existing(lab, &unique("shop")), pod(&setup.image));
    pod["metadata"]["name"] = "api".into();
    pod["spec"]["serviceAccountName"] = "own".into();
    let plain =
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "plain"}});
    let objects = [account("own", &["regcred"]), plain, pod];
    push_chart(
        &setup.registry,
        json!({"name": "shop", "version": "1.0.0"}),
        &objects,
    )
    .await?;
    let mut spec = chart_source(&setup.registry, "shop", "1.0.0");
    spec["syncPolicy"] = json!({
        "syncOptions": ["CreateNamespace=true"],
        "managedNamespaceMetadata": {"labels": setup.pullkey.opt_in_labels()},
    });
    argocd.apply("shop", &shop.name, &spec).await?;
    argocd.synced("shop", "1.0.0").await?;

    let (secret, pod) = (
        setup.pullkey.secret_name(),
        shop.api::<Pod>().get("api").await?,
    );
    assert_eq!(
        pull_secrets(&shop.running(&pod).await?),
        ["regcred", &secret]
    );
    assert_eq!(shop.events("Failed").await?, []);
    shop.account_lists("plain", &[&secret]).await?;
    setup.controller_has_looked().await?;
    assert_eq!(pull_secrets(&shop.account("own").await?), ["regcred"]);
    assert_eq!(argocd.compare("shop").await?["sync"]["status"], "Synced");

    // This shows that the reference would have been a difference.
    shop.kubectl(&["label", "serviceaccount", "own", "pullkey/inject=enabled"])
        .run()
        .await?;
    let compare = || argocd.compare("shop");
    until("it is out of sync", compare, |status| {
        status["sync"]["status"] == "OutOfSync"
    })
    .await?;
    argocd
        .namespace
        .kubectl(&["delete", "application", "shop"])
        .run()
        .await?;
    kubectl(&["delete", "namespace", &shop.name, "--wait=false"])
        .run()
        .await
        .map(drop)
}

async fn pullkeys_own_chart_stays_synced_through_a_rotation(
    lab: &Lab,
    setup: &Setup,
    argocd: &ArgoCd,
) -> Result<()> {
    let (registry, scratch, second) = (&setup.registry, Scratch::new()?, lab.installation().await?);
    let version = env!("CARGO_PKG_VERSION");
    helm(&["package", CHART])
        .current_dir(scratch.path())
        .run()
        .await?;
    let push = helm(&[
        "push",
        &format!("pullkey-{version}.tgz"),
        &format!("oci://{}/charts", registry.host),
    ]);
    push.current_dir(scratch.path())
        .docker_config(&registry.owner_config()?)
        .run()
        .await?;
    // A label in the pattern brings the lock and the guard into the chart.
    second.set(&json!({
        "registries": [{"server": registry.host, "repositories": [format!("{{labels.{}}}/*", unique("team"))]}],
        "identities": {"default": second.workload_identity(&setup.identity)},
        "tls": {"validity": "30s"},
    }));
    let mut spec = chart_source(registry, "pullkey", version);
    spec["source"]["helm"] = json!({"releaseName": second.name, "valuesObject": second.values()});
    argocd
        .apply("pullkey", &second.namespace.name, &spec)
        .await?;
    let synced = argocd.synced("pullkey", version).await?;

    let certificate = || async { second.leader().await?.certificate().await };
    let first = eventually("it serves", certificate).await?;
    eventually("it serves a new certificate", || async {
        ensure!(certificate().await? != first, "it has not changed");
        Ok(())
    })
    .await?;
    let status = argocd.compare("pullkey").await?;
    assert_eq!(status["sync"]["status"], "Synced", "{status:#}");
    assert_eq!(status["history"], synced["history"]);

    argocd
        .namespace
        .kubectl(&["delete", "application", "pullkey"])
        .run()
        .await?;
    let kinds = "mutatingwebhookconfigurations,validatingadmissionpolicies,validatingadmissionpolicybindings,clusterroles,clusterrolebindings,priorityclasses";
    let selector = format!("--selector=app.kubernetes.io/instance={}", second.name);
    kubectl(&["delete", kinds, &selector]).run().await.map(drop)
}

async fn a_look_alike_host_gets_no_credential(
    lab: &Lab,
    setup: &Setup,
    argocd: &ArgoCd,
    target: &Namespace,
) -> Result<()> {
    let (registry, host) = (&setup.registry, &setup.registry.host);
    let look_alike = format!("{host}{LOOK_ALIKE_SUFFIX}");
    push_chart(registry, depending_on(&look_alike, "lure", "1.0.0"), &[]).await?;
    argocd
        .apply(
            "lure",
            &target.name,
            &chart_source(registry, "lure", "1.0.0"),
        )
        .await?;
    let calls = || async {
        argocd.compare("lure").await?;
        Ok(lab.azure.calls_to(&look_alike))
    };
    let seen = until("the look-alike is asked", calls, |calls| !calls.is_empty()).await?;
    assert!(seen.iter().all(|call| !call.has_credential), "{seen:#?}");

    // A Secret for the bare host shows that the look-alike would notice one.
    let bare = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "bare", "labels": {"argocd.argoproj.io/secret-type": "repository"}},
        "stringData": {"name": "bare", "type": "helm", "enableOCI": "true", "url": host, "username": TOKEN_USER, "password": registry.owner_password()?},
    });
    argocd.namespace.apply(&bare).await?;
    until("it is sent that one", calls, |calls| {
        calls.iter().any(|call| call.has_credential)
    })
    .await?;
    Ok(())
}
