//! Finds a cluster's installations, and reads the configuration that each has in force.
//!
//! Only cluster-scoped objects say where one is. A tenant can put a look-alike ConfigMap in their
//! own namespace, and it must not decide which hosts are contacted or what is deleted.
//!
//! The ConfigMap says what Helm last installed. The leader may run something else, because each
//! pod has its own copy: during a rollout, after one that stalled, or after `kubectl rollout undo`.

use std::{collections::BTreeSet, str::FromStr};

use anyhow::{Context, ensure};
use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::{
    admissionregistration::v1::MutatingWebhookConfiguration,
    coordination::v1::Lease,
    core::v1::{ConfigMap, Pod, PodSpec},
    rbac::v1::ClusterRoleBinding,
};
use kube::{Api, Client, ResourceExt, api::ListParams};
use serde_with::SerializeDisplay;

use crate::{
    config::{CONFIG_KEY, Environment, Settings, syntax},
    k8s::api,
    rules::{
        digest::Digest,
        election::{Note, Roster},
        problem::printable,
    },
    tools::finding::{Finding, Link, Status, sentence, unreadable},
};

const LABEL: &str = "app.kubernetes.io/name=pullkey";
/// Holds a pod's copy of the configuration, unless that is too large for an annotation.
const CONFIG_ANNOTATION: &str = "pullkey/config.yaml";

/// Where an installation is, written `NAMESPACE/NAME`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display, SerializeDisplay)]
#[display("{namespace}/{name}")]
pub struct Location {
    pub namespace: String,
    pub name: String,
}

pub struct Installation {
    pub location: Location,
    /// Those in force, or why they are not known. With no replica running they are the ConfigMap's.
    pub settings: Result<Settings, Finding>,
    /// Set if the leader runs another configuration than the ConfigMap has, or may.
    pub mismatch: Option<Mismatch>,
}

pub struct Mismatch {
    /// Says so, and which of the two is used.
    pub finding: Finding,
    /// The configuration that is not used, or why it is not known.
    other: Result<Settings, Finding>,
    /// The leader's pod, whose volumes go with its configuration.
    pub leader_pod: Option<PodSpec>,
}

/// The one at `location`, or else all of them.
pub async fn find(client: &Client, location: Option<&Location>) -> api::Result<Vec<Installation>> {
    let locations = match location {
        Some(location) => [location.clone()].into(),
        None => locations(client).await?,
    };
    Ok(join_all(
        locations
            .into_iter()
            .map(|at| Installation::read(client, at)),
    )
    .await)
}

/// Like [`find`]. Work in one `namespace` can go on without them, so then a refusal is no error.
pub async fn find_for(
    client: &Client,
    location: Option<&Location>,
    namespace: Option<&str>,
) -> anyhow::Result<api::Result<Vec<Installation>>> {
    let advice = "cannot look for installations; name one with --installation, or your own namespace with -n";
    match find(client, location).await {
        Err(error) if namespace.is_none() || !error.is_denial() => Err(error).context(advice),
        found => Ok(found),
    }
}

/// The one at `location`, or else the cluster's only one.
pub async fn only_one(
    client: &Client,
    location: Option<&Location>,
) -> anyhow::Result<Option<Installation>> {
    let found = find(client, location).await;
    let advice = "cannot look for installations; this needs a cluster administrator, or --installation and rights in pullkey's namespace";
    let mut found = found.context(advice)?;
    let names: Vec<_> = found.iter().map(|one| one.location.to_string()).collect();
    ensure!(
        names.len() <= 1,
        "there are several installations; choose one with --installation: {}",
        names.join(", ")
    );
    Ok(found.pop())
}

/// Another installation than `own` that keeps Secrets of that name.
pub async fn rival(client: &Client, own: &Location, secret: &str) -> Option<Location> {
    let mut all = find(client, None).await.ok()?.into_iter();
    let rival = all.find(|one| one.location != *own && one.keeps(secret))?;
    Some(rival.location)
}

