//! Each call to ARM, Helm and the API server fails once, in a run of its own.

use anyhow::{Result, ensure};
use lab::{Lab, Output, Saboteur, azure::Mode};

use super::User;

#[derive(Clone, Copy, PartialEq)]
enum Extent {
    /// The calls of one removal, less its reads of the API server.
    Removal,
    /// Some failures do not stop a run, so this installs and removes again and again.
    Everything,
}

async fn until_every_call_has_failed(extent: Extent) -> Result<()> {
    let is_everything = extent == Extent::Everything;
    let user = User::owner(&Lab::join().await?, Mode::Legacy).await?;
    let (shop, saboteur) = (
        user.pullkey.opted_in_namespace().await?,
        Saboteur::default(),
    );
    user.tenant
        .set_arm(|arm| arm.saboteur = Some(saboteur.clone()));
    let own = vec![shop.name.clone(), user.pullkey.namespace.name.clone()];
    let cluster = saboteur.watch(&user.lab, own, is_everything).await?;
    // This user has no role in the registry, so the image stays there.
    user.push_own_image().await?;
    let before = user.traces().await?;
    let run = async |mode: &str| -> Result<(Output, Option<String>)> {
        let command = user.command_for(&user.registry.name, &[mode, "--yes"])?;
        if is_everything || mode == "--remove" {
            saboteur.begin_run();
        }
        let output = cluster.route(command, &user.az.path()?).output().await?;
        let failed = saboteur.end_run();
        ensure!(
            output.succeeded() || failed.is_some(),
            "an undisturbed run failed:\n{}",
            output.text()
        );
        Ok((output, failed))
    };
    let mut calls = Vec::new();
    loop {
        let known = calls.len();
        loop {
            let (output, failed) = run("--install").await?;
            calls.extend(failed);
            if output.succeeded() {
                break;
            }
        }
        user.pullkey.secret_for(&shop, &user.registry.host).await?;
        let installed = user.traces().await?;
        loop {
            let (output, failed) = run("--remove").await?;
            let now = user.traces().await?;
            if output.succeeded() {
                assert_eq!(now, before, "{failed:?}: {}", output.text());
            } else if now.2.contains("deployment") {
                assert_eq!(now, installed, "{failed:?}: {}", output.text());
            }
            calls.extend(failed);
            if output.succeeded() {
                break;
            }
        }
        assert_eq!(
            shop.kubectl(&["get", "secrets", "--output=name"])
                .run()
                .await?,
            ""
        );
        if calls.len() == known || !is_everything {
            break;
        }
    }
    for kind in [
        "ARM GET",
        "ARM DELETE",
        "/helm/history",
        "/helm/uninstall",
        "DELETE /api/v1",
    ] {
        ensure!(
            calls.iter().any(|call| call.contains(kind)),
            "no {kind} in {calls:#?}"
        );
    }
    println!("{} calls failed, one at a time", calls.len());
    Ok(())
}

#[tokio::test]
async fn a_removal_that_meets_a_failure_takes_nothing_from_a_running_release_and_resumes()
-> Result<()> {
    until_every_call_has_failed(Extent::Removal).await
}

#[tokio::test]
#[ignore = "waits for many installations: ./dev test --slow"]
async fn any_one_call_of_an_installation_or_a_removal_may_fail() -> Result<()> {
    until_every_call_has_failed(Extent::Everything).await
}
