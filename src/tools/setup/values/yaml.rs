//! Writes values back as YAML, touching only the top-level keys that changed.

use std::ops::Range;

use anyhow::Result;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::config::values;

/// Keys that read best first, in this order. The others follow by name.
const LEADING: [&str; 8] = [
    "registries",
    "identities",
    "server",
    "type",
    "tenantId",
    "name",
    "repository",
    "apiVersion",
];

pub struct Rewritten {
    pub text: String,
    /// Whether comments, anchors or layout may have been lost.
    pub lossy: bool,
}

pub fn to_yaml(value: &Value) -> Result<String> {
    let options =
        serde_saphyr::ser_options! { compact_list_indent: false, prefer_block_scalars: false };
    Ok(serde_saphyr::to_string_with_options(
        &Ordered(value),
        options,
    )?)
}

/// `text`, which means `old`, changed to mean `new`.
pub fn rewrite(text: &str, old: &Value, new: &Value) -> Result<Rewritten> {
    let mut spliced = Rewritten {
        text: text.into(),
        lossy: false,
    };
    if !(text.is_empty() || text.ends_with('\n')) {
        spliced.text.push('\n');
    }
    for (key, value) in in_order(new).filter(|(key, value)| old.get(key) != Some(value)) {
        let end = spliced.text.len();
        let range = block(&spliced.text, key).unwrap_or(end..end);
        spliced.lossy |= spliced.text[range.clone()].contains(['#', '&']);
        spliced
            .text
            .replace_range(range, &to_yaml(&json!({ key: value }))?);
    }
    // Splicing knows only block style, so the parser has the last word.
    if values::tree(&spliced.text).is_ok_and(|tree| tree == *new) {
        return Ok(spliced);
    }
    Ok(Rewritten {
        text: to_yaml(new)?,
        lossy: true,
    })
}

/// The lines of a top-level key, without the comments and blank lines that follow them.
fn block(text: &str, key: &str) -> Option<Range<usize>> {
    let mut lines = text.split_inclusive('\n').scan(0, |start, line| {
        let range = *start..*start + line.len();
        *start = range.end;
        Some((range, line))
    });
    let (first, _) = lines.find(|(_, line)| {
        line.strip_prefix(key)
            .is_some_and(|rest| rest.starts_with(':'))
    })?;
    let last = lines
        .filter(|(_, line)| !matches!(line.trim_start().chars().next(), None | Some('#')))
        .take_while(|(_, line)| line.starts_with([' ', '-', ']', '}']) && !line.starts_with("---"))
        .last();
    Some(first.start..last.map_or(first.end, |(range, _)| range.end))
}

fn in_order(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let mut fields: Vec<_> = map.as_object().into_iter().flatten().collect();
    fields.sort_by_key(|(key, _)| {
        LEADING
            .iter()
            .position(|leading| leading == key)
            .unwrap_or(LEADING.len())
    });
    fields.into_iter()
}

struct Ordered<'a>(&'a Value);

impl Serialize for Ordered<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Object(_) => {
                serializer.collect_map(in_order(self.0).map(|(key, value)| (key, Ordered(value))))
            }
            Value::Array(items) => serializer.collect_seq(items.iter().map(Ordered)),
            scalar => scalar.serialize(serializer),
        }
    }
}
