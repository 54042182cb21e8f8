//! A client for the API server, assembled from kube's layers over a connector of our own.
//!
//! kube's ready-made client takes no connector, and as of kube 5.3 its own:
//!
//! - has no TCP keepalive, so a silent watch would not notice a connection that was dropped;
//! - trusts only the cluster's CA file while it reloads that file, and so not `extraCaBundle`;
//! - refuses an X.509 v1 client certificate, which `openssl x509 -req` makes and kubectl takes;
//! - does not give a SOCKS5 proxy the user name and password in its URL.
//!
//! Sign-in, retries, impersonation and the checking of certificates are kube's.

use std::{io::ErrorKind, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use hyper::{
    Uri,
    rt::{Read, Write},
};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::{
        legacy::{
            connect::{
                Connection, HttpConnector,
                proxy::{SocksV5, Tunnel},
            },
            {self},
        },
        proxy::matcher::Matcher,
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{AuthError, ConfigExt, retry::RetryPolicy},
};
use rustls::{
    ClientConfig,
    crypto::aws_lc_rs,
    pki_types::{PrivateKeyDer, ServerName, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use secrecy::ExposeSecret;
use tower::{BoxError, Service, ServiceBuilder, ServiceExt, retry::RetryLayer, service_fn};

use super::{
    api,
    certificate::{Certificate, certificates, read_certificates},
    kubeconfig,
};

/// A watch is silent for minutes, and a load balancer drops such a connection without a word.
const KEEPALIVE: Duration = Duration::from_secs(15);
const KEEPALIVE_PROBES: u32 = 3;

pub fn client(config: Config, extra_roots: &[Certificate]) -> Result<Client> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE));
    tcp.set_keepalive_retries(Some(KEEPALIVE_PROBES));

    let proxy = config.proxy_url.as_ref().and_then(|proxy| {
        Matcher::builder()
            .all(proxy.to_string())
            .build()
            .intercept(&config.cluster_url)
    });
    let tls = Tls::new(config, extra_roots).context("cannot set up TLS for the API server")?;
    let Some(proxy) = proxy else {
        return client_over(tcp, tls);
    };
    if proxy.uri().scheme_str() == Some("socks5h") {
        let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.into(), password.into());
        }
        return client_over(socks, tls);
    }
    let to_proxy = HttpsConnectorBuilder::new()
        .with_tls_config(tls.current()?)
        .https_or_http()
        .enable_http1();
    let mut tunnel = Tunnel::new(proxy.uri().clone(), to_proxy.wrap_connector(tcp));
    if let Some(login) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(login.clone());
    }
    client_over(tunnel, tls)
}

/// `transport` reaches the API server, directly or through a proxy. TLS and HTTP go on top of it.
fn client_over<T>(transport: T, tls: Tls) -> Result<Client>
where
    T: Service<Uri, Future: Send, Error: Into<BoxError>> + Clone + Send + Sync + 'static,
    T::Response: Connection + Read + Write + Send + Unpin,
{
    let (config, tls) = (tls.config.clone(), Arc::new(tls));
    let mut connector = TimeoutConnector::new(service_fn(move |uri| {
        let (transport, tls) = (transport.clone(), tls.clone());
        Box::pin(async move {
            let mut https = HttpsConnectorBuilder::new()
                .with_tls_config(tls.current()?)
                .https_or_http();
            if let Some(name) = tls.config.tls_server_name.clone() {
                https = https.with_server_name_resolver(FixedServerNameResolver::new(
                    ServerName::try_from(name)?,
                ));
            }
            https
                .enable_http1()
                .wrap_connector(transport)
                .oneshot(uri)
                .await
        })
    }));
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_read_timeout(config.read_timeout);
    connector.set_write_timeout(config.write_timeout);
    let http = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(
            config
                .default_retry
                .then(|| RetryLayer::new(RetryPolicy::server_retry())),
        )
        .option_layer(
            config
                .auth_layer()
                .map_err(|error| sign_in_failure(&config, error))?,
        )
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}

fn sign_in_failure(config: &Config, error: kube::Error) -> anyhow::Error {
    let plugin = config
        .auth_info
        .exec
        .as_ref()
        .and_then(|exec| exec.command.as_ref());
    match (error, plugin) {
        (kube::Error::Auth(AuthError::AuthExecStart(error)), Some(plugin))
            if error.kind() == ErrorKind::NotFound =>
        {
            anyhow!("the kubeconfig signs in with {plugin}, which is not installed or not on PATH")
        }
        (error, _) => anyhow!(
            "cannot sign in to the cluster: {}",
            api::redact(&api::cause(&error))
        ),
    }
}

struct Tls {
    config: Config,
    extra_roots: Vec<Certificate>,
    at_start: ClientConfig,
}

impl Tls {
    fn new(mut config: Config, extra_roots: &[Certificate]) -> Result<Self> {
        let identity = take_client_certificate(&mut config)?;
        if config.root_cert.is_none() && !extra_roots.is_empty() {
            // A kubeconfig that names no CA relies on the system's.
            let system = rustls_native_certs::load_native_certs().certs;
            config.root_cert = Some(system.iter().map(|root| root.to_vec()).collect());
        }
        let mut at_start = tls_with_extra_roots(config.clone(), extra_roots)?;
        if let Some(identity) = identity {
            at_start.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
        }
        Ok(Self {
            config,
            extra_roots: extra_roots.into(),
            at_start,
        })
    }