/// Either object is enough, so that an installation which has lost the other is still found.
async fn locations(client: &Client) -> api::Result<BTreeSet<Location>> {
    let labelled = || ListParams::default().labels(LABEL);
    let (registrations, bindings) = (Api::all(client.clone()), Api::all(client.clone()));
    let (registered, bound) = tokio::join!(
        api::list(
            &registrations,
            labelled(),
            |registration: MutatingWebhookConfiguration| {
                let service = registration.webhooks?.pop()?.client_config.service?;
                Location::new(&service.namespace, &service.name)
            }
        ),
        api::list(&bindings, labelled(), |binding: ClusterRoleBinding| {
            let account = binding.subjects?.pop()?;
            Location::new(&account.namespace?, &account.name)
        }),
    );
    match (registered, bound) {
        (Ok(registered), Ok(bound)) => Ok(registered.into_iter().chain(bound).collect()),
        (Ok(found), Err(_)) | (Err(_), Ok(found)) if !found.is_empty() => {
            Ok(found.into_iter().collect())
        }
        (Err(error), _) | (_, Err(error)) => Err(error),
    }
}

impl Installation {
    pub async fn read(client: &Client, location: Location) -> Self {
        let (configured, digest) = match read_config_map(client, &location).await {
            Ok(found) => found,
            Err(finding) => {
                return Self {
                    location,
                    settings: Err(finding),
                    mismatch: None,
                };
            }
        };
        let leases = Api::<Lease>::namespaced(client.clone(), &location.namespace);
        let lease = match api::call(leases.get_opt(&location.name)).await {
            Ok(lease) => lease,
            Err(error) => return Self::with_unseen_leader(location, configured, &error),
        };
        let pods = Api::<Pod>::namespaced(client.clone(), &location.namespace);
        for note in lease.iter().flat_map(|lease| notes_by_rank(lease, digest)) {
            if note.configuration == digest {
                break;
            }
            // A note can outlast its pod.
            if let Some(pod) = api::call(pods.get_opt(&note.pod)).await.transpose() {
                return Self::with_other_leader(location, configured, &note, pod);
            }
        }
        Self {
            location,
            settings: Ok(configured),
            mismatch: None,
        }
    }

    /// The one in force and any other. A Secret that either keeps is not left over, since a rollout can go either way.
    pub fn configurations(&self) -> impl Iterator<Item = &Result<Settings, Finding>> {
        let other = self.mismatch.as_ref().map(|mismatch| &mismatch.other);
        [&self.settings].into_iter().chain(other)
    }

    /// Whether one of its configurations is known to have that `secretName`.
    pub fn keeps(&self, secret: &str) -> bool {
        let mut known = self.configurations().flatten();
        known.any(|settings| settings.secret_name == secret)
    }

    /// What a tool has to tell the user along with any answer that it takes from `settings`.
    pub fn caveat(&self) -> Option<&Finding> {
        let mismatch = self.mismatch.as_ref().filter(|_| self.settings.is_ok());
        mismatch.map(|mismatch| &mismatch.finding)
    }

    /// The two nearly always agree, so the ConfigMap's is still worth an answer.
    fn with_unseen_leader(location: Location, configured: Settings, error: &api::Error) -> Self {
        let why = sentence(error);
        let finding = Status::NotChecked.on(Link::Installation, format!(
            "ConfigMap {location} is used here. Only the Lease says whether the leader runs the same: {why}"
        ));
        Self {
            location,
            settings: Ok(configured),
            mismatch: Some(Mismatch {
                other: Err(finding.clone()),
                finding,
                leader_pod: None,
            }),
        }
    }

    /// The ConfigMap is known not to be in force, so it never stands in for the leader's configuration.
    fn with_other_leader(
        location: Location,
        configured: Settings,
        note: &Note,
        pod: api::Result<Pod>,
    ) -> Self {
        let differs = format!(
            "Replica {} runs another configuration than ConfigMap {location} has",
            note.pod
        );
        let advice = "Unless a rollout is under way, `pullkey install` with the values that you want makes them agree.";
        let unknown = |why: &str| {
            Status::NotChecked.on(Link::Installation, format!("{differs}. {why} {advice}"))
        };
        let settings = match &pod {
            Ok(pod) => match config_text(pod, note.configuration) {
                Some(text) => parse(text, &format!("The configuration of replica {}", note.pod)),
                None => Err(unknown(
                    "Its pod has no copy of it, as happens above 128 KiB.",
                )),
            },
            Err(error) => Err(unknown(&format!(
                "Its pod cannot be read: {}",
                sentence(error)
            ))),
        };
        let finding = match &settings {
            Ok(_) => Status::Warning.on(
                Link::Installation,
                format!("{differs}. The replica's is in force, and is used here. {advice}"),
            ),
            Err(finding) => finding.clone(),
        };
        Self {
            location,
            settings,
            mismatch: Some(Mismatch {
                finding,
                other: Ok(configured),
                leader_pod: pod.ok().and_then(|pod| pod.spec),
            }),
        }
    }
}

