//! What pullkey reads of a stored pod, and how such a pod is made anew.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::ResourceExt;

use super::{
    fields::{ContainerStatus, Pod, Spec, State},
    symptom::Symptom,
};
use crate::{
    config::{INJECT, syntax},
    rules::admission::{account::Marks, exemption::Exemption},
};

/// All that is kept of a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Workload {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub version: String,
    pub created_at: Timestamp,
    pub labels: BTreeMap<String, String>,
    pub account: String,
    pub images: Vec<String>,
    pub pull_secrets: Vec<String>,
    pub owner: Owner,
    /// By its own metadata.
    pub exemption: Option<Exemption>,
    /// Whether it is Pending, and none of its containers has ever run.
    pub is_unstarted: bool,
    pub is_running: bool,
    /// None once it is being deleted.
    pub failures: Vec<PullFailure>,
}

/// An image that the kubelet is failing to pull.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PullFailure {
    pub image: String,
    pub symptom: Option<Symptom>,
}

/// Each name is a valid one, and so one word to a shell.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    /// A ReplicaSet, a StatefulSet or a DaemonSet, which is sure to replace a deleted pod.
    Set {
        uid: String,
        deployment: Option<String>,
    },
    /// It would count a deleted pod as a failure.
    Job(String),
    Nobody,
    Other,
}

impl Workload {
    pub fn of(pod: &Pod) -> Self {
        let [label, annotation] =
            [pod.labels(), pod.annotations()].map(|map| map.get(INJECT).map(String::as_str));
        let is_mirror = pod
            .owner_references()
            .iter()
            .any(|owner| owner.kind == "Node");
        let (spec, statuses) = (&pod.spec, statuses(pod));
        let is_staying = pod.metadata.deletion_timestamp.is_none();
        let failures = statuses
            .clone()
            .filter(|_| is_staying)
            .filter_map(|status| PullFailure::of(status, spec));
        let phase = pod.status.phase.as_deref();
        let mut images: Vec<_> = images(spec).map(String::from).collect();
        images.sort();
        images.dedup();
        Self {
            namespace: pod.namespace().unwrap_or_default(),
            name: pod.name_any(),
            uid: pod.uid().unwrap_or_default(),
            version: pod.resource_version().unwrap_or_default(),
            created_at: pod
                .creation_timestamp()
                .map(|time| time.0)
                .unwrap_or_default(),
            labels: pod.labels().clone(),
            account: spec
                .service_account_name
                .clone()
                .unwrap_or("default".into()),
            images,
            pull_secrets: spec
                .image_pull_secrets
                .iter()
                .map(|entry| entry.name.clone())
                .collect(),
            owner: Owner::of(pod),
            exemption: Exemption::of_pod(
                is_mirror,
                Marks {
                    label,
                    annotation,
                    ..Marks::default()
                },
            ),
            is_unstarted: phase == Some("Pending") && !statuses.clone().any(has_started),
            is_running: phase == Some("Running"),
            failures: failures.collect(),
        }
    }

    pub fn lists(&self, secret: &str) -> bool {
        self.pull_secrets.iter().any(|name| name == secret)
    }

    /// Whether deleting it loses nothing, and brings another.
    pub fn is_replaceable(&self) -> bool {
        self.is_unstarted && matches!(self.owner, Owner::Set { .. })
    }

    /// A sentence on getting a new pod in its place. `kubectl` is how a command starts.
    pub fn remedy(&self, kubectl: &str) -> String {
        let (kubectl, name) = (format!("{kubectl} -n {}", self.namespace), &self.name);
        match &self.owner {
            Owner::Set {
                deployment: Some(owner),
                ..
            } => format!("Run: {kubectl} rollout restart deployment/{owner}"),
            // A restart would not replace a StatefulSet's stuck pod.
            Owner::Set { .. } => format!("Run: {kubectl} delete pod/{name}"),
            Owner::Job(job) => {
                let suspend =
                    |to| format!("{kubectl} patch job/{job} -p 'spec: {{suspend: {to}}}'");
                format!(
                    "Suspending its Job stops all the Job's pods, and counts no failure. \
                     Run: {} && {kubectl} wait --for=delete --timeout=5m pod/{name} && {}",
                    suspend(true),
                    suspend(false)
                )
            }
            // The file is the only copy if the new pod is refused.
            Owner::Nobody => format!(
                "Run: {kubectl} get pod/{name} -o json > pod-{name:.200}.json && {kubectl} replace --force -f pod-{name:.200}.json"
            ),
            Owner::Other => {
                "Nothing is sure to replace it once deleted, so start it again from its manifest, \
                             or from whatever made it."
                    .into()
            }
        }
    }
}

