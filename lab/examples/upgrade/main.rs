//! `./dev test --upgrade-from COMMIT`: upgrades from that commit to the working tree, three times.
//!
//! With Azure down, no Secret may change and pods must still pull. With Azure up and pods arriving,
//! no pod may be harmed, and every repository that one names must end up in the Secret. And what that
//! commit's `setup --install` made must be upgraded and then removed.

mod setup;

use std::{cell::Cell, collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};
use clap::Parser;
use futures::future::try_join_all;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, ResourceExt, api::ListParams};
use lab::{
    CHART, Command, Lab, Namespace, PrivateRegistry, PullSecret, Setup,
    azure::{Fault, Mode, Registry, Role},
    idle_pod, pod, pull_secrets, references, throughout, until,
};
use serde_json::{Value, json};
use tokio::time::sleep;

/// Longer than a new leader waits for Azure before it drops an entry of another grant.
const LEADERS_PATIENCE: Duration = Duration::from_secs(8);
/// Between two pods that name a new repository.
const PAUSE: Duration = Duration::from_secs(1);
const VENDORS_PASSWORD: &str = "vendor-password";
/// The last of more names than one token holds, so it needs a path key.
const UNDER_A_PATH_KEY: &str = "shop/service-99";

#[derive(Parser)]
struct Args {
    /// The earlier commit's chart
    chart: String,
    /// An archive of its image, as lab.local/pullkey:released
    image: String,
    /// Its program
    program: String,
}

/// The UID and the data of each of pullkey's Secrets.
type Snapshot = BTreeMap<String, (Option<String>, Option<BTreeMap<String, ByteString>>)>;

/// A namespace, and an image that it can pull.
type Team = (Namespace, String);

#[tokio::main]
async fn main() -> Result<()> {
    let Args {
        chart,
        image,
        program,
    } = Args::parse();
    let import = Command::new("ctr", &["--namespace=k8s.io", "images", "import", &image]);
    import.run().await?;
    let lab = Lab::exclusive().await?;
    Box::pin(setup::upgrade_and_remove(&lab, &program, &image)).await?;
    Box::pin(with_azure_down(&lab, &chart)).await?;
    Box::pin(with_pods_arriving(&lab, &chart)).await
}

/// Installs the earlier commit, and returns the values that upgrade it to the working tree.
async fn install_released(setup: &mut Setup, chart: &str, mut values: Value) -> Result<Value> {
    println!("Installing the earlier commit");
    // The earlier chart has no backstop. The new one gets none, so that it hides no miss of the webhook.
    let upgrade = json!({"image": setup.pullkey.values()["image"], "backstop": false});
    values["backstop"] = Value::Null;
    values["image"] =
        json!({"repository": "lab.local/pullkey", "tag": "released", "pullPolicy": "Never"});
    setup.pullkey.chart = chart.into();
    setup.pullkey.install(values).await?;
    setup.pullkey.chart = CHART.into();
    Ok(upgrade)
}

async fn with_azure_down(lab: &Lab, chart: &str) -> Result<()> {
    let mut setup = lab.prepare_default().await?;
    let vendor = lab.private_registry(VENDORS_PASSWORD).await?;
    let argocd = lab.namespace().await?;
    let (values, teams) = every_form(lab, &setup, &vendor, &argocd).await?;
    let upgrade = install_released(&mut setup, chart, values).await?;
    every_team_pulls(&teams).await?;
    // Besides the teams': three for Argo CD, and the certificate.
    let is_whole = |secrets: &Vec<String>| secrets.len() == teams.len() + 4;
    let names = || async { Ok(snapshot(lab).await?.into_keys().collect()) };
    until("every Secret is written", names, is_whole).await?;
    for (team, image) in &teams {
        if image.contains(UNDER_A_PATH_KEY) {
            let has_paths = |secret: &PullSecret| secret.hosts().len() > 1;
            until("it has path keys", || setup.secret(team), has_paths).await?;
        }
    }
    setup.tenant.fail(&Fault::Unavailable);
    setup.registry.fail(&Fault::Unavailable);
    let before = snapshot(lab).await?;

    println!("Upgrading to the working tree, with Azure down");
    setup.pullkey.upgrade(upgrade).await?;
    nothing_changes(lab, &setup, &before).await?;
    every_team_pulls(&teams).await?;

    println!("Bringing Azure back");
    setup.tenant.recover();
    setup.registry.recover();
    setup.served_namespace().await?.run(&setup.image).await?;
    println!(
        "{} Secrets kept their data and UID, and every pod pulled.",
        before.len()
    );
    setup.pullkey.keep();
    setup.pullkey.uninstall().await
}

