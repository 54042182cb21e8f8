//! Takes a registry and its identity out of the values.

use serde_json::{Map, Value, json};

use super::{Edit, Values, edit::identity_of, remove};
use crate::config::Host;

/// For the lists of entries: the map that has each, as a JSON pointer.
const PARENTS: [&str; 2] = ["", "/argocd"];

impl Values {
    /// Without each entry that needs the identity's role on that registry, whoever wrote it.
    pub fn without(&self, edit: &Edit) -> Self {
        let names = self.names_for(&edit.identity);
        let is_on_registry = |entry: &Value| {
            let server = entry["server"]
                .as_str()
                .and_then(|text| text.parse::<Host>().ok());
            server.is_some_and(|server| server.token_issuer() == edit.server.token_issuer())
        };
        let needs_role = |entry: &Value| {
            gives_access(entry)
                && is_on_registry(entry)
                && names.contains(&identity_of(entry))
                && edit
                    .namespace
                    .iter()
                    .all(|team| entry["namespaces"] == json!([team]))
        };
        let mut rest = self.clone();
        for pointer in PARENTS {
            if let Some(parent) = rest.0.pointer_mut(pointer)
                && let Some(Value::Array(entries)) = parent.get_mut("registries")
                && entries.iter().any(needs_role)
            {
                entries.retain(|entry| !needs_role(entry));
                if !entries
                    .iter()
                    .any(|entry| gives_access(entry) && is_on_registry(entry))
                {
                    // Nothing is left for them to add to.
                    entries.retain(|entry| {
                        entry["addRepositories"].is_null() || !is_on_registry(entry)
                    });
                }
                if entries.is_empty() {
                    remove(parent, "registries");
                }
            }
        }
        for name in names {
            if !rest.grants().any(|entry| identity_of(entry) == name) {
                remove(&mut rest.0["identities"], name);
            }
        }
        if !rest.grants_anything()
            && edit.cloud.is_some()
            && rest.0.get("cloud") == edit.cloud.as_ref()
        {
            remove(&mut rest.0, "cloud");
        }
        self.tidied(rest.0)
    }

    pub fn grants_anything(&self) -> bool {
        self.grants().next().is_some()
    }

    pub fn uses(&self, identity: &Value) -> bool {
        let names = self.names_for(identity);
        self.grants()
            .any(|entry| names.contains(&identity_of(entry)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.as_object().is_some_and(Map::is_empty)
    }

    /// The identities that sign in as `wanted` does, however they are written.
    fn names_for(&self, wanted: &Value) -> Vec<&str> {
        let telling_keys: &[&str] = match wanted["type"].as_str() {
            _ if wanted.get("clientId").is_some() => &["clientId"],
            Some("servicePrincipal") => &["credentialsRef"],
            _ => &["type", "tenantId"],
        };
        let is_same = |identity: &Value| {
            telling_keys
                .iter()
                .all(|key| identity.get(key) == wanted.get(key))
        };
        let identities = self.0["identities"].as_object().into_iter().flatten();
        identities
            .filter(|(_, identity)| is_same(identity))
            .map(|(name, _)| name.as_str())
            .collect()
    }

    fn grants(&self) -> impl Iterator<Item = &Value> {
        let lists = PARENTS
            .iter()
            .filter_map(|pointer| self.0.pointer(pointer)?["registries"].as_array());
        lists.flatten().filter(|entry| gives_access(entry))
    }
}

fn gives_access(entry: &Value) -> bool {
    entry["deny"] != true && entry["addRepositories"].is_null()
}
