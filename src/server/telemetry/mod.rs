//! Metrics, probes and logs.

pub mod admin;
pub mod logs;
mod metrics;

pub use self::metrics::Metrics;
