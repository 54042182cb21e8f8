//! Watches that never end, and that say so once when they are in trouble.

use std::{fmt::Debug, pin::pin, time::Duration};

use futures::{Stream, StreamExt, stream};
use kube::{
    Api, Resource,
    runtime::watcher::{
        Config, Event, watcher, {self},
    },
};
use serde::de::DeserializeOwned;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tracing::{info, warn};

use super::{
    api,
    pages::{
        PageBudget, {self},
    },
    store::{Store, version_of},
};

/// The read timeout: longer than a watch lasts. It ends a list whose API server has vanished.
pub const SILENCE: Duration = Duration::from_secs(320);
/// A watch that is not working fails sooner than this, so one that has not is merely quiet.
const QUIET: Duration = SILENCE.saturating_add(Duration::from_mins(1));
/// One broken connection is routine, and RBAC takes a moment after an installation.
const PERSISTENT: u32 = 3;
/// At most: large objects come in smaller pages.
const PAGE_OBJECTS: u32 = 200;

/// A watch that has been silent for this long has nothing more to hand over.
const RUN_DRY: Duration = Duration::from_millis(1);
const BETWEEN_BATCHES: Duration = Duration::from_millis(50);

/// How soon a change reaches the store.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    AtOnce,
    /// For objects that change all the time. Waking up for each change costs more than reading it.
    InBatches,
}

pub trait Watchable:
    Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
}

impl<K> Watchable for K where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
}

pub fn all() -> Config {
    Config::default().page_size(PAGE_OBJECTS)
}

/// RBAC that names an object allows a watch only with this selector.
pub fn named(name: &str) -> Config {
    all().fields(&format!("metadata.name={name}"))
}

/// Keeps `store` in step with the cluster. `summarise` gives an object's key and what to keep.
pub async fn mirror<K: Watchable, V: Clone + PartialEq>(
    api: Api<K>,
    config: Config,
    store: &Store<V>,
    summarise: impl Fn(&K) -> (String, V),
) {
    let each = |object: &K| {
        let (key, value) = summarise(object);
        (key, Some(value))
    };
    mirror_some(api, config, Pace::AtOnce, store, each).await;
}

/// Like [`mirror`], but an object with no summary counts as absent.
pub async fn mirror_some<K: Watchable, V: Clone + PartialEq>(
    api: Api<K>,
    config: Config,
    pace: Pace,
    store: &Store<V>,
    summarise: impl Fn(&K) -> (String, Option<V>),
) {
    // Within one namespace, only single objects are watched.
    let api = match api.namespace() {
        Some(_) => api,
        None => Api::all(pages::sized(api.into_client(), PageBudget::SMALL)),
    };
    let events = match pace {
        Pace::AtOnce => watcher(api, config).left_stream(),
        Pace::InBatches => in_batches(watcher(api, config)).right_stream(),
    };
    for_each(events, |event| match event {
        Event::Init => store.list_started(),
        Event::InitApply(object) => {
            if let (key, Some(value)) = summarise(&object) {
                store.listed(&key, version_of(&object), value);
            }
        }
        Event::InitDone => store.list_ended(),
        Event::Apply(object) => match summarise(&object) {
            (key, Some(value)) => store.applied(&key, version_of(&object), value),
            (key, None) => store.deleted(&key, version_of(&object)),
        },
        Event::Delete(object) => store.deleted(&summarise(&object).0, version_of(&object)),
    })
    .await;
}

/// Rests whenever the changes have run dry. A list is never slowed.
fn in_batches<K>(
    events: impl Stream<Item = watcher::Result<Event<K>>>,
) -> impl Stream<Item = watcher::Result<Event<K>>> {
    stream::unfold(
        (Box::pin(events), false),
        |(mut events, was_change)| async move {
            let event = match timeout(RUN_DRY, events.next()).await {
                Ok(event) => event?,
                Err(_dry) => {
                    if was_change {
                        sleep(BETWEEN_BATCHES).await;
                    }
                    events.next().await?
                }
            };
            let is_change = matches!(event, Ok(Event::Apply(_) | Event::Delete(_)));
            Some((event, (events, is_change)))
        },
    )
}

