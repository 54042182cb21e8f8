//! Somebody else's admission webhook, served by the test.

use std::{fs, sync::Arc};

use anyhow::Result;
use axum::{Router, body::Bytes, routing::post};
use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use lab::{Lab, Namespace};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

pub struct OtherWebhook<'a> {
    /// `Mutating` or `Validating`.
    pub kind: &'a str,
    pub namespace_labels: Value,
    pub operations: &'a [&'a str],
    /// A core resource.
    pub resource: &'a str,
}

impl OtherWebhook<'_> {
    /// Allows every request, with the fields that `respond` makes of it. Serves until the test
    /// ends. The registration goes with `owner`, and takes a moment to come into force.
    pub async fn start<F: Future<Output = Value> + Send>(
        self,
        lab: &Lab,
        owner: &Namespace,
        respond: impl Fn(Value) -> F + Clone + Send + Sync + 'static,
    ) -> Result<()> {
        let answer = move |review: Bytes| async move {
            let request = serde_json::from_slice::<Value>(&review).unwrap()["request"].take();
            let mut response = respond(request.clone()).await;
            response["uid"] = request["uid"].clone();
            response["allowed"] = true.into();
            let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
            ([("content-type", "application/json")], review.to_string())
        };
        let url = serve(lab, Router::new().route("/", post(answer))).await?;
        let live = lab::kubectl(&["get", "namespace", &owner.name, "--output=json"])
            .json()
            .await?;
        let registration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": format!("{}WebhookConfiguration", self.kind),
            "metadata": {"name": owner.name, "ownerReferences": [
                {"apiVersion": "v1", "kind": "Namespace", "name": owner.name, "uid": live["metadata"]["uid"]},
            ]},
            "webhooks": [{
                "name": "other.example.com",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "timeoutSeconds": 30,
                "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(lab.ca()?)},
                "namespaceSelector": {"matchLabels": self.namespace_labels},
                "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": [self.resource], "operations": self.operations}],
            }],
        });
        owner.apply(&registration).await?;
        Ok(())
    }
}

async fn serve(lab: &Lab, router: Router) -> Result<String> {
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
