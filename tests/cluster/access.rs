//! `pullkey access`, against a real installation.

use anyhow::Result;
use lab::{Lab, Scratch, kubectl, pullkey, until};
use serde_json::{Value, json};

use crate::{
    check::assert_says,
    doctor::{links, location, report},
    install::install,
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

#[tokio::test]
async fn after_a_rollout_is_undone_the_tools_report_what_is_in_force() -> Result<()> {
    let lab = &Lab::join().await?;
    let (setup, files) = (&lab.setup(json!({})).await?, Scratch::new()?);
    let (shop, installation) = (setup.namespace().await?, location(setup));
    let narrow = json!([{"server": setup.registry.host, "repositories": ["other"]}]);
    setup.pullkey.upgrade(json!({"registries": narrow})).await?;
    let tool = |name| pullkey(&[name, "-n", &shop.name, "--installation", &installation]);
    let who_may_pull = || report(lab, tool("access").args(&["--image", &setup.image]));
    let nobody = |seen: &Value| seen["namespaces"] == json!([]);
    assert!(nobody(&who_may_pull().await?));

    let undo = ["rollout", "undo", "deployment", &setup.pullkey.name];
    setup.pullkey.namespace.kubectl(&undo).run().await?;
    let seen = until("the wider grant is reported", who_may_pull, |seen| {
        !nobody(seen)
    })
    .await?;
    assert_eq!(seen["namespaces"][0]["namespace"], shop.name);
    assert_eq!(links(&seen, "warning"), ["installation"]);
    for name in ["status", "doctor", "repair"] {
        assert_says(
            &tool(name).output().await?.text(),
            &["runs another configuration"],
        );
    }

    // The values are those of Helm's last revision, and yet there is something to change.
    let installed = install(setup, &files, &["--yes"])?.output().await?;
    assert!(installed.succeeded(), "{installed:?}");
    assert_says(&installed.text(), &["narrowed"]);
    assert!(nobody(&who_may_pull().await?));
    Ok(())
}
