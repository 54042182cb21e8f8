//! pullkey's own image and its token, which `install` looks after.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use lab::{
    Lab,
    azure::{ArmRole, Endpoint, Fault, Mode, Role},
    crane, kubectl, pullkey,
};
use serde_json::{Value, json};

use super::User;
use crate::{check::assert_says, doctor::report};

const OLD_TAG: &str = "0.1.0-0123456789abcdef-amd64";

impl User {
    /// The plan for the image, once the values name none.
    async fn image_plan(&self, args: &[&str]) -> Result<Value> {
        let args = [args, &["--install", "--dry-run", "--output=json"]].concat();
        let mut plan = self.command_for(&self.registry.name, &args)?.json().await?;
        Ok(plan["plan"]["ownImage"].take())
    }

    /// Puts this version's image into the registry, which spares a test the build.
    pub async fn push_own_image(&self) -> Result<String> {
        self.forget_the_image()?;
        let plan = self.image_plan(&[]).await?;
        self.registry
            .push_pullkey(plan["tag"].as_str().context("no tag")?)
            .await
    }

    async fn own_image_finding(&self, command: &str) -> Result<String> {
        let home = &self.pullkey.namespace.name;
        let at = format!("--installation={home}/{}", self.pullkey.name);
        let seen = report(&self.lab, pullkey(&[command, "-n", home, &at])).await?;
        let mut findings = seen["findings"].as_array().into_iter().flatten();
        Ok(json!(findings.find(|finding| finding["link"] == "own image")).to_string())
    }
}

#[tokio::test]
async fn a_newer_program_builds_its_own_image_and_uninstall_says_how_to_delete_the_token()
-> Result<()> {
    let user = User::with_real_az(&Lab::join().await?, Mode::Legacy).await?;
    user.forget_the_image()?;
    let old = user.registry.push_pullkey(OLD_TAG).await?;
    user.setup(&["--install", "--image", &old]).await?;
    assert_eq!(user.tenant.builds().len(), 0);

    user.registry
        .set(|switches| switches.replica_lag = Duration::from_secs(12));
    let (values, upgrade) = (
        user.values_text()?,
        user.install(&["--yes"])?.output().await?,
    );
    assert!(upgrade.succeeded(), "{}", upgrade.text());
    let change = format!(
        "Its image changes from {old} to {}/pullkey:{}-",
        user.registry.host,
        env!("CARGO_PKG_VERSION")
    );
    assert_says(
        &upgrade.stderr,
        &["create  image", &change, "Waiting for the new image"],
    );
    assert!(
        !upgrade.stderr.contains("These values change"),
        "{}",
        upgrade.stderr
    );
    assert_eq!(
        (user.tenant.builds().len(), user.values_text()?),
        (1, values)
    );

    // With nothing missing, it does without Azure.
    let calls = user.tenant.arm_calls().len();
    assert_says(
        &user.install(&[])?.output().await?.stderr,
        &["is up to date"],
    );
    assert_eq!(user.tenant.arm_calls().len(), calls);

    let (name, home) = (&user.pullkey.name, &user.pullkey.namespace.name);
    let printed = pullkey(&["uninstall", "--yes", "--release", name, "-n", home])
        .run()
        .await?;
    let tokens = || {
        user.tenant
            .inventory()
            .iter()
            .filter(|item| item.contains("pullkey-image-"))
            .count()
    };
    assert_eq!((tokens(), user.tenant.arm_calls().len()), (2, calls));
    user.paste(&printed).await?;
    assert_eq!(tokens(), 0);
    Ok(())
}

#[tokio::test]
async fn a_password_lasts_and_one_that_expires_or_is_revoked_is_replaced() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Legacy).await?;
    let (image, host) = (user.push_own_image().await?, &user.registry.host);
    user.setup(&["--install"]).await?;
    let passwords = |change: &dyn Fn(&mut lab::azure::NamedToken)| {
        let mut directory = user.lab.azure.directory();
        directory
            .registries
            .get_mut(host)
            .unwrap()
            .named_tokens
            .values_mut()
            .for_each(change);
    };
    passwords(&|token| {
        assert!(
            token
                .passwords
                .values()
                .all(|one| one.expires_at == jiff::Timestamp::MAX)
        );
    });

    // As release 0.1.0 left it, eleven months ago.
    let (old, secret) = (
        user.image_secret().await?,
        format!("{}-image", user.pullkey.name),
    );
    let soon = jiff::Timestamp::now() + Duration::from_hours(29 * 24);
    let notes = json!({"pullkey/password-expires-at": soon, "pullkey/password-slot": "password1"});
    let mut stored: Value = json!(user.pullkey.namespace.api::<Secret>().get(&secret).await?);
    stored["metadata"] =
        json!({"name": secret, "labels": stored["metadata"]["labels"], "annotations": notes});
    let as_setup = [
        "apply",
        "--server-side",
        "--field-manager=pullkey-setup",
        "--filename=-",
    ];
    user.pullkey
        .namespace
        .kubectl(&as_setup)
        .stdin(stored.to_string())
        .run()
        .await?;
    assert_says(
        &user.own_image_finding("status").await?,
        &["warning", "`pullkey install`"],
    );
    let plan = user.install(&["--yes"])?.output().await?.stderr;
    assert_says(&plan, &["the present one expires"]);
    let new = user.image_secret().await?;
    assert_ne!(new.password(host)?, old.password(host)?);
    for secret in [&old, &new] {
        crane(&["manifest", &image])
            .docker_config(&secret.config)
            .run()
            .await?;
    }
    assert_eq!(user.own_image_finding("status").await?, "null");

    passwords(&|token| _ = token.passwords.remove("password2"));
    assert_says(
        &user.own_image_finding("doctor").await?,
        &["failed", "refuses the password"],
    );
    user.install(&["--yes"])?.run().await?;
    assert_says(&user.own_image_finding("doctor").await?, &["\"ok\""]);
    crane(&["manifest", &image])
        .docker_config(&old.config)
        .failure()
        .await
        .map(drop)
}