    /// In a pod the cluster's CA is a file that rotates, so it is read for each connection.
    fn current(&self) -> Result<ClientConfig> {
        let Some(file) = &self.config.root_cert_file else {
            return Ok(self.at_start.clone());
        };
        let roots = read_certificates(file).map_err(|why| anyhow!(why))?;
        let mut config = self.config.clone();
        config.root_cert = Some(roots.iter().map(|root| root.to_vec()).collect());
        tls_with_extra_roots(config, &self.extra_roots)
    }
}

fn tls_with_extra_roots(mut config: Config, more: &[Certificate]) -> Result<ClientConfig> {
    // While this is set, kube trusts that file alone.
    config.root_cert_file = None;
    if let Some(roots) = &mut config.root_cert {
        roots.extend(more.iter().map(|root| root.to_vec()));
    }
    Ok(config.rustls_client_config()?)
}

/// Takes the certificate out of `config`, because kube would have rustls parse it, which fails on X.509 v1.
fn take_client_certificate(config: &mut Config) -> Result<Option<CertifiedKey>> {
    let user = &mut config.auth_info;
    let chain = kubeconfig::pem(
        user.client_certificate_data.take().as_deref(),
        user.client_certificate.take().as_deref(),
    )?;
    let key = user.client_key_data.take();
    let key = kubeconfig::pem(
        key.as_ref().map(ExposeSecret::expose_secret),
        user.client_key.take().as_deref(),
    )?;
    let Some(chain) = chain else { return Ok(None) };
    let chain = certificates(&chain).map_err(|why| anyhow!("the client certificate {why}"))?;
    let key = key.and_then(|pem| PrivateKeyDer::from_pem_slice(&pem).ok());
    let key = key.context("the client certificate has no whole, unencrypted PEM key")?;
    Ok(Some(CertifiedKey::new(
        chain,
        aws_lc_rs::sign::any_supported_type(&key)?,
    )))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use jiff::Timestamp;
    use rustls::ServerConfig;
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };
    use tokio_rustls::TlsAcceptor;

    use super::*;
    use crate::k8s::certificate::{Issued, Pair, issue};

    fn issued() -> Issued {
        issue("localhost", Timestamp::now(), Duration::from_hours(1)).unwrap()
    }

    /// Answers each request with `{}`, and keeps the connection open.
    async fn server(issued: &Issued) -> Config {
        aws_lc_rs::default_provider().install_default().ok();
        let pair = Pair::parse(
            issued.certificate.as_bytes(),
            issued.key.expose_secret().as_bytes(),
            None,
            Timestamp::now(),
        );
        let key = Arc::new(SingleCertAndKey::from(pair.unwrap().key));
        let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions();
        let tls = TlsAcceptor::from(Arc::new(
            builder
                .unwrap()
                .with_no_client_auth()
                .with_cert_resolver(key),
        ));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut config = Config::new(
            format!("https://{}", listener.local_addr().unwrap())
                .parse()
                .unwrap(),
        );
        config.tls_server_name = Some("localhost".into());
        tokio::spawn(async move {
            loop {
                let Ok(mut stream) = tls.accept(listener.accept().await.unwrap().0).await else {
                    continue;
                };
                while stream
                    .read(&mut [0; 4096])
                    .await
                    .is_ok_and(|length| length > 0)
                {
                    stream
                        .write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}")
                        .await
                        .unwrap();
                }
            }
        });
        config
    }

    fn roots(pem: &str) -> Vec<Vec<u8>> {
        certificates(pem.as_bytes())
            .unwrap()
            .iter()
            .map(|root| root.to_vec())
            .collect()
    }

    async fn ask(client: &Client) -> Result<String, String> {
        let request = hyper::Request::get("/").body(Vec::new()).unwrap();
        api::call(client.request_text(request))
            .await
            .map_err(|error| error.to_string())
    }

    #[tokio::test]
    async fn a_rotated_cluster_ca_is_trusted_beside_an_extra_one() {
        let (old, new, extra) = (issued(), issued(), issued());
        let (mut config, file) = (server(&new).await, tempfile::NamedTempFile::new().unwrap());
        fs::write(&file, &old.authority).unwrap();
        (config.root_cert, config.root_cert_file) =
            (Some(roots(&old.authority)), Some(file.path().into()));
        let client = client(config, &certificates(extra.authority.as_bytes()).unwrap()).unwrap();
        assert!(ask(&client).await.is_err());
        fs::write(&file, &new.authority).unwrap();
        assert_eq!(ask(&client).await.unwrap(), "{}");
    }

    #[tokio::test]
    async fn a_pinned_server_certificate_is_named_with_a_way_round() {
        let issued = issued();
        let mut config = server(&issued).await;
        config.root_cert = Some(roots(&issued.certificate));
        let error = ask(&client(config, &[]).unwrap()).await.unwrap_err();
        assert!(error.contains("kubectl proxy"), "{error}");
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn an_idle_connection_is_kept_alive() {
        let issued = issued();
        let mut config = server(&issued).await;
        config.root_cert = Some(roots(&issued.authority));
        let peer = format!("0100007F:{:04X}", config.cluster_url.port_u16().unwrap());
        let client = client(config, &[]).unwrap();
        ask(&client).await.unwrap();
        let sockets = fs::read_to_string("/proc/net/tcp").unwrap();
        let mut rows = sockets
            .lines()
            .map(|line| line.split_whitespace().collect::<Vec<_>>());
        // The kernel's timer number 2 is the keepalive.
        assert!(
            rows.any(|row| row[2] == peer && row[5].starts_with("02:")),
            "{sockets}"
        );
    }
}
