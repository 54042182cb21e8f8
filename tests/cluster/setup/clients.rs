//! What setup prints, given to the real Azure CLI, Terraform provider and PowerShell.

use std::{collections::BTreeSet, fs};

use anyhow::Result;
use lab::{
    Command, Lab, StandIn,
    azure::{ArmRole, Mode, Role, Tenant},
    project,
};

use super::User;

/// Requires that the real `az` can parse each.
pub async fn assert_az_parses(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
    let input: Vec<_> = lines
        .into_iter()
        .map(|line| line.as_ref().to_owned() + "\n")
        .collect();
    assert!(!input.is_empty());
    // The control shows that a missing argument is noticed.
    let parse = Command::new("az-python", &[]).arg(project("lab/az-parse.py"));
    let output = parse
        .stdin(input.concat() + "az cloud set\n")
        .output()
        .await?;
    assert_eq!(output.stdout, "az cloud set\n", "{}", output.stderr);
    Ok(())
}

/// From each line of `text` that has one, the `az` command up to whatever a shell would stop at.
pub fn az_lines(text: &str) -> Vec<String> {
    let starts = |line: &str| -> Vec<String> {
        let found = line
            .match_indices("az ")
            .filter(|(at, _)| !line[..*at].ends_with(|c: char| c.is_alphanumeric() || c == '-'))
            .filter(|(at, _)| !line[..*at].ends_with("--emit "));
        found
            .filter_map(|(at, _)| {
                let (before, rest) = line.split_at(at);
                let inner = rest
                    .find("\"$(")
                    .map_or(rest.to_owned(), |at| format!("{}x", &rest[..at]));
                let command = inner
                    .split(['`', ')', '>', '|'])
                    .next()?
                    .trim_end_matches([' ', ',', ';']);
                // With neither a flag nor "run" before it, it only names a command.
                let is_name = before.ends_with('`')
                    && !command.contains(" -")
                    && !before.to_lowercase().ends_with("run `");
                Some(if is_name {
                    format!("{command} --help")
                } else {
                    command.into()
                })
            })
            .collect()
    };
    text.replace("\\\n", "").lines().flat_map(starts).collect()
}

#[tokio::test]
async fn every_az_line_in_the_docs_and_the_messages_is_valid() -> Result<()> {
    // The real `az` runs only where it can reach nothing but the stand-in.
    let _lab = StandIn::join().await?;
    let kinds = [
        "src",
        "docs",
        "charts",
        "examples",
        "README.md",
        "--exclude=tests.rs",
        "-rl",
        "-e",
        "az ",
    ];
    let files = Command::new("grep", &kinds)
        .current_dir(project(""))
        .run()
        .await?;
    let mut lines = BTreeSet::new();
    for file in files.lines() {
        let mut text = fs::read_to_string(project(file))?;
        if file.starts_with("src/") {
            // Those that are put together from parts are run, or parsed, by the tests that print them.
            let code = text.replace("\\\n", "");
            let quoted = code.lines().filter(|line| line.contains("`az "));
            text = quoted.collect::<Vec<_>>().join("\n");
        }
        lines.extend(az_lines(&text));
    }
    assert!(lines.len() > 15, "{lines:#?}");
    assert_az_parses(lines).await
}

impl User {
    /// Once another tool has applied the plan, setup only writes the values.
    async fn finds_azure_in_order(&self, args: &[&str]) -> Result<lab::Output> {
        let writes = self.tenant.arm_writes();
        let printed = self.setup(args).await?;
        assert_eq!(self.tenant.arm_writes(), writes);
        Ok(printed)
    }

    /// What another tool has made is not setup's to remove.
    async fn spares_what_was_emitted(&self, args: &[&str]) -> Result<()> {
        let before = self.tenant.inventory();
        let plan = self.setup(&[args, &["--remove"]].concat()).await?.stderr;
        assert_eq!(plan.matches("setup did not make it").count(), 3, "{plan}");
        assert_eq!(self.tenant.inventory(), before);
        Ok(())
    }
}

