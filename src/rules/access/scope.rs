//! Which repositories a grant's patterns reach.
//!
//! ACR has no wildcard that can be trusted, so a token is asked for by exact names, and each of
//! them passes [`matches`] on its way there.

use std::collections::BTreeMap;

use wildmatch::WildMatch;

use crate::config::{
    Rights,
    pattern::{
        Variable, {self},
    },
    syntax,
};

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
                "its label {key} is not valid in a repository's name, which must be in lower case"
            )),
            None => Err(format!("it has no label {key}")),
        },
    })?;
    pattern::check(&filled).map_err(|_| "the name would not be valid".to_owned())?;
    Ok(filled)
}

/// Whether `rights`, filled in, reach the repository `name`.
pub fn matches(rights: &Rights, name: &str) -> bool {
    rights.patterns().is_none() || is_listed(rights, name) || is_under_prefix(rights, name)
}

/// Whether the pattern `wide` reaches all that `narrow` does. Each is a name or a prefix.
pub fn includes(wide: &str, narrow: &str) -> bool {
    wide == narrow || pattern::prefix(wide).is_some_and(|prefix| narrow.starts_with(prefix))
}

/// Whether some repository fits both patterns.
pub fn overlap(one: &str, other: &str) -> bool {
    includes(one, other) || includes(other, one)
}

fn is_listed(rights: &Rights, name: &str) -> bool {
    let patterns = rights.patterns().unwrap_or_default();
    pattern::prefix(name).is_none() && patterns.binary_search_by(|one| (**one).cmp(name)).is_ok()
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

fn is_under_prefix(rights: &Rights, name: &str) -> bool {
    rights.prefixes().any(|prefix| name.starts_with(prefix)) && syntax::is_oci_repository(name)
}

/// Whether a prefix alone grants `name`, so that a token has it only once pullkey has learnt of it.
pub fn is_by_prefix(rights: &Rights, name: &str) -> bool {
    is_under_prefix(rights, name) && !is_listed(rights, name)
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
    let listed = rights.listed().map(String::from);
    listed.chain(probes(rights)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> Vec<String> {
        text.split_whitespace().map(Into::into).collect()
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
}
