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
        cluster::{installation::Location, workloads::WorkloadName},
        doctor::{Diagnosis, DoctorQuery},
        finding::any_failed,
    },
};

const BLIND: &str = "Nothing is known about whether a new pod can pull. The `edit` role in this \
    namespace would show the Secret and admission, and a cluster administrator sees the rest.";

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
    /// Examine this pod, its ServiceAccount and its images; or a workload's, such as deploy/api
    #[arg(long, value_name = "NAME", conflicts_with = "image")]
    pod: Option<WorkloadName>,
    /// The installation's Deployment [default: the one that selects the namespace]
    #[arg(long, value_name = "NAMESPACE/NAME")]
    installation: Option<Location>,
    /// The Secret's name, if you may not read the configuration [default: the one a new pod gets]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    secret_name: Option<String>,
    /// Give each link a line, also those that hold or could not be checked
    #[arg(short, long)]
    verbose: bool,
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
        let query = DoctorQuery {
            namespace: self
                .namespace
                .unwrap_or_else(|| client.default_namespace().into()),
            image: self.image,
            pod: self.pod,
            installation: self.installation,
            secret_name: self.secret_name,
            cluster: self.kube.target(),
        };
        let walk = Box::pin(query.diagnose(&client, &http));
        let report = report::while_showing("Walking the chain", walk).await?;
        let ok = self.strict.accepts(&report.findings);
        self.output
            .conclude(ok, report, |report| text(report, self.verbose))
    }
}

fn with_registry(text: &str) -> Result<String, &'static str> {
    image::registry(text)
        .map(|_| text.into())
        .ok_or("write it with its registry, such as contoso.azurecr.io/shop/api:1.0")
}

/// The answer comes first, and then the links, the broken ones on top.
fn text(diagnosis: &Diagnosis, is_verbose: bool) -> String {
    let findings = &diagnosis.findings;
    let links = if is_verbose {
        report::lines(findings)
    } else {
        report::condensed(findings, " (--verbose says why)")
    };
    format!("{}\n\n{links}", style(answer(diagnosis)).bold())
}

fn answer(diagnosis: &Diagnosis) -> String {
    let namespace = &diagnosis.namespace;
    let subject = match (&diagnosis.examined, &diagnosis.pods[..]) {
        (Some(pod), _) if !pod.failures.is_empty() => {
            format!("Pod {} in {namespace} cannot pull.", pod.name)
        }
        (Some(pod), _) if pod.is_running => format!("Pod {} in {namespace} is running.", pod.name),
        (Some(pod), _) => format!(
            "Pod {} in {namespace} is not running, but its image is not the reason.",
            pod.name
        ),
        (None, []) => format!("Namespace {namespace}:"),
        (None, [pod]) => format!("Pod {} in {namespace} cannot pull.", pod.name),
        (None, pods) => format!("{} pods in {namespace} cannot pull.", pods.len()),
    };
    let verdict = if diagnosis.is_blind() && !any_failed(&diagnosis.findings) {
        BLIND.into()
    } else {
        report::verdict(&diagnosis.findings)
    };
    format!("{subject} {verdict}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        released::assert_json_keys,
        rules::stuck::pod::tests::stuck,
        tools::{
            checks::stuck::Stuck,
            finding::{Finding, Link, Status},
        },
    };

    #[test]
    fn the_answer_leads_and_only_verbose_gives_each_link_a_line() {
        console::set_colors_enabled(false);
        let running = stuck(
            "a.azurecr.io/api",
            &json!({"metadata": {"name": "api"}, "status": {"phase": "Running", "containerStatuses": null}}),
        );
        let mut diagnosis = Diagnosis {
            namespace: "shop".into(),
            findings: vec![
                Status::Ok.on(Link::Installation, "Found."),
                Status::Ok.on(Link::Secret, "Fresh."),
                Status::Ok.on(Link::Secret, "Fresh too."),
            ],
            examined: Some(running),
            ..Diagnosis::default()
        };
        assert_eq!(
            text(&diagnosis, false),
            "Pod api in shop is running. No link is broken.\n\n  ok           installation, secret"
        );
        diagnosis.examined = None;
        diagnosis
            .findings
            .push(Status::NotChecked.on(Link::Flux, "Forbidden."));
        diagnosis
            .findings
            .push(Status::Failed.on(Link::Image, "Write it so."));
        assert_eq!(
            text(&diagnosis, false).lines().collect::<Vec<_>>(),
            [
                "Namespace shop: Start with the first broken link: image.",
                "",
                "  FAILED       image  Write it so.",
                "  ok           installation, secret",
                "  not checked  flux (--verbose says why)",
            ]
        );
        assert_eq!(text(&diagnosis, true).lines().count(), 7);
    }

    #[test]
    fn the_json_keeps_its_released_keys() {
        let report = Diagnosis {
            findings: vec![Finding::example()],
            pods: vec![Stuck::example()],
            ..Diagnosis::default()
        };
        assert_json_keys("doctor", &[report::Concluded { ok: true, report }]);
    }
}
