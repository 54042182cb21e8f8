//! `setup --remove` spares whatever setup did not make, or others still need.

use std::fs;

use anyhow::{Context, Result};
use lab::{
    CHART, Lab,
    azure::{Mode, Role},
};
use serde_json::json;

use super::User;
use crate::check::assert_says;

#[tokio::test]
async fn a_reused_identity_and_somebody_elses_role_stay() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Abac).await?;
    let (reused, kubelet) = (
        user.tenant.managed_identity(),
        user.tenant.aks_cluster("prod", "prod.example"),
    );
    user.registry.grant(&kubelet, Role::RepositoryReader);
    user.service_principal(&user.tenant)?;
    let (before, values) = (user.tenant.inventory(), user.values_text()?);
    for (args, kept) in [
        (
            &["--identity-name", &reused.name][..],
            "keep    managed identity",
        ),
        (
            &["--kubelet-identity=prod", "--repository=shop/*"],
            "keep    role assignment",
        ),
        (&["--service-principal=sp.json"], "Any other cluster"),
        (
            &[
                "--identity-name=made-by-setup",
                "--team=shop",
                "--repository=shop/*",
            ],
            "remove  managed identity",
        ),
    ] {
        user.setup(args).await?;
        assert_ne!(user.tenant.inventory(), before);
        let mut removal = [args, &["--remove"]].concat();
        if removal.iter().any(|flag| flag.starts_with("--repository")) {
            user.is_refused(&removal, 2, &["cannot be used with"])
                .await?;
            removal.retain(|flag| !flag.starts_with("--repository"));
        }
        user.is_refused(&[&removal[..], &["--dry-run"]].concat(), 0, &[])
            .await?;
        assert_says(&user.setup(&removal).await?.stderr, &[kept]);
        assert_eq!(
            (&user.tenant.inventory(), &user.values_text()?),
            (&before, &values),
            "{args:?}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn an_identity_stays_while_another_registry_or_role_needs_it() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Legacy).await?;
    let (second, before) = (user.tenant.registry(), user.tenant.inventory());
    let of_second = async |args: &[&str]| {
        user.command_for(&second.name, &[args, &["--yes"]].concat())?
            .output()
            .await
    };
    user.setup(&[]).await?;
    let (with_one, values) = (user.tenant.inventory(), user.values_text()?);
    let mistyped = lab::pullkey(&[
        "setup",
        "--registry",
        &user.registry.name,
        "--remove",
        "--release=mistyped",
        "--values=values.yaml",
        "--yes",
    ]);
    let mistyped = mistyped
        .current_dir(user.directory.path())
        .env("PATH", user.az.path()?)
        .output()
        .await?;
    assert_says(&mistyped.stderr, &["so the values stay"]);
    assert_eq!(
        (&user.tenant.inventory(), user.values_text()?),
        (&with_one, values)
    );
    let added = of_second(&[]).await?;
    assert!(added.succeeded(), "{}", added.text());
    // Azure alone has to show that the identity is still in use.
    user.write_values(&user.pullkey.values())?;
    assert_says(
        &of_second(&["--remove"]).await?.stderr,
        &["it serves another registry"],
    );
    assert_eq!(user.tenant.inventory(), with_one);

    let identity = user.identities().remove(0).object_id;
    let theirs = lab::azure::RoleAssignment {
        name: lab::unique("theirs"),
        principal: identity,
        role: Role::AcrPull,
        conditions: Vec::new(),
        effective_at: std::time::Instant::now(),
    };
    let set_roles = |roles| {
        user.lab
            .azure
            .directory()
            .registries
            .get_mut(&second.host)
            .unwrap()
            .assignments = roles;
    };
    set_roles(vec![theirs]);
    assert_says(
        &user.setup(&["--remove"]).await?.stderr,
        &["it has other roles"],
    );
    assert_eq!((user.roles().len(), user.identities().len()), (0, 1));
    set_roles(Vec::new());
    user.setup(&["--remove"]).await?;
    assert_eq!(user.tenant.inventory(), before);
    Ok(())
}

#[tokio::test]
async fn a_release_loses_the_entry_before_the_role_goes_however_it_was_installed() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Legacy).await?;
    let (argocd, second) = (user.lab.namespace().await?, user.tenant.registry());
    let before = user.traces().await?;
    let of_second = |args: &[&str]| user.command_for(&second.name, &[args, &["--yes"]].concat());
    of_second(&[])?.run().await?;
    let with_second = user.tenant.inventory();
    let printed = user.setup(&["--chart", CHART]).await?;
    assert_says(&printed.stdout, &["helm upgrade --install"]);
    let mut values = user.values()?;
    values["argocd"] =
        json!({"namespace": argocd.name, "registries": [{"server": user.registry.host}]});
    user.write_values(&values)?;
    let shop = user.lab.namespace().await?;
    user.follow(&printed, &shop.name).await?;
    user.pullkey.secret_for(&shop, &user.registry.host).await?;
    a_new_file_comes_with_a_command_that_saves_the_releases_values(&user).await?;
    nothing_is_removed_while_helm_fails(&user).await?;

    let own = |args: &[&str]| user.pullkey.namespace.kubectl(args).run();
    let (name, flux) = (&user.pullkey.name, "helm.toolkit.fluxcd.io/name");
    own(&["label", "deployment", name, &format!("{flux}=platform")]).await?;
    user.is_refused(&["--remove", "--yes"], 2, &["HelmRelease platform"])
        .await?;
    own(&["label", "deployment", name, &format!("{flux}-")]).await?;

    let plan = user.setup(&["--remove"]).await?.stderr;
    assert_says(
        &plan,
        &["it serves other registries or teams", &shop.name, "lost"],
    );
    assert_eq!(user.tenant.inventory(), with_second);
    let running = user.pullkey.helm(&["get", "values", name]).run().await?;
    assert!(!running.contains(&user.registry.host), "{running}");

    of_second(&["--remove"])?.run().await?;
    let (in_azure, _, in_cluster) = user.traces().await?;
    assert_eq!((in_azure, in_cluster), (before.0, before.2));
    for namespace in [&shop, &argocd] {
        assert_eq!(
            namespace
                .kubectl(&["get", "secrets", "--output=name"])
                .run()
                .await?,
            ""
        );
    }
    Ok(())
}

