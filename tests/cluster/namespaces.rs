//! Which namespaces are served.

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use kube::api::DeleteParams;
use lab::{
    Lab, Namespace, Setup, account, idle_pod, patch_in, pull_secrets, review, unique, until,
};
use serde_json::{Value, json};

use crate::pods::{unnamed_pod, warned};

#[tokio::test]
async fn one_selector_and_the_grants_decide_for_both_the_webhook_and_the_controller() -> Result<()>
{
    let lab = Lab::join().await?;
    let setup = lab.prepare().await?;
    // "All but these", among this test's namespaces.
    let mut selector = setup.pullkey.values()["namespaceSelector"].take();
    selector["matchExpressions"] =
        json!([{"key": "tier", "operator": "NotIn", "values": ["a", "b"]}]);
    let pasted = format!("https://{}/", setup.registry.host.to_uppercase());
    let values = json!({
        "namespaceSelector": selector,
        "registries": [{"server": pasted, "namespaces": ["test-*", "kube-system", "pullkey-*"]}],
        "failurePolicy": "Fail",
    });
    setup.pullkey.install(values).await?;
    let served = setup.served_namespace().await?;
    assert_eq!(setup.secret(&served).await?.hosts(), [&setup.registry.host]);

    let kube_system = Namespace::existing(&lab, "kube-system");
    let (excepted, disabled, ..) = tokio::try_join!(
        is_left_alone(&lab, &setup, ("tier", "b")),
        is_left_alone(&lab, &setup, ("pullkey/inject", "disabled")),
        a_namespace_with_no_grant_is_told_so(&setup),
        gets_the_secret_alone(&setup, &kube_system),
        gets_the_secret_alone(&setup, &setup.pullkey.namespace),
    )?;
    kube_system
        .label(json!({&setup.pullkey.name: null}))
        .await?;

    // With no replica and `Fail`, a pod gets in only where the API server does not call the webhook.
    setup.pullkey.scale(0).await?;
    let (name, secrets) = (setup.pullkey.secret_name(), kube_system.api::<Secret>());
    secrets.delete(&name, &DeleteParams::default()).await?;
    let pod = idle_pod(&setup.image);
    until(
        "a pod is refused",
        || served.post("pods?dryRun=All", &pod),
        |reply| reply.status == 500,
    )
    .await?;
    excepted.try_pod(&pod).await?;
    disabled.try_pod(&pod).await?;
    // That includes pullkey's own, though its namespace is opted in.
    setup.pullkey.scale(1).await
}

async fn is_left_alone(lab: &Lab, setup: &Setup, (key, value): (&str, &str)) -> Result<Namespace> {
    let mut labels = setup.pullkey.opt_in_labels();
    labels[key] = value.into();
    let namespace = lab.namespace_named(&unique("test"), labels).await?;
    assert_nothing_is_patched(setup, &namespace, &setup.image).await?;
    namespace
        .secret_stays_away(&setup.pullkey.secret_name(), setup.controller_has_looked())
        .await?;
    Ok(namespace)
}

async fn a_namespace_with_no_grant_is_told_so(setup: &Setup) -> Result<()> {
    let namespace = setup.pullkey.opted_in_namespace_like("other").await?;
    let reply = warned(&namespace, &unnamed_pod(&setup.image), "is not granted").await?;
    assert_eq!(pull_secrets(&reply.body), [setup.pullkey.secret_name()]);
    assert_nothing_is_patched(setup, &namespace, "quay.io/shop/api:1").await?;
    namespace
        .secret_stays_away(&setup.pullkey.secret_name(), setup.controller_has_looked())
        .await
}

async fn gets_the_secret_alone(setup: &Setup, namespace: &Namespace) -> Result<()> {
    let default = namespace.account("default").await?;
    setup.opt_in(namespace).await?;
    setup.secret(namespace).await?;
    assert_nothing_is_patched(setup, namespace, &setup.image).await?;
    namespace
        .account_stays(&default, setup.controller_has_looked())
        .await
}

/// Neither through the API server, nor if a review reached the webhook all the same.
async fn assert_nothing_is_patched(
    setup: &Setup,
    namespace: &Namespace,
    image: &str,
) -> Result<()> {
    let replica = setup.pullkey.leader().await?;
    for (resource, object) in [
        ("pods?dryRun=All", idle_pod(image)),
        ("serviceaccounts?dryRun=All", account("any", &[])),
    ] {
        let reply = namespace.create(resource, &object).await?;
        assert_eq!(pull_secrets(&reply.body), [""; 0], "{}", namespace.name);
        let request = review("CREATE", &namespace.name, &object);
        assert_eq!(patch_in(&replica.review(&request).await?)?, Value::Null);
    }
    Ok(())
}
