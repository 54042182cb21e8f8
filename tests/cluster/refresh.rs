//! `pullkey refresh`, and how soon a new repository is covered without it.

use std::time::Duration;

use anyhow::Result;
use lab::{
    Lab, Namespace, Setup,
    azure::{Fault, Mode, Role},
    crane, eventually_within, pullkey, until,
};
use serde_json::json;

use crate::{
    check::assert_says,
    doctor::{location, report, tenant},
};

/// With a catalog of 2,000 names, and a namespace under a prefix that has no pod.
async fn with_prefix(lab: &Lab) -> Result<(Setup, Namespace)> {
    let setup = lab.prepare().await?;
    let host = &setup.registry.host;
    setup
        .registry
        .list((0..1998).map(|number| format!("other/{number}")));
    let registries = json!([{"server": host, "namespaces": ["whole-*"]}, {"server": host, "repositories": ["shop/*"]}]);
    setup
        .pullkey
        .install(json!({"registries": registries, "replicaCount": 2}))
        .await?;
    let shop = setup.namespace().await?;
    until(
        "it has the catalog's names",
        || setup.secret(&shop),
        |now| now.covers(host, "shop/api"),
    )
    .await?;
    Ok((setup, shop))
}

async fn resolve(setup: &Setup, namespace: &Namespace, image: &str) -> Result<String> {
    let config = setup.secret(namespace).await?.config;
    crane(&["digest", image]).docker_config(&config).run().await
}

#[tokio::test]
async fn it_covers_a_new_repository_survives_a_switch_to_abac_and_loses_nothing_in_an_outage()
-> Result<()> {
    let lab = &Lab::join().await?;
    let (setup, shop) = &with_prefix(lab).await?;
    let (registry, whole) = (
        &setup.registry,
        &setup.pullkey.opted_in_namespace_like("whole").await?,
    );
    let refresh = || pullkey(&["refresh", "--installation", &location(setup)]);
    setup.secret(whole).await?;

    let pushed = lab.push(registry, "shop/new:1").await?;
    assert_says(
        &refresh().run().await?,
        &["Secrets renewed: 2 of 2.", "has signed in again"],
    );
    resolve(setup, shop, &pushed).await?;

    registry.switch_to(Mode::Abac);
    registry.grant(&setup.identity, Role::RepositoryReader);
    resolve(setup, whole, &pushed).await.unwrap_err();
    assert_says(
        &refresh().run().await?,
        &["2 of 2", "could not be read in full"],
    );
    for namespace in [shop, whole] {
        resolve(setup, namespace, &pushed).await?;
    }

    let before = setup.secret(shop).await?;
    registry.fail(&Fault::Unavailable);
    let failed = report(lab, refresh()).await?;
    assert_eq!(
        (&failed["ok"], &failed["renewed"]),
        (&json!(false), &json!([])),
        "{failed:#}"
    );
    assert_eq!(failed["notRenewed"].as_array().unwrap().len(), 2);
    assert_says(&failed["findings"].to_string(), &["503"]);
    assert_eq!(setup.secret(shop).await?.version(), before.version());
    resolve(setup, shop, &pushed).await?;
    registry.recover();
    setup.renewal(shop, &before).await?;

    let admin = tenant(shop, "admin").await?;
    refresh()
        .arg("--kubeconfig")
        .arg(admin.path())
        .failure()
        .await
        .map(drop)
}

#[tokio::test]
#[ignore = "waits for the next read of the catalog: ./dev test --slow"]
async fn a_new_repository_is_covered_within_90_seconds_with_no_pod() -> Result<()> {
    let lab = &Lab::join().await?;
    let (setup, shop) = &with_prefix(lab).await?;
    let pushed = lab.push(&setup.registry, "shop/new:1").await?;
    let covered = || resolve(setup, shop, &pushed);
    eventually_within(Duration::from_secs(90), "it is covered", covered)
        .await
        .map(drop)
}
