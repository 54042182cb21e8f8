//! From a grant's patterns to the exact names that a namespace's tokens are asked for.
//!
//! ACR has no wildcard that can be trusted, so every name passes [`matches`] on its way there.
//! Under one grant a Secret's names only grow, so writers that know different ones never undo
//! each other.

use std::collections::{BTreeMap, HashSet};

use wildmatch::WildMatch;

use super::packing;
use crate::config::{
    Rights,
    pattern::{self, Variable},
    syntax,
};

/// For one namespace and registry. The catalog may fill half, which leaves the rest to pods.
pub const MAX_NAMES: usize = 1000;
/// For all of a Secret's names together, likewise. It keeps the Secret under 512 KiB.
pub const MAX_BYTES: usize = 400 << 10;
/// Need not exist: asking for a token creates nothing.
pub const PROBE: &str = "pullkey-probe";

/// The pattern for one namespace. The error says which variable is missing or unfit.
pub fn fill(
    template: &str,
    namespace: &str,
    labels: &BTreeMap<String, String>,
) -> Result<String, String> {
    let filled = pattern::substitute(template, |variable| match variable {
        Variable::Namespace => Ok(namespace),
        Variable::Label(key) => match labels.get(key) {
            Some(value) if !value.contains('/') && syntax::is_oci_repository(value) => Ok(value),
            Some(_) => Err(format!(
                "its label {key} is not valid in a repository's name"
            )),
            None => Err(format!("it has no label {key}")),
        },
    })?;
    pattern::check(&filled).map_err(|_| "the name would not be valid".to_owned())?;
    Ok(filled)
}

/// Whether `rights`, filled in, reach the repository `name`.
pub fn matches(rights: &Rights, name: &str) -> bool {
    rights.patterns().is_none_or(|patterns| {
        patterns
            .iter()
            .any(|one| one == name && pattern::prefix(one).is_none())
    }) || is_under_prefix(rights, name)
}

/// Whether `rights`, as written, reach `name` for some namespace or other.
pub fn may_match(rights: &Rights, name: &str) -> bool {
    let fits = |template: &String| {
        let glob = pattern::substitute(template, |_| Ok("?*"));
        glob.is_ok_and(|glob| WildMatch::new(&glob).matches(name))
    };
    rights
        .patterns()
        .is_none_or(|patterns| patterns.iter().any(fits))
}

pub fn is_under_prefix(rights: &Rights, name: &str) -> bool {
    rights.prefixes().any(|prefix| name.starts_with(prefix)) && syntax::is_oci_repository(name)
}

/// The most pressing reason to give an entry more names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Growth {
    #[default]
    None,
    Routine,
    /// A pod is waiting for one.
    ForPods,
}

/// Where names come from. Anybody may have written any of them.
#[derive(Clone, Copy, Default)]
pub struct Known<'a> {
    /// What the Secret says that it covers.
    pub stored: &'a [String],
    /// What pods have named since.
    pub asked: &'a [String],
    /// Sorted.
    pub catalog: &'a [Box<str>],
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    /// With those that matter most first.
    pub names: Vec<String>,
    pub growth: Growth,
    /// Asked for, but past the limits.
    pub refused: Vec<String>,
    /// Whether the catalog has more than there is room for.
    pub is_partial: bool,
}

impl Coverage {
    /// `bytes` is this grant's share of [`MAX_BYTES`].
    pub fn of(rights: &Rights, known: Known, bytes: usize) -> Self {
        let patterns = rights.patterns().unwrap_or_default().iter();
        let listed = patterns.filter(|one| pattern::prefix(one).is_none());
        let mut names: Vec<&str> = listed.map(String::as_str).collect();
        let listed = names.len();
        let mut add = |found: &mut dyn Iterator<Item = _>, share: usize| {
            let (start, mut seen) = (names.len(), HashSet::<&str>::from_iter(names.clone()));
            let new = found.filter(|&name| is_under_prefix(rights, name) && seen.insert(name));
            names.extend(new.take(MAX_NAMES));
            if names.len() == start {
                return (0, Vec::new());
            }
            let fitting =
                packing::fitting(&names[..names.len().min(MAX_NAMES / share)], bytes / share);
            let left_out = names.split_off(fitting.max(start));
            (names.len() - start, left_out)
        };
        let (stored, _) = add(&mut known.stored.iter().map(String::as_str), 1);
        let (asked, refused) = add(&mut known.asked.iter().map(String::as_str), 1);
        let (cataloged, left_out) = add(
            &mut rights
                .prefixes()
                .flat_map(|prefix| under(known.catalog, prefix)),
            2,
        );
        names[listed..listed + stored + asked].rotate_right(asked);
        Self {
            names: names.into_iter().map(Into::into).collect(),
            growth: match (asked, cataloged) {
                (1.., _) => Growth::ForPods,
                (0, 1..) => Growth::Routine,
                (0, 0) => Growth::None,
            },
            refused: refused.into_iter().map(Into::into).collect(),
            is_partial: !left_out.is_empty(),
        }
    }
}

