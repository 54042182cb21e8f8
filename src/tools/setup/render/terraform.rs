//! The Azure part of a plan, as a Terraform module.

use crate::tools::setup::plan::{Action, Federated, Identity, Plan};

const IDENTITY: &str = "azurerm_user_assigned_identity";
const REPLACED: &str = "\
# Before azurerm 5.2, a change of the condition replaces this role assignment, and the team cannot pull
# until the new one works, which can take ten minutes.
";

pub fn terraform(plan: &Plan) -> String {
    let registry = &plan.registry;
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
    let (client_id, object_id) = match &plan.identity {
        Identity::Federated(identity) => {
            let (address, declaration) = managed_identity(identity);
            blocks.extend([declaration, credential(identity, &address)]);
            (
                format!("{address}.client_id"),
                format!("{address}.principal_id"),
            )
        }
        Identity::ServicePrincipal { ids, .. } | Identity::Kubelet { ids, .. } => {
            (string(&ids.client_id), string(&ids.object_id))
        }
    };

    for (grant, name) in plan.roles().zip(["pullkey", "catalog"]) {
        let mut arguments = vec![
            ("scope", string(&registry.id.to_string())),
            ("role_definition_name", string(grant.role.name)),
            ("principal_id", object_id.clone()),
            ("principal_type", string("ServicePrincipal")),
        ];
        if let Some(condition) = &grant.condition {
            arguments.extend([
                ("condition", string(condition)),
                ("condition_version", string("2.0")),
            ]);
        }
        let note = grant.condition.as_ref().map_or("", |_| REPLACED);
        blocks.push(
            note.to_owned()
                + &resource(
                    "azurerm_role_assignment",
                    name,
                    grant.assignment.is_some(),
                    &arguments,
                ),
        );
    }
    blocks.extend([
        block(
            r#"output "tenant_id""#,
            &[("value", string(&plan.tenant_id))],
        ),
        block(r#"output "client_id""#, &[("value", client_id)]),
    ]);
    blocks.join("\n\n")
}

/// Its address and its declaration. One that exists is only read, so no apply can replace it.
fn managed_identity(identity: &Federated) -> (String, String) {
    let id = &identity.resource_id;
    let mut arguments = vec![
        ("name", string(&id.name)),
        ("resource_group_name", string(&id.group)),
    ];
    if identity.ids.is_none() {
        arguments.push(("location", string(&identity.location)));
        return (
            format!("{IDENTITY}.pullkey"),
            resource(IDENTITY, "pullkey", false, &arguments),
        );
    }
    let data = block(&format!(r#"data "{IDENTITY}" "pullkey""#), &arguments);
    let declaration = format!(
        "{data}

# If an earlier version of this module made the identity, it must not be destroyed now.
removed {{
  from = {IDENTITY}.pullkey
  lifecycle {{
    destroy = false
  }}
}}"
    );
    (format!("data.{IDENTITY}.pullkey"), declaration)
}

fn credential(identity: &Federated, address: &str) -> String {
    let credential = &identity.credential;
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
        identity.credential_action != Action::Create,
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
