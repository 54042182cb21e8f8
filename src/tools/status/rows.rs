//! A row for each Secret, with its state.

use std::{collections::HashSet, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::{Client, ResourceExt};
use serde::Serialize;

use crate::{
    config::{DEFAULT_SECRET_NAME, Host, Settings},
    k8s::{api, api::within, secrets},
    rules::{
        access::grants::{Decision, OptIn},
        admission::account::{Account, BINDING_ACCOUNT},
        problem::printable,
        secret::{Contents, Layout, Observed, Template},
    },
    tools::{
        checks::{self, grant, secret::Expected},
        cluster::{
            self,
            argocd::ArgoCdSecret,
            events::Warnings,
            installation::Location,
            namespaces::{Labels, Namespaces},
            pull_secrets::LabelledSecrets,
        },
        finding::{Finding, Link, Status, unreadable},
    },
};

/// The field names are part of the JSON output.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub namespace: String,
    pub name: String,
    /// `None` if the caller may not see it.
    pub installation: Option<Location>,
    pub registries: Vec<Host>,
    /// Of the earliest entry.
    pub expires_at: Option<Timestamp>,
    /// Of the oldest entry.
    #[serde(skip)]
    pub issued_at: Option<Timestamp>,
    pub status: Status,
    pub problem: Option<String>,
}

/// What is read once for all installations.
pub struct SecretSurvey<'a> {
    client: &'a Client,
    only: Option<&'a str>,
    /// The namespaces that have brought an identity, if accounts can be read.
    bound: Option<HashSet<String>>,
    warnings: Warnings,
    pub(super) labelled: LabelledSecrets,
}

impl<'a> SecretSurvey<'a> {
    /// `names` are those of the installations' pull Secrets.
    pub async fn read(client: &'a Client, only: Option<&'a str>, names: &[&str]) -> Self {
        let binds =
            |account: ServiceAccount| Account::of(&account, "").binding.and(account.namespace());
        let (accounts, events) = (within(client, only), within(client, only));
        let (bound, warnings, labelled) = tokio::join!(
            api::list(&accounts, api::named(BINDING_ACCOUNT), binds),
            Warnings::read(&events),
            LabelledSecrets::read(client, only, names)
        );
        Self {
            client,
            only,
            bound: bound.ok().map(HashSet::from_iter),
            warnings,
            labelled,
        }
    }

    /// For a caller who may not read the configuration.
    pub async fn own_secrets(&self, namespace: &str) -> Vec<Row> {
        let row = |name: &str, observed: Result<Option<&Observed>, &api::Error>| {
            let expected = Expected {
                namespace,
                name,
                grants: None,
                bound: true,
                adopts: None,
                renew_every: Duration::MAX,
                now: Timestamp::now(),
            };
            Row::of(
                None,
                &expected,
                observed.ok().flatten(),
                &self.judge(&expected, observed),
            )
        };
        let observe = |secret: &Secret| {
            Template::plain(&secret.name_any(), Layout::DockerConfig).inspect(secret)
        };
        match secrets::pull_secrets(&within(self.client, Some(namespace))).await {
            Ok(ours) if !ours.is_empty() => ours
                .iter()
                .map(|secret| row(&secret.name_any(), Ok(Some(&observe(secret)))))
                .collect(),
            // There may be none, or somebody else's, or a right to this name alone.
            _ => {
                let usual =
                    api::call(within(self.client, Some(namespace)).get_opt(DEFAULT_SECRET_NAME))
                        .await;
                let usual = usual.map(|found| found.as_ref().map(observe));
                vec![row(DEFAULT_SECRET_NAME, usual.as_ref().map(Option::as_ref))]
            }
        }
    }

