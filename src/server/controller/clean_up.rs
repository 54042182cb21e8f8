//! Takes the references and the Secret from a namespace that is granted nothing any more.
//!
//! The Secret has been emptied by then. It is deleted last, since Flux fails on a reference to a
//! missing one. It is the only record of progress, so a restart resumes.

use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::{Api, ResourceExt, api::ListParams};
use tracing::info;

use super::{
    accounts::{Obstacle, QUIET_RUNS},
    pacing::{History, TaskOutcome},
    worker::Worker,
};
use crate::{
    clock,
    k8s::api,
    rules::{
        admission::account::Intent,
        event::EventReason,
        secret::{Contents, Observed, adoption, ownership},
    },
    server::cache::Target,
};

/// Our Secret in a namespace that is no longer to have it.
struct Leftover {
    target: Target,
    live: Secret,
    contents: Contents,
}

impl Worker {
    pub(super) async fn clean_up(
        &self,
        namespace: &str,
        history: &History,
    ) -> api::Result<TaskOutcome> {
        let Some(leftover) = self.read_leftover(namespace).await? else {
            return Ok(TaskOutcome::Done);
        };
        let stuck = self.withdraw_references(&leftover, history).await?;
        let Some(Leftover {
            target,
            live,
            contents,
        }) = self.read_leftover(namespace).await?
        else {
            return Ok(TaskOutcome::Done);
        };
        let secret = target.secret_name();
        let blocked = |cause, note| {
            let event = EventReason::CleanupBlocked.on(namespace, secret, cause, note);
            self.context.events.warn(event);
        };
        // Where the Secret cannot be emptied, its credential matters more than a dangling reference.
        let Some((account, Obstacle { why, .. })) =
            stuck.first().filter(|_| contents.unpatchable.is_none())
        else {
            if let Err(error) = self.writer.remove(&target, &live).await {
                if !error.is_conflict() {
                    blocked(
                        error.code(),
                        format!("Secret {secret} could not be withdrawn: {error}"),
                    );
                }
                return Err(error);
            }
            info!(namespace, "removed the Secret and its references");
            return Ok(TaskOutcome::Done);
        };
        let denied = stuck.iter().all(|(_, obstacle)| obstacle.denied);
        if denied || history.runs >= QUIET_RUNS {
            let done = if contents.is_empty() {
                "emptied but kept"
            } else {
                "kept"
            };
            let note = format!(
                "Secret {secret} was {done}, because ServiceAccount {account} still lists it: {why}. Take it out of that list, and pullkey deletes the Secret."
            );
            blocked(None, note);
        }
        let accounts = stuck.into_iter().map(|(account, _)| account).collect();
        Ok(TaskOutcome::Stuck { accounts, denied })
    }

    /// Returns the accounts that still list the Secret. They are read live: the Secret is deleted on
    /// the strength of this.
    async fn withdraw_references(
        &self,
        leftover: &Leftover,
        history: &History,
    ) -> api::Result<Vec<(String, Obstacle)>> {
        let namespace = &leftover.target.name;
        let accounts = Api::namespaced(self.context.client.clone(), namespace);
        let if_listing = |live: ServiceAccount| {
            let account = self.cache.learn_account(&live);
            account.lists_secret.then(|| live.name_any())
        };
        let mut stuck = Vec::new();
        for account in api::list(&accounts, ListParams::default(), if_listing).await? {
            let owners_own =
                if adoption::listed_by(leftover.live.annotations()).any(|name| name == account) {
                    Some(adoption::LISTED_BEFORE)
                } else {
                    let injects = self.context.settings.inject_service_accounts;
                    (!injects).then_some(
                        "pullkey changes no ServiceAccount while injectServiceAccounts is false",
                    )
                };
            // A reference that has come back since the first run was declared by its owner.
            let is_back = history
                .stuck
                .as_ref()
                .is_some_and(|stuck| !stuck.contains(&account));
            let obstacle = match owners_own {
                Some(why) => Some(Obstacle {
                    why: why.into(),
                    denied: true,
                }),
                None if is_back => None,
                None => self
                    .change(namespace, &account, Intent::Withdraw)
                    .await
                    .err(),
            };
            stuck.extend(obstacle.map(|obstacle| (account, obstacle)));
        }
        Ok(stuck)
    }

    /// Both the namespace and the Secret are read live: a reference that is removed by mistake does
    /// not come back.
    async fn read_leftover(&self, name: &str) -> api::Result<Option<Leftover>> {
        let Some(namespace) = self.cache.read_namespace(name).await? else {
            return Ok(None);
        };
        let target = self.cache.target(name.into(), namespace);
        let Some(live) = self.cache.read_secret(&target).await? else {
            return Ok(None);
        };
        let Observed::Ours(contents) = target.secrets.template.observe(&live, &[]) else {
            return Ok(None);
        };
        let is_due = ownership::is_going(&target.namespace.opt_in, &contents, clock::now())
            && !contents.deleted
            && self.cache.other_owner(&target, &contents).is_none();
        Ok(is_due.then_some(Leftover {
            target,
            live,
            contents,
        }))
    }
}
