//! Asks an installation to make everything anew, and follows it until that is done or has stalled.
//!
//! The request is an annotation on the Lease. The leader replaces it with the time, and from then on
//! whatever is older counts as due. So the work goes on if this command stops, or the leader does.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::{
    cluster::{installation::Location, namespaces},
    finding::{Finding, Link, Status},
    status::{Row, SecretSurvey},
};
use crate::{
    config::Settings,
    k8s::api,
    rules::election::{Refresh, Roster},
};

const POLL: Duration = Duration::from_millis(500);
/// Longer than it takes a follower to replace a leader that has crashed.
const STALLED_AFTER: Duration = Duration::from_secs(30);

pub struct Refresher<'a> {
    pub client: &'a Client,
    pub location: &'a Location,
    pub settings: &'a Settings,
    pub timeout: Duration,
    pub progress: &'a dyn Fn(&str),
}

/// The field names are part of the JSON output.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RefreshReport {
    pub renewed: Vec<Row>,
    pub not_renewed: Vec<Row>,
    /// About the replicas, their identities and the catalogs.
    pub findings: Vec<Finding>,
}

impl Refresher<'_> {
    pub async fn run(&self) -> Result<RefreshReport> {
        let (leases, name) = (self.leases(), &self.location.name);
        let request = Patch::Merge(Refresh::request());
        let asked = api::call(leases.patch(name, &PatchParams::default(), &request)).await;
        asked.with_context(|| {
            format!("cannot ask for a refresh, which takes a running pullkey and the right to patch Lease {}", self.location)
        })?;
        let (deadline, mut report) = (Instant::now() + self.timeout, RefreshReport::default());

        (self.progress)("Waiting for the replicas to sign in and read the catalog");
        let roster = self.wait_for_replicas(deadline).await?;
        let Some(Refresh::At(since)) = roster.refresh else {
            let message = "No leader has taken up the request, which stands until one does. `pullkey doctor` says why.";
            report
                .findings
                .push(Status::Failed.on(Link::Leader, message));
            return Ok(report);
        };
        report.findings = judge_replicas(&roster, since);

        let mut progressed_at = Instant::now();
        loop {
            let (start, before) = (Instant::now(), report.renewed.len());
            let is_renewed =
                |row: &Row| row.status != Status::Failed && row.issued_at >= Some(since);
            (report.renewed, report.not_renewed) =
                self.rows().await?.into_iter().partition(is_renewed);
            let (done, left) = (report.renewed.len(), report.not_renewed.len());
            if done > before {
                progressed_at = Instant::now();
                (self.progress)(&format!("Renewed {done} of {} Secrets", done + left));
            }
            let has_stalled = Instant::now() >= deadline.min(progressed_at + STALLED_AFTER);
            if has_stalled
                || report
                    .not_renewed
                    .iter()
                    .all(|row| lacks_sign_in(row, &roster))
            {
                return Ok(report);
            }
            // A list of every Secret is work for the API server, which the renewals need too.
            sleep(POLL.max(start.elapsed())).await;
        }
    }

    /// The Lease, once every replica has done its part or there is no hope of that.
    async fn wait_for_replicas(&self, deadline: Instant) -> Result<Roster> {
        let no_leader_at = deadline.min(Instant::now() + STALLED_AFTER);
        loop {
            let lease = api::call(self.leases().get(&self.location.name)).await;
            let roster = Roster::of(&lease.context("cannot read the Lease")?, Timestamp::now());
            let is_over = match roster.refresh {
                Some(Refresh::At(since)) => {
                    let is_done = roster
                        .notes
                        .iter()
                        .all(|note| note.refreshed == Some(since));
                    is_done || Instant::now() >= deadline
                }
                Some(Refresh::Requested) | None => Instant::now() >= no_leader_at,
            };
            if is_over {
                return Ok(roster);
            }
            sleep(POLL).await;
        }
    }

    /// One for each Secret that is owed a token.
    async fn rows(&self) -> Result<Vec<Row>> {
        let namespaces = namespaces::read(self.client, None).await?;
        let survey = SecretSurvey::read(self.client, None, &[&self.settings.secret_name]).await;
        let mut rows = survey
            .pull_secrets(&namespaces, self.location, self.settings)
            .await;
        rows.extend(survey.argocd_secrets(self.location, self.settings).await);
        rows.retain(|row| {
            let is_lacking = matches!(row.status, Status::Failed | Status::NotChecked);
            !row.registries.is_empty() && (row.issued_at.is_some() || is_lacking)
        });
        Ok(rows)
    }

    fn leases(&self) -> Api<Lease> {
        Api::namespaced(self.client.clone(), &self.location.namespace)
    }
}

/// Whether every replica has failed to sign in to one of the Secret's registries.
fn lacks_sign_in(row: &Row, roster: &Roster) -> bool {
    roster.notes.iter().all(|note| {
        let mut failures = note.failures.iter();
        failures.any(|failure| row.registries.contains(&failure.server))
    })
}

fn judge_replicas(roster: &Roster, since: Timestamp) -> Vec<Finding> {
    let mut findings = Vec::new();
    for note in &roster.notes {
        let pod = &note.pod;
        findings.push(match note.failures.first() {
            _ if note.refreshed != Some(since) => Status::Failed.on(
                Link::Replicas,
                format!("{pod} has not finished signing in and reading the catalog."),
            ),
            Some(failure) => {
                Status::Failed.on(Link::Identity, format!("{pod}: {}", failure.sentence()))
            }
            None => Status::Ok.on(Link::Replicas, format!("{pod} has signed in again.")),
        });
    }
    let leader = roster
        .holder
        .as_ref()
        .and_then(|holder| roster.note_of(holder));
    let unread = leader.into_iter().flat_map(|note| &note.unread_catalogs);
    findings.extend(unread.map(|server| {
        let message = format!("The catalog of {server} could not be read in full, so a repository that no pod names may be missing. The leader's log says why.");
        Status::Warning.on(Link::Catalog, message)
    }));
    findings
}
