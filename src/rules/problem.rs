//! Why a credential cannot be had, in words that are safe to show anywhere.

use std::{error::Error, fmt, time::Duration};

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "snake_case")]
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
    /// Whether it may pass with nobody changing anything.
    pub fn is_outage(self) -> bool {
        matches!(self, Self::Throttled | Self::Unavailable)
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

impl Problem {
    /// What stays the same when it comes again: no date, address or correlation id.
    pub fn gist(&self) -> String {
        let words = self.message.replace(|c: char| c.is_ascii_digit(), "");
        words + self.code.as_deref().unwrap_or_default()
    }

    pub fn has_status(&self, status: u16) -> bool {
        self.code
            .as_ref()
            .is_some_and(|code| code.starts_with(&format!("HTTP {status}")))
    }
}

/// The last thing that was said to be wrong, so that the log has each change once and no repeat.
#[derive(Debug, Default)]
pub struct LastComplaint(Option<String>);

impl LastComplaint {
    /// Whether `complaint`, or the lack of one, differs from the last.
    pub fn is_news(&mut self, complaint: Option<String>) -> bool {
        std::mem::replace(&mut self.0, complaint) != self.0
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

impl Error for Problem {}

/// Other people's text may reach a terminal, which would obey its control characters.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// The last of an error's sources, which is the one that says what happened.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    anyhow::Chain::new(error)
        .last()
        .unwrap_or(error)
        .to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_has_the_same_gist_whatever_its_date() {
        let gist = |message: &str, code: &str| {
            Problem {
                code: Some(code.into()),
                ..Kind::Refused.because(message)
            }
            .gist()
        };
        let first = gist("It expired at 2026-01-31T10:00:09Z.", "HTTP 401");
        assert_eq!(
            first,
            gist("It expired at 2026-02-01T11:30:59Z.", "HTTP 401")
        );
        assert_ne!(
            first,
            gist("It expired at 2026-01-31T10:00:09Z.", "HTTP 403")
        );
        assert_ne!(first, gist("It began at 2026-01-31T10:00:09Z.", "HTTP 401"));
    }
}
