//! The links that belong to the installation.

use anyhow::Result;
use lab::{Lab, pullkey};
use serde_json::json;

use super::{Doctor, links, location, report};

#[tokio::test]
async fn each_broken_link_of_the_installation_is_named() -> Result<()> {
    let lab = &Lab::join().await?;
    let setup = &lab.setup(json!({})).await?;
    let (name, secret) = (&setup.pullkey.name, &setup.pullkey.secret_name());
    let namespace = &setup.namespace().await?;
    let doctor = Doctor {
        lab,
        setup,
        namespace,
    };
    let own = |args: &[&str]| setup.pullkey.namespace.kubectl(args).run();
    doctor.finds_every_link_sound().await?;

    // The account lists the Secret by now, and must not hide a webhook that is out of reach.
    own(&["delete", "service", name]).await?;
    doctor.blames(&[], "service", "is missing").await?;
    let status = [
        "status",
        "--strict",
        "-n",
        &namespace.name,
        "--installation",
        &location(setup),
    ];
    assert_eq!(
        links(&report(lab, pullkey(&status)).await?, "failed"),
        ["service"]
    );
    setup.pullkey.scale(0).await?;
    doctor.blames(&[], "replicas", "0 of 0").await?;
    doctor.blames(&[], "leader", "nothing is renewed").await?;
    doctor
        .blames(&[], "admission", "cannot reach the webhook")
        .await?;

    let edit = json!({"stringData": {".dockerconfigjson": "{\"auths\": {}}"}}).to_string();
    namespace
        .kubectl(&["patch", "secret", secret, "--patch", &edit])
        .run()
        .await?;
    doctor.blames(&[], "secret", "has no entry").await?;
    namespace
        .kubectl(&["delete", "secret", secret])
        .run()
        .await?;
    doctor.blames(&[], "secret", "does not exist").await?;

    let list = json!({"imagePullSecrets": [{"name": secret}]}).to_string();
    own(&["patch", "serviceaccount", name, "--patch", &list]).await?;
    doctor.blames(&[], "own image", "cannot start").await?;

    let registration = &format!("mutatingwebhookconfiguration/{name}");
    let set = |webhook| setup.pullkey.patch_pod_webhook(webhook);
    let another_ca = k8s_openapi::ByteString(lab.ca()?.into());
    set(json!({"clientConfig": {"caBundle": another_ca}})).await?;
    doctor.blames(&[], "certificate", "does not vouch").await?;
    set(json!({"clientConfig": {"caBundle": null}, "failurePolicy": "Fail"})).await?;
    doctor.blames(&[], "certificate", "no current CA").await?;
    doctor
        .blames(&[], "admission", "New pods are refused")
        .await?;
    own(&["delete", registration]).await?;
    doctor.blames(&[], "registration", "is missing").await?;
    let found = report(lab, pullkey(&["doctor", "-n", &namespace.name])).await?;
    assert_eq!(found["installation"], location(setup));

    let nowhere = [
        "doctor",
        "-n",
        &namespace.name,
        "--installation",
        "default/pullkey",
    ];
    let report = report(lab, pullkey(&nowhere)).await?;
    assert_eq!(links(&report, "failed").first(), Some(&"installation"));
    Ok(())
}

#[tokio::test]
async fn missing_rights_are_named_and_no_old_event_is_blamed() -> Result<()> {
    let lab = &Lab::join().await?;
    let setup = &lab.setup(json!({})).await?;
    let (name, secret) = (&setup.pullkey.name, &setup.pullkey.secret_name());
    let namespace = &lab.namespace().await?;
    let doctor = Doctor {
        lab,
        setup,
        namespace,
    };
    let delete_secret = || namespace.kubectl(&["delete", "secret", secret]).run();
    namespace.create_foreign_secret(secret).await?;
    setup.opt_in(namespace).await?;
    namespace.event("ForeignSecret").await?;
    delete_secret().await?;
    doctor.finds_every_link_sound().await?;

    namespace
        .kubectl(&["delete", "clusterrolebinding", name])
        .run()
        .await?;
    let missing = doctor
        .blames(
            &[],
            "rights",
            &format!("patch, delete secrets named {secret}"),
        )
        .await?;
    assert!(
        missing.contains("watch namespaces") && !missing.contains("leases"),
        "{missing}"
    );
    let status = [
        "status",
        "-n",
        &namespace.name,
        "--installation",
        &location(setup),
    ];
    assert_eq!(
        links(&report(lab, pullkey(&status)).await?, "failed"),
        ["rights"]
    );
    delete_secret().await?;
    let message = doctor.blames(&[], "secret", "does not exist").await?;
    assert!(!message.contains("ForeignSecret"), "{message}");
    Ok(())
}

#[tokio::test]
async fn a_key_of_a_later_release_says_to_use_the_installed_version() -> Result<()> {
    let lab = &Lab::join().await?;
    let setup = &lab.setup(json!({})).await?;
    let namespace = &setup.served_namespace().await?;
    let (home, name) = (&setup.pullkey.namespace, &setup.pullkey.name);
    let map = home
        .kubectl(&["get", "configmap", name, "--output=json"])
        .json()
        .await?;
    let mut config = lab::objects(map["data"]["config.yaml"].as_str().unwrap())?.remove(0);
    config["later"] = true.into();
    let patch = json!({"data": {"config.yaml": config.to_string()}}).to_string();
    home.kubectl(&["patch", "configmap", name, "--patch", &patch])
        .run()
        .await?;

    for command in ["doctor", "status", "access"] {
        let args = ["-n", &namespace.name, "--installation", &location(setup)];
        let output = pullkey(&[command]).args(&args).output().await?;
        assert!(!output.succeeded(), "{command}");
        crate::check::assert_says(
            &output.text(),
            &["If another version is installed, use that one", "`later`"],
        );
    }
    Ok(())
}
