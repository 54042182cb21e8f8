//! What setup refuses to do, and what it points out first. Nothing here does any input or output.

use super::{
    IdentityChoice, SetupRequest,
    observed::{FoundIdentity, ManagedIdentity, Observed, trusted_account},
    resources::{Presence, Resource, Spec},
};
use crate::{
    azure::arm::{Credential, Role},
    rules::problem::{Kind, Problem},
    tools::values_file::{Edit, Values, ValuesFile},
};

const MAX_CREDENTIALS: usize = 20;
const EVERY_POD_PULLS: &str = "With a role on the kubelet identity, every pod in the cluster can pull from this registry, labelled or not.";
const CONDITION_STAYS: &str =
    "The identity's role has a condition, which is kept, so it may not reach every repository.";
const IMAGE_NEEDS_A_CREDENTIAL: &str = "pullkey's own image is in this registry, and pullkey cannot supply the credential for it. \
    The nodes need their own access, or `imagePullSecrets`.";
const NAMES_CHOOSE: &str = "With {namespace}, whoever can create a namespace chooses its repositories by naming it. \
    Prefer a label, as in {labels.team}/*: pullkey locks that.";

/// Returns the warnings.
pub fn check(
    request: &SetupRequest,
    observed: &Observed,
    resources: &[Resource],
    edit: &Edit,
    file: &ValuesFile,
) -> Result<Vec<String>, Problem> {
    let mut warnings = Vec::from_iter(of_writing(request, observed));
    let is_kubelet = matches!(observed.identity, FoundIdentity::Kubelet { .. });
    if is_kubelet {
        warnings.push(EVERY_POD_PULLS.into());
    } else if image_lacks_a_credential(request, observed, &file.values) {
        warnings.push(IMAGE_NEEDS_A_CREDENTIAL.into());
    }
    if request
        .repositories
        .iter()
        .any(|one| one.contains("{namespace}"))
    {
        warnings.push(NAMES_CHOOSE.into());
    }
    for resource in resources {
        match (&resource.spec, observed.managed()) {
            (Spec::Credential { credential, .. }, Some(managed)) => {
                check_credential(credential, resource.presence, managed)?;
            }
            (
                Spec::Role {
                    role,
                    condition: Some(_),
                    ..
                },
                _,
            ) => warnings.extend(of_condition(request, observed, *role, resource.presence)),
            _ => {}
        }
    }
    check_edit(edit, &file.values, &mut warnings)?;
    Ok(warnings)
}

/// Refuses an edit that the values leave no place for, and warns of what it overrules or leaves undone.
fn check_edit(edit: &Edit, values: &Values, warnings: &mut Vec<String>) -> Result<(), Problem> {
    let (server, entry) = (&edit.server, values.entry_after(edit));
    match (values.denial_of(edit), &edit.namespace) {
        (Some(index), None) => {
            let why = format!(
                "registries[{index}] of the values denies {server} to every namespace. Remove that \
                 entry first, or pass --team."
            );
            return Err(Kind::Misconfigured.because(why));
        }
        (Some(index), Some(team)) => warnings.push(format!(
            "The team's entry goes above registries[{index}], so that `deny` will not apply to {team}."
        )),
        (None, _) => {}
    }
    if entry.is_none() && !edit.repositories.is_empty() {
        let why = format!(
            "The values have entries for {server}, and no single one of them is this identity's, so \
             --repository has no entry to change. Run setup without it, and write `repositories` in \
             the values."
        );
        return Err(Kind::Misconfigured.because(why));
    } else if entry.is_none() && !values.grants_with(edit) {
        warnings.push(format!(
            "The values have entries for {server} already, so setup adds none for every namespace. \
             Nobody gains access until an entry's `identity` names this one."
        ));
    }
    if let Some(old) = values.displaced_by(edit) {
        warnings.push(format!(
            "The values' entry for {server} will no longer use the identity {old:?}."
        ));
    }
    Ok(())
}

