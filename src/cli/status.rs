//! `pullkey status`

use std::process::ExitCode;

use super::{
    flags::{KubeFlags, StrictFlag, dns_label},
    plan,
    report::{
        OutputFlag, {self},
    },
};
use crate::tools::{
    cluster::installation::Location,
    finding::{Status, time_left},
    status::{Overview, Row, StatusQuery},
};

/// Of the Secrets with a problem, and of those without.
pub const MAX_ROWS: usize = 30;

/// List each namespace's registries, time to expiry, and any problem
///
/// Shows every namespace that is opted in or still has the Secret, Argo CD's Secrets, those that
/// are left over, and the pods that are failing to pull, by cause. Problems come first, and a long
/// list is summed up unless you pass --all. With -n, the `edit` role in that namespace is enough.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pullkey status
  pullkey status --all
  pullkey status -n shop
  pullkey status -o json | jq '.secrets[] | select(.status != \"ok\")'")]
pub struct Args {
    /// Show this namespace alone [default: all of them]
    #[arg(short, long, value_parser = dns_label)]
    namespace: Option<String>,
    /// Show this installation alone, named by its Deployment [default: all of them]
    #[arg(long, value_name = "NAMESPACE/NAME")]
    installation: Option<Location>,
    /// List every Secret, however many are healthy
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    strict: StrictFlag,
    #[command(flatten)]
    kube: KubeFlags,
    #[command(flatten)]
    output: OutputFlag,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let client = self.kube.connect().await?;
        let query = StatusQuery {
            namespace: self.namespace.as_deref(),
            installation: self.installation.as_ref(),
            cluster: self.kube.target(),
        };
        let survey = Overview::of(&client, &query);
        let overview = report::while_showing("Reading the Secrets", Box::pin(survey)).await?;
        let mut rows = overview.secrets.iter();
        let ok = self.strict.accepts(&overview.findings)
            && rows.all(|row| self.strict.allows(row.status));
        let most_rows = if self.all { usize::MAX } else { MAX_ROWS };
        self.output
            .conclude(ok, overview, |overview| text(overview, most_rows))
    }
}

fn text(overview: &Overview, most_rows: usize) -> String {
    if overview.secrets.is_empty() && overview.findings.is_empty() {
        return "Nothing here is opted in. `pullkey doctor -n NAMESPACE` prints the label to set."
            .into();
    }
    let (sound, mut shown): (Vec<_>, Vec<_>) = overview
        .secrets
        .iter()
        .partition(|row| row.status == Status::Ok);
    shown.sort_by_key(|row| row.status.rank());
    let mut sums = Vec::new();
    if let more @ 1.. = shown.len().saturating_sub(most_rows) {
        shown.truncate(most_rows);
        sums.push(format!(
            "{more} more Secrets have a problem. --all lists them."
        ));
    }
    if sound.len() <= most_rows {
        shown.extend(sound);
    } else {
        let first = sound.iter().filter_map(|row| row.expires_at).min();
        let first = first.map(|at| format!(" The first of them expires in {}.", time_left(at)));
        sums.push(format!(
            "{} Secrets are ok.{}",
            sound.len(),
            first.unwrap_or_default()
        ));
    }
    plan::paragraphs([
        report::lines(&overview.findings),
        table(&shown),
        sums.join("\n"),
    ])
}

pub fn table(rows: &[&Row]) -> String {
    let cells = |row: &Row| {
        let registries: Vec<_> = row.registries.iter().map(|host| &**host).collect();
        let registries = if registries.is_empty() {
            "-".into()
        } else {
            registries.join(",")
        };
        // Last, because the table would count a colour's codes as width.
        let mut status = report::word(row.status).to_string();
        status.extend(row.problem.iter().flat_map(|problem| [": ", problem]));
        let expiry = row.expires_at.map_or("-".into(), time_left);
        [
            row.namespace.clone(),
            row.name.clone(),
            registries,
            expiry,
            status,
        ]
    };
    report::table_if_any(
        ["NAMESPACE", "SECRET", "REGISTRIES", "EXPIRES IN", "STATUS"],
        rows.iter().copied().map(cells),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        released::assert_json_keys,
        tools::{checks::stuck::Stuck, finding::Finding},
    };

    fn row(index: usize, status: Status) -> Row {
        Row {
            namespace: format!("team-{index}"),
            name: "acr-pull".into(),
            installation: None,
            registries: Vec::new(),
            expires_at: None,
            issued_at: None,
            status,
            problem: None,
        }
    }

    #[test]
    fn among_a_thousand_namespaces_the_problems_come_first_and_the_rest_are_summed_up() {
        let status = |index| match index {
            900 => Status::Failed,
            100..140 => Status::Warning,
            _ => Status::Ok,
        };
        let secrets = (0..1000).map(|index| row(index, status(index))).collect();
        let overview = Overview {
            secrets,
            ..Overview::default()
        };
        assert_eq!(text(&overview, usize::MAX).lines().count(), 1001);
        let text = text(&overview, MAX_ROWS);
        let lines: Vec<_> = text.lines().collect();
        assert!(lines[1].starts_with("team-900 "), "{text}");
        assert_eq!(
            lines[MAX_ROWS + 2..],
            [
                "11 more Secrets have a problem. --all lists them.",
                "959 Secrets are ok."
            ]
        );
    }

    #[test]
    fn the_json_keeps_its_released_keys() {
        let overview = Overview {
            findings: vec![Finding::example()],
            secrets: vec![row(0, Status::Ok)],
            pods: vec![Stuck::example()],
        };
        assert_json_keys(
            "status",
            &[report::Concluded {
                ok: true,
                report: overview,
            }],
        );
    }
}
