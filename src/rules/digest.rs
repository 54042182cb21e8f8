//! The hashes that are stored with each entry.
//!
//! Their inputs are a stored format, sentences included: other bytes would make the next release
//! drop every entry. Nothing here is ever displayed.

use std::{num::ParseIntError, str::FromStr};

use aws_lc_rs::digest::{Context, SHA256};
use derive_more::Display;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::config::{
    Acr, FEDERATION_AUDIENCE, Grant, Host, Identity, METADATA_ENDPOINT, ManagedId, Principal,
    Proof, Rights,
};

/// What a token was issued for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    /// Of the registry, the identity and the rights.
    pub digest: Digest,
    /// Of what `digest` leaves out: the identity's authority, endpoint and audience. `None` where
    /// these are the usual ones and no other grant has the same `digest`, and in older entries.
    pub route: Option<Digest>,
}

impl Fingerprint {
    /// `application` is the one that the identity signs in as, if it is one.
    pub fn of(grant: &Grant, application: Option<&Principal>) -> Self {
        let Some(acr) = grant.acr() else {
            return Self::of_static(&grant.server, None);
        };
        let who = match (application, &acr.identity) {
            (Some(app), _) => format!("client {} in tenant {}", app.client_id, app.tenant),
            (_, Identity::Managed { id, .. }) => match id {
                ManagedId::System => "the machine's managed identity".into(),
                ManagedId::Client(id) | ManagedId::Object(id) | ManagedId::Resource(id) => {
                    format!("managed identity {id}")
                }
            },
            (_, Identity::Namespace { .. }) => "each namespace's own identity".into(),
            _ => "the user of `az login`".into(),
        };
        let (rights, repositories) = match &grant.rights {
            Rights::Repositories(names) => ("repositories", names.as_slice()),
            Rights::PullOnly => ("pull-only", [].as_slice()),
            Rights::Any => ("any", [].as_slice()),
        };
        let parts = [&grant.server, &*who, rights].into_iter();
        Self {
            digest: Digest::of(parts.chain(repositories.iter().map(String::as_str))),
            route: route(acr, application),
        }
    }

    /// A static entry's route is its user name and password. That is worked out from the Secret's
    /// data and never stored, since a password could be guessed from its hash.
    pub fn of_static(server: &Host, login: Option<(&str, &str)>) -> Self {
        Self {
            digest: Digest::of([server, "static"]),
            route: login.map(|(username, password)| Digest::of([username, password])),
        }
    }

    /// Under a `namespace` identity, for the namespace with this UID and binding.
    pub fn bound_to(self, uid: &str, binding: &Principal) -> Self {
        let unbound = self.digest.to_string();
        let digest = Digest::of([&unbound, uid, &binding.tenant, &binding.client_id]);
        Self { digest, ..self }
    }

    /// With its route spelt out, if that alone tells it from another of `all`.
    pub fn apart_from(self, all: &[Self]) -> Self {
        let has_twin = all
            .iter()
            .any(|other| other.digest == self.digest && *other != self);
        let route = self.route.or(has_twin.then(|| Digest::of([])));
        Self { route, ..self }
    }

    /// Whether nothing shows that the two are for different grants.
    pub fn may_be(self, other: Self) -> bool {
        self.digest == other.digest && self.route.zip(other.route).is_none_or(|(a, b)| a == b)
    }
}

fn route(acr: &Acr, application: Option<&Principal>) -> Option<Digest> {
    let authority = application.and_then(|application| application.authority.as_deref());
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
    let unusual = parts.map(|part| part.filter(|part| !usual.contains(part)));
    (unusual != [None; 2]).then(|| Digest::of(unusual.map(Option::unwrap_or_default)))
}

/// A short hash that tells whether something changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, SerializeDisplay, DeserializeFromStr)]
#[display("{_0:016x}")]
pub struct Digest(u64);

impl Digest {
    pub fn of<'a>(parts: impl IntoIterator<Item = &'a str>) -> Self {
        let mut hash = Context::new(&SHA256);
        for part in parts {
            hash.update(part.as_bytes());
            hash.update(&[0]);
        }
        let start = hash.finish().as_ref().first_chunk().copied();
        Self(start.map_or(0, u64::from_be_bytes))
    }

    /// A number in `0.0..1.0`, evenly spread over inputs.
    pub fn fraction(self) -> f64 {
        let [a, b, ..] = self.0.to_be_bytes();
        f64::from(u16::from_be_bytes([a, b])) / 65536.0
    }
}

impl FromStr for Digest {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        u64::from_str_radix(text, 16).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;

    /// Of two grants for one registry, each with one of these identities and these keys.
    fn fingerprints(identities: [&str; 2], keys: [&str; 2]) -> [Fingerprint; 2] {
        let ([a, b], [a_keys, b_keys]) = (identities, keys);
        let settings = Settings::example(&format!(
            "{{identities: {{a: {{{a}}}, b: {{{b}}}}}, registries: [\
              {{server: a.azurecr.io, identity: a, namespaces: [a], {a_keys}}}, \
              {{server: a.azurecr.io, identity: b, {b_keys}}}]}}"
        ));
        let both = [0, 1].map(|index| {
            let grant = &settings.grants[index];
            match &grant.acr().unwrap().identity {
                Identity::Application { principal, .. } => Fingerprint::of(grant, Some(principal)),
                _ => Fingerprint::of(grant, None),
            }
        });
        both.map(|one| one.apart_from(&both))
    }

    const MANAGED: &str = "type: managedIdentity";
    const WORKLOAD: &str =
        "type: workloadIdentity, tokenFile: t, clientId: 11111111-2222-3333-4444-555555555555";

    #[test]
    fn the_digest_follows_the_identity_and_the_rights() {
        for (identities, keys, same) in [
            (
                [MANAGED; 2],
                ["repositories: [a, b]", "repositories: [b, a]"],
                true,
            ),
            (
                [MANAGED; 2],
                ["repositories: [a, b]", "repositories: [ab]"],
                false,
            ),
            ([MANAGED; 2], ["", "allowPush: true"], false),
            ([MANAGED, WORKLOAD], ["", ""], false),
        ] {
            let [a, b] = fingerprints(identities, keys);
            assert_eq!(
                (a.may_be(b), a.route, b.route),
                (same, None, None),
                "{keys:?}"
            );
        }
    }

    #[test]
    fn identities_that_differ_only_in_their_route_keep_one_digest_and_share_no_token() {
        for (identity, difference) in [
            (MANAGED, "endpoint: 'http://127.0.0.1:2579'"),
            (WORKLOAD, "authorityHost: login.example"),
            (WORKLOAD, "audience: other"),
            ("type: namespace", "authorityHost: login.example"),
            ("type: namespace", "audience: other"),
            ("type: azureCli", "tenantId: other.example"),
        ] {
            let [a, b] = fingerprints([identity, &format!("{identity}, {difference}")], [""; 2]);
            assert_eq!(a.digest, b.digest, "{difference}");
            assert!(!a.may_be(b), "{difference}");
            let released = Fingerprint { route: None, ..a };
            assert!(released.may_be(a) && released.may_be(b));
        }
    }
}
