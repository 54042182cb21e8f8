//! What follows the last installation: a renewal, many pods, a re-list, a restart, and the commands.

use anyhow::{Result, ensure};
use axum::http::Request;
use lab::{Namespace, eventually_within, idle_pod};
use serde_json::json;
use tokio::time::Instant;

use crate::{
    fleet::{
        PATIENCE, Writes, {self},
    },
    pods,
    process::{
        Process, {self},
    },
    sweep::Bench,
};

/// The API server's garbage collection doubles the time of some runs.
const COMMAND_RUNS: usize = 7;

impl Bench<'_> {
    pub async fn steady_state(&mut self, writes: &Writes) -> Result<()> {
        self.renewal(writes).await?;
        let pods = self.size * 27 / 20;
        eprintln!("Creating {pods} pods that are never scheduled");
        fleet::for_each(pods, async |_| {
            let namespace =
                Namespace::existing(&self.lab, &fleet::name(fastrand::u32(..self.size)));
            namespace
                .create("pods", &idle_pod(&self.setup.image))
                .await
                .map(drop)
        })
        .await?;
        self.add("pods", pods.into());
        self.relist().await?;
        eprintln!("Restarting pullkey, and timing its commands");
        // The usual period, since a renewal would disturb what is left.
        let upgrade = self.setup.pullkey.upgrade(json!({"renewEvery": null}));
        let (peak, seconds) = Box::pin(pods::peak_through(upgrade, &self.setup)).await?;
        self.add("memory", peak);
        self.add("restart", seconds);
        self.commands().await
    }

    async fn commands(&mut self) -> Result<()> {
        let secret = self.setup.pullkey.secret_name();
        for _ in 0..COMMAND_RUNS {
            let (list, start) = (
                format!("/api/v1/secrets?fieldSelector=metadata.name%3D{secret}"),
                Instant::now(),
            );
            self.lab
                .client
                .request_text(Request::get(list).body(Vec::new())?)
                .await?;
            self.add("list", start.elapsed().as_secs_f64());
            for args in [
                &["access"][..],
                &["status"],
                &["doctor", "-n", &fleet::name(0)],
            ] {
                let (seconds, _) = process::cost_of("pullkey", args).await?;
                self.add(args[0], seconds);
            }
        }
        Ok(())
    }

    async fn renewal(&mut self, writes: &Writes) -> Result<()> {
        let period = self.period();
        eprintln!("Waiting for the renewal, {period:?} after the start");
        let times = writes.first(2 * self.size).await?;
        let renewal = &times[self.size as usize..];
        self.add("renewal.period", period.as_secs_f64());
        self.add("renewal.seconds", fleet::seconds(renewal[0], renewal));
        Ok(())
    }

    /// A new API server has no history, so every watch has to list again.
    async fn relist(&self) -> Result<()> {
        eprintln!("Restarting the API server, to force a re-list");
        let processes = Process::all(&self.setup.pullkey).await?;
        let before: Vec<_> = processes
            .iter()
            .map(|process| process.received_bytes())
            .collect::<Result<_>>()?;
        self.lab.restart_api_server().await?;
        // A namespace's Secret, three accounts and itself come to more than this.
        let expected = 5000.0 * f64::from(self.size);
        for (process, before) in processes.iter().zip(before) {
            eventually_within(
                PATIENCE,
                "the replica has listed everything again",
                || async {
                    let all = process.received_bytes()? - before;
                    ensure!(all > expected, "it has received {all} bytes");
                    Ok(())
                },
            )
            .await?;
        }
        process::until_quiet(&self.setup.pullkey).await
    }
}
