//! One replica: the product's own parts, with no port and no certificate.

use std::sync::Arc;

use axum::{body, extract::Request};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{sync::SetOnce, task::JoinSet};
use tower::ServiceExt;

use super::{api_server::ApiServer, azure::Azure};
use crate::{
    config::Settings,
    rules::{digest::Digest, election::Role, event::Event},
    server::{
        context::{Context, Replica},
        events::{Events, Queued},
        parts::Parts,
    },
};

pub const HOME: &str = "pullkey-system";
pub const NAME: &str = "pullkey";

pub struct SimulatedReplica {
    pub context: Arc<Context>,
    pub parts: Parts,
    /// The text of its configuration.
    pub config: String,
    /// Set from the start, unless the test has asked otherwise.
    pub registered: Arc<SetOnce<()>>,
    tasks: Mutex<JoinSet<()>>,
    events: Mutex<Queued>,
}

pub fn context(api: &Arc<ApiServer>, pod: &str, settings: Settings) -> (Arc<Context>, Queued) {
    let replica = Replica {
        name: NAME.into(),
        namespace: HOME.into(),
        pod: pod.into(),
    };
    let (events, queued) = Events::new();
    (
        Context::new(settings, replica, api.client(pod), events).unwrap(),
        queued,
    )
}

impl SimulatedReplica {
    /// Runs those of the lasting tasks whose names are `wanted`.
    pub fn start(
        api: &Arc<ApiServer>,
        azure: &Arc<Azure>,
        pod: &str,
        config: &str,
        wanted: fn(&str) -> bool,
    ) -> Self {
        let (context, events) = context(api, pod, Settings::example(config));
        let registered = Arc::<SetOnce<()>>::default();
        let (parts, tasks) = Parts::new(
            &context,
            &azure.http(pod),
            Digest::of([config]),
            registered.clone(),
        );
        let tasks = tasks.into_iter().filter(|(name, _)| wanted(name));
        Self {
            context,
            parts,
            config: config.into(),
            registered,
            tasks: Mutex::new(tasks.map(|(_, task)| task).collect()),
            events: events.into(),
        }
    }

    pub fn pod(&self) -> &str {
        &self.context.replica.pod
    }

    /// Fails the test if one of its tasks has died.
    pub fn is_running(&self) -> bool {
        let mut tasks = self.tasks.lock();
        let ended = tasks.try_join_next();
        assert!(
            ended.is_none(),
            "a task of {} has ended: {ended:?}",
            self.pod()
        );
        !tasks.is_empty()
    }

    pub fn is_ready(&self) -> bool {
        self.is_running() && self.parts.election.waiting_for.borrow().is_none()
    }

    pub fn leads(&self) -> bool {
        self.is_running() && self.context.role() == Role::Leader
    }

    /// Ends it with no warning, as a lost node does.
    pub fn crash(&self) {
        *self.tasks.lock() = JoinSet::new();
    }

    pub async fn shut_down(&self) {
        self.parts.election.stand_down().await;
        self.crash();
    }

    /// `None` if the answer is an HTTP error.
    pub async fn review(&self, review: String) -> Option<Value> {
        let request = Request::post("/mutate").body(body::Body::from(review));
        let reply = self
            .parts
            .webhook
            .clone()
            .oneshot(request.unwrap())
            .await
            .unwrap();
        serde_json::from_slice(&body::to_bytes(reply.into_body(), usize::MAX).await.unwrap()).ok()
    }

    pub fn metrics(&self) -> lab::Metrics {
        let text = (self.parts.scrape)().unwrap();
        lab::Metrics { text }
    }

    /// Those that it has raised since the last look.
    pub fn take_events(&self) -> Vec<Event> {
        let Queued { problems, news } = &mut *self.events.lock();
        std::iter::from_fn(|| problems.try_recv().or_else(|_| news.try_recv()).ok()).collect()
    }
}
