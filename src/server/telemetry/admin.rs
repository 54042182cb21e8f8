//! The routes of the plain admin port.

use std::sync::Arc;

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use tokio::sync::watch;

use super::{Census, Metrics};

/// What the replica is waiting for, or `None` when it is ready.
pub type Readiness = watch::Receiver<Option<&'static str>>;

pub fn router(
    metrics: Arc<Metrics>,
    readiness: Readiness,
    census: impl Fn() -> Census + Clone + Send + Sync + 'static,
) -> Router {
    let ready = async move || match *readiness.borrow() {
        None => (StatusCode::OK, "ok\n".to_owned()),
        Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
    };
    let scrape = async move || match metrics.render(&census()) {
        Ok(text) => Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)),
        Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    };
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape))
}
