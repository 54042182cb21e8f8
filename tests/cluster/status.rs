//! `pullkey status`

use anyhow::{Result, ensure};
use lab::{Lab, Namespace, eventually, idle_pod, pullkey};
use serde_json::{Value, json};

use crate::doctor::{location, report, tenant};

fn rows<'a>(report: &'a Value, namespace: &Namespace) -> Vec<&'a Value> {
    let rows = report["secrets"].as_array().unwrap().iter();
    rows.filter(|row| row["namespace"] == namespace.name)
        .collect()
}

#[tokio::test]
async fn each_namespace_has_its_registries_expiry_and_problem() -> Result<()> {
    let lab = &Lab::join().await?;
    let setup = &lab.prepare().await?;
    let (host, no_role) = (&setup.registry.host, setup.tenant.registry());
    let argocd = lab.namespace().await?;
    let values = json!({
        "registries": [{"server": host, "namespaces": ["test-*"]}, {"server": no_role.host, "namespaces": ["refused-*"]}],
        "argocd": {"namespace": argocd.name, "registries": [{"server": host}]},
    });
    setup.pullkey.install(values).await?;
    let opted_in = |prefix| setup.pullkey.opted_in_namespace_like(prefix);
    let (sound, lapsed) = (opted_in("test").await?, opted_in("test").await?);
    let (refused, ungranted) = (opted_in("refused").await?, opted_in("other").await?);
    let (expiry, stranger) = (
        setup.secret(&sound).await?.expires_at()?,
        lab.namespace().await?,
    );
    setup.secret(&lapsed).await?;
    lapsed.label(json!({&setup.pullkey.name: null})).await?;

    let status = || pullkey(&["status", "--installation", &location(setup)]);
    let all = eventually("every namespace has its row", || async {
        let all = report(lab, status()).await?;
        for (namespace, count, status, words) in [
            (&sound, 1, "ok", "null"),
            (&argocd, 2, "ok", "null"),
            (&lapsed, 1, "warning", "No longer opted in"),
            (&ungranted, 1, "warning", "no entry of `registries`"),
            (&refused, 1, "failed", "AcrPull"),
            (&stranger, 0, "", ""),
        ] {
            let rows = rows(&all, namespace);
            let fits = |row: &&Value| {
                row["status"] == status && row["problem"].to_string().contains(words)
            };
            ensure!(rows.len() == count && rows.iter().all(fits), "{all:#}");
        }
        Ok(all)
    })
    .await?;
    assert_eq!(all["ok"], false);
    let row = rows(&all, &sound)[0];
    assert_eq!(
        (&row["registries"], &row["expiresAt"]),
        (&json!([host]), &json!(expiry))
    );

    let table = pullkey(&[
        "status",
        "--installation",
        &location(setup),
        "-n",
        &sound.name,
    ])
    .run()
    .await?;
    let lines: Vec<Vec<_>> = table
        .lines()
        .map(|line| line.split_whitespace().collect())
        .collect();
    assert_eq!(lines.len(), 2, "{table}");
    assert_eq!(
        lines[1][..4],
        [&sound.name, &setup.pullkey.secret_name(), host, "2h"]
    );
    let found = report(lab, pullkey(&["status", "-n", &sound.name])).await?;
    assert_eq!(rows(&found, &sound), [row]);

    let editor = tenant(&sound, "edit").await?;
    let own = report(
        lab,
        pullkey(&["status", "-n", &sound.name, "--kubeconfig"]).arg(editor.path()),
    )
    .await?;
    let mut expected = row.clone();
    expected["installation"] = Value::Null;
    assert_eq!(
        (&own["ok"], &own["secrets"]),
        (&json!(true), &json!([expected]))
    );
    let hidden = report(
        lab,
        status()
            .args(&["-n", &sound.name, "--strict", "--kubeconfig"])
            .arg(editor.path()),
    )
    .await?;
    assert_eq!(
        (&hidden["ok"], &hidden["findings"][0]["status"]),
        (&json!(false), &json!("notChecked"))
    );

    setup.pullkey.scale(0).await?;
    let down = report(lab, status().args(&["-n", &sound.name])).await?;
    assert_eq!(
        (&down["ok"], &down["findings"][0]["link"]),
        (&json!(false), &json!("replicas"))
    );
    Ok(())
}

#[tokio::test]
async fn a_namespace_hears_nothing_of_an_identity_that_it_does_not_use() -> Result<()> {
    let lab = &Lab::join().await?;
    let setup = &lab.prepare().await?;
    let own = setup.tenant.registry();
    let mut identities = setup.pullkey.values()["identities"].take();
    identities["teams"] = json!({"type": "namespace", "tenantId": setup.tenant.id});
    let registries =
        json!([{"server": setup.registry.host}, {"server": own.host, "identity": "teams"}]);
    setup
        .pullkey
        .install(json!({"registries": registries, "identities": identities}))
        .await?;
    let shop = setup.served_namespace().await?;

    assert_eq!(
        shop.create("pods", &idle_pod(&setup.image)).await?.warnings,
        [""; 0]
    );
    for command in [&["status"][..], &["doctor", "--image", &setup.image]] {
        let strict = || {
            pullkey(command)
                .args(&[
                    "--strict",
                    "-n",
                    &shop.name,
                    "--installation",
                    &location(setup),
                ])
                .run()
        };
        eventually("there is no warning", strict).await?;
    }
    setup.controller_has_looked().await?;
    let warnings = [
        "get",
        "events",
        "--field-selector=type=Warning",
        "--output=name",
    ];
    assert_eq!(shop.kubectl(&warnings).run().await?, "");

    let reply = shop
        .create("pods", &idle_pod(&format!("{}/api:1", own.host)))
        .await?;
    for said in [
        reply.warnings.concat(),
        shop.event("CredentialUnavailable").await?,
    ] {
        assert!(said.contains("must bring its own identity"), "{said}");
    }
    Ok(())
}

#[tokio::test]
async fn a_missing_secret_for_pullkeys_own_image_is_named() -> Result<()> {
    let lab = Lab::join().await?;
    let pullkey = lab.installation().await?;
    pullkey.set(&json!({"imagePullSecrets": [{"name": format!("{}-image", pullkey.name)}]}));
    crate::chart::install_without_replicas(&pullkey).await?;
    let at = format!("{}/{}", pullkey.namespace.name, pullkey.name);
    let said = lab::pullkey(&["status", "--installation", &at])
        .failure()
        .await?;
    assert!(
        said.contains(&format!("Secret {at}-image is missing")),
        "{said}"
    );
    Ok(())
}
