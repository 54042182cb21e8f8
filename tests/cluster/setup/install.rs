//! `setup --install`, with the real `az`. The registry builds the real Dockerfile, on a base image
//! whose `cargo` hands over this build's binary. `./dev test --from-source` compiles it too.

use std::{env, fs, os::unix::fs::PermissionsExt, time::Duration};

use anyhow::{Context, Result};
use lab::{Lab, PullSecret, azure::Mode, crane};
use serde_json::json;

use super::{
    User,
    clients::{assert_az_parses, az_lines},
};
use crate::check::assert_says;

impl User {
    pub fn forget_the_image(&self) -> Result<()> {
        let mut values = self.values()?;
        values.as_object_mut().context("no values")?.remove("image");
        self.write_values(&values)
    }

    pub async fn image_secret(&self) -> Result<PullSecret> {
        self.pullkey
            .namespace
            .pull_secret(&format!("{}-image", self.pullkey.name))
            .await
    }

    /// All that a run could change.
    pub async fn state(&self) -> Result<(Vec<String>, String, String)> {
        let history = self
            .pullkey
            .helm(&["history", &self.pullkey.name])
            .run()
            .await?;
        Ok((
            self.tenant.arm_writes(),
            history,
            self.image_secret().await?.version().into(),
        ))
    }

    /// A `PATH` on which each program notes its arguments in the file `arguments`.
    fn noting_path(&self) -> Result<String> {
        let (directory, path) = (self.path("noting"), self.az.path()?);
        fs::create_dir(&directory)?;
        for program in ["az", "helm", "kubectl"] {
            let script = format!(
                "#!/bin/sh\necho {program} \"$@\" >>\"$ARGUMENTS\"\nPATH='{path}' exec {program} \"$@\"\n"
            );
            fs::write(directory.join(program), script)?;
            fs::set_permissions(directory.join(program), fs::Permissions::from_mode(0o700))?;
        }
        Ok(format!("{}:{}", directory.display(), env::var("PATH")?))
    }
}

#[tokio::test]
async fn one_command_reaches_a_running_pod_and_another_undoes_it() -> Result<()> {
    let user = User::with_real_az(&Lab::join().await?, Mode::Abac).await?;
    let image = user.lab.push(&user.registry, "shop/api:1").await?;
    user.forget_the_image()?;
    let (before, values) = (user.tenant.inventory(), user.values_text()?);
    let install = user.command_for(&user.registry.name, &["--install", "--yes"])?;
    let first = install
        .env("PATH", user.noting_path()?)
        .env("ARGUMENTS", user.path("arguments"))
        .output()
        .await?;
    assert!(first.succeeded(), "{}", first.text());
    assert_says(
        &first.stderr,
        &["will be installed", "identity, role", "No link is broken"],
    );
    let arguments = fs::read_to_string(user.path("arguments"))?;
    assert_says(
        &arguments,
        &["az acr build", "helm upgrade", "kubectl exec"],
    );
    assert_eq!(
        user.lab
            .azure
            .leak_in(&[first.text(), arguments, user.values_text()?].concat()),
        None
    );

    let shop = user.lab.namespace().await?;
    user.follow(&first, &shop.name).await?;
    user.pullkey.secret_for(&shop, &user.registry.host).await?;
    shop.run(&image).await?;
    let own = json!(user.pullkey.leader().await?.pod.spec);
    assert!(
        own["containers"][0]["image"]
            .to_string()
            .contains(&format!("{}/pullkey:", user.registry.host))
    );
    crane(&["manifest", &image])
        .docker_config(&user.image_secret().await?.config)
        .failure()
        .await?;

    // Again, and then as a colleague who has no values file.
    let (state, written) = (user.state().await?, user.values_text()?);
    assert_says(
        &user.try_setup(&["--install"]).await?.stdout,
        &["Nothing needed changing"],
    );
    let parsed = user.values()?;
    fs::remove_file(user.path("values.yaml"))?;
    user.setup(&["--install"]).await?;
    assert_eq!((user.state().await?, user.values()?), (state, parsed));
    fs::write(user.path("values.yaml"), written)?;
    assert_eq!(user.tenant.builds().len(), 1);

    user.is_refused(&["--remove"], 2, &["remove  managed identity", "--yes"])
        .await?;
    user.is_refused(&["--install", "--remove"], 2, &["cannot be used with"])
        .await?;
    user.setup(&["--remove"]).await?;
    assert_eq!(
        (user.tenant.inventory(), user.values_text()?),
        (before, values)
    );
    for namespace in [&shop, &user.pullkey.namespace] {
        let left = namespace.kubectl(&["get", "secrets,deployments,leases", "--output=name"]);
        assert_eq!(left.run().await?, "");
    }
    assert_says(
        &user.try_setup(&["--remove"]).await?.stdout,
        &["Nothing of setup's"],
    );
    Ok(())
}

