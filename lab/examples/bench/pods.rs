//! Pod creation in a warm namespace: with pullkey, with each baseline, and with no admission.

use std::{env, net::SocketAddr, path::Path, time::Instant};

use anyhow::{Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use lab::{Command, Lab, Namespace, Setup, eventually, idle_pod, kubectl, pull_secrets, until};
use serde_json::{Value, json};

use crate::{
    process,
    results::{
        Results, Series, count, {self},
    },
};

const PODS_PER_ROUND: usize = 300;
const WARM_UP: usize = 100;
const SIDES: [&str; 5] = ["pullkey", "prefix", "policy", "constant", "none"];

pub async fn run(
    lab: &Lab,
    setup: &Setup,
    directory: &Path,
    rounds: u32,
    results: &mut Results,
) -> Result<()> {
    eprintln!("Pod creation in a warm namespace");
    settled(setup).await?;
    results.add("memory.idle", process::peak_mib(&setup.pullkey).await?);

    let address = SocketAddr::new(lab.ip, 9444);
    let _constant = Command::new(env::current_exe()?, &[])
        .arg(directory)
        .args(&["constant", &address.to_string()])
        .spawn(&env::temp_dir().join("constant.log"))?;
    let baselines = [policy(), constant_webhook(address, &lab.ca()?)];
    for baseline in &baselines {
        kubectl(&["apply", "--filename=-"])
            .stdin(baseline.to_string())
            .run()
            .await?;
    }
    let mut namespaces = Vec::new();
    for side in SIDES {
        let labels = match side {
            "pullkey" => json!({"pullkey/inject": "enabled"}),
            "prefix" => json!({"pullkey/inject": "enabled", "team": "shop"}),
            _ => json!({"bench": side}),
        };
        let mut namespace = lab.namespace_named(&format!("side-{side}"), labels).await?;
        // Deleting thousands of pods would disturb whatever is measured next.
        namespace.keep();
        eventually("the side is in force", || {
            create(&namespace, &setup.image, side != "none")
        })
        .await?;
        namespaces.push(namespace);
    }
    measure(&namespaces, &setup.image, WARM_UP).await?;

    let calls = outside_calls(setup).await?;
    for _ in results::rounds(rounds) {
        for (side, times) in SIDES
            .iter()
            .zip(measure(&namespaces, &setup.image, PODS_PER_ROUND).await?)
        {
            results.add(&format!("pods.median.{side}"), times.median());
            results.add(&format!("pods.p99.{side}"), times.percentile(99));
        }
    }
    results.add(
        "pods.created",
        f64::from(rounds) * count(PODS_PER_ROUND * SIDES.len()),
    );
    results.add("pods.calls", outside_calls(setup).await? - calls);
    for baseline in &baselines {
        kubectl(&["delete", "--filename=-"])
            .stdin(baseline.to_string())
            .run()
            .await?;
    }
    let (peak, _) = Box::pin(peak_through(setup.pullkey.restart(), setup)).await?;
    results.add("pods.memory", peak);
    Ok(())
}

/// Once the self-test has passed and a replica leads, start-up has nothing more to do.
async fn settled(setup: &Setup) -> Result<()> {
    let passed = async || {
        Ok(setup
            .pullkey
            .metrics()
            .await?
            .count("pullkey_self_test_success", &[]))
    };
    until("both replicas have settled", passed, |&passed| passed == 2).await?;
    setup.pullkey.leader().await.map(drop)
}

/// The highest peak of the old replicas and the new, and the seconds that the rollout took.
pub async fn peak_through(
    rollout: impl Future<Output = Result<()>>,
    setup: &Setup,
) -> Result<(f64, f64)> {
    let (before, start) = (process::peak_mib(&setup.pullkey).await?, Instant::now());
    rollout.await?;
    let took = start.elapsed().as_secs_f64();
    settled(setup).await?;
    // The leader lists the pods once it leads.
    process::until_quiet(&setup.pullkey).await?;
    Ok((before.max(process::peak_mib(&setup.pullkey).await?), took))
}

/// The sides take turns pod by pod, in a new order each time.
async fn measure(
    namespaces: &[Namespace],
    image: &str,
    pods: usize,
) -> Result<[Series; SIDES.len()]> {
    let mut times = SIDES.map(|_| Series::default());
    let mut order: Vec<_> = (0..SIDES.len()).collect();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..pods {
        random.shuffle(&mut order);
        for &side in &order {
            times[side]
                .0
                .push(create(&namespaces[side], image, SIDES[side] != "none").await?);
        }
    }
    Ok(times)
}

/// Milliseconds to create a pod with a list of its own, which no account can add to.
pub async fn create(namespace: &Namespace, image: &str, patched: bool) -> Result<f64> {
    let mut pod = idle_pod(image);
    pod["spec"]["imagePullSecrets"] = json!([{"name": "own"}]);
    let start = Instant::now();
    let reply = namespace.post("pods", &pod).await?;
    let took = start.elapsed();
    ensure!(
        reply.status == 201,
        "a pod was refused: {}",
        reply.body["message"]
    );
    let names = pull_secrets(&reply.body);
    ensure!(
        names.len() == 1 + usize::from(patched),
        "a pod in {} got {names:?}",
        namespace.name
    );
    Ok(took.as_secs_f64() * 1e3)
}

/// pullkey's reads and writes at the API server, and its calls to Azure, so far.
async fn outside_calls(setup: &Setup) -> Result<f64> {
    let metrics = setup.pullkey.metrics().await?;
    Ok(metrics.sum("pullkey_live_reads_total", &[])
        + metrics.sum("pullkey_secret_writes_total", &[])
        + count(crate::fleet::azure_calls(setup).len()))
}

/// The same patch as pullkey's, from inside the API server.
fn policy() -> Value {
    let api_version = "admissionregistration.k8s.io/v1beta1";
    let patch = "!has(object.spec.imagePullSecrets)
        ? [JSONPatch{op: 'add', path: '/spec/imagePullSecrets', value: [{'name': 'acr-pull'}]}]
        : object.spec.imagePullSecrets.exists(entry, entry.name == 'acr-pull') ? []
        : [JSONPatch{op: 'add', path: '/spec/imagePullSecrets/-', value: {'name': 'acr-pull'}}]";
    json!({"apiVersion": "v1", "kind": "List", "items": [
        {
            "apiVersion": api_version, "kind": "MutatingAdmissionPolicy", "metadata": {"name": "bench"},
            "spec": {
                "matchConstraints": {
                    "namespaceSelector": {"matchLabels": {"bench": "policy"}},
                    "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
                },
                "reinvocationPolicy": "Never",
                "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
            },
        },
        {
            "apiVersion": api_version, "kind": "MutatingAdmissionPolicyBinding", "metadata": {"name": "bench"},
            "spec": {"policyName": "bench"},
        },
    ]})
}

/// It is on the node's own address, which spares it the bridge that pullkey's pods are behind.
fn constant_webhook(address: SocketAddr, ca: &str) -> Value {
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration", "metadata": {"name": "bench"},
        "webhooks": [{
            "name": "constant.bench.test",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": format!("https://{address}/mutate"), "caBundle": BASE64_STANDARD.encode(ca)},
            "namespaceSelector": {"matchLabels": {"bench": "constant"}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        }],
    })
}
