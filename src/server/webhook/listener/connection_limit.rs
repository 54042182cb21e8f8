//! Who gives way when every connection is taken, so that no one peer can hold them all.

use std::{cmp::Reverse, collections::HashMap, net::IpAddr, sync::Arc, time::Instant};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// One connection.
#[derive(Clone, Default)]
pub struct Place {
    /// `None` while it has a request in flight.
    idle_since: Arc<Mutex<Option<Instant>>>,
    /// Set by the connection when it has ended, or by [`Places`] to end it.
    pub closed: CancellationToken,
}

impl Place {
    pub fn set_busy(&self, is_busy: bool) {
        *self.idle_since.lock() = (!is_busy).then(Instant::now);
    }
}

pub struct Places {
    limit: usize,
    /// Oldest first.
    taken: Vec<(IpAddr, Place)>,
}

impl Places {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            taken: Vec::new(),
        }
    }

    /// Also says whether one was closed to keep within the limit, which may be the new one.
    pub fn take(&mut self, peer: IpAddr) -> (Place, bool) {
        let place = Place::default();
        place.set_busy(false);
        self.taken.push((peer, place.clone()));
        if self.taken.len() > self.limit {
            self.taken.retain(|(_, place)| !place.closed.is_cancelled());
        }
        let loser = (self.taken.len() > self.limit)
            .then(|| self.loser())
            .flatten();
        if let Some(index) = loser {
            self.taken.remove(index).1.closed.cancel();
        }
        (place, loser.is_some())
    }

    /// Of the peer with the most: the one that has been idle longest, or else the oldest.
    fn loser(&self) -> Option<usize> {
        let mut counts = HashMap::<_, usize>::new();
        for (peer, _) in &self.taken {
            *counts.entry(peer).or_default() += 1;
        }
        let oldest_last = self.taken.iter().enumerate().rev();
        let (index, _) = oldest_last.max_by_key(|(_, (peer, place))| {
            (counts.get(peer), place.idle_since.lock().map(Reverse))
        })?;
        Some(index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which are closed after these have come, each a peer and whether it gets busy.
    fn closed(arrivals: &[(u8, bool)]) -> Vec<usize> {
        let mut places = Places::new(3);
        let arrive = |&(peer, is_busy): &(u8, bool)| {
            let (place, _) = places.take([10, 0, 0, peer].into());
            place.set_busy(is_busy);
            place
        };
        let all: Vec<_> = arrivals.iter().map(arrive).collect();
        (0..all.len())
            .filter(|&index| all[index].closed.is_cancelled())
            .collect()
    }

    #[test]
    fn the_greediest_peer_gives_way_with_an_idle_connection_first() {
        assert_eq!(
            closed(&[(1, false), (2, false), (2, false), (2, false), (2, false)]),
            [1, 2]
        );
        assert_eq!(closed(&[(2, true), (2, false), (2, true), (1, false)]), [1]);
        assert_eq!(closed(&[(2, true), (2, true), (2, true), (1, false)]), [0]);
        assert_eq!(closed(&[(1, true), (1, true), (1, true), (1, false)]), [3]);
    }

    #[test]
    fn a_connection_that_has_ended_makes_room() {
        let (mut places, peer) = (Places::new(1), [10, 0, 0, 1].into());
        places.take(peer).0.closed.cancel();
        assert!(!places.take(peer).1);
        assert!(places.take(peer).1);
    }
}
