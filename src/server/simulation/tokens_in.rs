//! What a stored Secret really gives, taken from its tokens alone and with none of pullkey's code.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde_json::Value;

use super::azure::claims;

/// The one registry that the simulation's namespaces pull from.
pub const HOST: &str = "a.azurecr.io";

/// The passwords of a docker config, by key.
#[derive(Debug, Default, PartialEq)]
pub struct TokensIn(pub BTreeMap<String, String>);

impl TokensIn {
    pub fn of(secret: Option<&Value>) -> Self {
        let encoded = secret.and_then(|secret| secret["data"][".dockerconfigjson"].as_str());
        let text = BASE64_STANDARD.decode(encoded.unwrap_or_default()).unwrap();
        let config: Value = serde_json::from_slice(&text).unwrap_or_default();
        let auths = config["auths"].as_object().into_iter().flatten();
        Self(
            auths
                .map(|(key, login)| (key.clone(), login["password"].as_str().unwrap().into()))
                .collect(),
        )
    }

    /// The claims of the token under the host's own key.
    pub fn own_claims(&self) -> Option<Value> {
        self.0.get(HOST).map(|token| claims(token))
    }

    /// Every repository that some token names, or `None` if one is for the whole registry.
    pub fn names(&self) -> Option<Vec<String>> {
        let tokens = self.0.iter().filter(|(key, _)| key.starts_with(HOST));
        let names: Option<Vec<_>> = tokens.map(|(_, token)| names_in(&claims(token))).collect();
        let mut names = names?.concat();
        names.sort();
        names.dedup();
        Some(names)
    }

    /// With the token under the longest key that matches, which is the only one that Flux tries.
    pub fn can_pull(&self, repository: &str, now: Timestamp) -> bool {
        let image = format!("{HOST}/{repository}");
        let found = self.0.iter().rfind(|(key, _)| image.starts_with(*key));
        found.map(|(_, token)| claims(token)).is_some_and(|claims| {
            claims["exp"].as_i64() > Some(now.as_second())
                && names_in(&claims).is_none_or(|names| names.iter().any(|name| name == repository))
        })
    }
}

fn names_in(claims: &Value) -> Option<Vec<String>> {
    let access = claims["access"].as_array()?.iter();
    Some(
        access
            .map(|grant| grant["name"].as_str().unwrap().into())
            .collect(),
    )
}
