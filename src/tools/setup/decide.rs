//! From what was asked for and what was seen, to a plan. Nothing here does any input or output.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    RegistryName, Request, Route, names,
    plan::{
        Action, Federated, Found, Identity, Observed, Plan, RoleStep, ValuesStep,
        federated_in_values,
    },
    render::commands,
};
use crate::{
    azure::arm::{
        Credential, MAX_CONDITION, Mode, Registry, ResourceId, Role, repository_condition,
    },
    config::{Cloud, FEDERATION_AUDIENCE, Host, cloud, pattern},
    rules::{
        access::scope,
        admission::account::BINDING_ACCOUNT,
        problem::{Kind, Problem},
    },
    tools::{
        install::helm::ImageName,
        values_file::{Bootstrap, Edit, Values, ValuesFile},
    },
};

const MAX_CREDENTIALS: usize = 20;

impl Plan {
    pub fn new(request: &Request, observed: Observed, file: &ValuesFile) -> Result<Self, Problem> {
        let values = &file.values;
        let mut warnings = warnings(request, &observed, values);
        let role = grant(request, &observed, &mut warnings)?;
        let catalog_role = catalog_role(request, &observed);
        let Observed {
            cloud,
            tenant,
            registry,
            found,
            own_image,
            ..
        } = observed;
        let identity = identity(request, found, &tenant, &registry, values)?;
        let edit = Edit {
            server: server(request, &registry).clone(),
            identity: identity.in_values(&tenant),
            namespace: identity.team().map(Into::into),
            repositories: request.repositories.clone(),
            image: own_image
                .as_ref()
                .map(|own| ImageName::own(&registry.login_server, &own.tag))
                .or(request.release.image.clone()),
            bootstrap: own_image.as_ref().map(|own| Bootstrap {
                secret: own.secret.clone(),
                architecture: own.architecture.clone(),
            }),
            cloud: custom_cloud(&cloud),
        };
        let entry = values.entry_after(&edit);
        check_edit(&edit, entry.as_ref(), values, &mut warnings)?;
        let action = match (file.exists(), values.with(&edit) == *values) {
            (false, _) => Action::Create,
            (true, false) => Action::Change,
            (true, true) => Action::Keep,
        };
        if action == Action::Create && !request.installs {
            let (path, save) = (
                file.path.display(),
                commands::save_values(&request.release, &file.path),
            );
            warnings.push(format!(
                "{path} is a new file. If pullkey is installed already, the `helm` command would withdraw \
                 all its other grants. In that case save its values first, and run setup again: {save}"
            ));
        }
        let values = ValuesStep {
            action,
            file: file.path.clone(),
            edit,
            entry,
        };
        Ok(Self {
            tenant_id: tenant,
            registry,
            identity,
            role,
            catalog_role,
            own_image,
            values,
            warnings,
        })
    }
}

/// Refuses an edit that the values leave no place for, and warns of what it overrules or leaves undone.
fn check_edit(
    edit: &Edit,
    entry: Option<&Value>,
    values: &Values,
    warnings: &mut Vec<String>,
) -> Result<(), Problem> {
    let server = &edit.server;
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

/// For the values, unless it is one that pullkey knows.
pub(super) fn custom_cloud(cloud: &Cloud) -> Option<Value> {
    (!cloud::KNOWN.contains(cloud)).then(
        || json!({ "registrySuffix": cloud.registry_suffix, "authorityHost": cloud.authority }),
    )
}

/// The namespace and the subject of the account that a managed identity is to trust.
pub(super) fn account<'a>(request: &'a Request, installation: &str) -> (&'a str, String) {
    let (namespace, account) = match team(request) {
        Some(team) => (team, BINDING_ACCOUNT),
        None => (&*request.release.namespace, installation),
    };
    (namespace, names::subject(namespace, account))
}

/// A regional login server needs an entry under its own name.
pub(super) fn server<'a>(request: &'a Request, registry: &'a Registry) -> &'a Host {
    match &request.registry {
        RegistryName::Server(host) => host,
        _ => &registry.login_server,
    }
}

pub(super) fn team(request: &Request) -> Option<&str> {
    match &request.route {
        Route::Federated(federation) => federation.team.as_deref(),
        _ => None,
    }
}

