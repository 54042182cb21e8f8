//! `pullkey access`, against a real installation.

use anyhow::Result;
use lab::{Lab, Scratch, kubectl, pullkey};
use serde_json::{Value, json};

use crate::{
    check::assert_says,
    doctor::{location, report},
};

#[tokio::test]
async fn a_change_is_reviewed_against_the_cluster_or_from_files_alone() -> Result<()> {
    let lab = &Lab::join().await?;
    let (setup, files) = (&lab.prepare().await?, Scratch::new()?);
    let (host, shop) = (&setup.registry.host, setup.namespace().await?);
    let credentials = setup.tenant.application().add_credentials().to_string();
    setup
        .pullkey
        .namespace
        .put_secret("azure", &[("sp.json", credentials.as_bytes())])
        .await?;
    let own = json!({"server": host, "namespaces": [shop.name], "identity": "own", "repositories": ["{namespace}/*"]});
    let mut values = setup.pullkey.values();
    values["identities"]["own"] =
        json!({"type": "servicePrincipal", "credentialsRef": {"name": "azure", "key": "sp.json"}});
    values["registries"] = json!([own, {"server": host}]);
    setup.pullkey.install(values.clone()).await?;

    let access = || pullkey(&["access", "--installation", &location(setup)]);
    let live = report(lab, access()).await?;
    let registries = json!([{"server": host, "identity": "own", "entry": 0, "repositories": [format!("{}/*", shop.name)]}]);
    assert_eq!(
        live,
        json!({"ok": true, "namespaces": [{"namespace": shop.name, "registries": registries}], "changes": [], "findings": []})
    );
    assert_says(
        &access().args(&["--image", &setup.image]).run().await?,
        &["No namespace may"],
    );

    let old = files.write("old.yaml", values.to_string())?;
    let namespaces = files.write(
        "namespaces.yaml",
        kubectl(&["get", "namespaces", "-o", "yaml"]).run().await?,
    )?;
    for (pointer, value, change) in [
        ("/replicaCount", json!(3), Value::Null),
        ("/registries", json!([{"server": host}]), json!("widened")),
        (
            "/identities/own/credentialsRef/name",
            json!("other"),
            json!("changed"),
        ),
    ] {
        let mut new = values.clone();
        *new.pointer_mut(pointer).unwrap() = value;
        let new = files.write("new.yaml", new.to_string())?;
        let review = || access().args(&["--strict", "--values", &new, "--against"]);
        let online = report(lab, review().arg("cluster")).await?;
        assert_eq!(
            (&online["changes"][0]["change"], &online["ok"]),
            (&change, &json!(change.is_null()))
        );
        let offline = review()
            .args(&[&old, "--namespaces", &namespaces])
            .env("KUBECONFIG", "/absent");
        assert_eq!(report(lab, offline).await?, online);
    }
    Ok(())
}
