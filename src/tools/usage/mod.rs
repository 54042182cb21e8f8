//! What runs, against what is granted.

pub mod suggest;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;

use super::{
    access::sources::Policy,
    cluster::{
        inventory::{ImageUse, Inventory, Reader, Stage, WorkloadId},
        namespaces::Namespaces,
    },
    finding::{Finding, Link, Status, and_more, unreadable},
};
use crate::{
    config::{DOCKER_HUB, Grant, Host, Settings},
    rules::{
        access::{
            grants::{self, OptIn},
            image::{self, Image},
            scope,
        },
        problem::printable,
    },
};

/// Stands for a whole registry.
const EVERYTHING: &str = "*";

pub struct UsageQuery<'a> {
    pub policy: &'a Policy,
    pub namespaces: &'a Namespaces,
    pub inventory: &'a Inventory,
    /// Without a tag or a digest, it stands for all of a repository's.
    pub image: Option<&'a str>,
}

/// The field names here and below are part of the JSON output.
#[derive(Serialize)]
pub struct UsageReport {
    /// Problems first.
    pub workloads: Vec<WorkloadImage>,
    pub unused: Vec<UnusedPattern>,
    pub findings: Vec<Finding>,
}

#[derive(Serialize)]
pub struct WorkloadImage {
    #[serde(flatten)]
    pub id: WorkloadId,
    pub image: String,
    pub access: ImageAccess,
    /// Whether its next pull has no credential, and is likely to need one.
    #[serde(skip)]
    pub lacks_credential: bool,
}

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum ImageAccess {
    NotGranted,
    /// Or its pods are never patched.
    NotOptedIn,
    /// It is not granted, but lists another pull Secret.
    OwnSecret,
    Granted,
}

#[derive(Serialize)]
pub struct UnusedPattern {
    /// Argo CD's grants stand under `argocd:NAMESPACE`.
    pub namespace: String,
    pub server: Host,
    pub pattern: String,
}

/// What a policy says of one use of an image.
struct Judged<'a> {
    id: &'a WorkloadId,
    usage: &'a ImageUse,
    access: ImageAccess,
    is_on_acr: bool,
}

impl ImageAccess {
    pub fn of(usage: &ImageUse, opt_in: &OptIn) -> Self {
        let is_served = matches!(opt_in, OptIn::Selected(_)) && !usage.is_never_patched;
        let mut granted = opt_in.grants().iter();
        if is_served && granted.any(|grant| grants::covers(grant, &usage.image)) {
            Self::Granted
        } else if !usage.own_secrets.is_empty() {
            Self::OwnSecret
        } else if is_served {
            Self::NotGranted
        } else {
            Self::NotOptedIn
        }
    }
}

impl Judged<'_> {
    fn has_no_credential(&self) -> bool {
        self.access != ImageAccess::Granted && !self.usage.has_own_credential()
    }
}

