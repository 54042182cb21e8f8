//! The command line: flags in, text out.

mod access;
mod changes;
mod check;
mod cleanup;
mod completions;
mod consent;
mod doctor;
mod flags;
mod install;
mod plan;
#[cfg(test)]
mod reference;
mod refresh;
mod repair;
mod report;
mod serve;
mod setup;
mod status;
mod uninstall;
mod usage;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::rules::problem::{Kind, Problem};

/// What a shell gives a program that Ctrl-C has ended.
const INTERRUPTED: u8 = 130;

/// Label a namespace, and everything in it can pull from Azure Container Registry.
#[derive(Parser)]
#[command(name = "pullkey", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Check(check::Args),
    Setup(Box<setup::Args>),
    Install(install::Args),
    Uninstall(uninstall::Args),
    Doctor(doctor::Args),
    Status(status::Args),
    Repair(repair::Args),
    Refresh(refresh::Args),
    Access(access::Args),
    Usage(usage::Args),
    Cleanup(cleanup::Args),
    Completions(completions::Args),
    Serve(Box<serve::Args>),
}

/// Runs `pullkey` with the arguments of the process.
///
/// The exit code is 0 on success, 1 when a command ran and found or met a failure, and 2 when it
/// could not run: bad flags, bad configuration, or no cluster.
pub fn run() -> ExitCode {
    let Cli { command } = Cli::parse();
    // The work is waiting, not computing. A second worker would be woken for each review, in vain.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build();
    let result = runtime.map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(command.run());
        // A DNS lookup that hangs must not keep the process alive.
        runtime.shutdown_background();
        result
    });
    result.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}

impl Command {
    async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Serve(args) => Box::pin(args.run()).await,
            Self::Check(args) => args.run().await,
            Self::Setup(args) => make_changes(Box::pin(args.run())).await,
            Self::Install(args) => make_changes(Box::pin(args.run())).await,
            Self::Uninstall(args) => make_changes(Box::pin(args.run())).await,
            Self::Doctor(args) => Box::pin(args.run()).await,
            Self::Status(args) => Box::pin(args.run()).await,
            Self::Repair(args) => Box::pin(args.run()).await,
            Self::Refresh(args) => Box::pin(args.run()).await,
            Self::Access(args) => Box::pin(args.run()).await,
            Self::Usage(args) => Box::pin(args.run()).await,
            Self::Cleanup(args) => Box::pin(args.run()).await,
            Self::Completions(args) => args.run(),
        }
    }
}

/// Runs a command that drives Helm or Azure. After Ctrl-C its work is dropped, which stops Helm in
/// good order and removes the temporary files.
async fn make_changes(
    work: impl Future<Output = anyhow::Result<ExitCode>>,
) -> anyhow::Result<ExitCode> {
    let result = tokio::select! {
        biased;
        () = interruption() => None,
        result = work => Some(result),
    };
    // A problem is Azure's or the cluster's answer, so the command did run.
    let is_answer = |problem: &Problem| problem.kind != Kind::Misconfigured;
    match result {
        None => {
            eprintln!("Interrupted. Running this again resumes.");
            Ok(ExitCode::from(INTERRUPTED))
        }
        Some(Err(error)) if error.downcast_ref().is_some_and(is_answer) => {
            eprintln!("error: {error:#}");
            Ok(ExitCode::FAILURE)
        }
        Some(result) => result,
    }
}

/// Ctrl-C, or the signal with which a pipeline cancels a job.
async fn interruption() {
    #[cfg(unix)]
    let terminated = async {
        use tokio::signal::unix::{SignalKind, signal};
        signal(SignalKind::terminate()).ok()?.recv().await
    };
    #[cfg(not(unix))]
    let terminated = std::future::ready(None);
    tokio::select! {
        Ok(()) = tokio::signal::ctrl_c() => {}
        Some(()) = terminated => {}
        else => std::future::pending().await,
    }
}
