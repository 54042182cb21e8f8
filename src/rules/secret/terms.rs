//! What an entry says that it gives: as whom, and with which rights.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{Deserialize, Serialize};

use crate::{
    config::{Host, Rights},
    rules::digest::Digest,
};

/// Keeps an event and its log line short.
const PATTERNS_SHOWN: usize = 50;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Terms {
    pub identity: StatedIdentity,
    /// `None` for an entry of an older format that does not state them in full.
    pub rights: Option<Rights>,
}

/// This is part of the stored record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StatedIdentity {
    /// Its key under `identities`.
    pub name: String,
    pub kind: IdentityKind,
    /// Tells it from any other of its kind, whatever their names. `None` if that is not known.
    pub id: Option<Digest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum IdentityKind {
    /// An Azure identity of pullkey's own.
    Azure,
    /// An Azure identity that the namespace has brought.
    Namespace,
    Static,
}

impl Terms {
    /// Whether nothing shows that `other` gives anything else. An identity's name gives nothing.
    fn gives_the_same_as(&self, other: &Self) -> bool {
        let is_same_identity = match self.identity.id.zip(other.identity.id) {
            Some((own, others)) => own == others,
            None => self.identity.name == other.identity.name,
        };
        is_same_identity && self.rights == other.rights
    }
}

impl fmt::Display for Terms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match &self.rights {
            None => return f.write_str("rights that were not recorded"),
            Some(Rights::Repositories(patterns)) => match patterns.split_at_checked(PATTERNS_SHOWN)
            {
                Some((shown, more @ [_, ..])) => {
                    format!("{} and {} more", shown.join(", "), more.len())
                }
                _ => patterns.join(", "),
            },
            Some(Rights::Any) if self.identity.kind != IdentityKind::Static => {
                "the whole registry, push included,".into()
            }
            Some(Rights::Any | Rights::PullOnly) => "the whole registry".into(),
        };
        // A tenant can write both of these.
        let [what, who] = [&what, &self.identity.name].map(|text| text.escape_debug().to_string());
        write!(f, "{what:.2000} as {who:.100}")
    }
}

/// A sentence for each registry whose terms differ, or `None` if none does.
pub fn changes(before: &BTreeMap<Host, Terms>, after: &BTreeMap<Host, Terms>) -> Option<String> {
    /// A forged record can name any number of hosts.
    const MOST_SENTENCES: usize = 20;
    let words = |terms: Option<&Terms>| terms.map_or("nothing".into(), Terms::to_string);
    let sentence = |server: &Host| {
        let (old, new) = (before.get(server), after.get(server));
        let (was, is) = (words(old), words(new));
        match old.zip(new) {
            Some((old, new)) if old.gives_the_same_as(new) => None,
            _ if was == is => Some(format!(
                "{server}: is still {is}, but that identity or its list has changed."
            )),
            _ => Some(format!("{server}: was {was}; is now {is}.")),
        }
    };
    let servers: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    let sentences = servers.into_iter().filter_map(sentence);
    let sentences: Vec<_> = sentences.take(MOST_SENTENCES).collect();
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn terms(name: &str, id: &str, rights: Rights) -> BTreeMap<Host, Terms> {
        let identity = StatedIdentity {
            name: name.into(),
            kind: IdentityKind::Azure,
            id: Some(Digest::of([id])),
        };
        let rights = Some(rights);
        [("a.azurecr.io".parse().unwrap(), Terms { identity, rights })].into()
    }

    #[test]
    fn a_change_has_the_old_and_the_new_rights() {
        let (nothing, whole) = (BTreeMap::new(), terms("default", "1", Rights::PullOnly));
        let shop = terms("default", "1", Rights::Repositories(vec!["shop/*".into()]));
        let many = Rights::Repositories((100..160).map(|n| n.to_string()).collect());
        for (before, after, expected) in [
            (
                &nothing,
                &whole,
                "was nothing; is now the whole registry as default.",
            ),
            (
                &whole,
                &shop,
                "was the whole registry as default; is now shop/* as default.",
            ),
            (&shop, &nothing, "was shop/* as default; is now nothing."),
            (
                &whole,
                &terms("default", "1", Rights::Any),
                "is now the whole registry, push included, as",
            ),
            (
                &whole,
                &terms("default", "2", Rights::PullOnly),
                "that identity or its list has changed",
            ),
            (
                &whole,
                &terms("default", "1", many),
                "148, 149 and 10 more as default.",
            ),
        ] {
            let said = changes(before, after).unwrap();
            assert!(said.contains(expected), "{said}");
        }
    }

    #[test]
    fn an_identity_that_was_only_renamed_changes_nothing() {
        let [old, new] = ["old", "new"].map(|name| terms(name, "1", Rights::PullOnly));
        assert_eq!(changes(&old, &new), None);
    }

    #[test]
    fn a_forged_record_stays_on_one_short_line() {
        let forged = terms(&"a\nERROR".repeat(1000), "1", Rights::PullOnly);
        let text = changes(&forged, &BTreeMap::new()).unwrap();
        assert!(text.len() < 200 && !text.contains('\n'), "{text}");
    }
}
