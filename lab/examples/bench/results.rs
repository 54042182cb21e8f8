//! Named series of samples, one sample a round.

use std::{collections::BTreeMap, fs, io::ErrorKind, path::Path};

use anyhow::Result;

const FILE: &str = "samples.json";

pub struct Results {
    saved: BTreeMap<String, Series>,
    /// These replace any saved series of the same name.
    new: BTreeMap<String, Series>,
}

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Series(pub Vec<f64>);

/// pullkey against a baseline, round by round.
pub struct Comparison {
    pub work: String,
    pub ratio: Series,
    pub target: Option<f64>,
    pub is_of_time: bool,
    /// The two medians, with their unit.
    pub ours: String,
    pub theirs: String,
    pub baseline: &'static str,
}

impl Results {
    pub fn open(directory: &Path) -> Result<Self> {
        let saved = match fs::read(directory.join(FILE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => BTreeMap::new(),
            json => serde_json::from_slice(&json?)?,
        };
        Ok(Self {
            saved,
            new: BTreeMap::new(),
        })
    }

    pub fn add(&mut self, name: &str, value: f64) {
        self.new.entry(name.into()).or_default().0.push(value);
    }

    pub fn get(&self, name: &str) -> Option<&Series> {
        self.saved.get(name)
    }

    pub fn save(mut self, directory: &Path) -> Result<()> {
        self.saved.append(&mut self.new);
        fs::create_dir_all(directory)?;
        Ok(fs::write(
            directory.join(FILE),
            serde_json::to_vec_pretty(&self.saved)?,
        )?)
    }
}

impl Series {
    /// The sample of this rank, from 1 for the least. Not a number if there are no samples.
    fn ranked(&self, rank: usize) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted.get(rank.max(1) - 1).copied().unwrap_or(f64::NAN)
    }

    /// By nearest rank.
    pub fn percentile(&self, percent: usize) -> f64 {
        self.ranked((self.0.len() * percent).div_ceil(100))
    }

    /// Midway between the two middle samples of an even number, so that neither round is favoured.
    pub fn median(&self) -> f64 {
        let (lower, upper) = (self.0.len().div_ceil(2), self.0.len() / 2 + 1);
        self.ranked(lower).midpoint(self.ranked(upper))
    }

    pub fn mean(&self) -> f64 {
        self.0.iter().sum::<f64>() / count(self.0.len())
    }

    pub fn min(&self) -> f64 {
        self.percentile(0)
    }

    pub fn max(&self) -> f64 {
        self.percentile(100)
    }

    /// Round by round, so that whatever disturbed one round disturbs both sides of a ratio.
    pub fn over(&self, baseline: &Self) -> Self {
        Self(
            self.0
                .iter()
                .zip(&baseline.0)
                .map(|(ours, theirs)| ours / theirs)
                .collect(),
        )
    }
}

/// The rounds from 1, each announced as it starts.
pub fn rounds(rounds: u32) -> impl Iterator<Item = u32> {
    (1..=rounds).inspect(move |round| eprintln!("  Round {round} of {rounds}"))
}

pub fn count(count: usize) -> f64 {
    u32::try_from(count).map_or(f64::INFINITY, f64::from)
}
