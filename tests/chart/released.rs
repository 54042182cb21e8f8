//! Released values keep rendering the configuration that they did.

use std::fs;

use anyhow::Result;
use lab::{CHART, helm, object, objects, project};

#[tokio::test]
async fn every_released_value_is_taken_and_gives_the_same_config_map() -> Result<()> {
    let template = helm(&["template", "pullkey", CHART, "--namespace=pullkey-system"])
        .args(&["--kube-version=1.30.0", "--values"])
        .arg(project("tests/released/values.yaml"));
    let today = objects(&template.run().await?)?;
    let released = objects(&fs::read_to_string(project(
        "tests/released/configmap.yaml",
    ))?)?;
    let released = object(&released, "ConfigMap")?;

    let mut maps = today.iter().filter(|object| object["kind"] == "ConfigMap");
    let same = maps.find(|map| map["metadata"]["name"] == released["metadata"]["name"]);
    assert_eq!(same.map(|map| &map["data"]), Some(&released["data"]));
    Ok(())
}
