//! Credential and configuration files as people really save them.

use anyhow::Result;
use lab::{from_powershell, unique};
use serde_json::json;

use super::{Case, Estate, Workstation, assert_says};

/// `text` as each of the usual editors and shells saves it.
fn saved(text: &str) -> [Vec<u8>; 5] {
    let crlf = text.replace('\n', "\r\n");
    let code_page = crlf.chars().map(|c| u8::try_from(c).unwrap()).collect();
    let big_endian = format!("\u{feff}{text}");
    [
        format!("\u{feff}{crlf}").into_bytes(),
        crlf.into_bytes(),
        code_page,
        from_powershell(text),
        big_endian
            .encode_utf16()
            .flat_map(u16::to_be_bytes)
            .collect(),
    ]
}

/// The estate's application, with a file of these bytes under `key`.
fn with_file(desk: &Workstation, estate: &Estate, key: &str, bytes: impl AsRef<[u8]>) -> Case {
    let path = desk.files.write(&unique("file"), bytes).unwrap();
    estate.case_as(match key {
        "credentialsFile" => json!({"type": "servicePrincipal", key: path}),
        _ => (estate.application).identity("servicePrincipal", json!({key: path})),
    })
}

#[tokio::test]
async fn credentials_work_however_they_were_saved() -> Result<()> {
    let desk = Workstation::new().await?;
    let estate = desk.estate()?;
    let app = &estate.application;
    let mut credentials = app.add_credentials();
    credentials["displayName"] = "Café".into();
    let warning = "WARNING: The output includes credentials that you must protect.\n";
    let mut cases = Vec::new();
    for (key, text) in [
        ("credentialsFile", format!("{warning}{credentials:#}\n")),
        ("clientSecretFile", format!("{}\n", app.add_secret())),
        // What `--query password` prints without `-o tsv`.
        (
            "clientSecretFile",
            format!("{warning}\"{}\"\n", app.add_secret()),
        ),
        ("certificateFile", app.add_certificate()?),
    ] {
        cases.extend(saved(&text).map(|bytes| with_file(&desk, &estate, key, bytes)));
    }
    desk.expect(&cases).await?;
    Ok(())
}

#[tokio::test]
async fn an_unusable_credential_file_is_named_with_its_fault_and_never_sent() -> Result<()> {
    let desk = Workstation::new().await?;
    let estate = desk.estate()?;
    let app = &estate.application;
    let (secret, json) = (app.add_secret(), format!("{:#}\n", app.add_credentials()));
    let pem = app.add_certificate()?;
    let (key, certificate) = pem.split_at(pem.find("-----BEGIN CERT").unwrap());
    let two_passwords = json.replacen('{', &format!(r#"{{"password": "{secret}","#), 1);
    let node = json!({"tenantId": app.tenant_id, "aadClientId": "msi", "aadClientSecret": "msi"});

    let bad =
        |key, text: &str, cause| with_file(&desk, &estate, key, text).fails(&["/file-", cause]);
    desk.expect(&[
        bad("credentialsFile", &secret, "no JSON object"),
        bad("credentialsFile", &json[..json.len() - 9], "not valid JSON"),
        bad("credentialsFile", &json.repeat(2), "more than one"),
        bad("credentialsFile", &two_passwords, "they differ"),
        bad("credentialsFile", &node.to_string(), "managedIdentity"),
        bad("credentialsFile", &" ".repeat(2 << 20), "limit of 1 MiB"),
        bad("clientSecretFile", "\r\n", "is empty"),
        bad("clientSecretFile", &json, "`credentialsFile`"),
        bad("clientSecretFile", &pem, "several lines"),
        bad("certificateFile", certificate, "no private key"),
        bad("certificateFile", key, "no certificate"),
        bad("certificateFile", "0\u{82}\0\0", ".pfx"),
    ])
    .await?;
    assert!(estate.tenant.calls().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_configuration_works_however_it_was_saved_or_its_mistake_is_named() -> Result<()> {
    let desk = Workstation::new().await?;
    let estate = desk.estate()?;
    let (host, identity) = (&estate.registry.host, &estate.identity);
    let yaml = |entry: &str| {
        format!(
            "# Café\nidentities:\n  default: {identity}\nregistries:\n  - server: {host}\n    {entry}\n"
        )
    };
    let check = |bytes: Vec<u8>| {
        let file = desk.files.write("config.yaml", bytes).unwrap();
        desk.run(desk.check(&["--config", &file]))
    };

    for bytes in saved(&yaml("repositories: [shop/api]")) {
        let output = check(bytes).await?;
        assert_says(&output.text(), &["pull, metadata_read on shop/api."]);
    }

    let pasted = format!("clientSecret: {}", estate.application.add_secret());
    for (entry, words) in [
        ("repositories: [shop*]", ["wildcard", "such as shop/*"]),
        ("repository: [shop/api]", ["registries[0]", "unknown field"]),
        ("repositories:", ["registries[0].repositories", "is empty"]),
        ("identity:", ["registries[0].identity", "is empty"]),
        (&pasted, ["clientSecret", "unknown field"]),
    ] {
        let output = check(yaml(entry).into()).await?;
        assert_eq!(output.code, Some(2), "{output:?}");
        assert_says(&output.stderr, &words);
    }
    Ok(())
}
