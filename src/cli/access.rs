//! `pullkey access`

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, bail, ensure};
use tokio::sync::OnceCell;

use super::{
    changes,
    flags::{KubeFlags, dns_label},
    report::{
        OutputFlag, {self},
    },
};
use crate::{
    rules::{
        access::image::{self, Image},
        problem::printable,
    },
    tools::{
        access::{AccessQuery, AccessReport, Before, Holder, from_secret, sources::Policy},
        cluster::{installation::Location, namespaces},
        inputs::{self, is_standard_input},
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
  pullkey access --values new.yaml --against old.yaml --namespaces namespaces.yaml --strict
  pullkey access --values values.yaml --namespaces new/ --against-namespaces old/ --strict")]
pub struct Args {
    /// The Helm values, HelmRelease or Application with the policy; may be repeated, or be - [default: the cluster's]
    #[arg(short = 'f', long, value_name = "FILE")]
    values: Vec<PathBuf>,
    /// Compare with the policy in these values, or with the cluster's; files may be repeated
    #[arg(long, value_name = "FILE|cluster")]
    against: Vec<PathBuf>,
    /// Namespace manifests, or the output of `kubectl get namespaces -o yaml` [default: the cluster's]
    #[arg(long, value_name = "FILE|DIRECTORY")]
    namespaces: Option<PathBuf>,
    /// Compare with these namespaces and their labels, or with the cluster's
    #[arg(long, value_name = "FILE|DIRECTORY|cluster")]
    against_namespaces: Option<PathBuf>,
    /// Show this namespace alone [default: all of them]
    #[arg(short, long, value_parser = dns_label)]
    namespace: Option<String>,
    /// Show only who may pull this image
    #[arg(long, value_name = "REF")]
    image: Option<String>,
    /// The installation's Deployment [default: the only one]
    #[arg(long, value_name = "NAMESPACE/NAME")]
    installation: Option<Location>,
    /// Exit with 1 if access is gained, widened or moved to another identity, a safeguard is turned off, a workload loses an image, or an entry can never match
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
        let is_against_cluster = self.against.iter().any(|path| is_cluster(path));
        ensure!(
            !is_against_cluster || (self.against.len() == 1 && !self.values.is_empty()),
            "--against cluster needs --values, to have something to compare, and takes no other --against"
        );
        let from_input = self
            .values
            .iter()
            .chain(&self.against)
            .chain(&self.namespaces)
            .chain(&self.against_namespaces)
            .filter(|path| is_standard_input(path));
        ensure!(
            from_input.count() <= 1,
            "standard input can be read only once"
        );
        let connection = OnceCell::new();
        let client = || connection.get_or_try_init(|| self.kube.connect());
        let installed =
            async || Policy::installed(client().await?, self.installation.as_ref()).await;

        let has_file = !self.values.is_empty() || self.namespaces.is_some() || self.is_review();
        let only = self.namespace.as_deref();
        if let Some(namespace) = only.filter(|_| !has_file)
            && from_secret::is_policy_hidden(client().await?, self.installation.as_ref()).await
        {
            return from_secret::report(client().await?, namespace, image.as_ref()).await;
        }
        let policy = match &self.values[..] {
            [] => installed().await?.context(
                "pullkey is not installed in this cluster; check the context, or pass --values",
            )?,
            paths => Policy::read(paths)?,
        };
        let old_policy = match &self.against[..] {
            [] => None,
            _ if is_against_cluster => installed().await?,
            paths => Some(Policy::read(paths)?),
        };
        let read_namespaces =
            async |path: Option<&PathBuf>| match path.filter(|path| !is_cluster(path)) {
                Some(path) => inputs::namespaces::read(path),
                None => {
                    report::while_showing(
                        "Reading the namespaces",
                        namespaces::read(client().await?, only),
                    )
                    .await
                }
            };
        let namespaces = read_namespaces(self.namespaces.as_ref()).await?;
        let old_namespaces = match &self.against_namespaces {
            Some(path) => Some(read_namespaces(Some(path)).await?),
            None => None,
        };
        let before = Before {
            policy: old_policy
                .as_ref()
                .or(self.against.is_empty().then_some(&policy)),
            namespaces: old_namespaces.as_ref().unwrap_or(&namespaces),
        };
        if let Some(name) = only {
            let exists = namespaces.contains_key(name) || before.namespaces.contains_key(name);
            ensure!(exists, "there is no namespace {name}");
        }

        let query = AccessQuery {
            policy: &policy,
            against: self.is_review().then_some(before),
            namespaces: &namespaces,
            only,
            image: image.as_ref(),
        };
        let mut answer = query.answer();
        if let Some(client) = connection.get() {
            answer
                .findings
                .extend(query.shortfalls(client).await.unwrap_or_default());
            report::while_showing(
                "Reading the workloads",
                query.add_losses(client, &mut answer),
            )
            .await;
        }
        Ok(answer)
    }

    fn is_review(&self) -> bool {
        !self.against.is_empty() || self.against_namespaces.is_some()
    }

    /// A review shows what changes, which would be lost among a thousand rows that do not.
    fn text(&self, answer: &AccessReport) -> String {
        let body = match &answer.namespaces[..] {
            _ if self.is_review() => return changes::review(answer),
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

fn is_cluster(path: &Path) -> bool {
    path.as_os_str() == "cluster"
}

fn parse_image(text: &str) -> anyhow::Result<Image<'_>> {
    if let Some(why) = image::fault(text) {
        bail!("--image: {text:?} is not a reference. {why}");
    }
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
        let namespaces = &[("shop".into(), labels)].into();
        let query = AccessQuery {
            policy: &Policy::of_values(values).unwrap(),
            against: Some(Before {
                policy: None,
                namespaces,
            }),
            namespaces,
            only: None,
            image: None,
        };
        let mut report = query.answer();
        report.findings.push(Finding::example());
        assert_json_keys("access", &[report::Concluded { ok: true, report }]);
    }
}
