//! Wires the parts of `pullkey serve` together, and takes them from start-up to shutdown.

pub mod broker;
pub mod cache;
pub mod controller;
pub mod events;
mod http;
mod self_test;
pub mod telemetry;
pub mod tls;
pub mod webhook;
pub mod writer;

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    str::FromStr,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, anyhow};
use kube::Client;
use rustls::pki_types::CertificateDer;
use socket2::{Domain, Socket, Type};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::watch,
    time::{sleep, timeout},
};
use tracing::info;

use self::{
    broker::Broker,
    cache::{Cluster, Replica},
    controller::lease,
    http::{Server, Shutdown},
    telemetry::{Metrics, admin},
};
use crate::{azure::Http, config::Settings};

/// The API server holds one connection for each request in flight.
const WEBHOOK_CONNECTIONS: usize = 1024;
const ADMIN_CONNECTIONS: usize = 256;
const BACKLOG: i32 = 4096;
/// Longer than a watch lasts. It ends a list whose API server has vanished, which kube would not.
const SILENCE: Duration = Duration::from_secs(320);
const FINISH_REQUESTS: Duration = Duration::from_secs(10);

pub struct Service {
    pub settings: Settings,
    pub kube: kube::Config,
    pub replica: Replica,
    pub listen: Listen,
    pub admin_listen: Listen,
    pub tls: tls::Source,
    pub extra_roots: Vec<CertificateDer<'static>>,
    pub drain: Duration,
}

impl Service {
    /// Serves until SIGTERM or SIGINT. Only start-up can fail.
    pub async fn run(self) -> anyhow::Result<()> {
        let (mut terminate, mut interrupt) = (
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        );
        let (client, lease_client) = clients(self.kube, &self.extra_roots)?;
        let settings = Arc::new(self.settings);
        let metrics = Arc::new(Metrics::new()?);
        // A call that hangs must leave time for more before the next renewal.
        let deadline =
            (settings.renew_every / 3).clamp(Duration::from_secs(5), Duration::from_secs(15));
        let http = Http::new(&self.extra_roots, deadline).context("cannot load the trusted CAs")?;
        let broker = Broker::start(
            &settings,
            http,
            metrics.clone(),
            crate::k8s::accounts::account_tokens(client.clone()),
        )?;
        let tls = tls::start(self.tls, &client, &self.replica, metrics.clone())
            .map_err(|why| anyhow!(why))?;
        let cluster = Cluster::start(client, self.replica, settings, broker, metrics.clone());

        let listener = self
            .listen
            .bind()
            .context("cannot listen on the --listen address")?;
        let admin_listener = self
            .admin_listen
            .bind()
            .context("cannot listen on the --admin-listen address")?;
        let (listen, admin_listen) = (listener.local_addr()?, admin_listener.local_addr()?);
        info!(version = env!("CARGO_PKG_VERSION"), %listen, %admin_listen, "pullkey is starting");

        let shutdown = Shutdown::default();
        let (waiting_for, readiness) = watch::channel(Some("the caches are filling"));
        let census = {
            let cluster = cluster.clone();
            move || cluster.census()
        };
        let admin = Server {
            router: admin::router(metrics.clone(), readiness, census),
            tls: None,
            max_connections: ADMIN_CONNECTIONS,
            shutdown: Shutdown::default(),
        };
        let webhook = Server {
            router: webhook::router(cluster.clone(), metrics),
            tls: Some(tls.acceptor),
            max_connections: WEBHOOK_CONNECTIONS,
            shutdown: shutdown.clone(),
        };
        tokio::spawn(admin.run(admin_listener));
        let webhook = tokio::spawn(webhook.run(listener));

        let work = async {
            let start = async {
                cluster.synced().await;
                waiting_for.send_replace(Some(
                    "the API server does not trust a certificate of ours yet",
                ));
                tls.trusted.wait().await;
                waiting_for.send_replace(None);
                info!("pullkey is ready");
            };
            // The controller works through the webhook, so it starts only when that can be reached.
            if shutdown.draining.run_until_cancelled(start).await.is_some() {
                tokio::spawn(
                    shutdown
                        .draining
                        .clone()
                        .run_until_cancelled_owned(self_test::run(cluster.clone())),
                );
                lease::campaign(cluster.clone(), lease_client, shutdown.draining.clone()).await;
            }
        };
        let stop = async {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            info!("pullkey is draining");
            shutdown.draining.cancel();
            waiting_for.send_replace(Some("shutting down"));
            // Requests keep arriving until the Service's endpoints have caught up everywhere.
            tokio::select! { () = sleep(self.drain) => {}, _ = interrupt.recv() => {} }
            shutdown.stopping.cancel();
            timeout(FINISH_REQUESTS, webhook).await.ok();
        };
        tokio::join!(work, stop);
        Ok(())
    }
}

/// A client for everything, and one with a read timeout for the Lease.
fn clients(
    mut config: kube::Config,
    extra_roots: &[CertificateDer],
) -> anyhow::Result<(Client, Client)> {
    // Retries belong to the callers, which know their deadlines.
    config.default_retry = false;
    config.read_timeout = Some(SILENCE);
    if !extra_roots.is_empty() {
        // A kubeconfig that names no CA relies on the system's.
        let roots = config.root_cert.get_or_insert_with(|| {
            let system = rustls_native_certs::load_native_certs().certs;
            system.iter().map(|root| root.to_vec()).collect()
        });
        roots.extend(extra_roots.iter().map(|root| root.to_vec()));
        // While this is set, kube trusts that file alone.
        config.root_cert_file = None;
    }
    let mut impatient = config.clone();
    impatient.read_timeout = Some(lease::DEADLINE);
    let client = |config: kube::Config| {
        Client::try_from(config).context("cannot set up the Kubernetes client")
    };
    Ok((client(config)?, client(impatient)?))
}

/// `ADDRESS:PORT`, or `:PORT` for every address of both families.
#[derive(Clone, Copy, Debug)]
pub enum Listen {
    Address(SocketAddr),
    Everywhere(u16),
}

impl FromStr for Listen {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let everywhere = || text.strip_prefix(':')?.parse().ok().map(Self::Everywhere);
        let address = text.parse().ok().map(Self::Address);
        address.or_else(everywhere).ok_or(
            "write an address and a port, such as 127.0.0.1:9443, or :9443 for every address",
        )
    }
}

impl Listen {
    fn bind(self) -> io::Result<TcpListener> {
        let bind = |address: SocketAddr| {
            let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
            if address.is_ipv6() {
                socket.set_only_v6(false)?;
            }
            socket.set_reuse_address(true)?;
            socket.set_nonblocking(true)?;
            socket.bind(&address.into())?;
            socket.listen(BACKLOG)?;
            TcpListener::from_std(socket.into())
        };
        match self {
            Self::Address(address) => bind(address),
            Self::Everywhere(port) => bind((Ipv6Addr::UNSPECIFIED, port).into())
                .or_else(|_| bind((Ipv4Addr::UNSPECIFIED, port).into())),
        }
    }
}