fn under<'a>(catalog: &'a [Box<str>], prefix: &'a str) -> impl Iterator<Item = &'a str> {
    let start = catalog.partition_point(|name| **name < *prefix);
    catalog[start..]
        .iter()
        .map(|name| &**name)
        .take_while(move |name| name.starts_with(prefix))
}

/// A name under each prefix, for a token that is needed before any real one is known.
pub fn probes(rights: &Rights) -> Vec<String> {
    let probe = |prefix: &str| {
        let name = [prefix, PROBE].concat();
        name[..name.len().min(syntax::MAX_REPOSITORY)]
            .trim_end_matches('-')
            .to_owned()
    };
    rights
        .prefixes()
        .map(probe)
        .filter(|name| is_under_prefix(rights, name))
        .collect()
}

/// The listed names, and then the [`probes`].
pub fn samples(rights: &Rights) -> Vec<String> {
    let mut names = Coverage::of(rights, Known::default(), MAX_BYTES).names;
    names.extend(probes(rights));
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> Vec<String> {
        text.split_whitespace().map(Into::into).collect()
    }

    fn cover(stored: &[String], asked: &[String], catalog: &[String]) -> Coverage {
        let mut catalog: Vec<Box<str>> = catalog.iter().map(|name| name.as_str().into()).collect();
        catalog.sort();
        let known = Known {
            stored,
            asked,
            catalog: &catalog,
        };
        Coverage::of(
            &Rights::Repositories(words("listed shop/*")),
            known,
            MAX_BYTES,
        )
    }

    #[test]
    fn a_label_is_text_and_an_unfit_one_drops_the_pattern() {
        let fill = |value: &str| {
            let labels = [("example.com/team".into(), value.into())].into();
            fill("{labels.example.com/team}/{namespace}/*", "prod", &labels).ok()
        };
        assert_eq!(fill("shop-1.a_b").as_deref(), Some("shop-1.a_b/prod/*"));
        for value in [
            "",
            "*",
            "..",
            "a..b",
            "Shop",
            "a b",
            "a/b",
            "a:pull",
            "a,b",
            "{namespace}",
            "a.azurecr.io",
        ] {
            assert_eq!(fill(value), None, "{value}");
        }
        assert!(
            super::fill("{labels.team}/*", "prod", &BTreeMap::new())
                .unwrap_err()
                .contains("no label team")
        );
    }

    #[test]
    fn a_prefix_matches_whole_parts_at_any_depth() {
        let rights = Rights::Repositories(words("base shop/*"));
        for name in ["base", "shop/api", "shop/a/b/c"] {
            assert!(matches(&rights, name), "{name}");
        }
        for name in [
            "shop",
            "shop/",
            "shop-old/api",
            "base/a",
            "shop/*",
            "shop/../bank",
            "shop/a b",
            "shop/A",
            "shop/a:push",
        ] {
            assert!(!matches(&rights, name), "{name}");
        }
    }

    #[test]
    fn names_are_the_listed_then_those_of_pods_then_the_catalogs() {
        for (stored, asked, catalog, names, growth) in [
            ("", "", "bank/a shop shopping/a", "listed", Growth::None),
            (
                "shop/z bank/a shop/*",
                "shop/z",
                "",
                "listed shop/z",
                Growth::None,
            ),
            (
                "shop/z",
                "",
                "shop/a shop/z",
                "listed shop/z shop/a",
                Growth::Routine,
            ),
            (
                "shop/z",
                "shop/y bank/a",
                "shop/a",
                "listed shop/y shop/z shop/a",
                Growth::ForPods,
            ),
        ] {
            let coverage = cover(&words(stored), &words(asked), &words(catalog));
            assert_eq!((coverage.names, coverage.growth), (words(names), growth));
        }
    }

    #[test]
    fn the_catalog_leaves_half_to_pods_and_nothing_stored_is_pushed_out() {
        let numbered = |stem: &str, count| -> Vec<_> {
            (0..count).map(|n| format!("shop/{stem}-{n}")).collect()
        };
        let first = cover(&[], &[], &numbered("cataloged", 2000));
        assert_eq!((first.names.len(), first.is_partial), (500, true));

        let second = cover(&first.names, &numbered("used", 501), &numbered("other", 9));
        assert_eq!(
            (second.names.len(), &second.refused),
            (1000, &words("shop/used-500"))
        );
        assert!(first.names.iter().all(|name| second.names.contains(name)));

        let third = cover(&second.names, &second.refused, &numbered("other", 9));
        assert_eq!((third.names, third.growth), (second.names, Growth::None));
        assert_eq!(cover(&numbered("forged", 5000), &[], &[]).names.len(), 1000);
    }
}
