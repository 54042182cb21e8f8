//! What admission and the controller do to a ServiceAccount.
//!
//! The API server gives the account webhook one second, and pullkey gives itself less. A request
//! that ran out of time is repeated. Any other answer stands.

use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::ResourceExt;
use lab::{Lab, Namespace, Reply, account, idle_pod, pull_secrets, references, unique, until};
use serde_json::{Value, json};

pub const CLIENT_ID: &str = "azure.workload.identity/client-id";

pub fn assert_pullkey_owns_no_field(account: &ServiceAccount) {
    let managers = account.managed_fields().iter();
    let mut managers = managers.filter_map(|fields| fields.manager.as_deref());
    let ours = managers.find(|manager| manager.starts_with("pullkey"));
    assert_eq!(ours, None, "{account:?}");
}

/// The account that `request` gives, the first time that the webhook has time to answer.
async fn in_time<F: Future<Output = Result<Reply>>>(
    mut request: impl FnMut() -> F,
) -> Result<ServiceAccount> {
    let attempt = || {
        let (start, reply) = (Instant::now(), request());
        async move { Ok((reply.await, start.elapsed())) }
    };
    let gave_up = |warning: &String| {
        warning.ends_with("too slow") || warning.ends_with("It is being written.")
    };
    let (reply, _) = until(
        "the webhook answers in time",
        attempt,
        |(reply, took)| match reply {
            Ok(reply) => *took < Duration::from_secs(1) && !reply.warnings.iter().any(gave_up),
            Err(_) => true,
        },
    )
    .await?;
    Ok(serde_json::from_value(reply?.body)?)
}

async fn patch(lab: &Lab, namespace: &Namespace, name: &str, change: &Value) -> Result<Reply> {
    let path = format!(
        "/api/v1/namespaces/{}/serviceaccounts/{name}",
        namespace.name
    );
    lab.request("PATCH", &path, change).await
}

/// Creates an account, requires that the reply lists `expected`, and returns its name.
async fn created(
    namespace: &Namespace,
    resource: &str,
    mut manifest: Value,
    expected: &[&str],
) -> Result<String> {
    manifest["metadata"]["name"] = Value::Null;
    manifest["metadata"]["generateName"] = "account-".into();
    let account = in_time(|| namespace.create(resource, &manifest)).await?;
    assert_eq!(pull_secrets(&account), expected);
    Ok(account.name_any())
}

#[tokio::test]
async fn the_reference_is_appended_on_create_and_on_update() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.shared().await?;
    let namespace = setup.served_namespace().await?;
    let (manifest, expected) = (account("", &["z", "a"]), ["z", "a", "acr-pull"]);

    let dry_run = "serviceaccounts?dryRun=All";
    created(&namespace, dry_run, manifest.clone(), &expected).await?;
    let name = created(&namespace, "serviceaccounts", manifest, &expected).await?;

    let replacement = json!({"imagePullSecrets": references(&["new"])});
    let updated = in_time(|| patch(&lab, &namespace, &name, &replacement)).await?;
    assert_eq!(pull_secrets(&updated), ["new", "acr-pull"]);
    Ok(())
}

#[tokio::test]
async fn an_account_from_before_the_label_gets_the_reference_and_no_new_owner() -> Result<()> {
    let lab = Lab::join().await?;
    let (setup, namespace) = (lab.shared().await?, lab.namespace().await?);
    namespace
        .create("serviceaccounts", &account("early", &["z", "a"]))
        .await?;
    let before = namespace.account("early").await?;
    setup.opt_in(&namespace).await?;

    let after = namespace
        .account_lists("early", &["z", "a", "acr-pull"])
        .await?;
    assert_eq!(after.managed_fields(), before.managed_fields());
    assert_pullkey_owns_no_field(&namespace.account_lists("default", &["acr-pull"]).await?);
    Ok(())
}

