//! The id of a resource in a resource group.

use std::str::FromStr;

use derive_more::Display;
use serde_with::{DeserializeFromStr, SerializeDisplay};
use uuid::Uuid;

use crate::config::syntax;

/// A resource type, with its provider.
pub type Type = &'static str;

pub const REGISTRIES: Type = "Microsoft.ContainerRegistry/registries";
pub const IDENTITIES: Type = "Microsoft.ManagedIdentity/userAssignedIdentities";
pub const CLUSTERS: Type = "Microsoft.ContainerService/managedClusters";

#[derive(Clone, Debug, PartialEq, Eq, Display, SerializeDisplay, DeserializeFromStr)]
#[display("/subscriptions/{subscription}/resourceGroups/{group}/providers/{kind}/{name}")]
pub struct ResourceId {
    pub subscription: String,
    pub group: String,
    pub kind: Type,
    pub name: String,
}

/// Whether `text` can name a resource group, whose rules are the loosest of any resource here.
pub fn is_name(text: &str) -> bool {
    (1..=128).contains(&text.chars().count())
        && !text.ends_with('.')
        && text
            .chars()
            .all(|c| c.is_alphanumeric() || "-_.()".contains(c))
}

/// A GUID that follows from `parts` alone, so that every run finds what an earlier one named with it.
pub fn name_guid(parts: &[&str]) -> String {
    Uuid::new_v5(&Uuid::NAMESPACE_URL, parts.join("\n").as_bytes()).to_string()
}

/// The short form of [`name_guid`], for a part of a name.
pub fn name_digest(parts: &[&str]) -> String {
    format!("{:.8}", name_guid(parts))
}

impl ResourceId {
    fn parse(text: &str) -> Option<Self> {
        let parts: Vec<_> = text.trim().trim_end_matches('/').split('/').collect();
        let ["", _, subscription, _, group, _, provider, kind, name] = parts[..] else {
            return None;
        };
        let kind = format!("{provider}/{kind}");
        let mut kinds = [REGISTRIES, IDENTITIES, CLUSTERS].into_iter();
        let id = Self {
            subscription: syntax::guid(subscription).ok()?,
            group: group.into(),
            kind: kinds.find(|known| known.eq_ignore_ascii_case(&kind))?,
            name: name.into(),
        };
        (is_name(group) && is_name(name) && id.is(&parts.join("/"))).then_some(id)
    }

    /// ARM is not consistent about the case of an id.
    pub fn is(&self, other: &str) -> bool {
        self.to_string().to_lowercase() == other.to_lowercase()
    }
}

impl FromStr for ResourceId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text).ok_or_else(|| {
            format!("{text:?} is not an id such as /subscriptions/ID/resourceGroups/GROUP/providers/{REGISTRIES}/NAME")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_read_in_any_case_and_cannot_lead_elsewhere() {
        let parse = |rest: &str| {
            ResourceId::parse(&format!(
                "/subscriptions/11111111-2222-3333-4444-555555555555/{rest}"
            ))
        };
        let id = parse(
            "resourcegroups/Prod(é)/providers/microsoft.containerregistry/registries/Contoso/",
        )
        .unwrap();
        assert_eq!(
            (&*id.group, id.kind, &*id.name),
            ("Prod(é)", REGISTRIES, "Contoso")
        );
        for rest in [
            format!("resourceGroups/../providers/{REGISTRIES}/a"),
            format!("resourceGroups/g/providers/{REGISTRIES}/a?x=1"),
            format!("resourceGroups/g/providers/{REGISTRIES}/a/webhooks/b"),
            format!("locations/g/providers/{REGISTRIES}/a"),
            "resourceGroups/g/providers/Microsoft.KeyVault/vaults/a".into(),
        ] {
            assert_eq!(parse(&rest), None, "{rest}");
        }
    }
}
