//! Calls about Secrets. Each change carries the version that it was decided on, so that no
//! writer can overwrite a newer Secret, or somebody else's.

use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};

use super::{api, store::Version};
use crate::{
    config::MANAGED_BY,
    rules::{
        MANAGER,
        secret::{DOCKER_CONFIG_TYPE, adoption, auths, record::EXPIRES_AT},
    },
};

/// An apply with this resource version creates an absent object, and conflicts with any that exists.
pub const ABSENT: Version = 1;

/// Selects what pullkey has written, whatever its name. pullkey's own account may not list so.
pub fn ours() -> ListParams {
    ListParams::default().labels(&format!("{MANAGED_BY}={MANAGER}"))
}

/// Those of [`ours`] that are pull Secrets.
pub async fn pull_secrets(secrets: &Api<Secret>) -> api::Result<Vec<Secret>> {
    api::list(
        secrets,
        ours().fields(&format!("type={DOCKER_CONFIG_TYPE}")),
        Some,
    )
    .await
}

/// The one that is being renewed, where a former name has left another behind.
pub async fn longest_lasting(secrets: &Api<Secret>) -> api::Result<Option<Secret>> {
    let ours = pull_secrets(secrets).await?.into_iter();
    Ok(ours.max_by_key(|secret| secret.annotations().get(EXPIRES_AT).cloned()))
}

pub async fn apply(
    secrets: &Api<Secret>,
    mut secret: Secret,
    version: Version,
) -> api::Result<Secret> {
    secret.metadata.resource_version = Some(version.to_string());
    // A typed Secret has no unknown field, and looking for one parses the body a second time.
    let params = PatchParams::apply(MANAGER).force().validation_ignore();
    api::call(secrets.patch(&secret.name_any(), &params, &Patch::Apply(&secret))).await
}

/// Frees a foreign Secret, which `accounts` list, from its previous owner.
pub async fn release(
    secrets: &Api<Secret>,
    live: &Secret,
    accounts: &[Box<str>],
) -> api::Result<Secret> {
    // Under our own field manager, this could make the Secret look like ours too early.
    let params = PatchParams {
        field_manager: Some(format!("{MANAGER}-adopt")),
        ..PatchParams::default()
    };
    let held = auths(live).unwrap_or_default().secrets();
    let patch = Patch::Merge(adoption::release_patch(&live.metadata, &held, accounts));
    api::call(secrets.patch(&live.name_any(), &params, &patch)).await
}

/// Returns the Secret if a finalizer keeps it.
pub async fn delete(
    secrets: &Api<Secret>,
    name: &str,
    version: Version,
) -> api::Result<Option<Secret>> {
    let remains = api::call(secrets.delete_opt(name, &api::delete_at(version))).await?;
    let is_held = |secret: &Secret| !secret.finalizers().is_empty();
    Ok(remains.and_then(|reply| reply.left().filter(is_held)))
}
