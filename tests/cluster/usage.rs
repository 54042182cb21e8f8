//! `pullkey usage`, and the plans that name what they would break.
//!
//! The cluster has other tests' workloads too, so each test here goes by its own registry alone.

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use lab::{
    Lab, Namespace, Scratch, Setup, crane, docker_config, eventually, pod, pullkey, references,
    unique,
};
use serde_json::{Value, json};

use crate::{
    check::assert_says,
    doctor::{location, report, tenant},
    first_pod::assert_no_pull_failed,
    install::install,
};

fn pod_template(images: &[&String]) -> Value {
    let container = |(index, image)| json!({"name": format!("c{index}"), "image": image, "imagePullPolicy": "Always"});
    let containers: Vec<_> = images.iter().enumerate().map(container).collect();
    json!({
        "metadata": {"labels": {"app": "web"}},
        "spec": {"terminationGracePeriodSeconds": 0, "containers": containers},
    })
}

fn deployment(template: &Value, replicas: usize) -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web"},
        "spec": {"replicas": replicas, "selector": {"matchLabels": {"app": "web"}}, "template": template},
    })
}

/// Runs kubectl with `change`, and waits for the Deployment.
async fn roll(namespace: &Namespace, change: &[&str]) -> Result<()> {
    namespace.kubectl(change).run().await?;
    let wait = ["rollout", "status", "deployment/web", "--timeout=110s"];
    namespace.kubectl(&wait).run().await.map(drop)
}

const START: &[&str] = &["scale", "deployment/web", "--replicas=1"];
const RESTART: &[&str] = &["rollout", "restart", "deployment/web"];

struct Suggested {
    values: Value,
    text: String,
    notes: String,
}

impl Suggested {
    /// For the setup's present values, with `overlay` on top.
    async fn new(setup: &Setup, overlay: &str) -> Result<Self> {
        let files = Scratch::new()?;
        let base = files.write("values.yaml", setup.pullkey.values().to_string())?;
        let suggest = pullkey(&["usage", "--suggest", "--values", &base, "--values=-"]);
        let output = suggest.stdin(overlay).output().await?;
        assert!(output.succeeded(), "{output:?}");
        let mut values: Value = serde_saphyr::from_str(&output.stdout)?;
        let entries = values["registries"].as_array_mut().context("no entries")?;
        entries.retain(|entry| entry["server"] == *setup.registry.host);
        Ok(Self {
            values,
            text: output.stdout,
            notes: output.stderr,
        })
    }

    async fn install(&self, setup: &Setup) -> Result<()> {
        let files = Scratch::new()?;
        let install = install(setup, &files, &["--values=-", "--yes"])?;
        install.stdin(self.values.to_string()).run().await.map(drop)
    }

    /// Runs the label commands that name `namespace`, for that one alone.
    async fn label(&self, namespace: &Namespace) -> Result<()> {
        let is_its_command =
            |line: &&str| line.contains("kubectl label") && line.contains(&namespace.name);
        let commands = self.notes.lines().filter(is_its_command);
        let words = commands.flat_map(str::split_whitespace);
        let labels: Vec<_> = words.filter(|word| word.contains('=')).collect();
        assert!(!labels.is_empty(), "{}", self.notes);
        let label = namespace.kubectl(&["label", "namespace", &namespace.name]);
        label.args(&labels).run().await.map(drop)
    }
}

/// The `access` of each image in `namespace`, and whether `--strict` passes.
async fn accesses(lab: &Lab, setup: &Setup, namespace: &Namespace) -> Result<(Vec<String>, bool)> {
    let usage = pullkey(&[
        "usage",
        "--strict",
        "-n",
        &namespace.name,
        "--installation",
        &location(setup),
    ]);
    let seen = report(lab, usage).await?;
    let rows = seen["workloads"].as_array().context("no workloads")?.iter();
    let accesses = rows.filter_map(|row| Some(row["access"].as_str()?.into()));
    Ok((accesses.collect(), seen["ok"] == true))
}

