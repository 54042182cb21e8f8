//! A test's namespace, and the pods, accounts, Secrets and events in it.

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{
        ContainerStateWaiting, Event, Pod, Secret, ServiceAccount, {self as core},
    },
};
use kube::{
    Api, Resource, ResourceExt,
    api::{ListParams, Patch, PatchParams, PostParams},
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{Command, Lab, PullSecret, Reply, eventually, kubectl, unique, until};

/// A pod that asks the registry for `image` even when the node has it.
pub fn pod(image: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": unique("pod")},
        "spec": {
            "terminationGracePeriodSeconds": 0,
            "containers": [{"name": "main", "image": image, "imagePullPolicy": "Always"}],
        },
    })
}

/// A pod that is admitted but never scheduled, and so costs almost nothing.
pub fn idle_pod(image: &str) -> Value {
    let mut pod = pod(image);
    // The benchmark puts thousands into one namespace, where shorter names would collide.
    pod["metadata"]["name"] = format!("pod-{}", crate::names::random(12)).into();
    pod["spec"]["schedulerName"] = "nobody".into();
    pod
}

/// The names in the `imagePullSecrets` of a pod or an account, typed or JSON, in order.
pub fn pull_secrets(object: &impl Serialize) -> Vec<String> {
    let object = json!(object);
    let list = object.get("spec").unwrap_or(&object)["imagePullSecrets"].as_array();
    list.into_iter()
        .flatten()
        .map(|entry| entry["name"].as_str().unwrap_or_default().to_owned())
        .collect()
}

/// Deleted when it is dropped.
pub struct Namespace {
    pub name: String,
    lab: Lab,
    kept: bool,
}

impl Lab {
    /// A new namespace with no labels.
    pub async fn namespace(&self) -> Result<Namespace> {
        self.namespace_named(&unique("test"), json!({})).await
    }

    /// Returns at once: the `default` account may not exist yet.
    pub async fn namespace_named(&self, name: &str, labels: Value) -> Result<Namespace> {
        let object = serde_json::from_value(json!({"metadata": {"name": name, "labels": labels}}))?;
        Api::<core::Namespace>::all(self.client.clone())
            .create(&PostParams::default(), &object)
            .await?;
        Ok(Namespace {
            name: name.to_owned(),
            lab: self.clone(),
            kept: false,
        })
    }
}

impl Namespace {
    /// A namespace that exists already, and stays.
    pub fn existing(lab: &Lab, name: &str) -> Self {
        Self {
            name: name.to_owned(),
            lab: lab.clone(),
            kept: true,
        }
    }

