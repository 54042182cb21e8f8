//! The JSON Patch that adds or removes our reference in an `imagePullSecrets` list.
//!
//! A patch that fails to apply rejects the object whatever the failure policy says, so each
//! operation is built from the list exactly as it arrived.

use json_patch::{AddOperation, PatchOperation, RemoveOperation, jsonptr::PointerBuf};
use serde_json::json;

/// Where a kind of object keeps its list.
pub type Location = &'static [&'static str];

pub const IN_POD: Location = &["spec", "imagePullSecrets"];
pub const IN_ACCOUNT: Location = &["imagePullSecrets"];

/// The names in a list, in order. An entry may have none.
#[derive(Debug)]
pub struct PullSecrets {
    pub location: Location,
    pub names: Vec<Option<String>>,
}

impl PullSecrets {
    pub fn contains(&self, secret: &str) -> bool {
        self.names.iter().flatten().any(|name| name == secret)
    }

    /// One `add` that appends `secret`, or nothing if it is there.
    pub fn append(&self, secret: &str) -> Vec<PatchOperation> {
        if self.contains(secret) {
            return Vec::new();
        }
        let reference = json!({ "name": secret });
        let (path, value) = if self.names.is_empty() {
            // Absent, null and empty lists are all replaced by this.
            (self.path(), json!([reference]))
        } else {
            (self.path().with_trailing_token("-"), reference)
        };
        vec![PatchOperation::Add(AddOperation { path, value })]
    }

    /// Removes every mention of `secret`, last first so that the indexes hold.
    pub fn remove(&self, secret: &str) -> Vec<PatchOperation> {
        let entries = self.names.iter().enumerate().rev();
        entries
            .filter(|(_, name)| name.as_deref() == Some(secret))
            .map(|(index, _)| self.path().with_trailing_token(index))
            .map(|path| PatchOperation::Remove(RemoveOperation { path }))
            .collect()
    }

    fn path(&self) -> PointerBuf {
        PointerBuf::from_tokens(self.location.iter().copied())
    }
}
