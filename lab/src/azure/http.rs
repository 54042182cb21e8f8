//! A request read whole, and the replies that the services share.

use std::net::IpAddr;

use anyhow::Result;
use axum::{
    body::{Body, Bytes},
    http::{HeaderMap, Method, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use serde_json::Value;

pub(super) struct Request {
    pub peer: IpAddr,
    pub method: Method,
    pub host: String,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub query: Fields,
    /// Empty unless the body is declared to be a form.
    pub form: Fields,
}

impl Request {
    pub async fn read(request: axum::http::Request<Body>, peer: IpAddr) -> Result<Self> {
        let (parts, body) = request.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await?;
        let text = |name| {
            parts
                .headers
                .get(name)
                .and_then(|value| value.to_str().ok())
                .unwrap_or_default()
        };
        let is_form = text(header::CONTENT_TYPE).starts_with("application/x-www-form-urlencoded");
        Ok(Self {
            peer,
            host: text(header::HOST).trim_end_matches(":443").to_owned(),
            query: Fields::parse(parts.uri.query().unwrap_or_default().as_bytes()),
            form: Fields::parse(if is_form { &body } else { b"" }),
            method: parts.method,
            uri: parts.uri,
            headers: parts.headers,
            body,
        })
    }

    pub fn path(&self) -> &str {
        self.uri.path()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn bearer(&self) -> Option<&str> {
        self.header("authorization")?.strip_prefix("Bearer ")
    }

    /// The user and password of HTTP Basic authentication.
    pub fn basic(&self) -> Option<(String, String)> {
        let encoded = self.header("authorization")?.strip_prefix("Basic ")?;
        let decoded = String::from_utf8(BASE64.decode(encoded).ok()?).ok()?;
        let (user, password) = decoded.split_once(':')?;
        Some((user.to_owned(), password.to_owned()))
    }

    /// The form of a POST, or else the query.
    pub fn fields(&self) -> &Fields {
        if self.method == Method::POST {
            &self.form
        } else {
            &self.query
        }
    }

    /// Every scope asked for, whether in repeated fields or separated by spaces.
    pub fn scopes(&self) -> impl Iterator<Item = &str> {
        self.fields().all("scope").flat_map(str::split_whitespace)
    }

    pub fn secrets(&self) -> Vec<String> {
        [
            "client_secret",
            "client_assertion",
            "access_token",
            "refresh_token",
            "password",
        ]
        .into_iter()
        .filter_map(|field| self.form.get(field))
        .chain(self.bearer())
        .map(str::to_owned)
        .chain(self.basic().map(|(_, password)| password))
        .collect()
    }
}

pub(super) struct Fields(Vec<(String, String)>);

impl Fields {
    fn parse(encoded: &[u8]) -> Self {
        Self(url::form_urlencoded::parse(encoded).into_owned().collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .filter(move |(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    }
}

pub(super) fn json_reply(status: StatusCode, body: &Value) -> Response {
    (
        status,
        [(header::CONTENT_TYPE, "application/json; charset=utf-8")],
        format!("{body}\n"),
    )
        .into_response()
}

pub(super) fn not_found() -> Response {
    StatusCode::NOT_FOUND.into_response()
}
