//! What `helm template` gives, and what it refuses.

use std::fs;

use anyhow::{Context, Result};
use lab::{CHART, Command, object, objects, project};
use serde_json::{Value, json};

const HOST: &str = "contoso.azurecr.io";

/// Renders one of the chart's `ci/` values files, with `values` on top.
pub fn template(helm: &str, base: &str, values: &Value) -> Command {
    Command::new(
        helm,
        &[
            "template",
            "pullkey",
            CHART,
            "--kube-version=1.30.0",
            "--values",
        ],
    )
    .arg(project(&format!("charts/pullkey/ci/{base}-values.yaml")))
    .arg("--values=-")
    .stdin(values.to_string())
}

pub async fn render(values: Value) -> Result<Vec<Value>> {
    objects(&template("helm", "minimal", &values).run().await?)
}

fn config_text(objects: &[Value]) -> Result<&str> {
    let text = objects
        .iter()
        .find_map(|object| object["data"]["config.yaml"].as_str());
    text.context("there is no config.yaml")
}

fn config(objects: &[Value]) -> Result<Value> {
    Ok(serde_saphyr::from_str(config_text(objects)?)?)
}

pub async fn refuses(cases: impl IntoIterator<Item = (Value, &str)>) -> Result<()> {
    for (values, expected) in cases {
        let failure = template("helm", "minimal", &values).failure().await?;
        assert!(failure.contains(expected), "{values}: {failure}");
    }
    Ok(())
}

#[tokio::test]
async fn renders_are_identical_on_both_helms_and_hold_no_certificate() -> Result<()> {
    for base in ["minimal", "identities", "options", "operators"] {
        let render = |helm| template(helm, base, &json!({})).run();
        let first = render("helm").await?;
        assert_eq!(render("helm").await?, first, "{base}");
        let (mut objects, mut by_helm_3) = (objects(&first)?, objects(&render("helm3").await?)?);
        // The two order custom resources differently.
        objects.sort_by_cached_key(Value::to_string);
        by_helm_3.sort_by_cached_key(Value::to_string);
        assert_eq!(by_helm_3, objects, "{base}");
        assert!(object(&objects, "Secret").is_err(), "{base}");
        assert!(
            !object(&objects, "MutatingWebhookConfiguration")?
                .to_string()
                .contains("caBundle")
        );
    }
    Ok(())
}

#[tokio::test]
async fn by_default_two_replicas_are_spread_budgeted_and_given_priority() -> Result<()> {
    let objects = render(json!({})).await?;
    let deployment = &object(&objects, "Deployment")?["spec"];
    let (pod, replicas) = (&deployment["template"]["spec"], &deployment["selector"]);
    assert_eq!(deployment["replicas"], 2);

    let spread = &pod["topologySpreadConstraints"][0];
    assert_eq!(spread["topologyKey"], "kubernetes.io/hostname");
    assert_eq!(spread["maxSkew"], 1);
    assert_eq!(spread["labelSelector"], *replicas);

    let budget = &object(&objects, "PodDisruptionBudget")?["spec"];
    assert_eq!(budget["maxUnavailable"], 1);
    assert_eq!(budget["selector"], *replicas);

    let class = object(&objects, "PriorityClass")?;
    assert_eq!(pod["priorityClassName"], class["metadata"]["name"]);
    assert!(class["value"].as_i64() > Some(0));
    Ok(())
}

#[tokio::test]
async fn pullkey_accepts_the_configuration_that_the_chart_renders() -> Result<()> {
    for base in ["minimal", "identities", "options"] {
        let objects = objects(&template("helm", base, &json!({})).run().await?)?;
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, config_text(&objects)?)?;
        // The kubeconfig is read only after the configuration has passed.
        let serve = Command::new(
            env!("CARGO_BIN_EXE_pullkey"),
            &["serve", "--kubeconfig=/absent/kubeconfig", "--config"],
        );
        let failure = serve.arg(file.path()).failure().await?;
        assert!(failure.contains("/absent/kubeconfig"), "{base}: {failure}");
    }
    Ok(())
}

#[tokio::test]
async fn the_configurations_text_has_the_charts_version() -> Result<()> {
    let chart: Value =
        serde_saphyr::from_str(&fs::read_to_string(project("charts/pullkey/Chart.yaml"))?)?;
    let comment = format!(
        "# Chart version {}",
        chart["version"].as_str().context("no version")?
    );
    let objects = render(json!({})).await?;
    assert_eq!(config_text(&objects)?.lines().next(), Some(&*comment));
    Ok(())
}

