//! Writes values back as YAML, touching only what changed.

use anyhow::Result;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use yaml_edit::{Document, YamlFile, YamlNode};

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
    let edited = match values::tree(text) {
        Ok(Value::Null) if text.trim().is_empty() => Some(to_yaml(new)?),
        Ok(Value::Null) => Some(format!("{}\n{}", text.trim_end(), to_yaml(new)?)),
        _ => edit(text, old, new),
    };
    // An edit inside an anchor changes its aliases too, so the parser has the last word.
    let edited = edited.filter(|edited| values::tree(edited).is_ok_and(|tree| tree == *new));
    Ok(match edited {
        Some(edited) => Rewritten {
            lossy: edited.matches('#').count() < text.matches('#').count(),
            text: edited,
        },
        None => Rewritten {
            text: to_yaml(new)?,
            lossy: true,
        },
    })
}

fn edit(text: &str, old: &Value, new: &Value) -> Option<String> {
    let (file, mut inserted): (YamlFile, _) = (text.parse().ok()?, Vec::new());
    update(
        &YamlNode::Mapping(file.document()?.as_mapping()?),
        old,
        new,
        &mut inserted,
    )?;
    let text = file.to_string();
    let line_at = |offset: u32| Some(text.get(..offset as usize)?.matches('\n').count());
    let mut lines: Vec<_> = text.split_inclusive('\n').collect();
    // The editor puts a new entry right above the next one, and so below that one's comment.
    for node in inserted {
        let range = node.byte_range();
        let first = line_at(range.start)?;
        let body = text.get(range.start as usize..range.end as usize)?;
        let end = first + body.trim_end().lines().count();
        let above = lines.get(..first)?.iter().rev();
        let comments = above
            .take_while(|line| line.trim_start().starts_with('#'))
            .count();
        lines.get_mut(first - comments..end)?.rotate_left(comments);
    }
    Some(lines.concat())
}

/// Changes `node` in place. `None` if it has to be replaced whole. `inserted` gets each new entry
/// of a list that stands above an old one.
fn update(node: &YamlNode, old: &Value, new: &Value, inserted: &mut Vec<YamlNode>) -> Option<()> {
    match (node, old, new) {
        _ if old == new => {}
        (YamlNode::Mapping(map), Value::Object(old), Value::Object(kept)) if !old.is_empty() => {
            for (key, value) in in_order(new) {
                let found = map.get(key).zip(old.get(key));
                if found
                    .and_then(|(node, old)| update(&node, old, value, inserted))
                    .is_none()
                {
                    map.set(key, to_node(value, map.is_flow_style())?);
                }
            }
            for key in old.keys().filter(|key| !kept.contains_key(*key)) {
                map.remove(key);
            }
        }
        (YamlNode::Sequence(list), Value::Array(old), Value::Array(new)) if !old.is_empty() => {
            let start = old.iter().zip(new).take_while(|(a, b)| a == b).count();
            let (old, new) = (&old[start..], &new[start..]);
            let end = old
                .iter()
                .rev()
                .zip(new.iter().rev())
                .take_while(|(a, b)| a == b)
                .count();
            let (old, new) = (&old[..old.len() - end], &new[..new.len() - end]);
            for (offset, value) in new.iter().enumerate() {
                let (index, fresh) = (start + offset, to_node(value, list.is_flow_style())?);
                match old.get(offset) {
                    Some(old) if update(&list.get(index)?, old, value, inserted).is_some() => {}
                    Some(_) => _ = list.set(index, fresh),
                    None => {
                        list.insert(index, fresh);
                        inserted
                            .extend(list.get(index).filter(|_| end > 0 && !list.is_flow_style()));
                    }
                }
            }
            for _ in new.len()..old.len() {
                list.remove(start + new.len());
            }
        }
        _ => return None,
    }
    Some(())
}

fn to_node(value: &Value, is_in_flow: bool) -> Option<YamlNode> {
    let text = if is_in_flow {
        format!("key: {value}")
    } else {
        to_yaml(&json!({ "key": value })).ok()?
    };
    text.parse::<Document>().ok()?.as_mapping()?.get("key")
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
