//! An entry of `registries`, as a suggestion writes it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;
use serde_json::{Value, json};
use wildmatch::WildMatch;

use crate::config::{DEFAULT_IDENTITY, Effect, Host, Recipients, Registry, Rights};

pub struct Entry {
    /// In the order in which they are written.
    keys: Vec<(&'static str, Value)>,
    comments: Vec<String>,
}

impl Entry {
    pub fn new(server: &Host) -> Self {
        Self {
            keys: vec![("server", json!(server))],
            comments: Vec::new(),
        }
    }

    /// One that says the same as `entry`.
    pub fn copy_of(entry: &Registry) -> Self {
        let copy = Self::new(&entry.server);
        let copy = match &entry.recipients {
            Recipients::All => copy.with("namespaces", json!(["*"])),
            Recipients::Named(globs) => {
                copy.with("namespaces", globs.iter().map(WildMatch::pattern).collect())
            }
            Recipients::Selected(labels) => copy.with("namespaceSelector", selector(labels)),
        };
        match &entry.effect {
            Effect::Deny => copy.with("deny", true.into()),
            Effect::Add(patterns) => copy.with("addRepositories", json!(patterns)),
            Effect::Grant(grant) => {
                let copy = copy.with_identity(&grant.identity_name);
                match &grant.rights {
                    Rights::Repositories(patterns) => copy.with("repositories", json!(patterns)),
                    Rights::Any if grant.acr().is_some() => copy.with("allowPush", true.into()),
                    Rights::Any | Rights::PullOnly => copy,
                }
            }
        }
    }

    pub fn with(mut self, key: &'static str, value: Value) -> Self {
        self.keys.push((key, value));
        self
    }

    pub fn with_identity(self, name: &str) -> Self {
        match name {
            DEFAULT_IDENTITY => self,
            name => self.with("identity", name.into()),
        }
    }

    /// Each must be one line.
    pub fn with_comments(mut self, comments: impl IntoIterator<Item = String>) -> Self {
        self.comments.extend(comments);
        self
    }

    /// As an item of a list in YAML.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let comments = self.comments.iter().map(|comment| format!("  # {comment}"));
        let keys = self.keys.iter().enumerate().map(|(index, (key, value))| {
            let dash = if index == 0 { '-' } else { ' ' };
            format!("  {dash} {key}: {}", inline(value))
        });
        comments.chain(keys)
    }
}

pub fn selector(selector: &Selector) -> Value {
    json!(LabelSelector::from(selector.clone()))
}

/// JSON is YAML, and its quotes keep a namespace that is called `no` from becoming a boolean.
fn inline(value: &Value) -> String {
    match value {
        Value::Array(items) => format!(
            "[{}]",
            items.iter().map(inline).collect::<Vec<_>>().join(", ")
        ),
        other => other.to_string(),
    }
}
