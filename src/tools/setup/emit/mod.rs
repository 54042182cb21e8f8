//! A plan as text for a shell or for Terraform. Whatever a name holds, it stays text.

pub mod commands;
mod script;
mod terraform;

pub use self::{script::script, terraform::terraform};
