//! Judges the snapshots of [`super::cluster`]. Nothing here does any input or output.
//!
//! [`CHAIN`] has every link from the installation to an image, in order. `doctor` walks all of it,
//! and `status` and `install` walk the installation's part, so they cannot disagree.

mod admission;
pub mod argocd;
mod certificate;
mod flux;
pub mod grant;
mod identities;
pub mod images;
pub mod leftovers;
mod lock;
mod namespace;
mod own_image;
pub mod pods;
mod readers;
pub mod secret;
pub mod server;
mod state;
pub mod stuck;

use self::state::{Judgement, NotChecked};
pub use self::{admission::secret_clues, state::Trials};
use super::{
    cluster::{
        installation::Installation, namespace::NamespaceState, policy::NamespacePolicy,
        server::ServerState,
    },
    finding::{Finding, Link, Status, unreadable},
};
use crate::{k8s::api, rules::problem::printable};

/// A check, by what it needs.
enum Check {
    /// The policy is that of the namespace in question, if there is one.
    Server(fn(&ServerState, Option<&NamespacePolicy>) -> Judgement),
    Namespace(fn(&NamespaceState, Option<&Trials>) -> Judgement),
    /// Runs only in a namespace that is owed a Secret.
    Served(fn(&NamespaceState, &Trials) -> Judgement),
    /// Stands for [`Examination::argocd`].
    ArgoCd,
}

const CHAIN: [(Link, Check); 24] = [
    (Link::Installation, Check::Server(server::configuration)),
    // Replicas that start without the registration are not ready, so it comes before them.
    (Link::Registration, Check::Server(server::registration)),
    (Link::Replicas, Check::Server(server::replicas)),
    (Link::Rights, Check::Server(server::rights)),
    (Link::Leader, Check::Server(server::leader)),
    (Link::Service, Check::Server(server::service)),
    (Link::Certificate, Check::Server(certificate::check)),
    (Link::OwnImage, Check::Server(own_image::check)),
    (Link::Backstop, Check::Server(server::backstop)),
    (Link::Lock, Check::Server(lock::check)),
    (Link::OptIn, Check::Namespace(namespace::opt_in)),
    (Link::Grant, Check::Namespace(namespace::grant)),
    (Link::Identity, Check::Server(identities::check)),
    (Link::Secret, Check::Served(secret::check)),
    (Link::Account, Check::Served(namespace::account)),
    (Link::Admission, Check::Served(admission::check)),
    (Link::Pods, Check::Namespace(pods::check)),
    (Link::Flux, Check::Served(flux::check)),
    (Link::ArgoCd, Check::ArgoCd),
    (Link::ImageUpdater, Check::Served(readers::image_updater)),
    (Link::Credential, Check::Served(images::credential)),
    (Link::Image, Check::Served(images::check)),
    // The check above puts these two below each image that it has tried.
    (Link::Manifest, Check::Served(images::none_tried)),
    (Link::Tags, Check::Served(images::none_tried)),
];

/// All that the doctor knows.
pub struct Examination<'a> {
    pub installations: &'a api::Result<Vec<Installation>>,
    /// `None` if the namespace's installation is not known.
    pub server: Option<&'a ServerState<'a>>,
    pub namespace: &'a NamespaceState<'a>,
    /// `None` if the namespace is owed no Secret.
    pub trials: Option<&'a Trials>,
    /// The findings about Argo CD's Secrets, if this is their namespace.
    pub argocd: Vec<Finding>,
}

/// The links that belong to an installation.
pub fn of_server(state: &ServerState, policy: Option<&NamespacePolicy>) -> Vec<Finding> {
    walk(|_, check| match check {
        Check::Server(check) => check(state, policy),
        Check::Namespace(_) | Check::Served(_) | Check::ArgoCd => Ok(Vec::new()),
    })
}

impl Examination<'_> {
    /// At least one finding for each link that the namespace has.
    pub fn findings(&self) -> Vec<Finding> {
        let (namespace, policy) = (self.namespace, &self.namespace.policy);
        let is_installed = !self.installations.as_ref().is_ok_and(Vec::is_empty);
        let mut findings = walk(|link, check| match (check, self.server, self.trials) {
            (_, None, _) if link == Link::Installation => Ok(vec![self.why_no_installation()]),
            (Check::Server(check), Some(server), _) => check(server, Some(policy)),
            (Check::ArgoCd, ..) => Ok(self.argocd.clone()),
            (Check::Served(_), _, None)
                if link == Link::ImageUpdater || policy.is_for_argocd_alone() =>
            {
                Ok(Vec::new())
            }
            (Check::Namespace(check), _, trials) if is_installed => check(namespace, trials),
            (Check::Served(check), _, Some(trials)) => check(namespace, trials),
            (Check::Served(_), ..) if is_installed && policy.is_out() => {
                Err("Needs the opt-in.".into())
            }
            (Check::Served(_), ..) if is_installed => Err("Needs a grant.".into()),
            _ => Err("Needs the installation.".into()),
        });
        let secret = &namespace.secret;
        let is_listed = namespace
            .pods
            .iter()
            .flatten()
            .any(|pod| pod.lists(&secret.name));
        let rests_on_guess = |finding: &&mut Finding| {
            let links = [Link::Secret, Link::Account, Link::Admission, Link::Flux];
            secret.is_name_guessed
                && !is_listed
                && finding.status == Status::Failed
                && links.contains(&finding.link)
        };
        for finding in findings.iter_mut().filter(rests_on_guess) {
            finding.message += " (If the Secret has another name, pass --secret-name.)";
        }
        findings
    }

    fn why_no_installation(&self) -> Finding {
        match self.installations {
            Err(error) => unreadable(Link::Installation, error),
            Ok(found) if found.is_empty() => server::not_installed(),
            Ok(_) => {
                let all = server::list(&self.namespace.policy.tied);
                let message = format!("There are several: {all}. Choose one with --installation.");
                Status::NotChecked.on(Link::Installation, message)
            }
        }
    }
}

/// A link that an earlier check has answered for is passed over.
fn walk(run: impl Fn(Link, &Check) -> Judgement) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    for (link, check) in &CHAIN {
        if findings.iter().all(|finding| finding.link != *link) {
            let not_checked = |NotChecked(why)| vec![Status::NotChecked.on(*link, why)];
            findings.extend(run(*link, check).unwrap_or_else(not_checked));
        }
    }
    for finding in &mut findings {
        finding.message = printable(&finding.message);
    }
    findings
}
