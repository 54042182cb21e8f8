//! Calls to the API server, each with a deadline, and their errors in words that are safe to show.

use std::{error::Error as _, fmt, time::Duration};

use kube::{Api, api::ListParams, core::Status};
use serde::de::DeserializeOwned;

/// An apply with this resource version creates an absent object, and conflicts with any that exists.
pub const ABSENT: u64 = 1;

const DEADLINE: Duration = Duration::from_secs(15);
const PAGE: u32 = 250;
const MAX_MESSAGE: usize = 600;
/// Longer than any name, and shorter than any token.
const TOKEN_LENGTH: usize = 100;

#[derive(Debug)]
pub enum Error {
    Refused(Box<Status>),
    NoAnswer(String),
}

pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    match tokio::time::timeout(DEADLINE, request).await {
        Ok(result) => result.map_err(Into::into),
        Err(_) => Err(Error::NoAnswer(format!(
            "no answer within {} s",
            DEADLINE.as_secs()
        ))),
    }
}

/// Lists page by page, and holds only what `keep` makes of each object.
pub async fn list<K: Clone + DeserializeOwned + fmt::Debug, T>(
    api: &Api<K>,
    params: ListParams,
    mut keep: impl FnMut(K) -> Option<T>,
) -> Result<Vec<T>, Error> {
    let (mut params, mut kept) = (params.limit(PAGE), Vec::new());
    loop {
        let page = call(api.list(&params)).await?;
        kept.extend(page.items.into_iter().filter_map(&mut keep));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(kept);
        }
    }
}

/// Selects the objects of one name, which is all that a role with `resourceNames` allows.
pub fn named(name: &str) -> ListParams {
    ListParams::default().fields(&format!("metadata.name={name}"))
}

impl Error {
    /// What the API server would say to a write that is based on a version known to be old.
    pub fn conflict() -> Self {
        let status = Status::failure("the object keeps changing", "Conflict");
        Self::Refused(status.with_code(409).boxed())
    }

    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused(status) => Some(status.code),
            Self::NoAnswer(_) => None,
        }
    }

    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// Whether RBAC, a quota or a policy said no, so that trying again at once is useless.
    pub fn is_denial(&self) -> bool {
        matches!(self.code(), Some(400 | 403 | 422))
    }

    pub fn is_namespace_terminating(&self) -> bool {
        let Self::Refused(status) = self else {
            return false;
        };
        let mut causes = status.details.iter().flat_map(|details| &details.causes);
        causes.any(|cause| cause.reason == "NamespaceTerminating")
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        if let kube::Error::Api(status) = error {
            return Self::Refused(status);
        }
        let cause = std::iter::successors(error.source(), |&cause| cause.source()).last();
        Self::NoAnswer(cause.map_or_else(|| error.to_string(), ToString::to_string))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(status) => write!(f, "{:.MAX_MESSAGE$}", redact(&status.message)),
            Self::NoAnswer(cause) => {
                write!(
                    f,
                    "the API server could not be reached: {:.MAX_MESSAGE$}",
                    redact(cause)
                )
            }
        }
    }
}

impl std::error::Error for Error {}

/// Somebody else's admission policy may quote the Secret that it refuses.
pub fn redact(message: &str) -> String {
    let ends_word = |c: char| !(c.is_ascii_alphanumeric() || "+/=_-.".contains(c));
    message
        .split_inclusive(ends_word)
        .map(|word| {
            if word.len() > TOKEN_LENGTH {
                "[redacted] "
            } else {
                word
            }
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_quoted_by_a_policy_is_not_repeated() {
        let message = format!(
            "policy no-secrets denied: {{\"auth\":\"{}\"}}",
            "eyJh.b-_+/".repeat(20)
        );
        let error = Error::Refused(Status::failure(&message, "Forbidden").boxed());
        assert_eq!(
            error.to_string(),
            "policy no-secrets denied: {\"auth\":\"[redacted] }"
        );
    }
}