/// Runs `body` with the latest state of one object, which is `None` until a change is signalled.
pub async fn follow<K: Watchable, F: Future<Output = ()>>(
    api: Api<K>,
    name: &str,
    body: impl FnOnce(watch::Receiver<Option<K>>) -> F,
) {
    let ((latest, receiver), mut listed) = (watch::channel(None), None);
    let watching = for_each(watcher(api, named(name)), |event| match event {
        Event::Init => listed = None,
        Event::InitApply(object) => listed = Some(object),
        Event::InitDone => _ = latest.send(listed.take()),
        Event::Apply(object) => _ = latest.send(Some(object)),
        Event::Delete(_) => _ = latest.send(None),
    });
    tokio::select! { () = watching => {}, () = body(receiver) => {} }
}

async fn for_each<K: Watchable>(
    events: impl Stream<Item = watcher::Result<Event<K>>>,
    mut handle: impl FnMut(Event<K>),
) {
    let (resource, mut events, mut failures) = (&*K::plural(&()), pin!(events), 0_u32);
    loop {
        let works = match timeout(QUIET, events.next()).await {
            Err(_quiet) => true,
            Ok(None) => return,
            Ok(Some(Ok(event))) => {
                // A list starts before anything has been sent, so it proves nothing.
                let works = !matches!(event, Event::Init);
                handle(event);
                works
            }
            // History has been compacted, and the watcher lists again.
            Ok(Some(Err(watcher::Error::WatchError(status)))) if status.code == 410 => false,
            Ok(Some(Err(error))) => {
                failures = failures.saturating_add(1);
                if failures == PERSISTENT {
                    warn!(
                        resource,
                        "cannot watch, and will keep trying: {}",
                        cause(error)
                    );
                }
                sleep(Duration::from_millis(fastrand::u64(250..500)) * failures.min(8)).await;
                false
            }
        };
        if works && std::mem::take(&mut failures) >= PERSISTENT {
            info!(resource, "the watch works again");
        }
    }
}

fn cause(error: watcher::Error) -> api::Error {
    match error {
        watcher::Error::InitialListFailed(error)
        | watcher::Error::WatchStartFailed(error)
        | watcher::Error::WatchFailed(error) => error.into(),
        watcher::Error::WatchError(status) => api::Error::Refused(status),
        error @ watcher::Error::NoResourceVersion => api::Error::NoAnswer(error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use k8s_openapi::api::core::v1::Namespace;

    use tokio::{
        task::yield_now,
        time::{Instant, sleep_until},
    };

    use super::*;

    /// The log of a watch that sees no object, and breaks after each of these pauses.
    async fn log_of(pauses: [Duration; 3]) -> String {
        let log = tempfile::NamedTempFile::new().unwrap();
        let lines = tracing_subscriber::fmt().with_writer(log.reopen().unwrap());
        let _logging = tracing::subscriber::set_default(lines.finish());
        let breaks = stream::iter(pauses).then(async |pause| {
            sleep(pause).await;
            Err(watcher::Error::NoResourceVersion)
        });
        for_each::<Namespace>(breaks, drop).await;
        fs::read_to_string(&log).unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn failures_in_a_row_are_reported_and_those_with_a_quiet_time_between_are_not() {
        assert!(log_of([Duration::ZERO; 3]).await.contains("cannot watch"));
        assert!(log_of([SILENCE; 3]).await.contains("cannot watch"));
        assert_eq!(log_of([Duration::from_mins(10); 3]).await, "");
    }

    #[tokio::test(start_paused = true)]
    async fn batches_keep_up_with_any_rate_of_changes() {
        for gap in [0, 1, 2, 20, 200].map(Duration::from_millis) {
            let start = Instant::now();
            let changes = stream::iter(0..1000).then(async |index| {
                let due = start + gap * index;
                sleep_until(due).await;
                // As from a socket, each change comes through another task.
                yield_now().await;
                Ok(Event::Apply(due))
            });
            let delays = in_batches(changes).map(|event| match event {
                Ok(Event::Apply(due)) => due.elapsed(),
                other => panic!("{other:?}"),
            });
            let delays: Vec<_> = delays.collect().await;
            assert_eq!(delays.len(), 1000);
            assert!(
                delays
                    .iter()
                    .all(|delay| *delay <= RUN_DRY + BETWEEN_BATCHES),
                "{gap:?}"
            );
        }
    }
}
