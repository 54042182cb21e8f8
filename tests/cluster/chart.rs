//! The chart on a real cluster, with Helm 3 and 4.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use lab::{
    CHART, Command, Installation, Lab, Setup, helm, idle_pod, kubectl, project, pull_secrets, until,
};
use serde_json::json;

/// Everything but the pods, which costs little. It defines the identities `default` and `teams`.
pub async fn install_without_replicas(pullkey: &Installation) -> Result<()> {
    let tenant = "11111111-1111-1111-1111-111111111111";
    pullkey.set(&json!({"replicaCount": 0, "identities": {"teams": {"type": "namespace", "tenantId": tenant}}}));
    deploy_without_waiting(pullkey).run().await?;
    Ok(())
}

fn deploy_without_waiting(pullkey: &Installation) -> Command {
    let command = pullkey.helm(&["upgrade", "--install", &pullkey.name, CHART]);
    command
        .arg("--values")
        .arg(project("charts/pullkey/ci/minimal-values.yaml"))
        .arg("--values=-")
        .stdin(pullkey.values().to_string())
}

/// The pull secrets that a pod gets from the webhook: its own list keeps it from inheriting any.
async fn injected(setup: &Setup) -> Result<Vec<String>> {
    let namespace = setup.namespace().await?;
    let mut pod = idle_pod(&setup.image);
    pod["spec"]["imagePullSecrets"] = json!([{"name": "own"}]);
    Ok(pull_secrets(&namespace.create_pod(&pod).await?).split_off(1))
}

async fn replica_name(pullkey: &Installation) -> Result<String> {
    Ok(pullkey
        .replicas()
        .await?
        .pop()
        .context("there is no replica")?
        .name)
}

async fn goes_through_its_whole_life(helm: &'static str) -> Result<()> {
    let lab = Lab::join().await?;
    let mut setup = lab.prepare().await?;
    setup.pullkey.helm = helm;
    let pullkey = &setup.pullkey;
    let expected = [pullkey.secret_name()];
    pullkey
        .namespace
        .label(json!({"pod-security.kubernetes.io/enforce": "restricted"}))
        .await?;

    pullkey.install(json!({})).await?;
    assert_eq!(injected(&setup).await?, expected);
    let (first, registration) = (replica_name(pullkey).await?, pullkey.registration().await?);

    // As OpenShift assigns them.
    let ids = json!({"runAsUser": 1_000_680_000, "runAsGroup": 0, "fsGroup": 1_000_680_000});
    pullkey
        .upgrade(json!({"renewEvery": "20m", "podSecurityContext": ids}))
        .await?;
    let second = replica_name(pullkey).await?;
    assert_ne!(second, first, "a new configuration has to roll the pods");
    assert_eq!(injected(&setup).await?, expected);

    pullkey
        .helm(&["rollback", &pullkey.name, "1", "--wait"])
        .run()
        .await?;
    pullkey.settled().await?;
    assert_ne!(replica_name(pullkey).await?, second);
    assert_eq!(injected(&setup).await?, expected);
    let generation = pullkey.registration().await?.metadata.generation;
    assert_eq!(
        generation, registration.metadata.generation,
        "the caBundle has to survive"
    );

    pullkey.uninstall().await?;
    let certificate = format!("{}-tls", pullkey.name);
    let remains = || async {
        Ok(pullkey
            .namespace
            .api::<Secret>()
            .get_opt(&certificate)
            .await?
            .is_some())
    };
    until("the certificate is gone", remains, |remains| !remains).await?;
    let kinds = "mutatingwebhookconfigurations,validatingadmissionpolicies,validatingadmissionpolicybindings,\
                 clusterroles,clusterrolebindings,priorityclasses";
    assert!(
        !kubectl(&["get", kinds, "--output=name"])
            .run()
            .await?
            .contains(&pullkey.name)
    );
    Ok(())
}

