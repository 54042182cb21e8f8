//! Reviewing a policy: which entries can never match, which labels it reads, and what a change does to a grant.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Expression, Selector};
use serde::Serialize;

use super::{grants, scope};
use crate::config::{Effect, INJECT, NAME_LABEL, Recipients, Registry, Rights, Settings, pattern};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Change {
    Gained,
    /// Something is newly allowed, even if something else is lost.
    Widened,
    Narrowed,
    /// To another identity.
    Changed,
    Lost,
}

impl Change {
    /// Of one namespace's rights on one registry, filled in.
    pub fn between(
        old: Option<&Rights>,
        new: Option<&Rights>,
        same_identity: bool,
    ) -> Option<Self> {
        match (old, new) {
            (None, None) => None,
            (None, Some(_)) => Some(Self::Gained),
            (Some(_), None) => Some(Self::Lost),
            (Some(old), Some(new)) if !includes(old, new) => Some(Self::Widened),
            _ if !same_identity => Some(Self::Changed),
            (Some(old), Some(new)) => (!includes(new, old)).then_some(Self::Narrowed),
        }
    }

    pub fn may_allow_more(self) -> bool {
        matches!(self, Self::Gained | Self::Widened | Self::Changed)
    }
}

fn includes(outer: &Rights, inner: &Rights) -> bool {
    match (outer, inner) {
        (Rights::Repositories(wide), Rights::Repositories(narrow)) => narrow
            .iter()
            .all(|narrow| wide.iter().any(|wide| scope::includes(wide, narrow))),
        (Rights::Repositories(_), _) | (Rights::PullOnly, Rights::Any) => false,
        (Rights::PullOnly | Rights::Any, _) => true,
    }
}

/// The keys of the labels that choose a grant. The chart derives the same, to lock them.
pub fn labels_read(settings: &Settings) -> BTreeSet<String> {
    let mut keys = BTreeSet::new();
    for entry in &settings.registries {
        keys.extend(
            entry
                .effect
                .patterns()
                .iter()
                .flat_map(|one| pattern::label_keys(one)),
        );
        if let Recipients::Selected(selector) = &entry.recipients {
            let expressions = LabelSelector::from(selector.clone());
            keys.extend(
                expressions
                    .match_labels
                    .into_iter()
                    .flatten()
                    .map(|(key, _)| key),
            );
            keys.extend(
                expressions
                    .match_expressions
                    .into_iter()
                    .flatten()
                    .map(|one| one.key),
            );
        }
    }
    // Kubernetes sets the first, and the second only opts in or out.
    keys.retain(|key| ![NAME_LABEL, INJECT].contains(&&**key));
    keys
}

/// A sentence for each entry that is sure to have no effect on any namespace, now or later.
pub fn dead_entries(settings: &Settings) -> Vec<String> {
    let judge = |(index, entry): (usize, &Registry)| {
        let deciders = settings.registries.iter().enumerate();
        let deciders: Vec<_> = deciders
            .filter(|(_, other)| {
                other.server == entry.server && !matches!(other.effect, Effect::Add(_))
            })
            .collect();
        // Whether entries above `place` decide for all of this one's namespaces.
        let is_decided_above = |place: usize| {
            let above = deciders.iter().take_while(|(index, _)| *index < place);
            let above: Vec<_> = above.map(|(_, other)| &other.recipients).collect();
            covers(&above, &entry.recipients, &settings.namespace_selector)
        };
        let server = &entry.server;
        if let Effect::Add(_) = entry.effect {
            let can_be_added_to = |(place, other): &(usize, &Registry)| {
                matches!(&other.effect, Effect::Grant(grant) if grant.rights.patterns().is_some())
                    && !is_decided_above(*place)
                    && !are_disjoint(&other.recipients, &entry.recipients)
            };
            (!deciders.iter().any(can_be_added_to)).then(|| format!(
                "registries[{index}] can never add anything: no entry with `repositories` decides \
                 {server} for its namespaces. Add one, or remove it."
            ))
        } else if matches!(entry.effect, Effect::Deny)
            && !grants::is_our_concern(server, Some(settings))
        {
            Some(format!(
                "registries[{index}] denies {server}, which no entry grants. Write the host as the granting entry does, or remove it."
            ))
        } else {
            is_decided_above(index).then(|| format!(
                "registries[{index}] can never match: earlier entries decide {server} for all its \
                 namespaces. Move it above them, or use `addRepositories` to add to one."
            ))
        }
    };
    settings
        .registries
        .iter()
        .enumerate()
        .filter_map(judge)
        .collect()
}

/// Whether each opted-in namespace of `inner` is sure to be in one of `outer`.
fn covers(outer: &[&Recipients], inner: &Recipients, opt_in: &Selector) -> bool {
    let mut known: Vec<_> = opt_in.clone().into_iter().collect();
    if let Recipients::Selected(selector) = inner {
        known.extend(selector.clone());
    }
    let follows = |wanted: Expression| known.iter().any(|fact| implies(fact, &wanted));
    let takes_all = |outer: &&Recipients| match outer {
        Recipients::All => true,
        Recipients::Selected(selector) => selector.clone().into_iter().all(follows),
        Recipients::Named(_) => false,
    };
    let takes = |glob: &wildmatch::WildMatch| {
        // Only a `*` matches more characters than a name can have, and only `*` or `?` a blank.
        let hardest = glob
            .pattern()
            .replace('?', " ")
            .replace('*', &" ".repeat(64));
        outer.iter().any(|outer| matches!(outer, Recipients::Named(globs) if globs.iter().any(|glob| glob.matches(&hardest))))
    };
    outer.iter().any(takes_all)
        || matches!(inner, Recipients::Named(globs) if globs.iter().all(takes))
}

