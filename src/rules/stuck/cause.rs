//! Why a pod cannot pull, from as much as the caller can see. Callers choose the words.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use super::{
    pod::{PullFailure, Workload},
    symptom::Symptom,
};
use crate::{
    config::{Grant, Host, Rights, Settings},
    rules::{
        access::{grants, image, image::Image, scope},
        admission::{account::Account, exemption::Exemption},
        secret::{Observed, readiness, terms::Terms},
    },
};

/// Of a pod's several causes, the first here is reported. The names are part of the JSON output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "camelCase")]
pub enum Cause {
    /// All else is in order, so a new pod would pull.
    NoReference,
    /// A prefix grants the repository, and a new pod would have it added to the Secret.
    NotCovered,
    NotOptedIn,
    Exempt(Exemption),
    HostSpelling,
    HostNotGranted,
    RepositoryNotGranted,
    NoIdentity,
    ForeignSecret,
    NoToken,
    Expired,
    TokenRefused,
    NoRole,
    InvalidName,
    NeverPull,
    NotFound,
    Firewall,
    RegistryFailing,
    Unreachable,
    OtherRegistry,
    /// It has been mended, and the kubelet has yet to try again.
    BackOff,
    /// The kubelet's message is none that pullkey knows.
    Unknown,
    /// The caller's rights hide it.
    CannotTell,
}

/// One namespace.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub settings: Option<&'a Settings>,
    /// Whether it is known not to have opted in.
    pub is_out: bool,
    /// `None` if the configuration or the namespace cannot be read.
    pub grants: Option<&'a [Arc<Grant>]>,
    /// That of the whole namespace.
    pub exemption: Option<Exemption>,
    /// Whether it has brought an identity of its own, or may have.
    pub bound: bool,
    pub secret: &'a str,
    /// Whether `secret` is more than a guess, and could be looked for.
    pub sees_secret: bool,
    pub observed: Option<&'a Observed>,
    /// What the Secret says of its own rights, which stands in for `grants`.
    pub recorded: &'a BTreeMap<Host, Terms>,
    pub now: Timestamp,
}

impl Facts<'_> {
    /// The cause and the image, if the pod is failing to pull. `account` is the pod's.
    pub fn diagnose<'p>(
        &self,
        pod: &'p Workload,
        account: Option<&Account>,
    ) -> Option<(Cause, &'p str)> {
        let judge = |PullFailure { image, symptom }: &'p PullFailure| {
            let obstacle = || self.obstacle(pod, account, image);
            let unless_anonymous = |cause| {
                let lack = obstacle().filter(|found| {
                    !pod.lists(self.secret)
                        && matches!(found, Cause::NoReference | Cause::CannotTell)
                });
                lack.unwrap_or(cause)
            };
            let cause = match symptom {
                // A registry may answer so only because it was offered no credential.
                Some(Symptom::Throttled) => unless_anonymous(Cause::RegistryFailing),
                Some(Symptom::Firewall) if !grants::is_azure(image::host(image), self.settings) => {
                    unless_anonymous(Cause::Firewall)
                }
                // No credential would change these.
                Some(Symptom::InvalidName) => Cause::InvalidName,
                Some(Symptom::NeverPull) => Cause::NeverPull,
                Some(Symptom::NotFound) => Cause::NotFound,
                Some(Symptom::Firewall) => Cause::Firewall,
                Some(Symptom::RegistryFailing) => Cause::RegistryFailing,
                Some(Symptom::Unreachable) => Cause::Unreachable,
                Some(Symptom::Unrelated) => Cause::Unknown,
                Some(Symptom::Anonymous) => obstacle().unwrap_or(Cause::BackOff),
                Some(Symptom::TokenRefused) => obstacle().unwrap_or(Cause::TokenRefused),
                Some(Symptom::Denied) => obstacle().unwrap_or(Cause::NoRole),
                None => obstacle().unwrap_or(Cause::Unknown),
            };
            (cause, image.as_str())
        };
        pod.failures.iter().map(judge).min()
    }

    /// What would keep the kubelet from offering a token that is for `image`.
    pub fn obstacle(
        &self,
        pod: &Workload,
        account: Option<&Account>,
        image: &str,
    ) -> Option<Cause> {
        let (host, parsed) = (image::host(image), Image::parse(image));
        let (grant, rights) = (self.grant_for(host), self.rights_for(host));
        let exemption = self
            .exemption
            .or(pod.exemption)
            .or(account.and_then(Exemption::of_account));
        let entry = host
            .parse()
            .ok()
            .and_then(|server| self.observed?.entry(&server));
        let repository = parsed.as_ref().map_or("", |image| image.repository);
        let if_known = |is_known: bool, cause| if is_known { cause } else { Cause::CannotTell };
        Some(match exemption.filter(|_| !pod.lists(self.secret)) {
            _ if rights.is_none() && !grants::is_our_concern(host, self.settings) => {
                if_known(self.settings.is_some(), Cause::OtherRegistry)
            }
            _ if self.is_out => Cause::NotOptedIn,
            Some(exemption) => Cause::Exempt(exemption),
            None if self.grants.is_some() && grant.is_none() => Cause::HostNotGranted,
            None if host != self.spelling(host) => Cause::HostSpelling,
            None if rights
                .iter()
                .any(|rights| !scope::matches(rights, repository)) =>
            {
                Cause::RepositoryNotGranted
            }
            None if !self.bound && grant.is_some_and(|grant| grant.is_per_namespace()) => {
                Cause::NoIdentity
            }
            None if !self.sees_secret => Cause::CannotTell,
            None if matches!(self.observed, Some(Observed::Foreign(_))) => Cause::ForeignSecret,
            None if entry.is_none() => if_known(grant.is_some(), Cause::NoToken),
            None if entry.is_some_and(|entry| entry.lifetime.expires_at <= self.now) => {
                Cause::Expired
            }
            None if rights.is_none() => Cause::CannotTell,
            None if !pod.lists(self.secret) => Cause::NoReference,
            None => {
                return parsed
                    .filter(|image| self.leaves_out(image))
                    .map(|_| Cause::NotCovered);
            }
        })
    }

    /// The grant that was meant, even if `host` has capitals or a port.
    pub fn grant_for(&self, host: &str) -> Option<&Arc<Grant>> {
        grants::meant_for(self.grants?, host)
    }

    pub fn rights_for(&self, host: &str) -> Option<Rights> {
        match self.grants {
            Some(_) => Some(self.grant_for(host)?.rights.clone()),
            None => self.recorded.get(&host.parse().ok()?)?.rights.clone(),
        }
    }

    /// How `host` has to be written for the kubelet to use the credential.
    pub fn spelling(&self, host: &str) -> String {
        match self.grant_for(host) {
            Some(grant) if grant.serves(host) => host.into(),
            Some(grant) => grant.server.to_string(),
            None if grants::is_azure(host, self.settings) => {
                image::without_port(host).to_ascii_lowercase()
            }
            None => host.to_ascii_lowercase(),
        }
    }

    /// Whether a prefix grants the image, and our Secret does not cover it.
    pub fn leaves_out(&self, image: &Image) -> bool {
        let ours = self.observed.filter(|found| found.ours().is_some());
        let (Some(rights), Ok(server)) = (self.rights_for(image.host), image.host.parse()) else {
            return false;
        };
        ours.is_some() && readiness::leaves_out(&rights, ours, &server, image.repository)
    }
}

#[cfg(test)]
pub mod tests;