async fn a_suggestion_serves_teams(count: usize) -> Result<()> {
    let lab = &Lab::join().await?;
    let setup = &lab.prepare().await?;
    let push = async |name: &str| lab.push(&setup.registry, &format!("{name}:1")).await;
    let (base, sidecar, job) = (
        &push("base/runtime").await?,
        &push("mesh/proxy").await?,
        push("team0/report").await?,
    );
    let (client, tool) = (&push("team0/client").await?, &push("vendor-tool").await?);
    let make = async |index: usize| {
        let team = format!("team{index}");
        let namespace = lab
            .namespace_named(&unique("test"), json!({"squad": team}))
            .await?;
        let own = push(&format!("{team}/api")).await?;
        let mut images = vec![&own, base];
        images.extend((index % 8 == 1).then_some(sidecar));
        images.extend(
            [(2, client), (3, tool)]
                .iter()
                .filter(|(user, _)| *user == index)
                .map(|(_, image)| image),
        );
        namespace
            .apply(&deployment(&pod_template(&images), 0))
            .await?;
        anyhow::Ok((namespace, own))
    };
    let teams: Vec<_> = stream::iter(0..count)
        .map(make)
        .buffered(4)
        .try_collect()
        .await?;
    let mut nightly = pod_template(&[&job]);
    nightly["spec"]["restartPolicy"] = "Never".into();
    let spec = json!({"schedule": "0 0 1 1 *", "jobTemplate": {"spec": {"template": nightly}}});
    let first = &teams[0].0;
    first.apply(&json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "nightly"}, "spec": spec})).await?;

    let suggested = &Suggested::new(setup, "").await?;
    let entries = &suggested.values["registries"];
    assert!(
        entries.as_array().is_some_and(|all| all.len() <= 6),
        "{entries:#}"
    );
    assert_says(
        &suggested.text,
        &[
            "[\"{labels.squad}/*\", \"base/*\"",
            "# REVIEW: team0/client",
        ],
    );
    suggested.install(setup).await?;

    let start = async |index: usize| {
        let ((namespace, _), (_, others)) = (&teams[index], &teams[(index + 1) % count]);
        suggested.label(namespace).await?;
        let (accesses, is_covered) = accesses(lab, setup, namespace).await?;
        assert!(
            is_covered && accesses.len() >= 2 && accesses.iter().all(|one| one == "granted"),
            "{accesses:?}"
        );
        let secret = setup.secret(namespace).await?;
        roll(namespace, START).await?;
        let refusal = crane(&["manifest", others])
            .docker_config(&secret.config)
            .failure()
            .await?;
        assert_says(&refusal, &["UNAUTHORIZED"]);
        assert_no_pull_failed(namespace).await
    };
    stream::iter(0..count)
        .map(start)
        .buffer_unordered(4)
        .try_collect::<()>()
        .await?;
    first
        .kubectl(&["create", "job", "now", "--from=cronjob/nightly"])
        .run()
        .await?;
    first
        .kubectl(&[
            "wait",
            "job/now",
            "--for=jsonpath={.status.ready}=1",
            "--timeout=110s",
        ])
        .run()
        .await?;
    assert_no_pull_failed(first).await
}

#[tokio::test]
async fn a_suggestion_serves_each_team_and_keeps_them_apart() -> Result<()> {
    a_suggestion_serves_teams(4).await
}

#[tokio::test]
#[ignore = "waits for the pods of 40 teams: ./dev test --slow"]
async fn a_suggestion_for_forty_teams_has_at_most_six_entries() -> Result<()> {
    a_suggestion_serves_teams(40).await
}

