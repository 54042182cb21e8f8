//! The policy on pods, which `repairPods` brings.

use anyhow::Result;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::{Config, ResourceExt, config::AuthInfo};
use lab::{Lab, idle_pod, pod, references};
use serde_json::json;

use super::{Attempt, Fenced};

fn path(pod: &Pod) -> String {
    format!(
        "/api/v1/namespaces/{}/pods/{}",
        pod.namespace().unwrap(),
        pod.name_any()
    )
}

async fn with_its_token(lab: &Lab, fenced: Fenced) -> Result<Fenced> {
    let token = fenced
        .pullkey
        .namespace
        .account_token(&fenced.pullkey.name, &lab.issuer)
        .await?;
    let mut config = Config::infer().await?;
    config.auth_info = AuthInfo {
        token: Some(token.into()),
        ..AuthInfo::default()
    };
    Ok(Fenced {
        client: config.try_into()?,
        ..fenced
    })
}

#[tokio::test]
async fn only_a_stuck_pod_that_will_come_back_can_be_deleted() -> Result<()> {
    let lab = Lab::join().await?;
    let fenced = Fenced::install(&lab, json!({"repairPods": true})).await?;
    let (inside, outside) = (
        &fenced.pullkey.opted_in_namespace().await?,
        &lab.namespace().await?,
    );
    let registry = lab.azure.tenant().registry();
    let image = lab.push(&registry, "shop/api:1").await?;
    inside
        .create_pull_secret("own", &registry.owner_config()?)
        .await?;
    let with = |[outer, inner]: [&str; 2], value| {
        let mut manifest = pod(&image);
        manifest[outer][inner] = value;
        manifest
    };
    let listing = |secret: &str| with(["spec", "imagePullSecrets"], references(&[secret]));
    inside
        .deploy("Deployment", "running", &listing("own"))
        .await?;
    let running = inside.workload_runs("running").await?;
    let thief = with_its_token(&lab, fenced).await?;
    thief
        .refuses(Attempt::delete(&path(&running)), "never started")
        .await?;

    let idle = inside
        .deploy("Deployment", "idle", &idle_pod(&image))
        .await?;
    thief
        .refuses(Attempt::delete(&path(&idle)), "failing to pull")
        .await?;
    let init = json!([{"name": "init", "image": "lab.local/pullkey:dev", "imagePullPolicy": "Never", "args": ["--version"]}]);
    let cases = [
        (
            inside,
            "Deployment",
            with(["spec", "initContainers"], init),
            "never started",
        ),
        (
            inside,
            "Deployment",
            listing(&thief.pullkey.secret_name()),
            "lacks the reference",
        ),
        (
            inside,
            "Deployment",
            with(
                ["metadata", "labels"],
                json!({"pullkey/inject": "disabled"}),
            ),
            "opted out",
        ),
        (inside, "Job", pod(&image), "of a ReplicaSet"),
        (outside, "Deployment", pod(&image), "whose pods it patches"),
    ];
    try_join_all(
        cases
            .iter()
            .map(async |(namespace, kind, manifest, reason)| {
                let stuck = namespace
                    .stuck(
                        &namespace
                            .deploy(kind, &lab::unique("app"), manifest)
                            .await?,
                    )
                    .await?;
                thief.refuses(Attempt::delete(&path(&stuck)), reason).await
            }),
    )
    .await?;

    let stuck = inside
        .stuck(&inside.deploy("Deployment", "stuck", &pod(&image)).await?)
        .await?;
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": stuck.name_any()}});
    thief
        .refuses(
            Attempt::post(&format!("{}/eviction", path(&stuck)), eviction),
            "cannot",
        )
        .await?;
    thief
        .refuses(
            Attempt::delete(&format!("/api/v1/namespaces/{}/pods", inside.name)),
            "cannot",
        )
        .await?;
    thief.allows(Attempt::delete(&path(&stuck))).await.map(drop)
}
