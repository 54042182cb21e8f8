//! Events on the object that a person would look at, and the same words in the log.
//!
//! A problem is raised once an hour at most. One that finds its queue full is dropped, and raised
//! again the next time that it is noticed. News is logged at once, and its event waits behind the
//! problems. Together they are written at a limited rate.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1 as events},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta, PostParams},
};
use parking_lot::Mutex;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};
use tracing::{debug, info, warn};

use crate::{
    clock,
    k8s::api,
    rules::{
        MANAGER,
        event::{Event, EventReason, Object},
    },
};

/// How long Kubernetes keeps an event by default, so that a lasting problem always has one.
const REPEAT_AFTER: Duration = Duration::from_hours(1);
const SPACING: Duration = Duration::from_millis(200);
const MAX_PROBLEMS: usize = 2048;
/// Enough for a change of policy that reaches every namespace of the largest cluster.
const MAX_NEWS: usize = 16_384;
const MAX_NOTE_BYTES: usize = 1024;

/// Each problem of a namespace, by its hash, with the time when it was last raised.
type Raised = HashMap<u64, (EventReason, Instant)>;

pub struct Events {
    problems: mpsc::Sender<Event>,
    news: mpsc::Sender<Event>,
    hasher: RandomState,
    /// By namespace.
    raised: Mutex<HashMap<String, Raised>>,
}

/// The other ends of the queues.
pub struct Queued {
    pub problems: mpsc::Receiver<Event>,
    pub news: mpsc::Receiver<Event>,
}

impl Events {
    /// With what [`publish`] takes.
    pub fn new() -> (Self, Queued) {
        let (problems, news) = (mpsc::channel(MAX_PROBLEMS), mpsc::channel(MAX_NEWS));
        let (hasher, raised) = Default::default();
        (
            Self {
                problems: problems.0,
                news: news.0,
                hasher,
                raised,
            },
            Queued {
                problems: problems.1,
                news: news.1,
            },
        )
    }

    pub fn info(&self, event: Event) {
        log(&event);
        self.news.try_send(event).ok();
    }

    pub fn warn(&self, event: Event) {
        let key = self
            .hasher
            .hash_one((&event.about, event.reason, &event.cause));
        let is_recent = |(_, at): &(EventReason, Instant)| at.elapsed() < REPEAT_AFTER;
        let (reason, mut namespaces) = (event.reason, self.raised.lock());
        let raised = namespaces.entry(event.about.namespace.clone()).or_default();
        let is_over_limit = |limit| {
            let alike = raised
                .values()
                .filter(|one| one.0 == reason && is_recent(one));
            alike.count() >= limit
        };
        if raised.get(&key).is_some_and(is_recent)
            || reason.hourly_limit().is_some_and(is_over_limit)
            || self.problems.try_send(event).is_err()
        {
            return;
        }
        if raised.len() == raised.capacity() {
            raised.retain(|_, one| is_recent(one));
        }
        raised.insert(key, (reason, Instant::now()));
    }

    /// Lets each of a namespace's events be raised again at once.
    pub fn forget(&self, namespace: &str) {
        self.raised.lock().remove(namespace);
    }
}

/// For news that needs no event.
pub fn log(event: &Event) {
    let Object {
        kind,
        namespace,
        name,
    } = &event.about;
    info!(namespace, kind, name, reason = ?event.reason, "{}", event.note);
}

pub async fn publish(client: Client, replica: String, mut queued: Queued) {
    loop {
        let event = tokio::select! {
            biased;
            Some(event) = queued.problems.recv() => event,
            Some(event) = queued.news.recv() => event,
            else => return,
        };
        if let Err(error) = record(&client, &replica, event).await {
            debug!("cannot record an event: {error}");
        }
        sleep(SPACING).await;
    }
}

async fn record(client: &Client, replica: &str, event: Event) -> api::Result<()> {
    let Object {
        kind,
        namespace,
        name,
    } = event.about;
    let (reason, mut note) = (event.reason, event.note);
    let r#type = if reason.is_news() {
        "Normal"
    } else {
        warn!(namespace, kind, name, ?reason, "{note}");
        "Warning"
    };
    // `kubectl describe` finds an object's events by its UID, which the caches do not keep.
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", kind));
    let objects = Api::<DynamicObject>::namespaced_with(client.clone(), &namespace, &resource);
    let uid = api::call(objects.get_metadata(&name))
        .await
        .ok()
        .and_then(|object| object.uid());

    note.truncate(note.floor_char_boundary(MAX_NOTE_BYTES));
    let event = events::Event {
        metadata: ObjectMeta {
            generate_name: Some(format!("{MANAGER}-")),
            ..ObjectMeta::default()
        },
        regarding: Some(ObjectReference {
            api_version: Some("v1".into()),
            kind: Some(kind.into()),
            namespace: Some(namespace.clone()),
            name: Some(name),
            uid,
            ..ObjectReference::default()
        }),
        type_: Some(r#type.into()),
        reason: Some(format!("{reason:?}")),
        action: Some("Reconcile".into()),
        note: Some(note),
        event_time: Some(MicroTime(clock::now())),
        reporting_controller: Some(MANAGER.into()),
        reporting_instance: Some(replica.into()),
        ..Default::default()
    };
    let events = Api::namespaced(client.clone(), &namespace);
    api::call(events.create(&PostParams::default(), &event))
        .await
        .map(drop)
}
