//! Gathers what a survey needs, and carries out the three tasks that one can ask for.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{Api, ResourceExt, api::ListParams};
use tokio::sync::SetOnce;
use tracing::{debug, info};

use super::pacing::{History, Outcome};
use crate::{
    k8s::{accounts, api, store::Version},
    rules::{
        admission::account::Intent,
        event::EventReason,
        reconcile::{Needs, Task},
        secret::{Contents, adoption::LISTED_BEFORE, plan::Writer},
    },
    server::{
        cache::{Cache, SecretId, Secrets, Target},
        context::Context,
        secrets::SecretWriter,
    },
};

/// A patch that did nothing is worth an event after this many tries, about half a minute.
const QUIET_RUNS: u32 = 7;
const NO_EFFECT: &str =
    "the API server did not reach pullkey's webhook, or another webhook undid its change";

pub struct Worker {
    pub context: Arc<Context>,
    pub cache: Arc<Cache>,
    pub writer: Arc<SecretWriter>,
    /// Set once the API server can reach the webhook, through which accounts are changed.
    pub registered: Arc<SetOnce<()>>,
}

/// Why an account did not change.
struct Obstacle {
    why: String,
    denied: bool,
}

impl Worker {
    /// From memory alone. Raises the events, and asks for the credentials, that it finds needed.
    pub fn survey(&self, subject: &SecretId) -> Needs {
        let mut needs = match (self.cache.target_of(subject), subject) {
            (Some(target), _) => Self::survey_kept(&target.secrets, &target.namespace, true)
                .unwrap_or_else(|| self.survey_owed(&target)),
            (None, SecretId::Namespace(name)) => {
                Self::survey_kept(&self.cache.pull_secrets, name, false)
                    .or_else(|| self.survey_leftover(name))
                    .unwrap_or_default()
            }
            (None, SecretId::ArgoCd(_)) => Needs::default(),
        };
        if let SecretId::Namespace(name) = subject
            && let Some(namespace) = self.cache.namespaces.get(name)
        {
            let secret = &self.context.settings.secret_name;
            for note in &namespace.dropped {
                needs.report(
                    EventReason::PatternDropped.on(name, secret, note, note.clone()),
                    Timestamp::now(),
                );
            }
        }
        needs
            .events
            .drain(..)
            .for_each(|event| self.context.events.warn(event));
        needs
    }

    fn survey_kept(secrets: &Secrets, namespace: &str, is_owed: bool) -> Option<Needs> {
        let (secret, other_owner) = (&secrets.template.name, secrets.other_owner(namespace)?);
        Some(Needs::of_kept(
            namespace,
            secret,
            &other_owner,
            is_owed,
            Timestamp::now(),
        ))
    }

    fn survey_owed(&self, target: &Target) -> Needs {
        let patches_accounts = matches!(target.subject, SecretId::Namespace(_))
            && !target.grants.is_empty()
            && self.context.settings.inject_service_accounts
            && self.context.exemption_of(&target.namespace).is_none()
            && self.registered.initialized();
        let accounts =
            patches_accounts.then(|| self.cache.accounts_without_reference(&target.namespace));
        let (view, secret) = (self.writer.view(target, &[]), &target.secrets.template.name);
        let mut needs = Needs::of_owed(
            &view.input(Writer::Leader),
            secret,
            accounts.unwrap_or_default(),
        );
        if !self.writer.may_learn_more(&view) {
            self.writer.want(&view, &needs.wanted, false);
        }
        needs.events.extend(view.shortfalls());
        needs
    }

    fn survey_leftover(&self, name: &str) -> Option<Needs> {
        let namespace = self
            .cache
            .namespaces
            .get(name)
            .filter(|found| !found.terminating)?;
        let observed = self.cache.pull_secrets.store.get(name)?;
        let (secret, now) = (&self.context.settings.secret_name, Timestamp::now());
        Some(Needs::of_leftover(
            name,
            &namespace.opt_in,
            secret,
            observed.ours()?,
            now,
        ))
    }

    pub async fn carry_out(&self, subject: &SecretId, task: &Task, history: &History) -> Outcome {
        let result = match (task, subject, self.cache.target_of(subject)) {
            (Task::Reference(account), SecretId::Namespace(name), _) => {
                Ok(self.refer(name, account, history).await)
            }
            (Task::CleanUp, SecretId::Namespace(name), _) => self.clean_up(name, history).await,
            (_, _, Some(target)) => self.writer.renew(&target).await.map(|()| Outcome::Done),
            (_, _, None) => Ok(Outcome::Done),
        };
        result.unwrap_or_else(|error| {
            debug!(?subject, ?task, "will try again: {error}");
            Outcome::Failed
        })
    }

    async fn refer(&self, namespace: &str, account: &str, history: &History) -> Outcome {
        let Err(Obstacle { why, denied }) =
            self.change(namespace, account, Intent::Reference).await
        else {
            return Outcome::Done;
        };
        if denied || history.runs >= QUIET_RUNS {
            let fix = if denied {
                "Its pods are patched all the same. Let pullkey's account patch it, or set \
                 injectServiceAccounts: false."
            } else {
                "`pullkey doctor` shows whether the webhook is being reached."
            };
            let secret = &self.context.settings.secret_name;
            let note = format!("{secret} could not be added to this account: {why}. {fix}");
            let event = EventReason::AccountPatchRefused.on(namespace, account, denied, note);
            self.context.events.warn(event);
        }
        Outcome::Stuck {
            accounts: vec![account.into()],
            denied,
        }
    }

