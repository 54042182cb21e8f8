//! One line of policy for every team.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::{ResourceExt, api::DeleteParams};
use lab::{
    Lab, Namespace, PullSecret, Setup,
    azure::{Condition, Endpoint, Mode, Role},
    crane, eventually_within, idle_pod, pod, pullkey, unique, until,
};
use serde_json::{Value, json};

use crate::{
    check::assert_says,
    doctor::{location, report, tenant},
    first_pod::assert_no_pull_failed,
};

async fn install(setup: &Setup, mut values: Value) -> Result<()> {
    values["registries"] =
        json!([{"server": setup.registry.host, "repositories": ["{labels.team}/*", "base/*"]}]);
    setup.pullkey.install(values).await
}

/// On an ABAC registry whose catalog pullkey may not list.
async fn without_the_catalog(lab: &Lab) -> Result<Setup> {
    let setup = lab.prepare().await?;
    setup.registry.switch_to(Mode::Abac);
    setup
        .registry
        .grant(&setup.identity, Role::RepositoryReader);
    Ok(setup)
}

pub async fn team(lab: &Lab, setup: &Setup, team: &str) -> Result<Namespace> {
    let mut labels = setup.pullkey.opt_in_labels();
    labels["team"] = team.into();
    lab.namespace_named(&unique("test"), labels).await
}

async fn secret_where(
    setup: &Setup,
    namespace: &Namespace,
    what: &str,
    accept: impl Fn(&PullSecret) -> bool,
) -> Result<PullSecret> {
    until(what, || setup.secret(namespace), accept).await
}

async fn a_tenant_reads_its_access_from_its_secret(shop: &Namespace, foreign: &str) -> Result<()> {
    let (editor, viewer) = tokio::try_join!(tenant(shop, "edit"), tenant(shop, "view"))?;
    let access = |config| pullkey(&["access", "-n", &shop.name, "--kubeconfig"]).arg(config);
    let said = access(editor.path()).run().await?;
    assert_says(&said, &["base/*, shop/*", "comes from Secret"]);
    let said = access(editor.path())
        .args(&["--image", foreign])
        .run()
        .await?;
    assert_says(&said, &["may not pull it"]);
    assert_says(
        &access(viewer.path()).failure().await?,
        &["the `edit` role"],
    );
    Ok(())
}

#[tokio::test]
async fn a_new_team_pulls_its_own_images_at_the_first_try_and_nobody_elses() -> Result<()> {
    let lab = &Lab::join().await?;
    let setup = &lab.prepare().await?;
    let (registry, host) = (&setup.registry, &setup.registry.host);
    for name in ["base/runtime:1", "shop/unused:7", "shop-old/api:1"] {
        lab.push(registry, name).await?;
    }
    install(setup, json!({"replicaCount": 2})).await?;

    let banks = lab.push(registry, "bank/ledger:1").await?;
    let (shop, bank) = (
        team(lab, setup, "shop").await?,
        team(lab, setup, "bank").await?,
    );
    tokio::try_join!(shop.run(&setup.image), bank.run(&banks))?;
    shop.run(&lab.push(registry, "shop/just/pushed:1").await?)
        .await?;
    bank.run(&format!("{host}/base/runtime:1")).await?;
    tokio::try_join!(assert_no_pull_failed(&shop), assert_no_pull_failed(&bank))?;

    let secret = secret_where(setup, &shop, "the catalog's names are in", |now| {
        now.covers(host, "shop/unused")
    })
    .await?;
    a_tenant_reads_its_access_from_its_secret(&shop, &banks).await?;
    let crane =
        |verb, name: &str| crane(&[verb, &format!("{host}/{name}")]).docker_config(&secret.config);
    assert_eq!(crane("ls", "shop/unused").run().await?, "7\n");
    for other in ["bank/ledger:1", "shop-old/api:1"] {
        assert_says(
            &crane("manifest", other).failure().await?,
            &["UNAUTHORIZED"],
        );
    }
    lab::crane(&["catalog", host])
        .docker_config(&secret.config)
        .failure()
        .await?;
    assert_says(&shop.fail_to_pull(&banks).await?, &["401 Unauthorized"]);

    shop.label(json!({"team": "bank"})).await?;
    let moved = eventually_within(
        Duration::from_secs(30),
        "the Secret follows the label",
        || async {
            let now = setup.secret(&shop).await?;
            ensure!(
                now.scope_for(host) == ["bank/ledger", "base/runtime"]
                    || now.scope_for(host) == ["base/runtime"],
                "{now:?}"
            );
            Ok(now)
        },
    );
    assert!(!format!("{:?}", moved.await?).contains("shop/"));
    shop.label(json!({"team": "Bank"})).await?;
    assert_says(
        &shop.event("PatternDropped").await?,
        &["{labels.team}/*", "not valid"],
    );
    secret_where(setup, &shop, "only the shared prefix is left", |now| {
        now.scope_for(host) == ["base/runtime"]
    })
    .await?;

    let calls = registry
        .calls(Endpoint::Token)
        .into_iter()
        .flat_map(|call| call.scopes);
    assert!(
        calls
            .filter(|scope| scope != "registry:catalog:*")
            .all(|scope| !scope.contains('*'))
    );
    Ok(())
}

