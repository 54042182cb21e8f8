//! The Azure part of a plan, as a script for the Azure CLI.

use crate::{
    azure::arm::{Assignment, Credential, ResourceId, Role},
    tools::{
        setup::{
            SetupPlan,
            resources::{Presence, Spec},
        },
        shell::Shell,
    },
};

const HEADER: &str = "\
#!/usr/bin/env bash
# Lets pullkey pull from a registry. It is safe to run again, as it may need to be while Azure replicates.
# Afterwards, `pullkey setup` finds nothing to change in Azure, and writes the Helm values.
# shellcheck disable=SC2016 # Names are text, even with a dollar sign.
set -euo pipefail
# Git Bash would take resource ids for paths.
export MSYS_NO_PATHCONV=1";

/// The script is for bash, whatever the user's own shell is.
fn flag(name: &str, value: &str) -> String {
    Shell::Posix.flag(name, value)
}

pub fn script(plan: &SetupPlan) -> String {
    let commands = plan
        .resources
        .iter()
        .filter_map(|resource| match &resource.spec {
            // Creating an identity again would drop its tags.
            Spec::Identity { .. } if resource.presence == Presence::Present => None,
            Spec::Identity { id, location } => Some(create_identity(id, location)),
            Spec::Credential {
                identity,
                credential,
            } => Some(federate(identity, credential)),
            Spec::Role {
                role,
                assignment,
                condition,
            } => {
                let changed = assignment
                    .as_deref()
                    .filter(|_| resource.presence == Presence::Differs);
                Some(format!(
                    "# {}\n{}",
                    role.name,
                    assign(plan, *role, changed, condition.as_deref())
                ))
            }
        });
    let parts: Vec<_> = [HEADER.into()].into_iter().chain(commands).collect();
    parts.join("\n\n")
}

fn place(id: &ResourceId) -> impl Iterator<Item = String> {
    [
        flag("subscription", &id.subscription),
        flag("resource-group", &id.group),
    ]
    .into_iter()
}

fn create_identity(id: &ResourceId, location: &str) -> String {
    let own = [
        flag("name", &id.name),
        flag("location", location),
        flag("query", "principalId"),
    ];
    format!(
        "object_id=$({})",
        az("identity create", place(id).chain(own), "tsv")
    )
}

fn federate(id: &ResourceId, credential: &Credential) -> String {
    let trust = [
        flag("identity-name", &id.name),
        flag("name", &credential.name),
        flag("issuer", &credential.issuer),
        flag("subject", credential.subject.as_deref().unwrap_or_default()),
        flag("audiences", &credential.audiences.concat()),
    ];
    az(
        "identity federated-credential create",
        place(id).chain(trust),
        "none",
    )
}

/// `changed` is the name of an assignment whose condition has to change.
fn assign(plan: &SetupPlan, role: Role, changed: Option<&str>, condition: Option<&str>) -> String {
    let (registry, ids) = (&plan.observed.registry.id, plan.observed.ids());
    if let Some((name, ids)) = changed.zip(ids) {
        // `az role assignment create` leaves an existing assignment's condition as it is.
        let (path, body) = role.assignment(registry, name, &ids.object_id, condition);
        let url = format!("{path}?api-version={}", Assignment::API);
        return az(
            "rest",
            [
                flag("method", "put"),
                flag("url", &url),
                flag("body", &body.to_string()),
            ],
            "none",
        );
    }
    let mut flags = vec![
        flag("subscription", &registry.subscription),
        flag("scope", &registry.to_string()),
        flag("role", role.id),
        ids.map_or(r#"--assignee-object-id="$object_id""#.into(), |ids| {
            flag("assignee-object-id", &ids.object_id)
        }),
        flag("assignee-principal-type", "ServicePrincipal"),
    ];
    if let Some(condition) = condition {
        flags.extend([
            flag("condition", condition),
            flag("condition-version", "2.0"),
        ]);
    }
    az("role assignment create", flags, "none")
}

fn az(command: &str, flags: impl IntoIterator<Item = String>, output: &str) -> String {
    let words = [format!("az {command}")]
        .into_iter()
        .chain(flags)
        .chain([flag("output", output)]);
    words.collect::<Vec<_>>().join(" \\\n  ")
}
