//! Applies the chart's objects as a dry run, to learn what Helm would meet.

use anyhow::{Context, Result, bail};
use futures::future::try_join_all;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    k8s::api,
    rules::problem::{Kind, printable},
};

/// The field manager of Helm's own writes.
const HELM: &str = "helm";

const NO_REGISTRATION: &str = "pullkey cannot work without it. Installing takes a cluster administrator's \
    rights, and AKS Automatic allows no such webhook before Kubernetes 1.36.";
const NO_BACKSTOP: &str = "pullkey works without it. Set backstop: false in the values.";
const NO_LOCK: &str = "To lock labels, you need the right that the role gives: the verb `assign` on `labels` \
    in the API group `pullkey`. Have a cluster administrator install, or give you that right.";

/// Fails if the cluster refuses one of the objects that take more than the right to create their kind.
pub async fn check_rights(client: &Client, objects: &[Value]) -> Result<()> {
    for object in objects {
        let advice = match object["kind"].as_str() {
            Some("MutatingWebhookConfiguration") => NO_REGISTRATION,
            Some("ClusterRole") if object["rules"][0]["verbs"][0] == "assign" => NO_LOCK,
            Some("MutatingAdmissionPolicy" | "MutatingAdmissionPolicyBinding") => NO_BACKSTOP,
            _ => continue,
        };
        let what = title(object);
        match apply(client, object, PatchParams::apply(HELM).force()).await? {
            Err(error) if error.is_denial() => {
                let message = format!("The cluster refuses pullkey's {what}: {error}. {advice}");
                bail!(Kind::Refused.because(printable(&message)))
            }
            // `backstop: true` asks for an API that the cluster may lack.
            Err(error) if error.is_not_found() => {
                bail!("this cluster has no API for pullkey's {what}; set backstop: auto")
            }
            result => _ = result.with_context(|| format!("cannot try {what}"))?,
        }
    }
    Ok(())
}

fn title(object: &Value) -> String {
    let [kind, name] = [&object["kind"], &object["metadata"]["name"]]
        .map(|text| text.as_str().unwrap_or_default());
    format!("{kind} {name}")
}

/// What others have done to the installed objects that an upgrade to `objects` would undo, as a sentence each.
pub async fn edits(client: &Client, objects: &[Value], installed: &[Value]) -> Result<Vec<String>> {
    let edits_of = async |object: &Value| {
        let name = title(object);
        Ok(
            match apply(client, object, PatchParams::apply(HELM)).await? {
                // A dry run that creates an object gives it no version.
                Ok(applied) if applied.metadata.resource_version.is_none() => {
                    vec![format!("{name} has been deleted.")]
                }
                Err(api::Error::Refused(status)) if status.code == 409 => {
                    let causes = status.details.iter().flat_map(|details| &details.causes);
                    let edits = causes
                        .filter_map(|cause| Some((&cause.field, cause.message.split('"').nth(1)?)));
                    edits
                        .filter(|(_, manager)| *manager != HELM)
                        .map(|(field, manager)| {
                            printable(&format!("{manager} has changed {field} in {name}."))
                        })
                        .collect()
                }
                // If it still matters when Helm applies the objects in their order, Helm reports it.
                Err(error) if error.is_denial() || error.is_not_found() => Vec::new(),
                Err(error) => {
                    return Err(error)
                        .with_context(|| format!("cannot compare {name} with the chart"));
                }
                Ok(_) => Vec::new(),
            },
        )
    };
    let known = objects
        .iter()
        .filter(|object| installed.iter().any(|old| title(old) == title(object)));
    Ok(try_join_all(known.map(edits_of)).await?.concat())
}

async fn apply(
    client: &Client,
    object: &Value,
    params: PatchParams,
) -> Result<api::Result<DynamicObject>> {
    let unreadable = "cannot read an object that Helm rendered";
    let DynamicObject {
        types, metadata, ..
    } = DynamicObject::deserialize(object).context(unreadable)?;
    let resource = ApiResource::from_gvk(&GroupVersionKind::try_from(types.context(unreadable)?)?);
    let objects = match &metadata.namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    };
    let name = metadata.name.context(unreadable)?;
    Ok(api::call(objects.patch(&name, &params.dry_run(), &Patch::Apply(object))).await)
}
