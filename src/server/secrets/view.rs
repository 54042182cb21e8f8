//! Gathers one Secret's [`PlanInput`]: what it holds, what it should name, and what can be had.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;

use super::{SecretWriter, state::AskedName};
use crate::{
    clock,
    k8s::{
        secrets::ABSENT,
        store::{Version, version_of},
    },
    rules::{
        access::names::{MAX_BYTES, NameSources, WantedNames},
        secret::{
            Contents, Observed,
            entitlement::Entitlement,
            ownership,
            plan::{PlanInput, RegistryInput, WritePlan, Writer},
            record::Stored,
        },
    },
    server::cache::{
        JudgedSecret, Target, {self},
    },
};

/// One Secret at one moment.
pub struct View {
    pub target: Target,
    pub input: PlanInput,
    pub version: Version,
    /// Whether memory's summary was made for other entitlements, so that it cannot be planned on.
    pub is_stale: bool,
    /// The other installation whose Secret it is.
    pub other_owner: Option<String>,
    /// Why the last write failed, if that was recently.
    pub failure: Option<Arc<str>>,
    /// When the brake allows the next write, unless that is now.
    pub braked_until: Option<Timestamp>,
}

impl View {
    pub fn contents(&self) -> Option<&Contents> {
        self.input.observed.as_deref().and_then(Observed::ours)
    }

    /// Nothing is planned for a Secret that is not this writer's to write.
    pub fn plan(&self) -> WritePlan {
        let opt_in = &self.target.namespace.opt_in;
        let is_emptied = self.contents().is_some_and(|contents| {
            self.input.writer == Writer::Leader
                && ownership::must_be_emptied(opt_in, contents, self.input.now)
        });
        let is_ours_to_write =
            self.other_owner.is_none() && (self.target.is_granted() || is_emptied);
        let plan = is_ours_to_write.then(|| self.input.plan().ok());
        plan.flatten().unwrap_or_default()
    }
}

impl SecretWriter {
    /// From memory, which is enough to tell whether there is anything to do. It has no names of the
    /// Secret's own, so it is not enough to order tokens for a prefix.
    pub fn view(&self, target: Target, writer: Writer) -> View {
        let entitlements = self.cache.entitlements(&target);
        let known = target.judged();
        self.gather(target, entitlements, writer, known, None)
    }

    /// From the Secret as it has just been read. Also returns all that it says.
    pub(super) fn view_of_live(
        &self,
        target: Target,
        writer: Writer,
        live: Option<&Secret>,
    ) -> (View, Stored) {
        let entitlements = self.cache.entitlements(&target);
        let remembered = target.judged().map(|(_, judged)| judged);
        let known = live.map(|live| {
            let judged = JudgedSecret::of(&target.secrets, live, &entitlements);
            (
                version_of(live),
                remembered
                    .filter(|known| *known == judged)
                    .unwrap_or(judged),
            )
        });
        let ours = live.filter(|_| {
            known
                .iter()
                .any(|(_, judged)| judged.observed.ours().is_some())
        });
        let stored = ours.map(|live| target.secrets.template.read(live, &entitlements));
        let stored = stored.unwrap_or_default();
        (
            self.gather(target, entitlements, writer, known, Some(&stored)),
            stored,
        )
    }

    fn gather(
        &self,
        target: Target,
        entitlements: Vec<Entitlement>,
        writer: Writer,
        known: Option<(Version, JudgedSecret)>,
        stored: Option<&Stored>,
    ) -> View {
        let (settings, now, hash) = (
            &self.context.settings,
            clock::now(),
            cache::hash_of(&entitlements),
        );
        let (version, judged) = known.unzip();
        let contents = judged.as_ref().and_then(|judged| judged.observed.ours());
        let other_owner = contents.and_then(|contents| self.cache.other_owner(&target, contents));
        let is_revoking = writer == Writer::Leader
            && target.is_granted()
            && other_owner.is_none()
            && contents.is_some_and(Contents::gives_too_much);
        let mut view = View {
            version: version.unwrap_or(ABSENT),
            is_stale: judged.iter().any(|judged| judged.judged_by != hash),
            other_owner: other_owner.map(Into::into),
            failure: None,
            braked_until: None,
            input: PlanInput {
                namespace: target.name.clone(),
                namespace_created_at: target.namespace.created_at,
                observed_since: judged.as_ref().map_or(now, |judged| judged.seen_at),
                observed: judged.map(|judged| judged.observed),
                revoked_since: now,
                registries: Vec::new(),
                writer,
                schedule: self.context.schedule(),
                adopts: settings.adopt_existing,
                now,
            },
            target,
        };

        let mut asked = Vec::new();
        let state = is_revoking.then(|| self.states.get_or_create(&view.target.id));
        if let Some(state) = state.or_else(|| self.states.get(&view.target.id)) {
            let mut memory = state.memory.lock();
            memory.note_entitlements(hash, now);
            if writer == Writer::Leader {
                memory.revoked_since = is_revoking.then(|| memory.revoked_since.unwrap_or(now));
            }
            view.input.revoked_since = memory.revoked_since.unwrap_or(now);
            (view.failure, view.braked_until) =
                (memory.failure(now), memory.brake.holds_until(now));
            asked = memory.asked();
        }
        view.input.registries = self.registries(&view, entitlements, &asked, stored);
        view
    }

    fn registries(
        &self,
        view: &View,
        entitlements: Vec<Entitlement>,
        asked: &[AskedName],
        stored: Option<&Stored>,
    ) -> Vec<RegistryInput> {
        let (target, input) = (&view.target, &view.input);
        let has_prefix = target.grants.iter().any(|grant| grant.rights.has_prefix());
        let lists_pods = has_prefix && input.writer == Writer::Leader;
        let in_use = lists_pods
            .then(|| self.cache.repositories_in_use(&target.id))
            .flatten();
        let scoped = target
            .grants
            .iter()
            .filter(|grant| grant.rights.patterns().is_some());
        let bytes = MAX_BYTES / scoped.count().max(1);

        let registry = |entitlement: Entitlement| {
            let (grant, server) = (&entitlement.grant, &entitlement.grant.server);
            let pods: Option<Vec<_>> = in_use.as_ref().map(|in_use| {
                let names = in_use.iter();
                names
                    .filter_map(|name| name.strip_prefix(&**server)?.strip_prefix('/'))
                    .collect()
            });
            let asked = asked.iter().filter(|name| name.0 == *server);
            let entry = input
                .observed
                .as_ref()
                .and_then(|observed| observed.entry(server));
            let catalog = self.broker.catalog(grant);
            // Without the pods, the catalog gets only the room that the Secret's own names leave.
            let knows_room = pods.is_some() || stored.is_some();
            let sources = NameSources {
                pods: pods.as_deref(),
                asked: &asked.map(|name| name.1.as_str()).collect::<Vec<_>>(),
                catalog: if knows_room { &catalog.names } else { &[] },
                is_catalog_complete: catalog.is_complete,
                stored: stored.map_or(&[], |stored| stored.names(server)),
                is_renewal: entry
                    .is_some_and(|entry| input.renewal_at(entry, catalog.is_awaited) <= input.now),
            };
            RegistryInput {
                names: WantedNames::of(grant, sources, bytes),
                awaits_catalog: catalog.is_awaited,
                offer: self.broker.offer(&target.id, &entitlement),
                entitlement,
            }
        };
        entitlements.into_iter().map(registry).collect()
    }
}
