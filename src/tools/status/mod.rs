//! The state of every Secret that an installation owes, and of the pods that are failing to pull.

mod rows;

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::{Api, Client};
use serde::Serialize;

pub use self::rows::Row;
use self::rows::Survey;
use super::{
    findings::{
        Finding, Status, grant, identities, image_token,
        pods::{
            Stuck, {self},
        },
        rights, unseen,
    },
    installation::{
        Installation, Location, {self},
    },
    leftovers::{
        Leftover, {self},
    },
    namespaces::{
        Namespaces, {self},
    },
    registration,
    shell::Target,
    stuck::Search,
};
use crate::{
    config::Settings,
    k8s::api,
    rules::{access::grants::OptIn, election::IdentityFailure},
};

pub struct Question<'a> {
    /// `None` means all of them.
    pub namespace: Option<&'a str>,
    pub installation: Option<&'a Location>,
    pub cluster: Target,
}

/// The field names are part of the JSON output.
#[derive(Default, Serialize)]
pub struct Overview {
    /// What does not belong to one Secret.
    pub findings: Vec<Finding>,
    pub secrets: Vec<Row>,
    pub pods: Vec<Stuck>,
}

impl Overview {
    pub async fn of(client: &Client, question: &Question<'_>) -> anyhow::Result<Self> {
        let only = question.namespace;
        let found = installation::find_for(client, question.installation, only).await?;
        let namespaces = namespaces::read(client, only).await?;
        let mut overview = Self::default();
        let installations = match &found {
            Ok(found) if found.is_empty() => {
                overview.findings.push(installation::none_found());
                &[][..]
            }
            Ok(found) => found,
            Err(_) => {
                let message = "Your rights do not show pullkey itself, so this goes by the namespace's own objects.";
                overview
                    .findings
                    .push(Status::NotChecked.on(installation::LINK, message));
                &[]
            }
        };
        let is_installed = !found.as_ref().is_ok_and(Vec::is_empty);
        let survey = Survey::read(client, only, &namespaces).await;
        let adding = overview.add(
            client,
            installations,
            &survey,
            only.zip(namespaces.values().next()),
        );
        if let Some(namespace) =
            only.filter(|_| is_installed && installations.iter().all(|one| one.settings.is_err()))
        {
            adding.await;
            overview.secrets.extend(survey.own_secrets(namespace).await);
        } else {
            // Each goes through every Secret of the cluster.
            let ((), left) = tokio::join!(
                adding,
                question.leftovers(client, installations, &namespaces)
            );
            overview
                .findings
                .extend(leftovers::findings(&left, &question.cluster));
        }
        if is_installed {
            let search = Search {
                client,
                cluster: &question.cluster,
                installations,
                namespaces: &namespaces,
            };
            overview.count_pods(&search, question).await;
        }
        overview
            .secrets
            .sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        overview
            .findings
            .sort_by_key(|finding| finding.status.rank());
        Ok(overview)
    }

    /// Each installation's findings and Secrets. `only` is a namespace and its labels.
    async fn add(
        &mut self,
        client: &Client,
        installations: &[Installation],
        survey: &Survey<'_>,
        only: Option<(&str, &BTreeMap<String, String>)>,
    ) {
        for installed in installations {
            let Installation {
                location, settings, ..
            } = installed;
            self.findings.extend(installed.caveat().cloned());
            match settings {
                Ok(settings) => {
                    self.findings
                        .extend(of_installation(client, location, settings, only).await);
                    self.secrets
                        .extend(survey.pull_secrets(location, settings).await);
                    self.secrets
                        .extend(survey.argocd_secrets(location, settings).await);
                }
                Err(finding) => self.findings.push(finding.clone()),
            }
        }
    }

