//! The work of the commands that a person runs, with that person's own rights.

pub mod access;
pub mod check;
pub mod checks;
pub mod cleanup;
pub mod cluster;
pub mod doctor;
mod failing_pods;
pub mod finding;
pub mod inputs;
pub mod install;
pub mod refresh;
pub mod repair;
pub mod setup;
pub mod shell;
pub mod status;
pub mod step;
pub mod usage;
pub mod values_file;
