//! The lab that pullkey's tests, demo and benchmark share. `lab/README.md` is the guide.

mod admission;
pub mod azure;
mod cluster;
mod command;
mod images;
mod installation;
mod metrics;
mod names;
mod namespace;
mod objects;
mod replica;
mod secret;
mod setup;
mod wait;

pub use self::{
    admission::{Policy, patch_in, review},
    cluster::{Lab, Reply},
    command::{Command, Output, crane, flux, helm, helm3, kubectl, pullkey},
    images::docker_config,
    installation::{CHART, Installation},
    metrics::Metrics,
    names::unique,
    namespace::{Namespace, idle_pod, pod, pull_secrets},
    objects::{A_WHILE, account, references},
    replica::Replica,
    secret::PullSecret,
    setup::Setup,
    wait::{clock_passes, eventually, eventually_within, throughout, until},
};
