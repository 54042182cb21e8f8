//! Finds a registry by what a person knows of it, in every subscription that they can see.

use std::str::FromStr;

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};

use super::{Arm, REGISTRIES, Registry, ResourceId, Subscription};
use crate::{
    config::Host,
    rules::problem::{Kind, Problem},
};

const CONCURRENCY: usize = 8;

#[derive(Clone, Debug)]
pub enum RegistryName {
    Name(String),
    Server(Host),
    Id(ResourceId),
}

impl FromStr for RegistryName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.starts_with('/') {
            let id: ResourceId = text.parse()?;
            (id.kind == REGISTRIES)
                .then_some(Self::Id(id))
                .ok_or("is not the id of a registry".into())
        } else if text.contains('.') {
            text.parse().map(Self::Server)
        } else if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric()) {
            Ok(Self::Name(text.into()))
        } else {
            Err("a registry's name has only letters and digits; give a login server whole, with its suffix".into())
        }
    }
}

impl Arm {
    pub async fn find_registry(
        &self,
        subscriptions: &[Subscription],
        wanted: &RegistryName,
    ) -> Result<Registry> {
        let (name, server) = match wanted {
            RegistryName::Id(id) => return Ok(self.registry(id).await?),
            RegistryName::Name(name) => (name.as_str(), None),
            RegistryName::Server(host) => (host.resource_name(), Some(host.token_issuer())),
        };
        let mut registries = Vec::new();
        let (ids, unread) = in_each(subscriptions, |id| self.resources(id, REGISTRIES)).await?;
        for id in ids {
            if id.name.eq_ignore_ascii_case(name) {
                registries.push(self.registry(&id).await?);
            }
        }
        registries.retain(|registry| {
            server
                .as_ref()
                .is_none_or(|host| *host == registry.login_server)
        });
        let registry = at_most_one(
            registries,
            |registry| registry.id.to_string(),
            "pass its login server or resource id",
        )?;
        Ok(registry.ok_or_else(|| {
            Kind::Refused.because(format!(
                "Found no registry {} in {} subscription(s). Check the name and that you have the \
             Reader role on it, or pass --tenant.{unread}",
                server.as_deref().unwrap_or(name),
                subscriptions.len()
            ))
        })?)
    }
}

/// The one with that id or name, or else all of them.
pub fn chosen(all: &[Subscription], wanted: Option<&str>) -> Result<Vec<Subscription>> {
    let mut chosen = all.to_vec();
    if let Some(wanted) = wanted {
        chosen.retain(|one| one.id.eq_ignore_ascii_case(wanted) || one.display_name == wanted);
    }
    ensure!(
        !chosen.is_empty(),
        "`az login` sees no subscription{} in this tenant; check `az account list`, or pass --tenant",
        wanted
            .map(|wanted| format!(" {wanted:?}"))
            .unwrap_or_default()
    );
    Ok(chosen)
}

/// Also says which subscriptions could not be read, if any. Fails only if none could.
pub async fn in_each<'s, T, F>(
    subscriptions: &'s [Subscription],
    list: impl Fn(&'s str) -> F,
) -> Result<(Vec<T>, String), Problem>
where
    F: Future<Output = Result<Vec<T>, Problem>>,
{
    let lists = stream::iter(subscriptions).map(|subscription| list(&subscription.id));
    let (mut found, mut problems) = (Vec::new(), Vec::new());
    for list in lists.buffered(CONCURRENCY).collect::<Vec<_>>().await {
        match list {
            Ok(items) => found.extend(items),
            Err(problem) => problems.push(problem),
        }
    }
    match (problems.len(), problems.into_iter().next()) {
        (_, None) => Ok((found, String::new())),
        (count, Some(first)) if count == subscriptions.len() => Err(first),
        (count, Some(first)) => Ok((found, format!(" {count} could not be read. {first}"))),
    }
}

pub fn at_most_one<T>(
    mut found: Vec<T>,
    id: impl Fn(&T) -> String,
    advice: &str,
) -> Result<Option<T>> {
    let ids: Vec<_> = found.iter().map(id).collect();
    ensure!(
        ids.len() <= 1,
        "several resources could be the one; {advice}:\n  {}",
        ids.join("\n  ")
    );
    Ok(found.pop())
}
