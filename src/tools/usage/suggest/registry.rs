//! The entries for one registry: a template, what the teams share, and the exceptions.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::{Needs, entry::Entry, template::Template};
use crate::{
    config::{DEFAULT_IDENTITY, Effect, Host, Recipients, Registry, Rights, Settings},
    rules::access::{grants::OptIn, scope},
    tools::cluster::namespaces::{Labels, Namespaces},
};

/// A repository is for everybody if this many teams use it, and they are a quarter of all teams.
const MIN_SHARERS: usize = 3;

pub struct RegistryPlan<'a> {
    server: Host,
    /// That of the entries which are replaced.
    identity: &'a str,
    /// Those of today's entries that say more than who may pull what, so that use cannot replace them.
    pub kept: Vec<&'a Registry>,
    /// Of the namespaces that no kept entry decides.
    needs: Needs,
    /// Of the others, what their entry does not give.
    shortfalls: Needs,
    pub template: Option<Template>,
}

/// A repository or a prefix, and the namespaces that need it.
type Users<'a> = BTreeMap<&'a str, BTreeSet<&'a str>>;

impl<'a> RegistryPlan<'a> {
    pub fn new(
        server: Host,
        needs: Needs,
        settings: &'a Settings,
        namespaces: &Namespaces,
    ) -> Self {
        let entries = settings
            .registries
            .iter()
            .filter(|entry| entry.server == server);
        let mut grants = entries.clone().filter_map(|entry| match &entry.effect {
            Effect::Grant(grant) => Some(grant),
            Effect::Deny | Effect::Add(_) => None,
        });
        // The last entry is the widest, since it gets what the others leave.
        let identity = grants
            .next_back()
            .map_or(DEFAULT_IDENTITY, |grant| &grant.identity_name);
        let is_kept = |entry: &&Registry| match &entry.effect {
            Effect::Grant(grant) if grant.acr().is_none() => true,
            _ if matches!(entry.recipients, Recipients::All) => false,
            Effect::Grant(grant) => grant.identity_name != identity || grant.rights == Rights::Any,
            Effect::Deny => true,
            Effect::Add(_) => false,
        };
        let mut plan = Self {
            kept: entries.filter(is_kept).collect(),
            server,
            identity,
            needs,
            shortfalls: Needs::new(),
            template: None,
        };
        let mut open = plan.needs.clone();
        open.retain(|name, _| plan.decider(name, namespaces).is_none());
        plan.template = Template::best(&open, namespaces);
        plan
    }

