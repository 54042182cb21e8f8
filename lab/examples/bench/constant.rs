//! pullkey's own server, with a handler that reads the body and returns a constant.

use std::{env, net::SocketAddr, path::Path, sync::Arc};

use anyhow::Result;
use axum::{
    Router, body::Bytes, extract::DefaultBodyLimit, http::header::CONTENT_TYPE, routing::post,
};
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::{net::TcpListener, runtime::Builder};

use crate::server::{Server, Shutdown};

/// A name that the lab's certificate bears.
pub const HOST: &str = "localhost";
const HEAD: &str =
    r#"{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":""#;
const TAIL: &str = r#"","allowed":true,"patchType":"JSONPatch","patch":"W3sib3AiOiJhZGQiLCJwYXRoIjoiL3NwZWMvaW1hZ2VQdWxsU2VjcmV0cy8tIiwidmFsdWUiOnsibmFtZSI6ImFjci1wdWxsIn19XQ=="}}"#;

/// The API server wants it echoed, and puts it at the start, so there is nothing to parse.
fn uid(review: &[u8]) -> &[u8] {
    const KEY: &[u8] = br#""uid":""#;
    let key = review
        .windows(KEY.len())
        .take(100)
        .position(|window| window == KEY);
    key.and_then(|key| review.get(key + KEY.len()..)?.get(..36))
        .unwrap_or_default()
}

/// With as many workers as pullkey has.
pub fn run(address: SocketAddr) -> Result<()> {
    let runtime = Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()?;
    runtime.block_on(serve(address))
}

async fn serve(address: SocketAddr) -> Result<()> {
    let pki = Path::new(&env::var("LAB_DIR")?).join("pki");
    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(
            vec![CertificateDer::from_pem_file(pki.join("lab.crt"))?],
            PrivateKeyDer::from_pem_file(pki.join("lab.key"))?,
        )?;
    let handler = async |body: Bytes| {
        (
            [(CONTENT_TYPE, "application/json")],
            [HEAD.as_bytes(), uid(&body), TAIL.as_bytes()].concat(),
        )
    };
    let server = Server {
        router: Router::new()
            .route("/mutate", post(handler))
            .layer(DefaultBodyLimit::disable())
            .with_state(()),
        tls: Some(Arc::new(config).into()),
        max_connections: 1024,
        on_shed: Arc::new(|| ()),
        shutdown: Shutdown::default(),
    };
    server.run(TcpListener::bind(address).await?).await;
    Ok(())
}
