//! `pullkey status`

use std::process::ExitCode;

use super::{
    flags::{KubeFlags, StrictFlag, dns_label},
    report::{self, OutputFlag},
};
use crate::tools::{
    findings::time_left,
    installation::Location,
    status::{Overview, Row},
};

/// List each namespace's registries, time to expiry, and any problem
///
/// Shows every namespace that is opted in or still has the Secret, and Argo CD's Secrets.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pullkey status
  pullkey status -n shop
  pullkey status -o json | jq '.secrets[] | select(.status != \"ok\")'")]
pub struct Args {
    /// Show this namespace alone [default: all of them]
    #[arg(short, long, value_parser = dns_label)]
    namespace: Option<String>,
    /// Show this installation alone, named by its Deployment [default: all of them]
    #[arg(long, value_name = "NAMESPACE/NAME")]
    installation: Option<Location>,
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
        let survey = Overview::of(
            &client,
            self.namespace.as_deref(),
            self.installation.as_ref(),
        );
        let overview = report::while_showing("Reading the Secrets", Box::pin(survey)).await?;
        let mut rows = overview.secrets.iter();
        let ok = self.strict.accepts(&overview.findings)
            && rows.all(|row| self.strict.allows(row.status));
        self.output.conclude(ok, overview, text)
    }
}

fn text(overview: &Overview) -> String {
    let body = match (&overview.secrets[..], &overview.findings[..]) {
        ([], []) => {
            "Nothing here is opted in. `pullkey doctor -n NAMESPACE` prints the label to set."
                .into()
        }
        ([], _) => String::new(),
        (rows, _) => table(rows),
    };
    format!("{body}\n\n{}", report::lines(&overview.findings))
        .trim_start_matches('\n')
        .into()
}

fn table(rows: &[Row]) -> String {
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
    report::table(
        ["NAMESPACE", "SECRET", "REGISTRIES", "EXPIRES IN", "STATUS"],
        rows.iter().map(cells),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        released::assert_json_keys,
        tools::findings::{Finding, Status},
    };

    #[test]
    fn the_json_keeps_its_released_keys() {
        let row = Row {
            namespace: String::new(),
            name: String::new(),
            installation: "a/b".parse().unwrap(),
            registries: Vec::new(),
            expires_at: None,
            status: Status::Ok,
            problem: None,
        };
        let overview = Overview {
            findings: vec![Finding::example()],
            secrets: vec![row],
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
