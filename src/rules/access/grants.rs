//! Whether a namespace has opted in, and which registries it is granted.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use kube::core::{Expression, Selector, SelectorExt};

use super::{
    image::{self, Image},
    scope,
};
use crate::config::{Effect, Grant, Host, INJECT, NAME_LABEL, Rights, Settings, cloud, pattern};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OptIn {
    /// Opted in. There is at most one grant for each server, and there may be none.
    Selected(Box<[Arc<Grant>]>),
    /// Labelled `pullkey/inject=disabled`, which wins over any selector.
    Disabled,
    Unselected,
}

/// What the entries say for one namespace and one server.
#[derive(Debug)]
pub struct Decision {
    pub server: Host,
    /// The index of the entry that decides.
    pub entry: usize,
    /// With its templates filled in. `None` if it is denied, or no pattern is left.
    pub grant: Option<Arc<Grant>>,
    /// A sentence for each pattern that could not be filled in.
    pub dropped: Vec<String>,
}

/// One for each server that an entry decides, whether or not the namespace has opted in.
fn decide(settings: &Settings, name: &str, labels: &BTreeMap<String, String>) -> Vec<Decision> {
    let matching = settings.registries.iter().enumerate();
    let matching: Vec<_> = matching
        .filter(|(_, entry)| entry.recipients.include(name, labels))
        .collect();
    let mut decisions: Vec<Decision> = Vec::new();
    for &(index, entry) in &matching {
        let server = &entry.server;
        let mut grant = match &entry.effect {
            _ if decisions.iter().any(|made| made.server == *server) => continue,
            Effect::Add(_) => continue,
            Effect::Deny => None,
            Effect::Grant(grant) => Some(grant.clone()),
        };
        let mut dropped = Vec::new();
        if let Some(written) = &grant
            && let Some(own) = written.rights.patterns()
        {
            let added = matching.iter().flat_map(|(_, other)| match &other.effect {
                Effect::Add(added) if other.server == *server => added.as_slice(),
                _ => &[],
            });
            let (mut filled, mut from_templates) = (BTreeSet::new(), Vec::new());
            for pattern in own.iter().chain(added) {
                match scope::fill(pattern, name, labels) {
                    Ok(result) => {
                        from_templates.extend((result != *pattern).then(|| result.clone()));
                        filled.insert(result);
                    }
                    Err(why) => dropped.push(format!(
                        "This namespace does not get {server}/{pattern}, because {why}."
                    )),
                }
            }
            if !filled.iter().eq(own) {
                let identity = written.identity.clone();
                grant = (!filled.is_empty()).then(|| {
                    Arc::new(Grant {
                        identity,
                        rights: Rights::Repositories(filled.into_iter().collect()),
                        from_templates: from_templates.into(),
                    })
                });
            }
        }
        decisions.push(Decision {
            server: server.clone(),
            entry: index,
            grant,
            dropped,
        });
    }
    decisions
}

impl OptIn {
    pub fn of(settings: &Settings, name: &str, labels: &BTreeMap<String, String>) -> Self {
        Self::explained(settings, name, labels).0
    }

    /// With the decisions behind it, which are none unless it has opted in.
    pub fn explained(
        settings: &Settings,
        name: &str,
        labels: &BTreeMap<String, String>,
    ) -> (Self, Vec<Decision>) {
        if is_disabled(labels) {
            return (Self::Disabled, Vec::new());
        }
        if !settings.namespace_selector.matches(labels) {
            return (Self::Unselected, Vec::new());
        }
        let decisions = decide(settings, name, labels);
        let grants = decisions.iter().filter_map(|made| made.grant.clone());
        (Self::Selected(grants.collect()), decisions)
    }

    pub fn grants(&self) -> &[Arc<Grant>] {
        match self {
            Self::Selected(grants) => grants,
            Self::Disabled | Self::Unselected => &[],
        }
    }
}

/// Whether a namespace has opted out, whatever the configuration says.
pub fn is_disabled(labels: &BTreeMap<String, String>) -> bool {
    labels.get(INJECT).is_some_and(|value| value == "disabled")
}

