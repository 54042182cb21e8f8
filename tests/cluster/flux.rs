//! What Flux needs of the Secret, tried with programs that share its controllers' client libraries.

use std::{fs, path::Path};

use anyhow::Result;
use lab::{
    Lab, Namespace, Setup,
    azure::{Registry, Role},
    crane, flux, helm,
};
use serde_json::{Value, json};
use tempfile::tempdir;

/// Pushes version 1.0.0 of a chart as `charts/shop`.
pub async fn push_chart(registry: &Registry) -> Result<()> {
    let directory = tempdir()?;
    let manifest = "{apiVersion: v2, name: shop, version: 1.0.0}";
    fs::write(directory.path().join("Chart.yaml"), manifest)?;
    helm(&["package", "."])
        .current_dir(&directory)
        .run()
        .await?;
    let repository = format!("oci://{}/charts", registry.host);
    let push = helm(&["push", "shop-1.0.0.tgz", &repository]).current_dir(&directory);
    push.docker_config(&registry.owner_config()?).run().await?;
    Ok(())
}

/// Fetches the newest `charts/shop`, which takes a listing of tags too.
pub async fn pull_chart(registry: &Registry, docker_config: &Value) -> Result<()> {
    let directory = tempdir()?;
    let pull = helm(&["pull", &format!("oci://{}/charts/shop", registry.host)]);
    let pull = pull.current_dir(&directory).docker_config(docker_config);
    pull.run().await?;
    assert!(directory.path().join("shop-1.0.0.tgz").exists());
    Ok(())
}

async fn push_artifact(registry: &Registry, tag: &str) -> Result<()> {
    let reference = format!("oci://{}/manifests/shop:{tag}", registry.host);
    let push = flux(&[
        "push",
        "artifact",
        &reference,
        "--source=lab",
        "--revision=lab",
    ])
    .arg("--path")
    .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/flux"));
    push.docker_config(&registry.owner_config()?).run().await?;
    Ok(())
}

#[tokio::test]
async fn new_tags_and_charts_are_seen_across_two_renewals_with_a_whole_or_a_scoped_token()
-> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.prepare().await?;
    let (pullkey, registry) = (&setup.pullkey, &setup.registry);
    // The principal that CI pushes with, reused as in examples/flux/values.yaml.
    let ci = setup.tenant.application();
    registry.grant(&ci, Role::AcrPush);
    let file = json!({"appId": ci.client_id, "password": ci.add_secret(), "tenant": ci.tenant_id});
    let file = file.to_string();
    let files = [("sp.json", file.as_bytes())];
    pullkey.namespace.put_secret("ci", &files).await?;
    let mut identities = pullkey.values()["identities"].take();
    identities["ci"] =
        json!({"type": "servicePrincipal", "credentialsRef": {"name": "ci", "key": "sp.json"}});
    let scoped = json!({
        "server": registry.host,
        "identity": "ci",
        "namespaces": ["scoped-*"],
        "repositories": ["manifests/shop", "charts/shop"],
    });
    let registries = json!([scoped, {"server": registry.host}]);
    let values = json!({"registries": registries, "identities": identities, "renewEvery": "3s"});
    tokio::try_join!(pullkey.install(values), push_chart(registry))?;
    let whole = setup.served_namespace().await?;
    let scoped = pullkey.opted_in_namespace_like("scoped").await?;

    for tag in ["1.0.0", "1.1.0", "1.2.0"] {
        push_artifact(registry, tag).await?;
        tokio::try_join!(
            sees_and_then_renews(&setup, &whole, tag),
            sees_and_then_renews(&setup, &scoped, tag),
        )?;
    }

    // `serviceAccountName` leads to the same Secret.
    scoped
        .account_lists("default", &[&pullkey.secret_name()])
        .await?;
    let config = setup.secret(&scoped).await?.config;
    let artifact = format!("{}/manifests/shop:1.0.0", registry.host);
    for refused in [&["manifest", &setup.image][..], &["tag", &artifact, "new"]] {
        let failure = crane(refused).docker_config(&config).failure().await?;
        assert!(failure.contains("UNAUTHORIZED"), "{failure}");
    }
    Ok(())
}

async fn sees_and_then_renews(setup: &Setup, namespace: &Namespace, tag: &str) -> Result<()> {
    let secret = setup.secret(namespace).await?;
    let repository = format!("{}/manifests/shop", setup.registry.host);
    for list in [
        crane(&["ls", &repository]),
        flux(&["list", "artifacts", &format!("oci://{repository}")]),
    ] {
        let listing = list.docker_config(&secret.config).run().await?;
        assert!(listing.contains(tag), "{listing}");
    }
    pull_chart(&setup.registry, &secret.config).await?;
    setup.renewal(namespace, &secret).await?;
    Ok(())
}
