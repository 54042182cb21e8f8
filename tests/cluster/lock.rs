//! A label that chooses a grant can be set only by those who are allowed to.

use anyhow::{Context, Result};
use lab::{Command, Lab, Scratch, eventually, kubectl, pullkey, unique};
use serde_json::{Value, json};

use crate::{
    check::assert_says,
    doctor::{links, location, report},
    install::install,
};

/// Gives `user` a new cluster-wide role with these rules.
async fn allow(user: &str, rules: Value) -> Result<()> {
    let name = unique(user);
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules});
    kubectl(&["create", "--filename=-"])
        .stdin(role.to_string())
        .run()
        .await?;
    bind(user, &name).await
}

async fn bind(user: &str, role: &str) -> Result<()> {
    let bind = kubectl(&[
        "create",
        "clusterrolebinding",
        &unique(user),
        "--clusterrole",
        role,
        "--user",
        user,
    ]);
    bind.run().await.map(drop)
}

#[tokio::test]
async fn a_user_with_every_verb_on_namespaces_sets_only_the_values_that_it_is_given() -> Result<()>
{
    let (lab, files) = (&Lab::join().await?, Scratch::new()?);
    let (setup, user) = (&lab.prepare().await?, &unique("ci"));
    // Other tests' releases lock `team`.
    let [team, tier, tenant] = ["example.com/team", "tier", "tenant"].map(unique);
    let host = &setup.registry.host;
    let selecting = |key: &str| json!({"matchExpressions": [{"key": key, "operator": "Exists"}]});
    let registries = json!([
        {"server": host, "namespaceSelector": {"matchLabels": {&tier: "sandbox"}}, "deny": true},
        {"server": host, "namespaceSelector": selecting(&tenant), "addRepositories": ["base"]},
        {"server": host, "repositories": [format!("{{labels.{team}}}/*")]},
    ]);
    setup
        .pullkey
        .install(
            json!({"registries": registries, "lockLabels": {"enabled": false, "except": [tenant]}}),
        )
        .await?;
    let shop = setup.namespace().await?;
    shop.label(json!({&team: "shop", &tier: "sandbox"})).await?;
    let unlocked = async || {
        let doctor = report(
            lab,
            pullkey(&[
                "doctor",
                "-n",
                &shop.name,
                "--installation",
                &location(setup),
            ]),
        )
        .await?;
        anyhow::Ok(
            links(&doctor, "warning")
                .into_iter()
                .filter(|&link| link == "lock")
                .count(),
        )
    };
    assert_eq!(unlocked().await?, 2);

    setup
        .pullkey
        .set(&json!({"lockLabels": {"except": [tenant]}}));
    let installer = unique("installer");
    let groups = [
        "",
        "apps",
        "policy",
        "admissionregistration.k8s.io",
        "coordination.k8s.io",
        "discovery.k8s.io",
        "scheduling.k8s.io",
    ];
    allow(&installer, json!([
        {"apiGroups": groups, "resources": ["*"], "verbs": ["*"]},
        {"apiGroups": ["rbac.authorization.k8s.io"], "resources": ["*"], "verbs": ["get", "list", "create", "patch"]},
    ])).await?;
    eventually("the installer lacks only that right", || async {
        let said = install(setup, &files, &["--yes", "--as", &installer])?
            .failure()
            .await?;
        said.contains("the verb `assign` on `labels`")
            .then_some(())
            .context(said)
    })
    .await?;
    let said = install(setup, &files, &["--yes"])?.output().await?.text();
    assert_says(
        &said,
        &[
            &format!("{team} becomes locked"),
            &format!("{tier} becomes locked"),
        ],
    );
    assert!(!said.contains(&format!("{tenant} becomes")), "{said}");
    assert_eq!(unlocked().await?, 0);

    allow(user, json!([{"apiGroups": [""], "resources": ["namespaces", "namespaces/status", "namespaces/finalize"], "verbs": ["*"]}])).await?;
    let namespace = |name: &str, labels: Value| {
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}).to_string()
    };
    let as_user = |args: &[&str]| kubectl(&["--as", user]).args(args);
    let create = |labels: Value| {
        as_user(&["create", "--dry-run=server", "--filename=-"])
            .stdin(namespace(&unique("new"), labels))
    };
    let label = |change: String| {
        as_user(&[
            "label",
            "--dry-run=server",
            "--overwrite",
            "namespace",
            &shop.name,
            &change,
        ])
    };
    let through = |subresource: &str| -> Command {
        let path = format!("/api/v1/namespaces/{}/{subresource}?dryRun=All", shop.name);
        as_user(&["replace", "--raw", &path, "--filename=-"]).stdin(namespace(
            &shop.name,
            json!({&team: "payments", &tier: "sandbox"}),
        ))
    };
    eventually("the user may create namespaces", || {
        create(json!({"colour": "blue"})).run()
    })
    .await?;
    let refusal = eventually("the lock is in force", || {
        create(json!({&team: "shop"})).failure()
    })
    .await?;
    let (_, rule) = refusal
        .split_once("allows it: ")
        .context("it has no rule")?;
    allow(user, json!([serde_saphyr::from_str::<Value>(rule)?])).await?;
    eventually("the printed rule allows it", || {
        create(json!({&team: "shop"})).run()
    })
    .await?;

    for (attempt, refused) in [
        (
            create(json!({&team: "payments"})),
            format!("set the label {team}=payments"),
        ),
        (
            create(json!({&team: ""})),
            format!("set the label {team}=,"),
        ),
        (
            label(format!("{team}=payments")),
            format!("set the label {team}=payments"),
        ),
        (
            label(format!("{tier}-")),
            format!("remove or change the label {tier}=sandbox"),
        ),
        (through("status"), format!("set the label {team}=payments")),
        (
            through("finalize"),
            format!("set the label {team}=payments"),
        ),
    ] {
        assert_says(&attempt.failure().await?, &[&refused]);
    }
    for allowed in [
        "colour=blue".into(),
        format!("{tenant}=any"),
        format!("{team}-"),
    ] {
        label(allowed).run().await?;
    }
    let plain = unique("plain");
    as_user(&["create", "namespace", &plain]).run().await?;
    as_user(&["delete", "namespace", &plain, &shop.name, "--timeout=2m"])
        .run()
        .await?;

    bind(user, &format!("{}-assign-labels", setup.pullkey.name)).await?;
    eventually("an onboarder may set any value", || {
        create(json!({&team: "payments"})).run()
    })
    .await?;
    Ok(())
}
