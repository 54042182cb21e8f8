//! Waits for a new role to reach the registry, by asking the installed pullkey, whatever its identity is.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::{
    config::Host,
    rules::problem::printable,
    tools::{
        cluster::installation::Location,
        finding::{Finding, Link, Status},
        shell::{Target, program::last_lines},
    },
};

const POLL: Duration = Duration::from_secs(5);

pub async fn wait_for_role(
    cluster: &Target,
    location: &Location,
    server: &Host,
    patience: Duration,
    progress: &dyn Fn(&str),
) -> Finding {
    let start = Instant::now();
    loop {
        let (status, why, may_pass) = match try_once(cluster, location, server).await {
            Ok(None) => {
                return Status::Ok.on(Link::Role, format!("{server} lets pullkey's identity in."));
            }
            Ok(Some(trouble)) => trouble,
            Err(error) => (
                Status::NotChecked,
                format!("Cannot run `pullkey check` in pullkey's pod: {error:#}"),
                false,
            ),
        };
        if !may_pass || start.elapsed() + POLL > patience {
            return status.on(Link::Role, printable(&why));
        }
        let waited = humantime::format_duration(Duration::from_secs(start.elapsed().as_secs()));
        progress(&printable(&format!(
            "Waiting for Azure to honour the role, which can take ten minutes ({waited} so far). {why}"
        )));
        sleep(POLL).await;
    }
}

/// The first link that failed, if one did, and whether time could mend it. A namespace's own identity is never tried.
async fn try_once(
    cluster: &Target,
    location: &Location,
    server: &Host,
) -> Result<Option<(Status, String, bool)>> {
    let deployment = format!("deployment/{}", location.name);
    let exec = [
        "exec",
        "--namespace",
        &location.namespace,
        &deployment,
        "--container=pullkey",
        "--",
        "/pullkey",
        "check",
        "--output=json",
    ];
    let output = cluster.run_kubectl().args(exec).output().await?;
    let report: Value = serde_json::from_str(&output.stdout)
        .ok()
        .with_context(|| last_lines(&output.stderr))?;
    let entries = report["registries"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|entry| entry["server"] == **server);
    let findings: Vec<_> = entries
        .filter_map(|entry| entry["findings"].as_array())
        .flatten()
        .collect();
    let first = |status: Status| {
        let found = findings
            .iter()
            .find(|finding| finding["status"] == serde_json::json!(status))?;
        // A fault with no code from Azure lies on the way there, such as an untrusted certificate.
        let may_pass = status == Status::Failed && found["code"].is_string();
        Some((status, found["message"].as_str()?.to_owned(), may_pass))
    };
    Ok(first(Status::Failed).or(first(Status::NotChecked).filter(|_| first(Status::Ok).is_none())))
}
