//! What an earlier commit's `setup --install` made is upgraded, and then removed, by the working tree.

use std::fs;

use anyhow::{Context, Result, ensure};
use lab::{
    Command, Lab, Scratch,
    azure::{ArmRole, Role},
    push_archive,
};
use serde_json::json;

/// `program` and `image` are the earlier commit's.
pub async fn upgrade_and_remove(lab: &Lab, program: &str, image: &str) -> Result<()> {
    let (tenant, directory, pullkey) = (
        lab.azure.tenant(),
        Scratch::new()?,
        lab.installation().await?,
    );
    let (registry, user) = (tenant.registry(), tenant.application());
    tenant.authorise(&user, ArmRole::Owner);
    registry.grant(&user, Role::Owner);
    let workload = lab.push(&registry, "shop/api:1").await?;
    let (az, before) = (tenant.real_az_login(&user).await?, tenant.inventory());
    pullkey.set(&json!({"image": null, "backstop": null}));
    let values = serde_saphyr::to_string(&pullkey.values())?;
    let file = directory.write("pullkey-values.yaml", &values)?;
    let path = az.path()?;
    let run = |program: &str, args: &[&str]| {
        let release = [
            "--values",
            &file,
            "--release",
            &pullkey.name,
            "-n",
            &pullkey.namespace.name,
            "--yes",
        ];
        Command::new(program, args)
            .args(&release)
            .env("PATH", &path)
    };
    let setup = |program, flag| run(program, &["setup", "--registry", &registry.name, flag]);

    println!("Running the earlier commit's setup --install");
    // Its own image is there already, so that the lab's builder does not hand it today's program.
    let plan = setup(program, "--install")
        .args(&["--dry-run", "--output=json"])
        .json()
        .await?;
    let tag = plan["plan"]["ownImage"]["tag"].as_str().context("no tag")?;
    let old_image = push_archive(image.as_ref(), &registry, &format!("pullkey:{tag}")).await?;
    setup(program, "--install").run().await?;
    let shop = pullkey.opted_in_namespace().await?;
    shop.run(&workload).await?;

    println!("Upgrading it with pullkey install");
    let upgrade = run("pullkey", &["install"]).output().await?;
    for words in [
        &format!("changes from {old_image}"),
        "the present one expires",
        "Nobody's access changes",
    ] {
        ensure!(
            upgrade.succeeded() && upgrade.stderr.contains(words),
            "{}",
            upgrade.text()
        );
    }
    shop.run(&workload).await?;
    let writes = tenant.arm_writes();
    setup("pullkey", "--install").run().await?;
    ensure!(
        tenant.arm_writes() == writes,
        "setup did not find what the earlier one made"
    );

    setup("pullkey", "--remove").run().await?;
    ensure!(
        tenant.inventory() == before,
        "these are left: {:#?}",
        tenant.inventory()
    );
    ensure!(
        fs::read_to_string(&file)? == values,
        "the values are not as they were"
    );
    for namespace in [&shop, &pullkey.namespace] {
        let left = namespace
            .kubectl(&["get", "secrets,deployments,leases", "--output=name"])
            .run()
            .await?;
        ensure!(left.is_empty(), "these are left: {left}");
    }
    println!(
        "It was upgraded, and its removal left Azure, the values and the cluster as they were."
    );
    Ok(())
}
