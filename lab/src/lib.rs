//! The lab that pullkey's tests, demo and benchmark share. `lab/README.md` is the guide.

pub mod azure;
mod names;

pub use names::unique;
