//! Clients for Entra, ACR and ARM. Nothing here knows of Kubernetes, and only [`arm`] retries.
//!
//! An identity signs in to Entra ([`entra`]), ACR exchanges that token for a refresh token
//! ([`acr`]), and [`privilege`] decides what of it a namespace may be handed.

pub mod acr;
pub mod arm;
mod assertion;
pub mod catalog;
pub mod claims;
pub mod entra;
pub mod explain;
pub mod http;
pub mod privilege;
#[cfg(test)]
mod recorded;
pub mod registry;

pub use self::http::Http;
