//! Why a credential cannot be had, in words that are safe to show anywhere.

use std::{fmt, time::Duration};

use serde::Serialize;

/// The same sentence goes to the terminal, the log, events and admission warnings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Problem {
    pub kind: Kind,
    /// The cause and the fix. Never text from a reply, which could repeat a credential.
    pub message: String,
    /// Such as `AADSTS700213` or `HTTP 403 DENIED`.
    pub code: Option<String>,
    /// What Azure support asks for.
    pub correlation_id: Option<String>,
    #[serde(skip)]
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    /// Azure understood and said no.
    Refused,
    Throttled,
    /// No answer, or none that made sense.
    Unavailable,
    /// Azure issued a token that is too powerful to hand out.
    Withheld,
    /// Something on our side is missing or unreadable.
    Misconfigured,
}

impl Kind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Refused => "refused",
            Self::Throttled => "throttled",
            Self::Unavailable => "unavailable",
            Self::Withheld => "withheld",
            Self::Misconfigured => "misconfigured",
        }
    }

    pub fn because(self, message: impl Into<String>) -> Problem {
        Problem {
            kind: self,
            message: message.into(),
            code: None,
            correlation_id: None,
            retry_after: None,
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        match (&self.code, &self.correlation_id) {
            (Some(code), Some(id)) => write!(f, " ({code}, correlation id {id})"),
            (Some(code), None) => write!(f, " ({code})"),
            (None, Some(id)) => write!(f, " (correlation id {id})"),
            (None, None) => Ok(()),
        }
    }
}

impl std::error::Error for Problem {}
