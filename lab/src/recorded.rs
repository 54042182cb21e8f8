//! What Azure has really answered, as `lab/recorded.yaml` has it, and a server that answers so again.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result};
use axum::{body::Body, http::Response};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64URL};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use serde::Deserialize;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

#[derive(Debug, Deserialize)]
pub struct Recorded {
    pub status: u16,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    #[serde(default)]
    pub body: Value,
    /// Those of the `TOKEN` in the body, with times in seconds from the reply.
    #[serde(default)]
    pub claims: Value,
}

impl Recorded {
    pub fn named(name: &str) -> Result<Self> {
        let mut all: BTreeMap<String, Self> =
            serde_saphyr::from_str(include_str!("../recorded.yaml"))?;
        all.remove(name)
            .with_context(|| format!("no reply is called {name}"))
    }

    fn reply(mut self) -> Result<Response<Body>> {
        let now = jiff::Timestamp::now().as_second();
        for claim in ["nbf", "iat", "exp"] {
            if let Some(offset) = self.claims[claim].as_i64() {
                self.claims[claim] = (now + offset).into();
            }
        }
        let token = format!("e30.{}.c2ln", BASE64URL.encode(self.claims.to_string()));
        let body = match self.body {
            Value::Null => String::new(),
            json => format!("{json}\n").replace("TOKEN", &token),
        };
        let head = Response::builder().status(self.status);
        let head = self
            .headers
            .iter()
            .fold(head, |head, (name, value)| head.header(name, value));
        Ok(head.body(body.into())?)
    }
}

/// Gives these replies in order, over HTTPS on loopback, whatever is asked.
pub struct Playback {
    pub host: String,
    pub certificate: CertificateDer<'static>,
    _server: AbortOnDropHandle<Result<()>>,
}

impl Playback {
    pub async fn of(names: &[&str]) -> Result<Self> {
        let replies = names
            .iter()
            .rev()
            .map(|name| Recorded::named(name)?.reply());
        let replies = Mutex::new(replies.collect::<Result<Vec<_>>>()?);
        let pair = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
        let certificate = pair.cert.der().clone();
        let config = rustls::ServerConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate.clone()], pair.signing_key.into())?;
        let (tls, listener) = (
            TlsAcceptor::from(Arc::new(config)),
            TcpListener::bind("127.0.0.1:0").await?,
        );
        let host = listener.local_addr()?.to_string();
        let server = tokio::spawn(async move {
            loop {
                let stream = TokioIo::new(tls.accept(listener.accept().await?.0).await?);
                let next =
                    service_fn(|_| async { replies.lock().pop().context("no reply is left") });
                http1::Builder::new()
                    .serve_connection(stream, next)
                    .await
                    .ok();
            }
        });
        Ok(Self {
            host,
            certificate,
            _server: AbortOnDropHandle::new(server),
        })
    }
}
