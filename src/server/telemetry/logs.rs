//! Logs on standard error.

use clap::ValueEnum;
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn init(format: Format, level: Level) {
    // Libraries log whole requests and replies, which hold tokens, so only our own lines pass.
    let logs = tracing_subscriber::registry().with(Targets::new().with_target("pullkey", level));
    let lines = fmt::layer().with_writer(std::io::stderr).with_target(false);
    match format {
        Format::Text => logs.with(lines).init(),
        Format::Json => logs.with(lines.json().flatten_event(true)).init(),
    }
}
