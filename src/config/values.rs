//! The chart's values, read as the configuration that they would become.

use serde_json::{Map, Value, json};

use super::{
    DEFAULT_IDENTITY, Environment, Error, Host, Settings, cloud, file, validate,
    yaml::{self, Dialect},
};

const SCHEMA: &str = include_str!("../../charts/pullkey/values.schema.json");
/// The keys that the chart passes on.
pub const CONFIGURATION: [&str; 12] = [
    "registries",
    "identities",
    "cloud",
    "renewEvery",
    "secretName",
    "namespaceSelector",
    "injectServiceAccounts",
    "adoptExisting",
    "repairPods",
    "guardCachedImages",
    "secretMetadata",
    "argocd",
];

pub fn tree(text: &str) -> Result<Value, yaml::Error> {
    Dialect::Values.document(text)
}

/// Whether `text` has a key that only values have.
pub fn has_chart_keys(text: &str) -> bool {
    let (tree, schema) = (tree(text).unwrap_or_default(), schema());
    let keys = |value: &Value| {
        value
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, _)| key.clone())
            .collect::<Vec<_>>()
    };
    let mut of_identities = tree["identities"]
        .as_object()
        .into_iter()
        .flatten()
        .flat_map(|(_, identity)| keys(identity));
    of_identities.any(|key| key.ends_with("Ref"))
        || keys(&tree)
            .iter()
            .any(|key| schema["properties"].get(key).is_some() && !CONFIGURATION.contains(&&**key))
}

fn schema() -> Value {
    serde_json::from_str(SCHEMA).unwrap_or_default()
}

/// A reference to a Secret becomes the path `NAME/KEY`, which nothing opens.
pub fn settings(text: &str, servers: &[String]) -> Result<Settings, Error> {
    let tree = tree(text).map_err(|error| Error::new("not valid YAML", error))?;
    settings_of(tree, servers)?.with_any_registry()
}

/// For a reader who asks only what is granted. The values may be a part, with no `registries` or
/// no `identities`, so a stand-in takes the place of each identity that is missing.
pub fn grants_alone(text: &str) -> Result<Settings, Error> {
    let mut tree = tree(text).map_err(|error| Error::new("not valid YAML", error))?;
    if tree.is_object() && tree["identities"].is_null() {
        let lists = [&tree["registries"], &tree["argocd"]["registries"]];
        let entries = lists.into_iter().filter_map(Value::as_array).flatten();
        let granting = entries.filter(|entry| entry["deny"] != true);
        tree["identities"] = granting.map(stand_in).collect();
    }
    settings_of(tree, &[])
}

/// The name of an entry's identity, and an identity of a type that suits its server.
fn stand_in(entry: &Value) -> (&str, Value) {
    let server = entry["server"]
        .as_str()
        .and_then(|text| text.parse::<Host>().ok());
    let is_acr = server.is_none_or(|server| cloud::KNOWN.iter().any(|cloud| cloud.hosts(&server)));
    let identity = if is_acr {
        json!({"type": "managedIdentity"})
    } else {
        json!({"type": "static", "username": "unknown", "passwordFile": "unknown"})
    };
    (
        entry["identity"].as_str().unwrap_or(DEFAULT_IDENTITY),
        identity,
    )
}

fn settings_of(mut tree: Value, servers: &[String]) -> Result<Settings, Error> {
    if let Some(values) = tree.as_object_mut() {
        let schema = schema();
        if let Some(key) = values
            .keys()
            .find(|key| schema["properties"].get(key).is_none())
        {
            let known = schema["properties"]
                .as_object()
                .into_iter()
                .flat_map(Map::keys);
            let known: Vec<_> = known.map(String::as_str).collect();
            let advice = format!("unknown field, expected one of {}", known.join(", "));
            return Err(Error::new(key.escape_debug(), advice));
        }
        values.retain(|key, value| {
            let is_unset = key == "cloud" && value.as_object().is_some_and(Map::is_empty);
            CONFIGURATION.contains(&&**key) && !is_unset
        });
        if let Some(Value::Object(metadata)) = values.get_mut("secretMetadata") {
            metadata.retain(|_, map| !map.is_null());
        }
        if let Some(Value::Object(identities)) = values.get_mut("identities") {
            for (name, identity) in identities {
                identity
                    .as_object_mut()
                    .map(|keys| mount(name, keys))
                    .transpose()?;
            }
        }
    }
    validate::settings(file::parse(tree)?, servers, &Environment::default())
}

fn mount(name: &str, identity: &mut Map<String, Value>) -> Result<(), Error> {
    for file in ["clientSecret", "certificate", "credentials", "password"] {
        if let Some(reference) = identity.remove(&format!("{file}Ref")) {
            let advice = "must be {name, key} of a Secret in the release's namespace";
            let (secret, key) = reference["name"]
                .as_str()
                .zip(reference["key"].as_str())
                .ok_or_else(|| Error::new(format!("identities.{name}.{file}Ref"), advice))?;
            identity.insert(format!("{file}File"), format!("{secret}/{key}").into());
        }
    }
    if identity
        .get("type")
        .is_some_and(|kind| kind == "workloadIdentity")
    {
        identity.entry("tokenFile").or_insert("token".into());
    }
    Ok(())
}
