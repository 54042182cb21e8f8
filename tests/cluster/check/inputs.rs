//! What `setup` and Helm take, `check` takes too.

use anyhow::Result;
use lab::{
    Lab,
    azure::{ArmRole, Role},
};
use serde_json::json;

use super::{Workstation, assert_says};

#[tokio::test]
async fn a_registrys_name_and_the_charts_values_will_do() -> Result<()> {
    let desk = Workstation::new().await?;
    let estate = desk.estate()?;
    let (user, hashed) = (estate.tenant.user(), estate.tenant.hashed_registry());
    hashed.grant(&user, Role::AcrPull);
    estate.tenant.authorise(&user, ArmRole::Reader);
    let az = estate.tenant.az_login(&user)?;
    let signed_in = |args: &[&str]| desk.check(args).env("PATH", az.path().unwrap());
    let with_variables = |args: &[&str]| {
        let app = &estate.application;
        let check = desk
            .check(args)
            .env("AZURE_TENANT_ID", &app.tenant_id)
            .env("AZURE_CLIENT_ID", &app.client_id);
        check.env("AZURE_CLIENT_SECRET", app.add_secret())
    };
    assert_says(
        &signed_in(&["--registry", &hashed.name]).run().await?,
        &[&hashed.host, "Accepted"],
    );
    let guessed = with_variables(&["--registry", &estate.registry.name])
        .run()
        .await?;
    assert_says(&guessed, &[&estate.registry.host, "Accepted"]);

    let values = |server: &str, rest: &str| {
        let identity = estate.application.identity("workloadIdentity", json!({}));
        let text = format!(
            "registries: [{{server: {server}}}]\nidentities: {{default: {identity}}}\n{rest}"
        );
        desk.files.write("values.yaml", text).unwrap()
    };
    let file = values(&hashed.host, "image: {repository: example.test/pullkey}");
    assert_says(
        &signed_in(&["--config", &file]).run().await?,
        &["not checked", "your own identity", "Accepted"],
    );
    let file = values(&estate.registry.host, "");
    let without_a_role = signed_in(&["--config", &file]).run().await?;
    assert_says(&without_a_role, &[&*estate.registry.host, "not checked"]);
    assert!(!without_a_role.contains("Accepted"), "{without_a_role}");
    let as_itself = with_variables(&["--config", &file]).run().await?;
    assert_says(&as_itself, &["Accepted"]);
    assert!(!as_itself.contains("not checked"), "{as_itself}");
    let file = values("a.azurecr.io/shop", "replicaCount: 3");
    assert_says(
        &signed_in(&["--config", &file]).failure().await?,
        &["registries[0].server", "has a path"],
    );
    Ok(())
}

#[tokio::test]
async fn in_pullkeys_pod_it_sees_what_the_server_sees() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.shared().await?;
    let exec = [
        "exec",
        "deployment/pullkey",
        "--",
        "/pullkey",
        "check",
        "--image",
        &setup.image,
    ];
    let text = setup.pullkey.namespace.kubectl(&exec).run().await?;
    assert_says(&text, &[&setup.identity.client_id, "is sha256:"]);
    Ok(())
}
