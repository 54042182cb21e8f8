//! The files under `examples/`.

use anyhow::Result;
use lab::{CHART, Lab, eventually, flux, helm, kubectl, object, objects, project};
use serde_json::{Value, json};

async fn dry_run(object: &Value) -> Result<String> {
    let apply = kubectl(&[
        "apply",
        "--server-side",
        "--dry-run=server",
        "--validate=strict",
        "--warnings-as-errors",
    ]);
    apply
        .arg("--filename=-")
        .stdin(object.to_string())
        .run()
        .await
}

pub async fn define_flux_kinds() -> Result<()> {
    let components =
        "--components=source-controller,image-reflector-controller,image-automation-controller";
    let mut definitions = objects(&flux(&["install", "--export", components]).run().await?)?;
    definitions.retain(|object| object["kind"] == "CustomResourceDefinition");
    let definitions = json!({"apiVersion": "v1", "kind": "List", "items": definitions});
    kubectl(&["apply", "--server-side", "--filename=-"])
        .stdin(definitions.to_string())
        .run()
        .await?;
    Ok(())
}

#[tokio::test]
async fn the_flux_examples_fit_fluxs_own_definitions() -> Result<()> {
    let lab = Lab::join().await?;
    let namespace = lab.namespace().await?;
    define_flux_kinds().await?;

    let mut examples = objects(
        &kubectl(&["kustomize"])
            .arg(project("examples/flux"))
            .run()
            .await?,
    )?;
    for example in &mut examples {
        example["metadata"]["namespace"] = namespace.name.clone().into();
        eventually("the example is accepted", || dry_run(example)).await?;
    }
    for kind in [
        "ImagePolicy",
        "ImageUpdateAutomation",
        "GitRepository",
        "OCIRepository",
        "HelmRepository",
    ] {
        object(&examples, kind)?;
    }

    let mut misspelt = object(&examples, "ImageRepository")?.clone();
    misspelt["spec"]["secretReff"] = json!({"name": "acr-pull"});
    let refusal = dry_run(&misspelt).await.unwrap_err().to_string();
    assert!(refusal.contains("secretReff"), "{refusal}");
    Ok(())
}

#[tokio::test]
async fn the_example_values_render() -> Result<()> {
    for (example, expected) in [
        ("flux", "/etc/pullkey/identities/ci/credentials"),
        ("argocd", "pullkey-contoso.azurecr.io-oci"),
    ] {
        let template = helm(&["template", "pullkey", CHART, "--values"]);
        let manifests = template
            .arg(project(&format!("examples/{example}/values.yaml")))
            .run()
            .await?;
        assert!(manifests.contains(expected), "{example} lacks {expected}");
    }
    Ok(())
}
