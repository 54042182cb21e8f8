//! Which repositories a namespace's tokens should name, when a prefix allows more than they can.
//!
//! Nothing is remembered. The names follow from the grant, the pods that exist, the catalog and the
//! Secret itself, in that order, and leave from the end when room is short.

use std::{
    collections::HashSet,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use super::{packing, scope};
use crate::config::{Grant, pattern};

/// For one namespace and registry.
pub const MAX_NAMES: usize = 1000;
/// For all of a Secret's names together. It keeps the Secret under 512 KiB.
pub const MAX_BYTES: usize = 400 << 10;

/// Where names come from. A tenant can write any of them, so each is checked against the grant.
#[derive(Clone, Copy, Default)]
pub struct NameSources<'a> {
    /// What the namespace's pods name, newest first. `None` on a replica that has not listed them.
    pub pods: Option<&'a [&'a str]>,
    /// What the pods that are being reviewed name.
    pub asked: &'a [&'a str],
    /// Sorted.
    pub catalog: &'a [Box<str>],
    /// Whether the catalog's last listing was whole.
    pub is_catalog_complete: bool,
    /// What the Secret has already.
    pub stored: &'a [String],
    /// Whether the entry is due for its renewal, at which names that are of no use are dropped.
    pub is_renewal: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WantedNames {
    /// With those that matter most first.
    pub all: Vec<String>,
    /// How many of `all`, from the first, are listed by name.
    listed: usize,
    /// How many are listed, or named by a pod.
    in_use: usize,
    /// A name of a pod's for which there is no room.
    pub left_out_in_use: Option<String>,
    /// Whether the catalog has more than there is room for.
    pub is_catalog_cut: bool,
}

impl WantedNames {
    /// `bytes` is this grant's share of [`MAX_BYTES`].
    pub fn of(grant: &Grant, sources: NameSources, bytes: usize) -> Self {
        let mut list = NameList::of_listed(grant, bytes);
        let listed = list.names.len();
        let of_pods = sources.pods.unwrap_or_default().iter().chain(sources.asked);
        let left_out_in_use = list.extend(of_pods.copied()).map(String::from);
        let in_use = list.names.len();

        let stored = || sources.stored.iter().map(String::as_str);
        // Without the list of pods, any stored name may be one that a pod needs.
        if sources.pods.is_none() {
            list.extend(stored());
        }
        let catalog_start = list.names.len();
        let is_catalog_cut = list
            .extend(in_equal_shares(grant, sources.catalog))
            .is_some();
        // The first names go under the host's key, which is the only one that some readers use.
        list.names[catalog_start..].sort_by_key(|name| !is_from_template(grant, name));
        // Where there is no whole catalog, a name that no pod has now may be an idle CronJob's.
        if !(sources.is_renewal && sources.is_catalog_complete) {
            list.extend(stored());
        }
        Self {
            all: list.names.into_iter().map(Into::into).collect(),
            listed,
            in_use,
            left_out_in_use,
            is_catalog_cut,
        }
    }

    /// Those that only a prefix grants.
    pub fn by_prefix(&self) -> &[String] {
        &self.all[self.listed..]
    }

    /// Those of [`Self::by_prefix`] that a pod names.
    pub fn of_pods(&self) -> &[String] {
        &self.all[self.listed..self.in_use]
    }
}

/// Takes names until one finds no room.
struct NameList<'a> {
    grant: &'a Grant,
    bytes: usize,
    names: Vec<&'a str>,
    seen: HashSet<&'a str>,
    is_full: bool,
}

impl<'a> NameList<'a> {
    fn of_listed(grant: &'a Grant, bytes: usize) -> Self {
        Self {
            grant,
            bytes,
            names: grant.rights.listed().collect(),
            seen: HashSet::new(),
            is_full: false,
        }
    }

    /// Adds those of `more` that a prefix grants. Returns the first for which there is no room.
    fn extend(&mut self, more: impl Iterator<Item = &'a str>) -> Option<&'a str> {
        let start = self.names.len();
        let mut new = more
            .filter(|name| scope::is_by_prefix(&self.grant.rights, name) && self.seen.insert(name));
        if self.is_full {
            return new.next();
        }
        self.names
            .extend(new.take(MAX_NAMES.saturating_sub(start) + 1));
        if self.names.len() == start {
            return None;
        }
        let most = self.names.len().min(MAX_NAMES);
        let kept = packing::fitting(&self.names[..most], self.bytes).max(start);
        let left_out = self.names.get(kept).copied();
        self.names.truncate(kept);
        self.is_full = left_out.is_some();
        left_out
    }
}

/// The catalog's names under the grant's prefixes, taking one from each prefix in turn.
fn in_equal_shares<'a>(grant: &Grant, catalog: &'a [Box<str>]) -> impl Iterator<Item = &'a str> {
    let under = |prefix: &str| {
        let rest = &catalog[catalog.partition_point(|name| **name < *prefix)..];
        &rest[..rest.partition_point(|name| name.starts_with(prefix))]
    };
    let shares: Vec<_> = grant.rights.prefixes().map(under).collect();
    let (count, longest) = (shares.len(), shares.iter().map(|share| share.len()).max());
    (0..count * longest.unwrap_or_default())
        .filter_map(move |turn| Some(&**shares[turn % count].get(turn / count)?))
}

fn is_from_template(grant: &Grant, name: &str) -> bool {
    let mut prefixes = grant
        .from_templates
        .iter()
        .filter_map(|one| pattern::prefix(one));
    prefixes.any(|prefix| name.starts_with(prefix))
}

