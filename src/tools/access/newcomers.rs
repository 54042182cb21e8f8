//! Namespaces that have yet to opt in, or to be created. An entry that matches nobody today can still give much away.

use std::collections::BTreeSet;

use kube::core::{Expression, Selector};

use crate::{
    config::{NAME_LABEL, Recipients, Settings, pattern},
    rules::access::grants::OptIn,
    tools::cluster::namespaces::{Labels, Namespaces},
};

/// Starts what stands for a newcomer in a report, as in `new:pr-*`. No real name has a colon.
pub const MARK: &str = "new:";
/// Fills in a wildcard or a label. It is unlikely to match what another entry says.
const ANYTHING: &str = "0any0";

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Newcomer {
    pub title: String,
    pub name: String,
    pub labels: Labels,
}

/// For each entry, namespaces that have opted in and match it.
pub fn under(settings: &Settings, existing: &Namespaces) -> BTreeSet<Newcomer> {
    let with_patterns_labels = |mut labels: Labels| {
        let patterns = settings
            .registries
            .iter()
            .flat_map(|entry| entry.effect.patterns());
        for key in patterns.flat_map(|one| pattern::label_keys(one)) {
            labels.entry(key).or_insert(ANYTHING.into());
        }
        labels
    };
    let mut all = BTreeSet::new();
    let mut add = |title: &str, name: String, labels: Labels| {
        let mut labels = with_patterns_labels(satisfying(&settings.namespace_selector, labels));
        let name = labels.entry(NAME_LABEL.into()).or_insert(name).clone();
        let has_opted_in =
            |labels| matches!(OptIn::of(settings, &name, labels), OptIn::Selected(_));
        if !existing.get(&name).is_some_and(has_opted_in) {
            all.insert(Newcomer {
                title: format!("{MARK}{title}"),
                name,
                labels,
            });
        }
    };
    for entry in &settings.registries {
        match &entry.recipients {
            Recipients::All => add("*", ANYTHING.into(), Labels::new()),
            Recipients::Named(globs) => {
                for glob in globs.iter().map(wildmatch::WildMatch::pattern) {
                    add(
                        &glob,
                        glob.replace('*', ANYTHING).replace('?', "0"),
                        Labels::new(),
                    );
                }
            }
            Recipients::Selected(selector) => {
                for labels in ways_to_satisfy(selector) {
                    let pairs: Vec<_> = labels
                        .iter()
                        .map(|(key, value)| format!("{key}={value}"))
                        .collect();
                    let title = if pairs.is_empty() {
                        "*".into()
                    } else {
                        pairs.join(",")
                    };
                    add(&title.replace(ANYTHING, "*"), ANYTHING.into(), labels);
                }
            }
        }
    }
    all
}

/// One set of labels for each value that `selector` allows, with the other keys at their first.
fn ways_to_satisfy(selector: &Selector) -> Vec<Labels> {
    let choices = selector.clone().into_iter().flat_map(allowed);
    let starts = choices
        .map(|label| Labels::from([label]))
        .chain([Labels::new()]);
    starts.map(|labels| satisfying(selector, labels)).collect()
}

/// `labels`, with each further one that `selector` asks for.
fn satisfying(selector: &Selector, mut labels: Labels) -> Labels {
    for (key, value) in selector.clone().into_iter().flat_map(allowed) {
        labels.entry(key).or_insert(value);
    }
    labels
}

/// The labels of which one meets `expression`. An absent label meets the other operators.
fn allowed(expression: Expression) -> Vec<(String, String)> {
    match expression {
        Expression::Equal(key, value) => vec![(key, value)],
        Expression::In(key, values) => values
            .into_iter()
            .map(|value| (key.clone(), value))
            .collect(),
        Expression::Exists(key) => vec![(key, ANYTHING.into())],
        _ => Vec::new(),
    }
}
