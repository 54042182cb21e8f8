//! A registry password, what it was issued for, and when it is due.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use secrecy::SecretString;

use super::access::Access;
use crate::{
    config::Host,
    rules::{access::scope::Growth, digest::Fingerprint, problem::Problem},
};

/// The user name that goes with every ACR token.
pub const USERNAME: &str = "00000000-0000-0000-0000-000000000000";

const SHORTEST_PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Credential {
    pub entry: Entry,
    /// `None` for an ACR token.
    pub username: Option<String>,
    pub password: SecretString,
    /// The tokens for what does not fit in `password`, by what follows `HOST/` in their keys.
    pub paths: BTreeMap<String, SecretString>,
    /// All that the tokens cover, unless that is a plain list in one token.
    pub names: Vec<String>,
    /// The grant in words. Older entries have none.
    pub access: Option<Access>,
}

impl Credential {
    pub fn new(entry: Entry, password: SecretString) -> Self {
        Self {
            entry,
            username: None,
            password,
            paths: BTreeMap::new(),
            names: Vec::new(),
            access: None,
        }
    }

    /// The token under the longest key that matches, which is the one that every reader tries.
    pub fn password_for(&self, repository: &str) -> &SecretString {
        let found = self
            .paths
            .iter()
            .rfind(|(path, _)| repository.starts_with(*path));
        found.map_or(&self.password, |(_, password)| password)
    }
}

/// What this replica can give for one granted registry.
#[derive(Clone, Debug)]
pub struct Offer {
    pub server: Host,
    pub grant: Fingerprint,
    pub basis: Basis,
    /// Whether the Secret should cover more names than it says that it does.
    pub growth: Growth,
    /// Never an expired one.
    pub credential: Option<Arc<Credential>>,
    /// Whether a first answer from Azure is expected in a moment.
    pub pending: bool,
    /// Why the last attempt failed, or what is doubtful about the credential.
    pub problem: Option<Arc<Problem>>,
}

/// Whose credential an offer is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// An Azure identity of pullkey's.
    Shared,
    /// The same, but its file has never been readable, so the offer's `grant` is a guess.
    Unread,
    /// An identity that the namespace has brought.
    Bound,
    /// A static password, which only the leader replaces.
    Static,
}

/// All that is kept of a credential once it is in a Secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub server: Host,
    pub grant: Fingerprint,
    pub lifetime: Lifetime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lifetime {
    /// When pullkey received the token. ACR backdates the token's own `iat`.
    pub issued_at: Timestamp,
    pub expires_at: Timestamp,
}

impl Lifetime {
    fn length(self) -> Duration {
        let length = self.expires_at.duration_since(self.issued_at);
        length.try_into().unwrap_or_default()
    }

    /// The time from one renewal to the next.
    pub fn period(self, renew_every: Duration) -> Duration {
        renew_every.min(self.length() / 2).max(SHORTEST_PERIOD)
    }

    /// The moment that is this many periods after issue.
    pub fn after_periods(self, periods: f64, renew_every: Duration) -> Timestamp {
        later(self.issued_at, self.period(renew_every).mul_f64(periods))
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

/// `time + wait`, stopping at the end of time: a Secret's annotation can hold any date.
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

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::rules::digest::Digest;

    pub fn minute(minute: i64) -> Timestamp {
        Timestamp::from_second(minute * 60).unwrap()
    }

    pub fn fingerprint(grant: &str) -> Fingerprint {
        Fingerprint {
            digest: Digest::of([grant]),
            route: None,
        }
    }

    /// A three-hour token for `grant`, issued at that minute.
    pub fn credential(server: &str, grant: &str, issued: i64) -> Credential {
        let lifetime = Lifetime {
            issued_at: minute(issued),
            expires_at: minute(issued + 180),
        };
        let entry = Entry {
            server: server.parse().unwrap(),
            grant: fingerprint(grant),
            lifetime,
        };
        Credential::new(entry, format!("token-{issued}").into())
    }

    #[test]
    fn renewal_follows_the_setting_or_half_the_life_whichever_is_sooner() {
        for (life, period) in [
            (10_800, 1800),
            (4500, 1800),
            (3000, 1500),
            (60, 30),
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
