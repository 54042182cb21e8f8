//! Finds the pods that are failing to pull, in one namespace or in all, and the cause of each.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use kube::{Client, api::ListParams};

use super::{
    checks::{self, stuck::Stuck},
    cluster::{
        installation::Installation,
        leftovers::SecretUsers,
        namespace::{NamespaceState, SecretClues},
        namespaces::Namespaces,
        policy::NamespacePolicy,
    },
    shell::Target,
};
use crate::{
    k8s::{api, pods},
    rules::stuck::pod::Workload,
};

const CONCURRENCY: usize = 8;

pub struct PodSearch<'a> {
    pub client: &'a Client,
    pub cluster: &'a Target,
    /// Empty if the caller may not see them.
    pub installations: &'a [Installation],
    pub namespaces: &'a Namespaces,
}

pub struct FailingPod {
    pub stuck: Stuck,
    pub pod: Workload,
    /// The name of its namespace's pull Secret.
    pub secret: String,
    /// Whether its namespace may have opted in, or it names a configured registry.
    pub is_our_concern: bool,
}

pub struct FoundPods {
    pub failing: Vec<FailingPod>,
    /// Those that run, but whose next pull would fail.
    pub at_risk: Vec<Stuck>,
    /// Of all pods, which saves listing them again.
    pub users: SecretUsers,
}

impl PodSearch<'_> {
    pub async fn failing(&self, only: Option<&str>) -> api::Result<Vec<FailingPod>> {
        Ok(self.find(only, |_| false).await?.failing)
    }

    pub async fn failing_or_at_risk(&self, only: Option<&str>) -> api::Result<FoundPods> {
        self.find(only, |pod| {
            let labels = self.namespaces.get(&pod.namespace);
            let policy = NamespacePolicy::choose(&pod.namespace, labels, self.installations, &[]);
            checks::pods::may_be_at_risk(pod, &policy)
        })
        .await
    }

    /// Judges the pods that are failing, and those others that are `suspect`.
    async fn find(
        &self,
        only: Option<&str>,
        is_suspect: impl Fn(&Workload) -> bool,
    ) -> api::Result<FoundPods> {
        let mut users = SecretUsers::default();
        let is_wanted = |pod: &Workload| {
            users.add(pod);
            self.namespaces.contains_key(&pod.namespace)
                && (!pod.failures.is_empty() || is_suspect(pod))
        };
        let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
        let all = api::within(self.client, only);
        for pod in pods::list(&all, ListParams::default(), is_wanted).await? {
            by_namespace
                .entry(pod.namespace.clone())
                .or_default()
                .push(pod);
        }
        let each =
            stream::iter(by_namespace).map(async |(name, pods)| self.diagnose(&name, pods).await);
        let (failing, at_risk): (Vec<_>, Vec<_>) = each.buffered(CONCURRENCY).unzip().await;
        Ok(FoundPods {
            failing: failing.into_iter().flatten().collect(),
            at_risk: at_risk.concat(),
            users,
        })
    }

    async fn diagnose(&self, name: &str, mut pods: Vec<Workload>) -> (Vec<FailingPod>, Vec<Stuck>) {
        pods::recall_symptoms(self.client, name, &mut pods).await;
        let policy =
            NamespacePolicy::choose(name, self.namespaces.get(name), self.installations, &pods);
        let clues = SecretClues::default();
        let state = NamespaceState::read(self.client, self.cluster, policy, Ok(pods), clues).await;
        let policy = &state.policy;
        let judge = |pod: &Workload| {
            Some(FailingPod {
                stuck: Stuck::of(pod, &state)?,
                is_our_concern: policy.opt_in.is_none()
                    || policy.is_selected()
                    || policy.is_named_by(pod),
                secret: state.secret.name.clone(),
                pod: pod.clone(),
            })
        };
        (
            state.pods.iter().flatten().filter_map(judge).collect(),
            checks::pods::at_risk(&state),
        )
    }
}
