//! One pass over a Secret: read it, plan, order the tokens that it lacks, and write those in hand.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::core::v1::Secret;
use tracing::debug;

use super::{SecretWriter, state::SecretState, view::View};
use crate::{
    clock,
    k8s::{api, store::version_of},
    rules::{
        election::Role,
        event::EventReason,
        secret::{
            Observed, Unpatchable,
            credential::Credential,
            plan::{EntryDecision, WritePlan, Writer},
            record::Stored,
            terms,
        },
    },
    server::{cache::Target, context::SecretId, events},
};

const MAX_CONFLICTS: usize = 4;

impl SecretWriter {
    /// Waits until nobody else in this replica is at the Secret, and then makes a pass. Returns
    /// whether that went without a failure.
    pub async fn pass(&self, id: &SecretId, writer: Writer) -> bool {
        let state = self.states.get_or_create(id);
        let _turn = state.turn.lock().await;
        self.pass_at_once(id, writer).await
    }

    /// For a revocation, which must not wait behind a write that hangs.
    pub async fn pass_at_once(&self, id: &SecretId, writer: Writer) -> bool {
        let (state, mut conflicts) = (self.states.get_or_create(id), 0);
        while let Some(target) = self.cache.target_of(id) {
            match self
                .round(target.clone(), writer, &state, conflicts > 0)
                .await
            {
                Ok(did_something) => {
                    // A controller that comes back for nothing must not do so in a tight loop.
                    if !did_something && conflicts == 0 && !writer.is_review() {
                        state.memory.lock().brake.strike(clock::now());
                    }
                    break;
                }
                Err(error) if error.is_conflict() && conflicts < MAX_CONFLICTS => conflicts += 1,
                Err(error) => {
                    self.note_failure(&target, &state, &error);
                    return false;
                }
            }
        }
        true
    }

    /// Returns whether it has ordered or written anything.
    async fn round(
        &self,
        target: Target,
        writer: Writer,
        state: &SecretState,
        is_retry: bool,
    ) -> api::Result<bool> {
        let may_write = || self.context.role() != Role::Superseded;
        let view = self.view(target, writer);
        let plan = view.plan();
        let is_damaged = view.contents().is_some_and(|contents| !contents.intact);
        let is_braked = view.braked_until.is_some() && (is_damaged || view.failure.is_some());
        if (writer.is_review() && is_braked) || !(view.is_stale || (plan.has_work() && may_write()))
        {
            return Ok(false);
        }
        if !writer.is_review() || is_damaged {
            self.count_other_writer(&view, state);
        }

        // Memory has neither the tokens of an entry that stays, nor the names under a prefix.
        let has_prefix = view
            .target
            .grants
            .iter()
            .any(|grant| grant.rights.has_prefix());
        if !(view.is_stale || plan.writes || has_prefix) {
            self.order(&view, &plan, &Stored::default(), state);
            return Ok(true);
        }
        let live = if view.input.observed.is_some() || is_retry {
            self.cache.read_secret(&view.target).await?
        } else {
            None
        };
        let Some(target) = self
            .cache
            .target_of(&view.target.id)
            .filter(|_| may_write())
        else {
            return Ok(false);
        };
        let (view, stored) = self.view_of_live(target, writer, live.as_ref());
        let plan = view.plan();
        self.order(&view, &plan, &stored, state);
        if plan.writes {
            self.write(&view, &plan, live.as_ref(), stored).await?;
        }
        Ok(plan.has_work())
    }

    /// Counts it against the brake if the Secret needs work because somebody else has changed it.
    fn count_other_writer(&self, view: &View, state: &SecretState) {
        let (now, mut memory) = (view.input.now, state.memory.lock());
        if std::mem::replace(&mut memory.accounted_version, view.version) == view.version {
            return;
        }
        memory.brake.strike(now);
        if let Some(damaged) = view.contents().filter(|contents| !contents.intact)
            && damaged.unpatchable.is_none()
            && memory.brake.shows_a_fight(now)
        {
            let (namespace, name) = (&view.target.name, view.target.secret_name());
            let rival = damaged.overwritten_by.as_ref();
            let rival = rival.map_or("something".into(), |rival| {
                format!("the field manager {rival:?}")
            });
            let note = format!(
                "Secret {name} is repaired more and more slowly, since {rival} keeps overwriting it. \
                 Stop that writer, or choose another secretName."
            );
            let event = EventReason::SecretWriteFailed.on(namespace, name, &rival, note);
            self.context.events.warn(event);
        }
    }

