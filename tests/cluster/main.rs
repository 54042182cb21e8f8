//! Behaviour against a real cluster, one module a topic.
//! `./dev test` runs these, and `lab/README.md` says how to write one.

// Tells clippy that the helpers here are test code too.
#![cfg(test)]

mod access;
mod accounts;
mod adoption;
mod argocd;
mod backstop;
mod catalog;
mod certificates;
mod chart;
mod check;
mod cleanup;
mod cold_start;
mod controller;
mod deadlines;
mod doctor;
mod drift;
mod egress;
mod examples;
mod faults;
mod fence;
mod first_pod;
mod flux;
mod guard;
mod identities;
mod install;
mod lab;
mod leaks;
mod lock;
mod namespace_identity;
mod namespaces;
mod observability;
mod opt_out;
mod other_webhook;
mod pods;
mod privilege;
mod readers;
mod refresh;
mod renewal;
mod repair;
mod reviews;
mod rollouts;
mod setup;
mod static_login;
mod status;
mod teams;
mod tokens;
mod usage;
mod writers;
