//! The one list of what setup deals with in Azure: for each resource, whether it is there, whether
//! it is wanted, and whether setup made it. Nothing here does any input or output.

use std::collections::BTreeMap;

use super::{
    SetupMode, SetupRequest,
    names::{self, Maker},
    observed::{ManagedIdentity, Observed, trusted_account},
};
use crate::{
    azure::arm::{
        Assignment, Credential, MAX_CONDITION, Mode, ResourceId, Role, repository_condition,
    },
    config::{FEDERATION_AUDIENCE, pattern},
    rules::{
        access::scope,
        problem::{Kind, Problem},
    },
    tools::{step::Action, values_file::Values},
};

/// Those that setup assigns. The registry's mode may have changed since it did.
const ROLES: [Role; 3] = [
    Role::puller(Mode::Legacy),
    Role::puller(Mode::Abac),
    Role::CATALOG_LISTER,
];

#[derive(Debug)]
pub struct Resource {
    /// As it is wanted, or else as it is.
    pub spec: Spec,
    pub presence: Presence,
    pub is_wanted: bool,
    /// Whether setup made it, and so may remove it. Only a mark that setup leaves shows that: the
    /// identity's tag, or the name of a credential or an assignment.
    pub is_ours: bool,
}

#[derive(Debug)]
pub enum Spec {
    Identity {
        id: ResourceId,
        location: String,
    },
    Credential {
        identity: ResourceId,
        credential: Credential,
    },
    /// On the registry alone.
    Role {
        role: Role,
        /// The name of the assignment, if there is one on the registry itself.
        assignment: Option<String>,
        condition: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Missing,
    Differs,
    Present,
}

impl Resource {
    /// What it takes to be as it is wanted.
    pub fn action(&self) -> Action {
        match self.presence {
            Presence::Missing => Action::Create,
            Presence::Differs => Action::Change,
            Presence::Present => Action::Keep,
        }
    }

    /// The kind of resource, for a plan.
    pub fn what(&self) -> &'static str {
        match self.spec {
            Spec::Identity { .. } => "managed identity",
            Spec::Credential { .. } => "federated credential",
            Spec::Role { .. } => "role assignment",
        }
    }
}

/// In the order in which they are made.
pub fn list(
    request: &SetupRequest,
    observed: &Observed,
    values: &Values,
) -> Result<Vec<Resource>, Problem> {
    let mut all = Vec::new();
    if let Some(managed) = observed.managed() {
        let location = request
            .location
            .as_ref()
            .unwrap_or(&observed.registry.location);
        all.push(Resource {
            spec: Spec::Identity {
                id: managed.id.clone(),
                location: location.clone(),
            },
            presence: managed
                .ids
                .as_ref()
                .map_or(Presence::Missing, |_| Presence::Present),
            is_wanted: true,
            is_ours: managed.is_tagged,
        });
        all.push(credential(request, observed, managed, values));
    }
    let mode = observed.registry.permission_mode;
    let has_prefix = request
        .repositories
        .iter()
        .any(|one| pattern::prefix(one).is_some());
    // The role shows the names of all repositories, so a team's identity never gets it.
    let wants_catalog = has_prefix && request.team().is_none() && mode == Mode::Abac;
    let limit = condition(request, observed)?;
    for role in ROLES {
        let is_puller = role == Role::puller(mode);
        let is_wanted = is_puller || (role == Role::CATALOG_LISTER && wants_catalog);
        let resource = assignment(role, limit.as_ref().filter(|_| is_puller), observed);
        if is_wanted || resource.presence != Presence::Missing {
            all.push(Resource {
                is_wanted,
                ..resource
            });
        }
    }
    Ok(all)
}

/// Whether setup made that assignment, on this registry or another.
pub fn is_setups(held: &Assignment, observed: &Observed) -> bool {
    let (Ok(scope), Some(ids)) = (held.scope.parse(), observed.ids()) else {
        return false;
    };
    ROLES
        .iter()
        .any(|role| held.name == names::assignment(&scope, *role, &ids.object_id))
}

