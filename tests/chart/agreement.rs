//! Helm cannot call the binary's validation, so `cases.yaml` holds the two to the same answers.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use lab::{CHART, Command, Scratch, helm, object, objects, project};
use serde::Deserialize;
use serde_json::Value;

/// `serve` reads this last, so to stop here is to have accepted everything else.
const KUBECONFIG: &str = "/absent/kubeconfig";

#[derive(Deserialize)]
struct Cases {
    accepted: Vec<Value>,
    refused: Vec<Refused>,
}

#[derive(Deserialize)]
struct Refused {
    release: Option<String>,
    values: Value,
    helm: String,
    binary: String,
}

fn cases() -> Result<Cases> {
    Ok(serde_saphyr::from_str(include_str!("cases.yaml"))?)
}

fn template(chart: impl AsRef<Path>, release: &str, values: &Value) -> Command {
    helm(&["template", release])
        .arg(chart.as_ref())
        .args(&["--kube-version=1.30.0", "--values"])
        .arg(project("charts/pullkey/ci/minimal-values.yaml"))
        .arg("--values=-")
        .stdin(values.to_string())
}

/// What `serve` says when it is started as the rendered Deployment would start it.
async fn start(manifests: &str) -> Result<String> {
    let (objects, files) = (objects(manifests)?, Scratch::new()?);
    let data = object(&objects, "ConfigMap")?["data"].as_object();
    for (name, text) in data.context("the ConfigMap is empty")? {
        files.write(name, text.as_str().unwrap())?;
    }
    let container = &object(&objects, "Deployment")?["spec"]["template"]["spec"]["containers"][0];
    let mut serve = Command::new("env", &["--ignore-environment"]);
    for variable in container["env"].as_array().unwrap() {
        if let (Some(name), Some(value)) = (variable["name"].as_str(), variable["value"].as_str()) {
            serve = serve.arg(format!("{name}={value}"));
        }
    }
    serve = serve.arg(env!("CARGO_BIN_EXE_pullkey"));
    for arg in container["args"].as_array().unwrap() {
        let directory = files.path().to_str().unwrap();
        serve = serve.arg(
            arg.as_str()
                .unwrap()
                .replace("/etc/pullkey/config", directory),
        );
    }
    serve.args(&["--kubeconfig", KUBECONFIG]).failure().await
}

/// `pullkey access` on the values themselves, on top of the same base.
fn access(values: &Value) -> Result<(Command, Scratch)> {
    let base = fs::read_to_string(project("charts/pullkey/ci/minimal-values.yaml"))?;
    let (mut merged, files) = (serde_saphyr::from_str(&base)?, Scratch::new()?);
    json_patch::merge(&mut merged, values);
    let namespaces = files.write("namespaces", "{kind: Namespace, metadata: {name: shop}}")?;
    let values = files.write("values", merged.to_string())?;
    let args = ["access", "--values", &values, "--namespaces", &namespaces];
    Ok((Command::new(env!("CARGO_BIN_EXE_pullkey"), &args), files))
}

#[tokio::test]
async fn what_helm_accepts_the_binary_accepts() -> Result<()> {
    let mut accepted = cases()?.accepted;
    for file in [
        "charts/pullkey/ci/identities-values.yaml",
        "tests/released/f84fd01/values.yaml",
        "tests/released/9d43437/values.yaml",
        "tests/released/9d43437/setup-values.yaml",
    ] {
        accepted.push(serde_saphyr::from_str(&fs::read_to_string(project(file))?)?);
    }
    let check = async |values: Value| {
        let said = start(&template(CHART, "pullkey", &values).run().await?).await?;
        assert!(said.contains(KUBECONFIG), "{values}: {said}");
        let (access, _files) = access(&values)?;
        access.run().await.map(drop)
    };
    stream::iter(accepted)
        .map(check)
        .buffered(2)
        .try_collect()
        .await
}

#[tokio::test]
async fn what_the_binary_refuses_helm_refuses() -> Result<()> {
    let copy = Scratch::new()?;
    Command::new("cp", &["-R", CHART])
        .arg(copy.path())
        .run()
        .await?;
    let unguarded = copy.path().join("pullkey");
    for guard in ["values.schema.json", "templates/validate.yaml"] {
        fs::remove_file(unguarded.join(guard))?;
    }
    let check = async |case: Refused| {
        let (release, values) = (case.release.as_deref().unwrap_or("pullkey"), &case.values);
        let said = start(&template(&unguarded, release, values).run().await?).await?;
        assert!(said.contains(&case.binary), "{values}: {said}");
        let said = template(CHART, release, values)
            .failure()
            .await
            .context(values.clone())?;
        assert!(said.contains(&case.helm), "{values}: {said}");
        if ["registries", "identities", "argocd"]
            .iter()
            .any(|key| values.get(key).is_some())
        {
            let (access, _files) = access(values)?;
            let said = access.failure().await?;
            assert!(said.contains(&case.binary), "{values}: {said}");
        }
        Ok(())
    };
    stream::iter(cases()?.refused)
        .map(check)
        .buffered(2)
        .try_collect()
        .await
}
