//! The chart in a parent chart, and on platforms that the lab does not have.

use anyhow::Result;
use lab::{Command, object, objects, parent_chart};
use serde_json::{Value, json};

use crate::rendering::{refuses, render};

fn aliased(helm: &str, parent: &lab::Scratch, names: [&str; 2]) -> Command {
    let [a, b] = names.map(|name| {
        json!({
            "fullnameOverride": name,
            "image": {"repository": "pullkey"},
            "registries": [{"server": "a.azurecr.io"}],
            "identities": {"default": {"type": "managedIdentity"}},
        })
    });
    let template = Command::new(
        helm,
        &[
            "template",
            "platform",
            "--kube-version=1.30.0",
            "--values=-",
        ],
    );
    template
        .arg(parent.path())
        .stdin(json!({"a": a, "b": b}).to_string())
}

#[tokio::test]
async fn two_aliases_stay_apart_or_are_refused() -> Result<()> {
    let parent = parent_chart(&["a", "b"]).await?;
    for helm in ["helm", "helm3"] {
        for names in [["", ""], ["one", ""], ["one", "one"]] {
            let failure = aliased(helm, &parent, names).failure().await?;
            assert!(
                failure.contains("a fullnameOverride of its own"),
                "{failure}"
            );
        }
        let objects = objects(&aliased(helm, &parent, ["one", "two"]).run().await?)?;
        let of_kind = |kind| objects.iter().filter(move |object| object["kind"] == kind);
        assert_eq!(of_kind("Service").count(), 2);
        for service in of_kind("Service") {
            let selector = service["spec"]["selector"].as_object().unwrap();
            for deployment in of_kind("Deployment") {
                let labels = &deployment["spec"]["template"]["metadata"]["labels"];
                let selects = selector.iter().all(|(key, value)| labels[key] == *value);
                assert_eq!(
                    selects,
                    service["metadata"]["name"] == deployment["metadata"]["name"]
                );
                let released = json!({"app.kubernetes.io/name": "pullkey", "app.kubernetes.io/instance": "platform"});
                assert_eq!(deployment["spec"]["selector"]["matchLabels"], released);
            }
        }
    }
    Ok(())
}

async fn pod(values: Value) -> Result<Value> {
    Ok(object(&render(values).await?, "Deployment")?["spec"]["template"].clone())
}

#[tokio::test]
async fn the_pod_names_no_user_and_gets_no_sidecar_unless_asked() -> Result<()> {
    const SIDECAR: &str = "sidecar.istio.io/inject";
    let plain = pod(json!({})).await?;
    assert!(!plain.to_string().contains("runAsUser"));
    assert_eq!(plain["metadata"]["labels"][SIDECAR], "false");
    for key in ["podLabels", "podAnnotations"] {
        assert_eq!(
            pod(json!({key: {SIDECAR: "true"}})).await?["metadata"]["labels"][SIDECAR],
            "true"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_spread_constraint_with_no_selector_spreads_the_replicas() -> Result<()> {
    let own = json!({"matchLabels": {"tier": "edge"}});
    let constraints =
        json!([{"topologyKey": "zone"}, {"topologyKey": "rack", "labelSelector": own}]);
    let pod = pod(json!({"topologySpreadConstraints": constraints})).await?;
    let spread = &pod["spec"]["topologySpreadConstraints"];
    assert_eq!(
        spread[0]["labelSelector"]["matchLabels"]["app.kubernetes.io/name"],
        "pullkey"
    );
    assert_eq!(spread[1], constraints[1]);
    Ok(())
}

#[tokio::test]
async fn every_webhook_can_end_with_autopilots_exclusion() -> Result<()> {
    let managed = ["kube-system", "gke-gmp-system", "gke-managed-cim"];
    let objects = render(json!({"platformNamespaces": managed})).await?;
    let exclusion =
        json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": managed});
    for webhook in object(&objects, "MutatingWebhookConfiguration")?["webhooks"]
        .as_array()
        .unwrap()
    {
        assert_eq!(
            webhook["namespaceSelector"]["matchExpressions"]
                .as_array()
                .unwrap()
                .last(),
            Some(&exclusion)
        );
    }
    Ok(())
}

#[tokio::test]
async fn monitoring_suits_azure_argo_cd_and_routing_by_namespace() -> Result<()> {
    let objects = render(json!({
        "serviceMonitor": {"enabled": true, "apiGroup": "azmonitoring.coreos.com"},
        "prometheusRule": {"enabled": true},
    }))
    .await?;
    let (monitor, service) = (
        object(&objects, "ServiceMonitor")?,
        &object(&objects, "Service")?["metadata"],
    );
    assert_eq!(monitor["apiVersion"], "azmonitoring.coreos.com/v1");
    assert_eq!(
        monitor["spec"]["selector"]["matchLabels"],
        json!({"pullkey/service": service["labels"]["pullkey/service"]})
    );
    let down = &object(&objects, "PrometheusRule")?["spec"]["groups"][0]["rules"][0];
    assert_eq!(
        (&down["alert"], &down["labels"]["namespace"]),
        (&json!("PullkeyDown"), &service["namespace"])
    );
    Ok(())
}

#[tokio::test]
async fn what_the_platform_would_refuse_or_a_null_would_undo_fails_to_render() -> Result<()> {
    render(
        json!({"tls": {"source": "certManager", "validity": "60m"}, "ports": {"webhook": 10250}}),
    )
    .await?;
    refuses([
        (
            json!({"tls": {"source": "certManager", "validity": "59m"}}),
            "an hour or more",
        ),
        (
            json!({"hostNetwork": true, "ports": {"webhook": 10250}}),
            "the kubelet's",
        ),
        (
            json!({"fence": {"enabled": null}}),
            "missing property 'enabled'",
        ),
        (
            json!({"injectServiceAccounts": null}),
            "missing property 'injectServiceAccounts'",
        ),
        (
            json!({"ports": {"webhook": null}}),
            "missing property 'webhook'",
        ),
        (json!({"log": {"level": null}}), "missing property 'level'"),
        (json!({"proxy": null}), "missing property 'proxy'"),
    ])
    .await
}

#[tokio::test]
async fn the_backstop_takes_the_newest_api_that_the_cluster_has() -> Result<()> {
    for (served, backstop, expected) in [
        (&[][..], json!("auto"), None),
        (&["v1beta1"], json!("auto"), Some("v1beta1")),
        (&["v1beta1", "v1"], json!(null), Some("v1")),
        (&["v1"], json!(false), None),
        (&[], json!(true), Some("v1")),
        (&["v1beta1"], json!(true), Some("v1beta1")),
    ] {
        let mut command =
            crate::rendering::template("helm", "minimal", &json!({"backstop": backstop}));
        for version in served {
            command = command.arg(format!(
                "--api-versions=admissionregistration.k8s.io/{version}/MutatingAdmissionPolicy"
            ));
        }
        let objects = lab::objects(&command.run().await?)?;
        for kind in ["MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding"] {
            let found = lab::object(&objects, kind).ok();
            let version = found.and_then(|found| found["apiVersion"].as_str()?.rsplit('/').next());
            assert_eq!(version, expected, "{served:?}, {backstop}");
        }
        if let Ok(policy) = lab::object(&objects, "MutatingAdmissionPolicy") {
            let webhook = &lab::object(&objects, "MutatingWebhookConfiguration")?["webhooks"][0];
            assert_eq!(
                policy["spec"]["matchConstraints"]["namespaceSelector"],
                webhook["namespaceSelector"]
            );
        }
    }
    Ok(())
}
