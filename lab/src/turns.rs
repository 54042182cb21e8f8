//! When each test gets the lab: a few at once, the longest first, and those that need it alone last.
//!
//! The test runner knows only the alphabet, so `./dev test` has it start every test, and they queue
//! here. The order saves time and nothing more: no test may depend on it.

use std::{
    collections::BTreeMap,
    env, fs,
    num::NonZeroU16,
    sync::{Arc, LazyLock, OnceLock},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::{
    runtime::Runtime,
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot},
    time::timeout,
};

/// Enough to keep two cores busy. With more, tests start to miss their deadlines.
const AT_ONCE: u16 = 10;
/// The tests arrive in a burst, which is over after a pause this long.
const LULL: Duration = Duration::from_millis(300);

static ARRIVALS: OnceLock<mpsc::UnboundedSender<Waiting>> = OnceLock::new();
/// How many seconds each test took when it last ran, kept in the file that `LAB_TIMES` names.
static TIMES: LazyLock<Mutex<BTreeMap<String, u64>>> = LazyLock::new(|| {
    let stored = env::var_os("LAB_TIMES").and_then(|file| fs::read(file).ok());
    let times = stored.and_then(|bytes| serde_json::from_slice(&bytes).ok());
    Mutex::new(times.unwrap_or_default())
});

/// Ends when it is dropped.
pub(crate) struct Turn {
    pub alone: bool,
    test: String,
    start: Instant,
    _places: OwnedSemaphorePermit,
}

struct Waiting {
    alone: bool,
    /// `None` for a test that has never run, which may be long.
    seconds: Option<u64>,
    admit: oneshot::Sender<OwnedSemaphorePermit>,
}

impl Turn {
    /// `runtime` has to outlive every test.
    pub async fn take(runtime: &Runtime, alone: bool) -> Result<Self> {
        let at_once = match env::var("LAB_AT_ONCE") {
            Ok(text) => (text.parse().map(NonZeroU16::get))
                .context("LAB_AT_ONCE has to be a number above 0")?,
            Err(_) => AT_ONCE,
        };
        let arrivals = ARRIVALS.get_or_init(|| {
            let (sender, receiver) = mpsc::unbounded_channel();
            runtime.spawn(admit_in_order(receiver, at_once));
            sender
        });
        // The test runner names each thread after its test.
        let test = thread::current().name().unwrap_or_default().to_owned();
        let (seconds, (admit, admitted)) = (TIMES.lock().get(&test).copied(), oneshot::channel());
        arrivals.send(Waiting {
            alone,
            seconds,
            admit,
        })?;
        Ok(Self {
            _places: admitted.await?,
            start: Instant::now(),
            alone,
            test,
        })
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut times = TIMES.lock();
        times.insert(self.test.clone(), self.start.elapsed().as_secs());
        if let (Some(file), Ok(text)) = (
            env::var_os("LAB_TIMES"),
            serde_json::to_string_pretty(&*times),
        ) {
            // Without the file, the next run is only slower.
            fs::write(file, text).ok();
        }
    }
}

async fn admit_in_order(mut arrivals: mpsc::UnboundedReceiver<Waiting>, at_once: u16) {
    let places = Arc::new(Semaphore::new(at_once.into()));
    while let Some(first) = arrivals.recv().await {
        let mut queue = vec![first];
        while let Ok(Some(next)) = timeout(LULL, arrivals.recv()).await {
            queue.push(next);
        }
        loop {
            queue.extend(std::iter::from_fn(|| arrivals.try_recv().ok()));
            queue.sort_by_key(|test| (!test.alone, test.seconds.unwrap_or(u64::MAX)));
            let Some(next) = queue.pop() else { break };
            let needed = if next.alone { at_once } else { 1 };
            if let Ok(taken) = places.clone().acquire_many_owned(needed.into()).await {
                next.admit.send(taken).ok();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{StreamExt, stream::FuturesUnordered};
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn unknown_and_long_tests_go_first_two_at_once_and_a_lone_one_last() {
        let (arrivals, receiver) = mpsc::unbounded_channel();
        tokio::spawn(admit_in_order(receiver, 2));
        let zero = Instant::now() + LULL;
        let run = async |(name, alone, seconds): (&'static str, bool, Option<u64>)| {
            let (admit, admitted) = oneshot::channel();
            let waiting = Waiting {
                alone,
                seconds,
                admit,
            };
            arrivals.send(waiting).unwrap();
            let _places = admitted.await.unwrap();
            let start = zero.elapsed().as_secs();
            sleep(Duration::from_secs(seconds.unwrap_or(5))).await;
            (name, start)
        };
        let tests = [
            ("alone", true, Some(60)),
            ("short", false, Some(1)),
            ("long", false, Some(30)),
            ("new", false, None),
        ];
        let running: FuturesUnordered<_> = tests.into_iter().map(run).collect();
        assert_eq!(
            running.collect::<Vec<_>>().await,
            [("new", 0), ("short", 5), ("long", 0), ("alone", 30)]
        );
    }
}