fn identity(
    request: &Request,
    found: Found,
    tenant: &str,
    registry: &Registry,
    values: &Values,
) -> Result<Identity, Problem> {
    let installation = values.installation(&request.release.name);
    Ok(match found {
        Found::ServicePrincipal {
            ids,
            file,
            certificate,
            ..
        } => {
            let secret = names::credentials_secret(&installation, &ids.client_id);
            Identity::ServicePrincipal {
                ids,
                file,
                certificate,
                secret,
            }
        }
        Found::Kubelet { id, ids } => Identity::Kubelet {
            resource_id: id,
            ids,
        },
        Found::Managed {
            id,
            ids,
            issuer,
            credentials,
            ..
        } => {
            let (namespace, subject) = account(request, &installation);
            let in_values = federated_in_values(team(request), tenant, ids.as_ref());
            let wanted = Credential {
                name: names::credential(namespace, &issuer, &subject),
                issuer,
                subject: Some(subject),
                audiences: vec![
                    values
                        .audience_of(&in_values)
                        .unwrap_or(FEDERATION_AUDIENCE)
                        .into(),
                ],
            };
            let (credential_action, credential) = credential(&id, wanted, &credentials)?;
            let team = team(request).map(Into::into);
            Identity::Federated(Federated {
                resource_id: id,
                ids,
                location: request
                    .location
                    .clone()
                    .unwrap_or_else(|| registry.location.clone()),
                team,
                credential,
                credential_action,
            })
        }
    })
}

/// An issuer and subject may appear once on an identity, so any credential that has them is the one.
fn credential(
    identity: &ResourceId,
    wanted: Credential,
    existing: &[Credential],
) -> Result<(Action, Credential), Problem> {
    let same =
        |other: &&Credential| other.issuer == wanted.issuer && other.subject == wanted.subject;
    match existing.iter().find(same) {
        Some(found) if found.audiences == wanted.audiences => Ok((Action::Keep, found.clone())),
        Some(found) => Err(Kind::Refused.because(format!(
            "The federated credential {:?} of {} trusts this account with the audience {:?}, but \
             pullkey would present {:?}. Set that `audience` on the identity in the values, or \
             delete the credential.",
            found.name, identity.name, found.audiences.concat(), wanted.audiences.concat()
        ))),
        None if existing.len() >= MAX_CREDENTIALS => Err(Kind::Refused.because(format!(
            "{name} already has {MAX_CREDENTIALS} federated credentials, which is Azure's limit for \
             one identity, and each namespace of each cluster takes one. Nothing was changed. Use \
             another --identity-name (leave it out to get one for each team), or delete a \
             credential that is not in use: `az identity federated-credential list \
             --identity-name {name} --resource-group '{group}'` shows them.",
            name = identity.name,
            group = identity.group
        ))),
        None => Ok((Action::Create, wanted)),
    }
}

/// Only a team's role is limited to repositories: pullkey narrows other identities' tokens itself,
/// but a team can sign in without it. A role that exists is never widened unless asked.
fn grant(
    request: &Request,
    observed: &Observed,
    warnings: &mut Vec<String>,
) -> Result<RoleStep, Problem> {
    let (id, mode) = (&observed.registry.id, observed.registry.permission_mode);
    let role = Role::puller(mode);
    let limited = team(request).is_some() && !request.repositories.is_empty();
    if limited && mode == Mode::Legacy {
        return Err(Kind::Misconfigured.because(format!(
            "{} has registry-wide roles, so a team's identity cannot be limited to repositories. \
             Leave out --repository, or move the registry to ABAC permissions first.",
            id.name
        )));
    }
    let wanted = team(request)
        .filter(|_| limited)
        .map(|team| condition(request, team))
        .transpose()?;
    let held = observed.assignments.iter().filter(|held| held.is_of(role));
    let (own, inherited): (Vec<_>, Vec<_>) = held.partition(|held| id.is(&held.scope));
    let wide = inherited.iter().find(|held| held.condition.is_none());
    if let Some(wide) = wide.filter(|_| limited) {
        warnings.push(format!(
            "The identity can still pull every repository, through its role on {}.",
            wide.scope
        ));
    }
    let (action, condition) = match own.first() {
        None if wide.is_some() && !limited => (Action::Keep, None),
        None => (Action::Create, wanted),
        Some(held) if limited && held.condition != wanted => {
            warnings.extend(other_users(request, &observed.found).map(|others| format!(
                "The role belongs to the identity, so {others} will also be able to pull only {}. List \
                 their repositories too, or leave out --identity-name to give this team its own.",
request.repositories.join(", "))));
            (Action::Change, wanted)
        }
        Some(held) => {
            if !limited && held.condition.is_some() {
                warnings.push("The identity's role has a condition, which is kept, so it may not reach every repository.".into());
            }
            (Action::Keep, held.condition.clone())
        }
    };
    Ok(RoleStep {
        action,
        role,
        assignment: own.first().map(|held| held.name.clone()),
        condition,
    })
}

