//! Slows the writes of one Secret while they fail, or while somebody keeps undoing them.
//!
//! Each such write is a strike, and doubles the pause before the next. One strike is forgiven every
//! minute. So a single edit is repaired at once, and a fight costs two writes a minute.

use std::time::Duration;

use jiff::Timestamp;

use crate::rules::time::{later, until};

const MOST_STRIKES: u32 = 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const FORGIVEN_AFTER: Duration = Duration::from_mins(1);
/// A tenant must not be able to delay its own revocation by fighting beforehand. So for this long
/// after its entitlements have changed, no pause is longer than [`EASED_PAUSE`].
const EASED_FOR: Duration = Duration::from_secs(10);
const EASED_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, Default)]
pub struct Brake {
    struck_at: Timestamp,
    /// When every strike will have been forgiven.
    forgiven_at: Timestamp,
    eased_until: Timestamp,
}

impl Brake {
    pub fn strike(&mut self, now: Timestamp) {
        let owed = until(self.forgiven_at, now) + FORGIVEN_AFTER;
        self.forgiven_at = later(now, owed.min(FORGIVEN_AFTER * MOST_STRIKES));
        self.struck_at = now;
    }

    /// Notes that the namespace's entitlements have changed.
    pub fn ease(&mut self, now: Timestamp) {
        self.eased_until = later(now, EASED_FOR);
    }

    /// The strikes that had not been forgiven at `time`.
    fn strikes(&self, time: Timestamp) -> u32 {
        let owed = until(self.forgiven_at, time).as_millis();
        let strikes = u32::try_from(owed.div_ceil(FORGIVEN_AFTER.as_millis()));
        strikes.unwrap_or(MOST_STRIKES).min(MOST_STRIKES)
    }

    /// When the next write may be made, unless that is `now`.
    pub fn holds_until(&self, now: Timestamp) -> Option<Timestamp> {
        let mut pause = LONGEST_PAUSE / (1 << (MOST_STRIKES - self.strikes(self.struck_at)));
        if now < self.eased_until {
            pause = pause.min(EASED_PAUSE);
        }
        // A strike that lies in the future shows that the clock was set back.
        Some(later(self.struck_at, pause))
            .filter(|&end| (self.struck_at..end).contains(&now) && !self.is_at_rest(now))
    }

    /// Whether there have been too many strikes for an accident.
    pub fn shows_a_fight(&self, now: Timestamp) -> bool {
        self.strikes(now) >= MOST_STRIKES / 2
    }

    pub fn is_at_rest(&self, now: Timestamp) -> bool {
        self.forgiven_at <= now
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::time::minute;

    /// Strikes whenever the brake allows, from minute 1 to minute 11. Returns how often that was.
    fn fight(brake: &mut Brake) -> usize {
        let (mut now, mut writes) = (minute(1), 0);
        while now < minute(11) {
            brake.strike(now);
            writes += 1;
            now = brake.holds_until(now).unwrap();
        }
        writes
    }

    #[test]
    fn a_write_that_is_always_undone_slows_to_twice_a_minute() {
        let mut brake = Brake::default();
        assert_eq!(fight(&mut brake), 29);
        assert!(brake.shows_a_fight(minute(11)) && brake.is_at_rest(minute(21)));
    }

    #[test]
    fn a_strike_now_and_then_costs_a_moment() {
        let mut brake = Brake::default();
        for now in (1..100).map(minute) {
            assert_eq!(brake.holds_until(now), None);
            brake.strike(now);
            assert_eq!(until(brake.holds_until(now).unwrap(), now).as_millis(), 58);
        }
    }

    #[test]
    fn a_fight_does_not_delay_a_revocation() {
        let mut brake = Brake::default();
        fight(&mut brake);
        brake.strike(minute(11));
        brake.ease(minute(11));
        assert_eq!(
            brake.holds_until(minute(11)),
            Some(minute(11) + EASED_PAUSE)
        );
    }
}
