//! One Secret, and what it should hold.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;

use crate::{
    config::{Grant, Host, Settings},
    k8s::store::{Store, Version},
    rules::{
        access::grants::OptIn,
        admission::{account::Binding, pod::NamespaceGrants},
        secret::{Observed, Template},
    },
    server::context::SecretId,
};

/// All that is kept of a namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Namespace {
    pub opt_in: OptIn,
    /// Why it does not get some of its patterns.
    pub dropped: Box<[String]>,
    pub terminating: bool,
    pub uid: Box<str>,
    pub created_at: Option<Timestamp>,
}

impl Namespace {
    pub fn of(live: &core::Namespace, settings: &Settings) -> Self {
        let (opt_in, decisions) = OptIn::explained(settings, &live.name_any(), live.labels());
        let dropped = decisions.into_iter().flat_map(|made| made.dropped);
        Self {
            opt_in,
            dropped: dropped.collect(),
            terminating: live.metadata.deletion_timestamp.is_some(),
            uid: live.uid().unwrap_or_default().into(),
            created_at: live.creation_timestamp().map(|time| time.0),
        }
    }

    /// Stands for Argo CD's namespace, in which each Secret has one grant whatever the labels say.
    pub(super) fn with_grant(grant: &Arc<Grant>) -> Self {
        Self {
            opt_in: OptIn::Selected([grant.clone()].into()),
            dropped: Box::default(),
            terminating: false,
            uid: Box::default(),
            created_at: None,
        }
    }
}

/// The Secrets of one name.
pub struct NamedSecrets {
    pub template: Template,
    /// By namespace.
    pub(super) store: Store<JudgedSecret>,
}

/// A Secret's summary holds only for the entitlements that it was made with.
#[derive(Clone)]
pub struct JudgedSecret {
    pub observed: Arc<Observed>,
    /// A hash of those entitlements.
    pub judged_by: u64,
    pub seen_at: Timestamp,
}

/// The store keeps a summary that equals the next, so `seen_at` says since when it has held.
impl PartialEq for JudgedSecret {
    fn eq(&self, other: &Self) -> bool {
        (&self.observed, self.judged_by) == (&other.observed, other.judged_by)
    }
}

#[derive(Clone)]
pub struct Target {
    pub id: SecretId,
    pub secrets: Arc<NamedSecrets>,
    /// The name of the Secret's namespace.
    pub name: Arc<str>,
    pub namespace: Namespace,
    /// The namespace's grants, but for those in `unbound`.
    pub grants: Box<[Arc<Grant>]>,
    /// The registries that are left out until the namespace brings an identity.
    pub unbound: Box<[Host]>,
    pub binding: Option<Box<Binding>>,
}

impl Target {
    pub(super) fn new(
        id: SecretId,
        secrets: &Arc<NamedSecrets>,
        name: Arc<str>,
        namespace: Namespace,
        binding: Option<Box<Binding>>,
    ) -> Self {
        let grants = namespace.opt_in.grants().iter();
        let is_owed = |grant: &&Arc<Grant>| binding.is_some() || !grant.is_per_namespace();
        let unbound = grants.clone().filter(|grant| !is_owed(grant));
        Self {
            id,
            secrets: secrets.clone(),
            name,
            unbound: unbound.map(|grant| grant.server.clone()).collect(),
            grants: grants.filter(is_owed).cloned().collect(),
            namespace,
            binding,
        }
    }

    /// Whether the Secret is to exist, now or once the namespace has brought an identity.
    pub fn is_granted(&self) -> bool {
        !self.namespace.opt_in.grants().is_empty()
    }

    pub fn secret_name(&self) -> &str {
        &self.secrets.template.name
    }

    /// The Secret's version and summary, from memory.
    pub fn judged(&self) -> Option<(Version, JudgedSecret)> {
        self.secrets.store.versioned(&self.name)
    }

    /// The same, where it does not matter if the summary is stale.
    pub fn observed(&self) -> Option<Arc<Observed>> {
        Some(self.secrets.store.get(&self.name)?.observed)
    }

    pub fn namespace_grants(&self) -> NamespaceGrants<'_> {
        NamespaceGrants {
            grants: &self.grants,
            unbound: &self.unbound,
        }
    }
}
