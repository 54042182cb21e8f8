//! The state of every Secret that an installation owes, and of the pods that are failing to pull.

mod rows;

use std::{collections::BTreeMap, mem};

use futures::{FutureExt, future::OptionFuture};
use kube::Client;
use serde::Serialize;

pub use self::rows::{Row, SecretSurvey};
use super::{
    checks::{
        server::not_installed,
        stuck::Stuck,
        {self},
    },
    cluster::{
        installation::{
            Installation, Location, {self},
        },
        leftovers::{
            Leftover, SecretUsers, {self},
        },
        namespaces::{
            Labels, Namespaces, {self},
        },
        policy::NamespacePolicy,
        server::ServerState,
    },
    failing_pods::{FoundPods, PodSearch},
    finding::{Finding, Link, Status, and_more, unreadable},
    shell::Target,
};
use crate::rules::access::grants::OptIn;

pub struct StatusQuery<'a> {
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
    pub async fn of(client: &Client, query: &StatusQuery<'_>) -> anyhow::Result<Self> {
        let only = query.namespace;
        let found = installation::find_for(client, query.installation, only).await?;
        let mut overview = Self::default();
        let installations = match &found {
            Ok(found) if found.is_empty() => {
                overview.findings.push(not_installed());
                &[][..]
            }
            Ok(found) => found,
            Err(_) => {
                let message = "Your rights do not show pullkey itself, so this goes by the namespace's own objects.";
                overview
                    .findings
                    .push(Status::NotChecked.on(Link::Installation, message));
                &[]
            }
        };
        let is_installed = !found.as_ref().is_ok_and(Vec::is_empty);
        let read_pods = async {
            let namespaces = namespaces::read(client, only).await?;
            let search = PodSearch {
                client,
                cluster: &query.cluster,
                installations,
                namespaces: &namespaces,
            };
            let pods = is_installed.then(|| search.failing_or_at_risk(only));
            let pods = OptionFuture::from(pods).await;
            anyhow::Ok((namespaces, pods))
        };
        let settings = installations.iter().flat_map(|one| &one.settings);
        let names: Vec<_> = settings.map(|settings| &*settings.secret_name).collect();
        // The Secrets take longest, so they wait for nothing.
        let (survey, (namespaces, mut pods)) =
            tokio::try_join!(SecretSurvey::read(client, only, &names).map(Ok), read_pods)?;
        overview
            .add(client, installations, &survey, &namespaces, only)
            .await;
        if let Some(namespace) =
            only.filter(|_| is_installed && installations.iter().all(|one| one.settings.is_err()))
        {
            overview.secrets.extend(survey.own_secrets(namespace).await);
        } else {
            let candidates = survey.labelled.leftover_candidates.clone();
            let users = pods
                .iter_mut()
                .flatten()
                .next()
                .map(|found| mem::take(&mut found.users));
            let left = query
                .leftovers(client, candidates, users, installations, &namespaces)
                .await;
            overview
                .findings
                .extend(checks::leftovers::findings(&left, &query.cluster));
        }
        match pods {
            Some(Ok(found)) => overview.count_pods(found, query),
            Some(Err(error)) => overview.findings.push(unreadable(Link::Pods, &error)),
            None => {}
        }
        overview
            .secrets
            .sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        overview
            .findings
            .sort_by_key(|finding| finding.status.rank());
        Ok(overview)
    }

    /// Each installation's findings and Secrets.
    async fn add(
        &mut self,
        client: &Client,
        installations: &[Installation],
        survey: &SecretSurvey<'_>,
        namespaces: &Namespaces,
        only: Option<&str>,
    ) {
        let only = only.zip(namespaces.values().next());
        for installed in installations {
            self.findings
                .extend(problems_of(client, installed, only).await);
            if let Ok(settings) = &installed.settings {
                let location = &installed.location;
                self.secrets
                    .extend(survey.pull_secrets(namespaces, location, settings).await);
                self.secrets
                    .extend(survey.argocd_secrets(location, settings).await);
            }
        }
    }

    /// A finding for each cause. A pod that has nothing to do with pullkey is only a warning.
    fn count_pods(&mut self, found: FoundPods, query: &StatusQuery) {
        let mut by_cause = BTreeMap::<_, Vec<_>>::new();
        for one in found.failing {
            let is_elsewhere = !one.is_our_concern && query.namespace.is_none();
            if !is_elsewhere || query.installation.is_none() {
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
            self.findings.push(status.on(Link::Pods, message));
            self.pods.extend(alike);
        }
        let mut by_cause = BTreeMap::<_, Vec<_>>::new();
        for one in found.at_risk {
            by_cause.entry(one.cause).or_default().push(one);
        }
        for alike in by_cause.values() {
            let (
                Stuck {
                    namespace,
                    name,
                    image,
                    message,
                    ..
                },
                others,
            ) = (&alike[0], and_more(alike.len() - 1));
            let message = format!(
                "Pod {namespace}/{name}{others} may fail at the next pull of {image}. {message}"
            );
            self.findings.push(Status::Warning.on(Link::Pods, message));
        }
    }
}

/// What the doctor would find wrong with the installation. `only` is a namespace and its labels.
async fn problems_of(
    client: &Client,
    installed: &Installation,
    only: Option<(&str, &Labels)>,
) -> Vec<Finding> {
    let policy =
        only.map(|(name, labels)| NamespacePolicy::under(Some(installed), name, Some(labels)));
    let state = Box::pin(ServerState::read(client, installed)).await;
    let mut findings = checks::of_server(&state, policy.as_ref());
    findings.retain(|finding| match finding.status {
        Status::Ok => false,
        // Few users may check the others, and whatever they break shows in the Secrets in the end.
        Status::NotChecked => [Link::Installation, Link::Replicas].contains(&finding.link),
        Status::Warning | Status::Failed => true,
    });
    let settings = installed.settings.as_ref().ok();
    let argocd = settings.and_then(|settings| settings.argocd.as_ref());
    let argocd = argocd.filter(|argocd| only.is_none_or(|(name, _)| name == argocd.namespace));
    findings.extend(argocd.and_then(checks::argocd::bare_host));
    findings
}

impl StatusQuery<'_> {
    /// None for a caller who may not see every installation, and Secrets of any name.
    async fn leftovers(
        &self,
        client: &Client,
        candidates: Vec<Leftover>,
        users: Option<SecretUsers>,
        shown: &[Installation],
        namespaces: &Namespaces,
    ) -> Vec<Leftover> {
        let Some(location) = self.installation else {
            return leftovers::among(client, self.namespace, candidates, shown, users).await;
        };
        let Ok(all) = installation::find(client, None).await else {
            return Vec::new();
        };
        let mut left = leftovers::among(client, self.namespace, candidates, &all, users).await;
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