impl PullFailure {
    fn of(status: &ContainerStatus, spec: &Spec) -> Option<Self> {
        let waiting = status.state.waiting.as_ref()?;
        let message = waiting.message.as_deref().unwrap_or_default();
        let symptom = match waiting.reason.as_deref()? {
            "ErrImagePull" | "ImagePullBackOff" => Symptom::of(message),
            "InvalidImageName" => Some(Symptom::InvalidName),
            "ErrImageNeverPull" => Some(Symptom::NeverPull),
            "ImageInspectError" => Some(Symptom::Unrelated),
            "RegistryUnavailable" => Some(Symptom::Unreachable),
            _ => return None,
        };
        // A container also waits for the image of a volume that it mounts.
        let volume = volumes(spec).find(|image| message.contains(&format!("\"{image}\"")));
        let own = || Some(containers(spec).find(|(name, _)| *name == status.name)?.1);
        Some(Self {
            image: volume.or_else(own)?.into(),
            symptom,
        })
    }
}

impl Owner {
    fn of(pod: &Pod) -> Self {
        let controller = pod
            .owner_references()
            .iter()
            .find(|owner| owner.controller == Some(true));
        let owner = match controller {
            Some(owner) if syntax::is_object_name(&owner.name) => owner,
            // No pod can be created with an ephemeral container, so a copy would be refused.
            None if pod.spec.ephemeral_containers.is_empty() => return Self::Nobody,
            _ => return Self::Other,
        };
        let deployment = || {
            let hash = pod.labels().get("pod-template-hash")?;
            Some(owner.name.strip_suffix(hash)?.strip_suffix('-')?.into())
        };
        let set = |deployment| Self::Set {
            uid: owner.uid.clone(),
            deployment,
        };
        match (&*owner.api_version, &*owner.kind) {
            ("apps/v1", "ReplicaSet") => set(deployment()),
            ("apps/v1", "StatefulSet" | "DaemonSet") => set(None),
            ("batch/v1", "Job") => Self::Job(owner.name.clone()),
            _ => Self::Other,
        }
    }
}

/// Whether one of its containers is waiting, which is much quicker to tell than why.
pub fn is_waiting(pod: &Pod) -> bool {
    statuses(pod).any(|status| status.state.waiting.is_some())
}

