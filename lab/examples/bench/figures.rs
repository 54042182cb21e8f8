//! The results that are not ratios.

use crate::results::{Results, Series};

/// A figure, and whether it meets its target if it has one.
pub struct Figure {
    pub work: String,
    pub measured: String,
    pub target: Option<(String, bool)>,
}

/// After this, pullkey answers without waiting for the Secret.
const POD_DEADLINE_MS: f64 = 2500.0;

type Lookup<'a> = &'a dyn Fn(&str) -> Option<f64>;

const FIGURES: &[fn(Lookup) -> Option<Figure>] = &[
    |of| admitted(of, "namespace", "beforehand"),
    |of| admitted(of, "team", "beforehand"),
    |of| admitted(of, "repository", "warm"),
    |of| effort(of, "team"),
    |of| effort(of, "repository"),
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
    |of| sweep_cpu(of, "fenced", "the applies through the fence"),
    |of| sweep_cpu(of, "pullkey", "the installation"),
    |of| sweep_cpu(of, "accounts.bare", "the bare patches"),
    |of| sweep_cpu(of, "accounts.patching", "pullkey's patches"),
    |of| Some(memory("Peak memory, idle".into(), of("memory.idle")?, 16.0)),
    |of| {
        let work = format!(
            "Peak memory, {} namespaces that are created while pullkey runs",
            of("grown.tenth.namespaces")?
        );
        Some(figure(
            &work,
            format!("{:.1} MiB", of("grown.tenth.memory")?),
        ))
    },
    |of| {
        let work = format!(
            "Peak memory, {} namespaces that are created while pullkey runs",
            of("grown.all.namespaces")?
        );
        Some(memory(work, of("grown.all.memory")?, 36.0))
    },
    |of| {
        let (size, unrelated) = (of("large.namespaces")?, of("large.unrelated")?);
        let work = format!(
            "Peak memory, {size} namespaces with {} accounts, {} pods and {unrelated} unrelated Secrets, through a renewal, a re-list and a restart",
            3.0 * size,
            of("large.pods")?
        );
        Some(memory(work, of("large.memory")?, 36.0))
    },
    |of| {
        Some(figure(
            &format!(
                "An upgrade, which restarts both replicas, with {} namespaces",
                of("large.namespaces")?
            ),
            format!("{:.0} s", of("large.restart")?),
        ))
    },
    |of| {
        let work = format!(
            "`access` and `doctor` with {} namespaces",
            of("large.namespaces")?
        );
        Some(figure(
            &work,
            format!(
                "{:.1} s and {:.1} s",
                of("large.access")?,
                of("large.doctor")?
            ),
        ))
    },
    |of| {
        Some(none_of(
            "Calls to the API server or Azure for warm admissions",
            of("pods.calls")?,
        ))
    },
    |of| {
        Some(none_of(
            "Calls to the webhook for updates that change no image",
            of("pods.update.reviews")?,
        ))
    },
    |of| {
        Some(none_of(
            "Writes for pods' changes of status",
            of("teams.status.writes")?,
        ))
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
        let measured = format!("spread over {seconds:.0} s");
        Some(figure(&work, measured).target(
            "a quarter of the period",
            (0.2..=0.3).contains(&(seconds / period)),
        ))
    },
    |of| {
        let work = format!(
            "Peak memory, {} teams of 20 repositories in a catalog of {}",
            of("teams.count")?,
            of("teams.names")?
        );
        Some(figure(&work, format!("{:.1} MiB", of("teams.memory")?)))
    },
    |of| {
        let work = format!(
            "Peak memory, those teams with {} pods, through a renewal and a restart",
            of("teams.pods")?
        );
        Some(memory(work, of("teams.pods.peak")?, 48.0))
    },
    |of| {
        let work = "From a change of label to the old token's removal, during a renewal and beside a busy tenant";
        let seconds = of("teams.revocation")?;
        Some(
            figure(work, format!("{seconds:.2} s at the 99th percentile"))
                .target("2 s", seconds < 2.0),
        )
    },
    |of| {
        Some(figure(
            "Until every team has all of its names",
            format!(
                "{:.0} s, and {} writes",
                of("teams.seconds")?,
                of("teams.writes")?
            ),
        ))
    },
    |of| rates(of, "start"),
    |of| rates(of, "renewal"),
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
        let measured =
            format!("{rate} by one replica in its busiest minute; {at_once} at once by both");
        Some(figure(&work, measured).target("3,000 and 8", rate <= 3000.0 && at_once <= 8.0))
    },
    |of| {
        let measured = format!(
            "{:.0} s; peak {:.1} MiB",
            of("identities.seconds")?,
            of("identities.memory")?
        );
        Some(figure(
            "Until each of those namespaces has its Secret",
            measured,
        ))
    },
];

pub fn figures(results: &Results) -> impl Iterator<Item = Figure> {
    // A series stands for its median, or with `max` before its name, for its worst round.
    let of = |name: &str| match name.strip_prefix("max ") {
        Some(name) => results.get(name).map(Series::max),
        None => results.get(name).map(Series::median),
    };
    FIGURES.iter().filter_map(move |row| row(&of))
}

fn admitted(of: Lookup, side: &str, baseline: &str) -> Option<Figure> {
    let millis = |side| Some(1e3 * of(&format!("first_pod.{side}.admitted"))?);
    let measured = format!(
        "{:.0} ms, against {:.0} ms with the Secret there beforehand",
        millis(side)?,
        millis(baseline)?
    );
    Some(figure(
        &format!("Until the first pod of a {side} is admitted"),
        measured,
    ))
}

fn effort(of: Lookup, side: &str) -> Option<Figure> {
    let usual = |what| of(&format!("first_pod.{side}.{what}"));
    let most = |what| of(&format!("max first_pod.{side}.{what}"));
    let (tokens, writes) = (usual("tokens")?, usual("writes")?);
    let measured = format!(
        "{tokens} and {writes} as a rule; {} and {} at worst",
        most("tokens")?,
        most("writes")?
    );
    Some(
        figure(
            &format!("Token calls and writes for a new {side}"),
            measured,
        )
        .target("1 and 1", tokens.max(writes) <= 1.0),
    )
}

fn rates(of: Lookup, phase: &str) -> Option<Figure> {
    let (tokens, pages) = (
        of(&format!("teams.{phase}.tokens"))?,
        of(&format!("teams.{phase}.pages"))?,
    );
    let work = format!("Token calls and catalog pages in the busiest minute of the teams' {phase}");
    Some(figure(&work, format!("{tokens} and {pages}")).target(
        "ACR's 10,000 and 5,000",
        tokens <= 10_000.0 && pages <= 5000.0,
    ))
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

fn none_of(work: &str, count: f64) -> Figure {
    figure(work, count.to_string()).target("none", count == 0.0)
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
