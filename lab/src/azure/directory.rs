//! What exists in the stand-in's Azure. Plain data: the services read it, and tests and ARM change it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Instant,
};

use super::{
    Cloud, Mode, REGION, RegistrySwitches, RoleAssignment, TenantSwitches, acr_token::AcrToken,
    arm::Subscription, blobs::Blob, jwt::PublicKey, lag::Lag, now,
};
use crate::names::guid;

#[derive(Default)]
pub struct Directory {
    /// By tenant id.
    pub tenants: HashMap<String, TenantRecord>,
    /// By object id.
    pub principals: HashMap<String, PrincipalRecord>,
    /// By login server.
    pub registries: HashMap<String, RegistryRecord>,
    /// The key sets of the OIDC issuers that Entra can reach, by URL.
    pub(super) issuers: HashMap<String, serde_json::Value>,
    /// What only ARM knows, by tenant id.
    pub(super) subscriptions: HashMap<String, Subscription>,
    pub(super) entra_tokens: HashMap<String, EntraToken>,
    /// By path.
    pub(super) blobs: HashMap<String, Blob>,
}

impl Directory {
    /// What an Entra token stands for, if Entra issued it and it has not expired.
    pub fn entra_token(&self, token: &str) -> Option<&EntraToken> {
        self.entra_tokens
            .get(token)
            .filter(|token| now() < token.expires)
    }

    /// A tenant by id or domain name.
    pub fn tenant(&self, name: &str) -> Option<&TenantRecord> {
        let name = name.to_lowercase();
        self.tenants
            .get(&name)
            .or_else(|| self.tenants.values().find(|tenant| tenant.domain == name))
    }

    /// An application or managed identity by client id.
    pub fn client(&self, tenant: &str, client_id: &str) -> Option<&PrincipalRecord> {
        self.principals.values().find(|principal| {
            principal.kind != PrincipalKind::User
                && principal.tenant == tenant
                && principal.client_id.eq_ignore_ascii_case(client_id)
        })
    }

    /// A registry by its global or regional login server.
    pub fn registry(&self, host: &str) -> Option<&RegistryRecord> {
        self.registries
            .get(&host.replacen(&format!(".{REGION}.geo."), ".", 1))
    }

    /// When a role assignment or federated credential that is made now starts to work.
    pub fn propagated_at(&self, tenant: &str) -> Instant {
        Instant::now()
            + self
                .tenants
                .get(tenant)
                .map(|tenant| tenant.switches.propagation_delay)
                .unwrap_or_default()
    }
}

#[derive(Clone, Debug)]
pub struct TenantRecord {
    pub id: String,
    pub domain: String,
    pub cloud: Cloud,
    pub subscription: String,
    pub switches: TenantSwitches,
    pub(super) federated_sign_ins: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PrincipalKind {
    Application,
    ManagedIdentity,
    User,
}

#[derive(Clone, Debug)]
pub struct PrincipalRecord {
    pub kind: PrincipalKind,
    pub name: String,
    pub tenant: String,
    pub object_id: String,
    pub client_id: String,
    /// The ARM id of a user-assigned managed identity.
    pub resource_id: Option<String>,
    pub disabled: bool,
    pub secrets: Vec<String>,
    pub expired_secrets: Vec<String>,
    pub federated_credentials: Vec<FederatedCredential>,
    pub(super) certificates: Vec<Certificate>,
}

impl PrincipalRecord {
    /// A principal with new ids and no credentials.
    pub fn new(kind: PrincipalKind, tenant: &str, name: &str) -> Self {
        Self {
            kind,
            name: name.to_owned(),
            tenant: tenant.to_owned(),
            object_id: guid(),
            client_id: guid(),
            resource_id: None,
            disabled: false,
            secrets: Vec::new(),
            expired_secrets: Vec::new(),
            federated_credentials: Vec::new(),
            certificates: Vec::new(),
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Certificate {
    pub der: Vec<u8>,
    pub key: PublicKey,
}

#[derive(Clone, Debug)]
pub struct FederatedCredential {
    pub name: String,
    pub issuer: String,
    pub subject: String,
    pub audience: String,
    pub effective_at: Instant,
}

#[derive(Clone, Debug)]
pub struct EntraToken {
    pub tenant: String,
    /// The principal's object id.
    pub principal: String,
    pub client_id: String,
    pub audience: String,
    /// Unix seconds.
    pub expires: i64,
}

#[derive(Debug)]
pub struct RegistryRecord {
    /// The resource's name, which a hashed login server only starts with.
    pub name: String,
    pub host: String,
    pub tenant: String,
    pub cloud: Cloud,
    pub resource_id: String,
    pub mode: Mode,
    pub switches: RegistrySwitches,
    pub assignments: Vec<RoleAssignment>,
    pub catalog: BTreeSet<String>,
    /// The repository and the digest of each that was pushed.
    pub manifests: BTreeSet<(String, String)>,
    /// That of the last push.
    pub(super) lag: Lag,
    /// The actions of each.
    pub scope_maps: BTreeMap<String, Vec<String>>,
    pub named_tokens: BTreeMap<String, NamedToken>,
    /// Every token that the registry still honours.
    pub(super) tokens: HashMap<String, AcrToken>,
}

/// A registry's own token, whose name is the user name.
#[derive(Clone, Debug)]
pub struct NamedToken {
    pub scope_map: String,
    /// By `password1` or `password2`.
    pub passwords: BTreeMap<String, Password>,
}

#[derive(Clone, Debug)]
pub struct Password {
    pub value: String,
    pub(super) lag: Lag,
    pub expires_at: jiff::Timestamp,
}

impl RegistryRecord {
    /// A principal's assignments that have propagated.
    pub fn roles_of(&self, principal: &str) -> Vec<RoleAssignment> {
        let now = Instant::now();
        self.assignments
            .iter()
            .filter(|assignment| {
                assignment.principal == principal && assignment.effective_at <= now
            })
            .cloned()
            .collect()
    }

    pub(super) fn token(&self, token: &str) -> Option<&AcrToken> {
        self.tokens.get(token).filter(|token| now() < token.expires)
    }
}
