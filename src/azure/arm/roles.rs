//! Role assignments on a registry.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Arm, Mode, ResourceId, explain, resources::Resource};
use crate::{config::pattern, rules::problem::Problem};

const API: &str = "2022-04-01";
const ASSIGNMENTS: &str = "providers/Microsoft.Authorization/roleAssignments";
const REPOSITORIES: &str = "Microsoft.ContainerRegistry/registries/repositories";

/// ARM's limit on a condition, in bytes.
pub const MAX_CONDITION: usize = 8192;

/// A built-in role. Its id is the same in every cloud.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Role {
    pub name: &'static str,
    pub id: &'static str,
}

const fn role(name: &'static str, id: &'static str) -> Role {
    Role { name, id }
}

const LEGACY_WRITERS: [Role; 4] = [
    role("AcrPush", "8311e382-0749-4cb8-b61a-304f252e45ec"),
    role("AcrDelete", "c2f4ef07-c644-48eb-af81-4b1b4947fb11"),
    role("Contributor", "b24988ac-6180-42a0-ab88-20f7382dd24c"),
    role("Owner", "8e3af657-a8ff-443c-a75c-2fe8c4bcb635"),
];
const ABAC_WRITERS: [Role; 2] = [
    Role::REPOSITORY_WRITER,
    role(
        "Container Registry Repository Contributor",
        "2efddaa5-3f1f-4df3-97df-af3f13818f4c",
    ),
];

impl Role {
    /// An ABAC registry's role for listing every repository's name. It takes no condition.
    pub const CATALOG_LISTER: Self = role(
        "Container Registry Repository Catalog Lister",
        "bfdb9389-c9a5-478a-bb2f-ba9ca092c3c7",
    );

    /// An ABAC registry's role for pushing. An Owner does not have it.
    pub const REPOSITORY_WRITER: Self = role(
        "Container Registry Repository Writer",
        "2a1e307c-b015-4ebd-883e-5b7698a07328",
    );

    /// The role that can pull and list tags. Each mode ignores the other's.
    pub const fn puller(mode: Mode) -> Self {
        match mode {
            Mode::Legacy => role("AcrPull", "7f951dda-4ed3-4680-a7ca-43fe172d538d"),
            Mode::Abac => role(
                "Container Registry Repository Reader",
                "b93aa761-3e63-49ed-ac28-beffa264f7ac",
            ),
        }
    }

    /// The built-in roles that can push or delete.
    pub fn writers(mode: Mode) -> &'static [Self] {
        match mode {
            Mode::Legacy => &LEGACY_WRITERS,
            Mode::Abac => &ABAC_WRITERS,
        }
    }

    pub fn definition(self, subscription: &str) -> String {
        format!(
            "/subscriptions/{subscription}/providers/Microsoft.Authorization/roleDefinitions/{}",
            self.id
        )
    }

    /// The path and body of the request that assigns this role on `registry`.
    pub fn assignment(
        self,
        registry: &ResourceId,
        name: &str,
        object_id: &str,
        condition: Option<&str>,
    ) -> (String, Value) {
        let mut properties = json!({
            "roleDefinitionId": self.definition(&registry.subscription),
            "principalId": object_id,
            // Spares ARM looking the identity up, which fails while it replicates.
            "principalType": "ServicePrincipal",
        });
        if let Some(condition) = condition {
            properties["condition"] = condition.into();
            properties["conditionVersion"] = "2.0".into();
        }
        (
            format!("{registry}/{ASSIGNMENTS}/{name}"),
            json!({ "properties": properties }),
        )
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Assignment {
    #[serde(default)]
    pub name: String,
    pub scope: String,
    pub role_definition_id: String,
    pub condition: Option<String>,
}

impl Assignment {
    pub const API: &str = API;

    pub fn is_of(&self, role: Role) -> bool {
        self.role_definition_id
            .to_ascii_lowercase()
            .ends_with(role.id)
    }
}

/// The ABAC condition that limits Repository Reader to `repositories`.
///
/// The language has no escapes, so these must be valid names or prefixes, which hold no quote.
pub fn repository_condition(repositories: &[String]) -> String {
    let other_action = ["content", "metadata"]
        .map(|part| format!("!(ActionMatches{{'{REPOSITORIES}/{part}/read'}})"))
        .join(" AND ");
    let is_named = |one: &String| match pattern::prefix(one) {
        Some(prefix) => {
            format!("@Request[{REPOSITORIES}:name] StringStartsWithIgnoreCase '{prefix}'")
        }
        None => format!("@Request[{REPOSITORIES}:name] StringEqualsIgnoreCase '{one}'"),
    };
    let named: Vec<_> = repositories.iter().map(is_named).collect();
    format!("(({other_action}) OR ({}))", named.join(" OR "))
}

impl Arm {
    /// An identity's assignments at `scope`, above it and below it.
    pub async fn assignments(
        &self,
        scope: &str,
        object_id: &str,
    ) -> Result<Vec<Assignment>, Problem> {
        let purpose = format!("list the role assignments on {scope}");
        let call = self.get(&format!("{scope}/{ASSIGNMENTS}"), API, purpose);
        let found = self
            .list(call.filter(&format!("principalId eq '{object_id}'")))
            .await?;
        let named = |found: Resource<Assignment>| Assignment {
            name: found.name,
            ..found.properties
        };
        Ok(found.into_iter().map(named).collect())
    }

    pub async fn unassign(&self, registry: &ResourceId, name: &str) -> Result<(), Problem> {
        self.delete(
            &format!("{registry}/{ASSIGNMENTS}/{name}"),
            API,
            "the role assignment",
        )
        .await
    }

    /// Makes or changes the assignment called `name`.
    pub async fn assign(
        &self,
        role: Role,
        registry: &ResourceId,
        name: &str,
        object_id: &str,
        condition: Option<&str>,
    ) -> Result<(), Problem> {
        let (path, body) = role.assignment(registry, name, object_id, condition);
        let purpose = format!("assign {} on {}", role.name, registry.name);
        let call = self.get(&path, API, purpose);
        match self.send::<Value>(&call.put(body)).await {
            // One that somebody else made meanwhile is as good, unless it had to be limited.
            Err(problem)
                if condition.is_none() && explain::is(&problem, "RoleAssignmentExists") =>
            {
                Ok(())
            }
            result => result.map(drop),
        }
    }
}