    fn order(&self, view: &View, plan: &WritePlan, stored: &Stored, state: &SecretState) {
        let mut memory = state.memory.lock();
        let is_repeat = memory.ordered_for == Some(view.version);
        for (registry, plan) in view.input.registries.iter().zip(&plan.registries) {
            if let Some(urgency) = plan.need.filter(|_| plan.orders) {
                let (entitlement, names) = (&registry.entitlement, &registry.names.all);
                // The last order brought a credential that was of no use, and so may this one.
                if is_repeat && registry.offer.credential.is_some() {
                    memory.brake.strike(view.input.now);
                }
                memory.ordered_for = Some(view.version);
                let held = stored.credential(&entitlement.grant.server);
                let reusable = held.filter(|_| view.input.needs_only_names(registry));
                self.broker
                    .order(&view.target.id, entitlement, names, reusable, urgency);
            }
        }
    }

    async fn write(
        &self,
        view: &View,
        plan: &WritePlan,
        live: Option<&Secret>,
        stored: Stored,
    ) -> api::Result<()> {
        let (target, observed) = (&view.target, view.input.observed.as_deref());
        let (namespace, name, events) = (&*target.name, target.secret_name(), &self.context.events);
        let before = stored.terms();
        let credentials = credentials_to_write(view, plan, stored);
        let after = credentials
            .iter()
            .map(|held| (held.server.clone(), held.terms.clone()));
        let change = terms::changes(&before, &after.collect());
        if (change.is_some() && live.is_some()) || !target.is_granted() {
            self.confirm_namespace(target).await?;
        }
        if let (Some(Unpatchable::Immutable), SecretId::Namespace(_)) = (
            view.contents().and_then(|contents| contents.unpatchable),
            &target.id,
        ) {
            let note = format!(
                "Secret {name} was made immutable, so pullkey replaces it. A node keeps the old copy, \
                 which will expire, while any of its pods names it: restart those pods."
            );
            events.warn(EventReason::SecretReplaced.on(namespace, name, (), note));
        }

        let result = self.replace(target, live.zip(observed), credentials).await;
        let outcome = self
            .context
            .metrics
            .secret_write(view.input.writer, &result);
        debug!(namespace, secret = name, outcome, "wrote the Secret");
        result?;
        if let Some(Observed::Foreign(_)) = observed {
            let note = format!("pullkey took over Secret {name} and now renews it.");
            events.info(EventReason::Adopted.on(namespace, name, (), note));
        }
        self.report_access(target, change, live.is_none());
        Ok(())
    }

    /// Deletes the Secret, unless it has changed since it was read as `live`.
    pub async fn remove(&self, target: &Target, live: &Secret) -> api::Result<()> {
        self.delete(target, version_of(live)).await?;
        let before = target.secrets.template.read(live, &[]).terms();
        self.report_access(target, terms::changes(&before, &BTreeMap::new()), false);
        Ok(())
    }

    /// Memory may be behind, and neither a revocation nor its undoing may rest on an old label.
    async fn confirm_namespace(&self, target: &Target) -> api::Result<()> {
        if let SecretId::Namespace(name) = &target.id
            && self.cache.read_namespace(name).await?.as_ref() != Some(&target.namespace)
        {
            return Err(api::Error::conflict());
        }
        Ok(())
    }

    /// A new Secret speaks for itself, and an installation would queue an event for every namespace.
    fn report_access(&self, target: &Target, change: Option<String>, is_new: bool) {
        if let (SecretId::Namespace(namespace), Some(note)) = (&target.id, change) {
            let event = EventReason::AccessChanged.on(namespace, target.secret_name(), (), note);
            if is_new {
                events::log(&event);
            } else {
                self.context.events.info(event);
            }
        }
    }

    fn note_failure(&self, target: &Target, state: &SecretState, error: &api::Error) {
        let (now, mut memory) = (clock::now(), state.memory.lock());
        memory.brake.strike(now);
        memory.note_failure(&format!("It could not be written: {error}"), now);
        if !error.is_namespace_terminating() && !error.is_not_found() {
            let name = target.secret_name();
            let note = format!("Secret {name} could not be written: {error}");
            let event = EventReason::SecretWriteFailed.on(&target.name, name, error.code(), note);
            self.context.events.warn(event);
        }
    }
}

fn credentials_to_write(view: &View, plan: &WritePlan, stored: Stored) -> Vec<Credential> {
    let held = stored
        .credentials
        .into_iter()
        .map(|held| (held.server.clone(), held));
    let (mut held, mut credentials): (BTreeMap<_, _>, Vec<_>) = (held.collect(), Vec::new());
    for (registry, plan) in view.input.registries.iter().zip(&plan.registries) {
        let entry = held.remove(&registry.entitlement.grant.server);
        credentials.extend(match &plan.decision {
            EntryDecision::Keep | EntryDecision::Wait => entry,
            EntryDecision::Replace(offered) => Some(Arc::unwrap_or_clone(offered.clone())),
            EntryDecision::Drop => None,
        });
    }
    // Only the leader takes away the entries of hosts that are not granted.
    if view.input.writer != Writer::Leader {
        credentials.extend(held.into_values());
    }
    credentials
}
