//! `pullkey install`

use std::{env, fs, os::unix::fs::PermissionsExt};

use anyhow::{Context, Result};
use lab::{
    CHART, Command, Lab, Output, Scratch, Setup, eventually, from_powershell, pullkey, until,
};
use serde_json::json;

use crate::check::assert_says;

/// Of the setup's present values, as PowerShell would save them.
pub fn install(setup: &Setup, files: &Scratch, args: &[&str]) -> Result<Command> {
    let file = files.write(
        "my, values.yaml",
        from_powershell(&setup.pullkey.values().to_string()),
    )?;
    let release = [
        "--release",
        &setup.pullkey.name,
        "-n",
        &setup.pullkey.namespace.name,
    ];
    Ok(pullkey(&["install", "--values", &file])
        .args(&release)
        .args(args)
        .current_dir(files.path()))
}

#[tokio::test]
async fn bad_values_are_refused_before_the_cluster_is_touched() -> Result<()> {
    let (lab, files) = (Lab::join().await?, Scratch::new()?);
    let setup = lab.prepare().await?;
    let good = setup.pullkey.values();
    for (change, words) in [
        (
            json!({"registries": [{"server": "a.azurecr.io", "repositories": ["shop*"]}]}),
            "registries[0].repositories",
        ),
        (json!({"replicaCount": "two"}), "replicaCount"),
        (json!({}), "kubeconfig"),
    ] {
        setup.pullkey.set(&change);
        let output = install(&setup, &files, &["--yes", "--kubeconfig=absent"])?
            .output()
            .await?;
        assert_eq!(output.code, Some(2), "{output:?}");
        assert_says(&output.stderr, &[words]);
        setup.pullkey.set(&good);
    }
    Ok(())
}

