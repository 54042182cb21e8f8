//! What admission does to a pod.

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use lab::{
    Lab, Namespace, Reply, account, azure::Endpoint, idle_pod, pull_secrets, references, until,
};
use serde_json::{Value, json};

use crate::accounts::CLIENT_ID;

fn pod_listing(image: &str, secrets: &[&str]) -> Value {
    let mut pod = idle_pod(image);
    pod["spec"]["imagePullSecrets"] = references(secrets);
    pod
}

/// Makes an account with this metadata and list, and returns a pod that uses it.
async fn pod_of_account(namespace: &Namespace, metadata: Value, secrets: &[&str]) -> Result<Value> {
    let mut manifest = account("", secrets);
    manifest["metadata"] = metadata;
    namespace.create("serviceaccounts", &manifest).await?;
    let mut pod = idle_pod("busybox");
    pod["spec"]["serviceAccountName"] = manifest["metadata"]["name"].take();
    Ok(pod)
}

/// Tries the pod until it gets a warning with `text`: each replica learns of a change in its own time.
pub async fn warned(namespace: &Namespace, pod: &Value, text: &str) -> Result<Reply> {
    until(
        &format!("a warning says {text:?}"),
        || namespace.create("pods", pod),
        |reply| reply.warnings.iter().any(|warning| warning.contains(text)),
    )
    .await
}

/// An idle pod that can be created any number of times.
pub fn unnamed_pod(image: &str) -> Value {
    let mut pod = idle_pod(image);
    pod["metadata"] = json!({"generateName": "pod-"});
    pod
}

#[tokio::test]
async fn the_reference_is_appended_once_and_other_entries_keep_their_order() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.shared().await?;
    let namespace = setup.served_namespace().await?;
    // This account has no list to pass on, so whatever the pod gains is the webhook's doing.
    let metadata = json!({"name": "bare", "annotations": {CLIENT_ID: "any"}});
    let mut pod = pod_of_account(&namespace, metadata, &[]).await?;

    for (list, expected) in [
        (Value::Null, &["acr-pull"][..]),
        (json!([]), &["acr-pull"]),
        (json!([{}]), &["", "acr-pull"]),
        (references(&["z", "a"]), &["z", "a", "acr-pull"]),
        (references(&["acr-pull", "a"]), &["acr-pull", "a"]),
    ] {
        pod["spec"]["imagePullSecrets"] = list;
        let reply = namespace.try_pod(&pod).await?;
        assert_eq!(pull_secrets(&reply.body), expected);
    }
    Ok(())
}

#[tokio::test]
async fn a_pod_keeps_what_it_inherits_from_its_account() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.shared().await?;
    let namespace = setup.served_namespace().await?;
    let metadata = json!({"name": "hub", "annotations": {CLIENT_ID: "any"}});
    let pod = pod_of_account(&namespace, metadata, &["hub"]).await?;

    let reply = namespace.try_pod(&pod).await?;
    assert_eq!(pull_secrets(&reply.body), ["hub", "acr-pull"]);
    Ok(())
}

#[tokio::test]
async fn a_pod_with_a_generated_name_and_a_native_sidecar_changes_in_nothing_else() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.shared().await?;
    let (labelled, plain) = (setup.served_namespace().await?, lab.namespace().await?);
    let mut pod = unnamed_pod("busybox");
    pod["spec"]["imagePullSecrets"] = references(&["own"]);
    // The token's volume has a random name.
    pod["spec"]["automountServiceAccountToken"] = false.into();
    pod["spec"]["initContainers"] =
        json!([{"name": "sidecar", "image": setup.image, "restartPolicy": "Always"}]);

    let mut expected = plain.try_pod(&pod).await?.body["spec"].take();
    expected["imagePullSecrets"] = references(&["own", "acr-pull"]);
    let reply = labelled.try_pod(&pod).await?;
    assert_eq!(reply.body["spec"], expected);
    assert_eq!(reply.warnings, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_pod_from_before_the_label_can_still_be_updated() -> Result<()> {
    let lab = Lab::join().await?;
    let (setup, namespace) = (lab.shared().await?, lab.namespace().await?);
    let old = namespace.create_pod(&idle_pod(&setup.image)).await?;
    setup.opt_in(&namespace).await?;
    namespace.account_lists("default", &["acr-pull"]).await?;

    let change = json!({"metadata": {"labels": {"changed": "yes"}}});
    let updated: Pod = namespace.merge(&old.name_any(), change).await?;
    assert_eq!(updated.spec, old.spec);
    Ok(())
}

#[tokio::test]
async fn mirror_pods_and_those_that_opt_out_are_not_patched() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.shared().await?;
    let namespace = setup.served_namespace().await?;
    let list_of = async |pod: &Value| anyhow::Ok(pull_secrets(&namespace.try_pod(pod).await?.body));

    let mut mirror = idle_pod(&setup.image);
    mirror["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": "hash"});
    mirror["spec"]["nodeName"] = "elsewhere".into();
    assert_eq!(list_of(&mirror).await?, [""; 0]);

    for place in ["labels", "annotations"] {
        let mark = json!({"pullkey/inject": "disabled"});
        let mut pod = pod_listing(&setup.image, &["own"]);
        pod["metadata"][place] = mark.clone();
        assert_eq!(list_of(&pod).await?, ["own"], "{place}");

        // With no list of its own, Kubernetes still gives it the account's.
        pod["spec"]["imagePullSecrets"] = Value::Null;
        let inherited = |list: &Vec<String>| list == &["acr-pull"];
        until("the pod inherits", || list_of(&pod), inherited).await?;

        let pod = pod_of_account(&namespace, json!({"name": place, place: mark}), &[]).await?;
        assert_eq!(list_of(&pod).await?, [""; 0], "{place}");
    }
    Ok(())
}

