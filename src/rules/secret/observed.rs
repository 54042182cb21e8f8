//! What the rules know of a Secret once it has been read, whatever its stored format.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use super::credential::Entry;
use crate::config::Host;

/// All that is kept of a Secret. It holds no token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Observed {
    Ours(Contents),
    /// With the hosts that it serves, if it is a docker config that can be updated in place.
    Foreign(Option<Box<[String]>>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    /// The entries that are still as pullkey wrote them.
    pub entries: Box<[Entry]>,
    /// The repositories that it records for each host, even one whose entry is damaged. A tenant
    /// can write these.
    pub names: BTreeMap<Host, Arc<[String]>>,
    /// The accounts that listed it before pullkey adopted it.
    pub listed_by: Box<[Box<str>]>,
    /// Whether everything but `entries` is as pullkey wrote it, too.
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
            .is_none_or(|contents| contents.listed_by.iter().any(|name| **name == *account))
    }

    pub fn names(&self, server: &Host) -> &[String] {
        let names = self.ours().and_then(|contents| contents.names.get(server));
        names.map_or(&[], |names| names)
    }

    pub fn entry(&self, server: &Host) -> Option<&Entry> {
        self.ours()?
            .entries
            .iter()
            .find(|entry| entry.server == *server)
    }
}

impl Contents {
    /// Another installation that is renewing it. One that is gone has no account.
    pub fn other_owner(
        &self,
        has_account: impl FnOnce(&str) -> bool,
        now: Timestamp,
    ) -> Option<&str> {
        let works = self
            .entries
            .iter()
            .any(|entry| entry.lifetime.expires_at > now);
        self.written_by
            .as_deref()
            .filter(|writer| works && has_account(writer))
    }
}