#[tokio::test]
async fn an_installation_that_is_no_helm_release_keeps_its_role() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Legacy).await?;
    let namespace = user.lab.namespace().await?;
    user.follow(&user.setup(&[]).await?, &namespace.name)
        .await?;
    // Argo CD leaves Helm no record. The test keeps it, so that the release can be removed at its end.
    let records = |verb| {
        user.pullkey
            .namespace
            .kubectl(&[verb, "secrets", "--selector=owner=helm"])
    };
    let record = records("get").arg("--output=json").run().await?;
    records("delete").run().await?;
    user.is_refused(
        &["--remove", "--yes"],
        2,
        &[
            "nothing was removed",
            "Take it out where pullkey is configured",
        ],
    )
    .await?;
    let uninstall = [
        "uninstall",
        "--yes",
        "--release",
        &user.pullkey.name,
        "-n",
        &user.pullkey.namespace.name,
    ];
    assert_says(
        &lab::pullkey(&uninstall).failure().await?,
        &["is not the Helm release"],
    );
    user.pullkey
        .namespace
        .kubectl(&["create", "--filename=-"])
        .stdin(record)
        .run()
        .await
        .map(drop)
}

#[tokio::test]
async fn a_cluster_that_cannot_be_reached_stops_a_removal_unless_it_is_said_to_be_gone()
-> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Legacy).await?;
    let before = user.traces().await?;
    user.setup(&[]).await?;
    let removal = [
        "--remove",
        "--yes",
        "--kubeconfig=absent",
        "--issuer",
        &user.lab.issuer,
    ];
    user.is_refused(&removal, 2, &["nothing was removed", "--without-cluster"])
        .await?;
    user.setup(&[&removal[2..], &["--remove", "--without-cluster"]].concat())
        .await?;
    assert_eq!(user.traces().await?, before);
    Ok(())
}

/// Where Helm cannot show them.
async fn a_new_file_comes_with_a_command_that_saves_the_releases_values(user: &User) -> Result<()> {
    let (values, text) = (user.values()?, user.values_text()?);
    fs::remove_file(user.path("values.yaml"))?;
    let warning = user
        .command_for(&user.registry.name, &["--dry-run"])?
        .env("HELM_KUBEAPISERVER", "https://127.0.0.1:1")
        .output()
        .await?
        .stderr;
    let (_, command) = warning
        .split_once("run setup again: ")
        .context("no command")?;
    user.paste(command).await?;
    assert_eq!(user.values()?, values);
    Ok(fs::write(user.path("values.yaml"), text)?)
}

async fn nothing_is_removed_while_helm_fails(user: &User) -> Result<()> {
    let before = (user.tenant.inventory(), user.values_text()?);
    let removal = user.command_for(&user.registry.name, &["--remove", "--yes"])?;
    let output = removal
        .env("HELM_KUBEAPISERVER", "https://127.0.0.1:1")
        .output()
        .await?;
    assert_eq!(output.code, Some(2), "{output:?}");
    assert_says(&output.stderr, &["nothing was removed", "cannot ask Helm"]);
    assert_eq!((user.tenant.inventory(), user.values_text()?), before);
    Ok(())
}
