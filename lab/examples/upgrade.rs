//! `./dev test --upgrade-from COMMIT`: installs that commit, then upgrades to the working tree and
//! rolls back, both with Azure down. No Secret may change, and pods must still pull. Then it rolls
//! back from Secrets with prefixes, path keys and a static password, which must keep each plain entry.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};
use clap::Parser;
use futures::future::try_join_all;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, ResourceExt, api::ListParams};
use lab::{
    CHART, Command, Lab, Namespace, PullSecret, Setup,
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
    take_azure_down(&setup);

    println!("Upgrading to the working tree, with Azure down");
    setup.pullkey.chart = CHART.into();
    setup
        .pullkey
        .upgrade(json!({"image": current_image}))
        .await?;
    nothing_is_lost(&lab, &setup, &teams, &before).await?;

    println!("Rolling back, with Azure down");
    roll_back(&setup).await?;
    nothing_is_lost(&lab, &setup, &teams, &before).await?;

    println!("Bringing Azure back");
    setup.tenant.recover();
    setup.registry.recover();
    setup.served_namespace().await?.run(&setup.image).await?;
    println!(
        "{} Secrets kept their data and UID, and every pod pulled.",
        before.len()
    );
    roll_back_from_newer_secrets(&setup, &teams).await?;
    setup.pullkey.keep();
    Ok(())
}

fn take_azure_down(setup: &Setup) {
    setup.tenant.fail(&Fault::Unavailable);
    setup.registry.fail(&Fault::Unavailable);
}

async fn roll_back(setup: &Setup) -> Result<()> {
    let rollback = ["rollback", &setup.pullkey.name, "1", "--wait"];
    setup.pullkey.helm(&rollback).run().await?;
    setup.pullkey.settled().await
}

async fn roll_back_from_newer_secrets(setup: &Setup, teams: &[Namespace]) -> Result<()> {
    println!("Upgrading again, to prefixes, path keys and a static password");
    let (pullkey, host, second) = (
        &setup.pullkey,
        &setup.registry.host,
        setup.another_registry(),
    );
    for registry in [&setup.registry, &second] {
        registry.list((0..120).map(|number| format!("shop/service-{number}")));
    }
    let mut values = pullkey.values();
    values["identities"]["vendor"] = json!({"type": "static", "username": "me", "passwordRef": {"name": "azure", "key": "password"}});
    let added = [
        json!({"server": host, "namespaces": ["prefix-*"], "repositories": ["shop/*"]}),
        json!({"server": second.host, "repositories": ["shop/*"]}),
        json!({"server": "vendor.example:5000", "namespaces": ["*"], "identity": "vendor"}),
    ];
    let released = values["registries"]
        .as_array()
        .into_iter()
        .flatten()
        .cloned();
    values["registries"] = added.into_iter().chain(released).collect();
    pullkey.upgrade(values).await?;
    let prefixed = pullkey.opted_in_namespace_like("prefix").await?;
    let is_new = |secret: &PullSecret| {
        secret.covers(&second.host, "shop/service-99")
            && secret.password("vendor.example:5000").is_ok()
            && secret.hosts().len() > 3
    };
    for team in teams.iter().chain([&prefixed]) {
        until(
            "the Secret has every new form",
            || setup.secret(team),
            is_new,
        )
        .await?;
    }
    take_azure_down(setup);
    let before = try_join_all(teams.iter().map(|team| setup.secret(team))).await?;

    println!("Rolling back, with Azure down");
    roll_back(setup).await?;
    let is_plain = |secret: &PullSecret| {
        secret.hosts() == [host] && !secret.object.annotations().contains_key("pullkey/scopes")
    };
    for (team, before) in teams.iter().zip(before) {
        let now = until(
            "the earlier commit has rewritten it",
            || setup.secret(team),
            is_plain,
        )
        .await?;
        ensure!(
            now.password(host)? == before.password(host)? && now.uid() == before.uid(),
            "{} lost its entry",
            team.name
        );
    }
    every_team_pulls(setup, teams).await?;

    println!("Bringing Azure back");
    setup.tenant.recover();
    setup.registry.recover();
    until("the rest is mended", || setup.secret(&prefixed), is_plain).await?;
    prefixed.run(&setup.image).await?;
    println!("Every plain entry was kept, and the rest was mended.");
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

    every_team_pulls(setup, teams).await
}

async fn every_team_pulls(setup: &Setup, teams: &[Namespace]) -> Result<()> {
    let pulls = teams.iter().map(async |team| {
        // With a list of its own, the pod inherits nothing and needs the webhook.
        let mut pod = pod(&setup.image);
        pod["spec"]["imagePullSecrets"] = references(&["own"]);
        team.running(&team.create_pod(&pod).await?).await
    });
    try_join_all(pulls).await?;
    Ok(())
}
