//! The samples as tables, beside their targets. A row whose part has not been run is left out.

use std::{fs, path::Path};

use anyhow::Result;

use crate::{
    chart,
    figures::{Figure, figures},
    results::{Comparison, Results, Series},
};

const QUICK_NOTE: &str = "This quick run had one round and a twentieth of the namespaces, which is too rough for a verdict.";

pub fn write(results: &Results, directory: &Path, quick: bool) -> Result<()> {
    let verdict = |target: Option<(String, bool)>| match target {
        None => String::new(),
        Some((target, _)) if quick => target,
        Some((target, true)) => format!("{target}: met"),
        Some((target, false)) => format!("{target}: **missed**"),
    };
    let comparisons = comparisons(results);
    let mut lines = vec![
        "| Work | pullkey | Compared with | Ratio (range) | Target |".to_owned(),
        "| --- | --- | --- | --- | --- |".to_owned(),
    ];
    for Comparison {
        work,
        ratio,
        target,
        ours,
        baseline,
    } in &comparisons
    {
        let target = verdict(target.map(|target| (format!("{target}×"), ratio.median() <= target)));
        lines.push(format!(
            "| {work} | {ours} | {baseline} | {} | {target} |",
            with_range(ratio)
        ));
    }
    lines.extend(["", "| Work | Measured | Target |", "| --- | --- | --- |"].map(String::from));
    for Figure {
        work,
        measured,
        target,
    } in figures(results)
    {
        lines.push(format!("| {work} | {measured} | {} |", verdict(target)));
    }
    if quick {
        lines.extend(["", QUICK_NOTE].map(String::from));
    }
    let table = lines.join("\n");
    fs::write(directory.join("table.md"), format!("{table}\n"))?;
    fs::write(directory.join("performance.svg"), chart::draw(&comparisons))?;
    println!(
        "\n{table}\n\nThe samples, this table and a chart are in {}",
        directory.display()
    );
    Ok(())
}

fn with_range(ratio: &Series) -> String {
    let (median, min, max) = (ratio.median(), ratio.min(), ratio.max());
    match ratio.0.len() {
        1 => format!("{median:.2}×"),
        _ => format!("{median:.2}× ({min:.2}–{max:.2})"),
    }
}

/// The work, the unit, the series of pullkey and of the baseline, the baseline's name, and the target.
type Row = (
    &'static str,
    &'static str,
    [&'static str; 2],
    &'static str,
    Option<f64>,
);

#[rustfmt::skip]
const ROWS: [Row; 18] = [
    ("Pod create, median", "ms", ["pods.median.pullkey", "pods.median.policy"], "in-process policy, run once", Some(1.0)),
    ("Pod create, median", "ms", ["pods.median.pullkey", "pods.median.constant"], "constant webhook", Some(1.03)),
    ("Pod create, median", "ms", ["pods.median.pullkey", "pods.median.none"], "no admission", None),
    ("Pod create, 99th percentile", "ms", ["pods.p99.pullkey", "pods.p99.policy"], "in-process policy, run once", Some(1.2)),
    ("Pod create under a prefix", "ms", ["pods.median.prefix", "pods.median.pullkey"], "plain grant", Some(1.02)),
    ("CPU per 7 kB review", "µs", ["review.small.pullkey", "review.small.constant"], "constant handler", None),
    ("First pod of a namespace", "s", ["first_pod.namespace", "first_pod.beforehand"], "Secret there beforehand", Some(1.1)),
    ("First pod of a team", "s", ["first_pod.team", "first_pod.beforehand"], "Secret there beforehand", Some(1.2)),
    ("First pod of a repository", "s", ["first_pod.repository", "first_pod.warm"], "Secret there beforehand", Some(1.2)),
    ("LARGE Secrets, from `helm install`", "s", ["large.pullkey", "large.bare"], "bare applies", Some(1.5)),
    ("LARGE Secrets, first to last", "s", ["large.writing.pullkey", "large.fenced"], "applies through the fence", Some(1.1)),
    ("Pod create in a new namespace, during that sweep", "ms", ["large.pods.pullkey", "large.pods.bare"], "under bare applies", Some(1.5)),
    ("Three accounts a namespace, from `helm install`", "s", ["large.accounts.pullkey", "large.accounts.bare"], "bare patches", Some(1.5)),
    ("Three accounts a namespace, from the last Secret", "s", ["large.accounts.patching", "large.accounts.bare"], "bare patches", None),
    ("Installing into LARGE namespaces", "s", ["large.pullkey", "small.pullkey"], "a tenth as many", Some(10.0)),
    ("`access` with LARGE namespaces", "s", ["large.access", "small.access"], "a tenth as many", Some(10.0)),
    ("`status` with LARGE namespaces", "s", ["large.status", "small.status"], "a tenth as many", Some(10.0)),
    ("`doctor` with LARGE namespaces", "s", ["large.doctor", "small.doctor"], "a tenth as many", Some(10.0)),
];

fn comparisons(results: &Results) -> Vec<Comparison> {
    let size = results.get("large.namespaces").map_or(0.0, Series::median);
    let compare = |(work, unit, [ours, theirs], baseline, target): Row| {
        let (ours, theirs) = (results.get(ours)?, results.get(theirs)?);
        Some(Comparison {
            work: work.replace("LARGE", &size.to_string()),
            ratio: ours.over(theirs),
            target,
            ours: format!("{:.2} {unit}", ours.median()),
            baseline: format!("{:.2} {unit}, {baseline}", theirs.median()),
        })
    };
    ROWS.into_iter().filter_map(compare).collect()
}
