//! Pods in a warm namespace: their creation with pullkey and with each baseline, and their updates.

use std::{env, net::SocketAddr, path::Path, time::Instant};

use anyhow::{Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use lab::{
    Command, Lab, Namespace, Setup, eventually, idle_pod, kubectl, pull_secrets, unique, until,
};
use serde_json::{Value, json};

use crate::{
    fleet, process,
    results::{self, Results, Series, count},
};

const REQUESTS_PER_ROUND: usize = 300;
const WARM_UP: usize = 100;

/// One kind of request in one namespace.
struct Side<'a> {
    name: &'static str,
    namespace: &'a Namespace,
    image: &'a str,
    request: Request,
}

enum Request {
    /// Of a pod with a list of its own, to which something is or is not to add.
    Create { is_patched: bool },
    /// Of a pod that inherits the Secret from its account.
    Inherit,
    /// Of this pod's label.
    Update(String),
}

pub async fn run(
    lab: &Lab,
    setup: &Setup,
    directory: &Path,
    rounds: u32,
    results: &mut Results,
) -> Result<()> {
    eprintln!("Pods in a warm namespace");
    settled(setup).await?;
    results.add("memory.idle", process::peak_mib(&setup.pullkey).await?);

    let address = SocketAddr::new(lab.ip, 9444);
    let _constant = Command::new(env::current_exe()?, &[])
        .arg(directory)
        .args(&["constant", &address.to_string()])
        .spawn(&env::temp_dir().join("constant.log"))?;
    let registration = constant_webhook(address, &lab.ca()?).to_string();
    kubectl(&["apply", "--filename=-"])
        .stdin(registration)
        .run()
        .await?;
    // A second release has the backstop. It grants a whole registry, and so has no guard.
    let mut second = lab
        .setup(json!({"backstop": true, "replicaCount": 2}))
        .await?;
    second.pullkey.keep();

    let kept = async |labels: Value| {
        let mut namespace = lab.namespace_named(&unique("side"), labels).await?;
        // Deleting thousands of pods would disturb whatever is measured next.
        namespace.keep();
        anyhow::Ok(namespace)
    };
    let whole = &kept(setup.pullkey.opt_in_labels()).await?;
    let prefix = &kept(json!({"pullkey/inject": "enabled", "team": "shop"})).await?;
    let (constant, plain) = (
        &kept(json!({"bench": "constant"})).await?,
        &kept(json!({})).await?,
    );
    let backstop = &kept(second.pullkey.opt_in_labels()).await?;
    let update = async |namespace: &Namespace, image| {
        let pod = namespace.create_pod(&idle_pod(image)).await?;
        anyhow::Ok(Request::Update(pod.name_any()))
    };
    let (first, other, patched) = (&*setup.image, &*second.image, || Request::Create {
        is_patched: true,
    });
    let sides = [
        ("pullkey", whole, first, patched()),
        ("prefix", prefix, first, patched()),
        ("constant", constant, first, patched()),
        ("none", plain, first, Request::Create { is_patched: false }),
        ("backstop", backstop, other, patched()),
        ("inherit", whole, first, Request::Inherit),
        ("inherit.backstop", backstop, other, Request::Inherit),
        ("update.guard", prefix, first, update(prefix, first).await?),
        ("update", backstop, other, update(backstop, other).await?),
    ];
    let sides = sides.map(|(name, namespace, image, request)| Side {
        name,
        namespace,
        image,
        request,
    });
    for side in &sides {
        eventually("the side is in force", || side.send()).await?;
    }
    measure(&sides, WARM_UP).await?;

    let (calls, reviews) = (outside_calls(setup).await?, update_reviews(setup).await?);
    for _ in results::rounds(rounds) {
        for (side, times) in sides.iter().zip(measure(&sides, REQUESTS_PER_ROUND).await?) {
            results.add(&format!("pods.{}", side.name), times.median());
        }
    }
    results.add("pods.calls", outside_calls(setup).await? - calls);
    results.add(
        "pods.update.reviews",
        update_reviews(setup).await? - reviews,
    );
    Ok(())
}

impl Side<'_> {
    /// Returns the milliseconds that it took.
    async fn send(&self) -> Result<f64> {
        match &self.request {
            Request::Create { is_patched } => create(self.namespace, self.image, *is_patched).await,
            Request::Inherit => post(self.namespace, &idle_pod(self.image), 1).await,
            Request::Update(name) => {
                let (patch, start) = (
                    json!({"metadata": {"labels": {"turn": unique("t")}}}),
                    Instant::now(),
                );
                self.namespace.merge::<Pod>(name, patch).await?;
                Ok(start.elapsed().as_secs_f64() * 1e3)
            }
        }
    }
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

/// The sides take turns request by request, in a new order each time.
async fn measure(sides: &[Side<'_>], requests: usize) -> Result<Vec<Series>> {
    let mut times = vec![Series::default(); sides.len()];
    let mut order: Vec<_> = (0..sides.len()).collect();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..requests {
        random.shuffle(&mut order);
        for &side in &order {
            times[side].0.push(sides[side].send().await?);
        }
    }
    Ok(times)
}

/// Milliseconds to create a pod with a list of its own, which no account can add to.
pub async fn create(namespace: &Namespace, image: &str, is_patched: bool) -> Result<f64> {
    let mut pod = idle_pod(image);
    pod["spec"]["imagePullSecrets"] = json!([{"name": "own"}]);
    post(namespace, &pod, 1 + usize::from(is_patched)).await
}

/// Fails unless the pod ends up with so many `secrets`.
async fn post(namespace: &Namespace, pod: &Value, secrets: usize) -> Result<f64> {
    let start = Instant::now();
    let reply = namespace.post("pods", pod).await?;
    let took = start.elapsed();
    ensure!(
        reply.status == 201,
        "a pod was refused: {}",
        reply.body["message"]
    );
    let names = pull_secrets(&reply.body);
    ensure!(
        names.len() == secrets,
        "a pod in {} got {names:?}",
        namespace.name
    );
    Ok(took.as_secs_f64() * 1e3)
}

/// pullkey's reads and writes at the API server, and its calls to Azure, so far.
async fn outside_calls(setup: &Setup) -> Result<f64> {
    let metrics = setup.pullkey.metrics().await?;
    // The leader asks for the catalog's token each minute, whatever the pods do.
    let mut calls = fleet::azure_calls(setup);
    calls.retain(|call| call.scopes != ["registry:catalog:*"]);
    Ok(metrics.sum("pullkey_live_reads_total", &[])
        + metrics.sum("pullkey_secret_writes_total", &[])
        + count(calls.len()))
}

async fn update_reviews(setup: &Setup) -> Result<f64> {
    let metrics = setup.pullkey.metrics().await?;
    Ok(metrics.sum("pullkey_admissions_total", &[("kind", "pod_update")]))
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
