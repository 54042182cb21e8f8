//! `pullkey setup`: from a subscription with only a registry in it, to a running pod.

mod arm;
mod clients;
mod emit;
mod guards;
mod install;
mod own_image;
mod remove;
mod sabotage;

use std::{collections::BTreeSet, fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use lab::{
    Command, Installation, Lab, Output,
    azure::{ArmRole, AzureCli, Cloud, Mode, PrincipalRecord, Registry, Role, Tenant},
    pullkey,
};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Somebody at a workstation, with values that keep their release apart from other tests'.
struct User {
    lab: Lab,
    tenant: Tenant,
    registry: Registry,
    pullkey: Installation,
    az: AzureCli,
    directory: TempDir,
}

impl User {
    async fn owner(lab: &Lab, mode: Mode) -> Result<Self> {
        Self::new(lab, Cloud::Public, mode, ArmRole::Owner).await
    }

    async fn new(lab: &Lab, cloud: Cloud, mode: Mode, role: ArmRole) -> Result<Self> {
        let tenant = lab.azure.tenant_in(cloud);
        let (registry, person) = (tenant.hashed_registry(), tenant.user());
        registry.switch_to(mode);
        tenant.authorise(&person, role);
        let user = Self {
            lab: lab.clone(),
            az: tenant.az_login(&person)?,
            pullkey: lab.installation().await?,
            directory: TempDir::with_prefix("it's a $dir, ")?,
            tenant,
            registry,
        };
        user.write_values(&user.pullkey.values())?;
        Ok(user)
    }

    /// With the real `az`, which signs in as an application that may do anything.
    async fn with_real_az(lab: &Lab, mode: Mode) -> Result<Self> {
        let user = Self::owner(lab, mode).await?;
        let owner = user.tenant.application();
        user.tenant.authorise(&owner, ArmRole::Owner);
        user.registry.grant(
            &owner,
            if mode == Mode::Abac {
                Role::RepositoryContributor
            } else {
                Role::Owner
            },
        );
        Ok(Self {
            az: user.tenant.real_az_login(&owner).await?,
            ..user
        })
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn values_text(&self) -> Result<String> {
        Ok(fs::read_to_string(self.path("values.yaml"))?)
    }

    fn values(&self) -> Result<Value> {
        Ok(serde_saphyr::from_str(&self.values_text()?)?)
    }

    fn write_values(&self, values: &Value) -> Result<()> {
        let text = format!("# Ours.\n{}", serde_saphyr::to_string(values)?);
        Ok(fs::write(self.path("values.yaml"), text)?)
    }

    fn command_for(&self, registry: &str, args: &[&str]) -> Result<Command> {
        self.with_values(&["setup", "--registry", registry], args)
    }

    /// `pullkey install`, with the file that setup wrote.
    fn install(&self, args: &[&str]) -> Result<Command> {
        self.with_values(&["install"], args)
    }

    fn with_values(&self, command: &[&str], args: &[&str]) -> Result<Command> {
        Ok(pullkey(command)
            .args(&[
                "--release",
                &self.pullkey.name,
                "--namespace",
                &self.pullkey.namespace.name,
            ])
            .args(args)
            .arg("--values")
            .arg(self.path("values.yaml"))
            .current_dir(self.directory.path())
            .env("PATH", self.az.path()?))
    }

    /// Runs setup, and makes sure that it shows no secret.
    async fn try_setup(&self, args: &[&str]) -> Result<Output> {
        let output = self
            .command_for(&self.registry.name, args)?
            .output()
            .await?;
        let leak = self
            .lab
            .azure
            .leak_in(&(output.text() + &self.values_text()?));
        ensure!(leak.is_none(), "setup showed a secret");
        Ok(output)
    }

    async fn setup(&self, args: &[&str]) -> Result<Output> {
        let output = self.try_setup(&[args, &["--yes"]].concat()).await?;
        ensure!(output.succeeded(), "setup failed:\n{}", output.text());
        Ok(output)
    }

    /// Pastes what setup printed into a shell.
    async fn follow(&self, printed: &Output, namespace: &str) -> Result<()> {
        self.paste(&printed.stdout.replace("YOUR_NAMESPACE", namespace))
            .await
    }

    async fn paste(&self, script: &str) -> Result<()> {
        let shell =
            Command::new("bash", &["-euo", "pipefail", "-c", script]).env("PATH", self.az.path()?);
        shell
            .current_dir(self.directory.path())
            .run()
            .await
            .map(drop)
    }

    /// All that setup and install could leave: in Azure, in the values file and in the cluster.
    async fn traces(&self) -> Result<(BTreeSet<String>, String, String)> {
        let kinds = "secrets,deployments,leases,mutatingwebhookconfigurations,clusterroles";
        let names = self
            .pullkey
            .namespace
            .kubectl(&["get", kinds, "--output=name"])
            .run()
            .await?;
        let own = names
            .lines()
            .filter(|name| name.starts_with("secret/") || name.contains(&self.pullkey.name));
        Ok((
            self.tenant.inventory(),
            self.values_text()?,
            own.collect::<Vec<_>>().join(" "),
        ))
    }

    async fn reaches_a_running_pod(&self, printed: &Output) -> Result<()> {
        let image = self.lab.push(&self.registry, "shop/api:1").await?;
        let namespace = self.lab.namespace().await?;
        self.follow(printed, &namespace.name).await?;
        namespace.run(&image).await?;
        Ok(())
    }

    fn roles(&self) -> Vec<Role> {
        let directory = self.lab.azure.directory();
        let assignments = &directory.registries[&self.registry.host].assignments;
        assignments
            .iter()
            .map(|assignment| assignment.role)
            .collect()
    }

    fn identities(&self) -> Vec<PrincipalRecord> {
        let directory = self.lab.azure.directory();
        let principals = directory.principals.values();
        principals
            .filter(|principal| {
                principal.tenant == self.tenant.id && principal.resource_id.is_some()
            })
            .cloned()
            .collect()
    }

    /// Saves a new service principal as `az ad sp create-for-rbac` would.
    fn service_principal(&self, tenant: &Tenant) -> Result<lab::azure::Principal> {
        let app = tenant.application();
        let file =
            json!({"appId": app.client_id, "password": app.add_secret(), "tenant": tenant.id});
        fs::write(self.path("sp.json"), file.to_string())?;
        Ok(app)
    }
}

fn pull_role(mode: Mode) -> Role {
    match mode {
        Mode::Legacy => Role::AcrPull,
        Mode::Abac => Role::RepositoryReader,
    }
}

async fn with_a_new_identity(cloud: Cloud, mode: Mode) -> Result<()> {
    let user = User::new(&Lab::join().await?, cloud, mode, ArmRole::Owner).await?;
    user.tenant
        .set_arm(|arm| (arm.conflicts, arm.replication_delay) = (1, Duration::from_secs(8)));
    let seeded = user.values_text()?;

    let first = user.setup(&[]).await?;
    assert!(first.stderr.contains("Retrying"), "{}", first.stderr);
    let install = format!("pullkey install --release={}", user.pullkey.name);
    assert!(first.stdout.contains(&install), "{}", first.stdout);
    assert_eq!(user.roles(), [pull_role(mode)]);
    let (writes, values) = (user.tenant.arm_writes(), user.values_text()?);
    assert!(values.starts_with(&seeded), "{values}");

    // With nothing to change there is nothing to ask.
    let second = user.try_setup(&["-o", "json"]).await?;
    assert_eq!(
        serde_json::from_str::<Value>(&second.stdout)?["changed"],
        false
    );
    assert_eq!(
        (user.tenant.arm_writes(), user.values_text()?),
        (writes, values)
    );
    user.reaches_a_running_pod(&first).await
}

#[tokio::test]
async fn a_new_identity_pulls_from_a_legacy_registry() -> Result<()> {
    with_a_new_identity(Cloud::Public, Mode::Legacy).await
}

#[tokio::test]
async fn a_new_identity_pulls_from_an_abac_registry_in_a_sovereign_cloud() -> Result<()> {
    with_a_new_identity(Cloud::China, Mode::Abac).await
}

#[tokio::test]
async fn a_service_principal_with_a_secret_pulls_from_a_legacy_registry() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Legacy).await?;
    user.service_principal(&user.tenant)?;
    let printed = user.setup(&["--service-principal", "sp.json"]).await?;
    assert!(!printed.stderr.contains("warning"), "{}", printed.stderr);
    assert_eq!(user.roles(), [Role::AcrPull]);
    user.reaches_a_running_pod(&printed).await
}