/// Names as hashes, which are enough to tell whether one is there and take a fixed room in memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NameSet(Box<[u64]>);

impl NameSet {
    pub fn contains(&self, name: &str) -> bool {
        self.0.binary_search(&hash(name)).is_ok()
    }
}

impl<'a> FromIterator<&'a str> for NameSet {
    fn from_iter<I: IntoIterator<Item = &'a str>>(names: I) -> Self {
        let mut hashes: Box<[u64]> = names.into_iter().map(hash).collect();
        hashes.sort_unstable();
        Self(hashes)
    }
}

fn hash(name: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        config::{INJECT, Settings},
        rules::access::grants::OptIn,
    };

    fn words(text: &str) -> Vec<String> {
        text.split_whitespace().map(Into::into).collect()
    }

    fn numbered(stem: &str, count: usize) -> Vec<String> {
        (0..count).map(|n| format!("{stem}-{n:04}")).collect()
    }

    /// For the namespace `shop`, which is granted `listed`, `base/*` and `shop/*`.
    fn wanted(
        pods: Option<&[String]>,
        asked: &[String],
        catalog: &[String],
        stored: &[String],
    ) -> WantedNames {
        fn borrowed(names: &[String]) -> Vec<&str> {
            names.iter().map(String::as_str).collect()
        }
        let settings = Settings::example(
            "registries: [{server: a.azurecr.io, repositories: [listed, base/*, '{namespace}/*']}]",
        );
        let labels = [(INJECT.into(), "enabled".into())].into();
        let mut catalog: Vec<Box<str>> = catalog.iter().map(|name| name.as_str().into()).collect();
        catalog.sort();
        let pods = pods.map(borrowed);
        let sources = NameSources {
            pods: pods.as_deref(),
            asked: &borrowed(asked),
            catalog: &catalog,
            stored,
            ..NameSources::default()
        };
        let opt_in = OptIn::of(&settings, "shop", &labels);
        WantedNames::of(&opt_in.grants()[0], sources, MAX_BYTES)
    }

    #[test]
    fn names_are_the_listed_then_those_of_pods_then_the_catalogs_then_the_stored() {
        let names = wanted(
            Some(&words("shop/pod bank/pod listed")),
            &words("shop/asked shop/* shop/pod"),
            &words("bank/a base/a shop shop/a shop/pod shopping/a"),
            &words("shop/old bank/old shop/a"),
        );
        assert_eq!(
            names.all,
            words("listed shop/pod shop/asked shop/a base/a shop/old")
        );
        assert_eq!(names.of_pods(), words("shop/pod shop/asked"));
    }

    #[test]
    fn a_replica_that_has_not_listed_the_pods_puts_stored_names_before_the_catalog() {
        let (catalog, stored) = (numbered("base/a", 2000), numbered("shop/used", 999));
        let names = wanted(None, &words("shop/new"), &catalog, &stored);
        assert_eq!(names.all[..3], words("listed shop/new shop/used-0000"));
        assert_eq!(names.all.last().unwrap(), "shop/used-0997");
    }

    #[test]
    fn dead_names_give_way_to_a_pods_and_to_the_catalogs() {
        let dead = numbered("shop/dead", 5000);
        let names = wanted(Some(&words("shop/real")), &[], &words("shop/made"), &dead);
        assert_eq!(names.all[..3], words("listed shop/real shop/made"));
        assert_eq!((names.all.len(), names.is_catalog_cut), (MAX_NAMES, false));
    }

    #[test]
    fn a_dead_name_is_dropped_only_at_a_renewal_that_knows_the_pods_and_the_whole_catalog() {
        let settings =
            Settings::example("registries: [{server: a.azurecr.io, repositories: [shop/*]}]");
        for (knows_pods, is_catalog_complete, is_renewal, is_kept) in [
            (true, true, true, false),
            (false, true, true, true),
            (true, false, true, true),
            (true, true, false, true),
        ] {
            let sources = NameSources {
                pods: knows_pods.then_some(&[]),
                is_catalog_complete,
                stored: &words("shop/dead"),
                is_renewal,
                ..NameSources::default()
            };
            let names = WantedNames::of(&settings.grants[0], sources, MAX_BYTES);
            assert_eq!(names.all.len(), usize::from(is_kept));
        }
    }

    #[test]
    fn prefixes_share_the_room_equally_and_a_small_one_is_whole() {
        for (own, taken) in [(2, 2), (2000, 499)] {
            let catalog = [numbered("base/a", 2000), numbered("shop/a", own)].concat();
            let names = wanted(Some(&[]), &[], &catalog, &[]);
            assert_eq!(names.by_prefix()[..taken], numbered("shop/a", taken));
            assert_eq!(names.by_prefix()[taken..], numbered("base/a", 999 - taken));
            assert!(names.is_catalog_cut);
        }
    }

    #[test]
    fn when_pods_name_more_than_there_is_room_for_the_newest_are_covered() {
        let long = format!("shop/{}", "a".repeat(240));
        for (stem, room) in [("shop/a", 999..1000), (&*long, 400..600)] {
            let pods = numbered(stem, 1500);
            let names = wanted(Some(&pods), &[], &words("base/a"), &[]);
            let covered = names.of_pods().len();
            assert!(room.contains(&covered), "{covered}");
            assert_eq!(names.by_prefix(), &pods[..covered]);
            assert_eq!(names.left_out_in_use.as_ref(), Some(&pods[covered]));
        }
    }
}
