//! The wall clock. A test can tie it to tokio's, so that paused time moves both.

use jiff::Timestamp;

pub fn now() -> Timestamp {
    #[cfg(test)]
    if let Some((start, started)) = tests::TIED.get() {
        return start + started.elapsed();
    }
    Timestamp::now()
}

#[cfg(test)]
pub mod tests {
    use std::cell::Cell;

    use tokio::time::Instant;

    use super::*;

    thread_local! {
        pub(super) static TIED: Cell<Option<(Timestamp, Instant)>> = const { Cell::new(None) };
    }

    /// From here on, this thread's wall clock follows its runtime's.
    pub fn tie_to_tokio() {
        let start = "2030-01-01T00:00:00Z".parse().unwrap();
        TIED.set(Some((start, Instant::now())));
    }
}
