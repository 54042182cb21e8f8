//! What `--pod` names: a pod, or a workload as `kubectl` writes one.

use std::str::FromStr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
    core::Selector,
};
use serde::Deserialize;

use crate::{
    config::syntax,
    k8s::{api, pods},
    rules::stuck::{fields::Pod, pod::Workload},
};

/// Group, kind and short name.
const KINDS: [(&str, &str, &str); 6] = [
    ("", "Pod", "po"),
    ("apps", "Deployment", "deploy"),
    ("apps", "StatefulSet", "sts"),
    ("apps", "DaemonSet", "ds"),
    ("apps", "ReplicaSet", "rs"),
    ("batch", "Job", "job"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WorkloadName {
    group: &'static str,
    kind: &'static str,
    name: String,
}

/// The pods to judge.
pub struct Selection {
    pub pods: Vec<Workload>,
    /// The one whose account and images are examined. A workload with no pod has its template.
    pub example: Option<Workload>,
}

impl Selection {
    /// With no `named`, every pod that has not ended.
    pub async fn read(
        client: &Client,
        namespace: &str,
        named: Option<&WorkloadName>,
    ) -> api::Result<Self> {
        let api = Api::<Pod>::namespaced(client.clone(), namespace);
        let (mut pods, template) = match named {
            None => (
                pods::list(&api, ListParams::default(), |_| true).await?,
                None,
            ),
            Some(WorkloadName {
                kind: "Pod", name, ..
            }) => (vec![Workload::of(&api::call(api.get(name)).await?)], None),
            Some(WorkloadName { group, kind, name }) => {
                let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
                let workloads =
                    Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource);
                let spec = &api::call(workloads.get(name)).await?.data["spec"];
                let selector = LabelSelector::deserialize(&spec["selector"]).unwrap_or_default();
                let params = ListParams::default()
                    .labels_from(&Selector::try_from(selector).unwrap_or_default());
                (
                    pods::list(&api, params, |_| true).await?,
                    Pod::deserialize(&spec["template"]).ok(),
                )
            }
        };
        pods::recall_symptoms(client, namespace, &mut pods).await;
        let worst = pods
            .iter()
            .max_by_key(|pod| (!pod.failures.is_empty(), pod.created_at));
        let example = named
            .and(worst)
            .cloned()
            .or(template.as_ref().map(Workload::of));
        Ok(Self { pods, example })
    }
}

impl FromStr for WorkloadName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (written, name) = text.split_once('/').unwrap_or(("pod", text));
        let is_meant = |(group, kind, short): &(&str, &str, &str)| {
            let word = written
                .strip_suffix(&format!(".{group}"))
                .unwrap_or(written);
            word == *short || kind.eq_ignore_ascii_case(word.strip_suffix('s').unwrap_or(word))
        };
        let found = KINDS.into_iter().find(is_meant);
        let (group, kind, _) = found
            .ok_or("write a pod's name, or deploy/NAME, sts/NAME, ds/NAME, rs/NAME or job/NAME")?;
        let named = syntax::is_object_name(name).then(|| Self {
            group,
            kind,
            name: name.into(),
        });
        named.ok_or("a name has up to 253 lower-case letters, digits, `-` and `.`")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workload_is_written_as_kubectl_writes_it() {
        for (text, kind) in [
            ("api", Some("Pod")),
            ("pods/api", Some("Pod")),
            ("deploy/api", Some("Deployment")),
            ("deployment.apps/api", Some("Deployment")),
            ("ds/api", Some("DaemonSet")),
            ("Jobs/api", Some("Job")),
            ("service/api", None),
            ("deploy/", None),
            ("deploy/a/../b", None),
        ] {
            assert_eq!(
                text.parse::<WorkloadName>().ok().map(|named| named.kind),
                kind,
                "{text}"
            );
        }
    }
}
