//! `pullkey usage`

use std::{collections::BTreeMap, path::PathBuf, process::ExitCode};

use anyhow::{Context, ensure};
use kube::Client;

use super::{
    changes,
    flags::{KubeFlags, dns_label},
    plan,
    report::{self, OutputFlag},
};
use crate::{
    config::values,
    rules::{access::image, problem::printable},
    tools::{
        access::sources::Policy,
        cluster::{
            installation::{self, Location},
            inventory::{Inventory, InventoryQuery},
            namespaces::{self, Namespaces},
        },
        finding::{Link, Status},
        install::helm::DEFAULT_NAMESPACE,
        shell,
        usage::{
            ImageAccess, UnusedPattern, UsageQuery, UsageReport, WorkloadImage, suggest::Suggestion,
        },
    },
};

/// Show what runs against what is granted, or suggest the grants that cover it
///
/// Reads the pods, Deployments, StatefulSets, DaemonSets, Jobs and CronJobs of every namespace,
/// opted in or not. For each image on an ACR or a configured host, it says whether the policy
/// grants it. It also lists the grants that nothing uses. It works before pullkey is installed.
/// Azure is never called, and nothing is changed.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pullkey usage
  pullkey usage --image contoso.azurecr.io/shop/api
  pullkey usage --suggest >registries.yaml
  pullkey usage --values registries.yaml --strict")]
pub struct Args {
    /// Judge the policy in these Helm values, HelmRelease or Application; may be repeated, or be - [default: the cluster's]
    #[arg(short = 'f', long, value_name = "FILE")]
    values: Vec<PathBuf>,
    /// Show this namespace alone [default: all of them]
    #[arg(short, long, value_parser = dns_label)]
    namespace: Option<String>,
    /// Show only who runs this image; without a tag, any version of it
    #[arg(long, value_name = "REF")]
    image: Option<String>,
    /// Print values that grant what runs today and little else, and the labels that they need
    #[arg(long, conflicts_with_all = ["namespace", "image", "output"])]
    suggest: bool,
    /// The installation's Deployment [default: the only one]
    #[arg(long, value_name = "NAMESPACE/NAME")]
    installation: Option<Location>,
    /// Exit with 1 if a workload would have no credential, or some could not be read
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    kube: KubeFlags,
    #[command(flatten)]
    output: OutputFlag,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let fault = self.image.as_deref().and_then(image::fault);
        ensure!(
            fault.is_none(),
            "--image is not a valid reference. {}",
            fault.unwrap_or_default()
        );
        let given = (!self.values.is_empty()).then(|| Policy::read_grants(&self.values));
        let given = given.transpose()?;
        let client = self.kube.connect().await?;
        let (policy, own_namespace) = self.policy(&client, given).await?;
        let (namespaces, inventory) = self.read(&client, &policy, &own_namespace).await?;
        let query = UsageQuery {
            policy: &policy,
            namespaces: &namespaces,
            inventory: &inventory,
            image: self.image.as_deref(),
        };
        if self.suggest {
            return self.print_suggestion(&query, &own_namespace);
        }
        let answer = query.answer();
        self.output
            .conclude(!self.strict || answer.is_covered(), answer, |answer| {
                self.text(answer)
            })
    }

    /// With the namespace that pullkey is in, or would be in by default.
    async fn policy(
        &self,
        client: &Client,
        given: Option<Policy>,
    ) -> anyhow::Result<(Policy, String)> {
        let found = installation::only_one(client, self.installation.as_ref()).await;
        let location = found
            .iter()
            .flatten()
            .map(|one| &*one.location.namespace)
            .next();
        let own_namespace = location.unwrap_or(DEFAULT_NAMESPACE).to_owned();
        if let Some(policy) = given {
            return Ok((policy, own_namespace));
        }
        let policy = if let Some(installed) =
            found.context("pass --values, since pullkey's own cannot be read")?
        {
            Policy::of_installation(client, installed).await?
        } else {
            let mut none = Policy::from(values::grants_alone("")?);
            let doubt = "pullkey is not installed, so nothing is granted. Pass --values to judge a policy, or --suggest to get one.";
            none.doubt = Some(Status::Warning.on(Link::Installation, doubt));
            none
        };
        Ok((policy, own_namespace))
    }

    async fn read(
        &self,
        client: &Client,
        policy: &Policy,
        own_namespace: &str,
    ) -> anyhow::Result<(Namespaces, Inventory)> {
        let spinner = report::spinner();
        let query = InventoryQuery {
            namespace: self.namespace.as_deref(),
            secret: &policy.settings.secret_name,
            own_namespace,
            progress: &|step| spinner.set_message(step.to_owned()),
        };
        let (namespaces, inventory) = tokio::join!(
            namespaces::read(client, query.namespace),
            query.read(client)
        );
        Ok((namespaces?, inventory.context("cannot read the pods")?))
    }

    fn text(&self, answer: &UsageReport) -> String {
        let workloads = match (&answer.workloads[..], &self.image) {
            ([], Some(asked)) => format!("Nothing runs that image from {}.", image::host(asked)),
            ([], None) => "Nothing here runs an image from an ACR or a configured host.".into(),
            (rows, _) => workload_table(rows.iter()),
        };
        plan::paragraphs([
            workloads,
            unused_table(&answer.unused),
            report::lines(&answer.findings),
        ])
    }

    fn print_suggestion(
        &self,
        query: &UsageQuery,
        own_namespace: &str,
    ) -> anyhow::Result<ExitCode> {
        // A suggestion that left out what it could not see would break it.
        if let Some(error) = query.inventory.gaps.first() {
            anyhow::bail!("cannot suggest grants without seeing all that uses them: {error}");
        }
        let suggestion = query.suggest();
        let mut settings = values::grants_alone(&suggestion.values)
            .context("the suggestion needs the values' `cloud`")?;
        settings
            .secret_name
            .clone_from(&query.policy.settings.secret_name);
        let outcome = UsageQuery {
            policy: &settings.into(),
            namespaces: &suggestion.namespaces,
            ..*query
        };
        let mut outcome = outcome.answer();
        // pullkey's own image is meant to have a Secret of its own.
        outcome
            .workloads
            .retain(|row| row.lacks_credential || &*row.id.namespace != own_namespace);
        report::print(&suggestion.values)?;
        let notes = self.notes(&suggestion, &outcome);
        if !notes.is_empty() {
            eprintln!("{notes}");
        }
        Ok(ExitCode::from(u8::from(
            self.strict && !outcome.is_covered(),
        )))
    }

    fn label_commands(&self, labels: &Namespaces) -> String {
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for (name, labels) in labels {
            let labels = labels.iter().map(|(key, value)| format!("{key}={value}"));
            alike
                .entry(labels.collect::<Vec<_>>())
                .or_default()
                .push(name.as_str());
        }
        let kubectl = self.kube.target().kubectl();
        let commands = alike.iter().map(|(labels, names)| {
            format!(
                "  {kubectl} label namespace {} {} --overwrite",
                shell::join(names),
                shell::join(labels)
            )
        });
        commands.collect::<Vec<_>>().join("\n")
    }

    /// What the user has to do or to know, beside the values.
    fn notes(&self, suggestion: &Suggestion, outcome: &UsageReport) -> String {
        let left_out = outcome
            .workloads
            .iter()
            .filter(|row| row.access == ImageAccess::OwnSecret || row.lacks_credential);
        let section = |heading: &str, body: String| {
            if body.is_empty() {
                body
            } else {
                format!("{heading}\n\n{body}")
            }
        };
        let mut notes = vec![
            section(
                "Before you install these values, set these labels. Check each: it gives its namespace all of that team's images.",
                self.label_commands(&suggestion.team_labels),
            ),
            section(
                "After you have installed these values, opt the namespaces in:",
                self.label_commands(&suggestion.opt_in_labels),
            ),
            section(
                "The suggestion does not grant these:",
                workload_table(left_out),
            ),
        ];
        if outcome
            .workloads
            .iter()
            .any(|row| row.access == ImageAccess::OwnSecret)
        {
            notes.push("An ownSecret image has another pull Secret. If pullkey is to replace that Secret, set `secretName` to its name in your values, and run this again with --values.".into());
        }
        if outcome.workloads.iter().any(|row| row.lacks_credential) {
            notes.push("No grant can serve an image whose namespace is denied or has opted out, whose pods are never patched, or whose host is misspelt or outside ACR.".into());
        }
        if suggestion.values.contains("# REVIEW") {
            notes.push(
                "Some teams run another team's image. Each is marked REVIEW in the values.".into(),
            );
        }
        if suggestion.goes_by_name {
            notes.push("These values go by the namespace's name, so whoever names a namespace chooses its grant. If tenants create namespaces, give each namespace the label team=NAME and run this again: pullkey locks such a label.".into());
        }
        plan::paragraphs(notes)
    }
}

