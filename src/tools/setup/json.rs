//! A plan as `-o json` prints it.

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::{SetupPlan, observed::FoundIdentity, resources::Spec};
use crate::azure::arm::Role;

impl Serialize for SetupPlan {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let observed = &self.observed;
        let mut plan = json!({
            "tenantId": observed.tenant,
            "registry": observed.registry,
            "identity": self.identity_as_json(),
            "catalogRole": null,
            "ownImage": self.own_image,
            "values": self.edit,
            "warnings": self.warnings,
        });
        plan["values"]["action"] = json!(self.values_action());
        plan["values"]["file"] = json!(self.file.display().to_string());
        plan["values"]["image"] = json!(self.image.as_ref().map(|image| &image.name));
        for resource in &self.resources {
            let action = resource.action();
            match &resource.spec {
                Spec::Identity { location, .. } => plan["identity"]["location"] = json!(location),
                Spec::Credential { credential, .. } => {
                    plan["identity"]["credential"] = json!(credential);
                    plan["identity"]["credentialAction"] = json!(action);
                }
                Spec::Role {
                    role,
                    assignment,
                    condition,
                } => {
                    let key = if *role == Role::CATALOG_LISTER {
                        "catalogRole"
                    } else {
                        "role"
                    };
                    plan[key] = json!({ "name": role.name, "id": role.id, "action": action });
                    plan[key]["assignment"] = json!(assignment);
                    plan[key]["condition"] = json!(condition);
                }
            }
        }
        plan.serialize(serializer)
    }
}

impl SetupPlan {
    fn identity_as_json(&self) -> Value {
        let mut identity = match &self.observed.identity {
            FoundIdentity::Managed(managed) => {
                json!({ "type": "federated", "resourceId": managed.id, "team": self.edit.namespace })
            }
            FoundIdentity::ServicePrincipal { .. } => json!({ "type": "servicePrincipal" }),
            FoundIdentity::Kubelet { id, .. } => json!({ "type": "kubelet", "resourceId": id }),
        };
        if let Some(ids) = self.observed.ids() {
            identity["clientId"] = json!(ids.client_id);
            identity["objectId"] = json!(ids.object_id);
        }
        if let Some((files, secret)) = self.observed.principal_secret(&self.installation) {
            identity["file"] = json!(files.credentials.display().to_string());
            identity["certificate"] = json!(
                files
                    .certificate
                    .as_ref()
                    .map(|path| path.display().to_string())
            );
            identity["secret"] = json!(secret);
        }
        identity
    }
}
