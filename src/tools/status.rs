//! Every Secret that an installation owes, and its state.

use std::{
    collections::{HashMap, HashSet},
    slice,
};

use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::{Client, ResourceExt};
use serde::Serialize;

use super::{
    findings::{
        Finding, Seen, Status,
        events::Warnings,
        grant, printable,
        secret::{self, Expected},
        unseen,
    },
    installation::{self, Installation, Location},
    namespaces::{self, Namespaces},
};
use crate::{
    config::{Host, Settings},
    k8s::api::{self, within},
    rules::{
        account::{Account, BINDING_ACCOUNT},
        argocd::Form,
        grants::{Decision, OptIn},
        secret::{Layout, Observed, Template},
    },
};

/// The field names here and in [`Row`] are part of the JSON output.
#[derive(Default, Serialize)]
pub struct Overview {
    /// What is wrong with an installation itself.
    pub findings: Vec<Finding>,
    pub secrets: Vec<Row>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub namespace: String,
    pub name: String,
    pub installation: Location,
    pub registries: Vec<Host>,
    /// Of the earliest entry.
    pub expires_at: Option<Timestamp>,
    pub status: Status,
    pub problem: Option<String>,
}

/// What is read once for all installations.
struct Survey<'a> {
    client: &'a Client,
    only: Option<&'a str>,
    namespaces: Namespaces,
    /// The namespaces that have brought an identity, if accounts can be read.
    bound: Option<HashSet<String>>,
    warnings: Warnings,
}

impl Overview {
    pub async fn of(
        client: &Client,
        only: Option<&str>,
        location: Option<&Location>,
    ) -> anyhow::Result<Self> {
        let installations = installation::find(client, location).await.context(
            "cannot look for installations; name one with --installation, or use \
             `pullkey doctor -n NAMESPACE`, which needs fewer rights",
        )?;
        let survey = Survey::read(client, only).await?;
        let mut overview = Self::default();
        if installations.is_empty() {
            overview.findings.push(installation::none_found());
        }
        for Installation { location, settings } in installations {
            match settings {
                Ok(settings) => {
                    let replicas = installation::replicas_at(client, &location).await;
                    overview
                        .findings
                        .extend((replicas.status != Status::Ok).then_some(replicas));
                    overview.findings.extend(grant::static_logins(&settings));
                    overview
                        .secrets
                        .extend(survey.pull_secrets(&location, &settings).await);
                    overview
                        .secrets
                        .extend(survey.argocd_secrets(&location, &settings).await);
                }
                Err(finding) => overview.findings.push(finding),
            }
        }
        overview
            .secrets
            .sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        Ok(overview)
    }
}

impl<'a> Survey<'a> {
    async fn read(client: &'a Client, only: Option<&'a str>) -> anyhow::Result<Self> {
        let namespaces = namespaces::read(client, only).await?;
        let binds =
            |account: ServiceAccount| Account::of(&account, "").binding.and(account.namespace());
        let bound = api::list(&within(client, only), api::named(BINDING_ACCOUNT), binds).await;
        Ok(Self {
            client,
            only,
            namespaces,
            bound: bound.ok().map(HashSet::from_iter),
            warnings: Warnings::read(&within(client, only)).await,
        })
    }

    async fn observe(
        &self,
        namespace: Option<&str>,
        template: &Template,
    ) -> Seen<HashMap<String, Observed>> {
        let observe = |secret: Secret| Some((secret.namespace()?, template.observe(&secret)));
        let secrets = within(self.client, namespace);
        let found = api::list(&secrets, api::named(&template.name), observe).await?;
        Ok(found.into_iter().collect())
    }

    async fn pull_secrets(&self, location: &Location, settings: &Settings) -> Vec<Row> {
        let template = Template::plain(&settings.secret_name, Layout::DockerConfig);
        let secrets = self.observe(self.only, &template).await;
        let now = Timestamp::now();
        let row = |(namespace, labels): (&String, _)| {
            let (opt_in, decisions) = OptIn::explained(settings, namespace, labels);
            let observed = secrets.as_ref().map(|secrets| secrets.get(namespace));
            let expected = Expected {
                namespace,
                name: &template.name,
                grants: Some(opt_in.grants()),
                bound: self
                    .bound
                    .as_ref()
                    .is_none_or(|bound| bound.contains(namespace)),
                renew_every: settings.renew_every,
                now,
            };
            let findings = match opt_in.grants() {
                [] => vec![ungranted(&opt_in, &decisions, observed.ok().flatten())?],
                _ => [
                    self.judge(&expected, observed),
                    grant::dropped(secret::LINK, &decisions),
                ]
                .concat(),
            };
            Some(Row::of(
                location,
                &expected,
                observed.ok().flatten(),
                &findings,
            ))
        };
        self.namespaces.iter().filter_map(row).collect()
    }

    async fn argocd_secrets(&self, location: &Location, settings: &Settings) -> Vec<Row> {
        let argocd = settings.argocd.as_ref();
        let Some(argocd) =
            argocd.filter(|argocd| self.only.is_none_or(|only| only == argocd.namespace))
        else {
            return Vec::new();
        };
        let mut rows = Vec::new();
        for grant in &argocd.registries {
            for form in Form::ALL {
                let name = form.secret_name(&location.name, &grant.server);
                let template = Template::plain(&name, Layout::ArgoCd(form, grant.server.clone()));
                let secrets = self.observe(Some(&argocd.namespace), &template).await;
                let observed = secrets
                    .as_ref()
                    .map(|secrets| secrets.get(&argocd.namespace));
                let expected = Expected {
                    namespace: &argocd.namespace,
                    name: &name,
                    grants: Some(slice::from_ref(grant)),
                    bound: false,
                    renew_every: settings.renew_every,
                    now: Timestamp::now(),
                };
                let findings = self.judge(&expected, observed);
                rows.push(Row::of(
                    location,
                    &expected,
                    observed.ok().flatten(),
                    &findings,
                ));
            }
        }
        rows
    }

    fn judge(
        &self,
        expected: &Expected,
        observed: Result<Option<&Observed>, &api::Error>,
    ) -> Vec<Finding> {
        match observed {
            Ok(observed) => expected.judge(observed, &self.warnings),
            Err(error) => vec![unseen(secret::LINK, error)],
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
    let message = match (opt_in, observed.and_then(Observed::ours)) {
        (OptIn::Selected(_), _) => refusal
            .as_deref()
            .unwrap_or("Opted in, but no entry of `registries` matches it."),
        (_, None) => return None,
        (OptIn::Unselected, _) => {
            "No longer opted in. The Secret is not renewed, and goes when it expires."
        }
        (OptIn::Disabled, _) => {
            "Opted out, but the Secret is still there. See the namespace's events."
        }
    };
    Some(Status::Warning.on(secret::LINK, message))
}

impl Row {
    fn of(
        location: &Location,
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
        let worst = [Status::Failed, Status::NotChecked, Status::Warning]
            .into_iter()
            .find(|&status| findings.iter().any(|finding| finding.status == status));
        let grants = expected.grants.unwrap_or_default();
        Self {
            namespace: expected.namespace.into(),
            name: expected.name.into(),
            installation: location.clone(),
            registries: grants.iter().map(|grant| grant.server.clone()).collect(),
            expires_at: entries.map(|entry| entry.lifetime.expires_at).min(),
            status: worst.unwrap_or(Status::Ok),
            problem: (!problems.is_empty()).then(|| problems.join(" ")),
        }
    }
}
