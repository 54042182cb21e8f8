//! What a subject needs, from memory alone. What stands in the way is raised as an event.

use std::time::Duration;

use jiff::Timestamp;

use super::{Priority, tasks::Task};
use crate::{
    config::Identity,
    k8s::accounts,
    rules::{
        account::{Account, BINDING_ACCOUNT},
        adoption::Refusal,
        credential::later,
        plan::{Plan, Writer},
        secret::Observed,
    },
    server::{
        cache::{Cluster, Subject},
        events::{Object, Reason},
        writer::{Target, View},
    },
};

/// Nothing announces that a first answer from Azure has become overdue.
const RECHECK_PENDING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Needs {
    /// Most urgent first.
    pub tasks: Vec<(Priority, Task)>,
    /// When the answer changes with time alone.
    pub next: Option<Timestamp>,
}

impl Cluster {
    pub fn subjects(&self) -> impl Iterator<Item = Subject> + use<> {
        let namespaces = self.namespaces.keys("", |_| true).into_iter();
        let argocd = (0..self.argocd_secrets.len()).map(Subject::ArgoCd);
        argocd.chain(namespaces.map(|name| Subject::Namespace(name.into())))
    }

    /// The Secret that a subject should have, if it should have one.
    pub fn target_of(&self, subject: &Subject) -> Option<Target> {
        match subject {
            Subject::Namespace(name) => {
                let namespace = self.namespaces.get(name)?;
                let is_owed = !namespace.terminating && !namespace.opt_in.grants().is_empty();
                is_owed.then(|| self.target(name, &namespace))
            }
            Subject::ArgoCd(index) => {
                let (secrets, grant) = self.argocd_secrets.get(*index)?;
                let namespace = &self.settings.argocd.as_ref()?.namespace;
                secrets
                    .store
                    .is_synced()
                    .then(|| Target::argocd(secrets, namespace, grant))
            }
        }
    }

    pub fn survey(&self, subject: &Subject) -> Needs {
        let Some(target) = self.target_of(subject) else {
            return match subject {
                Subject::Namespace(name) => self.survey_leftover(name).unwrap_or_default(),
                Subject::ArgoCd(_) => Needs::default(),
            };
        };
        let view = self.view(&target);
        let mut needs = self.survey_secret(&target, &view);
        // A reference must never come before its Secret.
        if let (Subject::Namespace(name), Some(Observed::Ours(_))) = (subject, &view.observed)
            && self.settings.inject_service_accounts
            && !self.is_system(name)
        {
            let lacking = self
                .accounts
                .keys(&accounts::key(name, ""), Account::lacks_reference);
            needs.tasks.extend(
                lacking
                    .into_iter()
                    .map(|account| (Priority::Accounts, Task::Reference(account))),
            );
        }
        needs
    }

    fn survey_secret(&self, target: &Target, view: &View) -> Needs {
        let input = view.input(target, Writer::Leader);
        let plan = match input.plan() {
            Ok(plan) => plan,
            Err(refusal) => {
                let reason = match refusal {
                    Refusal::NotAsked => Reason::ForeignSecret,
                    Refusal::NotUpdatable | Refusal::WouldDrop(_) => Reason::AdoptionRefused,
                };
                let note = refusal.explain(&target.secrets.template.name);
                self.events.raise(target.object(), reason, &refusal, note);
                return Needs::default();
            }
        };
        self.report_problems(target, view, &plan);
        let recheck = self
            .request(target, view, &plan)
            .then(|| later(view.now, RECHECK_PENDING));
        let expiry = |offer| {
            input
                .entry_for(offer)
                .map_or(Timestamp::MIN, |entry| entry.lifetime.expires_at)
        };
        let good_until = view
            .offers
            .iter()
            .map(expiry)
            .min()
            .unwrap_or(Timestamp::MIN);
        Needs {
            tasks: plan
                .write
                .iter()
                .map(|_| (Priority::Secret(good_until), Task::Write))
                .collect(),
            next: plan.next.into_iter().chain(recheck).min(),
        }
    }

    fn report_problems(&self, target: &Target, view: &View, plan: &Plan) {
        let input = view.input(target, Writer::Leader);
        for (index, (grant, offer)) in target.grants.iter().zip(&view.offers).enumerate() {
            let Some(problem) = &offer.problem else {
                continue;
            };
            // An outage that the Secret is riding out is the operator's concern, not the team's.
            let hurts = || {
                let entry = input.entry_for(offer);
                plan.lacking.contains(&index)
                    && entry.is_none_or(|entry| entry.lifetime.last_tenth() <= view.now)
            };
            let (object, reason) = match (&grant.identity, &target.binding) {
                (Identity::Namespace { .. }, Some(_)) => (
                    Object::account(&target.namespace, BINDING_ACCOUNT),
                    Reason::FederationFailed,
                ),
                _ if hurts() => (target.object(), Reason::CredentialUnavailable),
                _ => continue,
            };
            self.events.raise(
                object,
                reason,
                &problem.message,
                format!("{}: {problem}", offer.server),
            );
        }
    }

    /// A namespace that is owed no Secret, but may still have ours.
    fn survey_leftover(&self, name: &str) -> Option<Needs> {
        let namespace = self
            .namespaces
            .get(name)
            .filter(|namespace| !namespace.terminating)?;
        let observed = self.pull_secrets.store.get(name)?;
        let at = namespace.opt_in.clean_up_at(observed.ours()?)?;
        if at <= Timestamp::now() {
            return Some(Needs {
                tasks: vec![(Priority::CleanUp, Task::CleanUp)],
                next: None,
            });
        }
        let secret = &self.settings.secret_name;
        let note = format!(
            "This namespace is no longer opted in, so Secret {secret} is not renewed and will be \
             removed at {at}. Restore the label to keep it, or set pullkey/inject=disabled to \
             remove it now."
        );
        self.events
            .raise(Object::secret(name, secret), Reason::OptInLost, at, note);
        Some(Needs {
            tasks: Vec::new(),
            next: Some(at),
        })
    }
}
