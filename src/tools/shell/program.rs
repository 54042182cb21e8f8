//! Runs `az`, Helm or kubectl. No shell is involved, and no secret is ever an argument.

use std::{
    ffi::OsStr,
    io,
    path::Path,
    process::Stdio,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{Child, Command},
};

use crate::rules::problem::printable;

const LAST_LINES: usize = 15;
const TIME_TO_STOP: Duration = Duration::from_secs(20);

pub struct Program<'a> {
    name: &'static str,
    command: Command,
    input: &'a str,
    on_line: &'a dyn Fn(&str),
}

pub struct Output {
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

impl<'a> Program<'a> {
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            command: Command::new(name),
            input: "",
            on_line: &|_| {},
        }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn within(mut self, directory: &Path) -> Self {
        self.command.current_dir(directory);
        self
    }

    pub fn input(self, input: &'a str) -> Self {
        Self { input, ..self }
    }

    /// `on_line` gets each line of standard output as it comes.
    pub fn watched(self, on_line: &'a dyn Fn(&str)) -> Self {
        Self { on_line, ..self }
    }

    /// Its standard output, if it succeeds.
    pub async fn run(self) -> Result<String> {
        let output = self.output().await?;
        if output.succeeded {
            Ok(output.stdout)
        } else {
            Err(anyhow!(last_lines(&output.stderr)))
        }
    }

    pub async fn output(mut self) -> Result<Output> {
        let name = self.name;
        self.command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let spawned = self.command.kill_on_drop(true).spawn();
        let mut running = Running(spawned.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => anyhow!("`{name}` is not installed, or is not on the PATH"),
            _ => anyhow!("cannot run `{name}`: {error}"),
        })?);
        // The two outputs stay with the child, so that it can still write while it is being stopped.
        let child = &mut running.0;
        let pipes = (child.stdin.take())
            .zip(child.stdout.as_mut())
            .zip(child.stderr.as_mut());
        let ((mut input, output), errors) = pipes.context("a pipe is missing")?;
        let (mut stdout, mut stderr) = (String::new(), Vec::new());
        // It may end without reading, and its exit code says whether that matters.
        let feed = async move { Ok(input.write_all(self.input.as_bytes()).await.ok()) };
        let follow = async {
            let mut lines = BufReader::new(output).split(b'\n');
            while let Some(line) = lines.next_segment().await? {
                let line = String::from_utf8_lossy(&line);
                (self.on_line)(printable(&line).trim());
                stdout.extend([&line, "\n"]);
            }
            Ok(())
        };
        tokio::try_join!(feed, follow, errors.read_to_end(&mut stderr))?;
        let status = child.wait().await?;
        Ok(Output {
            succeeded: status.success(),
            stdout,
            stderr: String::from_utf8_lossy(&stderr).into(),
        })
    }
}

/// A program that is asked to stop when its work is abandoned, as after Ctrl-C. Helm then notes
/// that its change has failed. If it were killed, the release would stay locked.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        // On Windows, Ctrl-C reaches every program of the console.
        #[cfg(unix)]
        if let Some(pid) = self
            .0
            .id()
            .and_then(|id| rustix::process::Pid::from_raw(id.try_into().ok()?))
        {
            rustix::process::kill_process(pid, rustix::process::Signal::INT).ok();
        }
        let start = Instant::now();
        while matches!(self.0.try_wait(), Ok(None)) && start.elapsed() < TIME_TO_STOP {
            thread::sleep(Duration::from_millis(20));
        }
    }
}

/// Where a program says why it failed.
pub fn last_lines(text: &str) -> String {
    let lines: Vec<_> = text
        .lines()
        .filter(|line| !line.trim().is_empty())
        .map(printable)
        .collect();
    lines[lines.len().saturating_sub(LAST_LINES)..].join("\n")
}
