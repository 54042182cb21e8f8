//! Label a namespace, and everything in it can pull from Azure Container Registry.
//!
//! This crate is a program, and [`run`] is all that it exports. `docs/architecture.md` has the map.

mod azure;
mod broker;
mod cleanup;
mod cli;
mod cluster;
mod config;
mod diagnosis;
#[cfg(test)]
mod released;
mod rules;
mod service;
mod setup;
mod shell;
mod telemetry;
mod tls;
mod webhook;

pub use cli::run;