/// Runs a container of each image, forty to a pod, and then removes them.
async fn run_all(namespace: &Namespace, images: &[String]) -> Result<()> {
    let run = async |images: &[String]| {
        let mut manifest = pod("");
        let container = |(index, image)| json!({"name": format!("c{index}"), "image": image, "imagePullPolicy": "Always", "command": ["sleep", "0"]});
        manifest["spec"]["containers"] = images.iter().enumerate().map(container).collect();
        manifest["spec"]["restartPolicy"] = "Never".into();
        let name = namespace.create_pod(&manifest).await?.name_any();
        namespace
            .kubectl(&[
                "wait",
                "pod",
                &name,
                "--for=jsonpath={.status.phase}=Succeeded",
                "--timeout=3m",
            ])
            .run()
            .await?;
        namespace
            .api::<Pod>()
            .delete(&name, &DeleteParams::default())
            .await?;
        Ok(())
    };
    stream::iter(images.chunks(40))
        .map(run)
        .buffer_unordered(3)
        .try_collect()
        .await
}

#[tokio::test]
async fn a_hundred_and_twenty_repositories_in_use_outlast_a_restart_and_two_renewals() -> Result<()>
{
    let lab = &Lab::join().await?;
    let setup = &without_the_catalog(lab).await?;
    let host = &setup.registry.host;
    let names: Vec<_> = (1..=120)
        .map(|number| format!("shop/service-{number}"))
        .collect();
    let push = async |name: &String| lab.push(&setup.registry, &format!("{name}:1")).await;
    let images: Vec<_> = stream::iter(&names)
        .map(push)
        .buffered(4)
        .try_collect()
        .await?;
    install(setup, json!({"renewEvery": "6s", "replicaCount": 2})).await?;
    setup.pullkey.logged("Catalog Lister").await?;

    let shop = team(lab, setup, "shop").await?;
    let name = async |image: &String| shop.create_pod(&idle_pod(image)).await.map(drop);
    stream::iter(&images)
        .map(name)
        .buffer_unordered(8)
        .try_collect::<()>()
        .await?;
    let is_whole = |secret: &PullSecret| names.iter().all(|name| secret.covers(host, name));
    secret_where(setup, &shop, "every name is covered", is_whole).await?;

    setup.pullkey.restart().await?;
    let mut secret = setup.secret(&shop).await?;
    for _ in 0..2 {
        secret = setup.renewal(&shop, &secret).await?;
        assert!(is_whole(&secret) && secret.hosts().len() <= 9, "{secret:?}");
    }
    run_all(&shop, &images).await?;
    assert_no_pull_failed(&shop).await
}

#[tokio::test]
async fn without_the_catalog_pods_pull_and_a_deleted_secret_comes_back_with_their_names()
-> Result<()> {
    let lab = &Lab::join().await?;
    let setup = &without_the_catalog(lab).await?;
    install(setup, json!({})).await?;
    let shop = team(lab, setup, "shop").await?;
    let name = shop.run(&setup.image).await?.name_any();
    assert_no_pull_failed(&shop).await?;
    let doctor = || {
        pullkey(&[
            "doctor",
            "-n",
            &shop.name,
            "--pod",
            &name,
            "--installation",
            &location(setup),
            "--verbose",
        ])
        .run()
    };
    assert_says(&doctor().await?, &["is sha256:", "Listed 1 in shop/api"]);

    shop.api::<Secret>()
        .delete(&setup.pullkey.secret_name(), &DeleteParams::default())
        .await?;
    setup.secret(&shop).await?;
    assert_says(
        &doctor().await?,
        &["No pod is failing to pull", "is sha256:"],
    );
    Ok(())
}

