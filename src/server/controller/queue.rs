//! A priority queue that holds each key once.

use std::collections::{BTreeMap, BTreeSet};

pub struct Queue<K, P> {
    /// A hash map would keep the room that an installation took.
    ranks: BTreeMap<K, P>,
    order: BTreeSet<(P, K)>,
}

impl<K, P> Default for Queue<K, P> {
    fn default() -> Self {
        Self {
            ranks: BTreeMap::new(),
            order: BTreeSet::new(),
        }
    }
}

impl<K: Clone + Ord, P: Copy + Ord> Queue<K, P> {
    /// Files `key` at `rank`, in place of wherever it was, or takes it out. Returns whether it was in.
    pub fn set(&mut self, key: &K, rank: Option<P>) -> bool {
        let was = self.ranks.remove(key);
        if let Some(rank) = was {
            self.order.remove(&(rank, key.clone()));
        }
        if let Some(rank) = rank {
            self.ranks.insert(key.clone(), rank);
            self.order.insert((rank, key.clone()));
        }
        was.is_some()
    }

    /// The key of the lowest rank.
    pub fn first(&self) -> Option<(K, P)> {
        self.order.first().map(|(rank, key)| (key.clone(), *rank))
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::rules::{reconcile::Priority, time::minute};

    #[test]
    fn revocations_go_first_then_secrets_in_order_of_expiry_and_then_those_that_failed() {
        let mut queue = Queue::default();
        queue.set(&"failed", Some(Priority::Retry(Timestamp::MIN)));
        queue.set(&"later", Some(Priority::Expiry(minute(1))));
        queue.set(&"later", Some(Priority::Expiry(minute(9))));
        queue.set(&"sooner", Some(Priority::Expiry(minute(5))));
        queue.set(&"missing", Some(Priority::Expiry(Timestamp::MIN)));
        queue.set(&"revoked", Some(Priority::Revocation));
        let order = std::iter::from_fn(|| {
            let (key, _) = queue.first()?;
            queue.set(&key, None);
            Some(key)
        });
        assert_eq!(
            order.collect::<Vec<_>>(),
            ["revoked", "missing", "sooner", "later", "failed"]
        );
    }
}
