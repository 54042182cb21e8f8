//! A registry's login server.

use std::{num::NonZeroU16, str::FromStr, sync::Arc};

use derive_more::{Deref, Display};
use serde::Serialize;
use serde_with::DeserializeFromStr;

use super::{cloud, syntax};

pub const DOCKER_HUB: &str = "docker.io";
/// Docker Hub's other names. The kubelet rewrites the first, and takes the rest for other hosts.
pub const DOCKER_HUB_ALIASES: [&str; 3] = [
    "index.docker.io",
    "registry-1.docker.io",
    "registry.hub.docker.com",
];

/// A host name in lower case, without scheme or path, and with a port unless that is 443.
/// Docker Hub is `docker.io`, whichever of its names was written.
#[derive(
    Clone,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Deref,
    Display,
    Serialize,
    DeserializeFromStr,
)]
#[deref(forward)]
pub struct Host(Arc<str>);

impl Host {
    /// The name of the registry in Azure. A name has no dash, so any that follows begins a hash.
    pub fn resource_name(&self) -> &str {
        self.split(['-', '.']).next().unwrap_or_default()
    }

    /// The other ways to name it in an image, each of which needs a key of its own in a pull Secret.
    pub fn other_spellings(&self) -> Vec<String> {
        match &**self {
            DOCKER_HUB => DOCKER_HUB_ALIASES[1..]
                .iter()
                .map(|&name| name.into())
                .collect(),
            host if host.contains(':') => Vec::new(),
            host => vec![format!("{host}:443")],
        }
    }

    /// The host that issues tokens for this one. Like `az acr login`, a regional endpoint
    /// (`NAME.REGION.geo.SUFFIX`) gets them from the registry's global name.
    pub fn token_issuer(&self) -> Self {
        match self.splitn(4, '.').collect::<Vec<_>>()[..] {
            [name, _region, "geo", suffix] => Self(format!("{name}.{suffix}").into()),
            _ => self.clone(),
        }
    }
}

impl FromStr for Host {
    type Err = String;

    /// Accepts a server as people paste it: `https://Contoso.azurecr.io/` is `contoso.azurecr.io`.
    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_ascii_lowercase();
        let bare = ["https://", "oci://"]
            .iter()
            .find_map(|scheme| lower.strip_prefix(scheme))
            .unwrap_or(&lower)
            .trim_end_matches('/');
        // The keys of a docker config may end in the version of the registry's API.
        let bare = ["/v1", "/v2"]
            .iter()
            .find_map(|version| bare.strip_suffix(version))
            .unwrap_or(bare);
        let (authority, path) = bare.split_once('/').unwrap_or((bare, ""));
        let name = unaliased(authority.strip_suffix(":443").unwrap_or(authority));
        let why = if bare.contains('@') {
            return Err("holds a user name or password; give the login server alone".into());
        } else if bare.contains("://") {
            "is not an HTTPS address; give the host alone, as your images name it".into()
        } else if name.contains('*') {
            "has a wildcard, which pullkey does not support; give each host an entry".into()
        } else if name.starts_with('[') {
            "is an IPv6 address, which pullkey does not support; give the registry a DNS name"
                .into()
        } else if name == "hub.docker.com" {
            format!("is Docker Hub's web site; write {DOCKER_HUB}")
        } else if !is_host_and_port(name) {
            "is not a host name such as contoso.azurecr.io".into()
        } else if path.is_empty() {
            return Ok(Self(name.into()));
        } else if cloud::KNOWN.iter().any(|cloud| cloud.hosts(name)) {
            format!("has a path; write {name}, and list repositories under `repositories`")
        } else {
            format!("has a path, but a login serves a whole host; write {name}")
        };
        Err(format!("{text:?} {why}"))
    }
}

/// `host`, unless it is another name of Docker Hub.
pub fn unaliased(host: &str) -> &str {
    if DOCKER_HUB_ALIASES.contains(&host) {
        DOCKER_HUB
    } else {
        host
    }
}

fn is_host_and_port(text: &str) -> bool {
    let (name, port) = text.split_once(':').unwrap_or((text, "443"));
    syntax::is_dns_name(name)
        && port
            .parse::<NonZeroU16>()
            .is_ok_and(|number| number.to_string() == port)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_taken_as_people_paste_it() {
        for (text, host) in [
            ("https://index.docker.io/v1/", "docker.io"),
            ("Registry-1.docker.io:443/v2", "docker.io"),
            ("registry.hub.docker.com", "docker.io"),
            ("https://nexus.example:443/v2/", "nexus.example"),
            ("10.0.0.1:5000", "10.0.0.1:5000"),
        ] {
            assert_eq!(&*text.parse::<Host>().unwrap(), host);
        }
    }

    #[test]
    fn a_refusal_has_advice_that_can_be_followed() {
        for (text, advice) in [
            (
                "a.azurecr.io/shop",
                "write a.azurecr.io, and list repositories",
            ),
            ("ghcr.io/contoso", "a whole host; write ghcr.io"),
            ("index.docker.io/contoso", "write docker.io"),
            ("https://hub.docker.com/r/contoso", "write docker.io"),
            ("*.jfrog.example/x", "each host an entry"),
            ("[fc00::3]:5000", "a DNS name"),
            ("http://nexus.example", "as your images name it"),
        ] {
            let error = text.parse::<Host>().unwrap_err();
            assert!(error.contains(advice), "{error}");
        }
    }
}
