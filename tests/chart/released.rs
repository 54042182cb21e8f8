//! Released values keep rendering the configuration that they did.

use std::fs;

use anyhow::{Context, Result};
use lab::{CHART, helm, object, objects, project};
use serde_json::Value;

/// Whether `today` has all that `released` has. It may have further keys.
fn includes(today: &Value, released: &Value) -> bool {
    match released {
        Value::Object(keys) if today.is_object() => {
            keys.iter().all(|(key, value)| includes(&today[key], value))
        }
        _ => today == released,
    }
}

fn config(map: &Value) -> Result<Value> {
    let text = map["data"]["config.yaml"].as_str().context("no config")?;
    Ok(serde_saphyr::from_str(text)?)
}

/// The path of a static password has since gained the name and the key of its reference.
fn with_todays_password_paths(mut config: Value, values: &Value) -> Value {
    for (name, identity) in values["identities"].as_object().into_iter().flatten() {
        let reference = &identity["passwordRef"];
        if let (Some(secret), Some(key)) = (reference["name"].as_str(), reference["key"].as_str()) {
            let path = &mut config["identities"][name]["passwordFile"];
            *path = format!("{}/{secret}/{key}", path.as_str().unwrap_or_default()).into();
        }
    }
    config
}

#[tokio::test]
async fn every_released_value_is_taken_and_gives_the_same_configuration() -> Result<()> {
    for release in ["f84fd01", "9d43437"] {
        let directory = project("tests/released").join(release);
        let template = helm(&["template", "pullkey", CHART, "--namespace=pullkey-system"])
            .args(&["--kube-version=1.30.0", "--values"])
            .arg(directory.join("values.yaml"));
        let today = objects(&template.run().await?)?;
        let released = objects(&fs::read_to_string(directory.join("configmap.yaml"))?)?;
        let released = object(&released, "ConfigMap")?;

        let mut maps = today.iter().filter(|object| object["kind"] == "ConfigMap");
        let same = maps.find(|map| map["metadata"]["name"] == released["metadata"]["name"]);
        let today = same.context("the ConfigMap has another name")?;
        let values = serde_saphyr::from_str(&fs::read_to_string(directory.join("values.yaml"))?)?;
        let (now, then) = (
            config(today)?,
            with_todays_password_paths(config(released)?, &values),
        );
        assert!(includes(&now, &then), "{release}: {now:#}\nwas {then:#}");
        let roots = |map: &Value| map["data"]["extra-ca.pem"].clone();
        assert_eq!(roots(today), roots(released));
    }
    Ok(())
}
