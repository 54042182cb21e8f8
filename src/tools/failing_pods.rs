//! Finds the pods that are failing to pull, in one namespace or in all, and the cause of each.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use kube::{Client, api::ListParams};

use super::{
    checks::stuck::Stuck,
    cluster::{
        installation::Installation,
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

impl PodSearch<'_> {
    pub async fn find(&self, only: Option<&str>) -> api::Result<Vec<FailingPod>> {
        let is_failing = |pod: &Workload| {
            !pod.failures.is_empty() && self.namespaces.contains_key(&pod.namespace)
        };
        let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
        let all = api::within(self.client, only);
        for pod in pods::list(&all, ListParams::default(), is_failing).await? {
            by_namespace
                .entry(pod.namespace.clone())
                .or_default()
                .push(pod);
        }
        let found =
            stream::iter(by_namespace).map(async |(name, pods)| self.diagnose(&name, pods).await);
        Ok(found.buffered(CONCURRENCY).concat().await)
    }

    async fn diagnose(&self, name: &str, mut pods: Vec<Workload>) -> Vec<FailingPod> {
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
        state.pods.iter().flatten().filter_map(judge).collect()
    }
}
