//! A plan as text: for a person, a shell or Terraform. Whatever a name holds, it stays text.

pub mod commands;
mod script;
mod summary;
mod terraform;

pub use self::{
    script::script,
    summary::{line, summary},
    terraform::terraform,
};
