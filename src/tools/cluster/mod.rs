//! Reads a cluster, and changes nothing. A read that the user's rights do not allow is kept as a
//! fact, so that a tenant still gets every answer that its rights can give.
//!
//! There are two snapshots: [`server::ServerState`] for an installation, and
//! [`namespace::NamespaceState`] for a namespace. Every command judges the same two.

pub mod argocd;
pub mod backstop;
pub mod dry_run_pod;
pub mod events;
pub mod flux;
pub mod image_password;
pub mod installation;
pub mod inventory;
pub mod leftovers;
pub mod lock;
pub mod namespace;
pub mod namespaces;
pub mod policy;
pub mod pull_secrets;
pub mod registry;
mod rights;
pub mod server;
pub mod workloads;
