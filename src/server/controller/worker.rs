//! What the controller works with, and how it finds out what a Secret needs.

use std::sync::Arc;

use jiff::Timestamp;
use tokio::sync::SetOnce;

use crate::{
    rules::{
        election::Role,
        event::EventReason,
        reconcile::{Needs, Priority},
    },
    server::{
        cache::{Cache, Target},
        context::{Context, SecretId},
        secrets::{SecretWriter, View},
    },
};

pub struct Worker {
    pub context: Arc<Context>,
    pub cache: Arc<Cache>,
    pub writer: Arc<SecretWriter>,
    /// Set once the API server can reach the webhook, through which accounts are changed.
    pub registered: Arc<SetOnce<()>>,
}

impl Worker {
    /// From memory alone. On the leader, this also raises the events that it finds needed.
    pub fn reconcile(&self, id: &SecretId, role: Role) -> Needs {
        let Some(target) = self.cache.target_of(id) else {
            return Needs::default();
        };
        let view = self.writer.view(target, role.into());
        let mut needs = self.needs(&view, role);
        if role == Role::Leader {
            let Target {
                name, namespace, ..
            } = &view.target;
            for note in &namespace.dropped {
                let event = EventReason::PatternDropped.on(
                    name,
                    view.target.secret_name(),
                    note,
                    note.clone(),
                );
                needs.report(event, view.input.now);
            }
            for event in needs.events.drain(..) {
                self.context.events.warn(event);
            }
        }
        match (needs.write, view.braked_until) {
            (Some(_), Some(until)) => {
                needs.write = None;
                needs.next.by(until);
            }
            (Some(Priority::Expiry(at)), None) if view.failure.is_some() => {
                needs.write = Some(Priority::Retry(at));
            }
            _ => {}
        }
        needs
    }

    fn needs(&self, view: &View, role: Role) -> Needs {
        let (target, now, leads) = (&view.target, view.input.now, role == Role::Leader);
        let (name, secret) = (&target.name, target.secret_name());
        if view.is_stale {
            // Until the Secret has been read again, it may give anything.
            let priority = if leads {
                Priority::Revocation
            } else {
                Priority::Expiry(Timestamp::MAX)
            };
            return Needs {
                write: Some(priority),
                ..Needs::default()
            };
        }
        match (&view.other_owner, view.contents()) {
            _ if role == Role::Superseded => Needs::default(),
            (Some(owner), _) => {
                Needs::for_other_owner(name, secret, owner, target.is_granted(), now)
            }
            _ if target.is_granted() => {
                let accounts = (leads && self.patches_accounts(target))
                    .then(|| self.cache.accounts_without_reference(name));
                Needs::for_granted(
                    &view.input,
                    &target.secrets.template,
                    accounts.unwrap_or_default(),
                )
            }
            (None, Some(contents)) if leads => {
                let has_failed = view.failure.is_some();
                Needs::for_leftover(
                    name,
                    &target.namespace.opt_in,
                    (secret, contents),
                    has_failed,
                    now,
                )
            }
            (None, _) => Needs::default(),
        }
    }

    fn patches_accounts(&self, target: &Target) -> bool {
        matches!(target.id, SecretId::Namespace(_))
            && !target.grants.is_empty()
            && self.context.settings.inject_service_accounts
            && self.context.exemption_of(&target.name).is_none()
            && self.registered.initialized()
    }
}
