//! What discovery saw in Azure, and how the values name it.

use serde_json::{Value, json};

use super::{SetupRequest, names, service_principal::PrincipalFiles};
use crate::{
    azure::arm::{Assignment, Credential, Ids, Registry, RegistryName, ResourceId},
    config::{Cloud, cloud},
    rules::admission::account::BINDING_ACCOUNT,
    tools::values_file::Edit,
};

#[derive(Debug)]
pub struct Observed {
    pub cloud: Cloud,
    pub tenant: String,
    pub registry: Registry,
    pub identity: FoundIdentity,
    /// The identity's, on the registry or above it.
    pub assignments: Vec<Assignment>,
}

#[derive(Debug)]
pub enum FoundIdentity {
    Managed(ManagedIdentity),
    ServicePrincipal {
        ids: Ids,
        files: PrincipalFiles,
        can_write: bool,
    },
    Kubelet {
        id: ResourceId,
        ids: Ids,
    },
}

#[derive(Debug)]
pub struct ManagedIdentity {
    pub id: ResourceId,
    /// `None` until it has been created.
    pub ids: Option<Ids>,
    /// Whether it has the tag that setup gives its own.
    pub is_tagged: bool,
    /// That of the cluster.
    pub issuer: String,
    pub credentials: Vec<Credential>,
}

impl Observed {
    pub fn ids(&self) -> Option<&Ids> {
        match &self.identity {
            FoundIdentity::Managed(managed) => managed.ids.as_ref(),
            FoundIdentity::ServicePrincipal { ids, .. } | FoundIdentity::Kubelet { ids, .. } => {
                Some(ids)
            }
        }
    }

    pub fn managed(&self) -> Option<&ManagedIdentity> {
        match &self.identity {
            FoundIdentity::Managed(managed) => Some(managed),
            FoundIdentity::ServicePrincipal { .. } | FoundIdentity::Kubelet { .. } => None,
        }
    }

    /// For a service principal: its files, and the name of the Secret that holds them.
    pub fn principal_secret(&self, installation: &str) -> Option<(&PrincipalFiles, String)> {
        let FoundIdentity::ServicePrincipal { ids, files, .. } = &self.identity else {
            return None;
        };
        Some((
            files,
            names::credentials_secret(installation, &ids.client_id),
        ))
    }

    /// What setup puts into the values of that installation.
    pub fn edit(&self, request: &SetupRequest, installation: &str) -> Edit {
        let Self { cloud, tenant, .. } = self;
        let client_id = self.ids().map(|ids| &ids.client_id);
        let identity = match (
            self.principal_secret(installation),
            self.managed(),
            request.team(),
        ) {
            (Some((files, secret)), ..) => files.in_values(&secret),
            (_, None, _) => json!({ "type": "managedIdentity", "clientId": client_id }),
            (.., Some(_)) => json!({ "type": "namespace", "tenantId": tenant }),
            (.., None) => {
                json!({ "type": "workloadIdentity", "tenantId": tenant, "clientId": client_id })
            }
        };
        let describe = || -> Value {
            json!({ "registrySuffix": cloud.registry_suffix, "authorityHost": cloud.authority })
        };
        Edit {
            server: match &request.registry {
                // A regional login server needs an entry under its own name.
                RegistryName::Server(host) => host.clone(),
                _ => self.registry.login_server.clone(),
            },
            identity,
            namespace: request.team().map(Into::into),
            repositories: request.repositories.clone(),
            cloud: (!cloud::KNOWN.contains(cloud)).then(describe),
        }
    }
}

/// The namespace and the subject of the account that a managed identity is to trust.
pub fn trusted_account<'a>(request: &'a SetupRequest, installation: &str) -> (&'a str, String) {
    let (namespace, account) = match request.team() {
        Some(team) => (team, BINDING_ACCOUNT),
        None => (&*request.release.namespace, installation),
    };
    (namespace, names::subject(namespace, account))
}
