//! The leader's work on the Secret: making it, and mending it.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{ResourceQuota, Secret};
use kube::{ResourceExt, api::DeleteParams};
use lab::{
    Lab, account, azure::TOKEN_USER, docker_config, kubectl, pull_secrets, references, until,
};
use serde_json::json;

use crate::pods::{unnamed_pod, warned};

#[tokio::test]
async fn a_namespace_with_no_pod_gets_a_secret_that_no_gitops_tool_would_prune() -> Result<()> {
    let lab = Lab::join().await?;
    let (setup, namespace) = (lab.shared().await?, lab.namespace().await?);
    // From here on, nothing in this namespace passes through admission by itself.
    namespace.account("default").await?;
    let tracked = json!({"pullkey/inject": "enabled", "app.kubernetes.io/instance": "shop"});
    namespace.label(tracked).await?;

    let (secret, host) = (setup.secret(&namespace).await?, &setup.registry.host);
    let password = secret.password(host)?;
    assert!(setup.registry.honours(password));
    assert_eq!(secret.config, docker_config(host, TOKEN_USER, password));
    let expiry = lab::azure::claims_of(password).unwrap()["exp"].as_i64();
    assert_eq!(Some(secret.expires_at()?.as_second()), expiry);

    let object = &secret.object;
    assert_eq!(
        object.type_.as_deref(),
        Some("kubernetes.io/dockerconfigjson")
    );
    assert_eq!(object.immutable, None);
    assert_eq!(object.owner_references(), []);
    let ours = ("app.kubernetes.io/managed-by".into(), "pullkey".into());
    assert_eq!(object.labels(), &BTreeMap::from([ours]));
    let annotations: Vec<_> = object.annotations().keys().collect();
    assert_eq!(annotations, ["pullkey/expires-at", "pullkey/record"]);
    Ok(())
}

#[tokio::test]
async fn a_damaged_secret_is_mended_in_place_and_keeps_what_others_added() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.shared().await?;
    let host = &setup.registry.host;
    let config = |config: String| json!({"stringData": {".dockerconfigjson": config}});
    let edits = [
        config("{}".into()),
        config(docker_config(host, TOKEN_USER, "wrong").to_string()),
        // It is still ours by its field manager.
        json!({"metadata": {"labels": {"app.kubernetes.io/managed-by": null}}}),
        json!({"metadata": {"annotations": {"pullkey/record": "[", "pullkey/expires-at": "never"}}}),
    ];
    let theirs = json!({
        "metadata": {"labels": {"team": "shop"}, "annotations": {"note": "keep"}},
        "stringData": {"readme": "keep"},
    });

    try_join_all(edits.map(async |edit| {
        let namespace = setup.served_namespace().await?;
        let before: Secret = namespace.merge("acr-pull", theirs.clone()).await?;
        let damaged: Secret = namespace.merge("acr-pull", edit).await?;

        let mended = until(
            "the Secret is written again",
            || namespace.pull_secret("acr-pull"),
            |secret| secret.object != damaged,
        )
        .await?;
        assert!(setup.registry.honours(mended.password(host)?));
        mended.expires_at()?;
        assert_eq!(mended.object.uid(), before.uid());
        assert_eq!(mended.object.labels(), before.labels());
        assert_eq!(mended.object.annotations()["note"], "keep");
        assert!(mended.object.data.unwrap().contains_key("readme"));
        anyhow::Ok(())
    }))
    .await?;
    Ok(())
}

#[tokio::test]
async fn a_secret_that_is_deleted_or_made_immutable_is_made_anew() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.shared().await?;
    let namespace = setup.served_namespace().await?;
    let first = setup.secret(&namespace).await?;

    let secrets = namespace.api::<Secret>();
    secrets.delete("acr-pull", &DeleteParams::default()).await?;
    let second = setup.secret(&namespace).await?;
    assert_ne!(second.uid(), first.uid());

    let finalizers = |list| json!({"immutable": true, "metadata": {"finalizers": list}});
    namespace
        .merge::<Secret>("acr-pull", finalizers(json!(["example.test/hold"])))
        .await?;
    let event = namespace.event("SecretWriteFailed").await?;
    assert!(
        event.contains("a finalizer keeps it. Remove example.test/hold"),
        "{event}"
    );
    let event = namespace.event("SecretReplaced").await?;
    assert!(event.contains("restart those pods"), "{event}");
    namespace
        .merge::<Secret>("acr-pull", finalizers(json!(null)))
        .await?;
    until(
        "the Secret can be renewed again",
        || setup.secret(&namespace),
        |secret| secret.object.immutable.is_none(),
    )
    .await?;
    Ok(())
}

#[tokio::test]
async fn a_namespace_that_cannot_be_written_holds_up_no_other_and_heals_later() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.shared().await?;

    let terminating = lab.namespace().await?;
    let held = json!({"metadata": {"name": "held", "finalizers": ["example.test/hold"]}});
    terminating.create("configmaps", &held).await?;
    kubectl(&["delete", "namespace", &terminating.name, "--wait=false"])
        .run()
        .await?;

    let full = lab.namespace().await?;
    let quota = json!({"metadata": {"name": "none"}, "spec": {"hard": {"secrets": "0"}}});
    full.create("resourcequotas", &quota).await?;
    let probe = json!({"metadata": {"name": "probe"}});
    until(
        "the quota is in force",
        || full.post("secrets?dryRun=All", &probe),
        |reply| reply.body["message"].to_string().contains("exceeded quota"),
    )
    .await?;

    setup.opt_in(&terminating).await?;
    setup.opt_in(&full).await?;
    let event = full.event("SecretWriteFailed").await?;
    assert!(event.contains("exceeded quota"), "{event}");
    setup.served_namespace().await?;

    // A pod's list can never change, so it gets the reference now. An account's can, so it waits.
    let mut pod = unnamed_pod(&setup.image);
    pod["spec"]["imagePullSecrets"] = references(&["own"]);
    let reply = warned(&full, &pod, "exceeded quota").await?;
    assert_eq!(pull_secrets(&reply.body), ["own", "acr-pull"]);
    let reply = full
        .create("serviceaccounts", &account("late", &[]))
        .await?;
    assert_eq!(pull_secrets(&reply.body), [""; 0]);

    let quotas = full.api::<ResourceQuota>();
    quotas.delete("none", &DeleteParams::default()).await?;
    full.account_lists("late", &["acr-pull"]).await?;
    setup.secret(&full).await?;

    assert!(!terminating.has_secret("acr-pull").await?);
    let release = json!({"metadata": {"finalizers": null}});
    let path = format!("/api/v1/namespaces/{}/configmaps/held", terminating.name);
    lab.request("PATCH", &path, &release).await?;
    Ok(())
}

#[tokio::test]
async fn a_namespace_that_is_recreated_gets_the_same_event_again() -> Result<()> {
    let lab = Lab::join().await?;
    let (setup, name) = (lab.shared().await?, lab::unique("test"));
    let raise_event = async || {
        let namespace = lab.namespace_named(&name, json!({})).await?;
        namespace.create_foreign_secret("acr-pull").await?;
        setup.opt_in(&namespace).await?;
        namespace.event("ForeignSecret").await?;
        anyhow::Ok(namespace)
    };
    raise_event().await?.keep();
    lab::kubectl(&["delete", "namespace", &name]).run().await?;
    raise_event().await?;
    Ok(())
}