#[tokio::test]
async fn helm_3_installs_upgrades_rolls_back_and_uninstalls_it_at_the_restricted_level()
-> Result<()> {
    goes_through_its_whole_life("helm3").await
}

#[tokio::test]
async fn helm_4_installs_upgrades_rolls_back_and_uninstalls_it_at_the_restricted_level()
-> Result<()> {
    goes_through_its_whole_life("helm").await
}

/// What AKS does to a registration that has not opted out.
async fn enforce_like_aks(lab: &Lab, pullkey: &Installation) -> Result<()> {
    let mut registration = json!(pullkey.registration().await?);
    if registration["metadata"]["annotations"]["admissions.enforcer/disabled"] == "true" {
        return Ok(());
    }
    let selector = &mut registration["webhooks"][0]["namespaceSelector"]["matchExpressions"];
    let exclusion =
        json!({"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]});
    selector
        .as_array_mut()
        .context("there is no selector")?
        .push(exclusion);
    let path = format!(
        "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/{}?fieldManager=admissionsenforcer",
        pullkey.name
    );
    assert_eq!(lab.request("PUT", &path, &registration).await?.status, 200);
    Ok(())
}

#[tokio::test]
async fn opting_out_of_the_aks_enforcer_is_what_lets_an_upgrade_pass() -> Result<()> {
    let lab = Lab::join().await?;
    let pullkey = lab.installation().await?;
    install_without_replicas(&pullkey).await?;
    enforce_like_aks(&lab, &pullkey).await?;
    deploy_without_waiting(&pullkey).run().await?;

    kubectl(&[
        "annotate",
        "mutatingwebhookconfiguration",
        &pullkey.name,
        "admissions.enforcer/disabled-",
    ])
    .run()
    .await?;
    enforce_like_aks(&lab, &pullkey).await?;
    let failure = deploy_without_waiting(&pullkey).failure().await?;
    assert!(failure.contains("admissionsenforcer"), "{failure}");
    Ok(())
}

#[tokio::test]
async fn the_api_server_accepts_every_option_without_a_warning() -> Result<()> {
    let lab = Lab::join().await?;
    let labels = json!({"pod-security.kubernetes.io/warn": "restricted"});
    let namespace = lab.namespace_named(&lab::unique("test"), labels).await?;
    let argocd = format!("--set=argocd.namespace={}", namespace.name);

    for values in ["identities", "options"] {
        let template = helm(&[
            "template",
            &namespace.name,
            CHART,
            "--namespace",
            &namespace.name,
            &argocd,
            "--values",
        ]);
        let manifests = template
            .arg(project(&format!("charts/pullkey/ci/{values}-values.yaml")))
            .run()
            .await?;
        let apply = kubectl(&[
            "apply",
            "--server-side",
            "--dry-run=server",
            "--warnings-as-errors",
            "--filename=-",
        ]);
        apply.stdin(manifests).run().await?;
    }
    Ok(())
}

#[tokio::test]
async fn it_runs_and_upgrades_on_the_host_network_with_a_development_certificate() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.prepare().await?;
    let (pullkey, pair) = (&setup.pullkey, tempfile::tempdir()?);
    let service = format!("{}.{}.svc", pullkey.name, pullkey.namespace.name);
    Command::new(project("certs/make-dev-pair"), &[])
        .arg(pair.path())
        .arg(service)
        .run()
        .await?;
    pullkey
        .namespace
        .kubectl(&["create", "secret", "generic", "serving", "--from-file"])
        .arg(pair.path())
        .run()
        .await?;

    pullkey
        .install(json!({
            "hostNetwork": true,
            "ports": {"webhook": 19443, "admin": 18080},
            "tls": {"source": "secret", "secretName": "serving"},
        }))
        .await?;
    assert_eq!(pullkey.leader().await?.ip, lab.ip);
    // The one node has room for one replica, so a surge would never be scheduled.
    pullkey.upgrade(json!({"renewEvery": "20m"})).await?;
    assert_eq!(injected(&setup).await?, [pullkey.secret_name()]);
    Ok(())
}
