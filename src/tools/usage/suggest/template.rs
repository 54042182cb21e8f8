//! Finds the one template that gives most namespaces their own part of a registry.

use std::collections::{BTreeMap, BTreeSet};

use super::Needs;
use crate::{
    config::{INJECT, NAME_LABEL, syntax},
    rules::access::scope,
    tools::cluster::namespaces::Namespaces,
};

/// For a cluster whose namespaces have no label that fits. The first that is free is taken.
const NEW_KEYS: [&str; 2] = ["team", "pullkey/team"];

pub struct Template {
    /// Such as `teams/{labels.team}/*`.
    pub pattern: String,
    /// `None` for `{namespace}`.
    pub key: Option<String>,
    /// What it is filled in with, for each namespace that uses what it then grants.
    pub teams: BTreeMap<String, String>,
    /// Those among them that have yet to get the label.
    pub unlabelled: BTreeSet<String>,
}

/// Where a team's name stands in its repositories' names.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Position<'a> {
    before: &'a str,
    /// `/*`, or nothing where the team's name is the last part.
    after: &'static str,
}

/// For each namespace, the parts that its repositories have at one position.
type Parts<'a> = BTreeMap<&'a str, BTreeSet<&'a str>>;

impl Template {
    pub fn best(needs: &Needs, namespaces: &Namespaces) -> Option<Self> {
        let in_use: BTreeSet<_> = namespaces
            .values()
            .flat_map(BTreeMap::keys)
            .map(String::as_str)
            .collect();
        let new_key = NEW_KEYS.into_iter().find(|key| !in_use.contains(key));
        let keys = in_use
            .iter()
            .copied()
            .filter(|key| ![NAME_LABEL, INJECT].contains(key));
        let variables: Vec<_> = keys.chain(new_key).map(Some).chain([None]).collect();
        let mut candidates = Vec::new();
        for (position, parts) in positions(needs) {
            let guesses = guess_teams(position, &parts, namespaces);
            candidates.extend(
                variables
                    .iter()
                    .map(|key| Self::new(position, *key, &parts, &guesses, namespaces)),
            );
        }
        // One namespace is no pattern, and is not worth a new label.
        candidates
            .retain(|one| one.teams.len() > usize::from(one.teams.len() == one.unlabelled.len()));
        candidates.into_iter().rev().max_by_key(Self::rank)
    }

    fn new(
        position: Position,
        key: Option<&str>,
        parts: &Parts,
        guesses: &BTreeMap<&str, &str>,
        namespaces: &Namespaces,
    ) -> Self {
        let variable = key.map_or("namespace".into(), |key| format!("labels.{key}"));
        let mut template = Self {
            pattern: format!("{}{{{variable}}}{}", position.before, position.after),
            key: key.map(Into::into),
            teams: BTreeMap::new(),
            unlabelled: BTreeSet::new(),
        };
        let value_in = |name: &str| Some(namespaces.get(name)?.get(key?)?.as_str());
        // A label that means something else where it is set must not be given a second meaning.
        let means_team = |(name, parts): (&&str, &BTreeSet<&str>)| {
            value_in(name).is_some_and(|value| parts.contains(value))
        };
        let is_new =
            key.is_some_and(|key| namespaces.values().all(|labels| !labels.contains_key(key)));
        let may_assign = is_new || parts.iter().any(means_team);
        let taken: BTreeSet<_> = namespaces
            .keys()
            .filter_map(|name| value_in(name))
            .collect();
        for (&name, parts) in parts {
            let has = if key.is_some() {
                value_in(name)
            } else {
                Some(name)
            };
            let guess = guesses.get(name).copied();
            let guess = guess
                .filter(|team| may_assign && (is_named_after(name, team) || !taken.contains(team)));
            if let Some(team) = has.or(guess).filter(|team| parts.contains(team)) {
                template.teams.insert(name.into(), team.into());
                template
                    .unlabelled
                    .extend(has.is_none().then(|| name.into()));
            }
        }
        template
    }

    /// More namespaces are better, then narrower grants, and then a label, which can be locked.
    fn rank(&self) -> (usize, bool, usize, bool) {
        let is_mostly_there = 2 * self.unlabelled.len() <= self.teams.len();
        // Labels that the user has yet to set count half.
        let served = if is_mostly_there {
            2 * self.teams.len()
        } else {
            self.teams.len()
        };
        let distinct: BTreeSet<_> = self.teams.values().collect();
        (served, is_mostly_there, distinct.len(), self.key.is_some())
    }

    /// What it grants to `namespace`, once that has its label.
    pub fn filled(&self, namespace: &str, namespaces: &Namespaces) -> Option<String> {
        scope::fill(&self.pattern, namespace, namespaces.get(namespace)?).ok()
    }
}

fn positions(needs: &Needs) -> BTreeMap<Position<'_>, Parts<'_>> {
    let mut all = BTreeMap::<_, Parts>::new();
    for (namespace, repositories) in needs {
        for repository in repositories {
            let starts = repository.match_indices('/').map(|(at, _)| at + 1);
            for start in [0].into_iter().chain(starts) {
                let (before, rest) = repository.split_at(start);
                let (part, after) = rest
                    .split_once('/')
                    .map_or((rest, ""), |(part, _)| (part, "/*"));
                if syntax::is_label_value(part) {
                    let parts = all.entry(Position { before, after }).or_default();
                    parts.entry(namespace).or_default().insert(part);
                }
            }
        }
    }
    all
}

/// A team for each namespace that shows one: a part that it is named after or, failing that, a
/// prefix that it alone uses and that no other namespace is named after.
fn guess_teams<'a>(
    position: Position,
    parts: &Parts<'a>,
    namespaces: &Namespaces,
) -> BTreeMap<&'a str, &'a str> {
    let mut users = BTreeMap::<_, usize>::new();
    for part in parts.values().flatten() {
        *users.entry(*part).or_default() += 1;
    }
    let is_private = |part: &&&str| {
        !position.after.is_empty()
            && users.get(**part) == Some(&1)
            && !namespaces.keys().any(|name| is_named_after(name, part))
    };
    let guess = |(&name, parts): (&&'a str, &BTreeSet<&'a str>)| {
        let named = parts.iter().filter(|part| is_named_after(name, part));
        let team = named
            .max_by_key(|part| part.len())
            .or_else(|| parts.iter().find(is_private));
        Some((name, *team?))
    };
    parts.iter().filter_map(guess).collect()
}

/// As `shop-prod` is named after `shop`.
fn is_named_after(namespace: &str, team: &str) -> bool {
    namespace.match_indices(team).any(|(at, _)| {
        let (before, after) = (&namespace[..at], &namespace[at + team.len()..]);
        (before.is_empty() || before.ends_with('-')) && (after.is_empty() || after.starts_with('-'))
    })
}