#[tokio::test]
async fn an_owner_who_cannot_push_to_an_abac_registry_is_told_first_and_given_the_commands()
-> Result<()> {
    let mut user = User::owner(&Lab::join().await?, Mode::Abac).await?;
    let owner = user.tenant.application();
    user.tenant.authorise(&owner, ArmRole::Owner);
    user.registry.grant(&owner, Role::Owner);
    user.az = user.tenant.real_az_login(&owner).await?;
    user.forget_the_image()?;
    let refused = user.try_setup(&["--install", "--yes"]).await?;
    assert_eq!(
        (refused.code, user.tenant.arm_writes()),
        (Some(1), Vec::new())
    );
    let (_, commands) = refused
        .stderr
        .split_once("run this again:")
        .with_context(|| refused.text())?;
    user.paste(commands).await?;
    assert_eq!(user.image_plan(&[]).await?["imageAction"], "create");
    Ok(())
}

#[tokio::test]
async fn a_policy_against_tokens_gets_its_own_advice() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Legacy).await?;
    user.forget_the_image()?;
    user.tenant.set_arm(|arm| arm.token_policy = Some("Audit"));
    user.image_plan(&[]).await?;
    user.tenant.set_arm(|arm| arm.token_policy = Some("Deny"));
    let advice = ["forbids registry tokens", "pass --image"];
    user.is_refused(
        &["--install", "--yes"],
        1,
        &[advice[0], advice[1], "no-tokens"],
    )
    .await?;
    user.tenant.set_arm(|arm| arm.hides_policies = true);
    assert_says(
        &user.try_setup(&["--install", "--yes"]).await?.stderr,
        &advice,
    );
    Ok(())
}

#[tokio::test]
async fn a_private_registry_is_never_asked_to_build_or_taken_to_have_the_image() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Legacy).await?;
    let image = user.push_own_image().await?;
    user.tenant.set_arm(|arm| arm.private_registries = true);
    // The workstation is outside the registry's network.
    user.registry
        .fail_at(&[Endpoint::Exchange, Endpoint::Token], &Fault::Firewall);
    let words = [
        "public network access turned off",
        "docker push",
        &format!("--image={image}"),
    ];
    for _ in 0..2 {
        user.is_refused(&["--install", "--yes"], 1, &words).await?;
    }
    let plan = user.image_plan(&["--image", &image]).await?;
    assert_eq!(
        [&plan["imageAction"], &plan["tokenAction"]],
        ["keep", "create"]
    );
    Ok(())
}

#[tokio::test]
async fn the_image_is_for_the_nodes_that_pullkey_can_be_scheduled_on() -> Result<()> {
    let user = User::owner(&Lab::exclusive().await?, Mode::Legacy).await?;
    user.forget_the_image()?;
    let pool = lab::unique("pool");
    let mut values = user.values()?;
    values["nodeSelector"] = json!({"pool": pool});
    user.write_values(&values)?;
    user.is_refused(&["--install", "--yes"], 2, &["no amd64 or arm64 node"])
        .await?;

    let system = json!([{"key": "CriticalAddonsOnly", "value": "true", "effect": "NoSchedule"}]);
    for (architecture, taints) in [("amd64", system), ("arm64", json!([]))] {
        let labels =
            json!({"pool": pool, "kubernetes.io/os": "linux", "kubernetes.io/arch": architecture});
        let metadata = json!({"name": format!("{pool}-{architecture}"), "labels": labels});
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": {"taints": taints}});
        kubectl(&["create", "--filename=-"])
            .stdin(node.to_string())
            .run()
            .await?;
    }
    let plan = user.image_plan(&[]).await;
    kubectl(&["delete", "nodes", &format!("--selector=pool={pool}")])
        .run()
        .await?;
    assert_eq!(plan?["architecture"], "arm64");
    Ok(())
}
