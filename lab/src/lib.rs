//! The lab that pullkey's tests, demo and benchmark share. `lab/README.md` is the guide.

mod admission;
mod argocd;
pub mod azure;
mod chart;
mod cluster;
mod command;
mod contoso;
mod images;
mod installation;
mod local;
mod metrics;
mod names;
mod namespace;
mod objects;
mod private_registry;
mod proxy;
mod recorded;
mod replica;
mod saboteur;
mod scratch;
mod secret;
mod setup;
mod stand_in;
mod traffic;
mod turns;
mod wait;
mod workloads;

pub use self::{
    admission::{Policy, patch_in, review},
    argocd::ArgoCd,
    chart::{CHART, object, objects, parent_chart, project},
    cluster::{Lab, Reply},
    command::{Command, Output, crane, flux, helm, helm3, kubectl, pullkey},
    contoso::Contoso,
    images::{docker_config, push_archive},
    installation::Installation,
    local::LocalServer,
    metrics::Metrics,
    names::unique,
    namespace::{Namespace, idle_pod, pod, pull_secrets},
    objects::{A_WHILE, account, references},
    private_registry::PrivateRegistry,
    proxy::Proxy,
    recorded::{Playback, Recorded},
    replica::Replica,
    saboteur::Saboteur,
    scratch::{Scratch, from_powershell},
    secret::PullSecret,
    setup::Setup,
    stand_in::StandIn,
    traffic::{Tally, Traffic},
    wait::{clock_passes, eventually, eventually_within, throughout, until},
};
