//! Carries out a planned write, and tells the cache what came of it.

use std::sync::Arc;

use super::view::View;
use crate::{
    k8s::{
        api,
        secrets::{self, ABSENT},
        store::{Version, version_of},
    },
    rules::{credential::Credential, plan::Source, secret::Observed},
    server::cache::Target,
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
        let live = target.secrets.read(&target.namespace).await?;
        let live = live.filter(|live| version_of(live) == version);
        let live = live.ok_or_else(api::Error::conflict)?;
        let held = target.secrets.template.credentials(&live).into_iter();
        credentials.extend(held.filter(|held| kept.contains(&held.entry.server)));
    }
    Ok(credentials)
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
            let released = secrets::release(&api, name, view.version).await?;
            secrets.learn(namespace, Some(&released), view.version);
            version_of(&released)
        }
        Some(Observed::Ours(contents)) if contents.must_recreate => {
            delete(target, view.version).await?;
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

pub async fn delete(target: &Target, version: Version) -> api::Result<()> {
    let (secrets, namespace) = (&target.secrets, &target.namespace);
    let remains = secrets::delete(&secrets.api(namespace), &secrets.template.name, version).await?;
    secrets.learn(namespace, remains.as_ref(), version);
    Ok(())
}
