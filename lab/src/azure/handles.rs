//! How a test sets Azure up, breaks it, and sees what it was asked.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    Azure, Call, Cloud, Condition, Endpoint, Fault, FederatedCredential, Mode, PrincipalKind,
    PrincipalRecord, REGION, RegistryRecord, RegistrySwitches, Role, RoleAssignment, TenantRecord,
    TenantSwitches, acr_token, directory::Certificate, entra, jwt::Signer, lag::Lag, now,
};
use crate::names::{guid, random, unique};

impl Azure {
    /// A new tenant in the public cloud.
    pub fn tenant(&self) -> Tenant {
        self.tenant_in(Cloud::Public)
    }

    pub fn tenant_in(&self, cloud: Cloud) -> Tenant {
        let (id, subscription) = (guid(), guid());
        let domain = format!("{}.onmicrosoft.com", random(10));
        let record = TenantRecord {
            id: id.clone(),
            domain: domain.clone(),
            cloud,
            subscription: subscription.clone(),
            switches: TenantSwitches::default(),
            federated_sign_ins: 0,
        };
        self.directory().tenants.insert(id.clone(), record);
        Tenant {
            id,
            domain,
            cloud,
            subscription,
            azure: self.clone(),
        }
    }
}

/// An Entra tenant with one subscription.
#[derive(Clone)]
pub struct Tenant {
    pub id: String,
    pub domain: String,
    pub cloud: Cloud,
    pub subscription: String,
    pub(super) azure: Azure,
}

impl Tenant {
    /// The resource group of everything that these methods make.
    pub const RESOURCE_GROUP: &str = "lab";

    /// A service principal with no credential yet.
    pub fn application(&self) -> Principal {
        self.add(PrincipalRecord::new(
            PrincipalKind::Application,
            &self.id,
            &unique("app"),
        ))
    }

    pub fn managed_identity(&self) -> Principal {
        let mut record = PrincipalRecord::new(
            PrincipalKind::ManagedIdentity,
            &self.id,
            &unique("identity"),
        );
        record.resource_id = Some(self.resource_id(
            "Microsoft.ManagedIdentity/userAssignedIdentities",
            &record.name,
        ));
        self.add(record)
    }

    /// A person, whose tokens come from [`Principal::token`].
    pub fn user(&self) -> Principal {
        self.add(PrincipalRecord::new(
            PrincipalKind::User,
            &self.id,
            &format!("{}@{}", unique("user"), self.domain),
        ))
    }

    /// An empty legacy registry with a random name.
    pub fn registry(&self) -> Registry {
        self.registry_at(&format!("acr{}", random(10)))
    }

    /// A registry whose login server is `NAME-HASH`.
    pub fn hashed_registry(&self) -> Registry {
        self.registry_at(&format!("acr{}-{}", random(10), random(16)))
    }

    /// A registry whose login server starts with `label`, which no other test may use.
    pub fn registry_at(&self, label: &str) -> Registry {
        let name = label
            .split_once('-')
            .map_or(label, |(name, _)| name)
            .to_owned();
        let host = format!("{label}{}", self.cloud.registry_suffix());
        let resource_id = self.resource_id("Microsoft.ContainerRegistry/registries", &name);
        let record = RegistryRecord {
            name: name.clone(),
            host: host.clone(),
            tenant: self.id.clone(),
            cloud: self.cloud,
            resource_id: resource_id.clone(),
            mode: Mode::Legacy,
            switches: RegistrySwitches::default(),
            assignments: Vec::new(),
            catalog: BTreeSet::new(),
            manifests: BTreeSet::new(),
            lag: Lag::default(),
            scope_maps: BTreeMap::new(),
            named_tokens: BTreeMap::new(),
            tokens: HashMap::new(),
        };
        self.azure
            .directory()
            .registries
            .insert(host.clone(), record);
        Registry {
            name,
            host,
            resource_id,
            azure: self.azure.clone(),
        }
    }

    pub fn set(&self, change: impl FnOnce(&mut TenantSwitches)) {
        if let Some(tenant) = self.azure.directory().tenants.get_mut(&self.id) {
            change(&mut tenant.switches);
        }
    }

