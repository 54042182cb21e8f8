//! A registry's login server.

use std::{num::NonZeroU16, str::FromStr, sync::Arc};

use derive_more::{Deref, Display};
use serde::Serialize;
use serde_with::DeserializeFromStr;

use super::syntax;

/// A host name in lower case, without scheme or path, and with a port unless that is 443.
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
        let name = bare.strip_suffix(":443").unwrap_or(bare);
        if name.contains('@') {
            Err("holds a user name or password; give the login server alone".into())
        } else if name.contains("://") {
            Err(format!(
                "{text:?} is not an HTTPS address; give the login server alone"
            ))
        } else if let Some((host, _)) = name.split_once('/') {
            Err(format!(
                "{text:?} has a path; write {host}, and list repositories under `repositories`"
            ))
        } else if !is_host_and_port(name) {
            Err(format!(
                "{text:?} is not a host name such as contoso.azurecr.io"
            ))
        } else {
            Ok(Self(name.into()))
        }
    }
}

fn is_host_and_port(text: &str) -> bool {
    let (name, port) = text.split_once(':').unwrap_or((text, "443"));
    syntax::is_dns_name(name)
        && port
            .parse::<NonZeroU16>()
            .is_ok_and(|number| number.to_string() == port)
}
