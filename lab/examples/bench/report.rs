//! The samples as tables, beside their targets. A row whose part has not been run is left out.

use std::{fs, path::Path};

use anyhow::Result;

use crate::{
    chart,
    results::{Comparison, Results, Series},
};

/// A figure, and whether it meets its target if it has one.
struct Figure {
    work: String,
    measured: String,
    target: Option<(String, bool)>,
}

pub fn write(results: &Results, directory: &Path) -> Result<()> {
    let comparisons = comparisons(results);
    let mut lines = vec![
        "| Work | pullkey | Compared with | Ratio (range) | Target |".to_owned(),
        "| --- | --- | --- | --- | --- |".to_owned(),
    ];
    lines.extend(comparisons.iter().map(
        |Comparison {
             work,
             ratio,
             target,
             ours,
             baseline,
         }| {
            let (median, min, max) = (ratio.median(), ratio.min(), ratio.max());
            let target = verdict(target.map(|target| (format!("{target}×"), median <= target)));
            format!(
                "| {work} | {ours} | {baseline} | {median:.2}× ({min:.2}–{max:.2}) | {target} |"
            )
        },
    ));
    lines.extend(["", "| Work | Measured | Target |", "| --- | --- | --- |"].map(String::from));
    lines.extend(figures(results).map(
        |Figure {
             work,
             measured,
             target,
         }| { format!("| {work} | {measured} | {} |", verdict(target)) },
    ));
    let table = lines.join("\n");
    println!(
        "\n{table}\n\nThe samples, this table and a chart are in {}",
        directory.display()
    );
    fs::write(directory.join("table.md"), table + "\n")?;
    Ok(fs::write(
        directory.join("performance.svg"),
        chart::draw(&comparisons),
    )?)
}

fn verdict(target: Option<(String, bool)>) -> String {
    target.map_or_else(String::new, |(target, met)| {
        format!("{target}: {}", if met { "met" } else { "**missed**" })
    })
}

fn comparisons(results: &Results) -> Vec<Comparison> {
    let size = results.get("large.namespaces").map_or(0.0, Series::median);
    let (install, writing) = (
        format!("{size} namespaces, from `helm install` to the last Secret"),
        format!("{size} namespaces, from the first Secret to the last"),
    );
    let rows = [
        (
            "Pod create, median",
            "pods.median.pullkey",
            "pods.median.policy",
            "ms",
            "in-process policy",
            Some(1.05),
        ),
        (
            "Pod create, 99th percentile",
            "pods.p99.pullkey",
            "pods.p99.policy",
            "ms",
            "in-process policy",
            Some(1.2),
        ),
        (
            "Pod create, median",
            "pods.median.pullkey",
            "pods.median.none",
            "ms",
            "no admission",
            None,
        ),
        (
            "Pod create, 99th percentile",
            "pods.p99.pullkey",
            "pods.p99.none",
            "ms",
            "no admission",
            None,
        ),
        (
            "CPU per 7 kB review",
            "review.small.pullkey",
            "review.small.constant",
            "µs",
            "constant handler",
            Some(1.3),
        ),
        (
            "New namespace to first pod ready",
            "first_pod.pullkey",
            "first_pod.beforehand",
            "s",
            "Secret there beforehand",
            Some(1.1),
        ),
        (
            &install,
            "large.pullkey",
            "large.bare",
            "s",
            "bare applies",
            Some(1.25),
        ),
        (
            &writing,
            "large.writing.pullkey",
            "large.bare",
            "s",
            "bare applies",
            None,
        ),
        (
            "Pod create in a new namespace during that",
            "large.pods.pullkey",
            "large.pods.bare",
            "ms",
            "under bare applies",
            Some(1.5),
        ),
    ];
    let compare = |(work, ours, theirs, unit, baseline, target): (&str, _, _, &str, &str, _)| {
        let (ours, theirs) = (results.get(ours)?, results.get(theirs)?);
        Some(Comparison {
            work: work.into(),
            ratio: ours.over(theirs),
            target,
            ours: format!("{:.2} {unit}", ours.median()),
            baseline: format!("{:.2} {unit}, {baseline}", theirs.median()),
        })
    };
    rows.into_iter().filter_map(compare).collect()
}

/// After this, pullkey answers without waiting for the Secret.
const POD_DEADLINE_MS: f64 = 2500.0;

type Lookup<'a> = &'a dyn Fn(&str) -> Option<f64>;

