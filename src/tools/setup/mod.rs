//! From a registry's name to an identity that may pull from it, and the Helm values that use it.
//!
//! [`Discovery`] only reads. [`resources`] then lists what there is and what there should be in
//! Azure. The plan, the script, the Terraform module and the removal are all views of that list.

mod apply;
mod discover;
pub mod emit;
mod issuer;
mod json;
pub mod names;
mod observed;
mod plan;
pub mod remove;
mod resources;
mod safeguards;
pub mod service_principal;
#[cfg(test)]
mod tests;
mod wait_for_role;

use std::path::PathBuf;

pub use self::{
    apply::{Setup, SetupResult},
    discover::Discovery,
    observed::Observed,
    plan::SetupPlan,
};
use super::{install::helm::Release, values_file::ImageName};
use crate::azure::arm::RegistryName;

/// What the user asked for. Every name in it has been checked.
#[derive(Debug)]
pub struct SetupRequest {
    pub registry: RegistryName,
    /// An id or a display name.
    pub subscription: Option<String>,
    pub identity: IdentityChoice,
    /// Sorted and unique. Empty means the whole registry.
    pub repositories: Vec<String>,
    pub release: Release,
    /// pullkey's own, for the values.
    pub image: Option<ImageName>,
    /// For an identity that it creates, if not the registry's.
    pub location: Option<String>,
    pub mode: SetupMode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetupMode {
    /// Changes Azure and the values file.
    Grant,
    /// The same, and then installs.
    Install,
    /// Prints the changes to Azure, for another tool to make.
    Emit,
    Remove,
}

/// Which identity will pull.
#[derive(Debug)]
pub enum IdentityChoice {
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
    /// A word to put into the identity's default name.
    pub cluster_name: Option<String>,
    pub resource_group: Option<String>,
    pub issuer: Option<String>,
    pub skip_issuer_check: bool,
}

impl SetupRequest {
    pub fn team(&self) -> Option<&str> {
        match &self.identity {
            IdentityChoice::Federated(federation) => federation.team.as_deref(),
            IdentityChoice::ServicePrincipal(_) | IdentityChoice::Kubelet(_) => None,
        }
    }
}
