//! Holds today's code to what has been released. `README.md` describes the files.

mod metrics;
mod secrets;
mod setup;

use std::{collections::BTreeSet, fs, path::Path};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

const RELEASES: [&str; 2] = ["f84fd01", "9d43437"];

fn read(file: &str) -> String {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released");
    fs::read_to_string(directory.join(file)).unwrap()
}

pub fn parse<T: DeserializeOwned>(file: &str) -> T {
    serde_json::from_str(&read(file)).unwrap()
}

/// Requires each line of `file` that starts with `prefix` to be among the `current` ones.
#[track_caller]
pub fn assert_kept(file: &str, prefix: &str, current: &BTreeSet<String>) {
    let text = read(file);
    let released: Vec<_> = text
        .lines()
        .filter(|line| line.starts_with(prefix))
        .collect();
    assert!(!released.is_empty(), "{file} has nothing for {prefix:?}");
    let lost: Vec<_> = released
        .into_iter()
        .filter(|line| !current.contains(*line))
        .collect();
    assert!(lost.is_empty(), "released, and now gone: {lost:#?}");
}

/// Requires `reports`, taken together, to have every key that `command` has been released with.
#[track_caller]
pub fn assert_json_keys(command: &str, reports: &[impl Serialize]) {
    fn collect(value: &Value, path: &str, keys: &mut BTreeSet<String>) {
        for (key, inner) in value.as_object().into_iter().flatten() {
            let path = format!("{path}.{key}");
            collect(inner, &path, keys);
            keys.insert(path);
        }
        for item in value.as_array().into_iter().flatten() {
            collect(item, &format!("{path}[]"), keys);
        }
    }
    let (prefix, mut keys) = (format!("{command} "), BTreeSet::new());
    for report in reports {
        collect(&json!(report), &prefix, &mut keys);
    }
    assert_kept("json-keys.txt", &prefix, &keys);
}
