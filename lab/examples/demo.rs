//! `./dev demo`: one pod fails to pull, the same pod runs in a labelled namespace, and its Secret is renewed.

use std::{
    io::{IsTerminal, stdout},
    path::Path,
};

use anyhow::{Result, ensure};
use clap::Parser;
use lab::{Lab, Namespace, Scratch, Setup, crane, pod, project, pull_secrets};
use serde_json::{Value, json};

#[derive(Parser)]
struct Flags {
    /// Stay in a shell afterwards, with kubectl ready.
    #[arg(long)]
    shell: bool,
    /// Install nothing, and open a shell with `az` signed in.
    #[arg(long)]
    blank: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let flags = Flags::parse();
    let lab = Lab::join().await?;
    println!(
        "Kubernetes, the kubelet and the registry are real. Entra and ACR's token service are simulated."
    );

    if flags.blank {
        return blank(&lab).await;
    }

    heading("1. Install pullkey, with a workload identity that may pull from a private registry");
    let mut setup = lab.prepare_default().await?;
    println!("$ helm install pullkey charts/pullkey --namespace pullkey-system --values - --wait");
    setup.pullkey.install(json!({"renewEvery": "10s"})).await?;
    show(&setup.pullkey.namespace, &["get", "pods"]).await?;

    let mut manifest = pod(&setup.image);
    manifest["metadata"]["name"] = "api".into();
    let _plain = fail_without_the_label(&lab, &setup, &manifest).await?;
    let shop = run_with_the_label(&lab, &setup, &manifest).await?;
    renew(&setup, &shop).await?;

    // Everything goes with the cluster.
    setup.pullkey.keep();
    if flags.shell {
        heading(
            "Your turn: kubectl, helm, crane and pullkey are ready. `exit` removes the cluster.",
        );
        println!(
            "Try: kubectl --namespace shop run web --image {}",
            setup.image
        );
        shell(&std::env::var("PATH")?, project("")).await?;
    } else {
        heading("Done. The cluster is removed; `./dev demo --shell` stays in it.");
    }
    Ok(())
}

async fn blank(lab: &Lab) -> Result<()> {
    let (contoso, empty) = (lab.contoso().await?, Scratch::new()?);
    heading("You own the registry contoso, which has these images. `exit` removes the cluster.");
    println!("{}", contoso.images.join("\n"));
    println!("Try: pullkey setup --registry contoso --install");
    shell(&contoso.az.path()?, empty.path()).await
}

async fn shell(path: &str, directory: impl AsRef<Path>) -> Result<()> {
    // The user's start-up files could point kubectl at another cluster.
    let mut bash = tokio::process::Command::new("bash");
    bash.arg("--norc")
        .env("PS1", "lab$ ")
        .env("PATH", path)
        .current_dir(directory)
        .status()
        .await?;
    Ok(())
}

async fn fail_without_the_label(lab: &Lab, setup: &Setup, manifest: &Value) -> Result<Namespace> {
    heading(&format!(
        "2. In a plain namespace, a pod cannot pull {}",
        setup.image
    ));
    let plain = lab.namespace_named("plain", json!({})).await?;
    let failure = plain
        .pull_failure(&plain.create_pod(manifest).await?)
        .await?;
    println!("The kubelet says: {failure}");
    Ok(plain)
}

async fn run_with_the_label(lab: &Lab, setup: &Setup, manifest: &Value) -> Result<Namespace> {
    heading("3. In a new namespace labelled pullkey/inject=enabled, the same pod runs");
    let shop = lab
        .namespace_named("shop", setup.pullkey.opt_in_labels())
        .await?;
    let pod = shop.create_pod(manifest).await?;
    println!(
        "The pod was admitted with imagePullSecrets: {}",
        pull_secrets(&pod).join(", ")
    );
    shop.running(&pod).await?;
    show(&shop, &["get", "pods"]).await?;
    show(&shop, &["get", "secrets"]).await?;
    Ok(shop)
}

async fn renew(setup: &Setup, shop: &Namespace) -> Result<()> {
    heading(
        "4. The Secret is renewed in place: every 10 seconds here, every 30 minutes by default",
    );
    let before = setup.secret(shop).await?;
    println!(
        "Secret {} expires at {}",
        before.uid(),
        before.expires_at()?
    );
    let after = setup.renewal(shop, &before).await?;
    println!("Secret {} expires at {}", after.uid(), after.expires_at()?);
    ensure!(after.uid() == before.uid(), "the Secret was replaced");

    heading("5. The same Secret lists tags, which is what Flux needs");
    let repository = setup.image.trim_end_matches(":1");
    println!("$ crane ls {repository}");
    print!(
        "{}",
        crane(&["ls", repository])
            .docker_config(&after.config)
            .run()
            .await?
    );
    Ok(())
}

fn heading(text: &str) {
    if stdout().is_terminal() {
        println!("\n\x1b[1m{text}\x1b[0m");
    } else {
        println!("\n{text}");
    }
}

async fn show(namespace: &Namespace, args: &[&str]) -> Result<()> {
    println!(
        "$ kubectl --namespace {} {}",
        namespace.name,
        args.join(" ")
    );
    print!("{}", namespace.kubectl(args).run().await?);
    Ok(())
}
