//! The routes of the plain admin port.

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use tokio::sync::watch;

/// `dead` names a task that has died, and `waiting` says why the replica is not ready.
pub fn router(
    dead: watch::Receiver<Option<&'static str>>,
    waiting: watch::Receiver<Option<&'static str>>,
    scrape: impl Fn() -> prometheus::Result<String> + Clone + Send + Sync + 'static,
) -> Router {
    let probe = move |waiting: Option<&str>| match (*dead.borrow(), waiting) {
        (Some(task), _) => (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("{task} has died\n"),
        ),
        (None, Some(reason)) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
        (None, None) => (StatusCode::OK, "ok\n".to_owned()),
    };
    let live = probe.clone();
    let scrape = async move || match scrape() {
        Ok(text) => Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)),
        Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    };
    Router::new()
        .route("/healthz", get(async move || live(None)))
        .route("/readyz", get(async move || probe(*waiting.borrow())))
        .route("/metrics", get(scrape))
}