impl UsageQuery<'_> {
    pub fn answer(&self) -> UsageReport {
        let opt_ins = self.opt_ins();
        let judged = self.judge(&opt_ins);
        let mut rows = BTreeMap::new();
        for one in &judged {
            let (access, lacks) = rows
                .entry((one.id, &one.usage.image))
                .or_insert((one.access, false));
            *access = one.access.min(*access);
            *lacks |= one.has_no_credential() && (one.is_on_acr || !self.may_be_public(one));
        }
        let row = |((id, image), (access, lacks_credential)): ((&WorkloadId, &String), _)| {
            WorkloadImage {
                id: id.clone(),
                image: image.clone(),
                access,
                lacks_credential,
            }
        };
        let mut workloads: Vec<_> = rows.into_iter().map(row).collect();
        workloads.sort_by_key(|row| (!row.lacks_credential, row.access));

        let gaps = self
            .inventory
            .gaps
            .iter()
            .map(|error| unreadable(Link::Workloads, error));
        UsageReport {
            workloads,
            // What could not be read may be what uses a pattern.
            unused: match (self.image, &self.inventory.gaps[..]) {
                (None, []) => self.unused(&opt_ins),
                _ => Vec::new(),
            },
            findings: gaps
                .chain(self.policy.doubt.clone())
                .chain(self.remarks(&judged))
                .collect(),
        }
    }

    fn settings(&self) -> &Settings {
        &self.policy.settings
    }

    fn opt_ins(&self) -> BTreeMap<&str, OptIn> {
        let namespaces = self.namespaces.iter();
        namespaces
            .map(|(name, labels)| (&**name, OptIn::of(self.settings(), name, labels)))
            .collect()
    }

    fn judge(&self, opt_ins: &BTreeMap<&str, OptIn>) -> Vec<Judged<'_>> {
        let (mut all, settings) = (Vec::new(), Some(self.settings()));
        for (id, usage) in self.inventory.uses() {
            let host = image::host(&usage.image);
            let is_wanted = match self.image {
                Some(asked) => image::is_instance(&usage.image, asked),
                None => grants::is_our_concern(host, settings),
            };
            let opt_in = opt_ins.get(&*id.namespace).filter(|_| is_wanted);
            all.extend(opt_in.map(|opt_in| Judged {
                id,
                usage,
                access: ImageAccess::of(usage, opt_in),
                is_on_acr: grants::is_azure(host, settings),
            }));
        }
        all
    }

    /// Outside ACR, a registry may serve some images to anybody.
    fn may_be_public(&self, one: &Judged) -> bool {
        let (image, host) = (&one.usage.image, image::host(&one.usage.image));
        let mut uses = self.inventory.workloads.get(one.id).into_iter().flatten();
        host == DOCKER_HUB
            || !grants::is_our_concern(host, Some(self.settings()))
            || uses.any(|other| other.image == *image && self.runs_unaided(other, one.access))
    }

    /// Whether an image that the policy does not grant is known to run with no Secret's help.
    fn runs_unaided(&self, usage: &ImageUse, access: ImageAccess) -> bool {
        // Unless this policy is in force for it, the Secret of that name may be what serves it.
        let is_in_force = self.policy.location.is_some() && access != ImageAccess::NotOptedIn;
        let may_be_served = usage.has_reference && !is_in_force;
        usage.stage == Stage::Running && !usage.has_own_credential() && !may_be_served
    }

    /// One for each kind of risk, with its first example.
    fn remarks(&self, judged: &[Judged]) -> Vec<Finding> {
        let secret = &self.settings().secret_name;
        let is_bare = |one: &Judged| one.has_no_credential() && one.is_on_acr;
        let remark = |fits: &dyn Fn(&Judged) -> bool, words: &str| {
            let mut found: Vec<_> = judged.iter().filter(|one| fits(one)).collect();
            found.dedup_by_key(|one| one.id);
            let (Judged { id, usage, .. }, others) = found.split_first()?;
            let words = words.replace("IMAGE", &format!("{:.600}", usage.image));
            let message = format!("{id}{} {words}", and_more(others.len()));
            Some(Status::Warning.on(Link::Workloads, printable(&message)))
        };
        let remarks = [
            remark(
                &|one| is_bare(one) && self.runs_unaided(one.usage, one.access),
                "runs IMAGE with no credential, so the node's identity or its cache serves it. If it is the identity, --detach-acr would break it.",
            ),
            remark(
                &|one| is_bare(one) && one.usage.is_never_patched,
                "is never patched, so no grant gives it IMAGE. Give it a pull Secret of its own. A static pod needs a credential on its node.",
            ),
            remark(
                &|one| {
                    one.access == ImageAccess::Granted
                        && one.usage.stage != Stage::Template
                        && !one.usage.has_reference
                },
                &format!(
                    "is granted IMAGE, but has pods that do not list {secret}. Restart them after the namespace has its Secret."
                ),
            ),
        ];
        remarks.into_iter().flatten().collect()
    }

    fn unused(&self, opt_ins: &BTreeMap<&str, OptIn>) -> Vec<UnusedPattern> {
        let mut used = BTreeMap::<&str, Vec<_>>::new();
        for (id, usage) in self
            .inventory
            .uses()
            .filter(|(_, usage)| !usage.is_never_patched)
        {
            let repository = Image::parse(&usage.image).map_or("", |image| image.repository);
            used.entry(&id.namespace)
                .or_default()
                .push((image::host(&usage.image), repository));
        }
        for reader in &self.inventory.flux {
            used.entry(&reader.id.namespace)
                .or_default()
                .push(target(reader));
        }
        let mut unused = Vec::new();
        for (name, opt_in) in opt_ins {
            let used = used.get(name).map_or(&[][..], Vec::as_slice);
            unused.extend(unused_by(name, opt_in.grants(), used));
        }
        let argocd = self.settings().argocd.as_ref();
        if let Some(argocd) =
            argocd.filter(|argocd| self.namespaces.contains_key(&argocd.namespace))
        {
            let used: Vec<_> = self.inventory.argocd.iter().map(target).collect();
            unused.extend(unused_by(&argocd.holder(), &argocd.registries, &used));
        }
        unused
    }
}

impl UsageReport {
    /// Whether every workload was seen, and has a credential for each image that needs one.
    pub fn is_covered(&self) -> bool {
        !self.workloads.iter().any(|row| row.lacks_credential)
            && self
                .findings
                .iter()
                .all(|finding| finding.status != Status::NotChecked)
    }
}

fn target(reader: &Reader) -> (&str, &str) {
    (&reader.server, &reader.pattern)
}

/// Each of `used` is a host, and a repository or a prefix.
fn unused_by(holder: &str, granted: &[Arc<Grant>], used: &[(&str, &str)]) -> Vec<UnusedPattern> {
    let (mut unused, everything) = (Vec::new(), [EVERYTHING.to_owned()]);
    for grant in granted {
        for pattern in grant.rights.patterns().unwrap_or(&everything) {
            let overlaps =
                |(host, name): &(&str, &str)| grant.serves(host) && scope::overlap(pattern, name);
            unused.extend((!used.iter().any(overlaps)).then(|| UnusedPattern {
                namespace: holder.into(),
                server: grant.server.clone(),
                pattern: pattern.clone(),
            }));
        }
    }
    unused
}
