//! `POST /mutate`: read a review, look the facts up, let the rules decide, and answer.

pub mod body;
mod handler;
#[cfg(test)]
mod properties;
pub mod review;
mod shapes;

use std::sync::Arc;

use axum::{Router, routing::post};

use self::handler::Webhook;
use super::{cache::Cluster, telemetry::Metrics};

pub fn router(cluster: Arc<Cluster>, metrics: Arc<Metrics>) -> Router {
    let webhook = Webhook {
        cluster,
        metrics,
        budget: body::Budget::default(),
    };
    Router::new()
        .route("/mutate", post(handler::mutate))
        .with_state(Arc::new(webhook))
}
