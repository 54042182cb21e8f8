//! The chart's files, and what Helm renders from them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{Command, Scratch};

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../charts/pullkey");

/// A file of the repository.
pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// The objects in a YAML stream.
pub fn objects(yaml: &str) -> Result<Vec<Value>> {
    Ok(serde_saphyr::from_multiple(yaml)?)
}

pub fn object<'a>(objects: &'a [Value], kind: &str) -> Result<&'a Value> {
    objects
        .iter()
        .find(|object| object["kind"] == kind)
        .with_context(|| format!("there is no {kind}"))
}

/// A chart that has this one as a dependency, under each of these aliases.
pub async fn parent_chart(aliases: &[&str]) -> Result<Scratch> {
    let parent = Scratch::new()?;
    let dependency = |alias| json!({"name": "pullkey", "version": "*", "alias": alias});
    let dependencies: Value = aliases.iter().map(dependency).collect();
    let chart = json!({"apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": dependencies});
    parent.write("Chart.yaml", chart.to_string())?;
    let charts = parent.path().join("charts");
    std::fs::create_dir(&charts)?;
    Command::new("cp", &["-R", CHART]).arg(charts).run().await?;
    Ok(parent)
}
