//! The Azure part of a plan, as a script for the Azure CLI.

use crate::{
    azure::arm::Assignment,
    tools::{
        setup::plan::{Action, Federated, Identity, Plan, RoleStep},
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

pub fn script(plan: &Plan) -> String {
    let mut parts = vec![HEADER.to_owned()];
    if let Identity::Federated(identity) = &plan.identity {
        parts.extend(federated(identity));
    }
    parts.extend(
        plan.roles()
            .map(|step| format!("# {}\n{}", step.role.name, assignment(plan, step))),
    );
    parts.join("\n\n")
}

fn federated(identity: &Federated) -> Vec<String> {
    let (id, credential) = (&identity.resource_id, &identity.credential);
    let place = [
        flag("subscription", &id.subscription),
        flag("resource-group", &id.group),
    ];
    let mut commands = Vec::new();
    // Creating an identity again would drop its tags.
    if identity.ids.is_none() {
        let own = [
            flag("name", &id.name),
            flag("location", &identity.location),
            flag("query", "principalId"),
        ];
        let create = az("identity create", place.iter().cloned().chain(own), "tsv");
        commands.push(format!("object_id=$({create})"));
    }
    let trust = [
        flag("identity-name", &id.name),
        flag("name", &credential.name),
        flag("issuer", &credential.issuer),
        flag("subject", credential.subject.as_deref().unwrap_or_default()),
        flag("audiences", &credential.audiences.concat()),
    ];
    commands.push(az(
        "identity federated-credential create",
        place.into_iter().chain(trust),
        "none",
    ));
    commands
}

fn assignment(plan: &Plan, grant: &RoleStep) -> String {
    let (registry, ids) = (&plan.registry.id, plan.identity.ids());
    if let (Action::Change, Some(name), Some(ids)) = (grant.action, &grant.assignment, ids) {
        // `az role assignment create` leaves an existing assignment's condition as it is.
        let (path, body) =
            grant
                .role
                .assignment(registry, name, &ids.object_id, grant.condition.as_deref());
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
        flag("role", grant.role.id),
        ids.map_or(r#"--assignee-object-id="$object_id""#.into(), |ids| {
            flag("assignee-object-id", &ids.object_id)
        }),
        flag("assignee-principal-type", "ServicePrincipal"),
    ];
    if let Some(condition) = &grant.condition {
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
