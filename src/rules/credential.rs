//! A registry password, what it was issued for, and when it is due.

use std::{fmt, time::Duration};

use aws_lc_rs::digest::{Context, SHA256};
use jiff::Timestamp;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use crate::config::{Grant, Host, Rights};

/// The user name that goes with every ACR token.
pub const USERNAME: &str = "00000000-0000-0000-0000-000000000000";

const SHORTEST_PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Credential {
    pub entry: Entry,
    pub password: SecretString,
}

/// All that is kept of a credential once it is in a Secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub server: Host,
    pub grant: Digest,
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

    /// From here on, a pod would be given a token that may expire before its pull.
    pub fn last_tenth(self) -> Timestamp {
        later(self.issued_at, self.length().mul_f64(0.9))
    }

    /// Whether a renewal has been missed by more than its spread and some slack explain.
    pub fn is_stale(self, renew_every: Duration, now: Timestamp) -> bool {
        now >= self.after_periods(1.5, renew_every)
    }
}

/// `time + wait`, stopping at the end of time: a Secret's annotation can hold any date.
pub fn later(time: Timestamp, wait: Duration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// How long it is from `now` until `time`, or zero.
pub fn until(time: Timestamp, now: Timestamp) -> Duration {
    time.duration_since(now).try_into().unwrap_or_default()
}

/// A short hash that tells whether something changed. It is stored, so its recipe is fixed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Digest(u64);

impl Digest {
    pub fn of<'a>(parts: impl IntoIterator<Item = &'a str>) -> Self {
        let mut hash = Context::new(&SHA256);
        for part in parts {
            hash.update(part.as_bytes());
            hash.update(&[0]);
        }
        let hash = hash.finish();
        Self(
            hash.as_ref()
                .first_chunk()
                .copied()
                .map_or(0, u64::from_be_bytes),
        )
    }

    /// Identifies what a token may do: a change of `principal` or of rights changes it.
    pub fn of_grant(grant: &Grant, principal: &str) -> Self {
        let (rights, repositories) = match &grant.rights {
            Rights::Repositories(names) => ("repositories", names.as_slice()),
            Rights::PullOnly => ("pull-only", [].as_slice()),
            Rights::Any => ("any", [].as_slice()),
        };
        let repositories = repositories.iter().map(String::as_str);
        Self::of(
            [&grant.server, principal, rights]
                .into_iter()
                .chain(repositories),
        )
    }

    /// A number in `0.0..1.0`, evenly spread over inputs.
    pub fn fraction(self) -> f64 {
        let [a, b, ..] = self.0.to_be_bytes();
        f64::from(u16::from_be_bytes([a, b])) / 65536.0
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl TryFrom<String> for Digest {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        u64::from_str_radix(&text, 16).map(Self)
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::config::Settings;

    pub fn minute(minute: i64) -> Timestamp {
        Timestamp::from_second(minute * 60).unwrap()
    }

    /// A three-hour token for `grant`, issued at that minute.
    pub fn credential(server: &str, grant: &str, issued: i64) -> Credential {
        Credential {
            entry: Entry {
                server: server.parse().unwrap(),
                grant: Digest::of([grant]),
                lifetime: Lifetime {
                    issued_at: minute(issued),
                    expires_at: minute(issued + 180),
                },
            },
            password: format!("token-{issued}").into(),
        }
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

    #[test]
    fn a_grants_digest_is_stable_and_follows_identity_and_rights() {
        let digest = |keys: &str, principal| {
            let settings =
                Settings::example(&format!("registries: [{{server: a.azurecr.io, {keys}}}]"));
            Digest::of_grant(&settings.grants[0], principal)
        };
        assert_eq!(digest("", "me").to_string(), "c0b552881f32af2e");
        assert_eq!(
            digest("repositories: [a, b]", "me"),
            digest("repositories: [b, a]", "me")
        );
        assert_ne!(
            digest("repositories: [a, b]", "me"),
            digest("repositories: [ab]", "me")
        );
        assert_ne!(digest("", "me"), digest("", "you"));
        assert_ne!(digest("", "me"), digest("allowPush: true", "me"));
    }
}
