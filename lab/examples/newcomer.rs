//! `./dev test --from-source`: the README's first screen, from an empty directory, with the image
//! really compiled from the source that `az acr build` uploads.

use anyhow::{Context, Result, ensure};
use lab::{Command, Contoso, Lab, Scratch, kubectl};

#[tokio::main]
async fn main() -> Result<()> {
    let program = std::env::args()
        .nth(1)
        .context("give the program that `cargo install` made")?;
    let (lab, empty) = (Lab::join().await?, Scratch::new()?);
    let Contoso { tenant, az, images } = lab.contoso().await?;
    let before = tenant.inventory();
    let setup = async |flag: &str| {
        println!("\n$ pullkey setup --registry contoso {flag} --yes");
        let setup = Command::new(&program, &["setup", "--registry", "contoso", flag, "--yes"])
            .env("PATH", az.path()?);
        let output = setup.current_dir(empty.path()).patiently().output().await?;
        println!("{}{}", output.stderr, output.stdout);
        ensure!(
            output.succeeded() && lab.azure.leak_in(&output.text()).is_none(),
            "it failed, or showed a secret"
        );
        Ok(output)
    };

    let installed = setup("--install").await?;
    ensure!(
        installed.stderr.contains("Compiling pullkey"),
        "the image was not compiled"
    );
    let shop = lab.namespace_named("shop", serde_json::json!({})).await?;
    Command::new(
        "bash",
        &["-ec", &installed.stdout.replace("YOUR_NAMESPACE", "shop")],
    )
    .run()
    .await?;
    shop.run(&images[0]).await?;
    print!(
        "{}",
        kubectl(&["get", "pods", "--all-namespaces"]).run().await?
    );

    let writes = tenant.arm_writes();
    setup("--install").await?;
    ensure!(
        tenant.arm_writes() == writes,
        "the second run changed Azure"
    );
    setup("--remove").await?;
    ensure!(
        tenant.inventory() == before,
        "these are left: {:#?}",
        tenant.inventory()
    );
    println!("A pod pulled, a second run changed nothing, and Azure is as it was.");
    Ok(())
}
