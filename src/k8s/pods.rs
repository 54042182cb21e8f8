//! Reading pods, and deleting one that is stuck.

use k8s_openapi::api::core::v1::Event;
use kube::{
    Api, Client,
    api::{DeleteParams, ListParams, Preconditions},
};

use super::api;
use crate::rules::stuck::{fields::Pod, pod::Workload, symptom::Symptom};

/// A field selector.
pub const NOT_ENDED: &str = "status.phase!=Succeeded,status.phase!=Failed";

/// Those that have not ended, among the ones that `params` selects and that are `wanted`.
pub async fn list(
    pods: &Api<Pod>,
    params: ListParams,
    mut wanted: impl FnMut(&Workload) -> bool,
) -> api::Result<Vec<Workload>> {
    let live = params.fields(NOT_ENDED);
    let keep = |pod: Pod| {
        let is_staying = pod.metadata.deletion_timestamp.is_none();
        is_staying.then(|| Workload::of(&pod)).filter(&mut wanted)
    };
    api::list(pods, live, keep).await
}

/// Before Kubernetes 1.32, a back-off's message hides why the pull failed. An event still has it.
pub async fn recall_symptoms(client: &Client, namespace: &str, pods: &mut [Workload]) {
    if pods
        .iter()
        .flat_map(|pod| &pod.failures)
        .all(|failure| failure.symptom.is_some())
    {
        return;
    }
    let summarise = |event: Event| {
        let message = event.message?;
        let (image, why) = message
            .strip_prefix("Failed to pull image \"")?
            .split_once('"')?;
        Some((
            event.last_timestamp,
            event.involved_object.uid?,
            image.to_owned(),
            Symptom::of(why),
        ))
    };
    let (events, failed) = (
        Api::namespaced(client.clone(), namespace),
        ListParams::default().fields("reason=Failed"),
    );
    let found = api::list(&events, failed, summarise)
        .await
        .unwrap_or_default();
    for pod in pods {
        for failure in &mut pod.failures {
            let own = found
                .iter()
                .filter(|(_, uid, image, _)| (uid, image) == (&pod.uid, &failure.image));
            let latest = own.max_by_key(|(at, ..)| at);
            failure.symptom = failure
                .symptom
                .or(latest.and_then(|(.., symptom)| *symptom));
        }
    }
}

/// Only if it is as it was read: it may have started since, and a StatefulSet reuses names.
/// An eviction would not show the pod to the fence.
pub async fn delete(client: &Client, pod: &Workload) -> api::Result<()> {
    let params = DeleteParams::default().preconditions(Preconditions {
        uid: Some(pod.uid.clone()),
        resource_version: Some(pod.version.clone()),
    });
    let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace);
    api::call(pods.delete(&pod.name, &params)).await.map(drop)
}
