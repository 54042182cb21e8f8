//! Calls to the API server, each with a deadline, and their errors in words that are safe to show.

mod list;

use std::{fmt::Debug, time::Duration};

use hyper::{Request, header::WARNING};
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource,
    api::{ApiResource, DeleteParams, DynamicObject, ListParams, Preconditions},
    client::AuthError,
    core::{Status, request},
};
use serde::de::DeserializeOwned;

pub use self::list::{list, list_as};
use super::store::Version;
use crate::rules::problem::root_cause;

const DEADLINE: Duration = Duration::from_secs(15);
const MAX_MESSAGE: usize = 600;
/// Longer than any name, and shorter than any token.
const TOKEN_LENGTH: usize = 100;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{:.MAX_MESSAGE$}", redact(&.0.message))]
    Refused(Box<Status>),
    #[error("the API server could not be reached: {:.MAX_MESSAGE$}", redact(.0))]
    NoAnswer(String),
}

pub type Result<T> = std::result::Result<T, Error>;

pub struct Reply<K> {
    pub object: Result<K>,
    /// Those of pullkey's own webhook.
    pub warnings: Vec<String>,
}

pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    match tokio::time::timeout(DEADLINE, request).await {
        Ok(result) => result.map_err(Into::into),
        Err(_) => Err(Error::NoAnswer(format!(
            "no answer within {} s",
            DEADLINE.as_secs()
        ))),
    }
}

/// For a request whose admission warnings matter, since the typed client drops them.
pub async fn send<K: DeserializeOwned>(
    client: &Client,
    request: std::result::Result<Request<Vec<u8>>, request::Error>,
) -> Reply<K> {
    let mut warnings = Vec::new();
    let exchange = async {
        let request = request.map_err(kube::Error::BuildRequest)?;
        let (head, body) = client.send(request.map(Into::into)).await?.into_parts();
        let headers = head.headers.get_all(WARNING).iter();
        warnings.extend(headers.filter_map(|header| own_warning(header.as_bytes())));
        let body = body.collect_bytes().await?;
        if head.status.is_success() {
            return serde_json::from_slice(&body).map_err(kube::Error::SerdeError);
        }
        Err(serde_json::from_slice(&body).map_or_else(kube::Error::SerdeError, kube::Error::Api))
    };
    let object = call(exchange).await;
    Reply { object, warnings }
}

/// From `299 - "pullkey: text"`.
pub fn own_warning(header: &[u8]) -> Option<String> {
    let text: String = serde_json::from_slice(header.strip_prefix(b"299 - ")?).ok()?;
    text.starts_with("pullkey: ").then(|| redact(&text))
}

/// `None` if there is no such object.
pub async fn get<K>(client: &Client, namespace: &str, name: &str) -> Result<Option<K>>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>
        + Clone
        + DeserializeOwned
        + Debug,
{
    call(Api::namespaced(client.clone(), namespace).get_opt(name)).await
}

/// In one namespace, or in all of them.
pub fn within<K>(client: &Client, namespace: Option<&str>) -> Api<K>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
{
    match namespace {
        Some(namespace) => Api::namespaced(client.clone(), namespace),
        None => Api::all(client.clone()),
    }
}

/// Like [`within`], for any kind.
pub fn dynamic_within(
    client: &Client,
    namespace: Option<&str>,
    kind: &ApiResource,
) -> Api<DynamicObject> {
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, kind),
        None => Api::all_with(client.clone(), kind),
    }
}

pub async fn serves_group(client: &Client, name: &str) -> Result<bool> {
    let groups = call(client.list_api_groups()).await?.groups;
    Ok(groups.iter().any(|group| group.name == name))
}

/// Selects the objects of one name, which is all that a role with `resourceNames` allows.
pub fn named(name: &str) -> ListParams {
    ListParams::default().fields(&format!("metadata.name={name}"))
}

/// Deletes an object only if it is still at `version`.
pub fn delete_at(version: Version) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions {
        resource_version: Some(version.to_string()),
        uid: None,
    })
}

impl Error {
    /// What the API server would say to a write that is based on a version known to be old.
    pub fn conflict() -> Self {
        let status = Status::failure("the object keeps changing", "Conflict");
        Self::Refused(status.with_code(409).boxed())
    }

    /// A write that pullkey's own limit has kept from being sent.
    pub fn held_back(why: &str) -> Self {
        Self::Refused(
            Status::failure(why, "TooManyRequests")
                .with_code(429)
                .boxed(),
        )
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
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            error => Self::NoAnswer(cause(&error)),
        }
    }
}

pub fn cause(error: &kube::Error) -> String {
    // kube's own words would quote what a sign-in plugin printed, which is a token.
    match anyhow::Chain::new(error).find_map(|cause| cause.downcast_ref()) {
        Some(AuthError::AuthExecRun { cmd, out }) => {
            let said = String::from_utf8_lossy(&out.stderr);
            return format!("{cmd} failed ({}). {}", out.status, said.trim());
        }
        Some(AuthError::AuthExecParse(_)) => {
            return "the kubeconfig's plugin printed no ExecCredential".into();
        }
        _ => {}
    }
    let cause = root_cause(error);
    // rustls tells these apart only in its text.
    if cause.contains("UnknownIssuer") || cause.contains("CaUsedAsEndEntity") {
        "its certificate was not signed by a trusted CA. Unlike kubectl, pullkey cannot trust the server's own certificate: \
         name the CA that signed it, or go through `kubectl proxy`".into()
    } else {
        cause
    }
}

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
