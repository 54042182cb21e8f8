//! `./dev test --upgrade-from COMMIT`: installs that commit, then upgrades to the working tree and
//! rolls back, both with Azure down. No Secret may change, and pods must still pull.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};
use clap::Parser;
use futures::future::try_join_all;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, ResourceExt, api::ListParams};
use lab::{
    CHART, Command, Lab, Namespace, Setup,
    azure::{Fault, Role},
    pod, references, throughout, until,
};
use serde_json::json;

/// Longer than a new leader waits for Azure before it drops an entry of another grant.
const LEADERS_PATIENCE: Duration = Duration::from_secs(8);

#[derive(Parser)]
struct Args {
    /// The earlier commit's chart
    chart: String,
    /// An archive of its image, as lab.local/pullkey:released
    image: String,
}

/// The UID and the data of each of pullkey's Secrets.
type Snapshot = BTreeMap<String, (Option<String>, Option<BTreeMap<String, ByteString>>)>;

#[tokio::main]
async fn main() -> Result<()> {
    let Args { chart, image } = Args::parse();
    let import = Command::new("ctr", &["--namespace=k8s.io", "images", "import", &image]);
    import.run().await?;
    let lab = Lab::exclusive().await?;
    let mut setup = lab.prepare_default().await?;
    let current_image = setup.pullkey.values()["image"].take();

    println!("Installing the earlier commit");
    setup.pullkey.chart = chart;
    let (teams, _argocd) = install(&lab, &setup).await?;
    // Besides the teams': three for Argo CD, and the certificate.
    let is_whole = |secrets: &Vec<String>| secrets.len() == teams.len() + 4;
    let names = || async { Ok(snapshot(&lab).await?.into_keys().collect()) };
    until("every Secret is written", names, is_whole).await?;
    let before = snapshot(&lab).await?;
    setup.tenant.fail(&Fault::Unavailable);
    setup.registry.fail(&Fault::Unavailable);

    println!("Upgrading to the working tree, with Azure down");
    setup.pullkey.chart = CHART.into();
    setup
        .pullkey
        .upgrade(json!({"image": current_image}))
        .await?;
    nothing_is_lost(&lab, &setup, &teams, &before).await?;

    println!("Rolling back, with Azure down");
    let rollback = ["rollback", &setup.pullkey.name, "1", "--wait"];
    setup.pullkey.helm(&rollback).run().await?;
    setup.pullkey.settled().await?;
    nothing_is_lost(&lab, &setup, &teams, &before).await?;

    println!("Bringing Azure back");
    setup.tenant.recover();
    setup.registry.recover();
    setup.served_namespace().await?.run(&setup.image).await?;
    println!(
        "{} Secrets kept their data and UID, and every pod pulled.",
        before.len()
    );
    setup.pullkey.keep();
    Ok(())
}

/// Returns a namespace for each type of identity, and Argo CD's.
async fn install(lab: &Lab, setup: &Setup) -> Result<(Vec<Namespace>, Namespace)> {
    let Setup {
        tenant,
        registry,
        pullkey,
        ..
    } = setup;
    let (application, managed) = (tenant.application(), tenant.managed_identity());
    let machine = tenant.machine()?;
    machine.attach(&managed);
    for identity in [&application, &managed] {
        registry.grant(identity, Role::AcrPull);
    }
    let (password, pem) = (application.add_secret(), application.add_certificate()?);
    let credentials = application.add_credentials().to_string();
    let files = [
        ("password", password.as_bytes()),
        ("sp.pem", pem.as_bytes()),
        ("sp.json", credentials.as_bytes()),
    ];
    pullkey.namespace.put_secret("azure", &files).await?;

    let (argocd, host) = (lab.namespace().await?, &registry.host);
    let key = |key| json!({"name": "azure", "key": key});
    pullkey
        .install(json!({
            "image": {"repository": "lab.local/pullkey", "tag": "released", "pullPolicy": "Never"},
            "identities": {
                "default": pullkey.workload_identity(&setup.identity),
                "secret": application.identity("servicePrincipal", json!({"clientSecretRef": key("password")})),
                "certificate": application.identity("servicePrincipal", json!({"certificateRef": key("sp.pem")})),
                "file": {"type": "servicePrincipal", "credentialsRef": key("sp.json")},
                "managed": {"type": "managedIdentity", "clientId": managed.client_id, "endpoint": machine.endpoint},
                "own": {"type": "namespace", "tenantId": tenant.id},
            },
            "registries": [
                {"server": host, "namespaces": ["secret-*"], "identity": "secret", "repositories": ["shop/api", "shop/web"]},
                {"server": host, "namespaces": ["certificate-*"], "identity": "certificate", "allowPush": true},
                {"server": host, "namespaces": ["file-*"], "identity": "file"},
                {"server": host, "namespaces": ["managed-*"], "identity": "managed"},
                {"server": host, "namespaces": ["own-*"], "identity": "own"},
                {"server": host},
            ],
            "argocd": {"namespace": argocd.name, "registries": [{"server": host}]},
        }))
        .await?;

    let own = pullkey.opted_in_namespace_like("own").await?;
    lab.federate(&managed, &own.name, "acr-pull");
    let annotations = json!({"azure.workload.identity/client-id": managed.client_id});
    let binding = json!({"metadata": {"name": "acr-pull", "annotations": annotations}});
    own.create("serviceaccounts", &binding).await?;
    let mut teams = vec![own];
    for prefix in ["workload", "secret", "certificate", "file", "managed"] {
        teams.push(pullkey.opted_in_namespace_like(prefix).await?);
    }
    Ok((teams, argocd))
}

async fn snapshot(lab: &Lab) -> Result<Snapshot> {
    let ours = ListParams::default().labels("app.kubernetes.io/managed-by=pullkey");
    let secrets = Api::<Secret>::all(lab.client.clone()).list(&ours).await?;
    let summarise = |secret: Secret| {
        let name = format!(
            "{}/{}",
            secret.namespace().unwrap_or_default(),
            secret.name_any()
        );
        (name, (secret.uid(), secret.data))
    };
    Ok(secrets.into_iter().map(summarise).collect())
}

async fn nothing_is_lost(
    lab: &Lab,
    setup: &Setup,
    teams: &[Namespace],
    before: &Snapshot,
) -> Result<()> {
    // Only a leader raises this, and it has surveyed every namespace by then.
    let newcomer = setup.namespace().await?;
    newcomer.event("CredentialUnavailable").await?;
    throughout(LEADERS_PATIENCE, "no Secret has changed", || async {
        let now = snapshot(lab).await?;
        let changed = before
            .iter()
            .filter(|&(name, old)| now.get(name) != Some(old));
        let changed: Vec<_> = changed.map(|(name, _)| name).collect();
        ensure!(changed.is_empty(), "these have: {changed:?}");
        Ok(())
    })
    .await?;

    let pulls = teams.iter().map(async |team| {
        // With a list of its own, the pod inherits nothing and needs the webhook.
        let mut pod = pod(&setup.image);
        pod["spec"]["imagePullSecrets"] = references(&["own"]);
        team.running(&team.create_pod(&pod).await?).await
    });
    try_join_all(pulls).await?;
    Ok(())
}
