//! The plan as a person reads it before agreeing.

use console::{Style, StyledObject};

use serde_json::Value;

use crate::{
    azure::arm::Mode,
    config::Recipients,
    tools::{
        install::embedded::REPOSITORY,
        setup::plan::{Action, Identity, Plan, ValuesStep},
    },
};

/// `base` says which stream it is for, and so whether it has colour.
pub fn summary(plan: &Plan, base: &Style) -> String {
    let (registry, role, values) = (&plan.registry, &plan.role, &plan.values);
    let mode = match registry.permission_mode {
        Mode::Legacy => "registry-wide roles",
        Mode::Abac => "ABAC permissions",
    };
    let mut lines = vec![format!(
        "{} ({mode})\nin resource group {} of subscription {}\n",
        base.apply_to(&registry.login_server).bold(),
        registry.id.group,
        registry.id.subscription
    )];
    let mut step = |action, what: &str, details: &[String]| {
        let action = match action {
            Action::Create => base.apply_to("create").green(),
            Action::Change => base.apply_to("change").yellow(),
            Action::Keep => base.apply_to("keep").dim(),
        };
        lines.push(line(&action, what, details));
    };

    of_identity(&plan.identity, &mut step);
    let edit = &values.edit;
    let limit =
        (!edit.repositories.is_empty()).then(|| format!("only {}", edit.repositories.join(", ")));
    let mut details = vec![format!("{} on {}", role.role.name, registry.id.name)];
    details.extend(limit.filter(|_| edit.namespace.is_some()));
    step(role.action, "role assignment", &details);
    if let Some(lister) = &plan.catalog_role {
        step(
            lister.action,
            "role assignment",
            &[format!("{} on {}", lister.role.name, registry.id.name)],
        );
    }

    if let Some(own) = &plan.own_image {
        let image = format!("{}/{REPOSITORY}:{}", registry.login_server, own.tag);
        step(
            own.image_action,
            "image",
            &[
                image,
                "built in the registry, from this program's own source".into(),
            ],
        );
        step(
            own.token_action,
            "registry token",
            &[format!("{}, which can pull only {REPOSITORY}", own.token)],
        );
        step(
            own.password_action,
            "token password",
            &[format!("for a year, in Secret {}", own.secret)],
        );
    }
    let mut details = vec![values.file.display().to_string()];
    details.extend(who_gets_what(values));
    details.extend(
        edit.image
            .iter()
            .map(|image| format!("pullkey's image from {}", image.repository)),
    );
    step(values.action, "Helm values", &details);
    lines.join("\n")
}

/// What the entry that setup sets gives, and to whom.
fn who_gets_what(values: &ValuesStep) -> Vec<String> {
    let (server, team) = (&values.edit.server, &values.edit.namespace);
    let Some(entry) = &values.entry else {
        return vec![format!("the entries for {server} stay as they are")];
    };
    let recipients = match (team, Recipients::in_values(entry)) {
        (Some(team), _) => format!("namespace {team}, in place of any other entry"),
        (None, Some(Recipients::All)) => "every opted-in namespace".into(),
        (None, _) => "the namespaces that its entry names".into(),
    };
    let patterns = entry["repositories"].as_array().into_iter().flatten();
    let what = match &patterns.filter_map(Value::as_str).collect::<Vec<_>>()[..] {
        [] if entry["allowPush"] == true => "the whole registry, push included".into(),
        [] => "the whole registry".into(),
        patterns => format!("only {}", patterns.join(", ").escape_debug()),
    };
    vec![
        format!("{server} for {recipients}, with this identity"),
        what,
    ]
}

fn of_identity(identity: &Identity, step: &mut impl FnMut(Action, &str, &[String])) {
    match identity {
        Identity::Federated(identity) => {
            let (id, credential) = (&identity.resource_id, &identity.credential);
            let action = identity
                .ids
                .as_ref()
                .map_or(Action::Create, |_| Action::Keep);
            step(
                action,
                "managed identity",
                &[format!("{} in {}", id.name, id.group)],
            );
            let trust = [
                credential.subject.clone().unwrap_or_default(),
                format!("from {}", credential.issuer),
            ];
            step(identity.credential_action, "federated credential", &trust);
        }
        Identity::ServicePrincipal { ids, .. } => {
            step(
                Action::Keep,
                "service principal",
                &[
                    format!("client id {}", ids.client_id),
                    format!("object id {}", ids.object_id),
                ],
            );
        }
        Identity::Kubelet { resource_id, ids } => {
            let details = [
                resource_id.to_string(),
                format!("client id {}", ids.client_id),
                format!("object id {}", ids.object_id),
            ];
            step(Action::Keep, "kubelet identity", &details);
        }
    }
}

pub fn line(action: &StyledObject<&str>, what: &str, details: &[String]) -> String {
    format!(
        "  {action:<6}  {what:<20}  {}",
        details.join(&format!("\n{:32}", ""))
    )
}
