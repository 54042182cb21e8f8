//! Moving in: taking over a pull Secret that something else made.

use std::{cell::Cell, time::Duration};

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::PostParams};
use lab::{
    Lab, Namespace, Setup, account, clock_passes, docker_config, pod, pullkey, references, until,
};
use serde_json::json;

use crate::{doctor::location, first_pod::assert_no_pull_failed};

#[tokio::test]
async fn an_existing_secret_is_adopted_unless_something_would_be_lost() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.prepare().await?;
    setup.registry.set_token_lifetime(Duration::from_secs(10));
    let metadata = json!({
        "labels": {"velero.io/exclude-from-backup": "true"},
        "annotations": {"example.test/note": "a: \"b\" {{ c }}"},
    });
    let values = json!({"adoptExisting": true, "secretMetadata": metadata});
    setup.pullkey.install(values).await?;

    let secret = a_stale_backup_is_renewed_at_once(&setup).await?;
    assert_eq!(secret.labels()["velero.io/exclude-from-backup"], "true");
    assert_eq!(
        secret.annotations()["example.test/note"],
        metadata["annotations"]["example.test/note"]
    );
    let namespaces = [
        lab.namespace().await?,
        lab.namespace().await?,
        lab.namespace().await?,
        lab.namespace().await?,
    ];
    tokio::try_join!(
        no_pull_fails_during_the_cut_over(&setup, &namespaces[0]),
        a_host_that_would_be_dropped_stops_it(&setup, &namespaces[1]),
        a_reference_that_was_there_before_stays(&setup, &namespaces[2]),
        a_spelling_that_only_the_kubelet_reads_stops_it(&setup, &namespaces[3]),
    )?;
    Ok(())
}

/// Leaves the registry with long-lived tokens, so that no renewal is due for half an hour.
async fn a_stale_backup_is_renewed_at_once(setup: &Setup) -> Result<Secret> {
    let namespace = setup.namespace().await?;
    let backup = setup.secret(&namespace).await?;
    setup.registry.set_token_lifetime(Duration::from_hours(3));
    let far = backup.expires_at()? + Duration::from_hours(1);
    until(
        "the token is a long-lived one",
        || setup.secret(&namespace),
        |secret| secret.expires_at().is_ok_and(|expiry| expiry > far),
    )
    .await?;
    clock_passes(backup.expires_at()?).await?;

    let mut restored = backup.object.clone();
    restored.metadata.resource_version = None;
    let (name, params) = (restored.name_any(), PostParams::default());
    namespace.api().replace(&name, &params, &restored).await?;
    let renewed = setup.renewal(&namespace, &backup).await?;
    assert!(renewed.expires_at()? > far);
    Ok(renewed.object)
}

async fn no_pull_fails_during_the_cut_over(setup: &Setup, namespace: &Namespace) -> Result<()> {
    let name = setup.pullkey.secret_name();
    let config = setup.registry.owner_config()?;
    let old = namespace.create_pull_secret(&name, &config).await?;
    let owner = json!({"metadata": {"name": "owner"}});
    let owner = namespace.create("configmaps", &owner).await?.body;
    let ties = json!({"metadata": {
        "labels": {"app.kubernetes.io/instance": "shop", "team": "shop"},
        "annotations": {"kubectl.kubernetes.io/last-applied-configuration": config.to_string(), "kapp.k14s.io/original": config.to_string()},
        "ownerReferences": [
            {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner["metadata"]["uid"]},
        ],
    }});
    namespace.merge::<Secret>(&name, ties).await?;

    let run_a_pod = async || {
        let mut manifest = pod(&setup.image);
        manifest["spec"]["imagePullSecrets"] = references(&[&name]);
        namespace
            .running(&namespace.create_pod(&manifest).await?)
            .await
    };
    run_a_pod().await?;
    let adopted = Cell::new(false);
    let pods = async {
        while !adopted.get() {
            run_a_pod().await?;
        }
        run_a_pod().await
    };
    let cut_over = async {
        setup.opt_in(namespace).await?;
        namespace.event("Adopted").await?;
        adopted.set(true);
        Ok(())
    };
    tokio::try_join!(pods, cut_over)?;
    assert_no_pull_failed(namespace).await?;

    let new = setup.renewal(namespace, &old).await?;
    assert_eq!(new.uid(), old.uid());
    assert_eq!(new.object.owner_references(), []);
    let labels = new.object.labels();
    assert!(labels.contains_key("team") && !labels.contains_key("app.kubernetes.io/instance"));
    let metadata = json!(new.object.metadata).to_string();
    assert!(!metadata.contains(old.password(&setup.registry.host)?));
    Ok(())
}

async fn a_host_that_would_be_dropped_stops_it(setup: &Setup, namespace: &Namespace) -> Result<()> {
    let (name, ours) = (setup.pullkey.secret_name(), setup.registry.owner_config()?);
    let mut both = ours.clone();
    both["auths"]["ghcr.io"] =
        docker_config("ghcr.io", "team", "theirs")["auths"]["ghcr.io"].take();
    let old = namespace.create_pull_secret(&name, &both).await?;
    setup.opt_in(namespace).await?;

    let event = namespace.event("AdoptionRefused").await?;
    assert!(event.contains("ghcr.io"), "{event}");
    let status = [
        "status",
        "-n",
        &namespace.name,
        "--installation",
        &location(setup),
    ];
    let status = pullkey(&status).failure().await?;
    assert!(
        status.contains("credential for ghcr.io") && !status.contains("adoptExisting"),
        "{status}"
    );
    namespace
        .secret_stays(&old, setup.controller_has_looked())
        .await?;

    let advice_followed = json!({"stringData": {".dockerconfigjson": ours.to_string()}});
    namespace.merge::<Secret>(&name, advice_followed).await?;
    assert_eq!(setup.renewal(namespace, &old).await?.uid(), old.uid());
    Ok(())
}

async fn a_spelling_that_only_the_kubelet_reads_stops_it(
    setup: &Setup,
    namespace: &Namespace,
) -> Result<()> {
    let config = json!({"Auths": docker_config("ghcr.io", "team", "theirs")["auths"]});
    let old = namespace
        .create_pull_secret(&setup.pullkey.secret_name(), &config)
        .await?;
    setup.opt_in(namespace).await?;
    let event = namespace.event("AdoptionRefused").await?;
    assert!(event.contains("`auths` alone"), "{event}");
    namespace
        .secret_stays(&old, setup.controller_has_looked())
        .await
}

async fn a_reference_that_was_there_before_stays(
    setup: &Setup,
    namespace: &Namespace,
) -> Result<()> {
    let name = &setup.pullkey.secret_name();
    namespace
        .create_pull_secret(name, &setup.registry.owner_config()?)
        .await?;
    for own in ["web", "leaving"] {
        namespace.apply(&account(own, &[name])).await?;
    }
    setup.opt_in(namespace).await?;
    namespace.account_lists("default", &[name]).await?;
    namespace
        .kubectl(&[
            "label",
            "serviceaccount",
            "leaving",
            "pullkey/inject=disabled",
        ])
        .run()
        .await?;

    namespace
        .label(json!({"pullkey/inject": "disabled"}))
        .await?;
    namespace.account_lists("default", &[]).await?;
    until(
        "the credential is gone",
        || namespace.pull_secret(name),
        |secret| secret.hosts().is_empty(),
    )
    .await?;
    for own in ["web", "leaving"] {
        assert_eq!(
            lab::pull_secrets(&namespace.account(own).await?),
            [name.as_str()]
        );
    }
    Ok(())
}
