//! Label a namespace, and everything in it can pull from Azure Container Registry.
//!
//! This crate is a program, and [`run`] is all that it exports. `docs/architecture.md` has the map.

mod azure;
mod cli;
mod clock;
mod config;
mod k8s;
// These tests need private items, so they are compiled as part of the crate.
#[cfg(test)]
#[path = "../tests/released/mod.rs"]
mod released;
mod rules;
mod server;
mod tools;

pub use cli::run;
