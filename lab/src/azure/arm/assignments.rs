//! Role assignments on a registry. The registry honours exactly what is asked for here.

use axum::http::StatusCode;
use serde_json::{Value, json};

use super::{Answer, ArmRole, Session, require};
use crate::azure::{Condition, Role, RoleAssignment};

const API: &[&str] = &["2022-04-01"];
const BAD: StatusCode = StatusCode::BAD_REQUEST;
const REPOSITORIES: &str = "Microsoft.ContainerRegistry/registries/repositories";

impl Session<'_> {
    pub(super) fn assignments(&mut self, registry: &str) -> Answer {
        self.version(API)?;
        let principal = self.filter("principalId")?;
        let mut held = self.registry(registry)?.assignments.clone();
        held.retain(|assignment| assignment.principal == principal);
        let held: Vec<_> = held
            .iter()
            .map(|assignment| self.describe(registry, assignment))
            .collect();
        self.page(&held)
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
                    properties["conditionVersion"] == "2.0" && role == Role::RepositoryReader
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
        json!({
            "name": assignment.name,
            "properties": {"scope": registry, "principalId": assignment.principal, "roleDefinitionId": self.definition(assignment.role), "condition": condition},
        })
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
