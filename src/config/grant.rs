//! What an entry of `registries` says.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use super::{
    cloud::Cloud,
    host::Host,
    identity::{Identity, Static},
    pattern,
    recipients::Recipients,
};

#[derive(Debug)]
pub struct Registry {
    pub server: Host,
    pub recipients: Recipients,
    pub effect: Effect,
}

#[derive(Debug)]
pub enum Effect {
    Grant(Arc<Grant>),
    /// Decides, and gives nothing.
    Deny,
    /// Decides nothing, and adds these patterns to the entry that does.
    Add(Vec<String>),
}

impl Effect {
    /// As written.
    pub fn patterns(&self) -> &[String] {
        match self {
            Self::Grant(grant) => grant.rights.patterns().unwrap_or_default(),
            Self::Add(patterns) => patterns,
            Self::Deny => &[],
        }
    }
}

/// A way into a registry: as whom, and with which rights.
#[derive(Clone, Debug, PartialEq, Eq, Hash, derive_more::Deref)]
pub struct Grant {
    #[deref(forward)]
    pub identity: Arc<RegistryIdentity>,
    pub rights: Rights,
    /// Those of a namespace's patterns that were filled in from a template, and so are its own.
    pub from_templates: Box<[String]>,
}

/// A registry and an identity. Entries that agree on both share one.
#[derive(Debug)]
pub struct RegistryIdentity {
    /// Its index in [`super::Settings::registry_identities`].
    pub id: usize,
    pub server: Host,
    pub identity_name: String,
    pub source: IdentitySource,
}

#[derive(Clone, Debug)]
pub enum IdentitySource {
    Acr(Acr),
    Static(Static),
}

#[derive(Clone, Debug)]
pub struct Acr {
    pub cloud: Cloud,
    pub identity: Identity,
}

/// The most that a token may be able to do.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Rights {
    /// Pull and list what matches these patterns, which are sorted and unique.
    Repositories(Vec<String>),
    /// Whatever the identity can do, provided that it cannot push or delete.
    PullOnly,
    /// Whatever the identity can do.
    Any,
}

impl Rights {
    /// `None` means the whole registry.
    pub fn patterns(&self) -> Option<&[String]> {
        match self {
            Self::Repositories(patterns) => Some(patterns),
            Self::PullOnly | Self::Any => None,
        }
    }

    pub fn prefixes(&self) -> impl Iterator<Item = &str> {
        self.patterns()
            .into_iter()
            .flatten()
            .filter_map(|one| pattern::prefix(one))
    }

    pub fn has_prefix(&self) -> bool {
        self.prefixes().next().is_some()
    }

    /// The repositories that are listed by name.
    pub fn listed(&self) -> impl Iterator<Item = &str> {
        let patterns = self.patterns().into_iter().flatten().map(String::as_str);
        patterns.filter(|one| pattern::prefix(one).is_none())
    }

    /// Whether one token's scope follows from these alone, whatever the namespace.
    pub fn is_fixed(&self) -> bool {
        let varies = |one: &String| pattern::is_template(one) || pattern::prefix(one).is_some();
        !self.patterns().into_iter().flatten().any(varies)
    }
}

impl RegistryIdentity {
    pub fn acr(&self) -> Option<&Acr> {
        match &self.source {
            IdentitySource::Acr(acr) => Some(acr),
            IdentitySource::Static(_) => None,
        }
    }

    /// Whether the kubelet finds its credential for an image that names `host`. A static login is
    /// written under every spelling, and a token, which is far larger, under one.
    pub fn serves(&self, host: &str) -> bool {
        let is_static = self.acr().is_none();
        *self.server == *host
            || (is_static
                && self
                    .server
                    .other_spellings()
                    .iter()
                    .any(|other| other == host))
    }

    /// Whether each namespace signs in with an identity of its own.
    pub fn is_per_namespace(&self) -> bool {
        self.acr()
            .is_some_and(|acr| matches!(acr.identity, Identity::Namespace { .. }))
    }

    /// The `type` that users write.
    pub fn identity_type(&self) -> &'static str {
        self.acr().map_or("static", |acr| acr.identity.type_name())
    }
}

impl PartialEq for RegistryIdentity {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for RegistryIdentity {}

impl Hash for RegistryIdentity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}