#[tokio::test]
async fn where_tasks_are_refused_it_gives_another_way_and_then_goes_on() -> Result<()> {
    let user = User::with_real_az(&Lab::join().await?, Mode::Legacy).await?;
    user.forget_the_image()?;
    user.tenant.set_arm(|arm| arm.refuses_tasks = true);
    let refused = user.try_setup(&["--install", "--yes"]).await?;
    assert_eq!(refused.code, Some(1));
    assert_says(&refused.stderr, &["may not use ACR Tasks", "docker push"]);
    let (_, advice) = refused
        .stderr
        .split_once("with Docker instead")
        .context("no advice")?;
    assert_az_parses(az_lines(advice)).await?;
    let build = advice
        .lines()
        .find(|line| line.contains("docker build"))
        .context("no build")?;
    let (tag, source) = build
        .split_once("/pullkey:")
        .and_then(|(_, rest)| rest.split_once(' '))
        .context("no tag")?;

    // Stands in for Docker, and shows that what a user leaves in the tree is not uploaded.
    let source = user.path(source);
    let strays = [
        "sp.json",
        "src/sp.json",
        "charts/pullkey/prod-values.yaml",
        "lab/src/key.pem",
    ];
    for stray in strays {
        fs::write(source.join(stray), "secret")?;
    }
    user.tenant.set_arm(|arm| arm.refuses_tasks = false);
    let by_hand = [
        "acr",
        "build",
        "--registry",
        &user.registry.name,
        "--image",
        &format!("pullkey:{tag}"),
        ".",
    ];
    user.az.command(&by_hand).current_dir(&source).run().await?;
    let uploaded = user.tenant.builds().remove(0).files;
    assert!(
        ["src/lib.rs", "src/cli/mod.rs", "Cargo.lock"]
            .iter()
            .all(|file| uploaded.contains(&(*file).into()))
    );
    assert!(
        !uploaded.iter().any(|file| strays.contains(&&**file)),
        "{uploaded:?}"
    );

    let (writes, secret) = (user.tenant.arm_writes(), user.image_secret().await?);
    user.setup(&["--install"]).await?;
    assert_eq!(
        (
            user.tenant.arm_writes(),
            user.image_secret().await?.version()
        ),
        (writes, secret.version())
    );

    // As after a run that was stopped between making a password and storing it.
    user.pullkey
        .namespace
        .kubectl(&["delete", "secret", &format!("{}-image", user.pullkey.name)])
        .run()
        .await?;
    user.tenant
        .set_arm(|arm| arm.password_delay = Duration::from_secs(8));
    assert_says(
        &user.setup(&["--install"]).await?.stderr,
        &["Waiting for the new password"],
    );
    assert_eq!(user.tenant.builds().len(), 1);
    Ok(())
}