#[tokio::test]
async fn a_service_principal_with_a_certificate_pulls_from_an_abac_registry() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Abac).await?;
    let (app, pem) = (user.tenant.application(), user.path("sp.pem"));
    fs::write(&pem, app.add_certificate()?)?;
    let file = json!({"appId": app.client_id, "password": null, "fileWithCertAndPrivateKey": pem, "tenant": user.tenant.domain});
    fs::write(user.path("sp.json"), file.to_string())?;
    let printed = user.setup(&["--service-principal", "sp.json"]).await?;
    assert_eq!(user.roles(), [Role::RepositoryReader]);
    user.reaches_a_running_pod(&printed).await
}

async fn with_the_kubelet_identity(mode: Mode, args: &[&str]) -> Result<()> {
    let user = User::owner(&Lab::join().await?, mode).await?;
    for other in ["one", "two"] {
        user.tenant.aks_cluster(other, &format!("{other}.example"));
    }
    let api_server = kube::Config::infer().await?.cluster_url;
    let kubelet = user
        .tenant
        .aks_cluster("prod", api_server.host().context("no host")?);
    let printed = user.setup(args).await?;
    assert_eq!(user.roles(), [pull_role(mode)]);
    let mut values = user.values()?;
    assert_eq!(
        values["identities"],
        json!({"default": {"type": "managedIdentity", "clientId": kubelet.client_id}})
    );

    // The stand-in takes the place of the node's metadata service.
    let node = user.tenant.machine()?;
    node.attach(&kubelet);
    values["identities"]["default"]["endpoint"] = json!(node.endpoint);
    user.write_values(&values)?;
    user.reaches_a_running_pod(&printed).await
}

