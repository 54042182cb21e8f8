//! Reviews sent straight to a replica, including those that no API server would send.

use std::sync::Arc;

use anyhow::{Result, ensure};
use lab::{
    Lab, Replica, account, eventually, idle_pod, patch_in, pull_secrets, references, review,
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

const LIMIT: usize = 32 << 20;

fn adds_the_list() -> Value {
    json!([{"op": "add", "path": "/spec/imagePullSecrets", "value": [{"name": "acr-pull"}]}])
}

#[tokio::test]
async fn the_answer_is_one_add_whatever_else_the_pod_holds_and_a_second_pass_is_none() -> Result<()>
{
    let lab = Lab::join().await?;
    let setup = lab.shared().await?;
    let (namespace, replica) = (
        setup.served_namespace().await?,
        setup.pullkey.leader().await?,
    );
    let mut pod = idle_pod(&setup.image);
    pod["spec"]["fromALaterKubernetes"] = json!({"imagePullSecrets": [[], 7]});
    pod["spec"]["volumes"] = json!([{"image": {"reference": "volumes.azurecr.io/model:1"}}]);
    let mut request = review("CREATE", &namespace.name, &pod);
    request["request"]["alsoNew"] = true.into();

    let answer = replica.review(&request).await?;
    assert_eq!(patch_in(&answer)?, adds_the_list());
    assert_eq!(answer["response"]["uid"], request["request"]["uid"]);
    let warnings = answer["response"]["warnings"].to_string();
    assert!(warnings.contains("volumes.azurecr.io"), "{answer}");

    request["request"]["object"]["spec"]["imagePullSecrets"] = references(&["acr-pull"]);
    assert_eq!(patch_in(&replica.review(&request).await?)?, Value::Null);
    Ok(())
}

#[tokio::test]
async fn a_review_that_is_odd_but_has_a_uid_is_allowed_with_no_patch() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.shared().await?;
    let (namespace, replica) = (
        setup.served_namespace().await?,
        setup.pullkey.leader().await?,
    );
    let mut pod = idle_pod(&setup.image);
    pod["spec"]["imagePullSecrets"] = references(&["own"]);
    pod["spec"]["serviceAccountName"] = "default".into();
    let good = review("CREATE", &namespace.name, &pod);
    assert_ne!(patch_in(&replica.review(&good).await?)?, Value::Null);

    for (path, value) in [
        ("/apiVersion", json!("admission.k8s.io/v2")),
        ("/kind", json!("TokenReview")),
        ("/request/operation", json!("UPDATE")),
        ("/request/operation", json!("DELETE")),
        ("/request/kind", Value::Null),
        ("/request/kind/kind", json!("ConfigMap")),
        ("/request/kind/group", json!("example.test")),
        ("/request/kind/version", json!("v2")),
        ("/request/namespace", Value::Null),
        ("/request/namespace", json!("not/a name")),
        ("/request/object", Value::Null),
        ("/request/object", json!([])),
        ("/request/object/spec", Value::Null),
        ("/request/object/spec", json!([])),
        ("/request/object/spec/imagePullSecrets", json!("own")),
        ("/request/object/spec/imagePullSecrets", json!({})),
        ("/request/object/spec/serviceAccountName", json!("a/b")),
    ] {
        let mut odd = good.clone();
        *odd.pointer_mut(path).unwrap() = value.clone();
        let answer = replica.review(&odd).await?;
        assert_eq!(patch_in(&answer)?, Value::Null, "{path} = {value}");
        assert_eq!(answer["response"]["uid"], good["request"]["uid"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_body_with_no_uid_gets_400_and_the_server_goes_on() -> Result<()> {
    let lab = Lab::join().await?;
    let replica = lab.shared().await?.pullkey.leader().await?;
    let nested = "[".repeat(100_000);

    for body in [
        &b""[..],
        b"\xff\xfe",
        b"null",
        br#"{"request": {}}"#,
        br#"{"request": {"uid": 7}}"#,
        br#"{"request": {"uid": "cut short"#,
        nested.as_bytes(),
    ] {
        let reply = replica.mutate()?.body(body.to_vec()).send().await?;
        assert_eq!(reply.status(), 400);
        assert!(reply.text().await?.contains("request.uid"));
    }
    assert_eq!(replica.admin("/readyz").await?.status(), 200);
    Ok(())
}

#[tokio::test]
async fn the_opt_in_is_taken_from_the_cluster_and_not_from_the_review() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.shared().await?;
    let (plain, replica) = (lab.namespace().await?, setup.pullkey.leader().await?);

    for mut object in [idle_pod(&setup.image), account("any", &[])] {
        object["metadata"]["labels"] = setup.pullkey.opt_in_labels();
        for namespace in [&plain.name, "never-created"] {
            let answer = replica
                .review(&review("CREATE", namespace, &object))
                .await?;
            assert_eq!(patch_in(&answer)?, Value::Null, "{answer}");
        }
    }
    plain
        .secret_stays_away("acr-pull", setup.controller_has_looked())
        .await
}

#[tokio::test]
async fn a_legal_pod_that_escaping_makes_six_times_larger_is_patched() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.shared().await?;
    let namespace = setup.served_namespace().await?;
    let mut pod = idle_pod(&setup.image);
    pod["spec"]["imagePullSecrets"] = references(&["own"]);
    pod["spec"]["containers"][0]["args"] = json!(["<".repeat(1 << 20)]);

    eventually("the large pod is patched", || async {
        let list = pull_secrets(&namespace.try_pod(&pod).await?.body);
        ensure!(list == ["own", "acr-pull"], "it lists {list:?}");
        Ok(())
    })
    .await
}

/// The status line that answers a request whose body is announced but never sent.
async fn status_for_length(replica: &Replica, length: usize) -> Result<String> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&replica.ca_bundle).flatten());
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let config = rustls::ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let socket = TcpStream::connect(replica.address("webhook")?).await?;
    let mut stream = tokio_rustls::TlsConnector::from(Arc::new(config))
        .connect(replica.server_name.clone().try_into()?, socket)
        .await?;
    let head =
        format!("POST /mutate HTTP/1.1\r\nhost: pullkey\r\ncontent-length: {length}\r\n\r\n");
    stream.write_all(head.as_bytes()).await?;
    let mut status = String::new();
    BufReader::new(stream).read_line(&mut status).await?;
    Ok(status)
}

#[tokio::test]
async fn a_review_of_32_mib_is_served_and_a_larger_one_is_refused_unread() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.shared().await?;
    let (namespace, replica) = (
        setup.served_namespace().await?,
        setup.pullkey.leader().await?,
    );
    let mut pod = idle_pod(&setup.image);
    pod["spec"]["containers"][0]["args"] = json!(["@"]);
    let small = review("CREATE", &namespace.name, &pod).to_string();
    let large = small.replace('@', &"x".repeat(LIMIT + 1 - small.len()));
    assert_eq!(large.len(), LIMIT);

    // A busy machine can miss the deadline for the body.
    let answer = eventually("the review is answered", || async {
        let reply = replica.mutate()?.body(large.clone()).send().await?;
        Ok(reply.error_for_status()?.json().await?)
    });
    assert_eq!(patch_in(&answer.await?)?, adds_the_list());

    let status = status_for_length(&replica, LIMIT + 1).await?;
    assert!(status.starts_with("HTTP/1.1 413"), "{status}");
    Ok(())
}