#[tokio::test]
async fn a_long_plain_list_is_split_between_passwords_that_acr_takes() -> Result<()> {
    let lab = &Lab::join().await?;
    let setup = lab.prepare().await?;
    let mut names: Vec<_> = (0..59)
        .map(|number| format!("shop/service-number-{number}"))
        .collect();
    names.extend(["shop/api".into(), "v2/last".into()]);
    let last = lab.push(&setup.registry, "v2/last:1").await?;
    setup
        .pullkey
        .install(json!({"registries": [{"server": setup.registry.host, "repositories": names}]}))
        .await?;
    let namespace = setup.namespace().await?;
    tokio::try_join!(namespace.run(&setup.image), namespace.run(&last))?;
    assert!(setup.secret(&namespace).await?.hosts().len() > 1);
    assert_no_pull_failed(&namespace).await
}

#[tokio::test]
async fn an_identity_that_a_condition_limits_to_its_prefix_is_healthy() -> Result<()> {
    let lab = &Lab::join().await?;
    let setup = &lab.prepare().await?;
    let (registry, own) = (&setup.registry, setup.tenant.managed_identity());
    let (shared, bound) = (
        setup.namespace().await?,
        setup.pullkey.opted_in_namespace_like("own").await?,
    );
    registry.switch_to(Mode::Abac);
    registry.grant(&setup.identity, Role::CatalogLister);
    for (identity, prefix) in [(&setup.identity, "shop"), (&own, &bound.name)] {
        registry.grant_where(
            identity,
            Role::RepositoryReader,
            &[Condition::StartsWith(format!("{prefix}/"))],
        );
    }
    lab.federate(&own, &bound.name, "acr-pull");
    let annotations = json!({"azure.workload.identity/client-id": own.client_id});
    bound
        .create(
            "serviceaccounts",
            &json!({"metadata": {"name": "acr-pull", "annotations": annotations}}),
        )
        .await?;
    let mut identities = setup.pullkey.values()["identities"].take();
    identities["own"] = json!({"type": "namespace", "tenantId": setup.tenant.id});
    let entries = json!([
        {"server": registry.host, "namespaces": ["own-*"], "identity": "own"},
        {"server": registry.host, "repositories": ["shop/*"]},
    ]);
    setup
        .pullkey
        .install(json!({"identities": identities, "registries": entries}))
        .await?;

    let theirs = lab.push(registry, &format!("{}/api:1", bound.name)).await?;
    tokio::try_join!(shared.run(&setup.image), bound.run(&theirs))?;
    let status = report(
        lab,
        pullkey(&["status", "--strict", "--installation", &location(setup)]),
    )
    .await?;
    assert_eq!(status["ok"], true, "{status:#}");
    let logs = setup.pullkey.logs().await?;
    assert!(!logs.contains("cannot pull"), "{logs}");
    assert!(bound.events("CredentialUnavailable").await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_deny_revokes_a_team_and_an_addition_reaches_one_namespace() -> Result<()> {
    let lab = &Lab::join().await?;
    let setup = &lab.prepare().await?;
    let (host, name) = (&setup.registry.host, setup.pullkey.secret_name());
    let (shop, bank) = (
        team(lab, setup, "shop").await?,
        team(lab, setup, "bank").await?,
    );
    install(setup, json!({})).await?;
    bank.account_lists("default", &[&name]).await?;
    let (deny, extra) = (
        json!({"server": host, "namespaces": [bank.name], "deny": true}),
        lab.push(&setup.registry, "pay/client:1").await?,
    );
    let entries = json!([
        {"server": host, "namespaces": [shop.name, bank.name], "addRepositories": ["pay/client"]},
        deny, deny, setup.pullkey.values()["registries"][0],
    ]);
    setup
        .pullkey
        .upgrade(json!({"registries": entries}))
        .await?;
    setup
        .pullkey
        .logged("registries[2] can never match")
        .await?;
    bank.secret_goes(&name).await?;
    assert!(
        bank.try_pod(&pod(&extra))
            .await?
            .warnings
            .concat()
            .contains("is not granted")
    );
    secret_where(setup, &shop, "the addition is in", |now| {
        now.covers(host, "pay/client")
    })
    .await?;
    shop.run(&extra).await?;
    let doctor = pullkey(&[
        "doctor",
        "-n",
        &bank.name,
        "--installation",
        &location(setup),
    ]);
    assert_says(&doctor.failure().await?, &["registries[1] denies it"]);
    Ok(())
}
