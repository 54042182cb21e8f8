//! Somebody else's webhook, which stamps every account that is updated in one namespace.

use std::{fs, sync::Arc};

use anyhow::{Result, ensure};
use axum::{Router, body::Bytes, routing::post};
use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use lab::{Lab, Namespace, eventually};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

/// The key of a label and an annotation whose value is new on each request.
pub const STAMP: &str = "example.com/stamp";

/// Serves until the test ends. The registration goes with the namespace.
pub async fn start(lab: &Lab, namespace: &Namespace) -> Result<()> {
    let url = serve(lab).await?;
    let owner = lab::kubectl(&["get", "namespace", &namespace.name, "--output=json"])
        .json()
        .await?;
    namespace
        .apply(&json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "MutatingWebhookConfiguration",
            "metadata": {"name": namespace.name, "ownerReferences": [
                {"apiVersion": "v1", "kind": "Namespace", "name": namespace.name, "uid": owner["metadata"]["uid"]},
            ]},
            "webhooks": [{
                "name": "stamp.example.com",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(lab.ca()?)},
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}},
                "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["serviceaccounts"], "operations": ["UPDATE"]}],
            }],
        }))
        .await?;

    let probe = format!(
        "/api/v1/namespaces/{}/serviceaccounts/default?dryRun=All",
        namespace.name
    );
    eventually("the labeller is called", || async {
        let account = lab.request("PATCH", &probe, &json!({})).await?.body;
        ensure!(is_stamped(&account), "{account}");
        Ok(())
    })
    .await
}

pub fn is_stamped(account: &Value) -> bool {
    account["metadata"]["labels"][STAMP].is_string()
}

async fn serve(lab: &Lab) -> Result<String> {
    let pem = |name| fs::read(lab.directory.join("pki").join(name));
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(
            vec![CertificateDer::from_pem_slice(&pem("lab.crt")?)?],
            PrivateKeyDer::from_pem_slice(&pem("lab.key")?)?,
        )?;
    let tls = TlsAcceptor::from(Arc::new(config));
    let listener = TcpListener::bind((lab.ip, 0)).await?;
    let url = format!("https://{}/", listener.local_addr()?);
    let router = Router::new().route(
        "/",
        post(|review: Bytes| async move {
            (
                [("content-type", "application/json")],
                stamp(&review).to_string(),
            )
        }),
    );
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (tls, service) = (tls.clone(), TowerToHyperService::new(router.clone()));
            tokio::spawn(async move {
                let stream = TokioIo::new(tls.accept(stream).await.ok()?);
                http1::Builder::new()
                    .serve_connection(stream, service)
                    .await
                    .ok()
            });
        }
    });
    Ok(url)
}

fn stamp(review: &[u8]) -> Value {
    let request = &serde_json::from_slice::<Value>(review).unwrap()["request"];
    let patch = ["labels", "annotations"].map(|field| {
        let mut stamped = request["object"]["metadata"][field].clone();
        stamped[STAMP] = request["uid"].clone();
        json!({"op": "add", "path": format!("/metadata/{field}"), "value": stamped})
    });
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": {
        "uid": request["uid"],
        "allowed": true,
        "patchType": "JSONPatch",
        "patch": BASE64_STANDARD.encode(json!(patch).to_string()),
    }})
}
