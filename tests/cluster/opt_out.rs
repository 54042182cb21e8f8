//! Leaving: the references go first, and the Secret last.

use std::{slice::from_ref, sync::Arc, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::ResourceExt;
use lab::{
    Lab, Namespace, Setup, account, clock_passes, eventually, pull_secrets, pullkey, references,
    until,
};
use serde_json::json;
use tokio::sync::Semaphore;

use crate::{
    check::assert_says,
    doctor::{location, report},
    other_webhook::OtherWebhook,
};

fn version(object: &impl ResourceExt) -> u64 {
    object.resource_version().unwrap().parse().unwrap()
}

#[tokio::test]
async fn disabled_empties_the_secret_then_removes_the_references_and_then_the_secret_only_once()
-> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.shared().await?;
    let namespace = setup.served_namespace().await?;
    let manifest = account("app", &["z", "acr-pull", "a"]);
    namespace.create("serviceaccounts", &manifest).await?;
    let before = namespace.account("app").await?;
    // A finalizer keeps the version at which the Secret was deleted.
    let finalizers = |list| json!({"metadata": {"finalizers": list}});
    let held = finalizers(json!(["example.test/hold"]));
    namespace.merge::<Secret>("acr-pull", held).await?;

    namespace
        .label(json!({"pullkey/inject": "disabled"}))
        .await?;
    let deleted = until(
        "the Secret is being deleted",
        || namespace.pull_secret("acr-pull"),
        |secret| secret.object.metadata.deletion_timestamp.is_some(),
    )
    .await?;
    assert_eq!(deleted.config, json!({"auths": {}}));
    for (name, list) in [("default", &[][..]), ("app", &["z", "a"])] {
        let account = namespace.account(name).await?;
        assert_eq!(pull_secrets(&account), list);
        assert!(version(&account) < version(&deleted.object));
    }
    let after = namespace.account("app").await?;
    assert_eq!(after.managed_fields(), before.managed_fields());

    // From now on, an entry of that name is its owner's.
    let declared = json!({"imagePullSecrets": references(&["acr-pull"])});
    let declared: ServiceAccount = namespace.merge("app", declared).await?;
    namespace
        .account_stays(&declared, setup.controller_has_looked())
        .await?;

    // The namespace may come back even before the Secret has gone.
    setup.opt_in(&namespace).await?;
    let refilled = setup
        .pullkey
        .secret_for(&namespace, &setup.registry.host)
        .await?;
    assert_eq!(refilled.uid(), deleted.uid());
    let released = finalizers(json!(null));
    namespace.merge::<Secret>("acr-pull", released).await?;
    assert_ne!(setup.secret(&namespace).await?.uid(), deleted.uid());
    namespace.account_lists("default", &["acr-pull"]).await?;
    assert_eq!(namespace.events("SecretWriteFailed").await?, []);
    Ok(())
}

#[tokio::test]
async fn an_entry_is_never_removed_where_pullkey_has_no_secret() -> Result<()> {
    let lab = Lab::join().await?;
    let (setup, namespace) = (lab.shared().await?, lab.namespace().await?);
    namespace.create_foreign_secret("acr-pull").await?;
    let manifest = account("app", &["acr-pull"]);
    namespace.create("serviceaccounts", &manifest).await?;
    let declared = namespace.account("app").await?;

    namespace
        .label(json!({"pullkey/inject": "disabled"}))
        .await?;
    namespace
        .account_stays(&declared, setup.controller_has_looked())
        .await
}

#[tokio::test]
async fn a_vanished_label_waits_for_expiry_and_a_blocked_clean_up_resumes() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.prepare().await?;
    setup.registry.set_token_lifetime(Duration::from_secs(30));
    setup.pullkey.install(json!({"renewEvery": "3s"})).await?;
    tokio::try_join!(
        the_secret_goes_when_it_expires(&setup),
        a_label_that_returns_cancels_that(&setup),
    )?;
    a_reference_that_stays_keeps_an_empty_secret_even_over_a_restart(&setup).await
}

async fn the_secret_goes_when_it_expires(setup: &Setup) -> Result<()> {
    let namespace = setup.served_namespace().await?;
    namespace.label(json!({&setup.pullkey.name: null})).await?;
    let event = namespace.event("OptInLost").await?;
    assert!(event.contains("Restore the label"), "{event}");
    let last = setup.secret(&namespace).await?;

    namespace.secret_goes(&setup.pullkey.secret_name()).await?;
    assert!(Timestamp::now() >= last.expires_at()?);
    assert_eq!(pull_secrets(&namespace.account("default").await?), [""; 0]);
    Ok(())
}

async fn a_label_that_returns_cancels_that(setup: &Setup) -> Result<()> {
    let namespace = setup.served_namespace().await?;
    let default = namespace.account("default").await?;
    namespace.label(json!({&setup.pullkey.name: null})).await?;
    namespace.event("OptInLost").await?;
    let last = setup.secret(&namespace).await?;

    setup.opt_in(&namespace).await?;
    clock_passes(last.expires_at()?).await?;
    namespace
        .account_stays(&default, setup.controller_has_looked())
        .await?;
    assert_eq!(setup.renewal(&namespace, &last).await?.uid(), last.uid());
    Ok(())
}

