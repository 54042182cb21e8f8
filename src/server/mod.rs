//! `pullkey serve`: wires the parts together, and owns every task that lasts.

mod cache;
pub mod context;
mod controller;
mod election;
mod events;
#[cfg(test)]
pub mod harness;
mod secrets;
mod signals;
mod supervisor;
pub mod telemetry;
pub mod tls;
pub mod tokens;
pub mod webhook;

use std::{sync::Arc, time::Duration};

use anyhow::anyhow;
use futures::future::{join_all, pending};
use kube::Client;
use rustls::pki_types::CertificateDer;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use self::{
    cache::Cache,
    context::{Context, Replica},
    controller::{Worker, lease},
    election::Presence,
    events::Events,
    secrets::SecretWriter,
    supervisor::Supervisor,
    telemetry::{Metrics, admin},
    tokens::Broker,
    webhook::{
        address::Listen,
        listener::{Server, Shutdown},
        recheck_new_accounts::AccountRecheck,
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
        let (client, lease_client) = clients(self.kube, &self.extra_roots)?;
        let (events, queued) = Events::new();
        let publishing = events::publish(client.clone(), self.replica.pod.clone(), queued);
        // A call that hangs must leave time for more before the next renewal.
        let deadline = (self.settings.renew_every / 3).clamp(Duration::from_secs(5), DEADLINE);
        let context = Arc::new(Context {
            settings: self.settings,
            replica: self.replica,
            client,
            metrics: Metrics::new()?,
            events,
        });
        let (broker, renewing) = Broker::new(&context, Http::new(&self.extra_roots, deadline)?);
        let (tls, rotating) = tls::new(self.tls, &context).map_err(|why| anyhow!(why))?;
        let presence = Presence::new(&context, broker.clone(), self.configuration);
        let (cache, writer) = (Cache::new(&context), SecretWriter::new(&context, broker));

        let listener = self.listen.bind("--listen")?;
        let admin_listener = self.admin_listen.bind("--admin-listen")?;
        let (listen, admin_listen) = (listener.local_addr()?, admin_listener.local_addr()?);
        info!(version = env!("CARGO_PKG_VERSION"), %listen, %admin_listen, "pullkey is starting");

        let (tasks, stopping) = (Supervisor::default(), CancellationToken::new());
        let draining = tasks.draining.clone();
        let (waiting_for, readiness) = watch::channel(Some("the caches are filling"));
        let (recheck, looking) = AccountRecheck::new(context.clone(), cache.clone());
        tasks.keep("the second look at new accounts", looking);
        let webhook = Server {
            router: webhook::router(context.clone(), cache.clone(), writer.clone(), recheck),
            tls: Some(tls.acceptor),
            max_connections: WEBHOOK_CONNECTIONS,
            on_shed: context.metrics.shed_connections("webhook"),
            shutdown: Shutdown {
                draining: draining.clone(),
                stopping: stopping.clone(),
            },
        };
        tasks.keep(
            "the queue of names",
            writer.clone().retry_names(cache.clone()),
        );
        let worker = Arc::new(Worker {
            context: context.clone(),
            cache: cache.clone(),
            writer,
            registered: tls.trusted.clone(),
        });
        let counted = worker.clone();
        let scrape = move || {
            let counts = counted.writer.counts(&counted.cache);
            counted.context.metrics.render(&counts)
        };
        let admin = Server {
            router: admin::router(tasks.fault.subscribe(), readiness, scrape),
            tls: None,
            max_connections: ADMIN_CONNECTIONS,
            on_shed: context.metrics.shed_connections("admin"),
            shutdown: Shutdown::default(),
        };
        tasks.keep("the admin port", admin.run(admin_listener));
        tasks.keep("the publisher of events", publishing);
        tasks.keep("the broker", renewing);
        tasks.keep("the certificate's upkeep", rotating);
        tasks.keep("the cache", cache.clone().watch());
        let webhook = tasks.keep("the webhook", webhook.run(listener));
        let noted = tasks.keep(
            "the note on the Lease",
            presence.clone().run(draining.clone()),
        );
        let campaign = lease::campaign(
            worker,
            lease_client,
            presence.standing.subscribe(),
            draining.clone(),
        );
        let controller = tasks.keep("the controller", campaign);

        let start = async {
            cache.synced().await;
            waiting_for.send_replace(Some(
                "the API server does not trust a certificate of ours yet",
            ));
            tls.trusted.wait().await;
            waiting_for.send_replace(Some("a replica with an older configuration still leads"));
            presence.enter().await;
            waiting_for.send_replace(None);
            info!("pullkey is ready");
            tasks.keep("the self-test", webhook::self_test::run(context));
            pending::<()>().await;
        };
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {}, () = start => {} }

        info!("pullkey is draining");
        draining.cancel();
        waiting_for.send_replace(Some("shutting down"));
        // Requests keep arriving until the Service's endpoints have caught up everywhere.
        tokio::select! { () = sleep(self.drain) => {}, _ = interrupt.recv() => {} }
        stopping.cancel();
        timeout(FINISH_REQUESTS, join_all([webhook, controller, noted]))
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

/// A client for everything, and one with a read timeout for the Lease.
fn clients(
    mut config: kube::Config,
    extra_roots: &[CertificateDer<'static>],
) -> anyhow::Result<(Client, Client)> {
    // Retries belong to the callers, which know their deadlines.
    config.default_retry = false;
    config.read_timeout = Some(SILENCE);

    let mut impatient = config.clone();
    impatient.read_timeout = Some(lease::DEADLINE);
    Ok((
        connect::client(config, extra_roots)?,
        connect::client(impatient, extra_roots)?,
    ))
}