    /// A finding for each cause. A pod that has nothing to do with pullkey is only a warning.
    async fn count_pods(&mut self, search: &Search<'_>, question: &Question<'_>) {
        let found = match search.find(question.namespace).await {
            Ok(found) => found,
            Err(error) => return self.findings.push(unseen(pods::LINK, &error)),
        };
        let mut by_cause = BTreeMap::<_, Vec<_>>::new();
        for one in found {
            let is_elsewhere = !one.is_our_concern && question.namespace.is_none();
            if !is_elsewhere || question.installation.is_none() {
                by_cause
                    .entry((is_elsewhere, <&str>::from(one.stuck.cause)))
                    .or_default()
                    .push(one.stuck);
            }
        }
        for ((is_elsewhere, cause), alike) in by_cause {
            let Stuck {
                namespace,
                name,
                image,
                message,
                ..
            } = &alike[0];
            let (status, whose) = if is_elsewhere {
                (Status::Warning, " outside pullkey's namespaces")
            } else {
                (Status::Failed, "")
            };
            let (count, noun) = (alike.len(), if alike.len() == 1 { "pod" } else { "pods" });
            let message = format!(
                "{cause}: {count} {noun}{whose}. {namespace}/{name} cannot pull {image}. {message}"
            );
            self.findings.push(status.on(pods::LINK, message));
            self.pods.extend(alike);
        }
    }
}

/// With `only` a namespace and its labels, other teams' identities are left out.
async fn of_installation(
    client: &Client,
    location: &Location,
    settings: &Settings,
    only: Option<(&str, &BTreeMap<String, String>)>,
) -> Vec<Finding> {
    let is_used = |failure: &IdentityFailure| {
        only.is_none_or(|(name, labels)| {
            let of_argocd = settings
                .argocd
                .iter()
                .filter(|argocd| argocd.namespace == name);
            let opt_in = OptIn::of(settings, name, labels);
            let mut grants = opt_in
                .grants()
                .iter()
                .chain(of_argocd.flat_map(|argocd| &argocd.registries));
            grants.any(|grant| failure.is_of(grant))
        })
    };
    let leases = Api::namespaced(client.clone(), &location.namespace);
    let registrations = Api::all(client.clone());
    let (webhooks, password, replicas, rights, lease) = tokio::join!(
        api::call(registrations.get_opt(&location.name)),
        image_token::judge(client, location.parts(), Timestamp::now()),
        installation::replicas_at(client, location),
        rights::judge(client, location.parts(), settings),
        api::call(leases.get_opt(&location.name)),
    );
    let mut findings = [
        vec![registration::judge(&webhooks, location, None), rights],
        identities::judge(&lease, is_used, Timestamp::now()),
    ]
    .concat();
    // Few may check these, and whatever they break shows in the Secrets in the end.
    findings.retain(|finding| matches!(finding.status, Status::Failed | Status::Warning));
    let replicas = (replicas.status != Status::Ok).then_some(replicas);
    replicas
        .into_iter()
        .chain(password)
        .chain(findings)
        .chain(grant::static_logins(settings))
        .chain(grant::bare_host(settings).filter(|_| {
            only.is_none_or(|(name, _)| {
                settings
                    .argocd
                    .iter()
                    .any(|argocd| argocd.namespace == name)
            })
        }))
        .collect()
}

impl Question<'_> {
    /// None for a caller who may not see every installation, and Secrets of any name.
    async fn leftovers(
        &self,
        client: &Client,
        shown: &[Installation],
        namespaces: &Namespaces,
    ) -> Vec<Leftover> {
        let Some(location) = self.installation else {
            return leftovers::find(client, self.namespace, shown)
                .await
                .unwrap_or_default();
        };
        let Ok(all) = installation::find(client, None).await else {
            return Vec::new();
        };
        let mut left = leftovers::find(client, self.namespace, &all)
            .await
            .unwrap_or_default();
        left.retain(|one| match (&one.origin, namespaces.get(&one.namespace)) {
            (Some((writer, _)), _) => *writer == location.name,
            (None, None) => false,
            (None, Some(labels)) => {
                shown
                    .iter()
                    .flat_map(|shown| &shown.settings)
                    .any(|settings| {
                        matches!(
                            OptIn::of(settings, &one.namespace, labels),
                            OptIn::Selected(_)
                        )
                    })
            }
        });
        left
    }
}
