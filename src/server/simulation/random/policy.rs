//! The policies that a run moves between, and what each grants, with none of the product's code.

use serde_json::{Value, json};

use super::RENEW_EVERY;
use crate::{
    config::INJECT,
    server::simulation::{HOST, TokensIn},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SamplePolicy {
    Whole,
    Team,
    TeamAndBase,
    /// One listed repository of each team.
    Listed,
    /// Like [`Self::Team`], but namespace `a` is denied.
    DenyA,
}

impl SamplePolicy {
    pub const ALL: [Self; 5] = [
        Self::Whole,
        Self::Team,
        Self::TeamAndBase,
        Self::Listed,
        Self::DenyA,
    ];

    pub fn config(self) -> String {
        let entry = |patterns: &[&str]| json!({"server": HOST, "repositories": patterns});
        let registries = match self {
            Self::Whole => json!([{"server": HOST}]),
            Self::Team => json!([entry(&["{labels.team}/*"])]),
            Self::TeamAndBase => json!([entry(&["{labels.team}/*", "base/*"])]),
            Self::Listed => json!([entry(&["{labels.team}/app-0"])]),
            Self::DenyA => {
                json!([{"server": HOST, "namespaces": ["a"], "deny": true}, entry(&["{labels.team}/*"])])
            }
        };
        json!({"registries": registries, "renewEvery": format!("{RENEW_EVERY}s")}).to_string()
    }

    /// A `repository` of `None` stands for the whole registry.
    pub fn grants(self, namespace: &Value, repository: Option<&str>) -> bool {
        let (name, labels) = (
            &namespace["metadata"]["name"],
            &namespace["metadata"]["labels"],
        );
        let (owner, rest) = repository
            .and_then(|name| name.split_once('/'))
            .unwrap_or_default();
        labels[INJECT] == "enabled"
            && match self {
                Self::Whole => true,
                Self::Team => labels["team"] == owner,
                Self::TeamAndBase => labels["team"] == owner || owner == "base",
                Self::Listed => labels["team"] == owner && rest == "app-0",
                Self::DenyA => labels["team"] == owner && name != "a",
            }
    }

    pub fn allows(self, namespace: &Value, tokens: &TokensIn) -> bool {
        match tokens.names() {
            Some(names) => names.iter().all(|name| self.grants(namespace, Some(name))),
            None => self.grants(namespace, None),
        }
    }
}
