//! From a registry's name to an identity that may pull from it, and the Helm values that use it.
//!
//! [`discover`] only reads. [`Plan::new`] decides, and the plan is then printed, [`apply`]'d, or
//! rendered as a script or a Terraform module.

mod apply;
pub mod cluster;
mod decide;
mod discover;
mod issuer;
pub mod names;
pub mod own_image;
pub mod plan;
pub mod remove;
pub mod render;
pub mod role;
#[cfg(test)]
mod tests;

use std::{path::PathBuf, str::FromStr};

pub use self::{
    apply::{Applied, apply},
    discover::{Discovery, Kubernetes, login_server},
    plan::{Observed, Plan},
};
use crate::{
    azure::arm::{REGISTRIES, ResourceId},
    config::Host,
    tools::install::helm::Release,
};

/// What the user asked for. Every name in it has been checked.
#[derive(Debug)]
pub struct Request {
    pub registry: RegistryName,
    /// An id or a display name.
    pub subscription: Option<String>,
    pub route: Route,
    /// Sorted and unique. Empty means the whole registry.
    pub repositories: Vec<String>,
    pub release: Release,
    /// For the printed command.
    pub chart: String,
    /// For an identity that it creates, if not the registry's.
    pub location: Option<String>,
    /// Whether setup goes on to install pullkey.
    pub installs: bool,
}

/// Which identity will pull.
#[derive(Debug)]
pub enum Route {
    Federated(Federation),
    ServicePrincipal(PathBuf),
    /// With the AKS cluster's name or resource id, unless the kubeconfig tells.
    Kubelet(Option<String>),
}

/// A managed identity that trusts one ServiceAccount of the cluster.
#[derive(Debug, Default)]
pub struct Federation {
    /// The namespace whose identity it is. With none, it is pullkey's own.
    pub team: Option<String>,
    pub identity_name: Option<String>,
    pub resource_group: Option<String>,
    pub issuer: Option<String>,
    pub skip_issuer_check: bool,
}

#[derive(Clone, Debug)]
pub enum RegistryName {
    Name(String),
    Server(Host),
    Id(ResourceId),
}

impl FromStr for RegistryName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.starts_with('/') {
            let id: ResourceId = text.parse()?;
            (id.kind == REGISTRIES)
                .then_some(Self::Id(id))
                .ok_or("is not the id of a registry".into())
        } else if text.contains('.') {
            text.parse().map(Self::Server)
        } else if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric()) {
            Ok(Self::Name(text.into()))
        } else {
            Err("a registry's name has only letters and digits; give a login server whole, with its suffix".into())
        }
    }
}
