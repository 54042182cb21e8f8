//! Ways for a service to fail before it looks at the request.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use axum::{
    http::{StatusCode, header},
    response::{Html, IntoResponse, Response},
};
use parking_lot::Mutex;
use serde_json::json;

use super::{
    Endpoint, acr,
    http::{Request, json_reply},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// ACR's 403 for an address that is not allowed.
    Firewall,
    /// 429 with a `Retry-After` that counts down this period, after which the fault ends.
    Throttled(Duration),
    /// 503.
    Unavailable,
    /// This status and no body.
    Status(u16),
    /// This status and a web page, as from a proxy or a captive portal.
    Html(u16),
    /// No answer while the fault lasts.
    Hang,
    /// No answer for this address alone.
    HangFor(std::net::IpAddr),
    /// The true answer, this much later.
    Slow(Duration),
    /// 307 to the same path on this host.
    Redirect(String),
    /// 200 with 16 MiB of JSON.
    Oversized,
}

#[derive(Default)]
pub(super) struct Faults(Mutex<HashMap<(String, Endpoint), (Fault, Instant)>>);

impl Faults {
    pub fn set(&self, target: &str, endpoints: &[Endpoint], fault: &Fault) {
        let entry = |&endpoint| {
            (
                (target.to_owned(), endpoint),
                (fault.clone(), Instant::now()),
            )
        };
        self.0.lock().extend(endpoints.iter().map(entry));
    }

    pub fn clear(&self, target: &str) {
        self.0.lock().retain(|(faulty, _), _| faulty != target);
    }

    /// The faulty reply, or `None` when the service should answer.
    pub async fn intercept(
        &self,
        target: &str,
        endpoint: Endpoint,
        request: &Request,
    ) -> Option<Response> {
        let key = (target.to_owned(), endpoint);
        let status = |code| StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        loop {
            let (fault, since) = self.0.lock().get(&key).cloned()?;
            return Some(match fault {
                Fault::HangFor(peer) if peer != request.peer => return None,
                Fault::Hang | Fault::HangFor(_) => {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                }
                Fault::Slow(delay) => {
                    tokio::time::sleep(delay).await;
                    return None;
                }
                Fault::Firewall => firewall(request),
                Fault::Throttled(period) => {
                    throttled(endpoint, period.checked_sub(since.elapsed())?)
                }
                Fault::Unavailable => StatusCode::SERVICE_UNAVAILABLE.into_response(),
                Fault::Status(code) => status(code).into_response(),
                Fault::Html(code) => (
                    status(code),
                    Html("<html>\r\n<body><h1>Gateway</h1></body>\r\n</html>\r\n"),
                )
                    .into_response(),
                Fault::Redirect(host) => {
                    let location = format!("https://{host}{}", request.uri);
                    (
                        StatusCode::TEMPORARY_REDIRECT,
                        [(header::LOCATION, location)],
                    )
                        .into_response()
                }
                Fault::Oversized => {
                    let body = format!(r#"{{"padding":"{}"}}"#, "x".repeat(16 << 20));
                    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
                }
            });
        }
    }
}

fn firewall(request: &Request) -> Response {
    let message = format!(
        "client with IP '{}' is not allowed access. Refer https://aka.ms/acr/firewall to grant access.",
        request.peer
    );
    acr::error(StatusCode::FORBIDDEN, "DENIED", &message)
}

fn throttled(endpoint: Endpoint, left: Duration) -> Response {
    let (status, message) = (StatusCode::TOO_MANY_REQUESTS, "Too many requests.");
    let reply = match endpoint {
        Endpoint::SignIn | Endpoint::Metadata => json_reply(
            status,
            &json!({"error": "temporarily_unavailable", "error_description": message}),
        ),
        Endpoint::Management => json_reply(
            status,
            &json!({"error": {"code": "TooManyRequests", "message": message}}),
        ),
        _ => acr::error(status, "TOOMANYREQUESTS", message),
    };
    (
        [(header::RETRY_AFTER, (left.as_secs() + 1).to_string())],
        reply,
    )
        .into_response()
}
