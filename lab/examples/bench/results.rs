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
    pub ours: String,
    pub baseline: String,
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
    /// By nearest rank. Not a number if there are no samples.
    pub fn percentile(&self, percent: usize) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        let rank = (sorted.len() * percent).div_ceil(100).max(1);
        sorted.get(rank - 1).copied().unwrap_or(f64::NAN)
    }

    /// Midway between the two middle samples of an even number, so that neither round is favoured.
    pub fn median(&self) -> f64 {
        let negated = Self(self.0.iter().map(|sample| -sample).collect());
        self.percentile(50).midpoint(-negated.percentile(50))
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