fn implies(fact: &Expression, wanted: &Expression) -> bool {
    use Expression::{DoesNotExist, Equal, Exists, In, NotIn};
    match (fact, wanted) {
        (Equal(key, value), _) => implies(&In(key.clone(), [value.clone()].into()), wanted),
        (In(a, few), In(b, many)) | (NotIn(a, many), NotIn(b, few)) => {
            a == b && few.is_subset(many)
        }
        (In(a, possible), NotIn(b, excluded)) => a == b && possible.is_disjoint(excluded),
        (In(a, _), Exists(b)) | (DoesNotExist(a), NotIn(b, _)) => a == b,
        _ => fact == wanted,
    }
}

/// Whether `inner` lists plain names, and `outer` is a list that matches none of them.
fn are_disjoint(outer: &Recipients, inner: &Recipients) -> bool {
    let (Recipients::Named(globs), Recipients::Named(names)) = (outer, inner) else {
        return false;
    };
    let mut names = names.iter().map(wildmatch::WildMatch::pattern);
    names.all(|name| !name.contains(['*', '?']) && !globs.iter().any(|glob| glob.matches(&name)))
}

#[cfg(test)]
mod tests {
    use super::{Change::*, *};

    #[test]
    fn anything_newly_allowed_is_a_widening() {
        let rights = |text: &str| match text {
            "" => None,
            "pull" => Some(Rights::PullOnly),
            "push" => Some(Rights::Any),
            _ => Some(Rights::Repositories(
                text.split(' ').map(Into::into).collect(),
            )),
        };
        for (old, new, same_identity, expected) in [
            ("", "a", true, Some(Gained)),
            ("a", "", true, Some(Lost)),
            ("a/* a/b", "a/*", true, None),
            ("a/*", "a/*", false, Some(Changed)),
            ("pull", "a", false, Some(Changed)),
            ("a/*", "a/b/* a/c", true, Some(Narrowed)),
            ("push", "pull", true, Some(Narrowed)),
            ("a/*", "a", true, Some(Widened)),
            ("a/*", "ab/*", true, Some(Widened)),
            ("a b", "a c", false, Some(Widened)),
            ("a/*", "pull", true, Some(Widened)),
            ("pull", "push", true, Some(Widened)),
        ] {
            let change = Change::between(rights(old).as_ref(), rights(new).as_ref(), same_identity);
            assert_eq!(change, expected, "{old} to {new}");
        }
    }

    #[test]
    fn the_labels_read_are_those_of_templates_and_selectors() {
        let settings = Settings::example(
            "registries:
  - {server: a.azurecr.io, deny: true, namespaceSelector: {matchLabels: {tier: a, pullkey/inject: enabled},
      matchExpressions: [{key: kubernetes.io/metadata.name, operator: Exists}, {key: zone, operator: Exists}]}}
  - {server: a.azurecr.io, repositories: ['{labels.example.com/team}/{labels.app}/*', '{namespace}']}
  - {server: a.azurecr.io, addRepositories: ['{labels.app}', '{labels.extra}']}",
        );
        let keys = Vec::from_iter(labels_read(&settings));
        assert_eq!(keys, ["app", "example.com/team", "extra", "tier", "zone"]);
    }

    #[test]
    fn an_entry_is_dead_only_if_no_namespace_could_ever_reach_it() {
        let team = "namespaceSelector: {matchLabels: {team: a}}";
        let any_team = "namespaceSelector: {matchExpressions: [{key: team, operator: Exists}]}";
        let add = "namespaces: [shop], addRepositories: [b]";
        for (entries, dead) in [
            (&["namespaces: [shop]", "namespaces: [shop]"][..], Some(1)),
            (
                &[
                    "namespaces: ['s*'], deny: true",
                    "namespaces: ['shop-*', 'sh?p']",
                ],
                Some(1),
            ),
            (
                &["namespaces: [a]", "namespaces: [b]", "namespaces: [a, b]"],
                Some(2),
            ),
            (&["namespaces: ['shop-?']", "namespaces: ['shop-*']"], None),
            (&["namespaces: [a]", "namespaces: [a, b]"], None),
            (&[any_team, team], Some(1)),
            (&[team, any_team], None),
            (
                &[
                    "namespaceSelector: {matchLabels: {pullkey/inject: enabled}}",
                    team,
                ],
                Some(1),
            ),
            (&[add, "repositories: [a]"], None),
            (&["repositories: [a]", add], None),
            (&["", add], Some(1)),
            (&["namespaces: [bank], repositories: [a]", add], Some(1)),
            (
                &["namespaces: [shop], deny: true", "repositories: [a]", add],
                Some(2),
            ),
        ] {
            let list: Vec<_> = entries
                .iter()
                .map(|keys| format!("{{server: a.azurecr.io, {keys}}}"))
                .collect();
            let found = dead_entries(&Settings::example(&format!(
                "registries: [{}]",
                list.join(",")
            )));
            let found: Vec<_> = found
                .iter()
                .map(|text| text.split(' ').next().unwrap())
                .collect();
            assert_eq!(
                found,
                Vec::from_iter(dead.map(|index| format!("registries[{index}]"))),
                "{entries:?}"
            );
        }
    }
}
