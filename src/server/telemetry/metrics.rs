//! Every metric. Label values come from fixed sets or the configuration, never from the cluster.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use prometheus::{
    Gauge, GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts,
    Registry, TextEncoder, core::Collector,
};

use crate::{
    clock,
    config::{Host, RegistryIdentity},
    k8s::{api, watch::Watchable},
    rules::{
        admission::Verdict,
        problem::Kind,
        secret::{health::SecretCounts, plan::Writer},
        stuck::cause::Cause,
    },
};

const LATENCY_BUCKETS: [f64; 12] = [
    0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0,
];

pub struct Metrics {
    registry: Registry,
    admissions: IntCounterVec,
    admission_duration: HistogramVec,
    ungranted_images: IntCounterVec,
    rejected_requests: IntCounterVec,
    shed_connections: IntCounterVec,
    token_requests: IntCounterVec,
    secret_writes: IntCounterVec,
    live_reads: IntCounterVec,
    secrets: GaugeVec,
    catalog_names: IntGaugeVec,
    catalog_success: IntGaugeVec,
    identity_failing: IntGaugeVec,
    pod_repairs: IntCounterVec,
    stuck_pods: IntGaugeVec,
    earliest_expiry: Gauge,
    pub certificate_expiry: IntGauge,
    pub leader: IntGauge,
    pub self_test: IntGauge,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new_custom(Some("pullkey".into()), None)?;
        let counter = |name: &str, help: &str, labels: &[&str]| {
            register(
                &registry,
                IntCounterVec::new(Opts::new(name, help), labels)?,
            )
        };
        let gauge = |name: &str, help: &str| register(&registry, IntGauge::new(name, help)?);

        let by_identity = |name: &str, help: &str| {
            register(
                &registry,
                IntGaugeVec::new(Opts::new(name, help), &["registry", "identity"])?,
            )
        };

        let build = Opts::new("build_info", "The running version.")
            .const_label("version", env!("CARGO_PKG_VERSION"));
        register(&registry, IntGauge::with_opts(build)?)?.set(1);
        let duration = HistogramOpts::new(
            "admission_duration_seconds",
            "Time taken to answer a review.",
        )
        .buckets(LATENCY_BUCKETS.into());
        let secrets = Opts::new("secrets", "Secrets that should exist, by state.");
        let stuck = Opts::new("stuck_pods", "Pods that cannot pull, by cause.");
        let earliest = Opts::new(
            "earliest_secret_expiry_seconds",
            "Time until the first Secret expires.",
        );

