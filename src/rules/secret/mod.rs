//! The Secrets that pullkey writes: their stored format, and what to do about each.

pub mod adoption;
pub mod argocd;
pub mod brake;
pub mod credential;
pub mod docker_config;
pub mod entitlement;
pub mod health;
mod migrate;
mod observed;
pub mod offer;
pub mod ownership;
pub mod plan;
pub mod readiness;
pub mod record;
mod template;
pub mod terms;

pub use self::{
    observed::{Contents, Entry, Observed, Unpatchable},
    template::{DOCKER_CONFIG_KEY, DOCKER_CONFIG_TYPE, Layout, Template, auths, is_ours},
};
