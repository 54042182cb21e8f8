//! A registry's login, what it was issued for, and when it is due.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use secrecy::SecretString;

use super::terms::{IdentityKind, Terms};
use crate::{config::Host, rules::time::later};

/// The user name that goes with every ACR token.
pub const USERNAME: &str = "00000000-0000-0000-0000-000000000000";

const SHORTEST_PERIOD: Duration = Duration::from_secs(1);

/// One registry's entry in a Secret.
#[derive(Clone, Debug)]
pub struct Credential {
    pub server: Host,
    pub terms: Terms,
    pub lifetime: Lifetime,
    /// The repositories that its tokens name, with those that matter most first.
    pub names: Vec<String>,
    pub username: String,
    pub password: SecretString,
    /// The tokens for what does not fit in `password`, by what follows `HOST/` in their keys.
    pub paths: BTreeMap<String, SecretString>,
}

impl Credential {
    pub fn is_static(&self) -> bool {
        self.terms.identity.kind == IdentityKind::Static
    }

    /// The token under the longest key that matches, which is the one that every reader tries.
    pub fn password_for(&self, repository: &str) -> &SecretString {
        let mut paths = self.paths.iter();
        let found = paths.rfind(|(path, _)| repository.starts_with(*path));
        found.map_or(&self.password, |(_, password)| password)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lifetime {
    /// When pullkey received the token. ACR backdates the token's own `iat`.
    pub issued_at: Timestamp,
    pub expires_at: Timestamp,
}

/// When tokens are renewed.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    pub renew_every: Duration,
    /// The time of the last `pullkey refresh`. Whatever is older is due then.
    pub refresh_at: Timestamp,
}

impl Schedule {
    /// Whether a refresh is waiting for something that was last begun at `begun_at` to be done again.
    pub fn awaits_repeat(self, begun_at: Timestamp, now: Timestamp) -> bool {
        begun_at < self.refresh_at && self.refresh_at <= now
    }
}

impl Lifetime {
    fn length(self) -> Duration {
        let length = self.expires_at.duration_since(self.issued_at);
        length.try_into().unwrap_or_default()
    }

    /// The lifetime of a credential that is made of both tokens.
    #[must_use]
    pub fn together_with(self, other: Self) -> Self {
        Self {
            issued_at: self.issued_at.min(other.issued_at),
            expires_at: self.expires_at.min(other.expires_at),
        }
    }

    /// The time from one renewal to the next. With the spread of renewals, a one-hour token always
    /// has over 40 minutes left.
    pub fn period(self, renew_every: Duration) -> Duration {
        renew_every.min(self.length() / 4).max(SHORTEST_PERIOD)
    }

    /// The moment that is this many periods after issue.
    pub fn after_periods(self, periods: f64, renew_every: Duration) -> Timestamp {
        later(self.issued_at, self.period(renew_every).mul_f64(periods))
    }

    /// The same, unless `pullkey refresh` has asked for a newer token before that.
    pub fn due(self, periods: f64, schedule: Schedule) -> Timestamp {
        let regular = self.after_periods(periods, schedule.renew_every);
        if self.issued_at < schedule.refresh_at {
            regular.min(schedule.refresh_at)
        } else {
            regular
        }
    }

    /// A leader that can renew has done so well before this.
    pub fn last_quarter(self) -> Timestamp {
        later(self.issued_at, self.length().mul_f64(0.75))
    }

    /// From here on, a pod would be given a token that may expire before its pull.
    pub fn last_tenth(self) -> Timestamp {
        later(self.issued_at, self.length().mul_f64(0.9))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::time::minute;

    #[test]
    fn renewal_follows_the_setting_or_a_quarter_of_the_life_whichever_is_sooner() {
        for (life, period) in [
            (10_800, 1800),
            (3600, 900),
            (3000, 750),
            (60, 15),
            (0, 1),
            (-5, 1),
        ] {
            let lifetime = Lifetime {
                issued_at: minute(0),
                expires_at: Timestamp::from_second(life).unwrap(),
            };
            assert_eq!(lifetime.period(Duration::from_mins(30)).as_secs(), period);
        }
    }
}
