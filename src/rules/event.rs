//! What pullkey tells a team, on the object that they would look at.

use std::fmt::Debug;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub about: Object,
    pub reason: EventReason,
    /// Tells a new problem from a repeat. The note cannot: it may hold a correlation id.
    pub cause: String,
    pub note: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::EnumString)]
pub enum EventReason {
    ForeignSecret,
    KeptByAnother,
    AdoptionRefused,
    Adopted,
    SecretWriteFailed,
    SecretReplaced,
    CredentialUnavailable,
    OptInLost,
    CleanupBlocked,
    AccountPatchRefused,
    FederationFailed,
    PatternDropped,
    RepositoriesLeftOut,
    ImageNotGranted,
    AccessChanged,
    IdentityFailed,
    PodReplaced,
    PodStuck,
    RepairCapped,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Object {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
}

impl EventReason {
    /// Whether it tells of something that pullkey did, and not of a problem.
    pub fn is_news(self) -> bool {
        matches!(
            self,
            Self::Adopted | Self::AccessChanged | Self::PodReplaced
        )
    }

    /// How many different ones a namespace gets in an hour. Anybody can name any number of images.
    pub fn hourly_limit(self) -> Option<usize> {
        (self == Self::ImageNotGranted).then_some(10)
    }

    /// An event on the Secret or, for the reasons that concern one, the account or pod of that name.
    pub fn on(self, namespace: &str, name: &str, cause: impl Debug, note: String) -> Event {
        let kind = match self {
            Self::AccountPatchRefused | Self::FederationFailed | Self::IdentityFailed => {
                "ServiceAccount"
            }
            Self::PodReplaced | Self::PodStuck | Self::RepairCapped => "Pod",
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