    pub async fn pull_secrets(
        &self,
        namespaces: &Namespaces,
        location: &Location,
        settings: &Settings,
    ) -> Vec<Row> {
        let is_owed = |(name, labels): &(&String, &Labels)| {
            !OptIn::of(settings, name, labels).grants().is_empty()
        };
        let owed: Vec<_> = namespaces
            .iter()
            .filter(is_owed)
            .map(|(name, _)| &**name)
            .collect();
        let secrets = self
            .labelled
            .named(self.client, self.only, &settings.secret_name, &owed)
            .await;
        let now = Timestamp::now();
        let row = |(namespace, labels): (&String, _)| {
            let (opt_in, decisions) = OptIn::explained(settings, namespace, labels);
            let observed = secrets.as_ref().map(|secrets| secrets.get(namespace));
            let expected = Expected {
                namespace,
                name: &settings.secret_name,
                grants: Some(opt_in.grants()),
                bound: self
                    .bound
                    .as_ref()
                    .is_none_or(|bound| bound.contains(namespace)),
                adopts: Some(settings.adopt_existing),
                renew_every: settings.renew_every,
                now,
            };
            let findings = match opt_in.grants() {
                [] => vec![ungranted(&opt_in, &decisions, observed.ok().flatten())?],
                _ => [
                    self.judge(&expected, observed),
                    grant::dropped(Link::Secret, &decisions),
                ]
                .concat(),
            };
            Some(Row::of(
                Some(location),
                &expected,
                observed.ok().flatten(),
                &findings,
            ))
        };
        namespaces.iter().filter_map(row).collect()
    }

    pub async fn argocd_secrets(&self, location: &Location, settings: &Settings) -> Vec<Row> {
        let argocd = settings.argocd.as_ref();
        let Some(argocd) =
            argocd.filter(|argocd| self.only.is_none_or(|only| only == argocd.namespace))
        else {
            return Vec::new();
        };
        let row = |secret: &ArgoCdSecret| {
            let expected = checks::argocd::expected(settings, argocd, secret);
            let mut findings = checks::argocd::health(&expected, secret, &self.warnings);
            findings.extend(checks::argocd::left_out(secret, None));
            let observed = secret.observed.iter().flatten().next();
            Row::of(Some(location), &expected, observed, &findings)
        };
        let secrets = cluster::argocd::secrets(self.client, location, argocd).await;
        secrets.iter().map(row).collect()
    }

    fn judge(
        &self,
        expected: &Expected,
        observed: Result<Option<&Observed>, &api::Error>,
    ) -> Vec<Finding> {
        match observed {
            Ok(observed) => expected.judge(observed, &self.warnings),
            Err(error) => vec![unreadable(Link::Secret, error)],
        }
    }
}

/// A namespace that is owed nothing is worth a row if it asked, or still has our Secret.
fn ungranted(
    opt_in: &OptIn,
    decisions: &[Decision],
    observed: Option<&Observed>,
) -> Option<Finding> {
    let refusal = grant::why_nothing(decisions);
    let is_denied = refusal.is_some() && decisions.iter().all(|made| made.dropped.is_empty());
    let message = match (opt_in, observed.and_then(Observed::ours)) {
        (OptIn::Selected(_), _) => refusal
            .as_deref()
            .unwrap_or("Opted in, but no entry of `registries` matches it."),
        (_, None | Some(Contents { is_copy: true, .. })) => return None,
        (OptIn::Unselected, _) => {
            "No longer opted in. The Secret is not renewed, and goes when it expires."
        }
        (OptIn::Disabled, _) => {
            "Opted out, but the Secret is still there. See the namespace's events."
        }
    };
    // A `deny` is somebody's decision, and no fault, once the token is gone.
    let has_token = observed
        .and_then(Observed::ours)
        .is_some_and(|ours| !ours.entries.is_empty());
    let status = if is_denied && !has_token {
        Status::Ok
    } else {
        Status::Warning
    };
    Some(status.on(Link::Secret, message))
}

impl Row {
    fn of(
        location: Option<&Location>,
        expected: &Expected,
        observed: Option<&Observed>,
        findings: &[Finding],
    ) -> Self {
        let entries = observed
            .and_then(Observed::ours)
            .into_iter()
            .flat_map(|contents| &contents.entries);
        let problems: Vec<_> = findings
            .iter()
            .filter(|finding| finding.status != Status::Ok)
            .map(|finding| printable(&finding.message))
            .collect();
        let worst = findings
            .iter()
            .map(|finding| finding.status)
            .min_by_key(|status| status.rank());
        let registries = match expected.grants {
            Some(grants) => grants.iter().map(|grant| grant.server.clone()).collect(),
            None => entries.clone().map(|entry| entry.server.clone()).collect(),
        };
        Self {
            namespace: expected.namespace.into(),
            name: expected.name.into(),
            installation: location.cloned(),
            registries,
            issued_at: entries.clone().map(|entry| entry.lifetime.issued_at).min(),
            expires_at: entries.map(|entry| entry.lifetime.expires_at).min(),
            status: worst.unwrap_or(Status::Ok),
            problem: (!problems.is_empty()).then(|| problems.join(" ")),
        }
    }
}
