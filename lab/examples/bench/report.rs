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
        theirs,
        baseline,
        ..
    } in &comparisons
    {
        let target = verdict(target.map(|target| (format!("{target}×"), ratio.median() <= target)));
        lines.push(format!(
            "| {work} | {ours} | {theirs}, {baseline} | {} | {target} |",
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
const ROWS: [Row; 19] = [
    ("Pod create", "ms", ["pods.pullkey", "pods.constant"], "constant webhook", Some(1.03)),
    ("Pod create", "ms", ["pods.pullkey", "pods.none"], "no admission", None),
    ("Pod create under a prefix, with the guard", "ms", ["pods.prefix", "pods.pullkey"], "whole registry", Some(1.02)),
    ("Pod create with the backstop, inheriting the Secret", "ms", ["pods.inherit.backstop", "pods.inherit"], "no backstop", Some(1.08)),
    ("Pod create with the backstop, with its own list", "ms", ["pods.backstop", "pods.pullkey"], "no backstop", Some(1.3)),
    ("Pod update that changes no image, with the guard", "ms", ["pods.update.guard", "pods.update"], "no guard", Some(1.1)),
    ("CPU per 7 kB review", "µs", ["review.small.pullkey", "review.small.constant"], "constant handler", None),
    ("First pod of a namespace", "s", ["first_pod.namespace", "first_pod.beforehand"], "Secret there beforehand", Some(1.1)),
    ("First pod of a team", "s", ["first_pod.team", "first_pod.beforehand"], "Secret there beforehand", Some(1.1)),
    ("First pod of a repository", "s", ["first_pod.repository", "first_pod.warm"], "Secret there beforehand", Some(1.1)),
    ("The leader's CPU for a pod's change of status", "µs", ["teams.status.pullkey", "teams.status.parse"], "parsing its JSON", Some(1.5)),
    ("The leader's memory for ten times the pods", "MiB", ["teams.pods.memory.all", "teams.pods.memory.tenth"], "a tenth as many", Some(10.0)),
    ("`usage`, time", "s", ["usage.seconds.pullkey", "usage.seconds.kubectl"], "kubectl get", Some(0.7)),
    ("`usage`, memory", "MiB", ["usage.memory.pullkey", "usage.memory.kubectl"], "kubectl get", Some(0.1)),
    ("`status` with LARGE namespaces", "s", ["large.status", "large.list"], "one list of the Secrets", Some(1.3)),
    ("LARGE Secrets, first to last", "s", ["large.writing.pullkey", "large.fenced"], "applies through the fence", Some(1.1)),
    ("LARGE Secrets, from `helm install`", "s", ["large.pullkey", "large.bare"], "bare applies", Some(2.35)),
    ("Three accounts a namespace, from `helm install`", "s", ["large.accounts.pullkey", "large.accounts.bare"], "bare patches", Some(4.13)),
    ("Pod create in a new namespace, during that installation", "ms", ["large.pods.pullkey", "large.pods.bare"], "under bare applies", Some(1.5)),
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
            theirs: format!("{:.2} {unit}", theirs.median()),
            is_of_time: matches!(unit, "s" | "ms"),
            baseline,
        })
    };
    ROWS.into_iter().filter_map(compare).collect()
}
