//! Azure's clouds, told apart by the suffix of a registry's login server.

use std::borrow::Cow;

use url::Url;

/// Every registry accepts this audience, including those that refuse ARM's.
const REGISTRY_AUDIENCE: &str = "https://containerregistry.azure.net";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cloud {
    /// With its leading dot.
    pub registry_suffix: Cow<'static, str>,
    /// Entra's address, without a trailing slash.
    pub authority: Cow<'static, str>,
    pub registry_audience: Cow<'static, str>,
}

pub static KNOWN: [Cloud; 3] = [
    Cloud::known(".azurecr.io", "https://login.microsoftonline.com"),
    Cloud::known(".azurecr.us", "https://login.microsoftonline.us"),
    Cloud::known(".azurecr.cn", "https://login.chinacloudapi.cn"),
];

impl Cloud {
    const fn known(registry_suffix: &'static str, authority: &'static str) -> Self {
        Self {
            registry_suffix: Cow::Borrowed(registry_suffix),
            authority: Cow::Borrowed(authority),
            registry_audience: Cow::Borrowed(REGISTRY_AUDIENCE),
        }
    }

    pub fn custom(suffix: &str, authority: String, audience: Option<String>) -> Self {
        Self {
            registry_suffix: format!(".{suffix}").into(),
            authority: authority.into(),
            registry_audience: audience.map_or(REGISTRY_AUDIENCE.into(), Cow::Owned),
        }
    }

    /// Whether `host`, in any case, is a registry in this cloud.
    pub fn hosts(&self, host: &str) -> bool {
        let start = host.len().saturating_sub(self.registry_suffix.len());
        host.get(start..)
            .is_some_and(|suffix| start > 0 && suffix.eq_ignore_ascii_case(&self.registry_suffix))
    }

    /// The scope to ask Entra for.
    pub fn registry_scope(&self) -> String {
        let audience = self.registry_audience.trim_end_matches("/.default");
        format!("{}/.default", audience.trim_end_matches('/'))
    }
}

/// An authority's origin, from a URL or a bare host name.
pub fn authority(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let url = if text.contains("://") {
        Url::parse(text)
    } else {
        Url::parse(&format!("https://{text}"))
    };
    match url {
        Ok(url) if url.scheme() == "https" && url.path() == "/" && url.username().is_empty() => {
            Ok(url.origin().ascii_serialization())
        }
        _ => {
            Err("must be an HTTPS address with no path, such as https://login.microsoftonline.com")
        }
    }
}