        Ok(Self {
            admissions: counter(
                "admissions_total",
                "Reviews answered.",
                &["kind", "outcome", "reason"],
            )?,
            admission_duration: register(&registry, HistogramVec::new(duration, &["kind"])?)?,
            ungranted_images: counter(
                "ungranted_images_total",
                "ACR images in new pods that their namespace is not granted.",
                &["registry"],
            )?,
            rejected_requests: counter(
                "rejected_requests_total",
                "Requests answered with an HTTP error.",
                &["reason"],
            )?,
            shed_connections: counter(
                "shed_connections_total",
                "Connections closed to keep within the limit.",
                &["port"],
            )?,
            token_requests: counter(
                "token_requests_total",
                "Attempts to get a registry token.",
                &["registry", "result"],
            )?,
            secret_writes: counter(
                "secret_writes_total",
                "Attempts to write a Secret.",
                &["writer", "result"],
            )?,
            live_reads: counter(
                "live_reads_total",
                "Reads that the cache could not serve.",
                &["resource"],
            )?,
            secrets: register(&registry, GaugeVec::new(secrets, &["state"])?)?,
            catalog_names: by_identity("catalog_names", "Repositories known from the catalog.")?,
            catalog_success: by_identity(
                "catalog_success",
                "1 if the last read of the catalog was whole.",
            )?,
            identity_failing: by_identity(
                "identity_failing",
                "1 if the identity is refused, or its file is unusable.",
            )?,
            pod_repairs: counter(
                "pod_repairs_total",
                "Attempts to replace a pod that can never pull.",
                &["result"],
            )?,
            stuck_pods: register(&registry, IntGaugeVec::new(stuck, &["cause"])?)?,
            earliest_expiry: register(&registry, Gauge::with_opts(earliest)?)?,
            certificate_expiry: gauge(
                "certificate_expiry_timestamp_seconds",
                "When the serving certificate expires.",
            )?,
            leader: gauge("leader", "1 on the replica that runs the controller.")?,
            self_test: gauge(
                "self_test_success",
                "1 if the API server reached the webhook in the last self-test.",
            )?,
            registry,
        })
    }

    pub fn admission(&self, kind: &'static str, verdict: &Verdict, took: Duration) {
        let labels = [kind, verdict.outcome(), verdict.reason.into()];
        self.admissions.with_label_values(&labels).inc();
        self.admission_duration
            .with_label_values(&[kind])
            .observe(took.as_secs_f64());
    }

    /// `registry` is `None` for a host that is not configured.
    pub fn ungranted_image(&self, registry: Option<&Host>) {
        let registry = registry.map_or("other", |server| server);
        self.ungranted_images.with_label_values(&[registry]).inc();
    }

    pub fn rejected_request(&self, reason: &'static str) {
        self.rejected_requests.with_label_values(&[reason]).inc();
    }

    /// What counts one.
    pub fn shed_connections(&self, port: &'static str) -> Arc<dyn Fn() + Send + Sync> {
        let counter = self.shed_connections.with_label_values(&[port]);
        Arc::new(move || counter.inc())
    }

    pub fn token_request(&self, registry: &str, failure: Option<Kind>) {
        let labels = [registry, failure.map_or("ok", Into::into)];
        self.token_requests.with_label_values(&labels).inc();
    }

    /// Returns the word for `result`.
    pub fn secret_write(&self, writer: Writer, result: &api::Result<()>) -> &'static str {
        let result = match result {
            Ok(()) => "ok",
            Err(error) if error.is_conflict() => "conflict",
            Err(_) => "error",
        };
        self.secret_writes
            .with_label_values(&[writer.into(), result])
            .inc();
        result
    }

    pub fn catalog(&self, identity: &RegistryIdentity, names: usize, is_whole: bool) {
        let labels = [&*identity.server, &identity.identity_name];
        self.catalog_names
            .with_label_values(&labels)
            .set(names.try_into().unwrap_or(i64::MAX));
        self.catalog_success
            .with_label_values(&labels)
            .set(is_whole.into());
    }

    pub fn identity_failing(&self, identity: &RegistryIdentity, is_failing: bool) {
        let labels = [&*identity.server, &identity.identity_name];
        self.identity_failing
            .with_label_values(&labels)
            .set(is_failing.into());
    }

    pub fn pod_repair(&self, result: &'static str) {
        self.pod_repairs.with_label_values(&[result]).inc();
    }

    pub fn live_read<K: Watchable>(&self) {
        let resource = K::kind(&()).to_lowercase();
        self.live_reads.with_label_values(&[resource]).inc();
    }

    /// `stuck` has the cause of each pod that cannot pull.
    pub fn render(&self, counts: &SecretCounts, stuck: &[Cause]) -> prometheus::Result<String> {
        self.stuck_pods.reset();
        for &cause in stuck {
            self.stuck_pods
                .with_label_values(&[<&str>::from(cause)])
                .inc();
        }
        for (state, count) in [
            ("fresh", counts.fresh),
            ("stale", counts.stale),
            ("missing", counts.missing),
            ("blocked", counts.blocked),
        ] {
            self.secrets.with_label_values(&[state]).set(count.into());
        }
        let left = |expiry: Timestamp| expiry.duration_since(clock::now()).as_secs_f64();
        self.earliest_expiry
            .set(counts.earliest_expiry.map_or(f64::INFINITY, left));
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}

fn register<M: Collector + Clone + 'static>(
    registry: &Registry,
    metric: M,
) -> prometheus::Result<M> {
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}