#[tokio::test]
async fn the_plan_is_of_what_helm_makes_of_a_merge_key() -> Result<()> {
    let (lab, files) = (Lab::join().await?, Scratch::new()?);
    let setup = lab.prepare().await?;
    let (bank, host) = (setup.namespace().await?, &setup.registry.host);
    let overridden = format!(
        "registries:
  - &shop {{server: {host}, namespaces: [shop], repositories: [shop/*]}}
  - {{namespaces: [{}], repositories: [bank/*], <<: *shop}}
  - {{server: {host}}}",
        bank.name
    );
    let plan = install(&setup, &files, &["--values=-", "--dry-run"])?;
    let plan = plan.stdin(overridden).run().await?;
    let row = plan.lines().find(|line| line.starts_with(&bank.name));
    assert_says(row.context(plan.clone())?, &["gained", "(all)"]);
    Ok(())
}

#[tokio::test]
async fn it_shows_the_change_asks_installs_and_says_how_to_go_back() -> Result<()> {
    let (lab, files) = (Lab::join().await?, Scratch::new()?);
    let setup = lab.prepare().await?;
    let (shop, name) = (setup.namespace().await?, &setup.pullkey.name);
    let run = async |args: &[&str]| install(&setup, &files, args)?.output().await;
    // Helm keeps each revision in a Secret. Its own `history` fails where there is none.
    let revisions = async || {
        let list = ["get", "secrets", "--selector=owner=helm", "--output=name"];
        let names = setup.pullkey.namespace.kubectl(&list).run().await?;
        anyhow::Ok(names.lines().count())
    };

    assert_says(
        &run(&["--dry-run"]).await?.stdout,
        &["will be installed", &shop.name, "gained"],
    );
    assert_says(&run(&[]).await?.stderr, &["--yes"]);
    assert_eq!(revisions().await?, 0);
    let first = run(&["--yes"]).await?;
    assert!(
        first.succeeded() && first.stdout.ends_with("No link is broken.\n"),
        "{first:?}"
    );
    shop.run(&setup.image).await?;
    assert_says(&run(&[]).await?.stderr, &["is up to date"]);
    assert_eq!(revisions().await?, 1);

    setup
        .pullkey
        .namespace
        .kubectl(&["delete", "service", name])
        .run()
        .await?;
    let restored = run(&["--yes"]).await?;
    assert!(restored.succeeded(), "{restored:?}");
    assert_says(
        &restored.stderr,
        &[&format!("Service {name} has been deleted")],
    );
    assert_eq!(revisions().await?, 2);

    setup.pullkey.set(
        &json!({"registries": [{"server": setup.registry.host, "repositories": ["shop/api"]}]}),
    );
    let failed = run(&["--yes", "--image=lab.local/absent:1", "--timeout=8s"]).await?;
    assert_eq!(failed.code, Some(1));
    assert_says(
        &failed.stderr,
        &[
            "narrowed",
            "These values change:",
            "from lab.local/pullkey:dev to lab.local/absent:1",
            &format!("helm rollback {name} 2"),
        ],
    );
    assert_says(
        &run(&["--dry-run"]).await?.stdout,
        &["runs another configuration", "narrowed"],
    );
    set_resources(&setup).await?;
    go_back(&failed).await?;
    set_resources(&setup).await?;
    let undone = run(&["--yes"]).await?;
    assert!(undone.succeeded(), "{undone:?}");
    assert_says(
        &undone.stderr,
        &[
            "undoes these edits",
            "kubectl-set has changed",
            "requests.cpu",
        ],
    );

    // Plain Helm takes the release over, and gives it back.
    setup.pullkey.upgrade(json!({})).await?;
    assert_says(
        &run(&["--dry-run"]).await?.stdout,
        &["is up to date", "Nobody's access changes"],
    );
    a_mistyped_client_id_stalls_the_upgrade_and_is_named(&setup, &files).await?;
    setup
        .tenant
        .set(|switches| switches.forced_error = Some(700_213));
    setup.pullkey.set(&json!({"renewEvery": "29m"}));
    let refused = run(&["--yes"]).await?;
    assert_eq!(refused.code, Some(1));
    assert_says(
        &refused.stdout,
        &["AADSTS700213", "first broken link: identity"],
    );
    Ok(())
}

async fn set_resources(setup: &Setup) -> Result<()> {
    let edit = [
        "set",
        "resources",
        "deployment",
        &setup.pullkey.name,
        "--requests=cpu=7m",
    ];
    setup.pullkey.namespace.kubectl(&edit).run().await.map(drop)
}

/// Runs the command that an error ends with.
async fn go_back(failed: &Output) -> Result<()> {
    let (_, command) = failed.stderr.rsplit_once(" run: ").context("no way back")?;
    let consent = if command.starts_with("pullkey") {
        " --yes"
    } else {
        ""
    };
    let command = command.trim_end().to_owned() + consent;
    Command::new("bash", &["-c", &command])
        .run()
        .await
        .map(drop)
}

#[tokio::test]
async fn what_would_fail_is_named_before_anything_is_made() -> Result<()> {
    let (lab, files) = (Lab::join().await?, Scratch::new()?);
    let setup = lab.prepare().await?;
    let home = &setup.pullkey.namespace;
    let is_refused = async |words: &[&str]| {
        for flag in ["--dry-run", "--yes"] {
            let output = install(&setup, &files, &[flag])?.output().await?;
            assert_eq!(output.code, Some(1), "{output:?}");
            assert_says(&output.stderr, words);
        }
        let made = home.kubectl(&["get", "secrets", "--selector=owner=helm", "--output=name"]);
        assert_eq!(made.run().await?, "");
        anyhow::Ok(())
    };
    let mut identities = setup.pullkey.values()["identities"].take();
    identities["vendor"] = json!({"type": "static", "username": "me", "passwordRef": {"name": "login", "key": "password"}});
    setup.pullkey.set(&json!({"identities": identities}));
    let reference = format!(
        "identities.vendor.passwordRef names the key password of Secret {}/login",
        home.name
    );
    is_refused(&[&reference, "does not exist"]).await?;
    home.put_secret("login", &[("token", b"x")]).await?;
    is_refused(&[&reference, "has no such key"]).await?;
    home.put_secret("login", &[("password", b"x")]).await?;

    let policy = home.refuse_registration(&setup.pullkey.name).await?;
    is_refused(&[
        "refuses pullkey's MutatingWebhookConfiguration",
        "AKS Automatic",
    ])
    .await?;
    policy.remove().await
}

#[tokio::test]
async fn an_interrupted_run_resumes_and_a_killed_helm_has_a_way_back() -> Result<()> {
    let (lab, files, temporary) = (Lab::join().await?, Scratch::new()?, Scratch::new()?);
    let setup = lab.prepare().await?;
    let is_pending = async |revision: &str| {
        let selector = format!(
            "--selector=owner=helm,version={revision},status in (pending-install, pending-upgrade)"
        );
        let find = || {
            setup
                .pullkey
                .namespace
                .kubectl(&["get", "secrets", &selector, "--output=name"])
                .run()
        };
        until("Helm has begun", find, |names| !names.is_empty()).await
    };
    let stuck = ["--yes", "--image=lab.local/absent:1"];
    let failed = install(&setup, &files, &[&stuck[..], &["--timeout=1s"]].concat())?
        .output()
        .await?;
    assert_says(&failed.stderr, &["to go back, run: pullkey uninstall"]);
    go_back(&failed).await?;

    let command = install(&setup, &files, &stuck)?.env("TMPDIR", temporary.path());
    let mut running = command.spawn(&files.path().join("log"))?;
    is_pending("1").await?;
    let id = running.id().context("it has ended")?.to_string();
    Command::new("kill", &["-INT", &id]).run().await?;
    assert_eq!(running.wait().await?.code(), Some(130));
    assert_eq!(fs::read_dir(temporary.path())?.count(), 0);
    install(&setup, &files, &["--yes"])?.run().await?;

    let upgrade = [
        "upgrade",
        &setup.pullkey.name,
        CHART,
        "--wait",
        "--reuse-values",
        "--set=image.tag=absent",
    ];
    let mut helm = setup
        .pullkey
        .helm(&upgrade)
        .spawn(&files.path().join("log"))?;
    is_pending("3").await?;
    helm.kill().await?;
    let refused = install(&setup, &files, &["--yes"])?.output().await?;
    assert_says(
        &refused.stderr,
        &["was killed while it was", "helm rollback"],
    );
    go_back(&refused).await?;
    install(&setup, &files, &["--yes"])?.run().await.map(drop)
}

#[tokio::test]
async fn an_old_helm_installs_and_uninstall_leaves_nothing() -> Result<()> {
    let (lab, files) = (Lab::join().await?, Scratch::new()?);
    let setup = lab.prepare().await?;
    let helm = files.write("helm", "#!/bin/sh\nexec helm3.14 \"$@\"\n")?;
    fs::set_permissions(helm, fs::Permissions::from_mode(0o700))?;
    let path = format!("{}:{}", files.path().display(), env::var("PATH")?);
    install(&setup, &files, &["--yes"])?
        .env("PATH", &path)
        .run()
        .await?;
    let (shop, name, home) = (
        setup.served_namespace().await?,
        &setup.pullkey.name,
        &setup.pullkey.namespace,
    );
    set_resources(&setup).await?;
    // Helm 4 goes on applying an older one's release on the client, and refuses to force that.
    install(&setup, &files, &["--yes"])?.run().await?;

    let uninstall = |flag| {
        pullkey(&["uninstall", "--release", name, "-n", &home.name, flag]).env("PATH", &path)
    };
    let plan = uninstall("--dry-run").run().await?;
    assert_says(&plan, &["remove  Helm release", "in 1 namespace,"]);
    assert_says(&uninstall("--context=lab").failure().await?, &["--yes"]);
    let frozen = shop.freeze_account("default").await?;
    assert_says(
        &uninstall("--yes").failure().await?,
        &["frozen", "running it again resumes"],
    );
    frozen.remove().await?;
    eventually("the policy is gone", || uninstall("--yes").run()).await?;
    for namespace in [&shop, home] {
        let left = namespace.kubectl(&["get", "secrets,deployments,leases", "--output=name"]);
        assert_eq!(left.run().await?, "");
    }
    shop.account_lists("default", &[]).await?;
    assert_says(&uninstall("--yes").run().await?, &["There is no release"]);
    Ok(())
}

async fn a_mistyped_client_id_stalls_the_upgrade_and_is_named(
    setup: &Setup,
    files: &Scratch,
) -> Result<()> {
    let client_id = |id: &str| {
        let mut identity = setup.pullkey.workload_identity(&setup.identity);
        identity["clientId"] = id.into();
        json!({"identities": {"default": identity}})
    };
    setup
        .pullkey
        .set(&client_id(&uuid::Uuid::new_v4().to_string()));
    let stalled = install(setup, files, &["--yes", "--timeout=20s"])?
        .output()
        .await?;
    assert_eq!(stalled.code, Some(1));
    assert_says(
        &stalled.stderr,
        &[
            "Identity default does not work",
            "AADSTS700016",
            "helm rollback",
        ],
    );
    setup.pullkey.set(&client_id(&setup.identity.client_id));
    Ok(())
}
