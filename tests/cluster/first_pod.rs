//! The promise: label a namespace, and its first pod pulls.

use anyhow::Result;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use lab::{Lab, Namespace, account, kubectl, pod, pull_secrets, unique};
use serde_json::json;

pub async fn assert_no_pull_failed(namespace: &Namespace) -> Result<()> {
    for reason in ["Failed", "BackOff", "FailedToRetrieveImagePullSecret"] {
        let events = namespace.events(reason).await?;
        assert!(events.is_empty(), "{events:#?}");
    }
    Ok(())
}

#[tokio::test]
async fn the_first_pod_of_each_of_twenty_new_namespaces_pulls_at_the_first_try() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.shared().await?;
    try_join_all((0..20).map(|_| async {
        let namespace = setup.namespace().await?;
        namespace.run(&setup.image).await?;
        assert_no_pull_failed(&namespace).await
    }))
    .await?;
    Ok(())
}

#[tokio::test]
async fn the_same_pod_cannot_pull_in_an_unlabelled_namespace() -> Result<()> {
    let lab = Lab::join().await?;
    let (setup, namespace) = (lab.shared().await?, lab.namespace().await?);

    let failure = namespace.fail_to_pull(&setup.image).await?;
    assert!(failure.contains("401"), "{failure}");
    assert!(!namespace.has_secret("acr-pull").await?);
    Ok(())
}

#[tokio::test]
async fn a_namespace_an_account_and_a_pod_can_come_in_one_apply() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.shared().await?;
    let namespace = Namespace::existing(&lab, &unique("test"));
    let mut manifest = pod(&setup.image);
    manifest["metadata"]["name"] = "api".into();
    manifest["spec"]["serviceAccountName"] = "custom".into();
    let labelled = json!({
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {"name": namespace.name, "labels": setup.pullkey.opt_in_labels()},
    });
    let items = [labelled, account("custom", &[]), manifest];
    namespace
        .apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}))
        .await?;

    let pod = namespace.api::<Pod>().get("api").await?;
    assert_eq!(pull_secrets(&pod), ["acr-pull"]);
    namespace.running(&pod).await?;
    assert_no_pull_failed(&namespace).await?;
    kubectl(&["delete", "namespace", &namespace.name, "--wait=false"])
        .run()
        .await?;
    Ok(())
}