fn workload_table<'a>(rows: impl Iterator<Item = &'a WorkloadImage>) -> String {
    let cells = |row: &WorkloadImage| {
        let WorkloadImage {
            id, image, access, ..
        } = row;
        let access = match (access, row.lacks_credential) {
            (ImageAccess::Granted, _) => access.to_string(),
            _ if image::fault(image).is_some() => format!("{access} (not a valid reference)"),
            (ImageAccess::OwnSecret, true) => {
                format!("{access} (which is missing, or has no login for it)")
            }
            (ImageAccess::NotGranted | ImageAccess::NotOptedIn, false) => {
                format!("{access} (may be public)")
            }
            _ => access.to_string(),
        };
        let workload = format!("{}/{}", id.kind.to_ascii_lowercase(), id.name);
        [&id.namespace, &workload, &format!("{image:.600}"), &access].map(|cell| printable(cell))
    };
    report::table_if_any(
        ["NAMESPACE", "WORKLOAD", "IMAGE", "ACCESS"],
        rows.map(cells),
    )
}

fn unused_table(unused: &[UnusedPattern]) -> String {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for one in unused {
        alike
            .entry((&one.server, &one.pattern))
            .or_default()
            .push(one.namespace.as_str());
    }
    let rows = alike.into_iter().map(|((server, pattern), names)| {
        [format!("{server}/{pattern}"), changes::first_few(&names)]
    });
    report::table_if_any(["UNUSED GRANT", "NAMESPACE"], rows)
}
