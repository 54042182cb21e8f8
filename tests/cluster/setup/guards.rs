//! What setup does when something is in the way. No pod runs here.

use std::{fs, time::Duration};

use anyhow::Result;
use lab::{
    Command, Lab,
    azure::{ArmRole, Cloud, Fault, LOOK_ALIKE_SUFFIX, Mode, Role, Tenant},
    until,
};
use serde_json::{Value, json};

use super::User;

impl User {
    /// `script` supplies the terminal.
    fn on_a_terminal(&self, line: &str) -> Result<Command> {
        let script = Command::new(
            "script",
            &["--quiet", "--return", "--command", line, "/dev/null"],
        );
        Ok(script
            .env("PATH", self.az.path()?)
            .env("TERM", "xterm")
            .current_dir(self.directory.path()))
    }

    /// Requires this exit code and these words, and that nothing was changed.
    pub async fn is_refused(&self, args: &[&str], code: i32, words: &[&str]) -> Result<()> {
        let before = (self.tenant.arm_writes(), self.values_text()?);
        let output = self.try_setup(args).await?;
        assert_eq!(output.code, Some(code), "{}", output.text());
        for word in words {
            assert!(
                output.stderr.contains(word),
                "no {word:?} in:\n{}",
                output.stderr
            );
        }
        assert_eq!((self.tenant.arm_writes(), self.values_text()?), before);
        Ok(())
    }
}

#[tokio::test]
async fn nothing_changes_without_consent() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Legacy).await?;
    user.is_refused(&[], 2, &["AcrPull", "--yes"]).await?;
    user.is_refused(&["--dry-run", "--yes"], 0, &[]).await
}

#[tokio::test]
async fn an_issuer_that_entra_cannot_reach_changes_nothing() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Abac).await?;
    let offer = "az ad sp create-for-rbac --role='Container Registry Repository Reader'";
    for (issuer, why) in [
        (
            "https://kubernetes.default.svc.cluster.local",
            "private address",
        ),
        (&format!("{}other/", user.lab.issuer), "404"),
        (user.lab.issuer.trim_end_matches('/'), "last slash"),
    ] {
        user.is_refused(
            &["--yes", "--issuer", issuer],
            1,
            &[why, offer, &user.registry.resource_id],
        )
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_interrupted_run_resumes() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Legacy).await?;
    user.tenant
        .set_arm(|arm| arm.replication_delay = Duration::from_hours(1));
    let mut first = user
        .command_for(&user.registry.name, &["--yes"])?
        .spawn(&user.path("log"))?;
    let log = || async { Ok(fs::read_to_string(user.path("log"))?) };
    until("setup waits for Azure", log, |log| {
        log.contains("replicating")
    })
    .await?;
    first.kill().await?;

    let late = user.try_setup(&["--yes", "--timeout", "2s"]).await?;
    assert_eq!(late.code, Some(1));
    assert!(
        late.stderr.contains("did not pass in 2s") && late.stderr.contains("resumes"),
        "{}",
        late.stderr
    );
    assert!(user.values()?["identities"].is_null());

    user.tenant
        .set_arm(|arm| arm.replication_delay = Duration::ZERO);
    let before = user.tenant.arm_writes().len();
    user.setup(&[]).await?;
    assert_eq!(user.tenant.arm_writes().len(), before + 1);
    let [identity] = &user.identities()[..] else {
        panic!("there is not one identity")
    };
    assert_eq!(identity.federated_credentials.len(), 1);
    assert_eq!(
        user.values()?["identities"]["default"]["clientId"],
        identity.client_id
    );
    assert_eq!(user.roles(), [Role::AcrPull]);
    Ok(())
}

#[tokio::test]
async fn the_twenty_first_credential_is_explained() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Legacy).await?;
    let shared = user.tenant.managed_identity();
    for team in 1..20 {
        user.lab
            .federate(&shared, &format!("team-{team}"), "acr-pull");
    }
    let args = |team| ["--identity-name", &shared.name, "--team", team];
    user.setup(&args("twentieth")).await?;
    user.is_refused(
        &args("one-more"),
        1,
        &["20 federated credentials", "--identity-name"],
    )
    .await?;
    user.setup(&args("team-19")).await?;
    Ok(())
}

