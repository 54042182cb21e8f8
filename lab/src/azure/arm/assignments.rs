//! Role assignments on a registry. The registry honours exactly what is asked for here.

use axum::http::StatusCode;
use serde_json::{Value, json};

use super::{Answer, ArmRole, BAD, Session, require};
use crate::azure::{Condition, Role, RoleAssignment};

const API: &[&str] = &["2022-04-01", "2022-05-01-preview"];
const MAX_CONDITION: usize = 8192;

const REPOSITORIES: &str = "Microsoft.ContainerRegistry/registries/repositories";

impl Session<'_> {
    /// On one registry, or on all of the subscription's.
    pub(super) fn assignments(&mut self, scope: Option<&str>) -> Answer {
        self.version(API)?;
        let principal = self.filter("principalId");
        let is_whole = self.request.query.get("$filter") == Some("atScope()");
        let principal = if is_whole { None } else { Some(principal?) };
        let registries = self.directory.registries.values().filter(|one| {
            one.tenant == self.tenant
                && scope.is_none_or(|id| one.resource_id.eq_ignore_ascii_case(id))
        });
        let mut held: Vec<_> = registries
            .flat_map(|one| {
                one.assignments
                    .iter()
                    .map(|held| (one.resource_id.clone(), held.clone()))
            })
            .collect();
        held.retain(|(_, one)| {
            principal
                .as_ref()
                .is_none_or(|principal| one.principal == *principal)
        });
        held.sort_by_key(|(scope, _)| scope.clone());
        let held: Vec<_> = held
            .iter()
            .map(|(scope, one)| self.describe(scope, one))
            .collect();
        self.page(&held)
    }

    pub(super) fn assignment(&mut self, registry: &str, name: &str) -> Answer {
        self.version(API)?;
        let found = self
            .registry(registry)?
            .assignments
            .iter()
            .find(|one| one.name == name)
            .cloned();
        Ok((
            StatusCode::OK,
            self.describe(
                registry,
                &found.ok_or((StatusCode::NOT_FOUND, "RoleAssignmentNotFound"))?,
            ),
        ))
    }

    pub(super) fn unassign(&mut self, registry: &str, name: &str) -> Answer {
        self.needs(ArmRole::Owner)?;
        let answer = self
            .assignment(registry, name)
            .unwrap_or((StatusCode::NO_CONTENT, Value::Null));
        self.registry(registry)?
            .assignments
            .retain(|one| one.name != name);
        Ok(answer)
    }

    pub(super) fn definitions(&mut self) -> Answer {
        let name = self.filter("roleName")?;
        let named = Role::ALL
            .into_iter()
            .filter(|role| role_name(*role) == name);
        self.page(
            &named
                .map(|role| self.describe_role(role))
                .collect::<Vec<_>>(),
        )
    }

    pub(super) fn one_definition(&self, id: &str) -> Answer {
        let role = Role::ALL
            .into_iter()
            .find(|role| role.definition_id() == id);
        Ok((
            StatusCode::OK,
            self.describe_role(role.ok_or((StatusCode::NOT_FOUND, "RoleDefinitionDoesNotExist"))?),
        ))
    }

    fn describe_role(&self, role: Role) -> Value {
        json!({"id": self.definition(role), "name": role.definition_id(), "properties": {"roleName": role_name(role), "type": "BuiltInRole"}})
    }

    pub(super) fn assign(&mut self, registry: &str, name: &str) -> Answer {
        self.version(API)?;
        self.needs(ArmRole::Owner)?;
        require(
            uuid::Uuid::try_parse(name).is_ok(),
            BAD,
            "InvalidRoleAssignmentId",
        )?;
        let properties = &self.body()?["properties"];
        let role = Role::ALL
            .into_iter()
            .find(|role| properties["roleDefinitionId"] == self.definition(*role));
        let role = role.ok_or((BAD, "RoleDefinitionDoesNotExist"))?;

        let principal = properties["principalId"].as_str().unwrap_or_default();
        let is_known = self
            .directory
            .principals
            .get(principal)
            .is_some_and(|known| known.tenant == self.tenant);
        let state = self.state();
        let replicated = state
            .created
            .get(principal)
            .is_none_or(|at| at.elapsed() >= state.switches.replication_delay);
        require(is_known && replicated, BAD, "PrincipalNotFound")?;
        require(
            properties["principalType"] == "ServicePrincipal",
            BAD,
            "UnmatchedPrincipalType",
        )?;

        let condition = properties["condition"].as_str();
        let conditions = match condition {
            None => Vec::new(),
            Some(text) => parse_condition(text)
                .filter(|_| {
                    properties["conditionVersion"] == "2.0"
                        && text.len() <= MAX_CONDITION
                        && role == Role::RepositoryReader
                })
                .ok_or((BAD, "InvalidCreateOrUpdateRoleAssignmentRequest"))?,
        };
        let assignment = RoleAssignment {
            name: name.to_owned(),
            principal: principal.to_owned(),
            role,
            conditions,
            effective_at: self.directory.propagated_at(&self.tenant),
        };
        let all = &mut self.registry(registry)?.assignments;
        for other in all.iter() {
            match (
                other.name == name,
                other.principal == principal && other.role == role,
            ) {
                (false, true) => return Err((StatusCode::CONFLICT, "RoleAssignmentExists")),
                (true, false) => return Err((BAD, "RoleAssignmentUpdateNotPermitted")),
                _ => {}
            }
        }
        all.retain(|other| other.name != name);
        all.push(assignment.clone());
        match condition {
            Some(text) => self
                .state()
                .conditions
                .insert(name.to_owned(), text.to_owned()),
            None => self.state().conditions.remove(name),
        };
        Ok((StatusCode::CREATED, self.describe(registry, &assignment)))
    }

    fn definition(&self, role: Role) -> String {
        format!(
            "/subscriptions/{}/providers/Microsoft.Authorization/roleDefinitions/{}",
            self.subscription,
            role.definition_id()
        )
    }

    fn describe(&mut self, registry: &str, assignment: &RoleAssignment) -> Value {
        let text = self.state().conditions.get(&assignment.name).cloned();
        // One that a test granted directly has no text, but must not look unlimited.
        let condition = text.or_else(|| {
            assignment
                .conditions
                .first()
                .map(|first| format!("{first:?}"))
        });
        json!({ "id": format!("{registry}/providers/Microsoft.Authorization/roleAssignments/{}", assignment.name), "name": assignment.name,
            "properties": {"scope": registry, "principalId": assignment.principal, "principalType": "ServicePrincipal",
                "conditionVersion": condition.as_ref().map(|_| "2.0"), "roleDefinitionId": self.definition(assignment.role), "condition": condition},
        })
    }
}

