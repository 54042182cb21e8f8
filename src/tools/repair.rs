//! Replaces pods that can never pull, with the user's own rights.

use std::collections::HashMap;

use anyhow::{Context, ensure};
use futures::{StreamExt, stream};
use kube::{Api, Client};
use serde::Serialize;

use super::{
    checks::{server::not_installed, stuck::Stuck},
    cluster::{
        dry_run_pod::{
            DryRunPod, {self},
        },
        installation::{
            Installation, Location, {self},
        },
        namespaces,
    },
    failing_pods::{FailingPod, PodSearch},
    finding::Finding,
    shell::Target,
};
use crate::{
    k8s::{api, pods},
    rules::{
        problem::printable,
        stuck::{cause::Cause, fields::Pod, pod::Workload},
    },
};

const CONCURRENCY: usize = 4;
const ATTEMPTS: usize = 3;

pub struct RepairQuery<'a> {
    /// `None` means all of them.
    pub namespace: Option<&'a str>,
    pub installation: Option<&'a Location>,
    pub cluster: Target,
}

pub struct RepairPlan {
    /// Every pod that is failing to pull.
    pub items: Vec<RepairItem>,
    /// For each installation whose leader and ConfigMap may differ, which of them the causes go by.
    pub caveats: Vec<Finding>,
}

/// The field names are part of the JSON output.
#[derive(Serialize)]
pub struct RepairItem {
    #[serde(flatten)]
    pub stuck: Stuck,
    pub outcome: RepairOutcome,
    /// Why it is not deleted, if a new pod is all that it needs.
    pub problem: Option<String>,
    #[serde(skip)]
    pod: Workload,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum RepairOutcome {
    Planned,
    Deleted,
    /// It has started, or gone, since it was looked at.
    Changed,
    /// It is still stuck, and not pullkey's to replace.
    Left,
    Failed,
}

impl RepairQuery<'_> {
    /// Changes nothing.
    pub async fn plan(&self, client: &Client) -> anyhow::Result<RepairPlan> {
        let installations =
            installation::find_for(client, self.installation, self.namespace).await?;
        ensure!(
            !installations.as_ref().is_ok_and(Vec::is_empty),
            not_installed().message
        );
        let search = PodSearch {
            client,
            cluster: &self.cluster,
            installations: installations.as_deref().unwrap_or_default(),
            namespaces: &namespaces::read(client, self.namespace).await?,
        };
        let found = search
            .failing(self.namespace)
            .await
            .context("cannot list the pods")?;
        let (mut items, mut rehearsed) = (Vec::new(), HashMap::new());
        for one in found
            .into_iter()
            .filter(|one| one.is_our_concern || self.namespace.is_some())
        {
            let (outcome, problem) = if one.stuck.cause != Cause::NoReference {
                (RepairOutcome::Left, None)
            } else if !one.pod.is_replaceable() {
                (
                    RepairOutcome::Left,
                    Some(
                        "This deletes a pod only if it has never started, and its owner is sure to replace it.".into(),
                    ),
                )
            } else {
                // One owner's pods are alike.
                let owner = (one.pod.namespace.clone(), one.pod.owner.clone());
                let doubt = match rehearsed.remove(&owner) {
                    Some(doubt) => doubt,
                    None => rehearse(client, &one).await.err(),
                };
                rehearsed.insert(owner, doubt.clone());
                (
                    doubt
                        .as_ref()
                        .map_or(RepairOutcome::Planned, |_| RepairOutcome::Left),
                    doubt,
                )
            };
            items.push(RepairItem {
                stuck: one.stuck,
                outcome,
                problem,
                pod: one.pod,
            });
        }
        let mismatch = |one: &Installation| Some(one.mismatch.as_ref()?.finding.clone());
        let caveats = search.installations.iter().filter_map(mismatch).collect();
        Ok(RepairPlan { items, caveats })
    }
}

/// Whether a new pod like this one would get the reference.
async fn rehearse(
    client: &Client,
    FailingPod {
        stuck, pod, secret, ..
    }: &FailingPod,
) -> Result<(), String> {
    let new_pod = DryRunPod {
        namespace: &pod.namespace,
        account: &pod.account,
        image: &stuck.image,
        labels: Some(&pod.labels),
        pull_secrets: &pod.pull_secrets,
    };
    let answer = new_pod.send(client).await;
    match &answer.object {
        Ok(_) if dry_run_pod::pull_secrets(&answer).contains(secret) => Ok(()),
        Ok(_) => Err(format!(
            "A new pod would not get {secret} now: mend that first. `pullkey doctor` says why."
        )),
        Err(error) => Err(printable(&format!(
            "A dry-run pod was refused, so a new one is not sure to get {secret}: {error}."
        ))),
    }
}

/// One failure does not stop the rest.
pub async fn carry_out(client: &Client, items: &mut [RepairItem]) {
    let planned = items
        .iter_mut()
        .filter(|item| item.outcome == RepairOutcome::Planned);
    let replace = async |item: &mut RepairItem| {
        (item.outcome, item.problem) = match delete(client, item.pod.clone()).await {
            Ok(outcome) => (outcome, None),
            Err(error) if error.is_not_found() => (RepairOutcome::Changed, None),
            Err(error) => (RepairOutcome::Failed, Some(printable(&format!("{error}.")))),
        };
    };
    stream::iter(planned)
        .map(replace)
        .buffer_unordered(CONCURRENCY)
        .collect::<()>()
        .await;
}

/// Each retry of the kubelet changes a stuck pod, and the user may have taken a while to agree.
async fn delete(client: &Client, mut pod: Workload) -> api::Result<RepairOutcome> {
    for _ in 0..ATTEMPTS {
        match pods::delete(client, &pod).await {
            Err(error) if error.is_conflict() => {}
            result => return result.map(|()| RepairOutcome::Deleted),
        }
        let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace);
        let live = Workload::of(&api::call(pods.get(&pod.name)).await?);
        if (&live.uid, &live.images) != (&pod.uid, &pod.images)
            || !live.is_replaceable()
            || live.failures.is_empty()
        {
            return Ok(RepairOutcome::Changed);
        }
        pod = live;
    }
    Err(api::Error::conflict())
}

#[cfg(test)]
impl RepairItem {
    pub fn example() -> Self {
        Self {
            stuck: Stuck::example(),
            outcome: RepairOutcome::Planned,
            problem: None,
            pod: Workload::of(&Pod::default()),
        }
    }
}
