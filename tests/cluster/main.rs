//! Behaviour against a real cluster, one module a topic.
//! `./dev test` runs these, and `lab/README.md` says how to write one.

// Tells clippy that the helpers here are test code too.
#![cfg(test)]

mod chart;
mod examples;
mod fence;
mod lab;
mod observability;