    /// Makes Entra fail for this tenant, until [`Self::recover`].
    pub fn fail(&self, fault: &Fault) {
        self.azure
            .0
            .faults
            .set(&self.id, &[Endpoint::SignIn], fault);
    }

    pub fn recover(&self) {
        self.azure.0.faults.clear(&self.id);
    }

    /// Every attempt to sign in, oldest first.
    pub fn calls(&self) -> Vec<Call> {
        self.azure.0.journal.calls(&self.id)
    }

    pub fn peak_concurrency(&self) -> usize {
        peak(&self.calls())
    }

    fn resource_id(&self, kind: &str, name: &str) -> String {
        format!(
            "/subscriptions/{}/resourceGroups/{}/providers/{kind}/{name}",
            self.subscription,
            Self::RESOURCE_GROUP
        )
    }

    fn add(&self, record: PrincipalRecord) -> Principal {
        let principal = Principal {
            name: record.name.clone(),
            tenant_id: self.id.clone(),
            client_id: record.client_id.clone(),
            object_id: record.object_id.clone(),
            resource_id: record.resource_id.clone().unwrap_or_default(),
            azure: self.azure.clone(),
        };
        self.azure
            .directory()
            .principals
            .insert(record.object_id.clone(), record);
        principal
    }
}

/// An application, a managed identity or a user.
#[derive(Clone)]
pub struct Principal {
    pub name: String,
    pub tenant_id: String,
    pub client_id: String,
    pub object_id: String,
    /// Empty unless it is a managed identity.
    pub resource_id: String,
    azure: Azure,
}

impl Principal {
    /// A new client secret, with characters that need encoding in a form.
    pub fn add_secret(&self) -> String {
        let secret = format!("{}8Q~{}+&={}", random(3), random(15), random(16));
        self.azure.0.journal.note_secret(&secret);
        self.change(|principal| principal.secrets.push(secret.clone()));
        secret
    }

    /// What `az ad sp create-for-rbac` prints, with a new secret.
    pub fn add_credentials(&self) -> Value {
        json!({"appId": self.client_id, "displayName": self.name, "password": self.add_secret(), "tenant": self.tenant_id})
    }

    /// An entry for `identities`, with these ids and the keys of `rest`.
    pub fn identity(&self, r#type: &str, mut rest: Value) -> Value {
        rest["type"] = r#type.into();
        rest["tenantId"] = self.tenant_id.as_str().into();
        rest["clientId"] = self.client_id.as_str().into();
        rest
    }

    pub fn expire_secret(&self, secret: &str) {
        self.change(|principal| {
            principal.secrets.retain(|valid| valid != secret);
            principal.expired_secrets.push(secret.to_owned());
        });
    }

    /// A new certificate, as `az` writes it: the private key, then the certificate, in PEM.
    pub fn add_certificate(&self) -> Result<String> {
        let signer = Signer::generate()?;
        self.register(&signer);
        // One line stands for the key, because a log would escape the breaks between them.
        self.azure
            .0
            .journal
            .note_secret(signer.key_pem.lines().nth(10).unwrap_or_default());
        Ok(signer.key_pem + &signer.certificate.pem())
    }

    pub(super) fn register(&self, signer: &Signer) {
        let certificate = Certificate {
            der: signer.certificate.der().to_vec(),
            key: signer.public.clone(),
        };
        self.change(|principal| principal.certificates.push(certificate));
    }

    pub fn add_federated_credential(&self, issuer: &str, subject: &str, audience: &str) {
        let credential = FederatedCredential {
            name: unique("credential"),
            issuer: issuer.to_owned(),
            subject: subject.to_owned(),
            audience: audience.to_owned(),
            effective_at: self.azure.directory().propagated_at(&self.tenant_id),
        };
        self.change(|principal| principal.federated_credentials.push(credential));
    }

    /// Removes every secret, certificate and federated credential.
    pub fn remove_credentials(&self) {
        self.change(|principal| {
            principal.secrets.clear();
            principal.certificates.clear();
            principal.federated_credentials.clear();
        });
    }

    pub fn set_disabled(&self, disabled: bool) {
        self.change(|principal| principal.disabled = disabled);
    }

