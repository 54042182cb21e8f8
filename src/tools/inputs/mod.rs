//! The files that users give to a command, as they keep them in Git.

pub mod namespaces;
pub mod values;

use std::{io, path::Path};

use serde_json::Value;

use crate::config::text;

pub fn is_standard_input(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// What messages call the file, and its text.
fn read(path: &Path, most_mib: u64) -> Result<(String, String), text::Error> {
    Ok(if is_standard_input(path) {
        let name = "standard input";
        (
            name.into(),
            text::read_from(io::stdin(), Path::new(name), most_mib)?,
        )
    } else {
        (
            path.display().to_string(),
            text::read_up_to(path, most_mib)?,
        )
    })
}

/// Whether `object` is of that kind and API group. One that states no `apiVersion` may be.
fn is_a(object: &Value, group: &str, kind: &str) -> bool {
    let group_of = |version| str::rsplit_once(version, '/').map_or("", |(group, _)| group);
    let mut stated = object["apiVersion"].as_str().into_iter();
    object["kind"] == kind && stated.all(|version| group_of(version) == group)
}

/// Each document, and each item of one that is a list.
fn objects(documents: Vec<Value>) -> Vec<Value> {
    let unpack = |mut document: Value| {
        let kind = document["kind"]
            .as_str()
            .and_then(|kind| kind.strip_suffix("List"));
        let Some(kind) = kind.map(String::from) else {
            return vec![document];
        };
        let mut items =
            serde_json::from_value::<Vec<Value>>(document["items"].take()).unwrap_or_default();
        // The API server leaves the kind out of a list's items.
        for item in items.iter_mut().filter_map(Value::as_object_mut) {
            item.entry("kind").or_insert(kind.clone().into());
        }
        objects(items)
    };
    documents.into_iter().flat_map(unpack).collect()
}
