//! Which of the identity's resources go, and why the others stay. Nothing here does any input or output.

use crate::{
    azure::arm::Assignment,
    tools::{
        setup::{
            observed::Observed,
            resources::{Presence, Resource, Spec, is_setups},
        },
        step::Step,
    },
};

const NOT_SETUPS: &str = "setup did not make it";

/// What may still need the identity once the release and the values have changed.
pub struct Needs {
    /// Whether the values or the installation use it for another registry.
    pub serves_elsewhere: bool,
    /// Whether another installation in the cluster uses its role.
    pub has_other_user: bool,
    /// All of its roles in the subscription, if the user may list them.
    pub roles: Option<Vec<Assignment>>,
}

/// Each resource that exists, with its step, in the order in which they go.
///
/// A credential's ownership can rest on the roles, so it goes first. The identity goes last,
/// since the rest is found through it.
pub fn removals(resources: Vec<Resource>, observed: &Observed, needs: &Needs) -> Vec<(Step, Spec)> {
    let registry = &observed.registry.id;
    let exists = |resource: &Resource| {
        resource.presence != Presence::Missing
            && !matches!(
                resource.spec,
                Spec::Role {
                    assignment: None,
                    ..
                }
            )
    };
    let mut resources: Vec<_> = resources.into_iter().filter(exists).collect();
    resources.sort_by_key(|resource| matches!(resource.spec, Spec::Identity { .. }));

    let credential = resources
        .iter()
        .find(|resource| matches!(resource.spec, Spec::Credential { .. }));
    let all_credentials = observed
        .managed()
        .map_or(0, |managed| managed.credentials.len());
    let trusts_others = all_credentials > usize::from(credential.is_some());
    let keeps_a_credential =
        trusts_others || credential.is_some_and(|credential| !credential.is_ours);
    let is_here = |held: &Assignment| registry.is(&held.scope);
    let roles = needs.roles.as_deref().unwrap_or_default();
    let serves_elsewhere = needs.serves_elsewhere
        || roles
            .iter()
            .any(|held| !is_here(held) && is_setups(held, observed));
    let has_other_roles = roles
        .iter()
        .any(|held| !(is_here(held) && is_setups(held, observed)));

    let kept_because = |resource: &Resource| match resource.spec {
        _ if !resource.is_ours => Some(NOT_SETUPS),
        _ if needs.has_other_user => Some("another installation in this cluster uses it"),
        Spec::Role { .. } => {
            trusts_others.then_some("other clusters or teams sign in as this identity")
        }
        _ if serves_elsewhere => Some("it serves another registry"),
        Spec::Credential { .. } => None,
        Spec::Identity { .. } if keeps_a_credential => Some("it has other federated credentials"),
        Spec::Identity { .. } if needs.roles.is_none() => {
            Some("you may not list its roles in the subscription")
        }
        Spec::Identity { .. } => has_other_roles.then_some("it has other roles"),
    };
    let with_step = |resource: Resource| {
        let name = match &resource.spec {
            Spec::Identity { id, .. } => id.name.clone(),
            Spec::Credential { credential, .. } => credential.name.clone(),
            Spec::Role { role, .. } => format!("{} on {}", role.name, registry.name),
        };
        (
            Step::removal(resource.what(), name, kept_because(&resource)),
            resource.spec,
        )
    };
    resources.into_iter().map(with_step).collect()
}
