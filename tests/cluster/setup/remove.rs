//! `setup --remove` spares whatever setup did not make, or others still need.

use anyhow::{Context, Result};
use lab::{
    Command, Lab,
    azure::{Mode, Role},
};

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
async fn a_release_that_setup_did_not_install_stays() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Legacy).await?;
    let namespace = user.lab.namespace().await?;
    user.follow(&user.setup(&[]).await?, &namespace.name)
        .await?;
    user.setup(&["--install"]).await?;
    nothing_is_removed_while_helm_fails(&user).await?;
    let said = user.setup(&["--remove"]).await?.stderr;
    assert_says(
        &said,
        &["setup did not install it", "pullkey stays installed"],
    );
    user.pullkey.leader().await?;
    let (_, advice) = said.split_once("Take it out with: ").context("no advice")?;
    let advice = advice.lines().next().context("no command")?;
    let output = Command::new("bash", &["-c", advice]).run().await?;
    assert_says(&output, &["uninstalled"]);
    Ok(())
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
