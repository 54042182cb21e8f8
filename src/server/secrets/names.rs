//! The repositories that pods have named, until their namespace's Secret covers them.
//!
//! Anyone who reaches the port can send a review, so each namespace has a rate, and the queue a size.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::config::Host;

/// Enough for a large first deployment.
pub const BURST: u32 = 200;
/// After the burst, one new name in this time.
const SPACING: Duration = Duration::from_secs(1);
const MAX_QUEUED: usize = 20_000;

/// Names by registry.
pub type Names = Vec<(Host, String)>;

#[derive(Default)]
pub struct Queue(Mutex<HashMap<Arc<str>, Line>>);

struct Line {
    names: Names,
    /// When the whole burst is available again.
    rested_at: Instant,
}

impl Queue {
    /// Returns the names that there was no room for.
    pub fn add(&self, namespace: &Arc<str>, names: &Names) -> Names {
        let (mut lines, now) = (self.0.lock(), Instant::now());
        let mut room = MAX_QUEUED.saturating_sub(lines.values().map(|line| line.names.len()).sum());
        let line = lines.entry(namespace.clone()).or_insert_with(|| Line {
            names: Vec::new(),
            rested_at: now,
        });
        let mut refused = Vec::new();
        for name in names {
            let rested_at = line.rested_at.max(now) + SPACING;
            if line.names.contains(name) {
            } else if room == 0 || rested_at > now + SPACING * BURST {
                refused.push(name.clone());
            } else {
                line.names.push(name.clone());
                (line.rested_at, room) = (rested_at, room - 1);
            }
        }
        refused
    }

    /// Drops the names that are no longer `wanted`, and returns the rest.
    pub fn retain(&self, namespace: &str, wanted: impl Fn(&(Host, String)) -> bool) -> Names {
        let mut lines = self.0.lock();
        let Some(line) = lines.get_mut(namespace) else {
            return Vec::new();
        };
        line.names.retain(wanted);
        line.names.clone()
    }

    /// Those that have names waiting.
    pub fn namespaces(&self) -> Vec<Arc<str>> {
        let mut lines = self.0.lock();
        lines.retain(|_, line| !line.names.is_empty() || line.rested_at > Instant::now());
        let waiting = lines.iter().filter(|(_, line)| !line.names.is_empty());
        waiting.map(|(namespace, _)| namespace.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(range: std::ops::Range<u32>) -> Names {
        range
            .map(|n| ("a.azurecr.io".parse().unwrap(), format!("shop/{n}")))
            .collect()
    }

    #[tokio::test(start_paused = true)]
    async fn a_namespace_gets_a_burst_and_then_a_name_a_second_and_holds_up_no_other() {
        let (queue, shop, bank) = (Queue::default(), "shop".into(), "bank".into());
        assert_eq!(queue.add(&shop, &names(0..201)), names(200..201));
        assert_eq!(queue.add(&shop, &names(0..200)), []);
        assert_eq!(queue.add(&bank, &names(0..1)), []);

        queue.retain("shop", |_| false);
        assert_eq!(queue.namespaces(), [bank]);
        tokio::time::sleep(Duration::from_mins(1)).await;
        assert_eq!(queue.add(&shop, &names(200..261)), names(260..261));
    }
}
