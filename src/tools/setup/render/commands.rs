//! The commands that the user runs next.

use std::path::Path;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use crate::{
    rules::account::{BINDING_ACCOUNT, CLIENT_ID, TENANT_ID},
    tools::{
        setup::{
            Plan, Release,
            arm::{Registry, Role},
            plan::{CERTIFICATE_KEY, CREDENTIALS_KEY, Identity},
            values::{Values, to_yaml},
        },
        shell::{flag, join, quote},
    },
};

/// The field names are part of the JSON output.
#[derive(Debug, Serialize)]
pub struct Step {
    pub purpose: &'static str,
    pub command: String,
}

/// What is left to do once `plan` has been applied. Each command can be repeated.
pub fn next_steps(plan: &Plan, release: &Release, values: &Values) -> Result<Vec<Step>> {
    let kubectl = release.cluster.kubectl();
    // Client-side apply would copy a Secret's data into an annotation.
    let apply = format!("{kubectl} apply --server-side --filename=-");
    let create =
        |what: String| format!("{kubectl} create {what} --dry-run=client --output=yaml | {apply}");
    let namespace = |name| create(format!("namespace {}", quote(name)));
    let mut steps = Vec::new();
    let mut step = |purpose, command| steps.push(Step { purpose, command });

    if let Identity::ServicePrincipal {
        file,
        certificate,
        secret,
        ..
    } = &plan.identity
    {
        let files = [
            (CREDENTIALS_KEY, Some(file)),
            (CERTIFICATE_KEY, certificate.as_ref()),
        ];
        let files = files.into_iter().filter_map(|(key, path)| {
            Some(list_flag(
                "from-file",
                &format!("{key}={}", path?.display()),
            ))
        });
        let secret = format!(
            "secret generic {} {} {}",
            quote(secret),
            flag("namespace", &release.namespace),
            files.collect::<Vec<_>>().join(" ")
        );
        step(
            "Store the credentials",
            format!("{}\n{}", namespace(&release.namespace), create(secret)),
        );
    }
    step(
        "Install or upgrade pullkey",
        helm(release, &plan.values.file, values),
    );
    if let (Some(team), Some(ids)) = (plan.identity.team(), plan.identity.ids()) {
        let account = to_yaml(&json!({
            "apiVersion": "v1",
            "kind": "ServiceAccount",
            "metadata": {
                "name": BINDING_ACCOUNT,
                "namespace": team,
                "annotations": { CLIENT_ID: ids.client_id, TENANT_ID: plan.tenant_id },
            },
        }))?;
        step(
            "Bind the identity to the namespace",
            format!("{}\n{apply} <<'EOF'\n{account}EOF", namespace(team)),
        );
    }
    let labels = values.opt_in_labels();
    if !labels.is_empty() {
        let name = plan.identity.team().unwrap_or("YOUR_NAMESPACE");
        step(
            "Opt the namespace in",
            format!(
                "{kubectl} label --overwrite namespace {name} {}",
                join(&labels)
            ),
        );
    }
    Ok(steps)
}

fn helm(release: &Release, file: &Path, values: &Values) -> String {
    let image = match values.text("/image/repository") {
        Some(_) => "",
        None => " --set=image.repository=YOUR_IMAGE",
    };
    format!(
        "{} upgrade --install {} {} {} --create-namespace {}{image} --wait",
        release.cluster.helm(),
        quote(&release.name),
        quote(&release.chart),
        flag("namespace", &release.namespace),
        list_flag("values", &file.display().to_string()),
    )
}

/// Helm and kubectl read a flag that may be repeated as a line of CSV.
fn list_flag(name: &str, item: &str) -> String {
    if item.contains([',', '"']) {
        flag(name, &format!("\"{}\"", item.replace('"', "\"\"")))
    } else {
        flag(name, item)
    }
}

/// Saves the values that the release was installed with.
pub fn save_values(release: &Release, file: &Path) -> String {
    format!(
        "{} get values {} {} --output=yaml >{}",
        release.cluster.helm(),
        quote(&release.name),
        flag("namespace", &release.namespace),
        quote(&file.display().to_string()),
    )
}

/// Makes a service principal that can only pull from `registry`, and saves it as `sp.json`.
///
/// It has no `--name`, because `az` would reset the passwords of an application with that name.
pub fn create_service_principal(registry: &Registry) -> String {
    format!(
        "(umask 077 && set -C && az ad sp create-for-rbac {} {} --output=json >sp.json)",
        flag("role", Role::puller(registry.permission_mode).name),
        flag("scopes", &registry.id.to_string()),
    )
}

pub fn service_principal_offer(registry: &Registry) -> String {
    format!(
        "A service principal works on any cluster. To make one that can only pull:\n\n  {}\n\n\
         Then run pullkey setup again with --service-principal sp.json",
        create_service_principal(registry)
    )
}
