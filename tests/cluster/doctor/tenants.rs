//! The walk of somebody with rights in one namespace.

use anyhow::Result;
use lab::{Lab, azure::LOOK_ALIKE_SUFFIX, idle_pod, pull_secrets, pullkey};
use serde_json::json;
use tempfile::NamedTempFile;

use super::{Doctor, links, location, report, tenant};

#[tokio::test]
async fn a_tenant_gets_a_useful_walk_and_cannot_steer_anybody_elses() -> Result<()> {
    let lab = &Lab::join().await?;
    let setup = &lab.shared().await?;
    let namespace = &setup.namespace().await?;
    Doctor {
        lab,
        setup,
        namespace,
    }
    .finds_every_link_sound()
    .await?;

    let walk = |config: &NamedTempFile| {
        pullkey(&["doctor", "--image", &setup.image, "--kubeconfig"]).arg(config.path())
    };
    let editor = tenant(namespace, "edit").await?;
    let seen = report(lab, walk(&editor)).await?;
    let mut sound = links(&seen, "ok");
    // Flux's kinds come and go with other tests.
    sound.retain(|&link| link != "flux");
    assert_eq!(
        sound,
        [
            "secret",
            "account",
            "admission",
            "pods",
            "credential",
            "image",
            "manifest",
            "tags"
        ],
        "{seen:#}"
    );
    assert_eq!(
        links(&seen, "notChecked")[..2],
        ["installation", "registration"]
    );
    assert_eq!(seen["ok"], true);
    assert_eq!(
        report(lab, walk(&editor).arg("--strict")).await?["ok"],
        false
    );

    let config: serde_json::Value = serde_json::from_slice(&std::fs::read(&editor)?)?;
    let user = config["users"][0]["user"]["as"].as_str().unwrap();
    let as_editor = [
        "doctor",
        "-n",
        &namespace.name,
        "--image",
        &setup.image,
        "--as",
        user,
    ];
    let impersonated = report(lab, pullkey(&as_editor)).await?;
    assert_eq!(
        links(&impersonated, "notChecked")[..2],
        ["installation", "registration"]
    );
    let as_admin = pullkey(&as_editor).arg("--as-group=system:masters");
    assert_eq!(
        report(lab, as_admin).await?["installation"],
        location(setup)
    );

    let viewer = tenant(namespace, "view").await?;
    let text = walk(&viewer).run().await?;
    crate::check::assert_says(
        text.lines().next().unwrap(),
        &["Nothing is known", "`edit` role"],
    );
    assert!(!walk(&editor).run().await?.contains("Nothing is known"));
    let seen = report(lab, walk(&viewer)).await?;
    for link in ["secret", "admission", "credential", "manifest"] {
        assert!(links(&seen, "notChecked").contains(&link), "{seen:#}");
    }

    let elsewhere = format!("{}{LOOK_ALIKE_SUFFIX}", setup.registry.host);
    namespace
        .apply(&json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "pullkey", "labels": {"app.kubernetes.io/name": "pullkey"}},
            "data": {"config.yaml": json!({"registries": [{"server": elsewhere}]}).to_string()},
        }))
        .await?;
    let lure = namespace
        .create_pod(&idle_pod(&format!("{elsewhere}/shop/api:1")))
        .await?;
    assert_eq!(pull_secrets(&lure), ["acr-pull"]);
    let args = [
        "doctor",
        "-n",
        &namespace.name,
        "--pod",
        lure.metadata.name.as_deref().unwrap(),
    ];
    let seen = report(lab, pullkey(&args)).await?;
    assert_eq!(seen["installation"], location(setup));
    assert!(links(&seen, "notChecked").contains(&"manifest"), "{seen:#}");
    assert_eq!(lab.azure.calls_to(&elsewhere).len(), 0);
    Ok(())
}