#[tokio::test]
async fn only_a_prefix_or_repair_pods_brings_a_right_over_pods() -> Result<()> {
    let named = json!({"server": HOST, "repositories": ["shop/api"]});
    let prefix = json!({"server": HOST, "repositories": ["shop/api", " {namespace}/* "]});
    let added = json!({"server": HOST, "addRepositories": ["base/*"]});
    let argocd = json!({"namespace": "argocd", "registries": [{"server": HOST, "repositories": ["charts/*"]}]});
    for (values, expected) in [
        (json!({}), json!([])),
        (json!({"registries": [named], "argocd": argocd}), json!([])),
        (json!({"registries": [prefix]}), json!([["list", "watch"]])),
        (
            json!({"registries": [added, named]}),
            json!([["list", "watch"]]),
        ),
        (
            json!({"registries": [prefix], "repairPods": true}),
            json!([["get", "list", "watch", "delete"]]),
        ),
    ] {
        let objects = render(values.clone()).await?;
        let rules = objects
            .iter()
            .filter_map(|object| object["rules"].as_array())
            .flatten();
        let on_pods = rules.filter(|rule| rule["resources"].to_string().contains("pods"));
        let verbs: Value = on_pods.map(|rule| rule["verbs"].clone()).collect();
        assert_eq!(verbs, expected, "{values}");
    }
    Ok(())
}

#[tokio::test]
async fn a_static_password_is_mounted_at_a_path_that_names_its_reference() -> Result<()> {
    let hub = json!({"type": "static", "username": "me", "passwordRef": {"name": "vendor", "key": "token"}});
    let objects = render(json!({"identities": {"hub": hub}})).await?;
    assert_eq!(
        config(&objects)?["identities"]["hub"]["passwordFile"],
        "/etc/pullkey/identities/hub/password/vendor/token"
    );
    let pod = &object(&objects, "Deployment")?["spec"]["template"]["spec"];
    let (mount, volume) = (&pod["containers"][0]["volumeMounts"][2], &pod["volumes"][2]);
    assert_eq!(mount["name"], volume["name"]);
    assert_eq!(mount["mountPath"], "/etc/pullkey/identities/hub");
    assert_eq!(
        volume["projected"]["sources"][0]["secret"],
        json!({"name": "vendor", "optional": true, "items": [{"key": "token", "path": "password/vendor/token"}]})
    );
    Ok(())
}

#[tokio::test]
async fn the_schema_refuses_unknown_keys_and_bad_values() -> Result<()> {
    render(json!({"global": {"anything": 1}})).await?;
    refuses([
        (json!({"replicas": 3}), "replicas"),
        (json!({"tls": {"sorce": "secret"}}), "sorce"),
        (
            json!({"registries": [{"server": HOST, "repos": ["a"]}]}),
            "repos",
        ),
        (
            json!({"identities": {"default": {"clientSecret": "inline"}}}),
            "clientSecret",
        ),
        (json!({"failurePolicy": "Retry"}), "failurePolicy"),
        (json!({"secretName": "Not A Name"}), "secretName"),
        (
            json!({"namespaceSelector": {"matchLabels": {"a": "\") || true || (\""}}}),
            "namespaceSelector",
        ),
    ])
    .await
}

