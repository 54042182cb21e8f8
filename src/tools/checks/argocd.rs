//! Judges the Secrets that an installation keeps for Argo CD.

use std::slice;

use jiff::Timestamp;

use super::{readers, secret::Expected};
use crate::{
    config::{ArgoCd, Settings},
    rules::{
        access::{image::Image, scope},
        secret::credential::Credential,
    },
    tools::{
        cluster::{argocd::ArgoCdSecret, events::Warnings},
        finding::{Finding, Link, Status, unreadable},
    },
};

const ONE_TOKEN: &str =
    "Argo CD takes one token for a registry, which has room for about 40 names.";
const HOW_TO_FIT: &str =
    "In argocd.registries, list those that Argo CD needs by name: they go first.";

pub fn expected<'a>(
    settings: &Settings,
    argocd: &'a ArgoCd,
    secret: &'a ArgoCdSecret,
) -> Expected<'a> {
    Expected {
        namespace: &argocd.namespace,
        name: &secret.name,
        grants: Some(slice::from_ref(&secret.grant)),
        bound: false,
        adopts: Some(settings.adopt_existing),
        renew_every: settings.renew_every,
        now: Timestamp::now(),
    }
}

/// All but what [`left_out`] finds.
pub fn health(expected: &Expected, secret: &ArgoCdSecret, warnings: &Warnings) -> Vec<Finding> {
    let mut findings = match &secret.observed {
        Ok(observed) => expected.judge(observed.as_ref(), warnings),
        Err(error) => vec![unreadable(Link::ArgoCd, error)],
    };
    for finding in &mut findings {
        finding.link = Link::ArgoCd;
    }
    findings
}

/// Says which of the granted repositories the token has no room for, or whether `image` is one.
pub fn left_out(secret: &ArgoCdSecret, image: Option<&Image>) -> Option<Finding> {
    let (held, grant) = (secret.credential.as_ref()?, &secret.grant);
    let beyond = readers::beyond_first_token(held);
    let names = match image {
        _ if beyond.is_empty() => return None,
        None => readers::list(&beyond),
        Some(Image {
            host, repository, ..
        }) => {
            let is_granted = *grant.server == **host && scope::matches(&grant.rights, repository);
            let has_room =
                held.names.iter().any(|name| name == repository) && !beyond.contains(repository);
            (is_granted && !has_room).then(|| (*repository).into())?
        }
    };
    let message = format!(
        "Argo CD cannot pull {names} from {}. {ONE_TOKEN} {HOW_TO_FIT}",
        grant.server
    );
    Some(Status::Warning.on(Link::ArgoCd, message))
}

/// What [`left_out`] finds, once for each registry: its Secrets have the same token.
pub fn all_left_out(secrets: &[ArgoCdSecret], image: Option<&Image>) -> Vec<Finding> {
    let by_registry = secrets.chunk_by(|a, b| a.grant == b.grant);
    by_registry
        .filter_map(|alike| alike.iter().find_map(|secret| left_out(secret, image)))
        .collect()
}

/// The image and Argo CD's credential for it, or why it has none. Only a configured host gets one.
pub fn to_try<'a>(
    secrets: &'a [ArgoCdSecret],
    text: &'a str,
) -> Result<(Image<'a>, &'a Credential), String> {
    let image = Image::parse(text).ok_or_else(|| format!("{text} is not a valid reference."))?;
    let is_granted = |secret: &&ArgoCdSecret| {
        *secret.grant.server == *image.host
            && scope::matches(&secret.grant.rights, image.repository)
    };
    let secret = secrets.iter().find(is_granted);
    let secret = secret
        .ok_or_else(|| format!("{text} is not granted to Argo CD. Add it to argocd.registries."))?;
    if let Some(finding) = left_out(secret, Some(&image)) {
        return Err(finding.message);
    }
    let held = secret
        .credential
        .as_ref()
        .filter(|held| held.server == secret.grant.server);
    Ok((
        image,
        held.ok_or_else(|| format!("Secret {} has no token to try.", secret.name))?,
    ))
}

/// A warning while Argo CD has a Secret for a bare host.
pub fn bare_host(argocd: &ArgoCd) -> Option<Finding> {
    let server = &argocd
        .registries
        .first()
        .filter(|_| argocd.bare_host)?
        .server;
    let message = format!(
        "Some versions of Argo CD send the token to any chart dependency whose host starts with {server}. \
         Set argocd.bareHost to false, unless an Application's repoURL is that host with no path."
    );
    Some(Status::Warning.on(Link::ArgoCd, message))
}
