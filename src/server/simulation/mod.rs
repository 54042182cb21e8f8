//! Several replicas in one process on a paused clock, for tests of timing and of rare orders of events.
//!
//! The replicas are the product's own code. The API server and Azure are small models, so anything
//! that depends on how the real ones behave is tested in `tests/cluster` instead.

mod api_server;
mod azure;
mod random;
mod replica;
mod scenarios;
mod tokens_in;

use std::{fs, sync::Arc, time::Duration};

use futures::FutureExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

pub use self::{
    api_server::ApiFault,
    azure::AzureFault,
    replica::SimulatedReplica,
    tokens_in::{HOST, TokensIn},
};
use self::{
    api_server::ApiServer,
    azure::Azure,
    replica::{HOME, NAME},
};
use super::{context::Context, tokens::Broker};
use crate::{
    clock,
    config::{CONFIG_KEY, Grant, INJECT, Settings},
    rules::{
        admission::account::Binding,
        event::{Event, EventReason},
        secret::entitlement::Entitlement,
    },
};

pub const WHOLE_REGISTRY: &str = "registries: [{server: a.azurecr.io}]";
pub const BY_TEAM: &str = "registries: [{server: a.azurecr.io, repositories: ['{labels.team}/*']}]";
pub const SECRET: &str = "acr-pull";

pub struct Simulation {
    pub api: Arc<ApiServer>,
    pub azure: Arc<Azure>,
    /// Every one that was ever started.
    replicas: Arc<Mutex<Vec<Arc<SimulatedReplica>>>>,
    /// `FILES` in a configuration stands for this.
    files: TempDir,
}

