//! The lab that pullkey's tests, demo and benchmark share. `lab/README.md` is the guide.

pub mod azure;
mod cluster;
mod command;
mod images;
mod installation;
mod metrics;
mod names;
mod namespace;
mod replica;
mod secret;
mod setup;
mod wait;

pub use self::{
    cluster::{Lab, Reply},
    command::{Command, Output, crane, flux, helm, helm3, kubectl, pullkey},
    images::docker_config,
    installation::{CHART, Installation},
    metrics::Metrics,
    names::unique,
    namespace::{Namespace, idle_pod, pod, pull_secrets},
    replica::Replica,
    secret::PullSecret,
    setup::Setup,
    wait::{eventually, eventually_within, throughout, until},
};
