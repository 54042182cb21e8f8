//! The plan as a script and as Terraform, for somebody who may only read.

use std::{env, fs, path::PathBuf};

use anyhow::{Context, Result};
use lab::{
    Command, Lab,
    azure::{ArmRole, Cloud, Mode, Role, Tenant},
};

use super::User;

/// Means something to a shell, to HCL and to a template.
const ISSUER: &str =
    "https://oidc.example/'\"\\ $(touch ran) `touch ran` {a,b} $${x} ${y} %{if}\n#";

/// What each kind of plan prints for `tool`.
async fn emitted(tool: &str) -> Result<(User, Vec<String>)> {
    let user = User::new(
        &Lab::join().await?,
        Cloud::Public,
        Mode::Abac,
        ArmRole::Reader,
    )
    .await?;
    user.service_principal(&user.tenant)?;
    let existing = user.tenant.managed_identity();
    user.registry.grant(&existing, Role::RepositoryReader);
    let values = user.values_text()?;
    let mut texts = Vec::new();
    for args in [
        &[
            "--issuer",
            ISSUER,
            "--skip-issuer-check",
            "--resource-group",
            Tenant::OTHER_RESOURCE_GROUP,
        ][..],
        &["--team", "shop", "--repository", "shop/api"],
        &[
            "--team",
            "shop",
            "--repository",
            "shop/api",
            "--identity-name",
            &existing.name,
        ],
        &["--service-principal", "sp.json"],
    ] {
        texts.push(
            user.setup(&[args, &["--emit", tool]].concat())
                .await?
                .stdout,
        );
    }
    assert_eq!(
        (user.tenant.arm_writes(), user.values_text()?),
        (Vec::new(), values)
    );
    Ok((user, texts))
}

#[tokio::test]
async fn the_script_passes_shellcheck_and_keeps_names_as_text() -> Result<()> {
    let (user, scripts) = emitted("az").await?;
    let mut arguments = Vec::new();
    for script in scripts {
        Command::new("shellcheck", &["-"])
            .stdin(script.as_str())
            .run()
            .await?;
        let recorded = format!("az() {{ printf '%s\\0' \"$@\" >&3; }}\nexec 3>&1\n{script}");
        let shell = Command::new("bash", &["-c", &recorded]).current_dir(user.directory.path());
        arguments.extend(shell.run().await?.split('\0').map(str::to_owned));
    }
    for expected in [
        format!("--issuer={ISSUER}"),
        format!("--subject={}", user.pullkey.user()),
        "--subject=system:serviceaccount:shop:acr-pull".into(),
        format!("--resource-group={}", Tenant::OTHER_RESOURCE_GROUP),
        format!("--scope={}", user.registry.resource_id),
        format!("--role={}", Role::RepositoryReader.definition_id()),
    ] {
        assert!(
            arguments.contains(&expected),
            "no {expected:?} in {arguments:#?}"
        );
    }
    for flag in ["--condition=", "--body="] {
        let limits = |argument: &String| {
            argument.starts_with(flag) && argument.contains("StringEqualsIgnoreCase 'shop/api'")
        };
        assert!(arguments.iter().any(limits), "{arguments:#?}");
    }
    assert!(!user.path("ran").exists());
    Ok(())
}

#[tokio::test]
async fn the_module_is_valid_for_the_real_provider_and_keeps_names_as_text() -> Result<()> {
    let (user, modules) = emitted("terraform").await?;
    let warns: Vec<_> = modules
        .iter()
        .map(|module| module.contains("Before azurerm 5.2"))
        .collect();
    assert_eq!(warns, [false, true, true, false]);
    let mut root = Vec::new();
    for (index, module) in modules.iter().enumerate() {
        fs::create_dir(user.path(&format!("m{index}")))?;
        fs::write(user.path(&format!("m{index}/main.tf")), module)?;
        root.push(format!(
            "module \"m{index}\" {{ source = \"./m{index}\" }}\n"
        ));
    }
    fs::write(user.path("main.tf"), root.concat())?;

    let mirror = user.init_tofu().await?;
    let tofu = |args: &[&str]| Command::new("tofu", args).current_dir(user.directory.path());
    let report = tofu(&["validate", "-json"]).json().await?;
    assert_eq!(report["diagnostics"], serde_json::json!([]));
    tofu(&["fmt", "-check", "-recursive"]).run().await?;

    let literal = modules[0]
        .lines()
        .find_map(|line| line.trim().strip_prefix("issuer"))
        .context("no issuer")?;
    let question = format!("urlencode({})", literal.trim_start_matches([' ', '=']));
    let answer = tofu(&["console"])
        .current_dir(&mirror)
        .stdin(question)
        .run()
        .await?;
    let mut decoded = url::form_urlencoded::parse(answer.trim().trim_matches('"').as_bytes());
    assert_eq!(decoded.next().context("no answer")?.0, ISSUER);
    Ok(())
}

fn tofu_prefix() -> Result<PathBuf> {
    let path = env::var("PATH")?;
    let bin = env::split_paths(&path).find(|directory| directory.join("tofu").exists());
    Ok(bin
        .context("tofu is not on PATH: use `./dev test`")?
        .join(".."))
}

impl User {
    /// Returns the directory of its plugins.
    pub async fn init_tofu(&self) -> Result<PathBuf> {
        // The provider is filed under Terraform's registry, and OpenTofu looks under its own.
        let mirror = self.path("plugins");
        fs::create_dir(&mirror)?;
        let copy = Command::new("cp", &["--recursive", "--symbolic-link"])
            .arg(tofu_prefix()?.join("plugins/registry.terraform.io"));
        copy.arg(mirror.join("registry.opentofu.org")).run().await?;
        Command::new("tofu", &["init", "-plugin-dir=plugins"])
            .current_dir(self.directory.path())
            .run()
            .await?;
        Ok(mirror)
    }
}
