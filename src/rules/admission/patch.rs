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

/// As much of a list as a patch needs, which stays small whatever the names are.
#[derive(Debug)]
pub struct PullSecrets {
    location: Location,
    is_empty: bool,
    /// Where it names our Secret.
    ours: Vec<u16>,
}

impl PullSecrets {
    /// An entry of `names` may have none.
    pub fn new(location: Location, names: &[Option<&str>], secret: &str) -> Self {
        let ours = (0..=u16::MAX)
            .zip(names)
            .filter(|(_, name)| **name == Some(secret));
        Self {
            location,
            is_empty: names.is_empty(),
            ours: ours.map(|(index, _)| index).collect(),
        }
    }

    pub fn has_only_others(&self) -> bool {
        !self.is_empty && self.ours.is_empty()
    }

    /// One `add` that appends `secret`, or nothing if it is there.
    pub fn append(&self, secret: &str) -> Vec<PatchOperation> {
        if !self.ours.is_empty() {
            return Vec::new();
        }
        let reference = json!({ "name": secret });
        let (path, value) = if self.is_empty {
            // Absent, null and empty lists are all replaced by this.
            (self.path(), json!([reference]))
        } else {
            (self.path().with_trailing_token("-"), reference)
        };
        vec![PatchOperation::Add(AddOperation { path, value })]
    }

    /// Removes every mention of our Secret, last first so that the indexes hold.
    pub fn remove(&self) -> Vec<PatchOperation> {
        let indexes = self.ours.iter().rev();
        indexes
            .map(|&index| self.path().with_trailing_token(usize::from(index)))
            .map(|path| PatchOperation::Remove(RemoveOperation { path }))
            .collect()
    }

    fn path(&self) -> PointerBuf {
        PointerBuf::from_tokens(self.location.iter().copied())
    }
}
