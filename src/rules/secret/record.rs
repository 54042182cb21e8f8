//! The annotation that says what a Secret's entries are. This is stored format 3.
//!
//! A tenant can write it. The checksum has no key, so it shows an accident and proves nothing.

use std::collections::BTreeMap;

use jiff::Timestamp;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    credential::{Credential, Lifetime, USERNAME},
    terms::{IdentityKind, StatedIdentity, Terms},
};
use crate::{
    config::{Host, Rights},
    rules::{access::scope, digest::Digest},
};

pub const RECORD: &str = "pullkey/record";
/// For people. It has the earliest of the entries' expiries.
pub const EXPIRES_AT: &str = "pullkey/expires-at";
const FORMAT: u32 = 3;

/// Gives the user name and the password that a Secret's data has for a host and a path.
pub type Logins<'a> = &'a dyn Fn(&Host, &str) -> Option<(&'a str, &'a str)>;

/// All that a Secret says, whatever its stored format.
#[derive(Debug, Default)]
pub struct Stored {
    /// Its last writer, as `NAMESPACE/NAME`.
    pub installation: Option<String>,
    /// The entries that are still as pullkey wrote them.
    pub credentials: Vec<Credential>,
    pub damaged: Vec<DamagedEntry>,
}

/// What the record says of an entry whose tokens are missing or edited.
#[derive(Debug)]
pub struct DamagedEntry {
    pub server: Host,
    pub terms: Terms,
    pub names: Vec<String>,
}

impl Stored {
    /// Those of every entry, damaged or not.
    pub fn terms(&self) -> BTreeMap<Host, Terms> {
        let whole = self
            .credentials
            .iter()
            .map(|held| (&held.server, &held.terms));
        let damaged = self.damaged.iter().map(|held| (&held.server, &held.terms));
        whole
            .chain(damaged)
            .map(|(server, terms)| (server.clone(), terms.clone()))
            .collect()
    }

    /// Those of one entry, damaged or not.
    pub fn names(&self, server: &Host) -> &[String] {
        let damaged = || {
            Some(
                &self
                    .damaged
                    .iter()
                    .find(|held| held.server == *server)?
                    .names,
            )
        };
        let whole = self.credential(server).map(|held| &held.names);
        whole.or_else(damaged).map_or(&[], Vec::as_slice)
    }

    pub fn credential(&self, server: &Host) -> Option<&Credential> {
        self.credentials.iter().find(|held| held.server == *server)
    }
}

#[derive(Serialize, Deserialize)]
struct Record {
    format: u32,
    installation: Option<String>,
    entries: BTreeMap<Host, RecordedEntry>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RecordedEntry {
    identity: StatedIdentity,
    rights: Option<RecordedRights>,
    issued_at: Timestamp,
    expires_at: Timestamp,
    /// The repositories that its tokens name, beside those that `rights` lists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    names: Vec<String>,
    /// What follows `HOST/` in each of its further keys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    keys: Vec<String>,
    checksum: Digest,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum RecordedRights {
    Repositories(Vec<String>),
    Pull,
    Any,
}

/// The text of [`RECORD`].
pub fn write(installation: Option<&str>, credentials: &[Credential]) -> String {
    let entry = |held: &Credential| {
        let rights = held.terms.rights.as_ref();
        let is_unlisted =
            |name: &&String| rights.is_none_or(|rights| scope::is_by_prefix(rights, name));
        let entry = RecordedEntry {
            identity: held.terms.identity.clone(),
            rights: rights.map(|rights| match rights {
                Rights::Repositories(patterns) => RecordedRights::Repositories(patterns.clone()),
                Rights::PullOnly => RecordedRights::Pull,
                Rights::Any => RecordedRights::Any,
            }),
            issued_at: held.lifetime.issued_at,
            expires_at: held.lifetime.expires_at,
            names: held.names.iter().filter(is_unlisted).cloned().collect(),
            keys: held.paths.keys().cloned().collect(),
            checksum: Digest::of([]),
        };
        let checksum = entry.checksum(held);
        (held.server.clone(), RecordedEntry { checksum, ..entry })
    };
    let record = Record {
        format: FORMAT,
        installation: installation.map(Into::into),
        entries: credentials.iter().map(entry).collect(),
    };
    json!(record).to_string()
}

/// A record that cannot be read says nothing.
pub fn read(text: &str, logins: Logins) -> Stored {
    let record = serde_json::from_str::<Record>(text).ok();
    let Some(record) = record.filter(|record| record.format == FORMAT) else {
        return Stored::default();
    };
    let mut stored = Stored {
        installation: record.installation,
        ..Stored::default()
    };
    for (server, entry) in record.entries {
        match entry.credential(&server, logins) {
            Some(credential) => stored.credentials.push(credential),
            None => stored.damaged.push(DamagedEntry {
                server,
                terms: entry.terms(),
                names: entry.all_names(),
            }),
        }
    }
    stored
}

impl RecordedEntry {
    fn rights(&self) -> Option<Rights> {
        self.rights.as_ref().map(|rights| match rights {
            RecordedRights::Repositories(patterns) => Rights::Repositories(patterns.clone()),
            RecordedRights::Pull => Rights::PullOnly,
            RecordedRights::Any => Rights::Any,
        })
    }

    fn terms(&self) -> Terms {
        Terms {
            identity: self.identity.clone(),
            rights: self.rights(),
        }
    }

    fn all_names(&self) -> Vec<String> {
        let rights = self.rights();
        let listed = rights.iter().flat_map(Rights::listed).map(String::from);
        listed.chain(self.names.iter().cloned()).collect()
    }

    /// `None` unless the Secret's data is as it was recorded.
    fn credential(&self, server: &Host, logins: Logins) -> Option<Credential> {
        let (username, password) = logins(server, "")?;
        let token = |key: &String| Some((key.clone(), logins(server, key)?.1.into()));
        let credential = Credential {
            server: server.clone(),
            terms: self.terms(),
            lifetime: Lifetime {
                issued_at: self.issued_at,
                expires_at: self.expires_at,
            },
            names: self.all_names(),
            username: match self.identity.kind {
                IdentityKind::Static => username.into(),
                IdentityKind::Azure | IdentityKind::Namespace => USERNAME.into(),
            },
            password: password.into(),
            paths: self.keys.iter().map(token).collect::<Option<_>>()?,
        };
        (self.checksum(&credential) == self.checksum).then_some(credential)
    }

    /// Of the other fields, and the tokens of `held`. A static password is left out, since it could
    /// be guessed from its hash.
    fn checksum(&self, held: &Credential) -> Digest {
        let StatedIdentity { name, kind, id } = &self.identity;
        let facts = json!([
            held.server,
            name,
            kind,
            id,
            self.rights,
            self.issued_at,
            self.expires_at,
            self.names,
            self.keys,
        ]);
        let facts = facts.to_string();
        let mut parts = vec![facts.as_str()];
        if !held.is_static() {
            parts.push(held.password.expose_secret());
            parts.extend(held.paths.values().map(ExposeSecret::expose_secret));
        }
        Digest::of(parts)
    }
}
