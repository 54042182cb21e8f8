//! The Azure part of a plan, as a Terraform module.

use crate::{
    azure::arm::{Credential, ResourceId, Role},
    tools::setup::{
        SetupPlan,
        resources::{Presence, Spec},
    },
};

const IDENTITY: &str = "azurerm_user_assigned_identity";
const REPLACED: &str = "\
# Before azurerm 5.2, a change of the condition replaces this role assignment, and the team cannot pull
# until the new one works, which can take ten minutes.
";

pub fn terraform(plan: &SetupPlan) -> String {
    let registry = &plan.observed.registry;
    let subscription = &registry.id.subscription;
    let mut blocks = vec![format!(
        r#"# Lets pullkey pull from a registry. Give the module an azurerm provider for subscription {subscription}.
# Afterwards, `pullkey setup` finds nothing to change in Azure, and writes the Helm values.
terraform {{
  required_providers {{
    azurerm = {{
      source  = "hashicorp/azurerm"
      version = ">= 4.74"
    }}
  }}
}}"#
    )];
    // An identity that exists is only read, so no apply can replace it.
    let address = match plan.observed.ids() {
        Some(_) => format!("data.{IDENTITY}.pullkey"),
        None => format!("{IDENTITY}.pullkey"),
    };
    let (client_id, object_id) = match (plan.observed.managed(), plan.observed.ids()) {
        (None, Some(ids)) => (string(&ids.client_id), string(&ids.object_id)),
        _ => (
            format!("{address}.client_id"),
            format!("{address}.principal_id"),
        ),
    };
    for one in &plan.resources {
        let exists = one.presence != Presence::Missing;
        blocks.push(match &one.spec {
            Spec::Identity { id, location } => managed_identity(id, location, exists),
            Spec::Credential { credential, .. } => {
                federated_credential(credential, &address, exists)
            }
            Spec::Role {
                role,
                assignment,
                condition,
            } => role_assignment(
                *role,
                &registry.id,
                &object_id,
                condition.as_deref(),
                assignment.is_some(),
            ),
        });
    }
    blocks.extend([
        block(
            r#"output "tenant_id""#,
            &[("value", string(&plan.observed.tenant))],
        ),
        block(r#"output "client_id""#, &[("value", client_id)]),
    ]);
    blocks.join("\n\n")
}

fn role_assignment(
    role: Role,
    registry: &ResourceId,
    object_id: &str,
    condition: Option<&str>,
    exists: bool,
) -> String {
    let mut arguments = vec![
        ("scope", string(&registry.to_string())),
        ("role_definition_name", string(role.name)),
        ("principal_id", object_id.into()),
        ("principal_type", string("ServicePrincipal")),
    ];
    if let Some(condition) = condition {
        arguments.extend([
            ("condition", string(condition)),
            ("condition_version", string("2.0")),
        ]);
    }
    let name = if role == Role::CATALOG_LISTER {
        "catalog"
    } else {
        "pullkey"
    };
    let note = condition.map_or("", |_| REPLACED);
    note.to_owned() + &resource("azurerm_role_assignment", name, exists, &arguments)
}

fn managed_identity(id: &ResourceId, location: &str, exists: bool) -> String {
    let mut arguments = vec![
        ("name", string(&id.name)),
        ("resource_group_name", string(&id.group)),
    ];
    if !exists {
        arguments.push(("location", string(location)));
        return resource(IDENTITY, "pullkey", false, &arguments);
    }
    let data = block(&format!(r#"data "{IDENTITY}" "pullkey""#), &arguments);
    format!(
        "{data}

# If an earlier version of this module made the identity, it must not be destroyed now.
removed {{
  from = {IDENTITY}.pullkey
  lifecycle {{
    destroy = false
  }}
}}"
    )
}

fn federated_credential(credential: &Credential, address: &str, exists: bool) -> String {
    let trust = [
        ("name", string(&credential.name)),
        ("user_assigned_identity_id", format!("{address}.id")),
        ("issuer", string(&credential.issuer)),
        (
            "subject",
            string(credential.subject.as_deref().unwrap_or_default()),
        ),
        (
            "audience",
            format!("[{}]", string(&credential.audiences.concat())),
        ),
    ];
    resource(
        "azurerm_federated_identity_credential",
        "pullkey",
        exists,
        &trust,
    )
}

fn resource(kind: &str, name: &str, exists: bool, arguments: &[(&str, String)]) -> String {
    let note = if exists {
        "# This exists already. Import it, unless it is in your state.\n"
    } else {
        ""
    };
    block(&format!(r#"{note}resource "{kind}" "{name}""#), arguments)
}

/// Aligned as `terraform fmt` would.
fn block(head: &str, arguments: &[(&str, String)]) -> String {
    let width = arguments
        .iter()
        .map(|(name, _)| name.len())
        .max()
        .unwrap_or_default();
    let lines: Vec<_> = arguments
        .iter()
        .map(|(name, value)| format!("  {name:<width$} = {value}"))
        .collect();
    format!("{head} {{\n{}\n}}", lines.join("\n"))
}

/// A literal in which nothing is interpolated.
fn string(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        // As a number, because doubling goes wrong where two of them meet.
        c if c == '$' || c == '%' || c.is_control() => format!("\\u{:04x}", u32::from(c)),
        c => c.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