async fn with_pods_arriving(lab: &Lab, chart: &str) -> Result<()> {
    let mut setup = lab.prepare().await?;
    // This one's catalog is closed to pullkey, so only the pods can tell it the names.
    let unlisted = setup.tenant.registry();
    unlisted.switch_to(Mode::Abac);
    unlisted.grant(&setup.identity, Role::RepositoryReader);
    let registries = [setup.registry.clone(), unlisted];
    let entries = registries
        .each_ref()
        .map(|registry| json!({"server": registry.host, "repositories": ["shop/api", "shop/*"]}));
    let values = json!({"replicaCount": 2, "registries": entries});
    let upgrade = install_released(&mut setup, chart, values).await?;
    let traffic = setup.pullkey.traffic(&registries).await?;
    let (team, secret_name) = (&traffic.namespace, setup.pullkey.secret_name());

    println!("Upgrading to the working tree, with Azure up and pods arriving");
    let (is_over, mut named) = (Cell::new(false), Vec::new());
    let upgrading = async {
        setup.pullkey.upgrade(upgrade).await?;
        is_over.set(true);
        Ok(())
    };
    let releasing = async {
        while !is_over.get() {
            let registry = &registries[named.len() % registries.len()];
            let name = format!("shop/new-{}", named.len());
            release(lab, team, &secret_name, registry, &name).await?;
            named.push((&*registry.host, name));
            sleep(PAUSE).await;
        }
        anyhow::Ok(())
    };
    let both = async { tokio::try_join!(upgrading, releasing).map(drop) };
    traffic.during("Upgrade", both).await?.unharmed()?;
    ensure!(named.len() >= registries.len(), "too few pods: {named:?}");

    let lacking = || async {
        let secret = team.pull_secret(&secret_name).await?;
        let mut lacking = named.clone();
        lacking.retain(|(host, name)| !secret.covers(host, name));
        Ok(lacking)
    };
    until("no repository is lacking", lacking, Vec::is_empty).await?;
    for (host, name) in named.iter().take(registries.len()) {
        team.run(&format!("{host}/{name}:1")).await?;
    }
    println!(
        "No pod was harmed, and all {} new repositories are covered.",
        named.len()
    );
    setup.pullkey.keep();
    Ok(())
}

/// Pushes the repository `name`, and creates a pod that names it. The pod has to be patched, and
/// the Secret has to go on covering what it covered from the start.
async fn release(
    lab: &Lab,
    team: &Namespace,
    secret_name: &str,
    registry: &Registry,
    name: &str,
) -> Result<()> {
    let image = lab.push(registry, &format!("{name}:1")).await?;
    let created = team
        .create_pod(&inheriting_nothing(idle_pod(&image)))
        .await?;
    ensure!(
        pull_secrets(&created).iter().any(|one| one == secret_name),
        "the pod of {image} was not patched"
    );
    let secret = team.pull_secret(secret_name).await?;
    ensure!(
        secret.covers(&registry.host, "shop/api"),
        "shop/api was lost: {secret:?}"
    );
    Ok(())
}

/// Values with each type of identity and each form of Secret, and a team for each.
async fn every_form(
    lab: &Lab,
    setup: &Setup,
    vendor: &PrivateRegistry,
    argocd: &Namespace,
) -> Result<(Value, Vec<Team>)> {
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
        ("vendor", VENDORS_PASSWORD.as_bytes()),
    ];
    pullkey.namespace.put_secret("azure", &files).await?;

    let host = &registry.host;
    let many: Vec<_> = (0..100).map(|n| format!("shop/service-{n}")).collect();
    registry.list(many.clone());
    let far = lab.push(registry, &format!("{UNDER_A_PATH_KEY}:1")).await?;
    let key = |key| json!({"name": "azure", "key": key});
    let values = json!({
        "identities": {
            "default": pullkey.workload_identity(&setup.identity),
            "secret": application.identity("servicePrincipal", json!({"clientSecretRef": key("password")})),
            "certificate": application.identity("servicePrincipal", json!({"certificateRef": key("sp.pem")})),
            "file": {"type": "servicePrincipal", "credentialsRef": key("sp.json")},
            "managed": {"type": "managedIdentity", "clientId": managed.client_id, "endpoint": machine.endpoint},
            "own": {"type": "namespace", "tenantId": tenant.id},
            "vendor": {"type": "static", "username": PrivateRegistry::USER, "passwordRef": key("vendor")},
        },
        "registries": [
            {"server": host, "namespaces": ["secret-*"], "identity": "secret", "repositories": ["shop/api", "shop/web"]},
            {"server": host, "namespaces": ["certificate-*"], "identity": "certificate", "allowPush": true},
            {"server": host, "namespaces": ["file-*"], "identity": "file"},
            {"server": host, "namespaces": ["managed-*"], "identity": "managed"},
            {"server": host, "namespaces": ["own-*"], "identity": "own"},
            {"server": host, "namespaces": ["prefix-*"], "repositories": ["shop/*"]},
            {"server": host, "namespaces": ["long-list-*"], "repositories": many},
            {"server": host},
            {"server": vendor.host, "namespaces": ["static-*"], "identity": "vendor"},
        ],
        "argocd": {"namespace": argocd.name, "bareHost": true, "registries": [{"server": host}]},
    });

    let own = pullkey.opted_in_namespace_like("own").await?;
    lab.federate(&managed, &own.name, "acr-pull");
    let annotations = json!({"azure.workload.identity/client-id": managed.client_id});
    let binding = json!({"metadata": {"name": "acr-pull", "annotations": annotations}});
    own.create("serviceaccounts", &binding).await?;
    let mut teams = vec![(own, setup.image.clone())];
    let plain = ["workload", "secret", "certificate", "file", "managed"];
    let others = [
        ("prefix", &far),
        ("long-list", &far),
        ("static", &vendor.image),
    ];
    for (prefix, image) in plain
        .map(|prefix| (prefix, &setup.image))
        .into_iter()
        .chain(others)
    {
        teams.push((
            pullkey.opted_in_namespace_like(prefix).await?,
            image.clone(),
        ));
    }
    Ok((values, teams))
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

async fn nothing_changes(lab: &Lab, setup: &Setup, before: &Snapshot) -> Result<()> {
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
    .await
}

async fn every_team_pulls(teams: &[Team]) -> Result<()> {
    let pulls = teams.iter().map(async |(team, image)| {
        let created = team.create_pod(&inheriting_nothing(pod(image))).await?;
        team.running(&created).await
    });
    try_join_all(pulls).await.map(drop)
}

/// With a list of its own, a pod gets nothing from its account and needs the webhook.
fn inheriting_nothing(mut pod: Value) -> Value {
    pod["spec"]["imagePullSecrets"] = references(&["own"]);
    pod
}
