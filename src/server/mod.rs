//! `pullkey serve`: wires the parts together, and owns every task that lasts.

mod cache;
pub mod context;
mod controller;
mod election;
mod events;
mod parts;
mod secrets;
mod signals;
#[cfg(test)]
pub mod simulation;
mod supervisor;
pub mod telemetry;
pub mod tls;
mod tokens;
pub mod webhook;

use std::time::Duration;

use anyhow::anyhow;
use futures::future::pending;
use kube::Client;
use rustls::pki_types::CertificateDer;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use self::{
    context::{Context, Replica},
    events::Events,
    parts::Parts,
    supervisor::Supervisor,
    telemetry::admin,
    webhook::{
        address::Listen,
        listener::{Server, Shutdown},
    },
};
use crate::{
    azure::http::{DEADLINE, Http},
    config::Settings,
    k8s::{connect, watch::SILENCE},
    rules::{access::policy, digest::Digest},
};

/// The API server holds one connection for each request in flight.
const WEBHOOK_CONNECTIONS: usize = 1024;
const ADMIN_CONNECTIONS: usize = 256;
const FINISH_REQUESTS: Duration = Duration::from_secs(10);

pub struct Service {
    pub settings: Settings,
    /// Of the text that `settings` came from.
    pub configuration: Digest,
    pub kube: kube::Config,
    pub replica: Replica,
    pub listen: Listen,
    pub admin_listen: Listen,
    pub tls: tls::CertificateSource,
    pub extra_roots: Vec<CertificateDer<'static>>,
    pub drain: Duration,
}

impl Service {
    /// Serves until SIGTERM or SIGINT. Only start-up can fail.
    pub async fn run(self) -> anyhow::Result<()> {
        let (mut terminate, mut interrupt) = signals::listen()?;
        warn_of_dead_entries(&self.settings);
        let client = client(self.kube, &self.extra_roots)?;
        // A call that hangs must leave time for more before the next renewal.
        let deadline = (self.settings.renew_every / 3).clamp(Duration::from_secs(5), DEADLINE);
        let http = Http::new(&self.extra_roots, deadline)?;
        let (events, queued) = Events::new();
        let publishing = events::publish(client.clone(), self.replica.pod.clone(), queued);
        let context = Context::new(self.settings, self.replica, client, events)?;
        let (tls, rotating) = tls::new(self.tls, &context).map_err(|why| anyhow!(why))?;
        let (parts, lasting) = Parts::new(&context, &http, self.configuration, tls.trusted);

        let listener = self.listen.bind("--listen")?;
        let admin_listener = self.admin_listen.bind("--admin-listen")?;
        let (listen, admin_listen) = (listener.local_addr()?, admin_listener.local_addr()?);
        info!(version = env!("CARGO_PKG_VERSION"), %listen, %admin_listen, "pullkey is starting");

        let (tasks, stopping) = (Supervisor::default(), CancellationToken::new());
        let webhook = Server {
            router: parts.webhook,
            tls: Some(tls.acceptor),
            max_connections: WEBHOOK_CONNECTIONS,
            on_shed: context.metrics.shed_connections("webhook"),
            shutdown: Shutdown {
                draining: tasks.draining.clone(),
                stopping: stopping.clone(),
            },
        };
        let (election, scrape) = (parts.election, move || (parts.scrape)());
        let admin = Server {
            router: admin::router(
                tasks.fault.subscribe(),
                election.waiting_for.subscribe(),
                scrape,
            ),
            tls: None,
            max_connections: ADMIN_CONNECTIONS,
            on_shed: context.metrics.shed_connections("admin"),
            shutdown: Shutdown::default(),
        };
        tasks.keep("the admin port", admin.run(admin_listener));
        tasks.keep("the publisher of events", publishing);
        tasks.keep("the certificate's upkeep", rotating);
        for (name, task) in lasting {
            tasks.keep(name, task);
        }
        let webhook = tasks.keep("the webhook", webhook.run(listener));

        let start = async {
            election.ready().await;
            info!("pullkey is ready");
            tasks.keep("the self-test", webhook::self_test::run(context));
            pending::<()>().await;
        };
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {}, () = start => {} }

        info!("pullkey is draining");
        tasks.draining.cancel();
        let stood_down = election.stand_down();
        // Requests keep arriving until the Service's endpoints have caught up everywhere.
        tokio::select! { () = sleep(self.drain) => {}, _ = interrupt.recv() => {} }
        stopping.cancel();
        timeout(FINISH_REQUESTS, async { tokio::join!(webhook, stood_down) })
            .await
            .ok();
        Ok(())
    }
}

fn warn_of_dead_entries(settings: &Settings) {
    for dead in policy::dead_entries(settings) {
        warn!("{dead}");
    }
}

fn client(
    mut config: kube::Config,
    extra_roots: &[CertificateDer<'static>],
) -> anyhow::Result<Client> {
    // Retries belong to the callers, which know their deadlines.
    config.default_retry = false;
    config.read_timeout = Some(SILENCE);
    connect::client(config, extra_roots)
}