async fn a_reference_that_stays_keeps_an_empty_secret_even_over_a_restart(
    setup: &Setup,
) -> Result<()> {
    let (namespace, name) = (setup.served_namespace().await?, setup.pullkey.secret_name());
    let manifest = account("audited", &["own", &name]);
    namespace.create("serviceaccounts", &manifest).await?;
    let policy = namespace.freeze_account("audited").await?;

    namespace
        .label(json!({"pullkey/inject": "disabled"}))
        .await?;
    let event = namespace.event("CleanupBlocked").await?;
    assert!(event.contains("ServiceAccount audited"), "{event}");
    assert_eq!(
        namespace.pull_secret(&name).await?.config,
        json!({"auths": {}})
    );
    namespace.account_lists("default", &[]).await?;

    setup.pullkey.scale(0).await?;
    policy.remove().await?;
    setup.pullkey.scale(1).await?;
    namespace.secret_goes(&name).await?;
    assert_eq!(pull_secrets(&namespace.account("audited").await?), ["own"]);
    Ok(())
}

#[tokio::test]
async fn a_replicators_copy_is_neither_reported_nor_removed() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.shared().await?;
    let original = json!(setup.secret(&setup.namespace().await?).await?.object);
    let (namespace, metadata) = (lab.namespace().await?, &original["metadata"]);
    let mut copy = original.clone();
    copy["metadata"] = json!({"name": "acr-pull", "labels": metadata["labels"], "annotations": metadata["annotations"]});
    namespace.create("secrets", &copy).await?;
    let copy = namespace.pull_secret("acr-pull").await?;

    // Events are written in order, so a later one shows that there was none before it.
    let control = setup.served_namespace().await?;
    control.label(json!({"pullkey/inject": null})).await?;
    control.event("OptInLost").await?;
    assert_eq!(namespace.events("OptInLost").await?, []);
    let status = async |namespace: &Namespace| {
        let args = [
            "status",
            "-n",
            &namespace.name,
            "--installation",
            &location(&setup),
        ];
        anyhow::Ok(report(&lab, pullkey(&args)).await?.to_string())
    };
    assert_says(&status(&control).await?, &["No longer opted in"]);
    let said = status(&namespace).await?;
    assert!(!said.contains("No longer opted in"), "{said}");
    namespace
        .label(json!({"pullkey/inject": "disabled"}))
        .await?;
    namespace
        .secret_stays(&copy, setup.controller_has_looked())
        .await
}

#[tokio::test]
async fn an_opt_out_does_not_wait_for_accounts_that_are_not_stored_yet() -> Result<()> {
    opt_out_while_accounts_are_created(async |_, _| Ok(())).await
}

#[tokio::test]
#[ignore = "waits 40 s for the second look at new accounts: ./dev test --slow"]
async fn accounts_that_are_stored_after_the_clean_up_lose_the_reference_too() -> Result<()> {
    opt_out_while_accounts_are_created(async |namespace, generated| {
        namespace.account_lists("own-list", &["own"]).await?;
        namespace.account_lists(generated, &[]).await.map(drop)
    })
    .await
}

/// `afterwards` gets the namespace, and the name of the account that had only a `generateName`.
async fn opt_out_while_accounts_are_created(
    afterwards: impl AsyncFnOnce(&Namespace, &str) -> Result<()>,
) -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.shared().await?;
    let (namespace, traffic) = (
        setup.served_namespace().await?,
        setup.pullkey.traffic(from_ref(&setup.registry)).await?,
    );
    // Somebody else's webhook holds each account between pullkey's review and its storage.
    let (arrived, gate) = (Arc::new(Semaphore::new(0)), Arc::new(Semaphore::new(0)));
    let slow = OtherWebhook {
        kind: "Validating",
        namespace_labels: json!({"kubernetes.io/metadata.name": namespace.name}),
        operations: &["CREATE"],
        resource: "serviceaccounts",
    };
    let signals = (arrived.clone(), gate.clone());
    slow.start(&lab, &namespace, move |request| {
        let (arrived, gate) = signals.clone();
        async move {
            if request["dryRun"] != true {
                arrived.add_permits(1);
                gate.acquire().await.ok();
            }
            json!({"warnings": ["held"]})
        }
    })
    .await?;
    let dry_run = account("probe", &[]);
    eventually("the other webhook is called", || async {
        let reply = namespace
            .post("serviceaccounts?dryRun=All", &dry_run)
            .await?;
        anyhow::ensure!(
            reply
                .warnings
                .iter()
                .any(|warning| warning.contains("held"))
        );
        Ok(())
    })
    .await?;

    let race = async {
        let manifests = [
            account("declared", &["acr-pull"]),
            account("own-list", &["own"]),
            json!({"metadata": {"generateName": "job-"}}),
        ];
        let posts = futures::future::try_join_all(
            manifests
                .iter()
                .map(|manifest| namespace.create("serviceaccounts", manifest)),
        );
        let opt_out = async {
            arrived.acquire_many(3).await?.forget();
            namespace
                .label(json!({"pullkey/inject": "disabled"}))
                .await?;
            namespace.secret_goes("acr-pull").await?;
            gate.close();
            Ok(())
        };
        let (created, ()) = tokio::try_join!(posts, opt_out)?;
        assert_eq!(pull_secrets(&created[1].body), ["own", "acr-pull"]);
        assert_eq!(pull_secrets(&created[2].body), ["acr-pull"]);
        let generated = created[2].body["metadata"]["name"].as_str().unwrap();
        afterwards(&namespace, generated).await?;
        namespace
            .account_lists("declared", &["acr-pull"])
            .await
            .map(drop)
    };
    traffic
        .during(
            "Another namespace opts out while its accounts are being created",
            race,
        )
        .await?
        .unharmed()
}
