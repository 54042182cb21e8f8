//! Reading Prometheus's text format.

use anyhow::{Context, Result};

/// One scrape of a replica, or those of several put together.
#[derive(Clone, Debug, Default)]
pub struct Metrics {
    pub text: String,
}

impl Metrics {
    /// The sum of the series that have these labels, and zero if none does: a counter may not exist yet.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.series(name, labels)
            .fold(0.0, |sum, value| sum + value)
    }

    /// [`Self::sum`] as a whole number, to compare exactly.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "counts are small and whole"
    )]
    pub fn count(&self, name: &str, labels: &[(&str, &str)]) -> u64 {
        self.sum(name, labels) as u64
    }

    /// The first series that has these labels, which must exist.
    pub fn value(&self, name: &str, labels: &[(&str, &str)]) -> Result<f64> {
        self.series(name, labels)
            .next()
            .with_context(|| format!("there is no series {name} with {labels:?}"))
    }

    fn series(&self, name: &str, labels: &[(&str, &str)]) -> impl Iterator<Item = f64> {
        self.text.lines().filter_map(move |line| {
            let (series, value) = line.rsplit_once(' ')?;
            let (found, pairs) = series
                .trim_end_matches('}')
                .split_once('{')
                .unwrap_or((series, ""));
            let has = |(label, value): &(&str, &str)| {
                pairs
                    .split(',')
                    .any(|pair| pair == format!(r#"{label}="{value}""#))
            };
            (found == name && labels.iter().all(has)).then(|| value.parse().ok())?
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_match_by_whole_name_and_whole_labels() {
        let text =
            "# HELP a 7\na{x=\"1\",y=\"2\"} 3\na{x=\"1\",y=\"22\"} 4\na_total 100\nleft +Inf\n";
        let metrics = Metrics {
            text: text.to_owned(),
        };
        assert_eq!(metrics.count("a", &[]), 7);
        assert_eq!(metrics.count("a", &[("y", "2")]), 3);
        assert!(metrics.value("left", &[]).unwrap().is_infinite());
        assert!(metrics.value("a", &[("x", "2")]).is_err());
    }
}
