//! Gives accounts the reference to their Secret.

use super::{
    pacing::{History, TaskOutcome},
    worker::Worker,
};
use crate::{
    k8s::accounts,
    rules::{admission::account::Intent, event::EventReason},
};

/// A patch that did nothing is worth an event after this many tries, about half a minute.
pub const QUIET_RUNS: u32 = 7;
const NO_EFFECT: &str =
    "the API server did not reach pullkey's webhook, or another webhook undid its change";

/// Why an account did not change.
pub struct Obstacle {
    pub why: String,
    /// Whether a policy said no, so that trying again soon is useless.
    pub denied: bool,
}

impl Worker {
    pub(super) async fn refer(
        &self,
        namespace: &str,
        account: &str,
        history: &History,
    ) -> TaskOutcome {
        let Err(Obstacle { why, denied }) =
            self.change(namespace, account, Intent::Reference).await
        else {
            return TaskOutcome::Done;
        };
        if denied || history.runs >= QUIET_RUNS {
            let fix = if denied {
                "Its pods get the Secret all the same. Allow pullkey to patch it, or set \
                 injectServiceAccounts: false."
            } else {
                "`pullkey doctor` shows whether the webhook is being reached."
            };
            let secret = &self.context.settings.secret_name;
            let note = format!("{secret} could not be added to this ServiceAccount: {why}. {fix}");
            let event = EventReason::AccountPatchRefused.on(namespace, account, denied, note);
            self.context.events.warn(event);
        }
        TaskOutcome::Stuck {
            accounts: vec![account.into()],
            denied,
        }
    }

    /// Has the webhook change an account, by sending it an empty patch.
    pub(super) async fn change(
        &self,
        namespace: &str,
        account: &str,
        intent: Intent,
    ) -> Result<(), Obstacle> {
        let (client, settings) = (&self.context.client, &self.context.settings);
        let obstacle = |why: &str, denied| {
            Err(Obstacle {
                why: why.into(),
                denied,
            })
        };
        if self.context.exemption_of(namespace).is_some() {
            return obstacle("pullkey changes no ServiceAccount in this namespace", true);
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
}
