//! A pod created as a dry run, which shows what admission would do to a real one.

use std::collections::BTreeMap;

use kube::{Client, Resource, api::PostParams, core::Request};
use serde_json::{Value, json};

use crate::{
    k8s::{api, api::Reply},
    rules::stuck::{fields::Pod, pod::Workload},
};

pub const NAME: &str = "pullkey-doctor";

/// What the pod has in common with a real one.
pub struct DryRunPod<'a> {
    pub namespace: &'a str,
    pub account: &'a str,
    pub image: &'a str,
    pub labels: Option<&'a BTreeMap<String, String>>,
    pub pull_secrets: &'a [String],
}

impl DryRunPod<'_> {
    pub async fn send(&self, client: &Client) -> Reply<Pod> {
        let mut pod = manifest(self.account, self.image);
        pod["metadata"]["labels"] = json!(self.labels);
        pod["spec"]["imagePullSecrets"] = self
            .pull_secrets
            .iter()
            .map(|name| json!({ "name": name }))
            .collect();
        // Without resources, a LimitRange supplies some that it accepts. With none, a quota may insist.
        let answer = self.create(client, &pod).await;
        if !answer.object.as_ref().is_err_and(api::Error::is_denial) {
            return answer;
        }
        let little = json!({ "cpu": "1m", "memory": "4Mi", "ephemeral-storage": "1Mi" });
        pod["spec"]["containers"][0]["resources"] = json!({ "requests": little, "limits": little });
        self.create(client, &pod).await
    }

    async fn create(&self, client: &Client, pod: &Value) -> Reply<Pod> {
        let params = PostParams {
            dry_run: true,
            ..PostParams::default()
        };
        let pods = Request::new(Pod::url_path(&(), Some(self.namespace)));
        api::send(client, pods.create(&params, pod.to_string().into())).await
    }
}

pub fn pull_secrets(answer: &Reply<Pod>) -> Vec<String> {
    answer
        .object
        .iter()
        .flat_map(|pod| Workload::of(pod).pull_secrets)
        .collect()
}

/// Passes the `restricted` Pod Security level, and policies that ask for probes.
fn manifest(account: &str, image: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "generateName": format!("{NAME}-") },
        "spec": {
            "serviceAccountName": account,
            "automountServiceAccountToken": false,
            "securityContext": { "runAsNonRoot": true, "seccompProfile": { "type": "RuntimeDefault" } },
            "containers": [{
                "name": NAME,
                "image": image,
                "startupProbe": { "httpGet": { "port": 8080, "path": "/started" } },
                "livenessProbe": { "httpGet": { "port": 8080, "path": "/live" } },
                "readinessProbe": { "httpGet": { "port": 8080, "path": "/ready" } },
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "readOnlyRootFilesystem": true,
                    "capabilities": { "drop": ["ALL"] },
                },
            }],
        },
    })
}
