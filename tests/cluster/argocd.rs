//! The credential Secrets in Argo CD's namespace.

mod controller;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::DeleteParams};
use lab::{Lab, Scratch, azure::TOKEN_USER, crane, docker_config, eventually, pullkey};
use serde_json::json;

use crate::{
    check::assert_says,
    doctor::{location, report},
    flux::{pull_chart, push_chart},
    install::install,
};

pub fn fields(secret: &Secret) -> BTreeMap<&str, &str> {
    let data = secret.data.iter().flatten();
    data.map(|(key, value)| (&**key, str::from_utf8(&value.0).unwrap()))
        .collect()
}

#[tokio::test]
async fn argo_cd_gets_a_renewed_credential_for_each_way_that_it_spells_a_registry() -> Result<()> {
    let lab = Lab::join().await?;
    let (setup, argocd) = (lab.prepare().await?, lab.namespace().await?);
    let host = &setup.registry.host;
    let registries = json!([{"server": host, "repositories": ["charts/shop"]}]);
    let values = json!({
        "registries": null,
        "argocd": {"namespace": argocd.name, "registries": registries, "bareHost": true},
        "renewEvery": "3s",
    });
    tokio::try_join!(setup.pullkey.install(values), push_chart(&setup.registry))?;
    let secrets = argocd.api::<Secret>();
    let written = async |name: &str, old: Option<&Secret>| {
        eventually(&format!("{name} has a new password"), || async {
            let new = secrets.get(name).await?;
            ensure!(old.is_none_or(|old| old.data != new.data), "it has not");
            Ok(new)
        })
        .await
    };

    // A prefix ends in a slash, or it would match a look-alike host.
    for (suffix, secret_type, mut expected) in [
        (
            "helm",
            "repo-creds",
            json!({"type": "helm", "enableOCI": "true", "url": format!("{host}/")}),
        ),
        (
            "helm-root",
            "repository",
            json!({"type": "helm", "enableOCI": "true", "url": host}),
        ),
        (
            "oci",
            "repo-creds",
            json!({"type": "oci", "url": format!("oci://{host}/")}),
        ),
    ] {
        let name = format!("{}-{host}-{suffix}", setup.pullkey.name);
        let first = written(&name, None).await?;
        let renewed = written(&name, Some(&first)).await?;
        assert_eq!(renewed.uid(), first.uid());
        let labels = json!({
            "app.kubernetes.io/managed-by": "pullkey",
            "argocd.argoproj.io/secret-type": secret_type,
        });
        assert_eq!(json!(renewed.labels()), labels);

        let password = fields(&renewed)["password"];
        expected["username"] = TOKEN_USER.into();
        expected["password"] = password.into();
        assert_eq!(json!(fields(&renewed)), expected);
        let config = docker_config(host, TOKEN_USER, password);
        pull_chart(&setup.registry, &config).await?;
        let fetch = crane(&["manifest", &setup.image]).docker_config(&config);
        assert!(fetch.failure().await?.contains("UNAUTHORIZED"));

        secrets.delete(&name, &DeleteParams::default()).await?;
        written(&name, None).await?;
    }
    assert!(!argocd.has_secret(&setup.pullkey.secret_name()).await?);

    let status = || async {
        anyhow::Ok(
            report(
                &lab,
                pullkey(&["status", "--installation", &location(&setup)]),
            )
            .await?
            .to_string(),
        )
    };
    assert_says(&status().await?, &["Set argocd.bareHost to false"]);
    let bare = format!("{}-{host}-helm-root", setup.pullkey.name);
    let old = secrets.get(&bare).await?;
    let defaults = json!({"namespace": argocd.name, "registries": registries});
    setup.pullkey.set(&json!({"argocd": defaults}));
    let files = Scratch::new()?;
    let said = install(&setup, &files, &["--yes"])?.output().await?.text();
    assert_says(&said, &[&bare, "argocd.bareHost: true keeps it"]);
    assert!(!argocd.has_secret(&bare).await?, "{said}");

    // Plain Helm would have left it behind.
    let left = json!({"metadata": {"name": bare, "labels": old.labels()}, "data": old.data});
    argocd.create("secrets", &left).await?;
    let said = status().await?;
    assert!(!said.contains("bareHost"), "{said}");
    assert_says(
        &said,
        &["-helm-root is pullkey's, but no installation renews it"],
    );
    let (name, secret) = (&setup.pullkey.name, &setup.pullkey.secret_name());
    pullkey(&["cleanup", "--yes", "--name", name, "--secret-name", secret])
        .run()
        .await?;
    for (suffix, stays) in [("helm", true), ("helm-root", false), ("oci", true)] {
        assert_eq!(
            argocd
                .has_secret(&format!("{}-{host}-{suffix}", setup.pullkey.name))
                .await?,
            stays
        );
    }
    Ok(())
}
