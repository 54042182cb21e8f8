//! Events on the object that a person would look at, and the same words in the log.
//!
//! Each is raised once an hour at most, and all of them at a limited rate. One that finds the
//! queue full is dropped, and raised again the next time that its cause is noticed.

use std::{
    collections::HashMap,
    hash::{BuildHasher, Hash, RandomState},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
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

use crate::{k8s::api, rules::MANAGER};

/// How long Kubernetes keeps an event by default, so that a lasting problem always has one.
const REPEAT_AFTER: Duration = Duration::from_hours(1);
const SPACING: Duration = Duration::from_millis(200);
const QUEUE: usize = 2048;
const MAX_NOTE_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    ForeignSecret,
    AdoptionRefused,
    Adopted,
    SecretWriteFailed,
    CredentialUnavailable,
    OptInLost,
    CleanupBlocked,
    AccountPatchRefused,
    FederationFailed,
}

#[derive(Hash)]
pub struct Object {
    kind: &'static str,
    namespace: String,
    name: String,
}

impl Object {
    pub fn secret(namespace: &str, name: &str) -> Self {
        Self {
            kind: "Secret",
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    pub fn account(namespace: &str, name: &str) -> Self {
        Self {
            kind: "ServiceAccount",
            ..Self::secret(namespace, name)
        }
    }
}

pub struct Events {
    queue: mpsc::Sender<(Object, Reason, String)>,
    hasher: RandomState,
    /// By namespace.
    raised: Mutex<HashMap<String, HashMap<u64, Instant>>>,
}

impl Events {
    pub fn start(client: Client, replica: String) -> Self {
        let (queue, mut queued) = mpsc::channel(QUEUE);
        tokio::spawn(async move {
            while let Some((object, reason, note)) = queued.recv().await {
                if let Err(error) = publish(&client, &replica, object, reason, note).await {
                    debug!("cannot record an event: {error}");
                }
                sleep(SPACING).await;
            }
        });
        Self {
            queue,
            hasher: RandomState::new(),
            raised: Mutex::default(),
        }
    }

    /// `cause` tells a new problem from a repeat. The note cannot: it may hold a correlation id.
    pub fn raise(&self, object: Object, reason: Reason, cause: impl Hash, note: String) {
        let key = self.hasher.hash_one((&object, reason, cause));
        let is_recent = |at: &Instant| at.elapsed() < REPEAT_AFTER;
        let mut namespaces = self.raised.lock();
        let raised = namespaces.entry(object.namespace.clone()).or_default();
        if raised.get(&key).is_some_and(is_recent)
            || self.queue.try_send((object, reason, note)).is_err()
        {
            return;
        }
        if raised.len() == raised.capacity() {
            raised.retain(|_, at| is_recent(at));
        }
        raised.insert(key, Instant::now());
    }

    /// Lets each of a namespace's events be raised again at once.
    pub fn forget(&self, namespace: &str) {
        self.raised.lock().remove(namespace);
    }
}

async fn publish(
    client: &Client,
    replica: &str,
    object: Object,
    reason: Reason,
    mut note: String,
) -> Result<(), api::Error> {
    let Object {
        kind,
        namespace,
        name,
    } = object;
    let r#type = if reason == Reason::Adopted {
        info!(namespace, kind, name, ?reason, "{note}");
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
    let event = Event {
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
        event_time: Some(MicroTime(Timestamp::now())),
        reporting_controller: Some(MANAGER.into()),
        reporting_instance: Some(replica.into()),
        ..Event::default()
    };
    let events = Api::<Event>::namespaced(client.clone(), &namespace);
    api::call(events.create(&PostParams::default(), &event))
        .await
        .map(drop)
}
