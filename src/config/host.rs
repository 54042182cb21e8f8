//! A registry's login server.

use std::{fmt, ops::Deref, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

use super::syntax;

/// A host name in lower case, without scheme, port or path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Host(Arc<str>);

impl Host {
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
        } else if name.contains(':') {
            Err(format!(
                "{text:?} has a port, but ACR serves only on 443; remove it"
            ))
        } else if !syntax::is_dns_name(name) {
            Err(format!(
                "{text:?} is not a host name such as contoso.azurecr.io"
            ))
        } else {
            Ok(Self(name.into()))
        }
    }
}

impl TryFrom<String> for Host {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl Deref for Host {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}
