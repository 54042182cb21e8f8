//! Every decision that pullkey makes, as plain functions of observed state and the time.
//!
//! Nothing here has a client, a clock or a runtime.

pub mod access;
pub mod admission;
pub mod digest;
pub mod election;
pub mod event;
pub mod problem;
pub mod reconcile;
pub mod secret;
pub mod stuck;
pub mod time;

/// The field manager of everything that pullkey writes, and the value of its `managed-by` label.
pub const MANAGER: &str = "pullkey";
