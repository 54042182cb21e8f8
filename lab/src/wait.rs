//! Waiting on conditions.

use std::{
    fmt::Debug,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use tokio::time::{sleep, timeout};

/// Only a failing test waits this long, so it allows for a very busy machine.
pub(crate) const PATIENCE: Duration = Duration::from_mins(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);
/// The most that a slow probe stretches the pause to.
const LONGEST_REST: Duration = Duration::from_secs(2);

/// Repeats `probe` until it succeeds. A timeout shows its last error, so say there what was seen.
pub async fn eventually<T, F: Future<Output = Result<T>>>(
    what: &str,
    probe: impl FnMut() -> F,
) -> Result<T> {
    eventually_within(PATIENCE, what, probe).await
}

pub async fn eventually_within<T, F: Future<Output = Result<T>>>(
    limit: Duration,
    what: &str,
    mut probe: impl FnMut() -> F,
) -> Result<T> {
    let mut last = anyhow!("the first attempt never ended");
    let attempts = async {
        let mut pause = Duration::from_millis(20);
        loop {
            let start = Instant::now();
            match probe().await {
                Ok(value) => return value,
                Err(error) => last = error,
            }
            // A probe that runs a program would otherwise take the CPU from what it waits for.
            sleep((start.elapsed() * 2).min(LONGEST_REST).max(pause)).await;
            pause = LONGEST_PAUSE.min(pause * 3 / 2);
        }
    };
    let outcome = timeout(limit, attempts).await;
    outcome.map_err(|_| last.context(format!("waited {limit:?} in vain until {what}")))
}

/// Repeats `observe` until `accept` likes what it returns. A timeout shows the last value.
pub async fn until<T: Debug, F: Future<Output = Result<T>>>(
    what: &str,
    mut observe: impl FnMut() -> F,
    accept: impl Fn(&T) -> bool,
) -> Result<T> {
    let accept = &accept;
    eventually(what, || {
        let observed = observe();
        async move {
            let value = observed.await?;
            ensure!(accept(&value), "last saw {value:?}");
            Ok(value)
        }
    })
    .await
}

/// Waits until the wall clock is past `time`, such as a token's expiry.
pub async fn clock_passes(time: Timestamp) -> Result<()> {
    let now = || async { Ok(Timestamp::now()) };
    until(&format!("it is {time}"), now, |now| *now > time).await?;
    Ok(())
}

/// Requires `probe` to succeed again and again for `period`: for what must not happen.
pub async fn throughout<T, F: Future<Output = Result<T>>>(
    period: Duration,
    what: &str,
    mut probe: impl FnMut() -> F,
) -> Result<()> {
    let start = Instant::now();
    loop {
        probe().await.with_context(|| {
            format!("after {:?} it no longer held that {what}", start.elapsed())
        })?;
        if start.elapsed() >= period {
            return Ok(());
        }
        sleep(LONGEST_PAUSE).await;
    }
}