#[tokio::test]
async fn a_pod_is_not_given_a_reference_that_its_account_forbids() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.shared().await?;
    let namespace = setup.served_namespace().await?;
    let annotations = json!({"kubernetes.io/enforce-mountable-secrets": "true", CLIENT_ID: "any"});

    let metadata = json!({"name": "strict", "annotations": annotations});
    let pod = pod_of_account(&namespace, metadata, &["own"]).await?;
    let reply = namespace.try_pod(&pod).await?;
    assert_eq!(pull_secrets(&reply.body), ["own"]);
    let warnings = reply.warnings.concat();
    assert!(warnings.contains("account strict has"), "{warnings}");

    let metadata = json!({"name": "listing", "annotations": annotations});
    let mut pod = pod_of_account(&namespace, metadata, &["own", "acr-pull"]).await?;
    pod["spec"]["imagePullSecrets"] = references(&["own"]);
    let reply = namespace.try_pod(&pod).await?;
    assert_eq!(pull_secrets(&reply.body), ["own", "acr-pull"]);
    Ok(())
}

#[tokio::test]
async fn a_host_that_the_secret_will_not_serve_is_named_and_never_contacted() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.shared().await?;
    let namespace = setup.served_namespace().await?;
    let other = lab.azure.tenant().registry();
    let look_alike = format!("{}{}", other.host, lab::azure::LOOK_ALIKE_SUFFIX);

    for (host, warning) in [
        (
            &*other.host,
            Some("is not granted to this namespace; give the namespace an entry"),
        ),
        ("Demo.azurecr.io", Some("write the host as demo.azurecr.io")),
        (&look_alike, None),
    ] {
        let mut pod = pod_listing("busybox", &["own"]);
        pod["spec"]["initContainers"] = json!([{"name": "init", "image": format!("{host}/app")}]);
        let reply = namespace.create("pods", &pod).await?;
        assert_eq!(pull_secrets(&reply.body), ["own", "acr-pull"]);
        let found = reply.warnings.iter().find(|found| found.contains(host));
        assert_eq!(found.is_some(), warning.is_some(), "{:?}", reply.warnings);
        if let Some((found, warning)) = found.zip(warning) {
            assert!(found.contains(warning), "{found}");
        }
    }
    assert!(other.calls(Endpoint::Exchange).is_empty());
    assert!(lab.azure.calls_to(&other.host).is_empty());
    assert!(lab.azure.calls_to(&look_alike).is_empty());
    Ok(())
}

#[tokio::test]
async fn a_secret_that_is_not_ours_is_left_alone_with_a_warning_and_an_event() -> Result<()> {
    let lab = Lab::join().await?;
    let (setup, namespace) = (lab.shared().await?, lab.namespace().await?);
    let foreign = namespace.create_foreign_secret("acr-pull").await?;
    let default = namespace.account("default").await?;
    setup.opt_in(&namespace).await?;

    let reply = warned(&namespace, &unnamed_pod(&setup.image), "is not pullkey's").await?;
    assert_eq!(pull_secrets(&reply.body), [""; 0]);
    let event = namespace.event("ForeignSecret").await?;
    assert!(event.contains("adoptExisting"), "{event}");
    namespace
        .account_stays(&default, setup.controller_has_looked())
        .await?;

    namespace
        .label(json!({"pullkey/inject": "disabled"}))
        .await?;
    namespace
        .secret_stays(&foreign, setup.controller_has_looked())
        .await
}
