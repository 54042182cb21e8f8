//! Every decision that pullkey makes, as plain functions of observed state and the time.
//!
//! Nothing here has a client, a clock or a runtime.

pub mod access;
pub mod account;
pub mod admission;
pub mod adoption;
pub mod argocd;
pub mod caps;
pub mod cause;
pub mod credential;
pub mod digest;
pub mod docker_config;
pub mod event;
pub mod exemption;
pub mod grants;
pub mod image;
pub mod packing;
pub mod patch;
pub mod plan;
pub mod pod;
pub mod policy;
pub mod problem;
pub mod records;
pub mod registration;
pub mod roster;
pub mod scope;
pub mod secret;
pub mod secret_state;
pub mod status;
pub mod survey;
pub mod symptom;

/// The field manager of everything that pullkey writes, and the value of its `managed-by` label.
pub const MANAGER: &str = "pullkey";
