//! What the kernel knows of a process.

use std::{fs, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use lab::{Installation, Replica, eventually_within};
use tokio::{
    process::Command,
    time::{Instant, sleep},
};

use crate::fleet::PATIENCE;

#[derive(Clone, Copy)]
pub struct Process(pub u32);

impl Process {
    /// Containers share the lab's PID namespace as children, so their processes show in `/proc`.
    pub fn of(replica: &Replica) -> Result<Self> {
        let marker = format!("POD_NAME={}\0", replica.name);
        let found = Self::matching("environ", |environ| environ.contains(&marker))?.next();
        found.with_context(|| format!("found no process of {}", replica.name))
    }

    fn matching(file: &str, accept: impl Fn(&str) -> bool) -> Result<impl Iterator<Item = Self>> {
        let pids = fs::read_dir("/proc")?
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        Ok(pids
            .map(Self)
            .filter(move |process| process.read(file).is_ok_and(|text| accept(&text))))
    }

    pub async fn all(pullkey: &Installation) -> Result<Vec<Self>> {
        pullkey.replicas().await?.iter().map(Self::of).collect()
    }

    /// Time on a CPU, in the kernel too, over all threads.
    pub fn cpu_seconds(self) -> Result<f64> {
        let mut nanoseconds = 0.0;
        for task in fs::read_dir(format!("/proc/{}/task", self.0))? {
            // A thread of the blocking pool may end between the listing and the read.
            let stat = fs::read_to_string(task?.path().join("schedstat")).unwrap_or_default();
            nanoseconds += first_number(&stat).unwrap_or_default();
        }
        Ok(nanoseconds / 1e9)
    }

    /// The most that has ever been resident, the program's own pages included.
    pub fn peak_mib(self) -> Result<f64> {
        Ok(self.number_after("status", "VmHWM:")? / 1024.0)
    }

    pub fn resident_mib(self) -> Result<f64> {
        Ok(self.number_after("status", "VmRSS:")? / 1024.0)
    }

    pub fn received_bytes(self) -> Result<f64> {
        self.number_after("net/dev", "eth0:")
    }

    fn number_after(self, file: &str, label: &str) -> Result<f64> {
        let text = self.read(file)?;
        let number = text
            .split_once(label)
            .and_then(|(_, rest)| first_number(rest));
        number.with_context(|| format!("{file} has no {label}"))
    }

    fn read(self, file: &str) -> Result<String> {
        Ok(fs::read_to_string(format!("/proc/{}/{file}", self.0))?)
    }
}

/// The CPU time so far of every process that runs this program.
pub fn cpu_seconds_of(program: &str) -> Result<f64> {
    Process::matching("comm", |name| name.trim() == program)?
        .map(Process::cpu_seconds)
        .sum()
}

/// Runs a command, and returns its seconds and its peak in MiB, as last seen before it ended.
pub async fn cost_of(program: &str, args: &[&str]) -> Result<(f64, f64)> {
    let (start, mut peak) = (Instant::now(), 0.0);
    let mut child = Command::new(program)
        .args(args)
        .stdout(Stdio::null())
        .spawn()?;
    let process = Process(child.id().context("it has ended")?);
    loop {
        tokio::select! {
            status = child.wait() => {
                ensure!(status?.success(), "{program} failed");
                return Ok((start.elapsed().as_secs_f64(), peak));
            }
            () = sleep(Duration::from_millis(5)) => peak = process.peak_mib().unwrap_or(peak),
        }
    }
}

/// The highest peak among the replicas.
pub async fn peak_mib(pullkey: &Installation) -> Result<f64> {
    let mut processes = Process::all(pullkey).await?.into_iter();
    processes.try_fold(0.0, |peak, process| Ok(process.peak_mib()?.max(peak)))
}

/// Returns when no replica is receiving a list any more.
pub async fn until_quiet(pullkey: &Installation) -> Result<()> {
    let processes = Process::all(pullkey).await?;
    let received = || {
        processes
            .iter()
            .map(|process| process.received_bytes())
            .sum::<Result<f64>>()
    };
    eventually_within(PATIENCE, "the replicas have listed everything", || async {
        let before = received()?;
        sleep(Duration::from_secs(3)).await;
        let lately = received()? - before;
        ensure!(lately < 3e5, "they have just received {lately} bytes");
        Ok(())
    })
    .await
}

fn first_number(text: &str) -> Option<f64> {
    text.split_whitespace().next()?.parse().ok()
}