#[tokio::test]
async fn the_kubelet_identity_of_the_current_cluster_pulls_from_a_legacy_registry() -> Result<()> {
    with_the_kubelet_identity(Mode::Legacy, &["--kubelet-identity"]).await
}

#[tokio::test]
async fn the_kubelet_identity_of_a_named_cluster_pulls_from_an_abac_registry() -> Result<()> {
    with_the_kubelet_identity(Mode::Abac, &["--kubelet-identity", "prod"]).await
}

#[tokio::test]
async fn a_team_pulls_from_a_legacy_registry_with_its_own_identity() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Legacy).await?;
    let team = user.lab.namespace().await?;
    let image = user.lab.push(&user.registry, "shop/api:1").await?;
    user.follow(&user.setup(&["--team", &team.name]).await?, &team.name)
        .await?;
    user.pullkey.secret_for(&team, &user.registry.host).await?;
    team.run(&image).await?;
    Ok(())
}

#[tokio::test]
async fn a_team_on_an_abac_registry_is_limited_by_azure_itself() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Abac).await?;
    let team = user.lab.namespace().await?;
    let own = user.lab.push(&user.registry, "shop/api:1").await?;
    let other = user.lab.push(&user.registry, "bank/api:1").await?;
    user.setup(&["--team", &team.name, "--repository", "bank/api"])
        .await?;
    let printed = user
        .setup(&[
            "--team",
            &team.name,
            "--repository",
            "shop/api",
            "--repository",
            "shop/web",
        ])
        .await?;
    assert_eq!(user.roles(), [Role::RepositoryReader]);

    // Asks for more than the role allows, so that only its condition stands in the way.
    let mut values = user.values()?;
    assert_eq!(
        values["registries"][0]["repositories"],
        json!(["shop/api", "shop/web"])
    );
    values["registries"][0]["repositories"] = json!(["shop/api", "bank/api"]);
    user.write_values(&values)?;
    user.follow(&printed, &team.name).await?;
    user.pullkey.secret_for(&team, &user.registry.host).await?;
    team.run(&own).await?;
    team.fail_to_pull(&other).await?;
    Ok(())
}

#[tokio::test]
async fn a_policy_for_every_team_gets_the_catalog_role_on_an_abac_registry() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Abac).await?;
    let patterns = ["--repository={labels.team}/*", "--repository=shop/*"];
    let printed = user.setup(&patterns).await?;
    assert_eq!(user.roles(), [Role::RepositoryReader, Role::CatalogLister]);
    assert_eq!(
        user.values()?["registries"][0]["repositories"],
        json!(["shop/*", "{labels.team}/*"])
    );
    assert!(
        user.setup(&patterns)
            .await?
            .stdout
            .contains("Nothing needed changing")
    );
    user.reaches_a_running_pod(&printed).await
}
