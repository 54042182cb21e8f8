//! `pullkey access`

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, ensure};
use tokio::sync::OnceCell;

use super::{
    changes,
    flags::{KubeFlags, dns_label},
    report::{
        OutputFlag, {self},
    },
};
use crate::{
    rules::{access::image::Image, problem::printable},
    tools::{
        access::{
            AccessQuery, AccessReport, Before, Holder, from_secret, sources, sources::Policy,
        },
        cluster::{installation::Location, namespaces},
    },
};

/// Show who may pull what, and what a change would do to that
///
/// Reads the policy and the namespaces from the cluster, or from files. With --values and
/// --namespaces it needs no cluster. Azure is never called, and nothing is changed.
/// For a tenant who may not read the policy, -n shows what the namespace's own Secret says.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pullkey access
  pullkey access -n shop
  pullkey access --image contoso.azurecr.io/shop/api
  pullkey access --values values.yaml --against cluster
  pullkey access --values new.yaml --against old.yaml --namespaces namespaces.yaml --strict")]
pub struct Args {
    /// All of the Helm values, which hold the policy [default: the cluster's]
    #[arg(short = 'f', long, value_name = "FILE")]
    values: Option<PathBuf>,
    /// Compare with the policy in these values, or with the cluster's
    #[arg(long, value_name = "FILE|cluster")]
    against: Option<PathBuf>,
    /// Namespace manifests, or the output of `kubectl get namespaces -o yaml` [default: the cluster's]
    #[arg(long, value_name = "FILE")]
    namespaces: Option<PathBuf>,
    /// Show this namespace alone [default: all of them]
    #[arg(short, long, value_parser = dns_label)]
    namespace: Option<String>,
    /// Show only who may pull this image
    #[arg(long, value_name = "REF")]
    image: Option<String>,
    /// The installation's Deployment [default: the only one]
    #[arg(long, value_name = "NAMESPACE/NAME")]
    installation: Option<Location>,
    /// Exit with 1 if access is gained, widened or moved to another identity, or an entry can never match
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    kube: KubeFlags,
    #[command(flatten)]
    output: OutputFlag,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let answer = self.answer().await?;
        self.output
            .conclude(!self.strict || answer.is_safe(), answer, |answer| {
                self.text(answer)
            })
    }

    async fn answer(&self) -> anyhow::Result<AccessReport> {
        let image = self.image.as_deref().map(parse_image).transpose()?;
        let is_cluster = self
            .against
            .as_ref()
            .is_some_and(|path| path.as_os_str() == "cluster");
        ensure!(
            !is_cluster || self.values.is_some(),
            "--against cluster needs --values, to have something to compare"
        );
        let connection = OnceCell::new();
        let client = || connection.get_or_try_init(|| self.kube.connect());
        let installed =
            async || Policy::installed(client().await?, self.installation.as_ref()).await;

        let has_file = [&self.values, &self.against, &self.namespaces]
            .iter()
            .any(|flag| flag.is_some());
        if let Some(namespace) = self.namespace.as_ref().filter(|_| !has_file)
            && from_secret::is_policy_hidden(client().await?, self.installation.as_ref()).await
        {
            return from_secret::report(client().await?, namespace, image.as_ref()).await;
        }
        let policy = match &self.values {
            Some(path) => Policy::read(path)?,
            None => installed().await?.context(
                "pullkey is not installed in this cluster; check the context, or pass --values",
            )?,
        };
        let against = match &self.against {
            Some(_) if is_cluster => Some(Before(installed().await?)),
            Some(path) => Some(Before(Some(Policy::read(path)?))),
            None => None,
        };
        let only = self.namespace.as_deref();
        let namespaces = match &self.namespaces {
            Some(path) => sources::read_namespaces(path)?,
            None => {
                report::while_showing(
                    "Reading the namespaces",
                    namespaces::read(client().await?, only),
                )
                .await?
            }
        };
        if let Some(name) = only {
            ensure!(
                namespaces.contains_key(name),
                "there is no namespace {name}"
            );
        }

        let query = AccessQuery {
            policy: &policy,
            against: against.as_ref(),
            namespaces: &namespaces,
            only,
            image: image.as_ref(),
        };
        let mut answer = query.answer();
        if let Some(client) = connection.get() {
            answer
                .findings
                .extend(query.shortfalls(client).await.unwrap_or_default());
        }
        Ok(answer)
    }

    /// A review shows what changes, which would be lost among a thousand rows that do not.
    fn text(&self, answer: &AccessReport) -> String {
        let body = match &answer.namespaces[..] {
            _ if self.against.is_some() => return changes::review(answer),
            [] => match (&self.image, &self.namespace) {
                (Some(_), Some(namespace)) => format!("{namespace} may not pull it."),
                (Some(_), None) => "No namespace may pull it.".into(),
                (None, Some(namespace)) => format!("{namespace} gets nothing from pullkey."),
                (None, None) => "Nothing here is opted in.".into(),
            },
            holders => report::table(
                ["NAMESPACE", "REGISTRY", "ENTRY", "IDENTITY", "REPOSITORIES"],
                holders.iter().flat_map(holder_rows),
            ),
        };
        format!("{body}\n\n{}", report::lines(&answer.findings))
    }
}

fn parse_image(text: &str) -> anyhow::Result<Image<'_>> {
    Image::parse(text).with_context(|| format!(
        "--image: {text:?} is not a reference with its registry, such as contoso.azurecr.io/shop/api or docker.io/library/nginx"
    ))
}

fn holder_rows(holder: &Holder) -> Vec<[String; 5]> {
    let row = |cells: [&str; 4]| {
        [&holder.namespace, cells[0], cells[1], cells[2], cells[3]].map(printable)
    };
    let granted = holder.registries.iter().map(|one| {
        row([
            &one.server,
            &one.entry.map_or("-".into(), |entry| entry.to_string()),
            &one.identity,
            &changes::reach(&one.rights, one.is_static),
        ])
    });
    let refused = holder.refusals.iter().map(|made| {
        let why = if made.dropped.is_empty() {
            "(denied)"
        } else {
            "(no pattern is left)"
        };
        row([&made.server, &made.entry.to_string(), "-", why])
    });
    let rows: Vec<_> = granted.chain(refused).collect();
    if rows.is_empty() {
        vec![row(["-", "-", "-", "(no entry matches)"])]
    } else {
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{released::assert_json_keys, tools::finding::Finding};

    #[test]
    fn the_json_keeps_its_released_keys() {
        let values = "{registries: [{server: a.azurecr.io}], identities: {default: {type: managedIdentity}}}";
        let labels = [("pullkey/inject".into(), "enabled".into())].into();
        let query = AccessQuery {
            policy: &Policy::of_values(values).unwrap(),
            against: Some(&Before(None)),
            namespaces: &[("shop".into(), labels)].into(),
            only: None,
            image: None,
        };
        let mut report = query.answer();
        report.findings.push(Finding::example());
        assert_json_keys("access", &[report::Concluded { ok: true, report }]);
    }
}