const FIGURES: [fn(Lookup) -> Option<Figure>; 17] = [
    |of| {
        Some(figure(
            "First pod ready if the Secret is 2 s late",
            format!("{:.1} s", of("first_pod.late")?),
        ))
    },
    |of| {
        let (timeouts, slowest) = (of("max large.timeouts")?, of("max large.pods.slowest")?);
        let measured = format!("{timeouts}; the slowest pod took {slowest:.0} ms");
        Some(
            figure("Admissions past their deadline during a sweep", measured)
                .target("none", timeouts == 0.0 && slowest < POD_DEADLINE_MS),
        )
    },
    |of| sweep_cpu(of, "bare", "the bare applies"),
    |of| sweep_cpu(of, "unfenced", "one installation without the fence"),
    |of| sweep_cpu(of, "pullkey", "the installation"),
    |of| Some(memory("Peak memory, idle".into(), of("memory.idle")?, 20.0)),
    |of| {
        let (size, unrelated) = (of("large.namespaces")?, of("large.unrelated")?);
        let work = format!(
            "Peak memory, {size} namespaces with {} accounts and {unrelated} unrelated Secrets, through a renewal and a re-list",
            3.0 * size
        );
        Some(memory(work, of("large.memory")?, 48.0))
    },
    |of| {
        let work = format!(
            "Growth of peak memory over {} pods, a third of them admitted by pullkey",
            of("pods.created")?
        );
        Some(figure(&work, format!("{:.1} MiB", of("pods.memory")?)))
    },
    |of| {
        let calls = of("pods.calls")?;
        Some(
            figure(
                "Calls to the API server or Azure for those admissions",
                format!("{calls}"),
            )
            .target("none", calls == 0.0),
        )
    },
    |of| {
        let (few, many) = (of("tiny.renewal.calls")?, of("large.renewal.calls")?);
        let work = format!(
            "Calls to Azure per renewal by two replicas, 10 / {} namespaces",
            of("large.namespaces")?
        );
        Some(figure(&work, format!("{few} / {many}")).target("the same", (few - many).abs() < 0.5))
    },
    |of| {
        let work = format!(
            "From {} to {} namespaces",
            of("small.namespaces")?,
            of("large.namespaces")?
        );
        let (time, memory) = (
            of("large.pullkey")? / of("small.pullkey")?,
            (of("large.memory")? - of("memory.idle")?) / (of("small.memory")? - of("memory.idle")?),
        );
        let measured = format!("{time:.1}× the time, and {memory:.1}× the memory above idle");
        Some(figure(&work, measured).target("at most 10×", time.max(memory) <= 10.0))
    },
    |of| {
        let (time, size) = (
            of("review.large.pullkey")? / of("review.small.pullkey")?,
            of("review.large.size")?,
        );
        let measured = format!(
            "{time:.0}× the CPU; {:.1} MiB more at the peak",
            of("review.large.memory")?
        );
        Some(
            figure("From a 7 kB review to a 6 MB one", measured)
                .target(&format!("at most {size:.0}× the CPU"), time <= size),
        )
    },
    |of| {
        let (seconds, period) = (of("large.renewal.seconds")?, of("large.renewal.period")?);
        let work = format!(
            "One renewal of {} Secrets, with a period of {period} s",
            of("large.namespaces")?
        );
        let measured = format!(
            "over {seconds:.0} s; {} in the busiest second",
            of("large.renewal.busiest")?
        );
        Some(figure(&work, measured).target(
            "a quarter of the period",
            (0.2..=0.3).contains(&(seconds / period)),
        ))
    },
    |of| {
        let work = format!(
            "From `helm install` until each of {} namespaces' last account has the reference, checked after the renewal",
            of("large.namespaces")?
        );
        Some(figure(
            &work,
            format!("at most {:.0} s", of("large.accounts")?),
        ))
    },
    |of| {
        let (failed, seconds) = (of("burst.failed")?, of("burst.seconds")?);
        let measured = format!(
            "{failed} failed, in {seconds:.2} s; peak {:.1} MiB, after the 6 MB reviews",
            of("burst.memory")?
        );
        Some(
            figure("500 new TLS connections at once", measured).target("all served", failed == 0.0),
        )
    },
    |of| {
        let (rate, at_once) = (of("identities.per_minute")?, of("identities.concurrency")?);
        let work = format!(
            "Calls to ACR at a start with {} namespace identities",
            of("identities.namespaces")?
        );
        let measured = format!("{rate} in the busiest minute; {at_once} at once");
        Some(figure(&work, measured).target(
            "3,000 a minute and 8 at once, for each replica",
            rate <= 6000.0 && at_once <= 16.0,
        ))
    },
    |of| {
        let measured = format!(
            "{:.0} s; peak {:.1} MiB",
            of("identities.seconds")?,
            of("identities.memory")?
        );
        Some(figure("That start, until every Secret exists", measured))
    },
];

fn figures(results: &Results) -> impl Iterator<Item = Figure> {
    // A series stands for its median, or with `max` before its name, for its worst round.
    let of = |name: &str| match name.strip_prefix("max ") {
        Some(name) => results.get(name).map(Series::max),
        None => results.get(name).map(Series::median),
    };
    FIGURES.into_iter().filter_map(move |row| row(&of))
}

fn sweep_cpu(of: Lookup, side: &str, what: &str) -> Option<Figure> {
    let cpu = |program| of(&format!("large.cpu.{side}.{program}"));
    let measured = format!(
        "{:.0} s; CPU: API server {:.0} s, etcd {:.0} s, pullkey {:.0} s, benchmark {:.0} s",
        of(&format!("large.{side}"))?,
        cpu("kube-apiserver")?,
        cpu("etcd")?,
        cpu("pullkey")?,
        cpu("bench")?
    );
    Some(figure(&format!("Where the time goes in {what}"), measured))
}

fn figure(work: &str, measured: String) -> Figure {
    Figure {
        work: work.into(),
        measured,
        target: None,
    }
}

fn memory(work: String, mib: f64, limit: f64) -> Figure {
    Figure {
        work,
        measured: format!("{mib:.1} MiB"),
        target: Some((format!("{limit} MiB"), mib <= limit)),
    }
}

impl Figure {
    fn target(self, target: &str, met: bool) -> Self {
        Self {
            target: Some((target.into(), met)),
            ..self
        }
    }
}
