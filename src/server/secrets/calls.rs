//! Carries out a planned write, and tells the cache what came of it.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::view::View;
use crate::{
    k8s::{
        accounts, api, secrets,
        secrets::ABSENT,
        store::{Version, version_of},
    },
    rules::{
        secret,
        secret::{
            Contents, Observed, access,
            credential::{Credential, Entry},
            plan::Source,
        },
    },
    server::cache::{SecretId, Target},
};

/// Tokens are not kept in memory, so an entry that stays is read back from the Secret.
pub async fn gather(
    target: &Target,
    version: Version,
    sources: Vec<Source>,
) -> api::Result<Vec<Credential>> {
    let (mut credentials, mut kept) = (Vec::new(), Vec::new());
    for source in sources {
        match source {
            Source::Offered(credential) => credentials.push(Arc::unwrap_or_clone(credential)),
            Source::Kept(server) => kept.push(server),
        }
    }
    if !kept.is_empty() {
        let live = read_at(target, version).await?;
        let held = target.secrets.template.credentials(&live).into_iter();
        credentials.extend(held.filter(|held| kept.contains(&held.entry.server)));
    }
    Ok(credentials)
}

async fn read_at(target: &Target, version: Version) -> api::Result<Secret> {
    let live = target.secrets.read(&target.namespace).await?;
    live.filter(|live| version_of(live) == version)
        .ok_or_else(api::Error::conflict)
}

/// How the namespace's access changes if its Secret comes to hold `credentials`. Memory tells
/// whether it may, and only then are the old rights read.
pub async fn access_change(
    target: &Target,
    credentials: &[Credential],
) -> api::Result<Option<String>> {
    let observed = target.secrets.store.get(&target.namespace);
    let contents = observed.as_ref().and_then(Observed::ours);
    let entries = contents.map_or(&[][..], |contents| &contents.entries);
    let stays = |entry: &Entry| {
        credentials
            .iter()
            .any(|held| held.entry.grant.digest == entry.grant.digest)
    };
    let is_same = entries.len() == credentials.len() && entries.iter().all(stays);
    if is_same || matches!(target.subject, SecretId::ArgoCd(_)) {
        return Ok(None);
    }
    let live = match contents {
        Some(_) => target.secrets.read(&target.namespace).await?,
        None => None,
    };
    let old = live
        .as_ref()
        .map(|live| target.secrets.template.credentials(live));
    let before = secret::held(&old.unwrap_or_default(), live.as_ref());
    Ok(access::changes(&before, &secret::held(credentials, None)))
}

/// Clears away whatever would stand in the way of an apply, and then applies.
pub async fn replace(
    target: &Target,
    view: &View<'_>,
    credentials: &[Credential],
) -> api::Result<()> {
    let (secrets, namespace) = (&target.secrets, &target.namespace);
    let version = match &view.observed {
        Some(Observed::Foreign(_)) => {
            let (api, name) = (secrets.api(namespace), &secrets.template.name);
            let listing = accounts::listing(&api.clone().into_client(), namespace, name).await?;
            let released =
                secrets::release(&api, &read_at(target, view.version).await?, &listing).await?;
            secrets.learn(namespace, Some(&released), view.version);
            version_of(&released)
        }
        Some(Observed::Ours(Contents {
            unpatchable: Some(unpatchable),
            ..
        })) => {
            if let Some(held) = delete(target, view.version).await? {
                let finalizers = held.finalizers().join(", ");
                return Err(api::Error::held_back(&format!(
                    "it is {unpatchable}, so it has to be replaced, but a finalizer keeps it. Remove {finalizers}"
                )));
            }
            ABSENT
        }
        _ => view.version,
    };
    apply(target, version, credentials).await
}

pub async fn apply(
    target: &Target,
    version: Version,
    credentials: &[Credential],
) -> api::Result<()> {
    let (secrets, namespace) = (&target.secrets, &target.namespace);
    let wanted = secrets.template.render(credentials);
    let written = secrets::apply(&secrets.api(namespace), wanted, version).await?;
    secrets.learn(namespace, Some(&written), version);
    Ok(())
}

/// Returns the Secret if a finalizer keeps it.
pub async fn delete(target: &Target, version: Version) -> api::Result<Option<Secret>> {
    let (secrets, namespace) = (&target.secrets, &target.namespace);
    let remains = secrets::delete(&secrets.api(namespace), &secrets.template.name, version).await?;
    secrets.learn(namespace, remains.as_ref(), version);
    Ok(remains)
}
