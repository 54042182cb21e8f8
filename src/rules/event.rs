//! What pullkey tells a team, on the object that they would look at.

use std::fmt::Debug;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub about: Object,
    pub reason: Reason,
    /// Tells a new problem from a repeat. The note cannot: it may hold a correlation id.
    pub cause: String,
    pub note: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    ForeignSecret,
    AdoptionRefused,
    Adopted,
    SecretWriteFailed,
    CredentialUnavailable,
    OptInLost,
    CleanupBlocked,
    AccountPatchRefused,
    FederationFailed,
    PatternDropped,
    RepositoriesLeftOut,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Object {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
}

impl Reason {
    /// An event on the Secret or, for the reasons that concern one, the account of that name.
    pub fn on(self, namespace: &str, name: &str, cause: impl Debug, note: String) -> Event {
        let kind = match self {
            Self::AccountPatchRefused | Self::FederationFailed => "ServiceAccount",
            _ => "Secret",
        };
        let (namespace, name) = (namespace.into(), name.into());
        Event {
            about: Object {
                kind,
                namespace,
                name,
            },
            reason: self,
            cause: format!("{cause:?}"),
            note,
        }
    }
}
