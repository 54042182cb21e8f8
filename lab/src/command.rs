//! Running programs and capturing what they print.

use std::{ffi::OsStr, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;
use tokio::{io::AsyncWriteExt, process::Child};

const DEADLINE: Duration = Duration::from_mins(6);

pub fn kubectl(args: &[&str]) -> Command {
    Command::new("kubectl", args)
}

/// Helm 4.
pub fn helm(args: &[&str]) -> Command {
    Command::new("helm", args)
}

pub fn helm3(args: &[&str]) -> Command {
    Command::new("helm3", args)
}

pub fn crane(args: &[&str]) -> Command {
    Command::new("crane", args)
}

pub fn flux(args: &[&str]) -> Command {
    Command::new("flux", args)
}

/// The binary that `./dev` built, run outside the cluster as its administrator.
pub fn pullkey(args: &[&str]) -> Command {
    Command::new("pullkey", args)
}

#[must_use = "a command does nothing until it is run"]
pub struct Command {
    inner: tokio::process::Command,
    stdin: Vec<u8>,
    docker_config: Option<String>,
    deadline: Duration,
}

#[derive(Debug)]
pub struct Output {
    /// `None` when a signal ended the program.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn succeeded(&self) -> bool {
        self.code == Some(0)
    }

    /// Both streams.
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }
}

impl Command {
    pub fn new(program: impl AsRef<OsStr>, args: &[&str]) -> Self {
        let mut inner = tokio::process::Command::new(program);
        inner.args(args).kill_on_drop(true);
        Self {
            inner,
            stdin: Vec::new(),
            docker_config: None,
            deadline: DEADLINE,
        }
    }

    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.inner.arg(arg);
        self
    }

    pub fn args(mut self, args: &[&str]) -> Self {
        self.inner.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.inner.env(name, value);
        self
    }

    pub fn current_dir(mut self, directory: impl AsRef<Path>) -> Self {
        self.inner.current_dir(directory);
        self
    }

    pub fn stdin(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.stdin = input.into();
        self
    }

    /// For one that compiles pullkey.
    pub fn patiently(mut self) -> Self {
        self.deadline = Duration::from_hours(1);
        self
    }

    /// Gives crane, flux or Helm these registry credentials and no others.
    pub fn docker_config(mut self, config: &Value) -> Self {
        self.docker_config = Some(config.to_string());
        self
    }

    /// Runs to the end, whatever the exit code.
    pub async fn output(mut self) -> Result<Output> {
        let _credentials = self.write_docker_config()?;
        let line = self.line();
        let piped = self
            .inner
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = piped
            .spawn()
            .with_context(|| format!("cannot start `{line}`"))?;
        let mut stdin = child.stdin.take().context("the child has no stdin")?;
        // A program may end without reading its input.
        let feed = async move { stdin.write_all(&self.stdin).await.ok() };
        let finish = async { tokio::join!(feed, child.wait_with_output()).1 };
        let output = tokio::time::timeout(self.deadline, finish)
            .await
            .with_context(|| format!("`{line}` never ended"))??;
        Ok(Output {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        })
    }

    /// Requires success, and returns the standard output.
    pub async fn run(self) -> Result<String> {
        let line = self.line();
        let output = self.output().await?;
        ensure!(output.succeeded(), "`{line}` failed:\n{}", output.text());
        Ok(output.stdout)
    }

    /// Requires success, and parses the standard output.
    pub async fn json(self) -> Result<Value> {
        let stdout = self.run().await?;
        serde_json::from_str(&stdout).with_context(|| format!("this is not JSON:\n{stdout}"))
    }

    /// Requires failure, and returns both streams.
    pub async fn failure(self) -> Result<String> {
        let line = self.line();
        let output = self.output().await?;
        ensure!(
            !output.succeeded(),
            "`{line}` should have failed:\n{}",
            output.text()
        );
        Ok(output.text())
    }

    /// Starts a server that writes both streams to `log`, and is killed when the child is dropped.
    pub fn spawn(mut self, log: &Path) -> Result<Child> {
        let log = std::fs::File::create(log)?;
        let child = self
            .inner
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn();
        child.with_context(|| format!("cannot start `{}`", self.line()))
    }

    fn write_docker_config(&mut self) -> Result<Option<TempDir>> {
        let Some(config) = &self.docker_config else {
            return Ok(None);
        };
        let directory = TempDir::new()?;
        let file = directory.path().join("config.json");
        std::fs::write(&file, config)?;
        self.inner
            .env("DOCKER_CONFIG", directory.path())
            .env("HELM_REGISTRY_CONFIG", file);
        Ok(Some(directory))
    }

    fn line(&self) -> String {
        let command = self.inner.as_std();
        let words = std::iter::once(command.get_program()).chain(command.get_args());
        words
            .map(OsStr::to_string_lossy)
            .collect::<Vec<_>>()
            .join(" ")
    }
}
