//! Who may do what on a registry.

use std::time::Instant;

/// A registry's permission mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Legacy,
    Abac,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    AcrPull,
    AcrPush,
    AcrDelete,
    Contributor,
    Owner,
    RepositoryReader,
    RepositoryWriter,
    RepositoryContributor,
    CatalogLister,
}

/// The right to list repositories. The others are named as in a token's scope.
pub(super) const CATALOG: &str = "catalog";
pub(super) const EVERY_ACTION: &[&str] = &[
    "pull",
    "push",
    "delete",
    "metadata_read",
    "metadata_write",
    CATALOG,
];

impl Role {
    pub const ALL: [Self; 9] = [
        Self::AcrPull,
        Self::AcrPush,
        Self::AcrDelete,
        Self::Contributor,
        Self::Owner,
        Self::RepositoryReader,
        Self::RepositoryWriter,
        Self::RepositoryContributor,
        Self::CatalogLister,
    ];

    pub fn definition_id(self) -> &'static str {
        match self {
            Self::AcrPull => "7f951dda-4ed3-4680-a7ca-43fe172d538d",
            Self::AcrPush => "8311e382-0749-4cb8-b61a-304f252e45ec",
            Self::AcrDelete => "c2f4ef07-c644-48eb-af81-4b1b4947fb11",
            Self::Contributor => "b24988ac-6180-42a0-ab88-20f7382dd24c",
            Self::Owner => "8e3af657-a8ff-443c-a75c-2fe8c4bcb635",
            Self::RepositoryReader => "b93aa761-3e63-49ed-ac28-beffa264f7ac",
            Self::RepositoryWriter => "2a1e307c-b015-4ebd-883e-5b7698a07328",
            Self::RepositoryContributor => "2efddaa5-3f1f-4df3-97df-af3f13818f4c",
            Self::CatalogLister => "bfdb9389-c9a5-478a-bb2f-ba9ca092c3c7",
        }
    }

    /// Each mode ignores the other's roles.
    pub(super) fn actions(self, mode: Mode) -> &'static [&'static str] {
        match (mode, self) {
            (Mode::Legacy, Self::AcrPull) => &["pull", "metadata_read", CATALOG],
            (Mode::Legacy, Self::AcrPush) => {
                &["pull", "push", "metadata_read", "metadata_write", CATALOG]
            }
            (Mode::Legacy, Self::AcrDelete) => &["delete"],
            (Mode::Legacy, Self::Contributor | Self::Owner) => EVERY_ACTION,
            (Mode::Abac, Self::RepositoryReader) => &["pull", "metadata_read"],
            (Mode::Abac, Self::RepositoryWriter) => {
                &["pull", "push", "metadata_read", "metadata_write"]
            }
            (Mode::Abac, Self::RepositoryContributor) => {
                &["pull", "push", "delete", "metadata_read", "metadata_write"]
            }
            (Mode::Abac, Self::CatalogLister) => &[CATALOG],
            _ => &[],
        }
    }
}

/// An ABAC condition on the repository's name. Both kinds ignore case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    Equals(String),
    StartsWith(String),
}

impl Condition {
    fn admits(&self, repository: &str) -> bool {
        match self {
            Self::Equals(name) => repository.eq_ignore_ascii_case(name),
            Self::StartsWith(prefix) => repository
                .to_lowercase()
                .starts_with(&prefix.to_lowercase()),
        }
    }
}

#[derive(Clone, Debug)]
pub struct RoleAssignment {
    /// A GUID.
    pub name: String,
    /// The principal's object id.
    pub principal: String,
    pub role: Role,
    /// Any one admits a repository. With none, the role covers the registry.
    pub conditions: Vec<Condition>,
    pub effective_at: Instant,
}

impl RoleAssignment {
    pub(super) fn allows(&self, mode: Mode, repository: &str, action: &str) -> bool {
        self.role.actions(mode).contains(&action)
            && (self.conditions.is_empty()
                || self
                    .conditions
                    .iter()
                    .any(|condition| condition.admits(repository)))
    }
}
