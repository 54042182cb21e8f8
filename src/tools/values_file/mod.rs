//! The chart's values: what they say, how `setup` and `install` change them, and their file.

mod edit;
mod file;
mod image;
#[cfg(test)]
mod tests;
mod undo;
mod yaml;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

pub use self::{
    edit::Edit,
    file::ValuesFile,
    image::{ARCHITECTURE, Bootstrap, ImageName, ImageSettings},
};
use crate::{config, rules::access::grants::missing_labels};

/// A map in which the keys that pullkey changes have the right types.
#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub struct Values(Value);

/// A key of a Secret in the release's namespace, which the values name.
#[derive(Debug, PartialEq, Eq)]
pub struct SecretReference<'a> {
    /// Where the values name it, such as `identities.vendor.passwordRef`.
    pub path: String,
    pub name: &'a str,
    pub key: &'a str,
}

impl Default for Values {
    fn default() -> Self {
        Self(json!({}))
    }
}

impl Values {
    /// The error completes a sentence whose subject is the text.
    pub fn parse(text: &str) -> Result<Self, String> {
        Self::new(
            config::values::tree(text).map_err(|error| format!("is not valid YAML: {error}"))?,
        )
    }

    fn new(tree: Value) -> Result<Self, String> {
        let tree = if tree.is_null() { json!({}) } else { tree };
        if !tree.is_object() {
            return Err("is not a map of Helm values".into());
        }
        let mut maps = ["identities", "image", "nodeSelector"].into_iter();
        if let Some(key) = maps.find(|key| !(tree[key].is_object() || tree[key].is_null())) {
            return Err(format!("has `{key}`, but not as a map"));
        }
        match &tree["registries"] {
            Value::Null => Ok(Self(tree)),
            Value::Array(entries) if entries.iter().all(|entry| entry["server"].is_string()) => {
                Ok(Self(tree))
            }
            _ => Err("has `registries`, but not as a list of entries with a `server`".into()),
        }
    }

    /// The text at a JSON pointer, unless it is empty.
    pub fn text(&self, pointer: &str) -> Option<&str> {
        self.0
            .pointer(pointer)?
            .as_str()
            .filter(|text| !text.is_empty())
    }

    /// The name that the chart gives its objects, including pullkey's account.
    pub fn installation(&self, release: &str) -> String {
        let name = match self.text("/fullnameOverride") {
            Some(name) => name.into(),
            None if release.contains("pullkey") => release.into(),
            None => format!("{release}-pullkey"),
        };
        let name: String = name.chars().take(63).collect();
        name.strip_suffix('-').unwrap_or(&name).into()
    }

    /// The labels that opt a namespace in, as `KEY=VALUE`.
    pub fn opt_in_labels(&self) -> Vec<String> {
        let selector = config::opt_in_selector(&self.0);
        let labels = selector.and_then(|selector| missing_labels(&selector, &BTreeMap::new()));
        labels.unwrap_or_default()
    }

    pub fn secret_references(&self) -> Vec<SecretReference<'_>> {
        let mut all = Vec::new();
        for (identity, keys) in self.0["identities"].as_object().into_iter().flatten() {
            for (field, value) in keys.as_object().into_iter().flatten() {
                let found = value["name"].as_str().zip(value["key"].as_str());
                let path = format!("identities.{identity}.{field}");
                all.extend(found.map(|(name, key)| SecretReference { path, name, key }));
            }
        }
        if let (Some("secret"), Some(name)) =
            (self.text("/tls/source"), self.text("/tls/secretName"))
        {
            let path = || "tls.secretName".into();
            all.extend(["tls.crt", "tls.key"].map(|key| SecretReference {
                path: path(),
                name,
                key,
            }));
        }
        all
    }

    /// The top-level keys whose values differ in `other`.
    pub fn differing_keys(&self, other: &Self) -> Vec<String> {
        let maps = [&self.0, &other.0].into_iter().filter_map(Value::as_object);
        let keys: BTreeSet<_> = maps.flat_map(Map::keys).collect();
        keys.into_iter()
            .filter(|&key| self.0[key] != other.0[key])
            .cloned()
            .collect()
    }

    /// `changed`, less the top-level maps and lists that the change has left empty.
    fn tidied(&self, mut changed: Value) -> Self {
        let is_empty = |value: &Value| {
            value.as_array().is_some_and(Vec::is_empty)
                || value.as_object().is_some_and(Map::is_empty)
        };
        if let Some(tree) = changed.as_object_mut() {
            tree.retain(|key, value| self.0.get(key) == Some(value) || !is_empty(value));
        }
        Self(changed)
    }
}

fn remove(map: &mut Value, key: &str) {
    if let Some(map) = map.as_object_mut() {
        map.remove(key);
    }
}