    fn decider(&self, name: &str, namespaces: &Namespaces) -> Option<&'a Registry> {
        let labels = namespaces.get(name)?;
        self.kept
            .iter()
            .copied()
            .find(|entry| entry.recipients.include(name, labels))
    }

    /// `namespaces` have all their new labels by now, which may have changed what a kept entry matches.
    pub fn entries(mut self, settings: &Settings, namespaces: &Namespaces) -> Vec<Entry> {
        self.set_aside_the_decided(namespaces);
        let is_open = |(name, labels): &(&String, &Labels)| {
            matches!(OptIn::of(settings, name, labels), OptIn::Selected(_))
                && self.decider(name, namespaces).is_none()
        };
        let opted_in = namespaces
            .iter()
            .filter(is_open)
            .map(|(name, _)| name.as_str());
        let idle: Vec<_> = opted_in
            .filter(|name| !self.needs.contains_key(*name))
            .collect();

        let own = self.own_patterns(namespaces);
        let mut wanted = self.beyond(&own);
        let shared = self.shared(&wanted);
        wanted.retain(|name, _| !shared.iter().any(|pattern| scope::includes(pattern, name)));

        let kept = self
            .kept
            .iter()
            .map(|entry| Entry::copy_of(entry).with_comments(["Kept as it is.".into()]));
        let mut entries: Vec<_> = kept.collect();
        // An entry for everybody lets a new team join by a label, unless most would have to be taken out of it.
        let is_for_all = idle.len() <= own.len();
        let mut others: Vec<_> = self
            .needs
            .keys()
            .map(String::as_str)
            .filter(|name| !own.contains_key(name))
            .collect();
        others.extend(idle.iter().filter(|_| is_for_all && !own.is_empty()));
        others.sort_unstable();
        entries.extend(self.for_others(&others, &shared, &mut wanted, &own));
        if let Some(template) = self.template.as_ref().filter(|_| !own.is_empty()) {
            let patterns: Vec<_> = [&template.pattern].into_iter().chain(&shared).collect();
            let entry = match Entry::new(&self.server) {
                entry if is_for_all => entry,
                entry => entry.with("namespaces", own.keys().copied().collect()),
            };
            entries.push(self.granting(entry, &patterns, &own));
        }
        for (name, repositories) in &self.shortfalls {
            for repository in repositories {
                wanted.entry(repository).or_default().insert(name);
            }
        }
        entries.extend(self.additions(&wanted, &own));
        entries
    }

    fn set_aside_the_decided(&mut self, namespaces: &Namespaces) {
        for (name, mut repositories) in std::mem::take(&mut self.needs) {
            let Some(entry) = self.decider(&name, namespaces) else {
                self.needs.insert(name, repositories);
                continue;
            };
            // A denial stands, and a whole registry needs no addition.
            if let ([_, ..], Some(labels)) = (entry.effect.patterns(), namespaces.get(&name)) {
                for given in entry
                    .effect
                    .patterns()
                    .iter()
                    .flat_map(|one| scope::fill(one, &name, labels))
                {
                    repositories.retain(|repository| !scope::includes(&given, repository));
                }
                self.shortfalls.insert(name, repositories);
            }
        }
    }

    /// What the template gives to each namespace that uses it.
    fn own_patterns(&self, namespaces: &Namespaces) -> BTreeMap<&str, String> {
        let mut own = BTreeMap::new();
        for (name, repositories) in &self.needs {
            let filled = self
                .template
                .as_ref()
                .and_then(|template| template.filled(name, namespaces));
            let is_used =
                |pattern: &String| repositories.iter().any(|one| scope::includes(pattern, one));
            own.extend(
                filled
                    .filter(is_used)
                    .map(|pattern| (name.as_str(), pattern)),
            );
        }
        own
    }

    /// What namespaces need beyond their `own` patterns.
    fn beyond(&self, own: &BTreeMap<&str, String>) -> Users<'_> {
        let mut wanted = Users::new();
        for (name, repositories) in &self.needs {
            let is_own = |repository| {
                own.get(&**name)
                    .is_some_and(|pattern| scope::includes(pattern, repository))
            };
            for repository in repositories.iter().filter(|one| !is_own(one)) {
                wanted.entry(repository).or_default().insert(name);
            }
        }
        wanted
    }

    /// The prefixes and the repositories that everybody gets.
    fn shared(&self, wanted: &Users) -> Vec<String> {
        let teams_in = |names: &mut dyn Iterator<Item = &str>| {
            let team_of = |name| {
                self.template
                    .iter()
                    .find_map(|one| one.teams.get(name))
                    .map_or(name, String::as_str)
            };
            names.map(team_of).collect::<BTreeSet<_>>().len()
        };
        let all = teams_in(&mut self.needs.keys().map(String::as_str));
        let is_common = |teams: usize| teams >= MIN_SHARERS.min(all).max(2) && 4 * teams >= all;
        let mut by_prefix = BTreeMap::<_, Vec<_>>::new();
        for (name, users) in wanted {
            let prefix = name.split_once('/').map(|(first, _)| format!("{first}/*"));
            by_prefix.entry(prefix).or_default().push((*name, users));
        }
        let mut shared = Vec::new();
        for (prefix, members) in by_prefix {
            let teams_of = |users: &BTreeSet<&str>| teams_in(&mut users.iter().copied());
            // A prefix is no common ground if it is somebody's own, or if most of it serves one team each.
            let is_common_ground = |prefix: &String| {
                let used_under = self
                    .needs
                    .values()
                    .flatten()
                    .filter(|name| scope::includes(prefix, name));
                let mut uses = self
                    .needs
                    .iter()
                    .flat_map(|(user, names)| names.iter().map(move |name| (user, name)));
                let is_owned = uses.any(|(user, name)| {
                    scope::includes(prefix, name)
                        && !wanted
                            .get(&**name)
                            .is_some_and(|users| users.contains(&**user))
                });
                let plural = members
                    .iter()
                    .filter(|(_, users)| teams_of(users) > 1)
                    .count();
                !is_owned
                    && 2 * plural >= used_under.collect::<BTreeSet<_>>().len()
                    && is_common(teams_in(
                        &mut members.iter().flat_map(|(_, users)| users.iter().copied()),
                    ))
            };
            match prefix.filter(is_common_ground) {
                Some(prefix) => shared.push(prefix),
                None => shared.extend(
                    members
                        .iter()
                        .filter(|(_, users)| is_common(teams_of(users)))
                        .map(|(name, _)| (*name).into()),
                ),
            }
        }
        shared
    }

    /// The entries for namespaces that have no use for the template. What they give leaves `wanted`.
    fn for_others<'n>(
        &self,
        others: &[&'n str],
        shared: &[String],
        wanted: &mut Users<'n>,
        own: &BTreeMap<&str, String>,
    ) -> Vec<Entry> {
        let mut alike = BTreeMap::<Vec<&str>, Vec<_>>::new();
        for name in others {
            let mut patterns: Vec<_> = shared.iter().map(String::as_str).collect();
            // An addition needs an entry to add to.
            if shared.is_empty() {
                let taken = wanted
                    .iter_mut()
                    .filter_map(|(repository, users)| users.remove(name).then_some(*repository));
                patterns.extend(taken);
            }
            alike.entry(patterns).or_default().push(name);
        }
        wanted.retain(|_, users| !users.is_empty());
        let entry = |(patterns, names): (Vec<&str>, Vec<_>)| match Entry::new(&self.server)
            .with("namespaces", json!(names))
        {
            entry if patterns.is_empty() => entry
                .with("deny", true.into())
                .with_comments(["These use nothing here.".into()]),
            entry => self.granting(entry, &patterns, own),
        };
        alike.into_iter().map(entry).collect()
    }

    fn granting(
        &self,
        entry: Entry,
        patterns: &[impl AsRef<str>],
        own: &BTreeMap<&str, String>,
    ) -> Entry {
        let patterns: Vec<_> = patterns.iter().map(AsRef::as_ref).collect();
        let entry = entry
            .with_identity(self.identity)
            .with("repositories", json!(patterns));
        entry.with_comments(reviews(&patterns, own))
    }

    /// One for each set of namespaces that need the same.
    fn additions(&self, wanted: &Users, own: &BTreeMap<&str, String>) -> Vec<Entry> {
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for (repository, users) in wanted {
            alike.entry(users).or_default().push(*repository);
        }
        let entry = |(users, repositories): (_, Vec<_>)| {
            let entry = Entry::new(&self.server).with("namespaces", json!(users));
            entry
                .with("addRepositories", json!(repositories))
                .with_comments(reviews(&repositories, own))
        };
        alike.into_iter().map(entry).collect()
    }
}

/// A mark for each of `patterns` that lies in some namespace's `own`.
fn reviews(patterns: &[&str], own: &BTreeMap<&str, String>) -> Vec<String> {
    let review = |name: &&str| {
        let (owner, _) = own
            .iter()
            .find(|(_, pattern)| scope::includes(pattern, name))?;
        Some(format!(
            "REVIEW: {name} belongs to the team of namespace {owner}."
        ))
    };
    patterns.iter().filter_map(review).collect()
}
