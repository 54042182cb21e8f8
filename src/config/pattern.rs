//! The items of `repositories`: a name, or a prefix that ends in `/*`. Either may be a template.

use super::{cloud, syntax};

/// What stands between a template's braces.
#[derive(Clone, Copy)]
pub enum Variable<'a> {
    Namespace,
    Label(&'a str),
}

/// Such as `shop/`, if `pattern` is a prefix.
pub fn prefix(pattern: &str) -> Option<&str> {
    pattern.strip_suffix('*')
}

pub fn is_template(pattern: &str) -> bool {
    pattern.contains('{')
}

/// `pattern` with each variable replaced, or the first reason why one cannot be.
pub fn substitute<'v>(
    pattern: &str,
    mut value_of: impl FnMut(Variable) -> Result<&'v str, String>,
) -> Result<String, String> {
    let (mut filled, mut rest) = (String::new(), pattern);
    while let Some((before, opened)) = rest.split_once('{') {
        let (inside, after) = opened
            .split_once('}')
            .ok_or("has a `{` that is not closed")?;
        let variable = match inside.strip_prefix("labels.") {
            Some(key) if syntax::is_metadata_key(key) => Variable::Label(key),
            None if inside == "namespace" => Variable::Namespace,
            _ => return Err(
                "has an unknown variable; write {namespace}, or {labels.KEY} with a label's key"
                    .into(),
            ),
        };
        filled.extend([before, value_of(variable)?]);
        rest = after;
    }
    Ok(filled + rest)
}

/// The keys of the labels that `pattern` is filled in from.
pub fn label_keys(pattern: &str) -> Vec<String> {
    let mut keys = Vec::new();
    let note = |variable: Variable| {
        if let Variable::Label(key) = variable {
            keys.push(key.into());
        }
        Ok("")
    };
    substitute(pattern, note).ok();
    keys
}

/// The error follows the pattern in a sentence, and has the fix.
pub fn check(pattern: &str) -> Result<(), String> {
    let sample = substitute(pattern, |_| Ok("x"))?;
    let name = sample.strip_suffix("/*").unwrap_or(&sample);
    let is_registry = |(first, _)| cloud::KNOWN.iter().any(|cloud| cloud.hosts(first));
    // Plain names keep the looser rule that they were released with.
    let is_valid = if name == pattern {
        syntax::is_loose_repository(name)
    } else {
        syntax::is_oci_repository(name)
    };
    Err(if name.contains(['*', '?']) {
        "has a wildcard that is not a whole last part; write a prefix such as shop/*, or remove \
         the key to grant the whole registry"
    } else if !is_valid {
        "is not a repository name such as shop/api: lower case, with no tag"
    } else if sample.split_once('/').is_some_and(is_registry) {
        "starts with a registry; give only the part after the first `/`"
    } else {
        return Ok(());
    }
    .into())
}
