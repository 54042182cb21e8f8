//! The commands that the user runs next.

use std::path::Path;

use serde::Serialize;

use crate::{
    azure::arm::{Registry, Role},
    rules::admission::account::{BINDING_ACCOUNT, CLIENT_ID, TENANT_ID},
    tools::{
        install::helm::Release,
        setup::{
            Plan, Request,
            plan::{CERTIFICATE_KEY, CREDENTIALS_KEY, Identity},
        },
        shell::{Shell, flag, join, quote},
        values_file::Values,
    },
};

/// The field names are part of the JSON output.
#[derive(Debug, Serialize)]
pub struct Step {
    pub purpose: &'static str,
    pub command: String,
}

/// What is left to do once `plan` has been applied. Each command can be repeated.
pub fn next_steps(plan: &Plan, request: &Request, values: &Values) -> Vec<Step> {
    let (release, mut steps) = (&request.release, Vec::new());
    let create = |what: &str| create(release, what);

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
        let namespace = create(&format!("namespace {}", release.namespace));
        steps.push(Step {
            purpose: "Store the credentials",
            command: format!("{namespace}\n{}", create(&secret)),
        });
    }
    steps.push(Step {
        purpose: "Install or upgrade pullkey",
        command: helm(release, &request.chart, &plan.values.file, values),
    });
    steps.extend(steps_once_installed(plan, release, values));
    steps
}

pub fn steps_once_installed(plan: &Plan, release: &Release, values: &Values) -> Vec<Step> {
    let (kubectl, mut steps) = (release.cluster.kubectl(), Vec::new());
    let mut step = |purpose, command| steps.push(Step { purpose, command });
    if let (Some(team), Some(ids)) = (plan.identity.team(), plan.identity.ids()) {
        let account = format!("serviceaccount {BINDING_ACCOUNT} --namespace={team}");
        let ids = join(&[
            format!("{CLIENT_ID}={}", ids.client_id),
            format!("{TENANT_ID}={}", plan.tenant_id),
        ]);
        let commands = [
            create(release, &format!("namespace {team}")),
            create(release, &account),
            format!("{kubectl} annotate --overwrite {account} {ids}"),
        ];
        step("Bind the identity to the namespace", commands.join("\n"));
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
    steps
}

/// Client-side apply would copy a Secret's data into an annotation.
fn create(release: &Release, what: &str) -> String {
    let kubectl = release.cluster.kubectl();
    format!(
        "{kubectl} create {what} --dry-run=client --output=yaml | {kubectl} apply --server-side --filename=-"
    )
}

fn helm(release: &Release, chart: &str, file: &Path, values: &Values) -> String {
    let image = match values.text("/image/repository") {
        Some(_) => "",
        None => " --set=image.repository=YOUR_IMAGE",
    };
    format!(
        "{} upgrade --install {} {} {} --create-namespace {}{image} --wait",
        release.cluster.helm(),
        quote(&release.name),
        quote(chart),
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
    let create = format!(
        "az ad sp create-for-rbac {} {} --output=json",
        flag("role", Role::puller(registry.permission_mode).name),
        flag("scopes", &registry.id.to_string())
    );
    match Shell::of_user() {
        // The file is claimed first, so that no principal is made whose password has nowhere to go.
        Shell::PowerShell => format!("New-Item sp.json && {create} >sp.json"),
        // Git Bash would take the id for a path.
        Shell::Posix if cfg!(windows) => {
            format!("(set -C && MSYS_NO_PATHCONV=1 {create} >sp.json)")
        }
        Shell::Posix => format!("(umask 077 && set -C && {create} >sp.json)"),
    }
}

pub fn service_principal_offer(registry: &Registry) -> String {
    format!(
        "A service principal works on any cluster. To make one that can only pull:\n\n  {}\n\n\
         Then run pullkey setup again with --service-principal sp.json",
        create_service_principal(registry)
    )
}
