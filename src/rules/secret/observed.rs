//! All that memory keeps of a Secret. It holds no token, and its size does not follow what a tenant
//! has put in the Secret.

use jiff::Timestamp;

use super::{credential::Lifetime, entitlement::Fit};
use crate::{config::Host, rules::access::names::NameSet};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Observed {
    Ours(Contents),
    /// If it is a docker config that can be updated in place, this has the granted hosts that it
    /// serves, and the first of any others.
    Foreign(Option<Box<[String]>>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct Contents {
    /// The entries for granted hosts that are still as pullkey wrote them.
    pub entries: Box<[Entry]>,
    /// Whether it also has such an entry for a host that is not granted.
    pub has_surplus: bool,
    /// When the last of all those entries expires.
    pub last_expiry: Option<Timestamp>,
    /// The accounts that listed it before pullkey adopted it.
    pub listed_by: NameSet,
    /// Whether its data, labels and annotations are what pullkey would write for its entries.
    pub intact: bool,
    /// Why it can be mended only by replacing it.
    pub unpatchable: Option<Unpatchable>,
    /// Whether somebody else, such as a replicator, made it from one of ours.
    pub is_copy: bool,
    /// Whether it has been deleted, and only a finalizer keeps it.
    pub deleted: bool,
    /// The installation that wrote it last, if that is another. A tenant can write this.
    pub written_by: Option<Box<str>>,
    /// The field manager that has changed its data since.
    pub overwritten_by: Option<Box<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub server: Host,
    pub lifetime: Lifetime,
    pub fit: Fit,
    /// The repositories that its tokens name, among those that only a prefix grants.
    pub names: NameSet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Unpatchable {
    #[display("immutable")]
    Immutable,
    #[display("of another type")]
    OtherType,
}

impl Observed {
    pub fn ours(&self) -> Option<&Contents> {
        match self {
            Self::Ours(contents) => Some(contents),
            Self::Foreign(_) => None,
        }
    }

    /// Whether the account's reference to it is the owner's own, and so not pullkey's to remove.
    pub fn is_listed_by_choice(&self, account: &str) -> bool {
        self.ours()
            .is_none_or(|contents| contents.listed_by.contains(account))
    }

    pub fn entry(&self, server: &Host) -> Option<&Entry> {
        let mut entries = self.ours()?.entries.iter();
        entries.find(|entry| entry.server == *server)
    }
}

impl Contents {
    /// Whether it holds nothing at all, as after pullkey has emptied it.
    pub fn is_empty(&self) -> bool {
        self.last_expiry.is_none() && self.intact
    }

    /// Whether it gives something that is no longer granted.
    pub fn gives_too_much(&self) -> bool {
        self.has_surplus || self.entries.iter().any(|entry| entry.fit == Fit::Revoked)
    }
}

#[cfg(test)]
impl Observed {
    /// Ours, with one current entry that lasts from minute 0 to minute 180.
    pub fn example(server: &str, intact: bool) -> Self {
        use crate::rules::time::minute;
        let entry = Entry {
            server: server.parse().unwrap(),
            lifetime: Lifetime {
                issued_at: minute(0),
                expires_at: minute(180),
            },
            fit: Fit::Current,
            names: NameSet::default(),
        };
        Self::Ours(Contents {
            entries: [entry].into(),
            last_expiry: Some(minute(180)),
            intact,
            ..Contents::default()
        })
    }
}