/// An issuer and subject may appear once on an identity, so any credential that has them is the one.
fn credential(
    request: &SetupRequest,
    observed: &Observed,
    managed: &ManagedIdentity,
    values: &Values,
) -> Resource {
    let installation = values.installation(&request.release.name);
    let (namespace, subject) = trusted_account(request, &installation);
    let name = |maker| names::credential(namespace, &managed.issuer, &subject, maker);
    let in_values = observed.edit(request, &installation).identity;
    let audience = values
        .audience_of(&in_values)
        .unwrap_or(FEDERATION_AUDIENCE);
    let mut wanted = Credential {
        name: name(if request.mode == SetupMode::Emit {
            Maker::AnotherTool
        } else {
            Maker::Setup
        }),
        issuer: managed.issuer.clone(),
        subject: Some(subject.clone()),
        audiences: vec![audience.into()],
    };
    let found = managed
        .credentials
        .iter()
        .find(|one| one.issuer == wanted.issuer && one.subject == wanted.subject);
    let presence = match found {
        None => Presence::Missing,
        Some(found) if found.audiences == wanted.audiences => Presence::Present,
        Some(_) => Presence::Differs,
    };
    wanted.name = found.map_or(wanted.name, |found| found.name.clone());
    // Where the name does not tell, the credential was made by whoever made the rest.
    let has_been_here = managed.is_tagged
        || observed
            .assignments
            .iter()
            .any(|held| is_setups(held, observed));
    let is_ours =
        wanted.name == name(Maker::Setup) || (wanted.name == name(Maker::Either) && has_been_here);
    Resource {
        spec: Spec::Credential {
            identity: managed.id.clone(),
            credential: wanted,
        },
        presence,
        is_wanted: true,
        is_ours: is_ours && found.is_some(),
    }
}

/// With no `limit`, an assignment keeps the condition that it has: a role is never widened unasked.
fn assignment(role: Role, limit: Option<&String>, observed: &Observed) -> Resource {
    let held = || observed.assignments.iter().filter(|held| held.is_of(role));
    let own = held().find(|held| observed.registry.id.is(&held.scope));
    let is_inherited = held().any(|held| held.condition.is_none());
    let presence = match own {
        Some(own) if limit.is_some() && own.condition.as_ref() != limit => Presence::Differs,
        None if !is_inherited || limit.is_some() => Presence::Missing,
        _ => Presence::Present,
    };
    Resource {
        spec: Spec::Role {
            role,
            assignment: own.map(|own| own.name.clone()),
            condition: limit
                .or(own.and_then(|own| own.condition.as_ref()))
                .cloned(),
        },
        presence,
        is_wanted: true,
        is_ours: own.is_some_and(|own| is_setups(own, observed)),
    }
}

/// Only a team's role is limited to repositories: pullkey narrows other identities' tokens itself,
/// but a team can sign in without it.
fn condition(request: &SetupRequest, observed: &Observed) -> Result<Option<String>, Problem> {
    let Some(team) = request.team().filter(|_| !request.repositories.is_empty()) else {
        return Ok(None);
    };
    let refuse = |why: String| Kind::Misconfigured.because(why);
    if observed.registry.permission_mode == Mode::Legacy {
        return Err(refuse(format!(
            "{} has registry-wide roles, so a team's identity cannot be limited to repositories. \
             Leave out --repository, or move the registry to ABAC permissions first.",
            observed.registry.id.name
        )));
    }
    let fill = |one: &String| {
        let advice = "Write the name or the prefix itself.";
        let filled = scope::fill(one, team, &BTreeMap::new());
        filled.map_err(|_| {
            refuse(format!(
                "A team's role is fixed in Azure, so it cannot follow {one}. {advice}"
            ))
        })
    };
    let filled: Vec<_> = request
        .repositories
        .iter()
        .map(fill)
        .collect::<Result<_, _>>()?;
    let condition = repository_condition(&filled);
    let (count, size) = (filled.len(), condition.len());
    if size > MAX_CONDITION {
        return Err(refuse(format!(
            "These {count} repositories make a condition of {size} bytes, and Azure allows \
             {MAX_CONDITION}. Use a prefix, such as {team}/*."
        )));
    }
    Ok(Some(condition))
}