#[tokio::test]
async fn a_registry_is_found_by_name_server_or_id_in_every_cloud() -> Result<()> {
    let lab = Lab::join().await?;
    for cloud in Cloud::ALL {
        let user = User::new(&lab, cloud, Mode::Legacy, ArmRole::Reader).await?;
        // Its id sorts last, so it is on the second page.
        let [.., registry] = ["a", "b", "z"].map(|first| {
            user.tenant
                .registry_at(&lab::unique(&format!("{first}name")))
        });
        let regional = registry.regional_host();
        for (name, server) in [
            (&registry.name.to_uppercase(), &registry.host),
            (&format!("https://{}/", registry.host), &registry.host),
            (&registry.resource_id, &registry.host),
            (&regional, &regional),
        ] {
            let args = [
                "--dry-run",
                "-o",
                "json",
                "--subscription",
                Tenant::SUBSCRIPTION_NAME,
                "--tenant",
                &user.tenant.domain,
            ];
            let plan = &user.command_for(name, &args)?.json().await?["plan"];
            assert_eq!(plan["registry"]["id"], registry.resource_id);
            assert_eq!(plan["values"]["server"], *server);
            assert_eq!(plan["values"]["cloud"].is_object(), cloud == Cloud::Custom);
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_registry_that_cannot_be_found_is_named() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Legacy).await?;
    let foreign = user.lab.azure.tenant().registry();
    for (name, words) in [
        ("nosuch", "Found no registry nosuch"),
        (
            &format!("{}.azurecr.io", user.registry.name),
            "Found no registry",
        ),
        ("contoso.azurecr.cn", "az cloud set"),
        (&foreign.resource_id, "--tenant"),
    ] {
        let error = user.command_for(name, &["--yes"])?.failure().await?;
        assert!(error.contains(words), "{error}");
    }
    user.is_refused(
        &["--subscription", "other"],
        2,
        &["no subscription \"other\""],
    )
    .await?;
    user.is_refused(
        &["--resource-group", "nosuch"],
        1,
        &["no such resource group"],
    )
    .await?;
    user.is_refused(&["--kubelet-identity"], 1, &["No AKS cluster"])
        .await
}

#[tokio::test]
async fn the_token_follows_no_link_or_redirect_away_from_arm() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Legacy).await?;
    let elsewhere = format!("{}{LOOK_ALIKE_SUFFIX}", user.tenant.registry().host);
    user.tenant.registry();
    user.tenant
        .set_arm(|arm| arm.next_link_host = Some(elsewhere.clone()));
    user.is_refused(&["--yes"], 1, &["another host"]).await?;
    user.tenant.fail_arm(&Fault::Redirect(elsewhere.clone()));
    user.is_refused(&["--yes", "--timeout", "1s"], 1, &["redirect"])
        .await?;
    assert!(user.lab.azure.calls_to(&elsewhere).is_empty());
    Ok(())
}

#[tokio::test]
async fn a_contributor_is_told_who_can_assign_the_role() -> Result<()> {
    let user = User::new(
        &Lab::join().await?,
        Cloud::Public,
        Mode::Legacy,
        ArmRole::Contributor,
    )
    .await?;
    let output = user.try_setup(&["--yes"]).await?;
    assert_eq!(output.code, Some(1));
    assert!(
        output.stderr.contains("Cannot assign AcrPull") && output.stderr.contains("--emit az"),
        "{}",
        output.stderr
    );
    Ok(())
}

#[tokio::test]
async fn a_second_registry_shares_the_identity_wherever_it_is() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Legacy).await?;
    user.setup(&["--resource-group", Tenant::OTHER_RESOURCE_GROUP])
        .await?;
    let second = user.tenant.registry();
    user.command_for(&second.name, &["--yes"])?.run().await?;
    assert_eq!(user.identities().len(), 1);
    assert_eq!(
        user.values()?["registries"],
        json!([{"server": user.registry.host}, {"server": second.host}])
    );
    Ok(())
}

