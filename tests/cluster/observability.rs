//! The dashboard and the alerts against real metrics, the self-test, and the logs.

use std::{fs, time::Duration};

use anyhow::{Context, Result};
use lab::{
    Command, Lab, Metrics, Namespace, Replica, Setup, azure::Fault, eventually_within, idle_pod,
    kubectl, project, until,
};
use serde_json::{Value, json};

fn read(path: &str) -> Result<String> {
    fs::read_to_string(project(path)).with_context(|| format!("cannot read {path}"))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

fn alerts() -> Result<Vec<Value>> {
    let file: Value = serde_saphyr::from_str(&read("charts/pullkey/files/alerts.yaml")?)?;
    Ok(items(&file["groups"][0]["rules"]).cloned().collect())
}

fn dashboard_queries() -> Result<Vec<String>> {
    let text = read("charts/pullkey/files/dashboard.json")?;
    let dashboard: Value = serde_json::from_str(
        &text
            .replace("$job", "pullkey")
            .replace("$__rate_interval", "5m"),
    )?;
    let targets = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"]));
    Ok(targets
        .map(|target| target["expr"].as_str().unwrap().to_owned())
        .collect())
}

/// The selectors of pullkey's series in a query, each also requiring the labels that it is grouped by.
fn selectors(query: &str) -> Vec<String> {
    let selector = |(start, _)| {
        let (before, rest) = query.split_at(start);
        let grouping = before
            .rsplit_once("by (")
            .and_then(|(_, labels)| labels.split_once(')'));
        let labels = grouping
            .into_iter()
            .flat_map(|(labels, _)| labels.split(", "));
        let mut matchers = vec![rest.split_once('}').unwrap().0.to_owned()];
        matchers.extend(labels.map(|label| format!(r#"{label}!="""#)));
        matchers.join(",") + "}"
    };
    query.match_indices("pullkey_").map(selector).collect()
}

/// Has Prometheus's own engine evaluate each query over the scrape, and requires a result.
async fn each_finds_something(scrape: &Metrics, queries: &[String]) -> Result<()> {
    let samples = scrape.text.lines().filter(|line| !line.starts_with('#'));
    let series = samples
        .filter_map(|line| line.rsplit_once(' '))
        .map(|(series, value)| {
            let (name, labels) = series.split_once('{').unwrap_or((series, "}"));
            let series = format!(r#"{name}{{job="pullkey",namespace="pullkey-system",{labels}"#);
            json!({"series": series, "values": format!("{value} {value}")})
        });
    let checks = queries.iter().map(|query| {
        json!({"expr": format!("group({query})"), "eval_time": "1m", "exp_samples": [{"labels": "{}", "value": 1}]})
    });
    let test = json!({"interval": "1m", "input_series": series.collect::<Value>(), "promql_expr_test": checks.collect::<Value>()});
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, json!({"tests": [test]}).to_string())?;
    Command::new("promtool", &["test", "rules"])
        .arg(file.path())
        .run()
        .await?;
    Ok(())
}

#[tokio::test]
async fn the_logs_are_quiet_and_the_metrics_fit_the_dashboard_the_alerts_and_the_docs() -> Result<()>
{
    let lab = Lab::join().await?;
    let values = json!({"renewEvery": "2s", "repairPods": true, "log": {"format": "json"}});
    let setup = lab.setup(values).await?;
    let (namespace, replica) = (setup.namespace().await?, setup.pullkey.leader().await?);
    json_logs_are_quiet_in_a_steady_state(&setup, &namespace, &replica).await?;

    // A pod from before the opt-in gives the gauge of stuck pods a series.
    let late = lab.namespace().await?;
    late.fail_to_pull(&setup.image).await?;
    setup.opt_in(&late).await?;
    let is_counted =
        |metrics: &Metrics| metrics.count("pullkey_stuck_pods", &[("cause", "noReference")]) == 1;
    until("the pod is counted", || replica.metrics(), is_counted).await?;
    the_dashboard_the_alerts_and_the_docs_fit_a_real_scrape(&setup, &namespace, &replica).await
}

async fn json_logs_are_quiet_in_a_steady_state(
    setup: &Setup,
    namespace: &Namespace,
    replica: &Replica,
) -> Result<()> {
    let passed = |metrics: &Metrics| metrics.count("pullkey_self_test_success", &[]) == 1;
    until("start-up is over", || replica.metrics(), passed).await?;
    let mut secret = setup
        .renewal(namespace, &setup.secret(namespace).await?)
        .await?;

    let before = replica.logs().await?;
    assert_ne!(before, "");
    for line in before.lines() {
        let entry: Value = serde_json::from_str(line).with_context(|| line.to_owned())?;
        assert!(
            entry["level"].is_string() && entry["timestamp"].is_string(),
            "{line}"
        );
    }
    for _ in 0..3 {
        namespace.create_pod(&idle_pod(&setup.image)).await?;
        secret = setup.renewal(namespace, &secret).await?;
    }
    assert_eq!(replica.logs().await?, before);
    Ok(())
}

async fn the_dashboard_the_alerts_and_the_docs_fit_a_real_scrape(
    setup: &Setup,
    namespace: &Namespace,
    replica: &Replica,
) -> Result<()> {
    // A counter's series exists only once it has counted something.
    namespace.create_pod(&idle_pod(&setup.image)).await?;
    replica.mutate()?.body("not a review").send().await?;
    for object in [idle_pod(&setup.image), json!("not a pod")] {
        let request = json!({
            "uid": "1",
            "kind": {"group": "", "version": "v1", "kind": "Pod"},
            "resource": {"group": "", "version": "v1", "resource": "pods"},
            "operation": "CREATE",
            "namespace": "not-in-the-cache",
            "object": object,
        });
        replica.review(&json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})).await?;
    }
    setup.registry.fail(&Fault::Unavailable);
    let failed = |metrics: &Metrics| {
        metrics.count("pullkey_token_requests_total", &[("result", "unavailable")]) > 0
    };
    let scrape = until("a renewal has failed", || replica.metrics(), failed).await?;

    let (mut queries, alerts) = (dashboard_queries()?, alerts()?);
    let expressions = alerts.iter().filter_map(|alert| alert["expr"].as_str());
    let selectors: Vec<_> = expressions
        .chain(queries.iter().map(String::as_str))
        .flat_map(selectors)
        .collect();
    assert!(selectors.len() > queries.len(), "{selectors:?}");
    queries.extend(selectors);
    each_finds_something(&scrape, &queries).await?;
    Command::new("promtool", &["check", "metrics"])
        .stdin(scrape.text.clone())
        .run()
        .await?;

    let page = read("docs/observability.md")?;
    for line in scrape
        .text
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE "))
    {
        let name = line.split(' ').next().unwrap();
        assert!(
            page.contains(&format!("| `{name}` |")),
            "{name} is not documented"
        );
    }
    Ok(())
}

#[test]
fn every_alert_is_documented_tested_and_linked_to_its_section() -> Result<()> {
    let sections = read("docs/troubleshooting.md")?;
    let tests = read("charts/pullkey/ci/alerts-test.yaml")?;
    let headings: Vec<_> = sections
        .lines()
        .filter_map(|line| Some(line.strip_prefix('#')?.trim_matches(['#', ' ', '`'])))
        .collect();

    for alert in alerts()? {
        let name = alert["alert"].as_str().unwrap();
        let link = format!("docs/troubleshooting.md#{}", name.to_lowercase());
        assert_eq!(alert["annotations"]["runbook_url"], link);
        assert!(headings.contains(&name), "{name} has no section");

        assert!(
            tests.contains(&format!("alertname: {name}\n")),
            "{name} has no test"
        );
    }
    Ok(())
}

#[tokio::test]
async fn the_self_test_fails_when_the_api_server_cannot_reach_the_webhook() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.setup(json!({})).await?;
    let (pullkey, replica) = (&setup.pullkey, setup.pullkey.leader().await?);
    let gauge_becomes = async |expected| {
        eventually_within(Duration::from_mins(4), "the self-test has run", || async {
            let found = replica
                .metrics()
                .await?
                .count("pullkey_self_test_success", &[]);
            anyhow::ensure!(found == expected, "the gauge is {found}");
            Ok(())
        })
        .await
    };
    gauge_becomes(1).await?;

    // Like a firewall: the replica stays healthy, and the API server's calls go nowhere.
    let closed = json!({"webhooks": [{"name": "upkeep.admission.pullkey", "clientConfig": {"service": {"port": 1}}}]});
    kubectl(&[
        "patch",
        "mutatingwebhookconfiguration",
        &pullkey.name,
        "--patch",
        &closed.to_string(),
    ])
    .run()
    .await?;
    gauge_becomes(0).await?;
    assert!(replica.admin("/readyz").await?.status().is_success());
    Ok(())
}
