//! `pullkey doctor`

use std::process::ExitCode;

use console::style;

use super::{
    flags::{KubeFlags, StrictFlag, dns_label, object_name},
    report::{
        OutputFlag, {self},
    },
};
use crate::{
    azure::http::{DEADLINE, Http},
    rules::access::image,
    tools::{
        doctor::{Question, Report, Subject},
        findings::{Finding, Status},
        installation::Location,
    },
};

/// Find out why a namespace cannot pull
///
/// Gives each pod that is failing to pull its cause, walks the chain from the installation to the
/// registry with your own rights, and gives the fix for each broken link. A link that you may not
/// inspect is "not checked". Nothing is changed: the one pod that it creates is a dry run.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pullkey doctor -n shop
  pullkey doctor -n shop --image contoso.azurecr.io/shop/api:1.0
  pullkey doctor -n shop --pod deploy/api -o json")]
pub struct Args {
    /// The namespace to examine [default: the context's]
    #[arg(short, long, value_parser = dns_label)]
    namespace: Option<String>,
    /// Also fetch this image's manifest and list its tags, with the Secret's credential
    #[arg(long, value_name = "REF", value_parser = with_registry)]
    image: Option<String>,
    /// Examine this pod, its account and its images; or a workload's, such as deploy/api
    #[arg(long, value_name = "NAME", conflicts_with = "image")]
    pod: Option<Subject>,
    /// The installation's Deployment [default: the one that selects the namespace]
    #[arg(long, value_name = "NAMESPACE/NAME")]
    installation: Option<Location>,
    /// The Secret's name, if you may not read the configuration [default: the one a new pod gets]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    secret_name: Option<String>,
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
        let http = Http::new(&[], DEADLINE)?;
        let question = Question {
            namespace: self
                .namespace
                .unwrap_or_else(|| client.default_namespace().into()),
            image: self.image,
            pod: self.pod,
            installation: self.installation,
            secret_name: self.secret_name,
            cluster: self.kube.target(),
        };
        let walk = Box::pin(Report::of(&client, &http, &question));
        let report = report::while_showing("Walking the chain", walk).await?;
        let ok = self.strict.accepts(&report.findings);
        self.output.conclude(ok, report, text)
    }
}

fn with_registry(text: &str) -> Result<String, &'static str> {
    image::registry(text)
        .map(|_| text.into())
        .ok_or("write it with its registry, such as contoso.azurecr.io/shop/api:1.0")
}

fn text(report: &Report) -> String {
    let summary = verdict(&report.findings, report.is_blind());
    let title = style(&report.namespace).bold();
    format!(
        "Namespace {title}\n{}\n\n{summary}",
        report::lines(&report.findings)
    )
}

/// The last line. `is_blind` is whether the links that matter most could not be checked.
pub fn verdict(findings: &[Finding], is_blind: bool) -> String {
    let with = |status| {
        findings
            .iter()
            .filter(move |finding| finding.status == status)
    };
    match (
        with(Status::Failed).next(),
        with(Status::NotChecked).count(),
    ) {
        (Some(first), _) => format!("Start with the first broken link: {}.", first.link),
        (None, count) if is_blind => format!(
            "Nothing is known about whether a new pod can pull: {count} links could not be checked. The `edit` role \
             in this namespace would show the Secret and admission, and a cluster administrator sees the rest."
        ),
        (None, 0) => "No link is broken.".into(),
        (None, count) => {
            format!("No link was seen to be broken, but {count} could not be checked.")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{released::assert_json_keys, tools::findings::pods::Stuck};

    #[test]
    fn the_json_keeps_its_released_keys() {
        let report = Report {
            findings: vec![Finding::example()],
            pods: vec![Stuck::example()],
            ..Report::default()
        };
        assert_json_keys("doctor", &[report::Concluded { ok: true, report }]);
    }
}