#[tokio::test]
async fn colleagues_who_call_the_cluster_differently_share_one_identity() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Legacy).await?;
    user.setup(&["--cluster-name=Prod"]).await?;
    let first = user.identities().remove(0).name;
    assert!(first.starts_with("pullkey-prod-"), "{first}");
    user.write_values(&user.pullkey.values())?;
    user.setup(&[]).await?;
    assert_eq!(user.identities().len(), 1);

    // Where there are two already, the values tell which is meant.
    user.setup(&["--cluster-name=other"]).await?;
    assert!(
        user.setup(&[])
            .await?
            .stdout
            .contains("Nothing needed changing")
    );
    user.write_values(&user.pullkey.values())?;
    user.is_refused(&["--yes"], 2, &[&first, "--identity-name"])
        .await
}

#[tokio::test]
async fn the_plan_names_a_team_whose_prefix_becomes_the_whole_registry() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Legacy).await?;
    let team = user.pullkey.opted_in_namespace().await?;
    for (args, words) in [
        (&["--repository={namespace}/*"][..], "gained"),
        (&["--team", &team.name], "widened"),
    ] {
        let plan = user.setup(args).await?.stderr;
        let row = plan.lines().find(|line| line.starts_with(&team.name));
        assert!(row.is_some_and(|row| row.contains(words)), "{plan}");
    }
    Ok(())
}

#[tokio::test]
async fn a_service_principal_is_checked_before_it_is_used() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Legacy).await?;
    let args = ["--service-principal", "sp.json", "--yes"];
    user.is_refused(&args, 2, &["does not exist", "create-for-rbac"])
        .await?;
    let offer = user
        .try_setup(&["--service-principal", "-o", "json"])
        .await?;
    let command = &serde_json::from_str::<Value>(&offer.stdout)?["command"];
    assert!(command.to_string().contains(&format!(
        "--role=AcrPull --scopes={}",
        user.registry.resource_id
    )));

    user.service_principal(&user.lab.azure.tenant())?;
    user.is_refused(&args, 2, &["cannot have a role in the registry's"])
        .await?;
    user.service_principal(&user.tenant)?.remove_credentials();
    user.is_refused(&args, 1, &["AADSTS7000215"]).await?;

    user.registry
        .grant(&user.service_principal(&user.tenant)?, Role::AcrPush);
    let warnings = user.setup(&args[..2]).await?.stderr;
    assert!(
        warnings.contains("can also push or delete, through AcrPush"),
        "{warnings}"
    );
    Ok(())
}

#[tokio::test]
async fn the_question_is_asked_on_a_terminal() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Legacy).await?;
    let setup = format!("pullkey setup --registry {}", user.registry.name);
    for (answer, roles) in [("n\n", &[][..]), ("y\n", &[Role::AcrPull])] {
        let output = user.on_a_terminal(&setup)?.stdin(answer).output().await?;
        assert!(
            output.stdout.contains("Apply this plan?"),
            "{}",
            output.text()
        );
        assert_eq!(user.roles(), roles, "{}", output.text());
        assert_eq!(output.succeeded(), answer == "y\n", "{}", output.text());
        assert_eq!(
            user.path("pullkey-values.yaml").exists(),
            output.succeeded()
        );
    }
    Ok(())
}

#[tokio::test]
async fn colour_goes_only_to_a_terminal_and_never_with_no_color() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Legacy).await?;
    let shown = async |variable: &str, rest: &str| {
        let registry = &user.registry.name;
        let line = format!("env -u NO_COLOR {variable} pullkey setup --registry {registry} {rest}");
        user.on_a_terminal(&line)?.run().await
    };
    let is_plain_plan = |text: &str| text.contains("role assignment") && !text.contains('\x1b');

    let text = shown("", "--yes >out").await?;
    assert!(text.contains("\x1b[32mcreate"), "{text:?}");
    let out = fs::read_to_string(user.path("out"))?;
    assert!(out.contains("pullkey") && !out.contains('\x1b'), "{out:?}");

    assert!(shown("", "--yes 2>log").await?.contains('\x1b'));
    let log = fs::read_to_string(user.path("log"))?;
    assert!(is_plain_plan(&log), "{log:?}");

    let text = shown("NO_COLOR=1", "--yes").await?;
    assert!(is_plain_plan(&text), "{text:?}");
    Ok(())
}
