//! Whether a new pod gets the reference, and what its creator is told about its images.

use std::sync::Arc;

use super::{
    Verdict, VerdictReason,
    account::{ENFORCE_MOUNTABLE, how_to_bind},
    backstop::Marker,
    exemption::Exemption,
    foreign,
    guard::ImageChange,
    images::ImageName,
    patch::PullSecrets,
    screen_grants,
};
use crate::{
    config::{Grant, Host, Settings},
    rules::{
        access::{grants, scope},
        event::{Event, EventReason},
        secret::readiness::Readiness,
    },
};

/// A review adds the repositories of this many of a pod's images. The leader adds the others.
const MAX_NAMES: usize = 64;
const MAX_IMAGE_WARNINGS: usize = 3;

/// What an opted-in namespace gets.
#[derive(Clone, Copy)]
pub struct NamespaceGrants<'a> {
    pub grants: &'a [Arc<Grant>],
    /// The registries that it would also get if it brought an identity.
    pub unbound: &'a [Host],
}

/// What a review says about a new pod.
#[derive(Debug)]
pub struct Pod {
    pub pull_secrets: PullSecrets,
    pub account: String,
    /// By its own metadata.
    pub exemption: Option<Exemption>,
    pub images: ImageChange,
    pub backstop: Option<Marker>,
}

/// An image on an ACR host that the namespace is not granted.
pub struct Ungranted<'a> {
    pub image: &'a ImageName,
    /// What to do about it, as the end of a sentence.
    advice: String,
}

impl Pod {
    pub fn screen(&self, exemption: Option<Exemption>, secret: &str) -> Result<(), Verdict> {
        Err(match exemption {
            None => return Ok(()),
            Some(Exemption::SystemNamespace) => Verdict::skip(VerdictReason::SystemNamespace),
            Some(Exemption::MirrorPod) => Verdict::skip(VerdictReason::MirrorPod),
            Some(Exemption::PodOptedOut | Exemption::AccountOptedOut) => {
                Verdict::skip(VerdictReason::OptedOut)
            }
            Some(Exemption::MountableSecrets) => {
                let why = format!("account {} has {ENFORCE_MOUNTABLE}", self.account);
                Verdict::skip(VerdictReason::MountableSecrets).warn(&format!(
                    "{secret} not added: {why}; list it in the ServiceAccount's imagePullSecrets"
                ))
            }
        })
    }

    /// Where nothing is granted, the reference is only for a pod that a later grant could help.
    pub fn screen_grants(
        &self,
        granted: NamespaceGrants,
        settings: &Settings,
    ) -> Result<(), Verdict> {
        let mut hosts = self.images.added.iter().filter_map(|one| one.name.host());
        if hosts.any(|host| grants::is_our_concern(host, Some(settings))) {
            Ok(())
        } else {
            screen_grants(granted.grants)
        }
    }

    /// The host and the repository of each image that the Secret is to serve at once.
    pub fn repositories(&self) -> Vec<(String, String)> {
        let named = self.names().into_iter().filter_map(ImageName::repository);
        named
            .map(|(host, repository)| (host.into(), repository.into()))
            .collect()
    }

    /// A namespace hears of an identity that it has not brought only once a pod needs it.
    pub fn unbound_events(
        &self,
        namespace: &str,
        granted: NamespaceGrants,
        secret: &str,
    ) -> impl Iterator<Item = Event> {
        let is_named = |server: &&Host| {
            let mut images = self.images.added.iter();
            images.any(|one| one.name.host() == Some(server))
        };
        granted.unbound.iter().filter(is_named).map(|server| {
            EventReason::CredentialUnavailable.on(namespace, secret, server, how_to_bind(server))
        })
    }

    pub fn ungranted(&self, granted: NamespaceGrants, settings: &Settings) -> Vec<Ungranted<'_>> {
        let judge = |image| {
            let advice = granted.how_to_gain(image, settings)?;
            Some(Ungranted { image, advice })
        };
        self.names().into_iter().filter_map(judge).collect()
    }

    pub fn verdict(
        &self,
        state: &Readiness,
        granted: NamespaceGrants,
        settings: &Settings,
    ) -> Verdict {
        let secret = &settings.secret_name;
        let append = |reason| Verdict::patch(reason, self.pull_secrets.append(secret));
        let verdict = match state {
            Readiness::Foreign => return foreign(secret),
            _ if granted.grants.is_empty() => append(VerdictReason::NoGrant),
            Readiness::Usable | Readiness::Adoptable => append(VerdictReason::Ok),
            // The kubelet retries until a late Secret arrives, but a pod's list never changes.
            Readiness::Incomplete(why) | Readiness::Absent(why) => {
                append(VerdictReason::SecretLate).warn(&format!(
                    "Secret {secret} is not ready, so pulls may fail until it is: {why}"
                ))
            }
        };
        let names = self.names().into_iter();
        let warnings = names.filter_map(|image| granted.warning(image, settings));
        let warnings = first_distinct(warnings, MAX_IMAGE_WARNINGS).into_iter();
        warnings.fold(verdict, |verdict, warning| verdict.warn(&warning))
    }

    fn names(&self) -> Vec<&ImageName> {
        first_distinct(self.images.added.iter().map(|one| &one.name), MAX_NAMES)
    }
}

impl Ungranted<'_> {
    /// A warning about a Deployment's pod goes to its controller, so the team is told by an event.
    pub fn event(&self, namespace: &str, secret: &str) -> Event {
        let Self { image, advice } = self;
        let note = format!(
            "A pod names {image}, which is not granted to this namespace. If it should be, {advice}."
        );
        EventReason::ImageNotGranted.on(namespace, secret, image, note)
    }
}

impl NamespaceGrants<'_> {
    /// `None` unless the image is on an ACR host and is not granted.
    fn how_to_gain(self, image: &ImageName, settings: &Settings) -> Option<String> {
        let host = image.host()?;
        if let Some(grant) = grants::meant_for(self.grants, host) {
            let (_, name) = image.repository()?;
            return (!scope::matches(&grant.rights, name))
                .then(|| grants::how_to_gain_repository(&grant.server, Some(settings)));
        }
        (grants::is_azure(host, Some(settings)) && !self.is_unbound(host))
            .then(|| grants::how_to_gain_host(host, Some(settings)))
    }

    fn warning(self, image: &ImageName, settings: &Settings) -> Option<String> {
        let host = image.host()?;
        let (subject, how) = match grants::meant_for(self.grants, host) {
            Some(grant) if !grant.serves(host) => {
                return Some(format!(
                    "the kubelet will not use the credential for {host}; write the host as {}",
                    grant.server
                ));
            }
            Some(_) => (image.to_string(), self.how_to_gain(image, settings)?),
            None if self.is_unbound(host) => return Some(how_to_bind(host)),
            // Docker Hub serves many who are not granted it, so it is worth a word only where the
            // pod gets a reference to no Secret at all.
            None if self.grants.is_empty() && grants::is_our_concern(host, Some(settings)) => {
                (host.into(), grants::how_to_gain_host(host, Some(settings)))
            }
            None => (host.into(), self.how_to_gain(image, settings)?),
        };
        Some(format!("{subject} is not granted to this namespace; {how}"))
    }

    fn is_unbound(self, host: &str) -> bool {
        self.unbound.iter().any(|server| **server == *host)
    }
}

fn first_distinct<T: PartialEq>(items: impl Iterator<Item = T>, most: usize) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if kept.len() == most {
            break;
        } else if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}
