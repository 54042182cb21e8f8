//! The work of the commands that a person runs, with that person's own rights.

pub mod access;
pub mod check;
pub mod cleanup;
pub mod doctor;
pub mod findings;
pub mod install;
pub mod installation;
pub mod leftovers;
pub mod namespaces;
mod probe;
pub mod registration;
pub mod repair;
pub mod setup;
pub mod shell;
pub mod status;
mod stuck;
pub mod values_file;