#[tokio::test]
async fn an_account_with_a_cloud_identity_is_patched_only_if_it_asks() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.shared().await?;
    let namespace = setup.served_namespace().await?;
    let mut manifest = account("flux", &[]);
    for key in [
        CLIENT_ID,
        "eks.amazonaws.com/role-arn",
        "iam.gke.io/gcp-service-account",
        "gcp.auth.fluxcd.io/workload-identity-provider",
    ] {
        manifest["metadata"] = json!({"name": unique("flux"), "annotations": {key: "any"}});
        let reply = namespace.create("serviceaccounts", &manifest).await?;
        assert_eq!(pull_secrets(&reply.body), [""; 0], "{key}");
        namespace
            .account_stays(
                &serde_json::from_value(reply.body)?,
                setup.controller_has_looked(),
            )
            .await?;
    }

    manifest["metadata"]["labels"] = json!({"pullkey/inject": "enabled"});
    created(&namespace, "serviceaccounts", manifest, &["acr-pull"]).await?;
    Ok(())
}

#[tokio::test]
async fn the_reference_is_removed_only_by_the_request_that_excludes_the_account() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.shared().await?;
    let namespace = setup.served_namespace().await?;

    for metadata in [
        json!({"annotations": {CLIENT_ID: "any"}}),
        json!({"annotations": {"pullkey/inject": "disabled"}}),
        json!({"labels": {"pullkey/inject": "disabled"}}),
    ] {
        let excluded = in_time(|| async {
            let name = unique("account");
            let manifest = account(&name, &["z", "acr-pull", "a"]);
            namespace.create("serviceaccounts", &manifest).await?;
            patch(&lab, &namespace, &name, &json!({"metadata": metadata})).await
        })
        .await?;
        assert_eq!(pull_secrets(&excluded), ["z", "a"]);
        let name = excluded.name_any();

        let declared = json!({"imagePullSecrets": references(&["acr-pull"])});
        namespace.merge::<ServiceAccount>(&name, declared).await?;
        let later = json!({"metadata": {"labels": {"changed": "yes"}}});
        let later: ServiceAccount = namespace.merge(&name, later).await?;
        assert_eq!(pull_secrets(&later), ["acr-pull"], "{metadata}");
    }
    Ok(())
}

#[tokio::test]
async fn a_patch_that_a_policy_refuses_is_one_event_and_no_loop() -> Result<()> {
    let lab = Lab::join().await?;
    let (setup, namespace) = (lab.shared().await?, lab.namespace().await?);
    namespace
        .create("serviceaccounts", &account("audited", &[]))
        .await?;
    let policy = namespace.freeze_account("audited").await?;
    let probes = policy.refusals().await?;
    setup.opt_in(&namespace).await?;

    let event = namespace.event("AccountPatchRefused").await?;
    assert!(event.contains("frozen"), "{event}");
    assert!(event.contains("injectServiceAccounts"), "{event}");
    namespace.account_lists("default", &["acr-pull"]).await?;
    let mut pod = idle_pod(&setup.image);
    pod["spec"]["serviceAccountName"] = "audited".into();
    let reply = namespace.try_pod(&pod).await?;
    assert_eq!(pull_secrets(&reply.body), ["acr-pull"]);

    // This makes the controller look at the namespace again.
    namespace
        .create("serviceaccounts", &account("later", &[]))
        .await?;
    namespace
        .account_stays(
            &namespace.account("audited").await?,
            setup.controller_has_looked(),
        )
        .await?;
    assert_eq!(policy.refusals().await? - probes, 1);
    assert_eq!(namespace.events("AccountPatchRefused").await?.len(), 1);
    policy.remove().await
}

#[tokio::test]
async fn in_pod_only_mode_pods_are_patched_and_accounts_are_not() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.setup(json!({"injectServiceAccounts": false})).await?;
    let namespace = setup.namespace().await?;
    setup.secret(&namespace).await?;

    let reply = namespace.try_pod(&idle_pod(&setup.image)).await?;
    assert_eq!(pull_secrets(&reply.body), [setup.pullkey.secret_name()]);
    namespace
        .create("serviceaccounts", &account("own", &["own"]))
        .await?;
    let own = namespace.account("own").await?;
    namespace
        .account_stays(&own, setup.controller_has_looked())
        .await?;
    assert_eq!(pull_secrets(&own), ["own"]);
    assert_eq!(pull_secrets(&namespace.account("default").await?), [""; 0]);
    Ok(())
}
