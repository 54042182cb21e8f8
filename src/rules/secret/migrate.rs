//! Reads Secrets of formats 1 and 2, which are rewritten in today's format at their next renewal.
//!
//! Those formats spread an entry over several annotations, and know its grant by a hash. A hash
//! cannot tell wider from narrower, so an entry's terms are found by working the hash out again from
//! today's grant. Every input of a hash here is a stored format, the sentences included.

use std::collections::BTreeMap;

use jiff::Timestamp;
use secrecy::ExposeSecret;
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    credential::{Credential, Lifetime, USERNAME},
    entitlement::{Entitlement, Signer},
    record::{DamagedEntry, Logins, Stored},
    terms::{IdentityKind, StatedIdentity, Terms},
};
use crate::{
    config::{
        Acr, FEDERATION_AUDIENCE, Host, Identity, IdentitySource, METADATA_ENDPOINT, ManagedId,
        Principal, Proof, Rights,
    },
    rules::digest::Digest,
};

type Annotations = BTreeMap<String, String>;

/// An item of `pullkey/entries` or `pullkey/static`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct OldEntry {
    /// Of the registry, the identity and the rights.
    grant: Digest,
    issued_at: Timestamp,
    expires_at: Timestamp,
    /// Of the fields above and the token.
    digest: Digest,
}

/// An item of `pullkey/scopes`.
#[derive(Default, Deserialize)]
struct OldScope {
    names: Vec<String>,
    paths: Vec<String>,
    /// Of the fields above and the tokens under `paths`.
    digest: Option<Digest>,
}

/// An item of `pullkey/access`. Format 1 has none.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OldAccess {
    identity: String,
    /// The first 50 patterns. `None` means the whole registry.
    repositories: Option<Vec<String>>,
    /// How many patterns `repositories` leaves out.
    more: usize,
    allow_push: bool,
}

/// All that the annotations say of one host.
struct OldHost {
    server: Host,
    entry: OldEntry,
    is_static: bool,
    scope: OldScope,
    access: Option<OldAccess>,
    /// An item of `pullkey/routes`: a hash of an unusual authority, endpoint or audience.
    route: Option<Digest>,
}

pub fn read(annotations: &Annotations, logins: Logins, entitlements: &[Entitlement]) -> Stored {
    let mut stored = Stored {
        installation: annotations.get("pullkey/installation").cloned(),
        ..Stored::default()
    };
    for host in hosts(annotations) {
        let today = entitlements
            .iter()
            .find(|one| one.grant.server == host.server);
        let terms = host.terms(today, logins(&host.server, ""));
        let mut names = host.scope.names.clone();
        // A list that fitted in one token had no item in `pullkey/scopes`.
        if names.is_empty() {
            names.extend(
                terms
                    .rights
                    .iter()
                    .flat_map(Rights::listed)
                    .map(String::from),
            );
        }
        match host.credential(logins, &terms, &names) {
            Some(credential) => stored.credentials.push(credential),
            None => stored.damaged.push(DamagedEntry {
                server: host.server,
                terms,
                names,
            }),
        }
    }
    stored
}

fn hosts(annotations: &Annotations) -> Vec<OldHost> {
    /// An annotation that cannot be read says nothing.
    fn by_host<T: DeserializeOwned>(annotations: &Annotations, key: &str) -> BTreeMap<Host, T> {
        let json = annotations.get(key).map_or("", String::as_str);
        serde_json::from_str(json).unwrap_or_default()
    }
    let tokens = by_host(annotations, "pullkey/entries");
    let mut passwords = by_host(annotations, "pullkey/static");
    passwords.retain(|server, _| !tokens.contains_key(server));
    let mut scopes = by_host(annotations, "pullkey/scopes");
    let mut access = by_host(annotations, "pullkey/access");
    let mut routes = by_host(annotations, "pullkey/routes");
    let entries = [(tokens, false), (passwords, true)].into_iter();
    entries
        .flat_map(|(entries, is_static)| entries.into_iter().map(move |one| (one, is_static)))
        .map(|((server, entry), is_static)| OldHost {
            entry,
            is_static,
            scope: scopes.remove(&server).unwrap_or_default(),
            access: access.remove(&server),
            route: routes.remove(&server),
            server,
        })
        .collect()
}

impl OldHost {
    /// `None` unless the Secret's data is as it was recorded.
    fn credential(&self, logins: Logins, terms: &Terms, names: &[String]) -> Option<Credential> {
        let (server, entry, scope) = (&self.server, &self.entry, &self.scope);
        let (username, password) = logins(server, "")?;
        let token = |path: &String| Some((path.clone(), logins(server, path)?.1.into()));
        let credential = Credential {
            server: server.clone(),
            terms: terms.clone(),
            lifetime: Lifetime {
                issued_at: entry.issued_at,
                expires_at: entry.expires_at,
            },
            names: names.into(),
            username: if self.is_static { username } else { USERNAME }.into(),
            password: password.into(),
            paths: scope.paths.iter().map(token).collect::<Option<_>>()?,
        };

        let facts = format!(
            "{server} {} {} {}",
            entry.grant, entry.issued_at, entry.expires_at
        );
        let entry_digest = Digest::of([facts.as_str(), if self.is_static { "" } else { password }]);
        let tokens = credential.paths.iter();
        let tokens = tokens.flat_map(|(path, token)| [path, token.expose_secret()]);
        let parts = scope.names.iter().map(String::as_str).chain(tokens);
        let scope_digest = (!scope.names.is_empty()).then(|| Digest::of(parts));
        ((entry_digest, scope_digest) == (entry.digest, scope.digest)).then_some(credential)
    }