fn role_name(role: Role) -> String {
    match role {
        Role::RepositoryReader => "Container Registry Repository Reader".into(),
        Role::RepositoryWriter => "Container Registry Repository Writer".into(),
        Role::RepositoryContributor => "Container Registry Repository Contributor".into(),
        Role::CatalogLister => "Container Registry Repository Catalog Lister".into(),
        other => format!("{other:?}"),
    }
}

/// Takes the form in Microsoft's documentation, which must guard both of the role's actions.
fn parse_condition(text: &str) -> Option<Vec<Condition>> {
    let text: String = text.split_whitespace().collect();
    let guard = format!(
        "((!(ActionMatches{{'{REPOSITORIES}/content/read'}})AND!(ActionMatches{{'{REPOSITORIES}/metadata/read'}}))OR("
    );
    let attribute = format!("@Request[{REPOSITORIES}:name]");
    let tests = text.strip_prefix(&guard)?.strip_suffix("'))")?.split("'OR");
    tests
        .map(
            |test| match test.strip_prefix(&attribute)?.split_once('\'')? {
                (_, name) if name.contains('\'') => None,
                ("StringEqualsIgnoreCase", name) => Some(Condition::Equals(name.to_owned())),
                ("StringStartsWithIgnoreCase", prefix) => {
                    Some(Condition::StartsWith(prefix.to_owned()))
                }
                _ => None,
            },
        )
        .collect()
}