    /// An Entra token that lasts an hour, with no sign-in: what `az account get-access-token` gives.
    pub fn token(&self, audience: &str) -> Result<String> {
        entra::issue(&self.azure, &self.object_id, audience, now(), now() + 3600)
    }

    fn change(&self, change: impl FnOnce(&mut PrincipalRecord)) {
        self.azure
            .directory()
            .principals
            .get_mut(&self.object_id)
            .map(change);
    }
}

#[derive(Clone)]
pub struct Registry {
    pub name: String,
    /// The login server.
    pub host: String,
    pub resource_id: String,
    azure: Azure,
}

impl Registry {
    pub fn regional_host(&self) -> String {
        self.host.replacen('.', &format!(".{REGION}.geo."), 1)
    }

    pub fn grant(&self, principal: &Principal, role: Role) {
        self.grant_where(principal, role, &[]);
    }

    /// Grants an ABAC role on the repositories that meet any of the conditions.
    pub fn grant_where(&self, principal: &Principal, role: Role, conditions: &[Condition]) {
        let assignment = RoleAssignment {
            name: guid(),
            principal: principal.object_id.clone(),
            role,
            conditions: conditions.to_vec(),
            effective_at: self.azure.directory().propagated_at(&principal.tenant_id),
        };
        self.change(|registry| registry.assignments.push(assignment));
    }

    /// Removes the principal's roles. A legacy registry's refresh tokens keep theirs until they expire.
    pub fn revoke(&self, principal: &Principal) {
        self.change(|registry| {
            registry
                .assignments
                .retain(|assignment| assignment.principal != principal.object_id);
        });
    }

    /// Changes the permission mode, which invalidates every token issued so far.
    pub fn switch_to(&self, mode: Mode) {
        self.change(|registry| {
            registry.mode = mode;
            registry.tokens.clear();
        });
    }

    pub fn set(&self, change: impl FnOnce(&mut RegistrySwitches)) {
        self.change(|registry| change(&mut registry.switches));
    }

    /// Has the catalog list these repositories, with no image pushed.
    pub fn list(&self, names: impl IntoIterator<Item = String>) {
        self.change(|registry| registry.catalog.extend(names));
    }

    /// Sets the lifetime of both kinds of token.
    pub fn set_token_lifetime(&self, lifetime: Duration) {
        self.set(|switches| {
            (switches.refresh_lifetime, switches.access_lifetime) = (lifetime, lifetime);
        });
    }

    /// Fails the calls that pullkey makes, until [`Self::recover`]. Pulls keep working.
    pub fn fail(&self, fault: &Fault) {
        self.fail_at(&[Endpoint::Exchange, Endpoint::Token], fault);
    }

    pub fn fail_at(&self, endpoints: &[Endpoint], fault: &Fault) {
        self.azure.0.faults.set(&self.host, endpoints, fault);
    }

    pub fn recover(&self) {
        self.azure.0.faults.clear(&self.host);
    }

    /// The calls to one endpoint, oldest first.
    pub fn calls(&self, endpoint: Endpoint) -> Vec<Call> {
        let mut calls = self.azure.0.journal.calls(&self.host);
        calls.retain(|call| call.endpoint == endpoint);
        calls
    }

    pub fn peak_concurrency(&self, endpoint: Endpoint) -> usize {
        peak(&self.calls(endpoint))
    }

    /// Whether the registry issued this token and would still take it.
    pub fn honours(&self, token: &str) -> bool {
        self.azure
            .directory()
            .registry(&self.host)
            .is_some_and(|registry| registry.token(token).is_some())
    }

    /// A password for [`super::TOKEN_USER`] that may do anything for a day, to fill the registry with.
    pub fn owner_password(&self) -> Result<String> {
        acr_token::issue_almighty(&self.azure, &self.host)
    }

    fn change(&self, change: impl FnOnce(&mut RegistryRecord)) {
        self.azure
            .directory()
            .registries
            .get_mut(&self.host)
            .map(change);
    }
}

fn peak(calls: &[Call]) -> usize {
    calls
        .iter()
        .map(|call| call.concurrent)
        .max()
        .unwrap_or_default()
}