    /// `login` is what the Secret's data has for the host.
    fn terms(&self, today: Option<&Entitlement>, login: Option<(&str, &str)>) -> Terms {
        let stated = self.stated_terms(today);
        let Some(today) = today else {
            return stated;
        };
        match &today.grant.source {
            IdentitySource::Static(configured) if self.is_static => {
                let is_todays = login.is_some_and(|(username, password)| match today.signer {
                    Signer::Static(None) => {
                        username == configured.username
                            && stated.identity.name == today.grant.identity_name
                    }
                    _ => today.signer == Signer::of_login(username, &password.into()),
                });
                if is_todays { today.terms() } else { stated }
            }
            IdentitySource::Acr(acr) if !self.is_static && self.may_have_route_of(acr, today) => {
                let mut candidates = [today.grant.rights.clone()]
                    .into_iter()
                    .chain(stated.rights.clone());
                match candidates
                    .find(|rights| grant_hash(acr, today, rights) == Some(self.entry.grant))
                {
                    Some(rights) => Terms {
                        identity: today.identity(),
                        rights: Some(rights),
                    },
                    None => stated,
                }
            }
            _ => stated,
        }
    }

    /// What `pullkey/access` says. It does not tell one kind of Azure identity from the other.
    fn stated_terms(&self, today: Option<&Entitlement>) -> Terms {
        let kind = match today.map(|today| today.signer.kind()) {
            _ if self.is_static => IdentityKind::Static,
            Some(IdentityKind::Namespace) => IdentityKind::Namespace,
            _ => IdentityKind::Azure,
        };
        let in_full = self.access.as_ref().filter(|access| access.more == 0);
        let rights = in_full.map(|access| match &access.repositories {
            Some(patterns) => Rights::Repositories(patterns.clone()),
            None if access.allow_push || self.is_static => Rights::Any,
            None => Rights::PullOnly,
        });
        let name = self.access.as_ref().map(|access| access.identity.clone());
        let identity = StatedIdentity {
            name: name.unwrap_or_default(),
            kind,
            id: None,
        };
        Terms { identity, rights }
    }

    /// Format 1 has no route, and format 2 has none where it is the usual one.
    fn may_have_route_of(&self, acr: &Acr, today: &Entitlement) -> bool {
        let authority = application(today).and_then(|application| application.authority.as_deref());
        let parts = match &acr.identity {
            Identity::Application {
                proof: Proof::TokenFile(_, audience),
                ..
            } => [authority, Some(audience)],
            Identity::Namespace {
                authority,
                audience,
                ..
            } => [authority.as_deref(), Some(audience)],
            Identity::Managed { endpoint, .. } => [None, Some(endpoint.as_str())],
            Identity::AzureCli { tenant } => [None, tenant.as_deref()],
            Identity::Application { .. } | Identity::CredentialsFile { .. } => [authority, None],
        };
        let usual = [&acr.cloud.authority, FEDERATION_AUDIENCE, METADATA_ENDPOINT];
        let route = match parts.map(|part| part.filter(|part| !usual.contains(part))) {
            // This was stored for the usual route, where a second identity differed in that alone.
            [None, None] => Digest::of([]),
            unusual => Digest::of(unusual.map(Option::unwrap_or_default)),
        };
        self.route.is_none_or(|stored| stored == route)
    }
}

fn application(today: &Entitlement) -> Option<&Principal> {
    match &today.signer {
        Signer::Azure(application) => application.as_deref(),
        Signer::Namespace { .. } | Signer::Static(_) => None,
    }
}

/// The `grant` of an entry that today's identity was issued with these `rights`.
fn grant_hash(acr: &Acr, today: &Entitlement, rights: &Rights) -> Option<Digest> {
    let who = match (application(today), &acr.identity) {
        (Some(app), _) => format!("client {} in tenant {}", app.client_id, app.tenant),
        (_, Identity::Managed { id, .. }) => match id {
            ManagedId::System => "the machine's managed identity".into(),
            ManagedId::Client(id) | ManagedId::Object(id) | ManagedId::Resource(id) => {
                format!("managed identity {id}")
            }
        },
        (_, Identity::Namespace { .. }) => "each namespace's own identity".into(),
        (_, Identity::AzureCli { .. }) => "the user of `az login`".into(),
        (None, Identity::Application { .. } | Identity::CredentialsFile { .. }) => return None,
    };
    let (word, patterns) = match rights {
        Rights::Repositories(patterns) => ("repositories", patterns.as_slice()),
        Rights::PullOnly => ("pull-only", [].as_slice()),
        Rights::Any => ("any", [].as_slice()),
    };
    let parts = [&today.grant.server, &*who, word].into_iter();
    let hash = Digest::of(parts.chain(patterns.iter().map(String::as_str)));
    Some(match &today.signer {
        Signer::Namespace { uid, principal } => {
            let principal = principal.as_ref().ok()?;
            Digest::of([
                &hash.to_string(),
                &**uid,
                &principal.tenant,
                &principal.client_id,
            ])
        }
        Signer::Azure(_) | Signer::Static(_) => hash,
    })
}