fn check_credential(
    wanted: &Credential,
    presence: Presence,
    identity: &ManagedIdentity,
) -> Result<(), Problem> {
    let (name, group) = (&identity.id.name, &identity.id.group);
    let found = identity
        .credentials
        .iter()
        .find(|one| one.name == wanted.name);
    let why = match (presence, found) {
        (Presence::Differs, Some(found)) => format!(
            "The federated credential {:?} of {name} trusts this ServiceAccount with the audience {:?}, but \
             pullkey would present {:?}. Set that `audience` on the identity in the values, or \
             delete the credential.",
            found.name,
            found.audiences.concat(),
            wanted.audiences.concat()
        ),
        (Presence::Missing, _) if identity.credentials.len() >= MAX_CREDENTIALS => format!(
            "{name} already has {MAX_CREDENTIALS} federated credentials, which is Azure's limit for \
             one identity, and each namespace of each cluster takes one. Nothing was changed. Use \
             another --identity-name (leave it out to get one for each team), or delete a \
             credential that is not in use: `az identity federated-credential list \
             --identity-name {name} --resource-group '{group}'` shows them."
        ),
        _ => return Ok(()),
    };
    Err(Kind::Refused.because(why))
}

/// For a role that has a condition, or is to get one.
fn of_condition(
    request: &SetupRequest,
    observed: &Observed,
    role: Role,
    presence: Presence,
) -> Vec<String> {
    if request.team().is_none() || request.repositories.is_empty() {
        return vec![CONDITION_STAYS.into()];
    }
    let mut held = observed.assignments.iter().filter(|held| held.is_of(role));
    let wide = held.find(|held| held.condition.is_none() && !observed.registry.id.is(&held.scope));
    let wide = wide.map(|wide| {
        format!(
            "The identity can still pull every repository, through its role on {}.",
            wide.scope
        )
    });
    let others = other_users(request, observed).filter(|_| presence == Presence::Differs);
    let shared = others.map(|others| {
        format!(
            "The role belongs to the identity, so {others} will also be able to pull only {}. List \
             their repositories too, or leave out --identity-name to give this team its own.",
            request.repositories.join(", ")
        )
    });
    wide.into_iter().chain(shared).collect()
}

/// Who else signs in as a team's identity. One that the user named may have users that do not show.
fn other_users(request: &SetupRequest, observed: &Observed) -> Option<String> {
    let (IdentityChoice::Federated(federation), Some(managed)) =
        (&request.identity, observed.managed())
    else {
        return None;
    };
    let (_, own) = trusted_account(request, "");
    let others: Vec<_> = managed
        .credentials
        .iter()
        .filter(|other| other.issuer != managed.issuer || other.subject.as_ref() != Some(&own))
        .map(|other| format!("{:?}", other.subject.as_ref().unwrap_or(&other.name)))
        .collect();
    if others.is_empty() {
        federation
            .identity_name
            .is_some()
            .then(|| "anything else that uses it".into())
    } else {
        Some(format!("its other users ({})", others.join(", ")))
    }
}

/// A warning if the identity can do more than pull.
fn of_writing(request: &SetupRequest, observed: &Observed) -> Option<String> {
    let mut writers = Role::writers(observed.registry.permission_mode).iter();
    let writer = writers.find(|role| observed.assignments.iter().any(|held| held.is_of(**role)));
    let through = match (writer, &observed.identity) {
        (Some(role), _) => role.name,
        (
            None,
            FoundIdentity::ServicePrincipal {
                can_write: true, ..
            },
        ) => "a custom role or a group",
        (None, _) => return None,
    };
    let consequence = if request.repositories.is_empty() {
        "pullkey withholds such a token unless the entry lists `repositories`: pass --repository, or use"
    } else {
        "Namespaces get a token that can only pull, but it is safer to use"
    };
    Some(format!(
        "The identity can also push or delete, through {through}. {consequence} an identity that can only pull."
    ))
}

fn image_lacks_a_credential(request: &SetupRequest, observed: &Observed, values: &Values) -> bool {
    let given = request.image.as_ref().map(|image| &*image.repository);
    let image = given
        .or(values.text("/image/repository"))
        .unwrap_or_default();
    image.starts_with(&format!("{}/", observed.registry.login_server))
        && values.text("/imagePullSecrets/0/name").is_none()
}
