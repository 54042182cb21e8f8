//! Pod creation in a warm namespace: with pullkey, with an in-process policy, and with neither.

use std::time::Instant;

use anyhow::{Result, ensure};
use lab::{Lab, Namespace, Setup, eventually, idle_pod, kubectl, pull_secrets, until};
use serde_json::{Value, json};

use crate::{
    process,
    results::{Results, Series, count},
};

const PODS_PER_ROUND: usize = 500;
const WARM_UP: usize = 100;
const SIDES: [&str; 3] = ["pullkey", "policy", "none"];

pub async fn run(lab: &Lab, setup: &Setup, rounds: u32, results: &mut Results) -> Result<()> {
    eprintln!("Pod creation in a warm namespace");
    // Once the self-test has passed, start-up has nothing more to do.
    let passed = async || {
        Ok(setup
            .pullkey
            .metrics()
            .await?
            .count("pullkey_self_test_success", &[]))
    };
    until("both replicas have settled", passed, |&passed| passed == 2).await?;
    results.add("memory.idle", process::peak_mib(&setup.pullkey).await?);

    kubectl(&["apply", "--filename=-"])
        .stdin(policy().to_string())
        .run()
        .await?;
    let mut namespaces = [
        setup.namespace().await?,
        lab.namespace_named("policy", json!({"bench/policy": "on"}))
            .await?,
        lab.namespace().await?,
    ];
    setup.secret(&namespaces[0]).await?;
    for namespace in &mut namespaces {
        // Deleting thousands of pods would disturb whatever is measured next.
        namespace.keep();
        namespace.account("default").await?;
    }
    eventually("the policy is in force", || {
        create(&namespaces[1], &setup.image, true)
    })
    .await?;
    measure(&namespaces, &setup.image, WARM_UP).await?;

    let (calls, memory) = (
        outside_calls(setup).await?,
        process::peak_mib(&setup.pullkey).await?,
    );
    for _ in 0..rounds {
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
    results.add(
        "pods.memory",
        process::peak_mib(&setup.pullkey).await? - memory,
    );
    results.add("pods.calls", outside_calls(setup).await? - calls);
    kubectl(&["delete", "--filename=-"])
        .stdin(policy().to_string())
        .run()
        .await?;
    Ok(())
}

/// The sides take turns pod by pod, in a new order each time.
async fn measure(namespaces: &[Namespace; 3], image: &str, pods: usize) -> Result<[Series; 3]> {
    let mut times: [Series; 3] = Default::default();
    let mut order = [0, 1, 2];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..pods {
        random.shuffle(&mut order);
        for side in order {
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
                    "namespaceSelector": {"matchLabels": {"bench/policy": "on"}},
                    "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
                },
                "reinvocationPolicy": "IfNeeded",
                "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
            },
        },
        {
            "apiVersion": api_version, "kind": "MutatingAdmissionPolicyBinding", "metadata": {"name": "bench"},
            "spec": {"policyName": "bench"},
        },
    ]})
}
