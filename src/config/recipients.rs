//! Which namespaces opt in, and which of those an entry is for.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::{Expression, Selector, SelectorExt};
use serde::Deserialize;
use serde_json::Value;
use wildmatch::WildMatch;

use super::{
    INJECT,
    file::{
        Operator, {self},
    },
    syntax,
};

#[derive(Debug)]
pub enum Recipients {
    /// A catch-all, however it is written.
    All,
    Named(Vec<WildMatch>),
    Selected(Selector),
}

impl Recipients {
    /// The error has the entry's key that is wrong, and the advice.
    pub(super) fn new(
        globs: Option<Vec<String>>,
        labels: Option<file::Selector>,
    ) -> Result<Self, (&'static str, String)> {
        let bad_selector = |why| ("namespaceSelector", why);
        match (globs, labels) {
            (None, None) => Ok(Self::All),
            (Some(globs), None) => named(&globs).map_err(|why| ("namespaces", why)),
            (None, Some(raw)) => Ok(match selector(raw).map_err(bad_selector)? {
                selector if selector.selects_all() => Self::All,
                selector => Self::Selected(selector),
            }),
            (Some(_), Some(_)) => Err(bad_selector(
                "cannot be combined with `namespaces`; list the server once for each".into(),
            )),
        }
    }

    pub fn include(&self, name: &str, labels: &BTreeMap<String, String>) -> bool {
        match self {
            Self::All => true,
            Self::Named(globs) => globs.iter().any(|glob| glob.matches(name)),
            Self::Selected(selector) => selector.matches(labels),
        }
    }

    /// Of an entry in a values file, whatever its other keys are.
    pub fn in_values(entry: &Value) -> Option<Self> {
        let globs = Option::deserialize(&entry["namespaces"]).ok()?;
        Self::new(
            globs,
            Option::deserialize(&entry["namespaceSelector"]).ok()?,
        )
        .ok()
    }
}

pub(super) fn opt_in(raw: Option<file::Selector>) -> Result<Selector, String> {
    raw.map_or_else(
        || Ok(Expression::In(INJECT.into(), ["enabled".into()].into()).into()),
        selector,
    )
}

/// The top-level `namespaceSelector` of a values file, or its default.
pub fn opt_in_selector(values: &Value) -> Option<Selector> {
    opt_in(Option::deserialize(&values["namespaceSelector"]).ok()?).ok()
}

fn named(globs: &[String]) -> Result<Recipients, String> {
    let is_glob = |glob: &&String| syntax::is_dns_label(&glob.replace(['*', '?'], "x"));
    if globs.is_empty() {
        Err("is empty; list some, or remove the key to mean every opted-in namespace".into())
    } else if let Some(glob) = globs.iter().find(|glob| !is_glob(glob)) {
        Err(format!(
            "{glob:?} can match no namespace; use lower-case letters, digits, `-`, `*` and `?`"
        ))
    } else if globs.iter().any(|glob| glob.trim_matches('*').is_empty()) {
        Ok(Recipients::All)
    } else {
        Ok(Recipients::Named(
            globs.iter().map(|glob| WildMatch::new(glob)).collect(),
        ))
    }
}

fn selector(raw: file::Selector) -> Result<Selector, String> {
    let labels = raw.match_labels.into_iter().flatten();
    let labels = labels.map(|(key, value)| file::Requirement {
        key,
        operator: Operator::In,
        values: Some(vec![value]),
    });
    labels
        .chain(raw.match_expressions.into_iter().flatten())
        .map(expression)
        .collect()
}

fn expression(raw: file::Requirement) -> Result<Expression, String> {
    let key = raw.key;
    let values: BTreeSet<_> = raw.values.into_iter().flatten().collect();
    check_label(&key, values.iter())?;
    match (raw.operator, values.is_empty()) {
        (Operator::In, false) => Ok(Expression::In(key, values)),
        (Operator::NotIn, false) => Ok(Expression::NotIn(key, values)),
        (Operator::Exists, true) => Ok(Expression::Exists(key)),
        (Operator::DoesNotExist, true) => Ok(Expression::DoesNotExist(key)),
        (_, true) => Err(format!("the expression for {key:?} needs `values`")),
        (_, false) => Err(format!(
            "the expression for {key:?} takes no `values`; use In or NotIn"
        )),
    }
}

pub fn check_label<'a>(
    key: &str,
    mut values: impl Iterator<Item = &'a String>,
) -> Result<(), String> {
    if !syntax::is_metadata_key(key) {
        return Err(format!(
            "{key:?} is not a valid key such as example.com/team"
        ));
    }
    values
        .find(|value| !syntax::is_label_value(value))
        .map_or(Ok(()), |value| {
            Err(format!(
                "{value:?} is not a label value: up to 63 letters, digits, `-`, `_` and `.`"
            ))
        })
}
