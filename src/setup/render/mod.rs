//! A plan as text: for a person, a shell or Terraform. Whatever a name holds, it stays text.

pub mod commands;
mod script;
mod summary;
mod terraform;

pub use self::{script::script, summary::summary, terraform::terraform};

/// One word to a POSIX shell.
fn quote(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:=".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// `--NAME=VALUE`, in which no value can pass for another flag.
fn flag(name: &str, value: &str) -> String {
    format!("--{name}={}", quote(value))
}