pub async fn pass(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

/// Waits until the condition holds, and fails the test if that takes more than `seconds`.
#[track_caller]
pub fn within(seconds: u64, holds: impl Fn() -> bool) -> impl Future<Output = ()> {
    let (caller, limit) = (std::panic::Location::caller(), Duration::from_secs(seconds));
    async move {
        let start = Instant::now();
        while !holds() {
            assert!(start.elapsed() < limit, "{caller}: not within {seconds} s");
            sleep(limit / 50).await;
        }
    }
}

impl Simulation {
    /// A cluster with no replica yet. The test's runtime has to be paused.
    pub fn new() -> Self {
        clock::tests::tie_to_tokio();
        let this = Self {
            api: Arc::default(),
            azure: Arc::default(),
            replicas: Arc::default(),
            files: TempDir::new().unwrap(),
        };
        let replicas = Arc::downgrade(&this.replicas);
        *this.api.admission.lock() =
            Some(Arc::new(move |account: Value, field_manager: String| {
                let namespace = account["metadata"]["namespace"].as_str().unwrap();
                let mut review = lab::review("UPDATE", namespace, &account);
                review["request"]["oldObject"] = account.clone();
                review["request"]["options"] = json!({"fieldManager": field_manager});
                let ready = replicas
                    .upgrade()
                    .and_then(|all| all.lock().iter().rfind(|one| one.is_ready()).cloned());
                async move { admitted(ready.as_deref(), &review).await.0 }.boxed()
            }));
        this
    }

    /// With two replicas that are ready, one of which leads.
    pub async fn installed(config: &str) -> Self {
        let this = Self::new();
        this.install(config).await;
        this
    }

    pub async fn install(&self, config: &str) {
        self.configure(config);
        let replicas = [self.start(config), self.start(config)];
        within(30, || {
            replicas.iter().all(|one| one.is_ready()) && self.leader().is_some()
        })
        .await;
    }

    /// Changes the ConfigMap, as Helm does before it rolls the pods.
    pub fn configure(&self, config: &str) {
        let data = json!({"data": {CONFIG_KEY: self.with_files(config)}});
        self.api.merge(["configmaps", HOME, NAME], &data);
    }

    pub fn start(&self, config: &str) -> Arc<SimulatedReplica> {
        let replica = self.start_tasks(config, |_| true);
        replica.registered.set(()).unwrap();
        replica
    }

    /// One that the API server cannot reach yet, with only the lasting tasks that are `wanted`.
    pub fn start_tasks(&self, config: &str, wanted: fn(&str) -> bool) -> Arc<SimulatedReplica> {
        let pod = format!("pullkey-{}", self.replicas.lock().len());
        let replica = SimulatedReplica::start(
            &self.api,
            &self.azure,
            &pod,
            &self.with_files(config),
            wanted,
        );
        self.replicas.lock().push_mut(replica.into()).clone()
    }

    /// Replaces the replicas one at a time, as a Deployment does. Returns whether that has finished.
    pub async fn roll_out(&self, config: &str) -> bool {
        self.configure(config);
        for old in self.running() {
            let new = self.start(config);
            let ready = tokio::time::timeout(Duration::from_mins(1), new.parts.election.ready());
            if ready.await.is_err() {
                return false;
            }
            old.shut_down().await;
        }
        true
    }

    pub fn running(&self) -> Vec<Arc<SimulatedReplica>> {
        let replicas = self.replicas.lock();
        replicas
            .iter()
            .filter(|one| one.is_running())
            .cloned()
            .collect()
    }

    pub fn leader(&self) -> Option<Arc<SimulatedReplica>> {
        self.running().into_iter().find(|one| one.leads())
    }

    pub fn follower(&self) -> Arc<SimulatedReplica> {
        self.running().into_iter().find(|one| !one.leads()).unwrap()
    }

    pub fn write_file(&self, name: &str, text: &str) {
        fs::write(self.files.path().join(name), text).unwrap();
    }

    fn with_files(&self, config: &str) -> String {
        config.replace("FILES", self.files.path().to_str().unwrap())
    }

    /// An opted-in namespace whose label `team` is its own name, with a `default` account.
    pub fn add_team(&self, namespace: &str) {
        self.label(namespace, &json!({INJECT: "enabled", "team": namespace}));
        self.add_account(namespace, &lab::account("default", &[]));
    }

    pub fn label(&self, namespace: &str, labels: &Value) {
        self.api.merge(
            ["namespaces", "", namespace],
            &json!({"metadata": {"labels": labels}}),
        );
    }

    /// With no review.
    pub fn add_account(&self, namespace: &str, account: &Value) {
        let name = account["metadata"]["name"].as_str().unwrap();
        self.api
            .merge(["serviceaccounts", namespace, name], account);
    }

    pub fn account_lists(&self, namespace: &str, name: &str) -> Vec<String> {
        lab::pull_secrets(&self.api.get(["serviceaccounts", namespace, name]))
    }

    /// With no review, as during an outage. It also replaces a pod's images, as `kubectl set image` does.
    pub fn store_pod(&self, namespace: &str, name: &str, repositories: &[impl AsRef<str>]) {
        self.api
            .merge(["pods", namespace, name], &pod(repositories));
    }

    pub fn secret(&self, namespace: &str) -> Option<Arc<Value>> {
        self.api.get(["secrets", namespace, SECRET])
    }

    pub fn tokens(&self, namespace: &str) -> TokensIn {
        TokensIn::of(self.secret(namespace).as_deref())
    }

    pub fn can_pull(&self, namespace: &str, repository: &str) -> bool {
        self.tokens(namespace).can_pull(repository, clock::now())
    }

    /// The writes of a namespace's Secret that replicas have made, as what each left in it.
    pub fn writes(&self, namespace: &str) -> Vec<TokensIn> {
        let history = self.api.history().into_iter();
        let writes =
            history.filter(|one| one.key == ["secrets", namespace, SECRET] && !one.pod.is_empty());
        writes
            .map(|one| TokensIn::of(one.after.as_deref()))
            .collect()
    }

    /// Those that any replica has raised since the last look, for this reason.
    pub fn take_events(&self, reason: EventReason) -> Vec<Event> {
        let replicas = self.replicas.lock();
        let events = replicas.iter().flat_map(|replica| replica.take_events());
        events.filter(|event| event.reason == reason).collect()
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        self.replicas
            .lock()
            .iter()
            .for_each(|replica| replica.crash());
    }
}

/// A pending pod with a container for each of these repositories.
pub fn pod(repositories: &[impl AsRef<str>]) -> Value {
    let container = |name: &str| json!({"name": "main", "image": format!("{HOST}/{name}:1")});
    let containers: Vec<_> = repositories
        .iter()
        .map(|name| container(name.as_ref()))
        .collect();
    json!({"apiVersion": "v1", "kind": "Pod", "spec": {"containers": containers}, "status": {"phase": "Pending"}})
}

/// The object as `replica` leaves it, and the warnings. With no replica it is admitted as it is.
pub async fn admitted(replica: Option<&SimulatedReplica>, review: &Value) -> (Value, String) {
    let mut object = review["request"]["object"].clone();
    let Some(replica) = replica else {
        return (object, String::new());
    };
    let answer = replica.review(review.to_string()).await.unwrap();
    let patch: Option<json_patch::Patch> =
        serde_json::from_value(lab::patch_in(&answer).unwrap()).unwrap();
    json_patch::patch(&mut object, &patch.unwrap_or_default()).unwrap();
    let warnings = answer["response"]["warnings"]
        .as_array()
        .into_iter()
        .flatten();
    (object, warnings.filter_map(Value::as_str).collect())
}

impl SimulatedReplica {
    /// Reviews a new pod without storing it. Returns the warnings.
    pub async fn review_pod(&self, namespace: &str, repositories: &[impl AsRef<str>]) -> String {
        admitted(
            Some(self),
            &lab::review("CREATE", namespace, &pod(repositories)),
        )
        .await
        .1
    }
}

/// For a test of one part that needs a context and makes no call.
pub fn idle_context() -> Arc<Context> {
    context_on(&Arc::default())
}

pub fn context_on(api: &Arc<ApiServer>) -> Arc<Context> {
    replica::context(api, "pullkey-0", Settings::example(WHOLE_REGISTRY)).0
}

/// What a replica with these `settings` takes a namespace with these `grants` to be entitled to.
pub fn entitlements(
    settings: Settings,
    grants: &[Arc<Grant>],
    uid: &str,
    binding: Option<&Binding>,
) -> Vec<Entitlement> {
    let (context, _) = replica::context(&Arc::default(), "pullkey-0", settings);
    let (broker, _never_run) = Broker::new(&context, &Arc::<Azure>::default().http(""));
    let entitled = |grant: &Arc<Grant>| Entitlement {
        signer: broker.signer(grant, uid, binding),
        grant: grant.clone(),
    };
    grants.iter().map(entitled).collect()
}
