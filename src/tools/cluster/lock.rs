//! The admission policy that locks the labels which `registries` reads.

use std::collections::BTreeSet;

use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};
use kube::{Api, Client, ResourceExt};

use super::installation::Location;
use crate::k8s::api;

/// On the policy: the keys that it locks.
pub const LOCKED: &str = "pullkey/locked-labels";
/// On the webhook's registration, which always exists: the keys of `lockLabels.except`.
pub const EXCEPTED: &str = "pullkey/excepted-labels";

/// The keys that are locked now. A policy without its binding locks none.
pub async fn locked_labels(client: &Client, location: &Location) -> api::Result<BTreeSet<String>> {
    let name = format!("{}-labels", location.name);
    let policies = Api::<ValidatingAdmissionPolicy>::all(client.clone());
    let bindings = Api::<ValidatingAdmissionPolicyBinding>::all(client.clone());
    let (policy, binding) = tokio::try_join!(
        api::call(policies.get_metadata_opt(&name)),
        api::call(bindings.get_metadata_opt(&name))
    )?;
    let in_force = binding.and(policy);
    let list = in_force
        .as_ref()
        .and_then(|one| one.annotations().get(LOCKED));
    Ok(keys_in(list.map(String::as_str)))
}

/// Reads either annotation.
pub fn keys_in(annotation: Option<&str>) -> BTreeSet<String> {
    let keys = annotation.unwrap_or_default().split_terminator(',');
    keys.map(Into::into).collect()
}
