//! Subscriptions, registries, AKS clusters and managed identities.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Arm, CLUSTERS, ResourceId, explain, id::Type};
use crate::{config::Host, rules::problem::Problem};

/// The first stable version that has `roleAssignmentMode`.
pub(super) const REGISTRY_API: &str = "2025-11-01";
const IDENTITY_API: &str = "2023-01-31";
/// Marks an identity that setup made, and so may remove.
const TAG: (&str, &str) = ("created-by", "pullkey-setup");

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Subscription {
    #[serde(rename = "subscriptionId")]
    pub id: String,
    pub display_name: String,
    pub tenant_id: String,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Registry {
    pub id: ResourceId,
    pub location: String,
    pub login_server: Host,
    pub permission_mode: Mode,
    /// Whether public network access is off, which also shuts out ACR's own builders.
    #[serde(skip)]
    pub is_private: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Legacy,
    Abac,
}

/// An identity signs in with its client id, and is given roles by its object id.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ids {
    pub client_id: String,
    #[serde(alias = "principalId")]
    pub object_id: String,
}

pub struct Managed {
    pub ids: Ids,
    pub is_tagged: bool,
}

#[derive(Debug)]
pub struct Cluster {
    pub id: ResourceId,
    /// The names of its API server.
    pub hosts: Vec<String>,
    /// `None` if the cluster uses a service principal.
    pub kubelet: Option<(ResourceId, Ids)>,
}

/// A federated identity credential.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    #[serde(default)]
    pub name: String,
    pub issuer: String,
    /// `None` if it matches by an expression.
    pub subject: Option<String>,
    pub audiences: Vec<String>,
}

#[derive(Deserialize)]
pub(super) struct Resource<P> {
    pub name: String,
    #[serde(default)]
    location: String,
    #[serde(default)]
    tags: Value,
    pub properties: P,
}

impl From<Resource<Ids>> for Managed {
    fn from(found: Resource<Ids>) -> Self {
        Self {
            is_tagged: found.tags[TAG.0] == TAG.1,
            ids: found.properties,
        }
    }
}

impl Arm {
    pub async fn subscriptions(&self) -> Result<Vec<Subscription>, Problem> {
        self.list(self.get(
            "/subscriptions",
            "2022-12-01",
            "list your subscriptions".into(),
        ))
        .await
    }

    /// The resources of one type that the user can see.
    pub async fn resources(
        &self,
        subscription: &str,
        kind: Type,
    ) -> Result<Vec<ResourceId>, Problem> {
        let path = format!("/subscriptions/{subscription}/resources");
        let purpose = format!("list the resources of subscription {subscription}");
        let call = self.get(&path, "2022-09-01", purpose);
        let found: Vec<Value> = self
            .list(call.filter(&format!("resourceType eq '{kind}'")))
            .await?;
        Ok(found
            .iter()
            .filter_map(|resource| field(&resource["id"]))
            .collect())
    }

    pub async fn registry(&self, id: &ResourceId) -> Result<Registry, Problem> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Properties {
            login_server: Host,
            role_assignment_mode: Option<String>,
            public_network_access: Option<String>,
        }
        let purpose = format!("read the registry {id}");
        let call = self.get(&id.to_string(), REGISTRY_API, purpose);
        let found: Resource<Properties> = self.send(&call).await?;
        Ok(Registry {
            id: id.clone(),
            location: found.location,
            login_server: found.properties.login_server,
            is_private: found.properties.public_network_access.as_deref() == Some("Disabled"),
            permission_mode: match found.properties.role_assignment_mode.as_deref() {
                Some("AbacRepositoryPermissions") => Mode::Abac,
                _ => Mode::Legacy,
            },
        })
    }

    pub async fn clusters(&self, subscription: &str) -> Result<Vec<Cluster>, Problem> {
        let path = format!("/subscriptions/{subscription}/providers/{CLUSTERS}");
        let purpose = format!("list the AKS clusters of subscription {subscription}");
        let call = self.get(&path, "2024-09-01", purpose);
        let cluster = |found: &Value| {
            let properties = &found["properties"];
            let kubelet = &properties["identityProfile"]["kubeletidentity"];
            let hosts = ["fqdn", "privateFQDN", "azurePortalFQDN"].iter();
            Some(Cluster {
                id: field(&found["id"])?,
                hosts: hosts.filter_map(|key| field(&properties[key])).collect(),
                kubelet: field(&kubelet["resourceId"]).zip(field(kubelet)),
            })
        };
        Ok(self.list(call).await?.iter().filter_map(cluster).collect())
    }

    /// `None` if the resource group has no such identity.
    pub async fn identity(&self, id: &ResourceId) -> Result<Option<Managed>, Problem> {
        let purpose = format!("read the identity {id}");
        let call = self.get(&id.to_string(), IDENTITY_API, purpose);
        match self.send::<Resource<Ids>>(&call).await {
            Ok(found) => Ok(Some(found.into())),
            Err(problem) if explain::is(&problem, "ResourceNotFound") => Ok(None),
            Err(problem) => Err(problem),
        }
    }

    pub async fn create_identity(&self, id: &ResourceId, location: &str) -> Result<Ids, Problem> {
        let purpose = format!("create the identity {}", id.name);
        let call = self.get(&id.to_string(), IDENTITY_API, purpose);
        let created: Resource<Ids> = self
            .send(&call.put(json!({ "location": location, "tags": { TAG.0: TAG.1 } })))
            .await?;
        Ok(created.properties)
    }

    pub async fn delete_identity(&self, id: &ResourceId) -> Result<(), Problem> {
        self.delete(
            &id.to_string(),
            IDENTITY_API,
            &format!("the identity {}", id.name),
        )
        .await
    }

    pub async fn delete_credential(
        &self,
        identity: &ResourceId,
        name: &str,
    ) -> Result<(), Problem> {
        let path = format!("{identity}/federatedIdentityCredentials/{name}");
        self.delete(&path, IDENTITY_API, "the federated credential")
            .await
    }

    pub async fn credentials(&self, identity: &ResourceId) -> Result<Vec<Credential>, Problem> {
        let path = format!("{identity}/federatedIdentityCredentials");
        let purpose = format!("list the federated credentials of {}", identity.name);
        let found = self.list(self.get(&path, IDENTITY_API, purpose)).await?;
        let named = |found: Resource<Credential>| Credential {
            name: found.name,
            ..found.properties
        };
        Ok(found.into_iter().map(named).collect())
    }

    pub async fn federate(
        &self,
        identity: &ResourceId,
        credential: &Credential,
    ) -> Result<(), Problem> {
        let path = format!(
            "{identity}/federatedIdentityCredentials/{}",
            credential.name
        );
        let purpose = format!("federate the identity {}", identity.name);
        let call = self.get(&path, IDENTITY_API, purpose);
        let properties = json!({ "issuer": credential.issuer, "subject": credential.subject, "audiences": credential.audiences });
        self.send::<Value>(&call.put(json!({ "properties": properties })))
            .await
            .map(drop)
    }
}

fn field<T: DeserializeOwned>(value: &Value) -> Option<T> {
    T::deserialize(value).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::released;

    #[test]
    fn an_identity_that_a_released_setup_made_is_known_by_its_tag() {
        let found: Resource<Ids> = released::parse("9d43437/setup-identity.json");
        assert!(Managed::from(found).is_tagged);
    }
}
