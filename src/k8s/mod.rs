//! Calls to the API server, watches, and what they fill. Nothing here decides anything.

pub mod accounts;
pub mod api;
pub mod certificate;
pub mod connect;
pub mod kubeconfig;
mod pages;
pub mod pods;
pub mod secrets;
pub mod store;
pub mod watch;
