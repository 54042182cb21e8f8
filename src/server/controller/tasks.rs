//! The three things that the controller does.

use jiff::Timestamp;
use tracing::{debug, info};

use crate::{
    k8s::{api, store::Version},
    rules::{account::Intent, plan::Writer, secret::Contents},
    server::{
        cache::{Cluster, Subject},
        events::{Object, Reason},
    },
};

/// A patch that did nothing is worth an event after this many tries, about half a minute.
const QUIET_RUNS: u32 = 7;
const NO_EFFECT: &str =
    "the API server did not reach pullkey's webhook, or another webhook undid its change";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Task {
    Write,
    /// Give this account the reference.
    Reference(Box<str>),
    CleanUp,
}

pub enum Outcome {
    Done,
    Failed,
    /// These accounts would not change. `denied` if a policy refused each of them outright.
    Stuck {
        accounts: Vec<String>,
        denied: bool,
    },
}

/// The runs of a task since it was last seen to be done.
#[derive(Clone, Default)]
pub struct History {
    pub runs: u32,
    pub stuck: Option<Vec<String>>,
}

/// Why an account did not change.
struct Obstacle {
    why: String,
    denied: bool,
}

impl Cluster {
    pub async fn carry_out(&self, subject: &Subject, task: &Task, history: History) -> Outcome {
        let result = match (task, subject) {
            (Task::Reference(account), Subject::Namespace(name)) => {
                Ok(self.refer(name, account, &history).await)
            }
            (Task::CleanUp, Subject::Namespace(name)) => self.clean_up(name, history).await,
            _ => self.renew(subject).await,
        };
        result.unwrap_or_else(|error| {
            debug!(?subject, ?task, "will try again: {error}");
            Outcome::Failed
        })
    }

    async fn renew(&self, subject: &Subject) -> Result<Outcome, api::Error> {
        if let Some(target) = self.target_of(subject) {
            let _turn = target.secrets.turn(&target.namespace).await;
            self.ensure(&target, Writer::Leader).await?;
        }
        Ok(Outcome::Done)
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
            let note = format!(
                "{} could not be added to this account: {why}. {fix}",
                self.settings.secret_name
            );
            self.events.raise(
                Object::account(namespace, account),
                Reason::AccountPatchRefused,
                denied,
                note,
            );
        }
        Outcome::Stuck {
            accounts: vec![account.into()],
            denied,
        }
    }

    async fn change(&self, namespace: &str, account: &str, intent: Intent) -> Result<(), Obstacle> {
        let unchanged = match self.send_empty_patch(namespace, account, intent).await {
            Ok(None) => false,
            Ok(Some(account)) if intent == Intent::Withdraw => account.lists_secret,
            Ok(Some(account)) => account.lacks_reference(),
            Err(error) => {
                return Err(Obstacle {
                    why: error.to_string(),
                    denied: error.is_denial(),
                });
            }
        };
        if unchanged {
            Err(Obstacle {
                why: NO_EFFECT.into(),
                denied: false,
            })
        } else {
            Ok(())
        }
    }

    /// Removes the references and then the Secret, since Flux fails on a reference to a missing
    /// one. The Secret is the only record of progress, so a restart resumes.
    async fn clean_up(&self, namespace: &str, history: History) -> Result<Outcome, api::Error> {
        if self.due_for_clean_up(namespace).await?.is_none() {
            return Ok(Outcome::Done);
        }
        let mut accounts = self.accounts_with_reference(namespace).await?;
        // An entry that has come back since the first run was declared by its owner.
        accounts.retain(|account| {
            history
                .stuck
                .as_ref()
                .is_none_or(|stuck| stuck.contains(account))
        });
        let mut stuck = Vec::new();
        for account in accounts {
            let result = if self.is_system(namespace) {
                Err(Obstacle {
                    why: "pullkey changes no account in this namespace".into(),
                    denied: true,
                })
            } else {
                self.change(namespace, &account, Intent::Withdraw).await
            };
            stuck.extend(result.err().map(|obstacle| (account, obstacle)));
        }

        let secrets = &self.pull_secrets;
        let _turn = secrets.turn(namespace).await;
        let Some((version, contents)) = self.due_for_clean_up(namespace).await? else {
            return Ok(Outcome::Done);
        };
        let secret = &self.settings.secret_name;
        let blocked = |cause: Option<u16>, note| {
            self.events.raise(
                Object::secret(namespace, secret),
                Reason::CleanupBlocked,
                cause,
                note,
            );
        };
        let report = |error: &api::Error| {
            if !error.is_conflict() {
                blocked(
                    error.code(),
                    format!("Secret {secret} could not be withdrawn: {error}"),
                );
            }
        };
        let Some((account, obstacle)) = stuck.first() else {
            secrets
                .delete(namespace, version)
                .await
                .inspect_err(report)?;
            info!(namespace, "removed the Secret and its references");
            return Ok(Outcome::Done);
        };
        if !(contents.entries.is_empty() && contents.intact) {
            secrets
                .apply(namespace, version, &[])
                .await
                .inspect_err(report)?;
        }
        let denied = stuck.iter().all(|(_, obstacle)| obstacle.denied);
        if denied || history.runs >= QUIET_RUNS {
            let why = &obstacle.why;
            blocked(
                None,
                format!(
                    "Secret {secret} was emptied but kept, because account {account} still lists it: \
                 {why}. Remove that entry, and the Secret follows."
                ),
            );
        }
        Ok(Outcome::Stuck {
            accounts: stuck.into_iter().map(|(account, _)| account).collect(),
            denied,
        })
    }

    /// Our Secret, if the namespace is no longer to have it. Both are read live: a reference
    /// that is removed by mistake does not come back.
    async fn due_for_clean_up(
        &self,
        name: &str,
    ) -> Result<Option<(Version, Contents)>, api::Error> {
        let namespace = self.read_namespace(name).await?;
        let store = &self.pull_secrets.store;
        if let Some((known, _)) = store.versioned(name) {
            self.metrics.live_read("secret");
            self.pull_secrets.read(name, known).await?;
        }
        let due = || {
            let (version, observed) = store.versioned(name)?;
            let contents = observed.ours()?;
            let at = namespace?.opt_in.clean_up_at(contents)?;
            (at <= Timestamp::now()).then(|| (version, contents.clone()))
        };
        Ok(due())
    }
}