/// The grant for an image's host or, failing that, for the host without its capitals and port.
pub fn meant_for<'a>(grants: &'a [Arc<Grant>], host: &str) -> Option<&'a Arc<Grant>> {
    let find = |host| {
        grants
            .iter()
            .find(|grant| grant.server.eq_ignore_ascii_case(host))
    };
    find(host).or_else(|| find(image::without_port(host)))
}

/// Whether the kubelet gets a credential for `image` from `grant`, whose templates are filled in.
pub fn covers(grant: &Grant, image: &str) -> bool {
    let repository = Image::parse(image).map_or("", |image| image.repository);
    grant.serves(image::host(image)) && scope::matches(&grant.rights, repository)
}

/// Whether `host`, whatever its capitals and port, is in one of Azure's clouds.
pub fn is_azure(host: &str, settings: Option<&Settings>) -> bool {
    let logins = settings
        .into_iter()
        .flat_map(|settings| &settings.registry_identities);
    let mut clouds = cloud::KNOWN
        .iter()
        .chain(logins.filter_map(|login| Some(&login.acr()?.cloud)));
    clouds.any(|cloud| cloud.hosts(image::without_port(host)))
}

/// Whether a grant, now or later, could be what a pull from `host` needs.
pub fn is_our_concern(host: &str, settings: Option<&Settings>) -> bool {
    is_azure(host, settings)
        || settings.is_some_and(|settings| meant_for(&settings.grants, host).is_some())
}

/// What to do for a namespace that is not granted `host`, as the end of a sentence.
pub fn how_to_gain_host(host: &str, settings: Option<&Settings>) -> String {
    let advice = match chosen_by(host, settings) {
        Some(labels) => format!("check the namespace's label {labels}"),
        None => "give the namespace an entry in pullkey's `registries`".into(),
    };
    let mut entries = settings
        .into_iter()
        .flat_map(|settings| &settings.registries);
    if entries.any(|entry| *entry.server == *host && matches!(entry.effect, Effect::Deny)) {
        format!("see whether a `deny` entry matches the namespace, and otherwise {advice}")
    } else {
        advice
    }
}

/// The same for a repository. An entry's `repositories` may serve every team, and a tenant cannot
/// see whether it does, so the advice is never to add to that list.
pub fn how_to_gain_repository(host: &str, settings: Option<&Settings>) -> String {
    let addition = "grant this with `addRepositories`";
    match (chosen_by(host, settings), settings) {
        (Some(labels), _) => format!("check the namespace's label {labels}, or {addition}"),
        (None, None) => format!("check the namespace's labels, or {addition}"),
        (None, Some(_)) => format!("{addition} in pullkey's configuration"),
    }
}

/// The labels that choose a namespace's repositories on `host`, in words.
fn chosen_by(host: &str, settings: Option<&Settings>) -> Option<String> {
    let grants = settings?
        .grants
        .iter()
        .filter(|grant| *grant.server == *host);
    let keys: Vec<_> = template_labels(grants)
        .iter()
        .map(|key| format!("`{key}`"))
        .collect();
    (!keys.is_empty()).then(|| keys.join(" and "))
}

/// The keys of the labels that the patterns of `grants` are filled in from.
pub fn template_labels<'a>(grants: impl Iterator<Item = &'a Arc<Grant>>) -> BTreeSet<String> {
    let templates = grants.filter_map(|grant| grant.rights.patterns()).flatten();
    templates.flat_map(|one| pattern::label_keys(one)).collect()
}

