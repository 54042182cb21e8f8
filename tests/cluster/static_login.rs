//! A password that is copied as it is, for a registry that is not Azure's.

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use lab::{Lab, PrivateRegistry, Scratch, pullkey, unique, until};
use serde_json::json;

use crate::{doctor::location, first_pod::assert_no_pull_failed};

#[tokio::test]
async fn a_pod_pulls_with_a_static_password_before_and_after_it_is_rotated() -> Result<()> {
    let lab = Lab::join().await?;
    let [first, second] = [(); 2].map(|()| unique(r#"a "pass:word" é"#));
    let (setup, private) = (lab.prepare().await?, lab.private_registry(&first).await?);
    let (release, host) = (&setup.pullkey, &private.host);
    let store = async |password: &str| {
        release
            .namespace
            .put_secret("vendor", &[("token", format!("{password}\n").as_bytes())])
            .await
    };
    store(&first).await?;
    let mut values = release.values();
    values["identities"]["vendor"] = json!({"type": "static", "username": PrivateRegistry::USER, "passwordRef": {"name": "vendor", "key": "token"}});
    values["registries"] = json!([values["registries"][0], {"server": host, "identity": "vendor", "namespaces": ["test-*"]}]);
    release.install(values).await?;

    let (namespace, other) = (
        setup.namespace().await?,
        release.opted_in_namespace_like("other").await?,
    );
    tokio::try_join!(
        namespace.run(&private.image),
        namespace.run(&setup.image),
        other.fail_to_pull(&private.image)
    )?;
    assert_no_pull_failed(&namespace).await?;

    // The values name a reference and the cluster a path, and `access` has to see that they are the same.
    let files = Scratch::new()?;
    let values = files.write("values.yaml", release.values().to_string())?;
    let review = pullkey(&["access", "--values", &values, "--against", "cluster"]);
    let review = review.args(&["--installation", &location(&setup), "--output=json"]);
    assert_eq!(review.json().await?["changes"], json!([]));

    let replica = release.leader().await?.name;
    private.set_password(&second)?;
    store(&second).await?;
    let secret = || release.secret_for(&namespace, host);
    let mut config = until("the password is rotated", secret, |now| {
        now.password(host).is_ok_and(|now| now == second)
    })
    .await?
    .config;
    namespace.run(&private.image).await?;
    assert_eq!(release.leader().await?.name, replica);

    config["auths"][host]["username"] = "intruder".into();
    namespace
        .merge::<Secret>(
            &release.secret_name(),
            json!({"stringData": {".dockerconfigjson": config.to_string()}}),
        )
        .await?;
    until("the user name is repaired", secret, |now| {
        now.config["auths"][host]["username"] == PrivateRegistry::USER
    })
    .await?;

    let mut shown = release.logs().await? + &format!("{:?}", secret().await?);
    // Only somebody who asks why the credential was not checked is told about static passwords.
    for command in [
        &["status"][..],
        &["access"],
        &["doctor"],
        &["doctor", "--verbose"],
    ] {
        let scope = ["-n", &namespace.name, "--installation", &location(&setup)];
        let output = pullkey(command).args(&scope).run().await?;
        let is_reminded = output.contains("does not know whether a static password is valid");
        assert_eq!(is_reminded, command.contains(&"--verbose"), "{output}");
        shown += &output;
    }
    assert!(!shown.contains("pass:word"), "{shown}");
    Ok(())
}

#[tokio::test]
async fn a_login_serves_its_host_with_and_without_port_443_and_a_docker_config_is_no_password()
-> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.prepare().await?;
    let (release, host, other) = (
        &setup.pullkey,
        &setup.registry.host,
        setup.another_registry(),
    );
    let config = setup.registry.owner_config()?;
    let (login, whole) = (&config["auths"][host], config.to_string());
    let password = login["password"].as_str().unwrap();
    let keys = [
        ("password", password.as_bytes()),
        ("whole", whole.as_bytes()),
    ];
    release.namespace.put_secret("vendor", &keys).await?;
    let identity = |key| json!({"type": "static", "username": login["username"], "passwordRef": {"name": "vendor", "key": key}});
    let mut values = release.values();
    values["identities"]["good"] = identity("password");
    values["identities"]["whole"] = identity("whole");
    values["registries"] = json!([
        {"server": format!("{host}:443"), "identity": "good", "namespaces": ["*"]},
        {"server": other.host, "identity": "whole", "namespaces": ["*"]},
    ]);
    release.install(values).await?;

    let namespace = setup.namespace().await?;
    let with_port = setup.image.replace(host, &format!("{host}:443"));
    tokio::try_join!(namespace.run(&setup.image), namespace.run(&with_port))?;
    assert_no_pull_failed(&namespace).await?;
    assert!(
        !setup
            .secret(&namespace)
            .await?
            .hosts()
            .contains(&&*other.host)
    );
    let said = pullkey(&["status", "--installation", &location(&setup)])
        .failure()
        .await?;
    assert!(
        said.contains("holds a whole docker config") && !said.contains(password),
        "{said}"
    );
    Ok(())
}