    async fn change(&self, namespace: &str, account: &str, intent: Intent) -> Result<(), Obstacle> {
        let (client, settings) = (&self.context.client, &self.context.settings);
        let obstacle = |why: &str, denied| {
            Err(Obstacle {
                why: why.into(),
                denied,
            })
        };
        if self.context.exemption_of(namespace).is_some() {
            return obstacle("pullkey changes no account in this namespace", true);
        } else if !self.registered.initialized() {
            return obstacle("pullkey's webhook is not registered", false);
        }
        let patch =
            accounts::send_empty_patch(client, namespace, account, intent, &settings.secret_name);
        match patch
            .await
            .object
            .map(|live| self.cache.learn_account(&live))
        {
            Ok(live) if intent == Intent::Withdraw && live.lists_secret => {
                obstacle(NO_EFFECT, false)
            }
            Ok(live) if intent == Intent::Reference && live.lacks_reference() => {
                obstacle(NO_EFFECT, false)
            }
            Err(error) if !error.is_not_found() => obstacle(&error.to_string(), error.is_denial()),
            _ => Ok(()),
        }
    }

    /// Removes the references and then the Secret, since Flux fails on a reference to a missing
    /// one. The Secret is the only record of progress, so a restart resumes.
    async fn clean_up(&self, namespace: &str, history: &History) -> api::Result<Outcome> {
        if self.due_for_clean_up(namespace).await?.is_none() {
            return Ok(Outcome::Done);
        }
        let stuck = self.withdraw_references(namespace, history).await?;
        let Some((target, version, contents)) = self.due_for_clean_up(namespace).await? else {
            return Ok(Outcome::Done);
        };
        let (settings, events) = (&self.context.settings, &self.context.events);
        let secret = &settings.secret_name;
        let blocked = |cause, note| {
            events.warn(EventReason::CleanupBlocked.on(namespace, secret, cause, note))
        };
        let (keep, is_empty) = (
            !stuck.is_empty(),
            contents.entries.is_empty() && contents.intact,
        );
        if !(keep && is_empty)
            && let Err(error) = self.writer.withdraw(&target, version, keep).await
        {
            if !error.is_conflict() {
                blocked(
                    error.code(),
                    format!("Secret {secret} could not be withdrawn: {error}"),
                );
            }
            return Err(error);
        }
        let Some((account, Obstacle { why, .. })) = stuck.first() else {
            info!(namespace, "removed the Secret and its references");
            return Ok(Outcome::Done);
        };
        let denied = stuck.iter().all(|(_, obstacle)| obstacle.denied);
        if denied || history.runs >= QUIET_RUNS {
            let note = format!(
                "Secret {secret} was emptied but kept, because account {account} still lists it: \
                 {why}. Remove that entry, and the Secret follows."
            );
            blocked(None, note);
        }
        let accounts = stuck.into_iter().map(|(account, _)| account).collect();
        Ok(Outcome::Stuck { accounts, denied })
    }

    /// Returns the accounts that would not change. They are read live: the Secret is deleted on the
    /// strength of this.
    async fn withdraw_references(
        &self,
        namespace: &str,
        history: &History,
    ) -> api::Result<Vec<(String, Obstacle)>> {
        let accounts = Api::namespaced(self.context.client.clone(), namespace);
        let refers = |live: ServiceAccount| {
            self.cache
                .learn_account(&live)
                .lists_secret
                .then(|| live.name_any())
        };
        let observed = self.cache.pull_secrets.store.get(namespace);
        let mut stuck = Vec::new();
        for account in api::list(&accounts, ListParams::default(), refers).await? {
            if observed
                .iter()
                .any(|secret| secret.is_listed_by_choice(&account))
            {
                stuck.push((
                    account,
                    Obstacle {
                        why: LISTED_BEFORE.into(),
                        denied: true,
                    },
                ));
                continue;
            }
            // An entry that has come back since the first run was declared by its owner.
            if history
                .stuck
                .as_ref()
                .is_none_or(|stuck| stuck.contains(&account))
            {
                let result = self.change(namespace, &account, Intent::Withdraw).await;
                stuck.extend(result.err().map(|obstacle| (account, obstacle)));
            }
        }
        Ok(stuck)
    }

    /// Our Secret, if the namespace is no longer to have it. Both are read live: a reference
    /// that is removed by mistake does not come back.
    async fn due_for_clean_up(
        &self,
        name: &str,
    ) -> api::Result<Option<(Target, Version, Contents)>> {
        let namespace = self.cache.read_namespace(name).await?;
        self.cache.pull_secrets.read(name).await?;
        Ok(namespace.and_then(|namespace| {
            let (version, observed) = self.cache.pull_secrets.store.versioned(name)?;
            let contents = observed.ours()?.clone();
            let is_due = namespace.opt_in.clean_up_at(&contents)? <= Timestamp::now()
                && self.cache.pull_secrets.other_owner(name).is_none();
            is_due.then(|| {
                (
                    self.cache.target(name.into(), &namespace),
                    version,
                    contents,
                )
            })
        }))
    }
}