/// The labels, as `KEY=VALUE`, that a namespace must gain to match. `None` if gaining some is not enough.
pub fn missing_labels(
    selector: &Selector,
    labels: &BTreeMap<String, String>,
) -> Option<Vec<String>> {
    let unmet = selector
        .clone()
        .into_iter()
        .filter(|expression| !expression.matches(labels));
    unmet
        .map(|expression| {
            let (key, value) = match expression {
                Expression::Equal(key, value) => (key, value),
                Expression::In(key, values) => (key, values.into_iter().next()?),
                Expression::Exists(key) => (key, "enabled".into()),
                _ => return None,
            };
            (key != NAME_LABEL).then(|| format!("{key}={value}"))
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn opt_in(yaml: &str, name: &str, labels: &[(&str, &str)]) -> OptIn {
        let labels = labels.iter().map(|&(k, v)| (k.into(), v.into())).collect();
        OptIn::of(&Settings::example(yaml), name, &labels)
    }

    #[test]
    fn the_first_matching_entry_for_each_server_decides() {
        let yaml = "registries:
  - {server: a.azurecr.io, namespaces: ['shop-*', 'caf?'], repositories: [shop]}
  - {server: a.azurecr.io}
  - {server: b.azurecr.io, namespaceSelector: {matchLabels: {team: b}}}";
        let ids = |name, team| -> Vec<_> {
            let labels = [(INJECT, "enabled"), ("team", team)]
                .map(|(k, v): (&str, &str)| (k.into(), v.into()));
            let decisions = decide(&Settings::example(yaml), name, &labels.into());
            decisions.iter().map(|made| made.entry).collect()
        };
        assert_eq!(ids("shop-eu", "a"), [0]);
        assert_eq!(ids("cafe", "b"), [0, 2]);
        assert_eq!(ids("my-shop-eu", "a"), [1]);
        assert_eq!(ids("cafes", "a"), [1]);
    }

    #[test]
    fn deny_beats_an_addition_and_nothing_falls_back_to_a_wider_grant() {
        let yaml = "registries:
  - {server: a.azurecr.io, namespaces: [shop, sandbox, wide], addRepositories: [extra]}
  - {server: a.azurecr.io, namespaces: [sandbox], deny: true}
  - {server: a.azurecr.io, namespaces: ['s*'], repositories: ['{labels.team}/*']}
  - {server: a.azurecr.io}
  - {server: a.azurecr.io, namespaces: [shop], addRepositories: ['{namespace}/*']}
  - {server: b.azurecr.io, addRepositories: [never]}";
        for (name, team, expected) in [
            ("shop", "red", Some(Some("extra red/* shop/*"))),
            ("shop", "Red", Some(Some("extra shop/*"))),
            ("store", "red", Some(Some("red/*"))),
            ("store", "", None),
            ("sandbox", "red", None),
            ("wide", "red", Some(None)),
        ] {
            let opt_in = opt_in(yaml, name, &[(INJECT, "enabled"), ("team", team)]);
            let found: Vec<_> = opt_in
                .grants()
                .iter()
                .map(|grant| grant.rights.patterns().map(|all| all.join(" ")))
                .collect();
            assert_eq!(
                found,
                Vec::from_iter(expected.map(|all| all.map(String::from))),
                "{name}"
            );
        }
    }

    #[test]
    fn disabled_wins_over_a_selector_for_all_but_some() {
        let yaml = "registries: [{server: a.azurecr.io}]
namespaceSelector: {matchExpressions: [{key: tier, operator: NotIn, values: [system]}]}";
        assert_eq!(opt_in(yaml, "x", &[]).grants().len(), 1);
        assert_eq!(opt_in(yaml, "x", &[("tier", "system")]), OptIn::Unselected);
        assert_eq!(opt_in(yaml, "x", &[(INJECT, "disabled")]), OptIn::Disabled);
    }

    #[test]
    fn the_advice_never_widens_an_entry_that_other_teams_may_share() {
        let settings = Settings::example(
            "registries: [{server: a.azurecr.io, repositories: ['{labels.team}/*', base]}, {server: b.azurecr.io, repositories: ['{namespace}']}]",
        );
        for advise in [how_to_gain_host, how_to_gain_repository] {
            let advice = advise("a.azurecr.io", Some(&settings));
            assert!(
                advice.contains("label `team`") && !advice.contains("add it"),
                "{advice}"
            );
        }
        for settings in [Some(&settings), None] {
            let advice = how_to_gain_repository("b.azurecr.io", settings);
            assert!(advice.contains("`addRepositories`"), "{advice}");
        }
    }
}
