//! The server's parts in one process, for tests: a cache that the test fills, a broker that calls
//! nobody, and an API server that fails every call.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use hyper::{Request, Response};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{Client, client::Body};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    cache::{Cache, SecretId, Target},
    context::{Context, Replica},
    events::{Events, Queued},
    secrets::SecretWriter,
    telemetry::Metrics,
    tokens::{Broker, Requester},
};
use crate::{
    azure::{Http, acr::Token},
    config::{INJECT, Settings},
    rules::{
        event::EventReason,
        secret::credential::{Credential, Entry, Lifetime},
    },
};

pub const ONE_REGISTRY: &str = "registries: [{server: a.azurecr.io}]";

pub const ANYBODY: Requester = Requester {
    namespace: "shop",
    uid: "1",
    binding: None,
};

pub struct Harness {
    pub context: Arc<Context>,
    pub cache: Arc<Cache>,
    pub broker: Arc<Broker>,
    pub writer: Arc<SecretWriter>,
    /// Only a test whose identity fails before it reaches the network may run this.
    pub renewing: BoxFuture<'static, ()>,
    calls: Arc<Mutex<Vec<String>>>,
    events: Queued,
    version: AtomicU64,
}

impl Harness {
    pub fn new(yaml: &str) -> Self {
        Self::with(Settings::example(yaml))
    }

    pub fn with(settings: Settings) -> Self {
        let calls = Arc::<Mutex<Vec<String>>>::default();
        let noted = calls.clone();
        let api_server = tower::service_fn(move |request: Request<Body>| {
            let path = request
                .uri()
                .path()
                .trim_start_matches("/api/v1/namespaces/");
            noted.lock().push(format!("{} {path}", request.method()));
            async { Err::<Response<Body>, _>(io::Error::other("unplugged")) }
        });
        let (events, queued) = Events::new();
        let context = Arc::new(Context {
            settings,
            replica: Replica {
                name: "pullkey".into(),
                namespace: "pullkey-system".into(),
                pod: "pullkey-1".into(),
            },
            client: Client::new(api_server, "default"),
            metrics: Metrics::new().unwrap(),
            events,
        });
        let (broker, renewing) = Broker::new(&context, Http::new(&[], Duration::ZERO).unwrap());
        Self {
            cache: Cache::new(&context),
            writer: SecretWriter::new(&context, broker.clone()),
            context,
            broker,
            renewing: renewing.boxed(),
            calls,
            events: queued,
            version: 10.into(),
        }
    }

    /// The calls to the API server since the last look, such as `GET shop/secrets/acr-pull`.
    pub fn calls(&self) -> Vec<String> {
        std::mem::take(&mut self.calls.lock())
    }

    pub fn events(&mut self) -> Vec<EventReason> {
        std::iter::from_fn(|| Some(self.events.problems.try_recv().ok()?.reason)).collect()
    }

    fn next_version(&self) -> u64 {
        self.version.fetch_add(1, Ordering::Relaxed)
    }

    fn stored<K: DeserializeOwned>(&self, namespace: &str, mut object: Value) -> K {
        object["metadata"]["namespace"] = namespace.into();
        object["metadata"]["resourceVersion"] = self.next_version().to_string().into();
        serde_json::from_value(object).unwrap()
    }

    /// With this value of `pullkey/inject`, and a `default` account.
    pub fn add_namespace(&self, name: &str, inject: &str) {
        self.add_labelled(name, &json!({INJECT: inject}));
    }

    pub fn add_labelled(&self, name: &str, labels: &Value) {
        let live = self.stored("", json!({"metadata": {"name": name, "labels": labels}}));
        let (key, namespace) = self.cache.summarise_namespace(&live);
        self.cache
            .namespaces
            .learn(&key, self.next_version(), namespace);
        self.add_account(name, json!({"metadata": {"name": "default"}}));
    }

    pub fn add_account(&self, namespace: &str, account: Value) {
        self.cache.learn_account(&self.stored(namespace, account));
    }

    /// Ours, with a token of that age for the first grant.
    pub fn add_secret(&self, namespace: &str, age_minutes: u64) {
        let secret = self
            .cache
            .pull_secrets
            .template
            .render(&[self.credential(age_minutes)]);
        self.put_secret(namespace, json!(secret));
    }

    pub fn add_foreign_secret(&self, namespace: &str) {
        self.put_secret(namespace, json!({"metadata": {"name": "acr-pull"}}));
    }

    pub fn put_secret(&self, namespace: &str, secret: Value) {
        let secret: Secret = self.stored(namespace, secret);
        self.cache.pull_secrets.learn(namespace, Some(&secret), 0);
    }

    /// Gives the broker each token that it wants of the first registry.
    pub fn renew(&self) {
        let held = self.credential(0);
        let token = Token {
            secret: held.password,
            lifetime: held.entry.lifetime,
        };
        self.broker
            .answer(|grant| (grant.id == 0).then(|| token.clone()));
    }

    /// One that lasts three hours.
    fn credential(&self, age_minutes: u64) -> Credential {
        let issued_at = Timestamp::now() - Duration::from_mins(age_minutes);
        let offer = self
            .broker
            .offer(&self.context.settings.grants[0], &[], ANYBODY, issued_at);
        let lifetime = Lifetime {
            issued_at,
            expires_at: issued_at + Duration::from_hours(3),
        };
        Credential::new(
            Entry {
                server: offer.server,
                grant: offer.grant,
                lifetime,
            },
            "token".into(),
        )
    }

    pub fn target(&self, namespace: &str) -> Target {
        self.cache
            .target_of(&SecretId::Namespace(namespace.into()))
            .unwrap()
    }
}