#[tokio::test]
async fn contradictory_options_fail_with_a_sentence() -> Result<()> {
    let proxy = json!({"name": "HTTPS_PROXY", "value": "http://proxy.example"});
    render(json!({"proxy": {"apiServer": true}, "extraEnv": [proxy]})).await?;
    refuses([
        (
            json!({"identities": {"other": {"type": "azureCli"}}}),
            "only on a workstation",
        ),
        (json!({"image": {"repository": ""}}), "build the Dockerfile"),
        (
            json!({"image": {"repository": "https://r.example/pullkey"}}),
            "no https://",
        ),
        (
            json!({"image": {"repository": "r.example/pullkey:1"}}),
            "no https://, tag",
        ),
        (
            json!({"image": {"repository": "r.example:5000/pullkey", "tag": 1.0}}),
            "put it in quotes",
        ),
        (
            json!({"image": {"repository": "pullkey", "tag": "a b"}}),
            "up to 128 letters",
        ),
        (
            json!({"imagePullSecrets": [{"name": "acr-pull"}]}),
            "which pullkey itself writes",
        ),
        (json!({"secretName": "pullkey-tls"}), "rename one"),
        (json!({"tls": {"source": "secret"}}), "set both or neither"),
        (
            json!({"tls": {"issuerRef": {"name": "ca"}}}),
            "only with tls.source=certManager",
        ),
        (json!({"ports": {"admin": 9443}}), "its own port"),
        (
            json!({"hostNetwork": true, "networkPolicy": {"enabled": true}}),
            "has no effect",
        ),
        (
            json!({"prometheusRule": {"enabled": true}}),
            "find pullkey's series",
        ),
    ])
    .await
}

#[tokio::test]
async fn a_selector_replaces_the_default_and_may_be_empty() -> Result<()> {
    for selector in [json!({}), json!({"matchLabels": {"team": "shop"}})] {
        let objects = render(json!({"namespaceSelector": selector})).await?;
        assert_eq!(config(&objects)?["namespaceSelector"], selector);
        let registration = object(&objects, "MutatingWebhookConfiguration")?;
        assert!(
            !registration.to_string().contains("enabled"),
            "{registration}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn the_users_text_stays_text() -> Result<()> {
    let text = "\"quoted\" 'single' \\ {{ .Values }} $(POD_NAME) # é\n---\nkind: Secret";
    let metadata =
        json!({"labels": {"on": "true", "number": "1e3"}, "annotations": {"note": text}});
    let objects = render(json!({
        "secretMetadata": metadata,
        "podAnnotations": {"note": text},
        "proxy": {"httpsProxy": text},
        "identities": {"default": {"audience": text}},
    }))
    .await?;

    assert_eq!(config(&objects)?["secretMetadata"], metadata);
    let pod = &object(&objects, "Deployment")?["spec"]["template"];
    assert_eq!(pod["metadata"]["annotations"]["note"], text);
    assert_eq!(
        pod["spec"]["containers"][0]["env"][2]["value"],
        text.replace('$', "$$")
    );
    assert_eq!(
        pod["spec"]["volumes"][1]["projected"]["sources"][0]["serviceAccountToken"]["audience"],
        text
    );
    Ok(())
}

#[tokio::test]
async fn the_guard_and_the_lock_come_only_with_a_grant_that_needs_them() -> Result<()> {
    let selecting = json!({
        "matchLabels": {"tier": "a", "pullkey/inject": "enabled"},
        "matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "Exists"}, {"key": "zone", "operator": "Exists"}],
    });
    let teams = json!([
        {"server": HOST, "namespaceSelector": selecting, "deny": true},
        {"server": HOST, "repositories": ["{labels.example.com/team}/{labels.app}/*", "{namespace}"]},
        {"server": HOST, "addRepositories": ["{labels.app}", "{labels.extra}"]},
    ]);
    let all = "app,example.com/team,extra,tier,zone";
    for (values, has_guard, locked) in [
        (json!({}), false, None),
        (
            json!({"registries": [{"server": HOST, "repositories": ["{namespace}/*"]}]}),
            true,
            None,
        ),
        (json!({"registries": teams}), true, Some(all)),
        (
            json!({"registries": teams, "guardCachedImages": null, "lockLabels": null}),
            true,
            Some(all),
        ),
        (
            json!({"registries": teams, "lockLabels": {"except": ["app", "zone"]}}),
            true,
            Some("example.com/team,extra,tier"),
        ),
        (
            json!({"registries": teams, "guardCachedImages": false, "lockLabels": {"enabled": false}}),
            false,
            None,
        ),
    ] {
        let objects = render(values.clone()).await?;
        let webhooks = object(&objects, "MutatingWebhookConfiguration")?["webhooks"].to_string();
        let lock = objects
            .iter()
            .find_map(|one| one["metadata"]["annotations"]["pullkey/locked-labels"].as_str());
        assert_eq!(
            (webhooks.contains("guard.admission"), lock),
            (has_guard, locked),
            "{values}"
        );
        assert_eq!(
            json!(objects).to_string().contains("assign"),
            locked.is_some()
        );
    }
    Ok(())
}
