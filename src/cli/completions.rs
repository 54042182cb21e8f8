//! `pullkey completions`

use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, report};

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  source <(pullkey completions bash)
  pullkey completions zsh > \"${fpath[1]}/_pullkey\"
  pullkey completions fish > ~/.config/fish/completions/pullkey.fish")]
pub struct Args {
    /// The shell to complete for
    shell: Shell,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        // The generator panics if it cannot write, as into a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "pullkey", &mut script);
        report::print(&String::from_utf8(script)?)?;
        Ok(ExitCode::SUCCESS)
    }
}
