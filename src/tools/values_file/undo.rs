//! Takes out of Helm values what an edit put in.

use serde_json::Value;

use super::{ARCHITECTURE, Edit, Values, identity_of, remove};

impl Values {
    pub fn without(&self, edit: &Edit) -> Self {
        let mut rest = self.clone();
        if let Some(name) = self.name_of(&edit.identity) {
            if let Some(entries) = rest.0.get_mut("registries").and_then(Value::as_array_mut) {
                entries.retain(|entry| !(edit.is_for(entry) && identity_of(entry) == name));
            }
            if !rest.uses(&edit.identity) {
                remove(&mut rest.0["identities"], name);
            }
        }
        // pullkey needs its image for as long as it serves anything.
        if !rest.grants_anything() {
            rest.drop_image(edit);
            if edit.cloud.is_some() && rest.0.get("cloud") == edit.cloud.as_ref() {
                remove(&mut rest.0, "cloud");
            }
        }
        if let Some(tree) = rest.0.as_object_mut() {
            let is_empty = |value: &Value| {
                value.as_array().is_some_and(Vec::is_empty)
                    || value.as_object().is_some_and(serde_json::Map::is_empty)
            };
            tree.retain(|key, value| self.0.get(key) == Some(value) || !is_empty(value));
        }
        rest
    }

    pub fn grants_anything(&self) -> bool {
        self.grants().next().is_some()
    }

    pub fn uses(&self, identity: &Value) -> bool {
        self.name_of(identity)
            .is_some_and(|name| self.grants().any(|entry| identity_of(entry) == name))
    }

    pub fn is_empty(&self) -> bool {
        self.0.as_object().is_some_and(serde_json::Map::is_empty)
    }

    fn grants(&self) -> impl Iterator<Item = &Value> {
        let entries = [&self.0["registries"], &self.0["argocd"]["registries"]]
            .into_iter()
            .filter_map(Value::as_array)
            .flatten();
        entries.filter(|entry| entry["deny"] != true && entry["addRepositories"].is_null())
    }

    fn drop_image(&mut self, edit: &Edit) {
        if edit
            .image
            .as_ref()
            .is_none_or(|image| self.text("/image/repository") != Some(&image.repository))
        {
            return;
        }
        for key in ["repository", "tag", "digest"] {
            remove(&mut self.0["image"], key);
        }
        let Some(bootstrap) = &edit.bootstrap else {
            return;
        };
        if let Some(secrets) = self
            .0
            .get_mut("imagePullSecrets")
            .and_then(Value::as_array_mut)
        {
            secrets.retain(|entry| entry["name"] != bootstrap.secret);
        }
        if let Some(selector) = self.0.get_mut("nodeSelector") {
            remove(selector, ARCHITECTURE);
        }
    }
}
