//! Listening, and finding the service that a request is for.

use std::{convert::Infallible, net::IpAddr, path::Path, sync::Arc};

use anyhow::{Context, Result};
use axum::{
    body::Body,
    http::{HeaderValue, StatusCode, header::WWW_AUTHENTICATE},
    response::{IntoResponse, Response},
};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
};
use tokio_rustls::TlsAcceptor;

use super::{
    Azure, Cloud, Endpoint, LOOK_ALIKE_SUFFIX, acr, blobs, catalog, cloud::BLOB_HOST, distribution,
    entra, http::Request, issuer,
};
use crate::names::guid;

impl Azure {
    /// Serves every Azure host on port 443, with the certificate and key in these PEM files.
    pub async fn listen(&self, certificate: &Path, key: &Path) -> Result<()> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                vec![CertificateDer::from_pem_file(certificate)?],
                PrivateKeyDer::from_pem_file(key)?,
            )?;
        let tls = TlsAcceptor::from(Arc::new(config));
        let listener = TcpListener::bind((self.0.address, 443))
            .await
            .context("cannot listen on port 443: is another stand-in running in this lab?")?;
        let azure = self.clone();
        self.0.runtime.spawn(async move {
            loop {
                let Ok((stream, peer)) = listener.accept().await else {
                    continue;
                };
                let (azure, tls) = (azure.clone(), tls.clone());
                tokio::spawn(async move {
                    stream.set_nodelay(true).ok();
                    if let Ok(stream) = tls.accept(stream).await {
                        serve(stream, peer.ip(), |request| azure.route(request)).await;
                    }
                });
            }
        });
        Ok(())
    }

    pub(super) async fn route(&self, request: Request) -> Response {
        if let Some(cloud) = Cloud::with_login_host(&request.host) {
            let named = entra::tenant_in(&request).unwrap_or_default();
            let tenant = self
                .directory()
                .tenant(named)
                .map_or_else(|| named.to_owned(), |tenant| tenant.id.clone());
            let service = async { entra::answer(self, cloud, &request) };
            return self
                .attend(&tenant, Endpoint::SignIn, &request, service)
                .await;
        }
        let mut clouds = Cloud::ALL.into_iter();
        if let Some(cloud) = clouds.find(|cloud| cloud.management_host() == request.host) {
            return self.manage(cloud, &request).await;
        }
        if request.host == BLOB_HOST {
            return blobs::answer(self, &request);
        }
        let registry = self
            .directory()
            .registry(&request.host)
            .map(|registry| registry.host.clone());
        if let Some(registry) = registry {
            let endpoint = acr::endpoint(&request);
            let service = async {
                match endpoint {
                    Endpoint::Catalog => catalog::answer(self, &registry, &request),
                    Endpoint::Content => distribution::answer(self, &registry, &request).await,
                    _ => acr::answer(self, &registry, endpoint, &request),
                }
            };
            let mut response = self.attend(&registry, endpoint, &request, service).await;
            if let Ok(id) = HeaderValue::try_from(guid()) {
                response
                    .headers_mut()
                    .entry(acr::CORRELATION_HEADER)
                    .or_insert(id);
            }
            return response;
        }
        self.attend(&request.host, Endpoint::Other, &request, async {
            if request.host.ends_with(LOOK_ALIKE_SUFFIX) {
                let challenge = [(WWW_AUTHENTICATE, r#"Basic realm="look-alike""#)];
                return Ok((StatusCode::UNAUTHORIZED, challenge).into_response());
            }
            Ok(issuer::answer(self, &request))
        })
        .await
    }

    /// Records the call under `target`, and lets `service` answer unless a fault does.
    pub(super) async fn attend(
        &self,
        target: &str,
        endpoint: Endpoint,
        request: &Request,
        service: impl Future<Output = Result<Response>>,
    ) -> Response {
        let call = self.0.journal.begin(target, endpoint, request);
        let response = match self.0.faults.intercept(target, endpoint, request).await {
            Some(faulty) => faulty,
            None => service.await.unwrap_or_else(|error| {
                (
                    StatusCode::INTERNAL_SERVER_ERROR,
                    format!("the Azure stand-in failed: {error:#}"),
                )
                    .into_response()
            }),
        };
        call.finish(response.status().as_u16());
        response
    }
}

/// Answers the requests on one connection.
pub(super) async fn serve<F: Future<Output = Response>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: IpAddr,
    answer: impl Fn(Request) -> F,
) {
    let answer = &answer;
    let service = service_fn(
        |request: hyper::Request<hyper::body::Incoming>| async move {
            Ok::<_, Infallible>(match Request::read(request.map(Body::new), peer).await {
                Ok(request) => answer(request).await,
                Err(_) => StatusCode::BAD_REQUEST.into_response(),
            })
        },
    );
    // A client that hangs up is no fault of the stand-in.
    http1::Builder::new()
        .serve_connection(TokioIo::new(stream), service)
        .await
        .ok();
}
