//! `pullkey install`

use anyhow::{Context, Result};
use lab::{Command, Lab, Scratch, Setup, from_powershell, pullkey};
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
        (json!({"image": null}), "pass --image"),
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
    assert!(run(&["--yes"]).await?.succeeded());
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
            "lab.local/absent:1",
            &format!("helm rollback {name} 2"),
        ],
    );
    assert_says(
        &run(&["--dry-run"]).await?.stdout,
        &["runs another configuration", "narrowed"],
    );
    let (_, way_back) = failed
        .stderr
        .split_once("to go back, run: ")
        .context("no way back")?;
    Command::new("bash", &["-c", way_back]).run().await?;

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
