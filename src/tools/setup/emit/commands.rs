//! The commands that the user runs next. Each can be repeated.

use std::path::Path;

use serde::Serialize;

use std::collections::BTreeSet;

use crate::{
    config::pattern,
    rules::admission::account::{BINDING_ACCOUNT, CLIENT_ID, TENANT_ID},
    tools::{
        install::helm::Release,
        setup::SetupPlan,
        shell::{flag, join, quote},
        values_file::Values,
    },
};

/// The field names are part of the JSON output.
#[derive(Debug, Serialize)]
pub struct NextStep {
    pub purpose: &'static str,
    pub command: String,
}

/// How the printed command installs.
pub enum InstallWith<'a> {
    /// `asks` is false for a script, which has nobody to answer.
    Pullkey {
        asks: bool,
    },
    Helm {
        chart: &'a str,
    },
}

/// What `--install` would have done.
pub fn to_install(
    plan: &SetupPlan,
    release: &Release,
    values: &Values,
    with: &InstallWith,
) -> Vec<NextStep> {
    let mut steps = Vec::new();
    if let Some((files, secret)) = plan.observed.principal_secret(&plan.installation) {
        let from_file = |(key, path): (&str, &Path)| {
            list_flag("from-file", &format!("{key}={}", path.display()))
        };
        let files: Vec<_> = files.by_key().map(from_file).collect();
        let namespace = &release.namespace;
        let secret = format!(
            "secret generic {} --namespace={namespace} {}",
            quote(&secret),
            files.join(" ")
        );
        let commands = [
            create(release, &format!("namespace {namespace}")),
            create(release, &secret),
        ];
        steps.push(NextStep {
            purpose: "Store the credentials",
            command: commands.join("\n"),
        });
    }
    let file = plan.file.display().to_string();
    let command = match with {
        InstallWith::Pullkey { asks } => {
            let yes = if *asks { "" } else { " --yes" };
            format!(
                "{} {}{yes}",
                release.pullkey_command("install"),
                flag("values", &file)
            )
        }
        InstallWith::Helm { chart } => helm(release, chart, &file, values),
    };
    steps.push(NextStep {
        purpose: "Install or upgrade pullkey",
        command,
    });
    steps
}

pub fn once_installed(plan: &SetupPlan, release: &Release, values: &Values) -> Vec<NextStep> {
    let (kubectl, mut steps) = (release.cluster.kubectl(), Vec::new());
    let mut step = |purpose, command| steps.push(NextStep { purpose, command });
    if let (Some(team), Some(ids)) = (plan.edit.namespace.as_deref(), plan.observed.ids()) {
        let account = format!("serviceaccount {BINDING_ACCOUNT} --namespace={team}");
        let ids = join(&[
            format!("{CLIENT_ID}={}", ids.client_id),
            format!("{TENANT_ID}={}", plan.observed.tenant),
        ]);
        let commands = [
            create(release, &format!("namespace {team}")),
            create(release, &account),
            format!("{kubectl} annotate --overwrite {account} {ids}"),
        ];
        step("Bind the identity to the namespace", commands.join("\n"));
    }
    let mut labels = values.opt_in_labels();
    let keys = plan
        .edit
        .repositories
        .iter()
        .flat_map(|one| pattern::label_keys(one));
    labels.extend(
        keys.collect::<BTreeSet<_>>()
            .iter()
            .map(|key| format!("{key}=YOUR_TEAM")),
    );
    if !labels.is_empty() && values.grants_with(&plan.edit) {
        let name = plan.edit.namespace.as_deref().unwrap_or("YOUR_NAMESPACE");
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

fn helm(release: &Release, chart: &str, file: &str, values: &Values) -> String {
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
        list_flag("values", file),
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