fn statuses(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> + Clone {
    let status = &pod.status;
    let lists = [
        &status.init_container_statuses,
        &status.container_statuses,
        &status.ephemeral_container_statuses,
    ];
    lists.into_iter().flatten()
}

/// Those of its containers of every kind, and of its image volumes.
pub fn images(spec: &Spec) -> impl Iterator<Item = &str> {
    containers(spec)
        .map(|(_, image)| image)
        .chain(volumes(spec))
}

/// The name and the image of each.
fn containers(spec: &Spec) -> impl Iterator<Item = (&str, &str)> {
    let lists = [
        &spec.containers,
        &spec.init_containers,
        &spec.ephemeral_containers,
    ];
    lists
        .into_iter()
        .flatten()
        .filter_map(|one| Some((one.name.as_str(), one.image.as_deref()?)))
}

fn volumes(spec: &Spec) -> impl Iterator<Item = &str> {
    let volumes = spec.volumes.iter();
    volumes.filter_map(|volume| volume.image.as_ref()?.reference.as_deref())
}

fn has_started(status: &ContainerStatus) -> bool {
    let has_run = |state: &State| state.running.is_some() || state.terminated.is_some();
    status.container_id.is_some()
        || status.restart_count > 0
        || has_run(&status.state)
        || has_run(&status.last_state)
}

#[cfg(test)]
pub mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A ReplicaSet's pod that was refused `image`, after this merge patch.
    pub fn stuck(image: &str, patch: &Value) -> Workload {
        let waiting =
            json!({"reason": "ErrImagePull", "message": "failed to fetch anonymous token"});
        let mut pod = json!({
            "metadata": {"namespace": "shop", "name": "web-1", "labels": {"pod-template-hash": "abc"}},
            "spec": {"containers": [{"name": "main", "image": image}]},
            "status": {"phase": "Pending", "containerStatuses": [{"name": "main", "state": {"waiting": waiting}}]},
        });
        json_patch::merge(&mut pod, &owned("apps/v1", "ReplicaSet", "web-abc"));
        json_patch::merge(&mut pod, patch);
        Workload::of(&serde_json::from_value(pod).unwrap())
    }

    pub fn owned(api_version: &str, kind: &str, name: &str) -> Value {
        let owner = json!({"controller": true, "apiVersion": api_version, "kind": kind, "name": name, "uid": name});
        json!({"metadata": {"ownerReferences": [owner]}})
    }

    #[test]
    fn only_a_pod_that_has_never_run_and_will_come_back_is_replaceable() {
        let init = |status| json!({"status": {"initContainerStatuses": [status]}});
        let bare = json!({"metadata": {"ownerReferences": null}});
        let debugged = json!({"metadata": bare["metadata"], "spec": {"ephemeralContainers": [{"name": "debug"}]}});
        for (patch, is_replaceable, remedy) in [
            (
                json!({}),
                true,
                "kubectl -n shop rollout restart deployment/web",
            ),
            (
                owned("apps/v1", "StatefulSet", "web"),
                true,
                "delete pod/web-1",
            ),
            (
                owned("apps/v1", "DaemonSet", "web"),
                true,
                "delete pod/web-1",
            ),
            (
                owned("apps.kruise.io/v1", "StatefulSet", "web"),
                false,
                "from its manifest",
            ),
            (
                owned("apps/v1", "ReplicaSet", "$(id); x-abc"),
                false,
                "from its manifest",
            ),
            (owned("batch/v1", "Job", "web"), false, "patch job/web"),
            (bare, false, "replace --force"),
            (debugged, false, "from its manifest"),
            (
                json!({"status": {"phase": "Running"}}),
                false,
                "rollout restart",
            ),
            (
                init(json!({"state": {"running": {}}})),
                false,
                "rollout restart",
            ),
            (
                init(json!({"state": {"terminated": {}}})),
                false,
                "rollout restart",
            ),
            (
                init(json!({"lastState": {"terminated": {}}})),
                false,
                "rollout restart",
            ),
            (init(json!({"restartCount": 1})), false, "rollout restart"),
        ] {
            let pod = stuck("a.azurecr.io/api", &patch);
            assert_eq!(pod.is_replaceable(), is_replaceable, "{patch}");
            assert!(pod.remedy("kubectl").contains(remedy), "{patch}");
        }
    }

    #[test]
    fn a_failure_is_of_the_image_that_the_kubelet_names() {
        let waiting = json!({"reason": "ImagePullBackOff", "message": "Back-off pulling image \"b.azurecr.io/data\""});
        let mounted = json!({
            "spec": {"volumes": [{"name": "data", "image": {"reference": "b.azurecr.io/data"}}]},
            "status": {"containerStatuses": [{"name": "main", "state": {"waiting": waiting}}]},
        });
        let leaving = json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}});
        for (patch, image) in [
            (json!({}), Some("a.azurecr.io/api")),
            (mounted, Some("b.azurecr.io/data")),
            (leaving, None),
        ] {
            let pod = stuck("a.azurecr.io/api", &patch);
            assert_eq!(pod.failures.first().map(|failure| &*failure.image), image);
        }
    }
}