#[tokio::test]
async fn with_an_image_nothing_is_built_and_a_slow_role_is_waited_for() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Legacy).await?;
    let principal = user.service_principal(&user.tenant)?;
    let image = user.lab.push(&user.registry, "shop/api:1").await?;
    user.tenant
        .set(|switches| switches.propagation_delay = Duration::from_hours(1));
    let args = [
        "--install",
        "--service-principal=sp.json",
        "--image=lab.local/pullkey:dev",
    ];
    let mut waiting = user
        .command_for(&user.registry.name, &[&args[..], &["--yes"]].concat())?
        .spawn(&user.path("log"))?;
    let log = || async { Ok(fs::read_to_string(user.path("log"))?) };
    lab::until("it waits", log, |log| {
        log.contains("Waiting for Azure to honour the role")
    })
    .await?;
    let late = user
        .try_setup(&[&args[..], &["--timeout=1s"]].concat())
        .await?;
    assert_eq!(late.code, Some(1), "{}", late.text());
    assert_says(&late.text(), &["does not work yet", "has no role there"]);

    user.registry.revoke(&principal);
    user.tenant
        .set(|switches| switches.propagation_delay = Duration::ZERO);
    user.registry.grant(&principal, lab::azure::Role::AcrPull);
    assert!(waiting.wait().await?.success(), "{}", log().await?);
    assert_says(
        &log().await?,
        &["a copy of the service principal's credentials"],
    );
    user.pullkey.opted_in_namespace().await?.run(&image).await?;
    assert!(
        !user
            .tenant
            .inventory()
            .iter()
            .any(|item| item.starts_with("token"))
    );
    assert_eq!(user.tenant.builds().len(), 0);
    Ok(())
}

#[tokio::test]
async fn a_second_run_widens_nothing_and_each_identity_is_removed_without_a_trace() -> Result<()> {
    let lab = Lab::join().await?;
    let (shop, bank) = (lab.namespace().await?, lab.namespace().await?);
    let ways = [
        "",
        "--identity-name=",
        "--service-principal=sp.json",
        "--kubelet-identity=prod",
        "--team=",
    ];
    let cycle = async |way: &str| {
        let user = User::owner(&lab, Mode::Legacy).await?;
        let (reused, kubelet) = (
            user.tenant.managed_identity(),
            user.tenant.aks_cluster("prod", "prod.example"),
        );
        user.service_principal(&user.tenant)?;
        let flag = match way {
            "--identity-name=" => format!("{way}{}", reused.name),
            "--team=" => format!("{way}{}", shop.name),
            _ => way.to_owned(),
        };
        let flags = Vec::from_iter(Some(&*flag).filter(|flag| !flag.is_empty()));
        let setup = async |mode: &str| user.setup(&[&flags[..], &[mode]].concat()).await;
        let before = user.traces().await?;
        // The stand-in takes the place of the node's metadata service.
        let node = user.tenant.machine()?;
        if way.starts_with("--kubelet") {
            node.attach(&kubelet);
            let mut values = user.values()?;
            values["identities"]["node"] = json!({"type": "managedIdentity", "clientId": kubelet.client_id, "endpoint": node.endpoint});
            user.write_values(&values)?;
        }
        setup("--install").await?;
        assert_says(
            &setup("--install").await?.stdout,
            &["Nothing needed changing"],
        );
        if way.is_empty() {
            bank.label(user.pullkey.opt_in_labels()).await?;
            let mut values = user.values()?;
            values["registries"][0]["namespaces"] = json!(["shop-*"]);
            user.write_values(&values)?;
            user.install(&["--yes"])?.run().await?;
            assert_says(
                &setup("--install").await?.stderr,
                &["Nobody's access changes"],
            );
            assert_eq!(user.values()?, values);

            // A colleague who lacks the file gets one with the narrowed entry.
            std::fs::remove_file(user.path("values.yaml"))?;
            assert_says(
                &user.setup(&[]).await?.stderr,
                &["running release", "Nobody's access changes"],
            );
            assert_eq!(user.values()?["registries"], values["registries"]);
            user.write_values(&values)?;
        }
        setup("--remove").await?;
        assert_eq!(user.traces().await?, before, "{way}");
        anyhow::Ok(())
    };
    futures::future::try_join_all(ways.map(cycle))
        .await
        .map(drop)
}
