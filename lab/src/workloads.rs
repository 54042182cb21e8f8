//! Pods that a controller makes.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use serde_json::{Value, json};

use crate::{Namespace, eventually};

impl Namespace {
    /// A Deployment, StatefulSet, DaemonSet or Job with one pod like `pod`. Returns that pod.
    pub async fn deploy(&self, kind: &str, name: &str, pod: &Value) -> Result<Pod> {
        self.account("default").await?;
        let mut template =
            json!({"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]});
        template["metadata"]["labels"]["app"] = name.into();
        let (group, spec) = if kind == "Job" {
            template["spec"]["restartPolicy"] = "Never".into();
            ("batch/v1", json!({"backoffLimit": 0, "template": template}))
        } else {
            (
                "apps/v1",
                json!({"selector": {"matchLabels": {"app": name}}, "template": template}),
            )
        };
        self.apply(
            &json!({"apiVersion": group, "kind": kind, "metadata": {"name": name}, "spec": spec}),
        )
        .await?;
        self.pod_of(name, "exists", |_| true).await
    }

    /// Waits until a pod of that workload runs.
    pub async fn workload_runs(&self, name: &str) -> Result<Pod> {
        self.pod_of(name, "runs", |pod| json!(pod.status)["phase"] == "Running")
            .await
    }

    /// Waits until the pod's status shows that it cannot pull, which is a moment after the event.
    pub async fn stuck(&self, pod: &Pod) -> Result<Pod> {
        let name = pod.metadata.name.as_deref().unwrap_or_default();
        eventually(&format!("pod {}/{name} is stuck", self.name), || async {
            let pod = self.api::<Pod>().get(name).await?;
            let status = json!(pod.status).to_string();
            let reasons = ["ErrImagePull", "ImagePullBackOff", "InvalidImageName"];
            ensure!(
                reasons.iter().any(|reason| status.contains(reason)),
                "{status}"
            );
            Ok(pod)
        })
        .await
    }

    /// Whether that very pod is there, and is not being deleted.
    pub async fn still_has(&self, pod: &Pod) -> Result<bool> {
        let now = self
            .api::<Pod>()
            .get_opt(pod.metadata.name.as_deref().unwrap_or_default())
            .await?;
        Ok(now.is_some_and(|now| {
            now.metadata.uid == pod.metadata.uid && now.metadata.deletion_timestamp.is_none()
        }))
    }

    async fn pod_of(&self, name: &str, does: &str, accept: impl Fn(&Pod) -> bool) -> Result<Pod> {
        let labelled = ListParams::default().labels(&format!("app={name}"));
        eventually(&format!("a pod of {}/{name} {does}", self.name), || async {
            let pods = self.api::<Pod>().list(&labelled).await?.items;
            let found = pods.iter().find(|pod| accept(pod)).cloned();
            found.with_context(|| format!("its pods are {}", json!(pods)))
        })
        .await
    }
}
