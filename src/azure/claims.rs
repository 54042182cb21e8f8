//! What a JWT says about itself.
//!
//! The signature is not checked: these tokens come straight from their issuer over TLS. ACR's
//! claims are no versioned API, so keys match in any case and any of them may be missing.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

#[derive(Debug, Default)]
pub struct Claims(Value);

impl Claims {
    /// Empty if the token is not a JWT.
    pub fn of(token: &SecretString) -> Self {
        let decode = |payload: &str| {
            let json = BASE64_URL_SAFE_NO_PAD
                .decode(payload.trim_end_matches('='))
                .ok()?;
            serde_json::from_slice(&json).ok().map(Self)
        };
        token
            .expose_secret()
            .split('.')
            .nth(1)
            .and_then(decode)
            .unwrap_or_default()
    }

    /// A claim that is a string, or the first of a list of them.
    pub fn text(&self, key: &str) -> Option<&str> {
        let value = field(&self.0, key)?;
        value.get(0).unwrap_or(value).as_str()
    }

    pub fn expires_at(&self) -> Option<Timestamp> {
        Timestamp::from_second(field(&self.0, "exp")?.as_i64()?).ok()
    }

    /// Whether this came from a registry whose rights are decided for each repository.
    pub fn is_abac(&self) -> bool {
        field(&self.0, "aad_identity").is_some()
    }

    /// What a legacy registry's refresh token may do, anywhere in the registry.
    pub fn permissions(&self) -> Option<Vec<&str>> {
        let permissions = field(&self.0, "permissions")?;
        let denied: Vec<_> = strings(permissions, "notActions").collect();
        Some(
            strings(permissions, "actions")
                .filter(|action| !denied.contains(action))
                .collect(),
        )
    }

    /// The repositories that an access token names, sorted.
    pub fn repositories(&self) -> Option<Vec<&str>> {
        let grants = field(&self.0, "access")?.as_array()?.iter();
        let names: Option<Vec<_>> = grants.map(|grant| field(grant, "name")?.as_str()).collect();
        let mut names = names?;
        names.sort_unstable();
        Some(names)
    }

    /// What an access token may do in one repository.
    pub fn actions_on(&self, repository: &str) -> Option<Vec<&str>> {
        let grants = field(&self.0, "access")?.as_array()?.iter();
        let grants =
            grants.filter(|grant| field(grant, "name").is_some_and(|name| name == repository));
        Some(grants.flat_map(|grant| strings(grant, "actions")).collect())
    }
}

fn field<'a>(object: &'a Value, key: &str) -> Option<&'a Value> {
    let mut fields = object.as_object()?.iter();
    fields.find_map(|(name, value)| {
        (name.eq_ignore_ascii_case(key) && !value.is_null()).then_some(value)
    })
}

fn strings<'a>(object: &'a Value, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let items = field(object, key).and_then(Value::as_array);
    items.into_iter().flatten().filter_map(Value::as_str)
}

#[cfg(test)]
impl From<Value> for Claims {
    fn from(claims: Value) -> Self {
        Self::of(
            &format!(
                "e30.{}.c2ln",
                BASE64_URL_SAFE_NO_PAD.encode(claims.to_string())
            )
            .into(),
        )
    }
}