#[tokio::test]
async fn the_script_is_applied_by_the_real_cli_and_a_pod_pulls() -> Result<()> {
    let user = User::with_real_az(&Lab::join().await?, Mode::Abac).await?;
    let apply = async |args: &[&str]| {
        let script = user
            .setup(&[args, &["--emit", "az"]].concat())
            .await?
            .stdout;
        Command::new("bash", &["-c", &script])
            .env("PATH", user.az.path()?)
            .run()
            .await
    };
    let shared = [
        "--repository=shop/*",
        "--resource-group",
        Tenant::OTHER_RESOURCE_GROUP,
    ];
    apply(&shared).await?;
    assert_eq!(
        user.roles()[1..],
        [Role::RepositoryReader, Role::CatalogLister]
    );
    user.reaches_a_running_pod(&user.finds_azure_in_order(&shared).await?)
        .await?;

    for repository in ["--repository=shop/api", "--repository=shop/web"] {
        apply(&["--team=shop", repository]).await?;
    }
    user.finds_azure_in_order(&["--team=shop", "--repository=shop/web"])
        .await?;
    user.spares_what_was_emitted(&["--team=shop"]).await
}

#[tokio::test]
async fn the_module_is_applied_by_the_real_provider_and_a_pod_pulls() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Abac).await?;
    let (team, pipeline) = (user.lab.namespace().await?, user.tenant.application());
    user.tenant.authorise(&pipeline, ArmRole::Owner);
    let args = ["--team", &team.name, "--repository=shop/*"];
    fs::write(
        user.path("main.tf"),
        user.setup(&[&args[..], &["--emit", "terraform"]].concat())
            .await?
            .stdout,
    )?;
    fs::write(
        user.path("provider.tf"),
        "provider \"azurerm\" {\n  features {}\n  resource_provider_registrations = \"none\"\n}\n",
    )?;
    user.init_tofu().await?;
    let secret = pipeline.add_secret();
    let tofu = |args: &[&str]| {
        let tofu = Command::new("tofu", args).current_dir(user.directory.path());
        let tofu = tofu
            .env("ARM_SUBSCRIPTION_ID", &user.tenant.subscription)
            .env("ARM_TENANT_ID", &user.tenant.id);
        tofu.env("ARM_CLIENT_ID", &pipeline.client_id)
            .env("ARM_CLIENT_SECRET", &secret)
            .env("ARM_USE_CLI", "false")
            .run()
    };
    tofu(&["apply", "-auto-approve", "-no-color"]).await?;
    tofu(&["plan", "-detailed-exitcode", "-no-color"]).await?;

    let image = user.lab.push(&user.registry, "shop/api:1").await?;
    user.follow(&user.finds_azure_in_order(&args).await?, &team.name)
        .await?;
    user.pullkey.secret_for(&team, &user.registry.host).await?;
    team.run(&image).await?;
    user.spares_what_was_emitted(&args[..2]).await
}

#[tokio::test]
async fn the_printed_commands_work_in_powershell() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Abac).await?;
    let (team, image) = (
        user.lab.namespace().await?,
        user.lab.push(&user.registry, "shop/api:1").await?,
    );
    let printed = |args: &[&str]| {
        Ok::<_, anyhow::Error>(
            user.command_for(&user.registry.name, args)?
                .env("PULLKEY_SHELL", "powershell")
                .run(),
        )
    };
    let pwsh = |script: &str| {
        let strict = format!(
            "$ErrorActionPreference = 'Stop'; $PSNativeCommandUseErrorActionPreference = $true\n{script}"
        );
        let pwsh = Command::new("pwsh", &["-NoProfile", "-Command", &strict])
            .env("POWERSHELL_TELEMETRY_OPTOUT", "1");
        pwsh.current_dir(user.directory.path()).output()
    };
    let offer: serde_json::Value =
        serde_json::from_str(&printed(&["--service-principal", "--output=json"])?.await?)?;
    let offer = offer["command"].as_str().unwrap();
    assert_az_parses(az_lines(offer)).await?;
    let echoed = format!("function az {{ $args -join '|' }}\n{offer}");
    assert!(pwsh(&echoed).await?.succeeded() && !pwsh(&echoed).await?.succeeded());
    assert!(
        fs::read_to_string(user.path("sp.json"))?
            .contains("|--role=Container Registry Repository Reader|")
    );

    user.service_principal(&user.tenant)?;
    let file = user.path("sp.json").display().to_string();
    for args in [["--service-principal", &file], ["--team", &team.name]] {
        let script = printed(&[&args[..], &["--yes"]].concat())?.await?;
        let output = pwsh(&script.replace("YOUR_NAMESPACE", &team.name)).await?;
        assert!(output.succeeded(), "{script}\n{}", output.text());
    }
    team.run(&image).await.map(drop)
}
