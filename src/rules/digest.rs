//! The hash that is stored in Secrets and on the Lease, so its inputs' encoding must never change.

use std::{num::ParseIntError, str::FromStr};

use aws_lc_rs::digest::{Context, SHA256};
use derive_more::Display;
use serde_with::{DeserializeFromStr, SerializeDisplay};

/// A short hash that tells whether something changed.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Display, SerializeDisplay, DeserializeFromStr,
)]
#[display("{_0:016x}")]
pub struct Digest(u64);

impl Digest {
    pub fn of<'a>(parts: impl IntoIterator<Item = &'a str>) -> Self {
        let mut hash = Context::new(&SHA256);
        for part in parts {
            hash.update(part.as_bytes());
            hash.update(&[0]);
        }
        let start = hash.finish().as_ref().first_chunk().copied();
        Self(start.map_or(0, u64::from_be_bytes))
    }

    /// A number in `0.0..1.0`, evenly spread over inputs.
    pub fn fraction(self) -> f64 {
        let [a, b, ..] = self.0.to_be_bytes();
        f64::from(u16::from_be_bytes([a, b])) / 65536.0
    }
}

impl FromStr for Digest {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        u64::from_str_radix(text, 16).map(Self)
    }
}