fn condition(request: &Request, team: &str) -> Result<String, Problem> {
    let fill = |one: &String| {
        scope::fill(one, team, &BTreeMap::new()).map_err(|_| Kind::Misconfigured.because(format!(
            "A team's role is fixed in Azure, so it cannot follow {one}. Write the name or the prefix itself."
        )))
    };
    let filled: Result<Vec<_>, _> = request.repositories.iter().map(fill).collect();
    let condition = repository_condition(&filled?);
    if condition.len() > MAX_CONDITION {
        return Err(Kind::Misconfigured.because(format!(
"These {} repositories make a condition of {} bytes, and Azure allows {MAX_CONDITION}. Use a prefix, such as {team}/*.",
request.repositories.len(), condition.len())));
    }
    Ok(condition)
}

/// The role shows the names of all repositories, so a team's identity never gets it.
fn catalog_role(request: &Request, observed: &Observed) -> Option<RoleStep> {
    let (role, registry) = (Role::CATALOG_LISTER, &observed.registry);
    let has_prefix = request
        .repositories
        .iter()
        .any(|one| pattern::prefix(one).is_some());
    let held = || observed.assignments.iter().filter(|held| held.is_of(role));
    (has_prefix && team(request).is_none() && registry.permission_mode == Mode::Abac).then(|| {
        RoleStep {
            action: held().next().map_or(Action::Create, |_| Action::Keep),
            role,
            assignment: held()
                .find(|held| registry.id.is(&held.scope))
                .map(|held| held.name.clone()),
            condition: None,
        }
    })
}

/// Who else signs in as a team's identity. One that the user named may have users that do not show.
fn other_users(request: &Request, found: &Found) -> Option<String> {
    let (
        Route::Federated(federation),
        Found::Managed {
            issuer,
            credentials,
            ..
        },
    ) = (&request.route, found)
    else {
        return None;
    };
    let own = names::subject(federation.team.as_ref()?, BINDING_ACCOUNT);
    let others: Vec<_> = credentials
        .iter()
        .filter(|other| other.issuer != *issuer || other.subject.as_ref() != Some(&own))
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

fn warnings(request: &Request, observed: &Observed, values: &Values) -> Vec<String> {
    let mut warnings = Vec::new();
    let mut writers = Role::writers(observed.registry.permission_mode).iter();
    let writer = writers.find(|role| observed.assignments.iter().any(|held| held.is_of(**role)));
    if writer.is_some()
        || matches!(
            observed.found,
            Found::ServicePrincipal {
                can_write: true,
                ..
            }
        )
    {
        let through = writer.map_or("a custom role or a group", |role| role.name);
        let consequence = if request.repositories.is_empty() {
            "pullkey withholds such a token unless the entry lists `repositories`: pass --repository, or use"
        } else {
            "Namespaces get a token that can only pull, but it is safer to use"
        };
        warnings.push(format!("The identity can also push or delete, through {through}. {consequence} an identity that can only pull."));
    }
    if matches!(observed.found, Found::Kubelet { .. }) {
        warnings.push("With a role on the kubelet identity, every pod in the cluster can pull from this registry, labelled or not.".into());
    }
    let image = request
        .release
        .image
        .as_ref()
        .map(|image| &*image.repository);
    match image.or(values.text("/image/repository")) {
        _ if observed.own_image.is_some() => {}
None => warnings.push("The values name no image, and none is published. With --install, setup builds one. Otherwise pass --image.".into()),
        Some(image) if image.starts_with(&format!("{}/", observed.registry.login_server))
            && !matches!(observed.found, Found::Kubelet { .. }) && values.text("/imagePullSecrets/0/name").is_none() =>
        {
            warnings.push("pullkey's own image is in this registry, and pullkey cannot supply the credential for it. The nodes need their own access, or `imagePullSecrets`.".into());
        }
        Some(_) => {}
    }
    warnings
}