#[tokio::test]
async fn every_command_names_the_workload_that_a_change_breaks() -> Result<()> {
    let (lab, files) = (&Lab::join().await?, Scratch::new()?);
    let setup = &lab.prepare().await?;
    let (host, at) = (
        &setup.registry.host,
        &format!("--installation={}", location(setup)),
    );
    let granting =
        |names: &[&str]| json!({"registries": [{"server": host, "repositories": names}]});
    setup
        .pullkey
        .install(granting(&["shop/*", "payments/client", "old/*"]))
        .await?;
    let (shop, client) = (
        setup.served_namespace().await?,
        lab.push(&setup.registry, "payments/client:1").await?,
    );
    shop.apply(&deployment(&pod_template(&[&setup.image, &client]), 0))
        .await?;
    roll(&shop, START).await?;
    let usage = |args: &[&str]| pullkey(&["usage", at]).args(args);
    assert_says(
        &usage(&["-n", &shop.name, "--strict"]).run().await?,
        &["deployment/web", &format!("{host}/old/*")],
    );
    let who = usage(&[
        "--image",
        &format!("{host}/payments/client"),
        "--output=json",
    ])
    .json()
    .await?;
    assert_eq!(
        who["workloads"],
        json!([{"namespace": shop.name, "kind": "Deployment", "name": "web", "image": client, "access": "granted"}])
    );

    setup.pullkey.set(&granting(&["shop/*"]));
    let loss = &format!("{}/deployment/web loses {client}", shop.name);
    let release = json!({"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "spec": {"values": setup.pullkey.values()}});
    let values = &files.write("release.yaml", release.to_string())?;
    let review = || {
        pullkey(&[
            "access",
            at,
            "--values",
            values,
            "--against=cluster",
            "--strict",
        ])
    };
    let reviewed = review().output().await?;
    assert_eq!(reviewed.code, Some(1));
    assert_says(&reviewed.stdout, &["narrowed", loss]);
    assert_says(
        &install(setup, &files, &["--dry-run"])?.run().await?,
        &[loss],
    );
    assert_says(
        &usage(&["-n", &shop.name, "--values", values, "--strict"])
            .failure()
            .await?,
        &["notGranted"],
    );
    assert_says(
        &pullkey(&["install", "--values", values]).failure().await?,
        &["has a HelmRelease"],
    );

    // A tenant of pullkey's own namespace sees the policy, and none of the shop's workloads.
    let outsider = tenant(&setup.pullkey.namespace, "edit").await?;
    let labels = setup.pullkey.opt_in_labels();
    let listing = json!({"kind": "Namespace", "metadata": {"name": shop.name, "labels": labels}});
    let blind = review().args(&[
        "--namespaces",
        &files.write("shop.json", listing.to_string())?,
        "--kubeconfig",
    ]);
    assert_says(
        &blind.arg(outsider.path()).run().await?,
        &["not checked", "breaks a workload"],
    );

    setup.pullkey.upgrade(json!({})).await?;
    let editor = tenant(&shop, "edit").await?;
    let warning = format!("may fail at the next pull of {client}");
    eventually("the running pod is warned of", || async {
        for command in [
            pullkey(&["status", at]),
            pullkey(&["doctor", "-n", &shop.name, at]),
            pullkey(&["status", "-n", &shop.name, "--kubeconfig"]).arg(editor.path()),
        ] {
            let said = command.arg("--strict").failure().await?;
            anyhow::ensure!(said.contains(&warning), "{said}");
        }
        Ok(())
    })
    .await?;
    assert_says(
        &usage(&["-n", &shop.name, "--strict"]).failure().await?,
        &["notGranted", "--detach-acr"],
    );
    shop.pull_failure(&shop.create_pod(&pod(&client)).await?)
        .await
        .map(drop)
}

/// A namespace whose Deployment runs with the Secret `name`, and has a sidecar outside its prefix.
/// It also lists a Secret for another registry.
async fn with_old_secret(lab: &Lab, setup: &Setup, name: &str) -> Result<Namespace> {
    let shop = lab
        .namespace_named(&unique("test"), json!({"team": "shop"}))
        .await?;
    shop.create_pull_secret(name, &setup.registry.owner_config()?)
        .await?;
    let mut template = pod_template(&[
        &setup.image,
        &lab.push(&setup.registry, "mesh/proxy:1").await?,
    ]);
    template["spec"]["imagePullSecrets"] = references(&[name, "hub"]);
    shop.create_pull_secret("hub", &docker_config("docker.io", "me", "password"))
        .await?;
    shop.apply(&deployment(&template, 0)).await?;
    roll(&shop, START).await?;
    Ok(shop)
}

/// As in `docs/migrating.md`.
#[tokio::test]
async fn taking_over_a_secret_fails_no_pull_of_a_sidecar() -> Result<()> {
    let lab = &Lab::join().await?;
    let setup = &lab.prepare().await?;
    let shop = with_old_secret(lab, setup, &setup.pullkey.secret_name()).await?;
    setup.pullkey.set(&json!({"adoptExisting": true}));
    let files = Scratch::new()?;
    let values = files.write("values.yaml", setup.pullkey.values().to_string())?;
    let said = pullkey(&["usage", "--strict", "-n", &shop.name, "--values", &values])
        .failure()
        .await?;
    assert_says(
        &said,
        &["ownSecret (which is missing, or has no login for it)"],
    );
    let suggested = Suggested::new(setup, "").await?;
    suggested.install(setup).await?;
    suggested.label(&shop).await?;
    shop.event("Adopted").await?;
    roll(&shop, RESTART).await?;
    assert_no_pull_failed(&shop).await
}

/// As in `docs/migrating.md`.
#[tokio::test]
async fn running_beside_a_secret_fails_no_pull_of_a_sidecar() -> Result<()> {
    let lab = &Lab::join().await?;
    let setup = &lab.prepare().await?;
    let shop = with_old_secret(lab, setup, "regcred").await?;
    setup.pullkey.set(&json!({"registries": []}));
    let unaware = Suggested::new(setup, "").await?;
    assert!(unaware.values["registries"] == json!([]) && unaware.notes.contains(&shop.name));

    let suggested = Suggested::new(setup, "secretName: regcred").await?;
    suggested.install(setup).await?;
    suggested.label(&shop).await?;
    assert_eq!(accesses(lab, setup, &shop).await?.0, ["granted"; 2]);
    setup.secret(&shop).await?;
    let forget = r#"--patch={"spec": {"template": {"spec": {"imagePullSecrets": null}}}}"#;
    roll(&shop, &["patch", "deployment/web", "--type=merge", forget]).await?;
    shop.kubectl(&["delete", "secret", "regcred"]).run().await?;
    roll(&shop, RESTART).await?;
    assert_no_pull_failed(&shop).await
}
