//! Merges a registry and its identity into the values, and leaves the rest as it is.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::{Values, remove};
use crate::config::{DEFAULT_IDENTITY, Host, Recipients};

#[derive(Clone, Debug, Serialize)]
pub struct Edit {
    pub server: Host,
    pub identity: Value,
    /// The one namespace that the entry is for. With none, it is for all, unless the registry has
    /// entries already: those say who gets what, and one for all would widen that.
    pub namespace: Option<String>,
    /// With none, an existing entry keeps its own.
    pub repositories: Vec<String>,
    /// Used unless the values describe a cloud already.
    pub cloud: Option<Value>,
}

impl Edit {
    fn shares_server_with(&self, entry: &Value) -> bool {
        let server = entry["server"].as_str().unwrap_or_default();
        server
            .parse()
            .is_ok_and(|server: Host| server == self.server)
    }

    fn is_granted_by(&self, entry: &Value) -> bool {
        self.shares_server_with(entry)
            && entry["deny"] != true
            && entry["addRepositories"].is_null()
    }

    fn is_for(&self, entry: &Value) -> bool {
        self.is_granted_by(entry)
            && match &self.namespace {
                Some(team) => entry["namespaces"] == json!([team]),
                None => matches!(Recipients::in_values(entry), Some(Recipients::All)),
            }
    }
}

impl Values {
    pub fn audience_of(&self, identity: &Value) -> Option<&str> {
        self.0["identities"][self.name_of(identity)?]["audience"].as_str()
    }

    /// The identity that the edited entry uses now, if the edit gives it another.
    pub fn displaced_by(&self, edit: &Edit) -> Option<&str> {
        let mut entries = self.0["registries"].as_array()?.iter();
        let old = identity_of(entries.find(|entry| edit.is_for(entry))?);
        let is_kept = self.name_of(&edit.identity).is_some_and(|name| name == old);
        (!is_kept && self.0["identities"].get(old).is_some()).then_some(old)
    }

    /// The index of a `deny` that the edit is at odds with. One for everybody is meant to have teams above it.
    pub fn denial_of(&self, edit: &Edit) -> Option<usize> {
        let is_at_odds = |entry: &Value| match (&edit.namespace, Recipients::in_values(entry)) {
            (Some(team), Some(named @ Recipients::Named(_))) => {
                named.include(team, &BTreeMap::new())
            }
            (None, Some(Recipients::All)) | (Some(_), Some(Recipients::Selected(_))) => true,
            _ => false,
        };
        let mut entries = self.0["registries"].as_array()?.iter();
        entries.position(|entry| {
            entry["deny"] == true && edit.shares_server_with(entry) && is_at_odds(entry)
        })
    }

    /// The entry that `edit` sets, as it is afterwards. `None` if it leaves every entry as it is.
    pub fn entry_after(&self, edit: &Edit) -> Option<Value> {
        let after = self.with(edit);
        let mut entries = after.0["registries"].as_array()?.clone();
        let place = place_entry(&mut entries, edit, after.name_of(&edit.identity)?)?;
        Some(entries.swap_remove(place))
    }

    /// Whether some entry grants the edit's registry with its identity.
    pub fn grants_with(&self, edit: &Edit) -> bool {
        let mut entries = self.0["registries"].as_array().into_iter().flatten();
        let name = self.name_of(&edit.identity);
        name.is_some_and(|name| {
            entries.any(|entry| edit.is_granted_by(entry) && identity_of(entry) == name)
        })
    }

    pub fn with(&self, edit: &Edit) -> Self {
        let mut tree = self.0.clone();
        let name = self.name_of(&edit.identity).cloned().unwrap_or_else(|| {
            let name = self.free_name(edit);
            tree["identities"][&name] = edit.identity.clone();
            name
        });

        let mut entries = tree["registries"].as_array().cloned().unwrap_or_default();
        if let Some(place) = place_entry(&mut entries, edit, &name) {
            let entry = &mut entries[place];
            if identity_of(entry) != name {
                entry["identity"] = name.into();
            }
            if !edit.repositories.is_empty() {
                entry["repositories"] = json!(edit.repositories);
                remove(entry, "allowPush");
            }
        }
        tree["registries"] = entries.into();

        if let Some(cloud) = &edit.cloud
            && self.text("/cloud/registrySuffix").is_none()
        {
            tree["cloud"] = cloud.clone();
        }
        Self(tree)
    }

    /// An identity that says all that `wanted` does. It may say more, such as an `audience`.
    fn name_of(&self, wanted: &Value) -> Option<&String> {
        let wanted = wanted.as_object()?;
        let mut identities = self.0["identities"].as_object()?.iter();
        let found = identities.find(|(_, identity)| {
            wanted
                .iter()
                .all(|(key, value)| identity.get(key) == Some(value))
        });
        found.map(|(name, _)| name)
    }

    /// Other entries may depend on an identity, so none is ever replaced.
    fn free_name(&self, edit: &Edit) -> String {
        let is_free = |name: &str| self.0["identities"].get(name).is_none();
        let stem = match edit.namespace {
            Some(_) => "teams",
            None if is_free(DEFAULT_IDENTITY) => DEFAULT_IDENTITY,
            None => edit.server.resource_name(),
        };
        let (mut name, mut number) = (stem.to_owned(), 1);
        while !is_free(&name) {
            number += 1;
            name = format!("{stem}-{number}");
        }
        name
    }
}

/// Finds or adds the edit's entry, and returns its index. The first that matches a namespace decides,
/// so a team's goes above any other that could match.
fn place_entry(entries: &mut Vec<Value>, edit: &Edit, identity: &str) -> Option<usize> {
    let is_wanted = |entry: &Value| edit.is_for(entry);
    if edit.namespace.is_none()
        && !entries.iter().any(is_wanted)
        && entries.iter().any(|entry| edit.shares_server_with(entry))
    {
        // The entry for all has been narrowed by hand. It is known by its identity, unless it was split.
        let own = |&index: &usize| {
            edit.is_granted_by(&entries[index]) && identity_of(&entries[index]) == identity
        };
        let mut own = (0..entries.len()).filter(own);
        return own.next().filter(|_| own.next().is_none());
    }
    let comes_first = |entry: &Value| match (&edit.namespace, Recipients::in_values(entry)) {
        (None, _) => is_wanted(entry),
        (Some(team), Some(Recipients::Named(globs)))
            if !globs.iter().any(|glob| glob.matches(team)) =>
        {
            false
        }
        (Some(_), _) => edit.shares_server_with(entry),
    };
    let place = entries
        .iter()
        .position(comes_first)
        .unwrap_or(entries.len());
    let entry = match (entries.iter().position(is_wanted), &edit.namespace) {
        (Some(index), _) => entries.remove(index),
        (None, Some(team)) => json!({ "server": edit.server, "namespaces": [team] }),
        (None, None) => json!({ "server": edit.server }),
    };
    entries.insert(place, entry);
    Some(place)
}

pub(super) fn identity_of(entry: &Value) -> &str {
    entry["identity"].as_str().unwrap_or(DEFAULT_IDENTITY)
}
