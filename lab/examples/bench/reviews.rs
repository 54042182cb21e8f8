//! Reviews sent straight to a replica: their cost in CPU and memory, and a burst of connections.

use std::{env, fs, net::SocketAddr, path::Path, time::Instant};

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use lab::{Command, Namespace, Setup, eventually, idle_pod};
use reqwest::{Certificate, Client, RequestBuilder};
use serde_json::{Value, json};

use crate::{
    constant,
    process::Process,
    results::{
        Results, count, {self},
    },
};

const SMALL: usize = 7000;
const LARGE: usize = 6_000_000;
const BURST: usize = 500;
/// The sides alternate this many times in a round.
const TURNS: u32 = 10;
const REVIEWS_PER_TURN: u32 = 500;

/// A server, and a request that keeps one connection to it.
struct Side {
    process: Process,
    request: RequestBuilder,
}

pub async fn run(
    setup: &Setup,
    directory: &Path,
    rounds: u32,
    results: &mut Results,
) -> Result<()> {
    eprintln!("Reviews over TLS");
    let namespace = setup.namespace().await?;
    setup.secret(&namespace).await?;
    namespace.account("default").await?;
    let review = sample(&namespace, &setup.image).await?;
    let (small, large) = (padded(&review, SMALL)?, padded(&review, LARGE)?);
    let replica = setup.pullkey.leader().await?;
    let pullkey = Side {
        process: Process::of(&replica)?,
        request: replica.mutate()?.body(small.clone()),
    };

    // In the replica's own network namespace, so that both sides pay for the same path.
    let address = SocketAddr::new(replica.ip, 9444);
    let server = Command::new(
        "nsenter",
        &[&format!("--net=/proc/{}/ns/net", pullkey.process.0)],
    )
    .arg(env::current_exe()?)
    .arg(directory)
    .args(&["constant", &address.to_string()])
    .spawn(&env::temp_dir().join("constant.log"))?;
    let client = Client::builder()
        .tls_certs_only(Certificate::from_pem_bundle(&fs::read(env::var(
            "SSL_CERT_FILE",
        )?)?)?)
        .resolve(constant::HOST, address)
        .build()?;
    let request = client.post(format!(
        "https://{}:{}/mutate",
        constant::HOST,
        address.port()
    ));
    let baseline = Side {
        process: Process(server.id().context("the baseline has ended")?),
        request: request
            .header("content-type", "application/json")
            .body(small.clone()),
    };
    eventually("the baseline listens", || baseline.cost(REVIEWS_PER_TURN)).await?;
    pullkey.cost(REVIEWS_PER_TURN).await?;

    for _ in results::rounds(rounds) {
        let (mut ours, mut theirs) = (0.0, 0.0);
        for _ in 0..TURNS {
            ours += pullkey.cost(REVIEWS_PER_TURN).await? / f64::from(TURNS);
            theirs += baseline.cost(REVIEWS_PER_TURN).await? / f64::from(TURNS);
        }
        results.add("review.small.pullkey", ours);
        results.add("review.small.constant", theirs);
    }

    let before = pullkey.process.peak_mib()?;
    let heavy = Side {
        request: replica.mutate()?.body(large),
        ..pullkey
    };
    for _ in 0..rounds {
        results.add("review.large.pullkey", heavy.cost(10).await?);
    }
    results.add("review.large.memory", heavy.process.peak_mib()? - before);
    results.add("review.large.size", count(LARGE) / count(SMALL));

    let requests: Vec<_> = (0..BURST)
        .map(|_| Ok(replica.mutate()?.body(small.clone())))
        .collect::<Result<_>>()?;
    let start = Instant::now();
    let answers = join_all(requests.into_iter().map(send)).await;
    results.add("burst.seconds", start.elapsed().as_secs_f64());
    results.add(
        "burst.failed",
        count(answers.iter().filter(|answer| answer.is_err()).count()),
    );
    results.add("burst.memory", heavy.process.peak_mib()?);
    Ok(())
}

impl Side {
    /// The server's CPU time for each of this many reviews, in microseconds.
    async fn cost(&self, reviews: u32) -> Result<f64> {
        let before = self.process.cpu_seconds()?;
        for _ in 0..reviews {
            send(self.request.try_clone().context("the body is a stream")?).await?;
        }
        Ok((self.process.cpu_seconds()? - before) * 1e6 / f64::from(reviews))
    }
}

async fn send(request: RequestBuilder) -> Result<()> {
    let answer = request.send().await?.error_for_status()?.text().await?;
    ensure!(
        answer.contains("JSONPatch"),
        "the review got no patch: {answer}"
    );
    Ok(())
}

/// A review of a pod as the API server fills it in, with its defaults and managed fields.
async fn sample(namespace: &Namespace, image: &str) -> Result<Value> {
    let mut pod = idle_pod(image);
    pod["metadata"]["labels"] =
        json!({"app.kubernetes.io/name": "api", "pod-template-hash": "7c9d6f8b54"});
    pod["spec"]["imagePullSecrets"] = json!([{"name": "own"}]);
    let container = &mut pod["spec"]["containers"][0];
    container["ports"] = json!([{"name": "http", "containerPort": 8080}]);
    container["readinessProbe"] = json!({"httpGet": {"path": "/ready", "port": "http"}});
    container["resources"] =
        json!({"requests": {"cpu": "100m", "memory": "64Mi"}, "limits": {"memory": "128Mi"}});
    container["env"] = json!([variable(0)]);
    let mut object = namespace.post("pods?dryRun=All", &pod).await?.body;
    object["spec"]["imagePullSecrets"] = pod["spec"]["imagePullSecrets"].take();
    let (kind, resource) = (
        json!({"group": "", "version": "v1", "kind": "Pod"}),
        json!({"group": "", "version": "v1", "resource": "pods"}),
    );
    Ok(
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
            "uid": "705ab4f5-6393-11e8-b7cc-42010a800002",
            "kind": kind, "requestKind": kind, "resource": resource, "requestResource": resource,
            "namespace": namespace.name, "operation": "CREATE", "dryRun": false,
            "userInfo": {"username": "system:serviceaccount:kube-system:replicaset-controller", "groups": ["system:authenticated"]},
            "object": object, "oldObject": null,
            "options": {"apiVersion": "meta.k8s.io/v1", "kind": "CreateOptions"},
        }}),
    )
}

/// Grown to `size` with many small variables, which cost more to skip than one long string.
fn padded(review: &Value, size: usize) -> Result<axum::body::Bytes> {
    let each = variable(0).to_string().len() + 1;
    let variables = size.saturating_sub(review.to_string().len()) / each + 1;
    let mut review = review.clone();
    review["request"]["object"]["spec"]["containers"][0]["env"] =
        (0..variables).map(variable).collect();
    Ok(serde_json::to_vec(&review)?.into())
}

fn variable(index: usize) -> Value {
    json!({"name": format!("SETTING_{index:06}"), "value": "https://orders.shop.svc.cluster.local:8443"})
}
