//! The annotations that say what a Secret's credentials are.
//!
//! The first release reads `pullkey/entries` alone, and voids all of it for one key that it cannot
//! parse. So whatever it does not know stands beside that, and a rollback keeps the plain entries.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

use super::{
    access::Access,
    credential::{Credential, Entry, Lifetime},
};
use crate::{
    config::{Host, syntax},
    rules::{
        access::scope::MAX_NAMES,
        digest::{Digest, Fingerprint},
    },
};

pub const EXPIRES_AT: &str = "pullkey/expires-at";
const ENTRIES: &str = "pullkey/entries";
pub const ROUTES: &str = "pullkey/routes";
const SCOPES: &str = "pullkey/scopes";
const STATIC: &str = "pullkey/static";

const ACCESS: &str = "pullkey/access";

type Annotations = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    grant: Digest,
    issued_at: Timestamp,
    expires_at: Timestamp,
    /// Covers the fields above and any token, so that an edit to either shows.
    digest: Digest,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Scope {
    names: Vec<String>,
    paths: Vec<String>,
    /// Covers the fields above and the tokens under `paths`.
    digest: Option<Digest>,
}

impl Record {
    fn of(held: &Credential) -> Self {
        let (server, grant, lifetime) = (
            &held.entry.server,
            held.entry.grant.digest,
            held.entry.lifetime,
        );
        let facts = format!(
            "{server} {grant} {} {}",
            lifetime.issued_at, lifetime.expires_at
        );
        let token = match held.username {
            None => held.password.expose_secret(),
            Some(_) => "",
        };
        Self {
            grant,
            issued_at: lifetime.issued_at,
            expires_at: lifetime.expires_at,
            digest: Digest::of([&facts, token]),
        }
    }

    fn entry(&self, server: &Host, route: Option<Digest>) -> Entry {
        Entry {
            server: server.clone(),
            grant: Fingerprint {
                digest: self.grant,
                route,
            },
            lifetime: Lifetime {
                issued_at: self.issued_at,
                expires_at: self.expires_at,
            },
        }
    }
}

impl Scope {
    fn of(held: &Credential, with_paths: bool) -> Self {
        let paths = || held.paths.iter().filter(|_| with_paths);
        let tokens = paths().flat_map(|(path, token)| [path, token.expose_secret()]);
        let parts = held.names.iter().map(String::as_str).chain(tokens);
        Self {
            names: held.names.clone(),
            paths: paths().map(|(path, _)| path.clone()).collect(),
            digest: (!held.names.is_empty()).then(|| Digest::of(parts)),
        }
    }
}

/// `with_paths` is whether the Secret has room for path keys.
pub fn write(credentials: &[Credential], with_paths: bool) -> Annotations {
    let mut maps = BTreeMap::from([(ENTRIES, json!({}))]);
    for held in credentials {
        let mut put = |key, value| maps.entry(key).or_default()[&*held.entry.server] = value;
        if let Some(access) = &held.access {
            put(ACCESS, json!(access));
        }
        if held.username.is_some() {
            put(STATIC, json!(Record::of(held)));
            continue;
        }
        put(ENTRIES, json!(Record::of(held)));
        if let Some(route) = held.entry.grant.route {
            put(ROUTES, json!(route));
        }
        if !held.names.is_empty() {
            put(SCOPES, json!(Scope::of(held, with_paths)));
        }
    }
    let earliest = credentials
        .iter()
        .map(|held| held.entry.lifetime.expires_at)
        .min();
    let maps = maps
        .into_iter()
        .map(|(key, map)| (key.into(), map.to_string()));
    maps.chain(earliest.map(|time| (EXPIRES_AT.into(), time.to_string())))
        .collect()
}

/// The credentials that are still as they were recorded. `login` gives the user name and the
/// password for a host and a path.
pub fn read<'a>(
    annotations: &Annotations,
    login: impl Fn(&Host, &str) -> Option<(&'a str, &'a str)>,
) -> Vec<Credential> {
    let (routes, mut scopes) = (
        by_host(annotations, ROUTES),
        by_host::<Scope>(annotations, SCOPES),
    );
    let (entries, statics) = (
        by_host::<Record>(annotations, ENTRIES),
        by_host::<Record>(annotations, STATIC),
    );
    let tokens = entries.iter().filter_map(|(server, record)| {
        let (entry, scope) = (
            record.entry(server, routes.get(server).copied()),
            scopes.remove(server).unwrap_or_default(),
        );
        let mut held = Credential::new(entry, login(server, "")?.1.into());
        held.names.clone_from(&scope.names);
        for path in &scope.paths {
            held.paths
                .insert(path.clone(), login(server, path)?.1.into());
        }
        (Scope::of(&held, true) == scope).then_some((held, record))
    });
    let passwords = statics
        .iter()
        .filter(|(server, _)| !entries.contains_key(server))
        .filter_map(|(server, record)| {
            let (username, password) = login(server, "")?;
            let route = Fingerprint::of_static(server, Some((username, password))).route;
            let mut held = Credential::new(record.entry(server, route), password.into());
            held.username = Some(username.into());
            Some((held, record))
        });
    let vouched = tokens
        .chain(passwords)
        .filter(|(held, record)| Record::of(held).digest == record.digest);
    let mut access = access(annotations);
    vouched
        .map(|(held, _)| Credential {
            access: access.remove(&held.entry.server),
            ..held
        })
        .collect()
}

/// Whatever has become of the tokens.
pub fn access(annotations: &Annotations) -> BTreeMap<Host, Access> {
    by_host(annotations, ACCESS)
}

/// As many as a Secret can rightly have, whatever has become of their tokens.
pub fn names(annotations: &Annotations) -> BTreeMap<Host, Arc<[String]>> {
    let valid = |scope: Scope| {
        let names = scope.names.into_iter();
        names
            .filter(|name| syntax::is_loose_repository(name))
            .take(MAX_NAMES)
            .collect()
    };
    let scopes = by_host(annotations, SCOPES).into_iter();
    scopes
        .map(|(server, scope)| (server, valid(scope)))
        .collect()
}

/// An annotation that cannot be read says nothing.
fn by_host<T: DeserializeOwned>(annotations: &Annotations, key: &str) -> BTreeMap<Host, T> {
    let json = annotations.get(key).map_or("", String::as_str);
    serde_json::from_str(json).unwrap_or_default()
}
