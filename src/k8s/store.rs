//! Summaries of objects, fed by a watch and by our own reads and writes.
//!
//! What we learn directly is ahead of the watch, and resource versions decide between the two.
//! A re-list updates the map in place, so that it costs no second copy and leaves no gap.

use std::{collections::BTreeMap, mem, ops::Bound};

use kube::Resource;
use parking_lot::RwLock;
use tokio::sync::SetOnce;

/// A resource version. Within one kind of object they are ordered integers.
pub type Version = u64;

pub fn version_of(object: &impl Resource) -> Version {
    let version = object.meta().resource_version.as_ref();
    version
        .and_then(|version| version.parse().ok())
        .unwrap_or_default()
}

pub struct Store<V> {
    state: RwLock<State<V>>,
    synced: SetOnce<()>,
    on_change: Box<dyn Fn(&str) + Send + Sync>,
}

struct State<V> {
    items: BTreeMap<Box<str>, Item<V>>,
    /// Counts lists. An item that the latest one has not touched is gone.
    listing: u32,
    /// Everything up to this version has come through the watch.
    watched: Version,
    /// The newest version in the list that is under way.
    listed: Version,
}

struct Item<V> {
    value: V,
    version: Version,
    listing: u32,
}

impl<V: Clone + PartialEq> Store<V> {
    /// `on_change` gets the key of each summary that appears, differs or goes.
    pub fn new(on_change: impl Fn(&str) + Send + Sync + 'static) -> Self {
        let state = State {
            items: BTreeMap::new(),
            listing: 0,
            watched: 0,
            listed: 0,
        };
        Self {
            state: RwLock::new(state),
            synced: SetOnce::new(),
            on_change: Box::new(on_change),
        }
    }

    pub fn get(&self, key: &str) -> Option<V> {
        Some(self.versioned(key)?.1)
    }

    pub fn versioned(&self, key: &str) -> Option<(Version, V)> {
        let state = self.state.read();
        state
            .items
            .get(key)
            .map(|item| (item.version, item.value.clone()))
    }

    /// The rest of each key that starts with `prefix` and whose summary is `wanted`.
    pub fn keys(&self, prefix: &str, wanted: impl Fn(&V) -> bool) -> Vec<Box<str>> {
        let state = self.state.read();
        let found = state
            .starting_with(prefix)
            .filter(|(_, value)| wanted(value));
        found.map(|(key, _)| key.into()).collect()
    }

    /// The summary under each key that starts with `prefix`, as far as `keep` makes something of it.
    pub fn values<T>(&self, prefix: &str, keep: impl Fn(&V) -> Option<T>) -> Vec<T> {
        let state = self.state.read();
        let items = state.starting_with(prefix);
        items.filter_map(|(_, value)| keep(value)).collect()
    }

    pub fn is_synced(&self) -> bool {
        self.synced.initialized()
    }

    pub async fn synced(&self) {
        self.synced.wait().await;
    }

    /// Takes in the result of a read or a write, unless the watch has already passed it. A version
    /// that is known already can be given a new summary.
    pub fn learn(&self, key: &str, version: Version, value: V) {
        let mut state = self.state.write();
        let known = state.version(key);
        if version == known || version > known.max(state.watched) {
            self.put(&mut state, key, version, value);
        }
    }

    /// Takes in that the object is gone, unless it has been seen after `version`.
    pub fn forget(&self, key: &str, version: Version) {
        let mut state = self.state.write();
        if state.version(key) <= version && state.items.remove(key).is_some() {
            (self.on_change)(key);
        }
    }

    pub(super) fn applied(&self, key: &str, version: Version, value: V) {
        let mut state = self.state.write();
        state.watched = version;
        if state.version(key) < version {
            self.put(&mut state, key, version, value);
        }
    }

    pub(super) fn deleted(&self, key: &str, version: Version) {
        self.state.write().watched = version;
        self.forget(key, version);
    }

    pub(super) fn list_started(&self) {
        let mut state = self.state.write();
        state.listing = state.listing.wrapping_add(1);
        state.listed = 0;
    }

    pub(super) fn listed(&self, key: &str, version: Version, value: V) {
        let mut state = self.state.write();
        state.listed = state.listed.max(version);
        // Anything from before the list gives way, even to a lower version: etcd may be restored.
        let newer = |item: &Item<V>| item.listing == state.listing && item.version > version;
        if !state.items.get(key).is_some_and(newer) {
            self.put(&mut state, key, version, value);
        }
    }

    pub(super) fn list_ended(&self) {
        let mut state = self.state.write();
        state.watched = state.listed;
        let listing = state.listing;
        for (key, _) in state
            .items
            .extract_if(.., |_, item| item.listing != listing)
        {
            (self.on_change)(&key);
        }
        if self.synced.set(()).is_ok() {
            // Keys that come in order leave the tree's nodes half empty, and collecting packs them.
            state.items = mem::take(&mut state.items).into_iter().collect();
            // That nothing is there is news too.
            (self.on_change)("");
        }
    }

    fn put(&self, state: &mut State<V>, key: &str, version: Version, value: V) {
        let listing = state.listing;
        match state.items.get_mut(key) {
            Some(item) if item.value == value => (item.version, item.listing) = (version, listing),
            _ => {
                state.items.insert(
                    key.into(),
                    Item {
                        value,
                        version,
                        listing,
                    },
                );
                (self.on_change)(key);
            }
        }
    }
}

impl<V> State<V> {
    /// With `prefix` taken off each key.
    fn starting_with<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a V)> {
        let from_prefix = (Bound::Included(prefix), Bound::Unbounded);
        let items = self.items.range::<str, _>(from_prefix);
        items.map_while(move |(key, item)| Some((key.strip_prefix(prefix)?, &item.value)))
    }

    fn version(&self, key: &str) -> Version {
        self.items.get(key).map_or(0, |item| item.version)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_late_watch_event_does_not_undo_our_write() {
        let store = Store::new(|_| {});
        store.learn("a", 9, "written");
        store.applied("a", 7, "older");
        store.deleted("a", 8);
        assert_eq!(store.get("a"), Some("written"));
    }

    #[test]
    fn a_late_reply_does_not_bring_back_what_the_watch_saw_deleted() {
        let store = Store::new(|_| {});
        store.applied("a", 9, "written");
        store.deleted("a", 10);
        store.learn("a", 9, "written");
        assert_eq!(store.get("a"), None);
    }

    #[test]
    fn a_relist_reports_only_what_changed_and_keeps_what_we_wrote_meanwhile() {
        let (sender, changes) = mpsc::channel();
        let store = Store::new(move |key| sender.send(key.to_owned()).unwrap());
        store.list_ended();
        for (version, key) in (1..).zip(["gone", "same", "written"]) {
            store.applied(key, version, "old");
        }
        changes.try_iter().for_each(drop);

        store.list_started();
        store.learn("written", 9, "new");
        store.listed("same", 2, "old");
        store.listed("written", 3, "old");
        assert_eq!(store.get("gone"), Some("old"));
        store.list_ended();

        assert_eq!(changes.try_iter().collect::<Vec<_>>(), ["written", "gone"]);
        assert_eq!(store.get("written"), Some("new"));
    }

    #[test]
    fn keys_stay_within_their_prefix() {
        let store = Store::new(|_| {});
        for key in ["shop-eu/a", "shop/a", "shop/b", "shops/a"] {
            store.learn(key, 1, key);
        }
        assert_eq!(store.keys("shop/", |key| key.ends_with('a')), ["a".into()]);
    }
}
