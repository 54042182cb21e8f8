//! Whether the cluster can have a backstop, and whether an installation has one.

use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};

use super::installation::Location;
use crate::k8s::api;

const GROUP: &str = "admissionregistration.k8s.io";
const POLICY: &str = "MutatingAdmissionPolicy";
const BINDING: &str = "MutatingAdmissionPolicyBinding";
/// On the webhook's registration, if the values say `backstop: false`.
pub const TURNED_OFF: &str = "pullkey/without-backstop";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backstop {
    /// The cluster has no mutating admission policies.
    Impossible,
    Missing,
    Installed,
}

/// The policy's kind as Helm's `--api-versions` takes it, if the cluster serves it.
pub async fn capability(client: &Client) -> api::Result<Option<String>> {
    let version = served_version(client).await?;
    Ok(version.map(|version| format!("{GROUP}/{version}/{POLICY}")))
}

pub async fn read(client: &Client, location: &Location) -> api::Result<Backstop> {
    let Some(version) = served_version(client).await? else {
        return Ok(Backstop::Impossible);
    };
    for kind in [POLICY, BINDING] {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, version, kind));
        let objects = Api::<DynamicObject>::all_with(client.clone(), &resource);
        let name = format!("{}-backstop", location.name);
        if api::call(objects.get_metadata_opt(&name)).await?.is_none() {
            return Ok(Backstop::Missing);
        }
    }
    Ok(Backstop::Installed)
}

async fn served_version(client: &Client) -> api::Result<Option<&'static str>> {
    for version in ["v1", "v1beta1"] {
        let path = format!("{GROUP}/{version}");
        match api::call(client.list_api_group_resources(&path)).await {
            Ok(list) if list.resources.iter().any(|one| one.kind == POLICY) => {
                return Ok(Some(version));
            }
            Err(error) if !error.is_not_found() => return Err(error),
            _ => {}
        }
    }
    Ok(None)
}
