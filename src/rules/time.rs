//! Arithmetic on times that cannot overflow, since a Secret's record can hold any date.

use std::time::Duration;

use jiff::Timestamp;

/// `time + wait`, stopping at the end of time.
pub fn later(time: Timestamp, wait: Duration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// `time` as it is stored.
pub fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// How long it is from `now` until `time`, or zero.
pub fn until(time: Timestamp, now: Timestamp) -> Duration {
    time.duration_since(now).try_into().unwrap_or_default()
}

/// The earliest of the moments at which something has to be looked at again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NextLook(pub Option<Timestamp>);

impl NextLook {
    pub fn by(&mut self, time: Timestamp) {
        self.0 = Some(self.0.map_or(time, |next| next.min(time)));
    }

    /// Whether `time` has come. If not, it is noted as a moment to look again.
    pub fn has_come(&mut self, time: Timestamp, now: Timestamp) -> bool {
        if time > now {
            self.by(time);
        }
        time <= now
    }
}

#[cfg(test)]
pub fn minute(minute: i64) -> Timestamp {
    Timestamp::from_second(minute * 60).unwrap()
}
