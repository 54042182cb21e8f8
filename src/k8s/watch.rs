//! Watches that never end, and that say so once when they are in trouble.

use std::{fmt::Debug, pin::pin, time::Duration};

use futures::StreamExt;
use kube::{
    Api, Resource,
    runtime::watcher::{self, Config, Event, watcher},
};
use serde::de::DeserializeOwned;
use tokio::{sync::watch, time::sleep};
use tracing::{info, warn};

use super::{
    api,
    store::{Store, version_of},
};

/// A page is held whole, twice over, while it is parsed, so this sets the peak of memory.
const PAGE_SIZE: u32 = 200;

pub trait Watchable:
    Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
}

impl<K> Watchable for K where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
}

/// RBAC that names an object allows a watch only with this selector.
pub fn named(name: &str) -> Config {
    Config::default().fields(&format!("metadata.name={name}"))
}

/// Keeps `store` in step with the cluster. `summarise` gives an object's key and what to keep.
pub async fn mirror<K: Watchable, V: Clone + PartialEq>(
    api: Api<K>,
    config: Config,
    store: &Store<V>,
    summarise: impl Fn(&K) -> (String, V),
) {
    for_each(api, config, |event| match event {
        Event::Init => store.list_started(),
        Event::InitApply(object) => {
            let (key, value) = summarise(&object);
            store.listed(&key, version_of(&object), value);
        }
        Event::InitDone => store.list_ended(),
        Event::Apply(object) => {
            let (key, value) = summarise(&object);
            store.applied(&key, version_of(&object), value);
        }
        Event::Delete(object) => store.deleted(&summarise(&object).0, version_of(&object)),
    })
    .await;
}

/// The latest state of one object. It is `None` until the first change is signalled.
pub fn follow<K: Watchable>(api: Api<K>, name: &str) -> watch::Receiver<Option<K>> {
    let (latest, receiver) = watch::channel(None);
    let mut listed = None;
    tokio::spawn(for_each(api, named(name), move |event| match event {
        Event::Init => listed = None,
        Event::InitApply(object) => listed = Some(object),
        Event::InitDone => _ = latest.send(listed.take()),
        Event::Apply(object) => _ = latest.send(Some(object)),
        Event::Delete(_) => _ = latest.send(None),
    }));
    receiver
}

async fn for_each<K: Watchable>(api: Api<K>, config: Config, mut handle: impl FnMut(Event<K>)) {
    let resource = &*K::plural(&());
    let mut events = pin!(watcher(api, config.page_size(PAGE_SIZE)));
    let mut failures = 0_u32;
    while let Some(event) = events.next().await {
        match event {
            // A list starts before anything has been sent, so it proves nothing.
            Ok(Event::Init) => handle(Event::Init),
            Ok(event) => {
                if std::mem::take(&mut failures) >= PERSISTENT {
                    info!(resource, "the watch works again");
                }
                handle(event);
            }
            // History has been compacted, and the watcher lists again.
            Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
            Err(error) => {
                failures = failures.saturating_add(1);
                if failures == PERSISTENT {
                    warn!(
                        resource,
                        "cannot watch, and will keep trying: {}",
                        cause(error)
                    );
                }
                let pause = Duration::from_millis(fastrand::u64(250..500));
                sleep(pause * failures.min(8)).await;
            }
        }
    }
}

/// One broken connection is routine, and RBAC takes a moment after an installation.
const PERSISTENT: u32 = 3;

fn cause(error: watcher::Error) -> api::Error {
    match error {
        watcher::Error::InitialListFailed(error)
        | watcher::Error::WatchStartFailed(error)
        | watcher::Error::WatchFailed(error) => error.into(),
        watcher::Error::WatchError(status) => api::Error::Refused(status),
        error @ watcher::Error::NoResourceVersion => api::Error::NoAnswer(error.to_string()),
    }
}
