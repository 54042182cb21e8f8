//! A namespace's access in words: what its Secret records, and what a write changes.
//!
//! A tenant can write the record, so it informs people and decides nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{Deserialize, Serialize};

use crate::{
    config::{Grant, Host, Rights},
    rules::digest::Digest,
};

/// Keeps the annotation and the log line short.
const MAX_PATTERNS: usize = 50;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Access {
    identity: String,
    /// `None` means the whole registry.
    repositories: Option<Vec<String>>,
    /// How many patterns `repositories` has no room for.
    more: usize,
    allow_push: bool,
}

/// What a Secret says of each registry. Either part may be missing or damaged.
pub type Held = BTreeMap<Host, (Option<Digest>, Option<Access>)>;

impl Access {
    pub fn of(grant: &Grant) -> Self {
        let patterns = grant.rights.patterns();
        Self {
            identity: grant.identity_name.clone(),
            repositories: patterns.map(|all| all.iter().take(MAX_PATTERNS).cloned().collect()),
            more: patterns
                .unwrap_or_default()
                .len()
                .saturating_sub(MAX_PATTERNS),
            allow_push: grant.rights == Rights::Any && grant.acr().is_some(),
        }
    }

    /// What can be pulled, unless the record is cut short.
    pub fn rights(&self) -> Option<Rights> {
        (self.more == 0).then(|| {
            self.repositories
                .clone()
                .map_or(Rights::PullOnly, Rights::Repositories)
        })
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut what = match &self.repositories {
            Some(patterns) => patterns.join(", "),
            None if self.allow_push => "the whole registry, push included,".into(),
            None => "the whole registry".into(),
        };
        what.extend((self.more > 0).then(|| format!(" and {} more", self.more)));
        let [what, who] = [&what, &self.identity].map(|text| text.escape_debug().to_string());
        write!(f, "{what:.2000} as {who:.100}")
    }
}

/// A sentence for each registry whose grant differs, or `None` if none does.
pub fn changes(before: &Held, after: &Held) -> Option<String> {
    let words = |held: Option<&(_, Option<Access>)>| match held {
        None => "nothing".into(),
        Some((_, None)) => "rights that were not recorded".into(),
        Some((_, Some(access))) => access.to_string(),
    };
    let sentence = |server: &Host| {
        let (old, new) = (before.get(server), after.get(server));
        let (was, is) = (words(old), words(new));
        match old.and_then(|old| old.0).zip(new.and_then(|new| new.0)) {
            Some((old, new)) if old == new => None,
            Some(_) if was == is => Some(format!(
                "{server}: is still {is}, but that identity or its list has changed."
            )),
            _ => (was != is).then(|| format!("{server}: was {was}; is now {is}.")),
        }
    };
    let servers: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    let sentences: Vec<_> = servers.into_iter().filter_map(sentence).collect();
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;

    fn held(digest: Option<&str>, keys: &str) -> Held {
        let grant = &Settings::example(&format!("registries: [{{server: a.azurecr.io, {keys}}}]"))
            .grants[0];
        [(
            grant.server.clone(),
            (
                digest.map(|text| Digest::of([text])),
                Some(Access::of(grant)),
            ),
        )]
        .into()
    }

    #[test]
    fn a_change_has_the_old_and_the_new_rights_and_a_repair_is_none() {
        let (whole, shop) = (
            held(Some("whole"), ""),
            held(Some("shop"), "repositories: [shop/*]"),
        );
        for (before, after, expected) in [
            (
                &Held::new(),
                &whole,
                Some("was nothing; is now the whole registry as default."),
            ),
            (
                &whole,
                &shop,
                Some("was the whole registry as default; is now shop/* as default."),
            ),
            (
                &shop,
                &Held::new(),
                Some("was shop/* as default; is now nothing."),
            ),
            (
                &whole,
                &held(Some("push"), "allowPush: true"),
                Some("is now the whole registry, push included, as"),
            ),
            (
                &whole,
                &held(Some("another client"), ""),
                Some("that identity or its list has changed"),
            ),
            (&whole, &whole, None),
            (&held(None, ""), &whole, None),
        ] {
            let said = changes(before, after);
            assert_eq!(said.is_some(), expected.is_some(), "{said:?}");
            assert!(
                said.unwrap_or_default()
                    .contains(expected.unwrap_or_default()),
                "{expected:?}"
            );
        }
    }

    #[test]
    fn a_forged_record_stays_on_one_short_line() {
        let forged = Access {
            identity: "a\nERROR".repeat(1000),
            ..Access::default()
        };
        let text = forged.to_string();
        assert!(text.len() < 200 && !text.contains('\n'), "{text}");
    }
}