    /// Leaves it in the cluster when it is dropped.
    pub fn keep(&mut self) {
        self.kept = true;
    }

    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.lab.client.clone(), &self.name)
    }

    pub fn kubectl(&self, args: &[&str]) -> Command {
        kubectl(&["--namespace", &self.name]).args(args)
    }

    /// Sets the namespace's labels. `null` removes one.
    pub async fn label(&self, labels: Value) -> Result<()> {
        let patch = Patch::Merge(json!({"metadata": {"labels": labels}}));
        Api::<core::Namespace>::all(self.lab.client.clone())
            .patch(&self.name, &PatchParams::default(), &patch)
            .await?;
        Ok(())
    }

    /// `kubectl apply` of any manifest. Returns the stored object.
    pub async fn apply(&self, manifest: &Value) -> Result<Value> {
        self.kubectl(&["apply", "--filename=-", "--output=json"])
            .stdin(manifest.to_string())
            .json()
            .await
    }

    /// Posts to a core resource, such as `serviceaccounts` or `pods?dryRun=All`. A refusal is no error.
    pub async fn post(&self, resource: &str, object: &Value) -> Result<Reply> {
        self.lab
            .request(
                "POST",
                &format!("/api/v1/namespaces/{}/{resource}", self.name),
                object,
            )
            .await
    }

    /// Creates the pod as soon as Kubernetes accepts one, which is when its account exists.
    pub async fn create_pod(&self, manifest: &Value) -> Result<Pod> {
        let reply = self.create("pods", manifest).await?;
        Ok(serde_json::from_value(reply.body)?)
    }

    /// What admission makes of the pod. Nothing is stored.
    pub async fn try_pod(&self, manifest: &Value) -> Result<Reply> {
        self.create("pods?dryRun=All", manifest).await
    }

    /// [`Self::post`], but it waits for a pod's account, and a refusal is an error.
    pub async fn create(&self, resource: &str, manifest: &Value) -> Result<Reply> {
        let lacks_account = |reply: &Reply| {
            reply.body["message"]
                .as_str()
                .is_some_and(|message| message.contains("error looking up service account"))
        };
        let reply = until(
            "the pod's account exists",
            || self.post(resource, manifest),
            |reply| !lacks_account(reply),
        )
        .await?;
        ensure!(
            reply.status == 201,
            "it was refused: {}",
            reply.body["message"]
        );
        Ok(reply)
    }

    /// Creates a pod of `image`, and waits until it runs.
    pub async fn run(&self, image: &str) -> Result<Pod> {
        self.running(&self.create_pod(&pod(image)).await?).await
    }

    /// Creates a pod of `image`, waits until its pull fails, and returns the kubelet's message.
    pub async fn fail_to_pull(&self, image: &str) -> Result<String> {
        self.pull_failure(&self.create_pod(&pod(image)).await?)
            .await
    }

    pub async fn running(&self, pod: &Pod) -> Result<Pod> {
        let name = pod.name_any();
        eventually(&format!("pod {}/{name} runs", self.name), || async {
            let pod = self.api::<Pod>().get(&name).await?;
            ensure!(
                phase(&pod) == "Running",
                "it is {}: {:?}",
                phase(&pod),
                waiting(&pod)
            );
            Ok(pod)
        })
        .await
    }

    /// Waits for a failed pull, and returns the kubelet's message. A pod that runs is an error at once.
    pub async fn pull_failure(&self, pod: &Pod) -> Result<String> {
        let name = pod.name_any();
        let what = format!("pod {}/{name} fails to pull", self.name);
        let failure = eventually(&what, || async {
            let pod = self.api::<Pod>().get(&name).await?;
            // The status soon changes to a back-off that hides the cause. The event keeps it.
            let events = self.events("Failed").await?.into_iter();
            let events = events.filter(|event| event.involved_object.uid == pod.metadata.uid);
            match events
                .filter_map(|event| event.message)
                .find(|message| message.starts_with("Failed to pull"))
            {
                None if phase(&pod) != "Running" => {
                    bail!("it is {}: {:?}", phase(&pod), waiting(&pod))
                }
                failure => Ok(failure),
            }
        });
        failure.await?.with_context(|| {
            format!(
                "pod {}/{name} runs, but should have failed to pull",
                self.name
            )
        })
    }

    /// Waits until the account exists.
    pub async fn account(&self, name: &str) -> Result<ServiceAccount> {
        eventually(&format!("account {}/{name} exists", self.name), || async {
            Ok(self.api().get(name).await?)
        })
        .await
    }

    /// A token of the account, as the kubelet would project it.
    pub async fn account_token(&self, name: &str, audience: &str) -> Result<String> {
        self.account(name).await?;
        Ok(self
            .kubectl(&["create", "token", name, "--audience", audience])
            .run()
            .await?
            .trim()
            .to_owned())
    }

    /// The pull Secret as it is now. An error if there is none.
    pub async fn pull_secret(&self, name: &str) -> Result<PullSecret> {
        PullSecret::parse(self.api().get(name).await?)
    }

    /// Makes a pull Secret by hand.
    pub async fn create_pull_secret(
        &self,
        name: &str,
        docker_config: &Value,
    ) -> Result<PullSecret> {
        let secret: Secret = serde_json::from_value(json!({
            "metadata": {"name": name},
            "type": "kubernetes.io/dockerconfigjson",
            "stringData": {".dockerconfigjson": docker_config.to_string()},
        }))?;
        PullSecret::parse(self.api().create(&PostParams::default(), &secret).await?)
    }

    /// Makes or replaces an opaque Secret, such as one that the chart's values refer to.
    pub async fn put_secret(&self, name: &str, files: &[(&str, &[u8])]) -> Result<()> {
        let data = files
            .iter()
            .map(|&(key, bytes)| (key.to_owned(), k8s_openapi::ByteString(bytes.to_vec())));
        let mut secret = Secret {
            data: Some(data.collect()),
            ..Secret::default()
        };
        secret.metadata.name = Some(name.to_owned());
        self.api::<Secret>()
            .patch(
                name,
                &PatchParams::apply("lab").force(),
                &Patch::Apply(secret),
            )
            .await?;
        Ok(())
    }

    /// The events with this reason, so far.
    pub async fn events(&self, reason: &str) -> Result<Vec<Event>> {
        Ok(self
            .api()
            .list(&ListParams::default().fields(&format!("reason={reason}")))
            .await?
            .items)
    }

    /// Waits for an event with this reason, and returns its message.
    pub async fn event(&self, reason: &str) -> Result<String> {
        eventually(&format!("{} has a {reason} event", self.name), || async {
            let events = self
                .api::<Event>()
                .list(&ListParams::default())
                .await?
                .items;
            let found = events
                .iter()
                .find(|event| event.reason.as_deref() == Some(reason));
            let reasons: Vec<_> = events
                .iter()
                .filter_map(|event| event.reason.as_ref())
                .collect();
            found
                .and_then(|event| event.message.clone())
                .with_context(|| format!("it has {reasons:?}"))
        })
        .await
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if !self.kept {
            self.lab.delete_namespace_later(self.name.clone());
        }
    }
}

fn phase(pod: &Pod) -> &str {
    pod.status
        .as_ref()
        .and_then(|status| status.phase.as_deref())
        .unwrap_or("new")
}

fn waiting(pod: &Pod) -> Option<&ContainerStateWaiting> {
    let containers = pod.status.as_ref()?.container_statuses.as_ref()?;
    containers
        .iter()
        .find_map(|container| container.state.as_ref()?.waiting.as_ref())
}
