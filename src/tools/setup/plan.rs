//! What should exist and how far it does, as plain data. The field names are part of the JSON output.

use std::path::PathBuf;

use serde::Serialize;
use serde_json::{Value, json};

use super::names;
use crate::{
    azure::arm::{Assignment, Credential, Ids, Registry, ResourceId, Role},
    config::Cloud,
    tools::values_file::{Edit, Values},
};

/// The keys of the Secret that holds a service principal's files.
pub const CREDENTIALS_KEY: &str = "credentials.json";
pub const CERTIFICATE_KEY: &str = "certificate.pem";

/// What discovery saw.
#[derive(Debug)]
pub struct Observed {
    pub cloud: Cloud,
    pub tenant: String,
    pub registry: Registry,
    pub found: Found,
    /// The identity's, on the registry or above it.
    pub assignments: Vec<Assignment>,
    /// If setup is to build it.
    pub own_image: Option<OwnImage>,
}

#[derive(Debug)]
pub enum Found {
    Managed {
        id: ResourceId,
        ids: Option<Ids>,
        /// Whether setup made it.
        is_setups: bool,
        issuer: String,
        credentials: Vec<Credential>,
    },
    ServicePrincipal {
        ids: Ids,
        file: PathBuf,
        certificate: Option<PathBuf>,
        can_write: bool,
    },
    Kubelet {
        id: ResourceId,
        ids: Ids,
    },
}

impl Found {
    /// Like [`Identity::in_values`], with no plan.
    pub fn in_values(&self, team: Option<&str>, tenant: &str, installation: &str) -> Value {
        match self {
            Self::Managed { ids, .. } => federated_in_values(team, tenant, ids.as_ref()),
            Self::ServicePrincipal {
                ids, certificate, ..
            } => principal_in_values(
                &names::credentials_secret(installation, &ids.client_id),
                certificate.is_some(),
            ),
            Self::Kubelet { ids, .. } => kubelet_in_values(ids),
        }
    }

    pub fn ids(&self) -> Option<&Ids> {
        match self {
            Self::Managed { ids, .. } => ids.as_ref(),
            Self::ServicePrincipal { ids, .. } | Self::Kubelet { ids, .. } => Some(ids),
        }
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub tenant_id: String,
    pub registry: Registry,
    pub identity: Identity,
    pub role: RoleStep,
    /// For finding the repositories under a prefix, where `role` does not allow that.
    pub catalog_role: Option<RoleStep>,
    pub own_image: Option<OwnImage>,
    pub values: ValuesStep,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Create,
    Change,
    Keep,
}

#[derive(Debug, Serialize)]
#[serde(
    tag = "type",
    rename_all = "camelCase",
    rename_all_fields = "camelCase"
)]
pub enum Identity {
    Federated(Federated),
    ServicePrincipal {
        #[serde(flatten)]
        ids: Ids,
        file: PathBuf,
        certificate: Option<PathBuf>,
        /// The Secret that the files go into.
        secret: String,
    },
    Kubelet {
        resource_id: ResourceId,
        #[serde(flatten)]
        ids: Ids,
    },
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Federated {
    pub resource_id: ResourceId,
    /// `None` until it has been created.
    #[serde(flatten)]
    pub ids: Option<Ids>,
    /// Where it is created, if it is.
    pub location: String,
    pub team: Option<String>,
    pub credential: Credential,
    pub credential_action: Action,
}

/// pullkey's image in the user's registry, and the token with which the nodes pull it.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OwnImage {
    pub tag: String,
    pub architecture: String,
    pub image_action: Action,
    pub token: String,
    pub token_action: Action,
    /// In pullkey's namespace. It holds the token's password.
    pub secret: String,
    pub password_action: Action,
}

/// A role on the registry alone.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RoleStep {
    pub action: Action,
    #[serde(flatten)]
    pub role: Role,
    /// The name of the assignment, if there is one already.
    pub assignment: Option<String>,
    pub condition: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct ValuesStep {
    pub action: Action,
    pub file: PathBuf,
    #[serde(flatten)]
    pub edit: Edit,
    /// The entry that the edit sets, as it is afterwards.
    #[serde(skip)]
    pub entry: Option<Value>,
}

impl Identity {
    pub fn ids(&self) -> Option<&Ids> {
        match self {
            Self::Federated(federated) => federated.ids.as_ref(),
            Self::ServicePrincipal { ids, .. } | Self::Kubelet { ids, .. } => Some(ids),
        }
    }

    pub fn team(&self) -> Option<&str> {
        match self {
            Self::Federated(federated) => federated.team.as_deref(),
            _ => None,
        }
    }

    /// Its entry under `identities`.
    pub fn in_values(&self, tenant: &str) -> Value {
        match self {
            Self::Federated(Federated { team, ids, .. }) => {
                federated_in_values(team.as_deref(), tenant, ids.as_ref())
            }
            Self::ServicePrincipal {
                certificate,
                secret,
                ..
            } => principal_in_values(secret, certificate.is_some()),
            Self::Kubelet { ids, .. } => kubelet_in_values(ids),
        }
    }
}

pub fn principal_in_values(secret: &str, has_certificate: bool) -> Value {
    let reference = |key| json!({ "name": secret, "key": key });
    let mut identity =
        json!({ "type": "servicePrincipal", "credentialsRef": reference(CREDENTIALS_KEY) });
    if has_certificate {
        identity["certificateRef"] = reference(CERTIFICATE_KEY);
    }
    identity
}

fn kubelet_in_values(ids: &Ids) -> Value {
    json!({ "type": "managedIdentity", "clientId": ids.client_id })
}

pub(super) fn federated_in_values(team: Option<&str>, tenant: &str, ids: Option<&Ids>) -> Value {
    match team {
        Some(_) => json!({ "type": "namespace", "tenantId": tenant }),
        None => {
            json!({ "type": "workloadIdentity", "tenantId": tenant, "clientId": ids.map(|ids| &ids.client_id) })
        }
    }
}

impl Plan {
    pub fn roles(&self) -> impl Iterator<Item = &RoleStep> {
        [&self.role].into_iter().chain(&self.catalog_role)
    }

    /// The values as they will be, with a placeholder for the id of an identity that is not there yet.
    pub fn foreseen(&self, values: &Values) -> Values {
        let mut edit = self.values.edit.clone();
        if let Some(id @ Value::Null) = edit.identity.get_mut("clientId") {
            *id = uuid::Uuid::nil().to_string().into();
        }
        values.with(&edit)
    }

    pub fn changes_azure(&self) -> bool {
        self.roles().any(|step| step.action != Action::Keep)
            || matches!(&self.identity, Identity::Federated(federated) if federated.credential_action != Action::Keep)
    }

    pub fn changes_anything(&self) -> bool {
        let of_image = self
            .own_image
            .iter()
            .flat_map(|own| [own.image_action, own.token_action, own.password_action]);
        self.changes_azure()
            || of_image
                .chain([self.values.action])
                .any(|action| action != Action::Keep)
    }
}