/// The ConfigMap's settings, and the digest that a replica with the same text would note.
async fn read_config_map(
    client: &Client,
    location: &Location,
) -> Result<(Settings, Digest), Finding> {
    let maps = Api::<ConfigMap>::namespaced(client.clone(), &location.namespace);
    let map = api::call(maps.get_opt(&location.name)).await;
    let map = map.map_err(|error| unreadable(Link::Installation, &error))?;
    let source = format!("ConfigMap {location}");
    let Some(text) = map.and_then(|map| map.data?.remove(CONFIG_KEY)) else {
        let why = "is missing, or has no config.yaml. If pullkey belongs there, `pullkey install` with your values restores it.";
        return Err(Status::Failed.on(Link::Installation, format!("{source} {why}")));
    };
    Ok((parse(&text, &source)?, Digest::of([&*text])))
}

/// The leader's note comes first. Between two leaders, a replica with the `configured` text is the next to lead.
fn notes_by_rank(lease: &Lease, configured: Digest) -> Vec<Note> {
    // If this machine's clock is ahead, every note would look too old by it.
    let (renewed_at, now) = (
        lease
            .spec
            .as_ref()
            .and_then(|spec| spec.renew_time.as_ref()),
        Timestamp::now(),
    );
    let Roster {
        holder, mut notes, ..
    } = Roster::of(lease, renewed_at.map_or(now, |at| at.0.min(now)));
    notes.retain(|note| syntax::is_object_name(&note.pod));
    notes.sort_by_key(|note| {
        (
            holder.as_ref() != Some(&note.pod),
            note.configuration != configured,
        )
    });
    notes
}

/// An annotation can be edited after the pod has read it, so it counts only if it has the noted `digest`.
fn config_text(pod: &Pod, digest: Digest) -> Option<&str> {
    let text = pod.annotations().get(CONFIG_ANNOTATION)?.as_str();
    (Digest::of([text]) == digest).then_some(text)
}

/// `source` names where the text is from, as the subject of a sentence.
fn parse(yaml: &str, source: &str) -> Result<Settings, Finding> {
    // The pod may have Azure's variables. These stand for them, and nothing signs in with them.
    let any_id = || Some(uuid::Uuid::nil().to_string());
    let environment = Environment {
        tenant_id: any_id(),
        client_id: any_id(),
        client_secret: any_id().map(Into::into),
        ..Environment::default()
    };
    Settings::parse(yaml, &[], &environment).map_err(|error| {
        let (error, own) = (printable(&error.to_string()), env!("CARGO_PKG_VERSION"));
        Status::Failed.on(Link::Installation, format!(
            "{source} is not valid for pullkey {own}. If another version is installed, use that one: {error}"
        ))
    })
}

impl Location {
    fn new(namespace: &str, name: &str) -> Option<Self> {
        (syntax::is_dns_label(namespace) && syntax::is_dns_label(name)).then(|| Self {
            namespace: namespace.into(),
            name: name.into(),
        })
    }
}

impl FromStr for Location {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.split_once('/')
            .and_then(|(namespace, name)| Self::new(namespace, name))
            .ok_or("write the namespace and name of its Deployment, such as pullkey-system/pullkey")
    }
}

#[cfg(test)]
impl Installation {
    pub fn example(location: &str, yaml: &str) -> Self {
        Self {
            location: location.parse().unwrap(),
            settings: Ok(Settings::example(yaml)),
            mismatch: None,
        }
    }

    /// As if the ConfigMap had `other`, while the leader runs what it did.
    #[must_use]
    pub fn with_config_map(mut self, other: Result<Settings, Finding>) -> Self {
        self.mismatch = Some(Mismatch {
            finding: Status::Warning.on(Link::Installation, ""),
            other,
            leader_pod: None,
        });
        self
    }
}

#[cfg(test)]
mod tests;
