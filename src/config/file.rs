//! The configuration file as it is written. `null` means the same as a missing key, as in Helm,
//! except where that would lift a limit or choose another identity.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;

use super::{Error, SecretMetadata, yaml::Dialect};

#[derive(Default, Deserialize)]
#[serde(
    rename_all = "camelCase",
    deny_unknown_fields,
    expecting = "a map of settings"
)]
pub struct File {
    pub registries: Option<Vec<Registry>>,
    pub identities: Option<BTreeMap<String, Identity>>,
    pub cloud: Option<Cloud>,
    pub renew_every: Option<String>,
    pub secret_name: Option<String>,
    pub namespace_selector: Option<Selector>,
    pub inject_service_accounts: Option<bool>,
    pub adopt_existing: Option<bool>,
    pub repair_pods: Option<bool>,
    pub guard_cached_images: Option<bool>,
    pub secret_metadata: Option<SecretMetadata>,
    pub argocd: Option<ArgoCd>,
}

#[derive(Default, Deserialize)]
#[serde(
    rename_all = "camelCase",
    deny_unknown_fields,
    expecting = "an entry such as `server: contoso.azurecr.io`"
)]
pub struct Registry {
    pub server: String,
    #[serde(default, deserialize_with = "filled")]
    pub identity: Option<String>,
    #[serde(default, deserialize_with = "filled")]
    pub namespaces: Option<Vec<String>>,
    #[serde(default, deserialize_with = "filled")]
    pub namespace_selector: Option<Selector>,
    #[serde(default, deserialize_with = "filled")]
    pub repositories: Option<Vec<String>>,
    pub allow_push: Option<bool>,
    #[serde(default, deserialize_with = "filled")]
    pub deny: Option<bool>,
    #[serde(default, deserialize_with = "filled")]
    pub add_repositories: Option<Vec<String>>,
}

/// The keys of every type together, so that a misplaced key gets a sentence of its own.
#[derive(Default, Deserialize, Serialize)]
#[serde(
    rename_all = "camelCase",
    deny_unknown_fields,
    expecting = "an identity with a `type`"
)]
pub struct Identity {
    #[serde(skip_serializing)]
    pub r#type: Option<IdentityType>,
    pub tenant_id: Option<String>,
    #[serde(default, deserialize_with = "filled")]
    pub client_id: Option<String>,
    #[serde(default, deserialize_with = "filled")]
    pub object_id: Option<String>,
    #[serde(default, deserialize_with = "filled")]
    pub resource_id: Option<String>,
    pub audience: Option<String>,
    pub authority_host: Option<String>,
    pub endpoint: Option<String>,
    pub token_file: Option<PathBuf>,
    pub client_secret_file: Option<PathBuf>,
    pub certificate_file: Option<PathBuf>,
    pub credentials_file: Option<PathBuf>,
    pub username: Option<String>,
    pub password_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum IdentityType {
    WorkloadIdentity,
    ServicePrincipal,
    ManagedIdentity,
    Namespace,
    AzureCli,
    Static,
}

#[derive(Deserialize)]
#[serde(
    rename_all = "camelCase",
    deny_unknown_fields,
    expecting = "a map with `registrySuffix` and `authorityHost`"
)]
pub struct Cloud {
    pub registry_suffix: String,
    pub authority_host: String,
    pub registry_audience: Option<String>,
}

#[derive(Deserialize)]
#[serde(
    rename_all = "camelCase",
    deny_unknown_fields,
    expecting = "a map with `namespace` and `registries`"
)]
pub struct ArgoCd {
    pub namespace: Option<String>,
    pub bare_host: Option<bool>,
    pub registries: Option<Vec<Registry>>,
}

/// Kubernetes' own type ignores unknown keys, and a misspelt selector would match everything.
#[derive(Deserialize)]
#[serde(
    rename_all = "camelCase",
    deny_unknown_fields,
    expecting = "a map with `matchLabels` or `matchExpressions`"
)]
pub struct Selector {
    #[serde(default, deserialize_with = "filled")]
    pub match_labels: Option<BTreeMap<String, String>>,
    pub match_expressions: Option<Vec<Requirement>>,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a map with `key`, `operator` and `values`"
)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    pub values: Option<Vec<String>>,
}

#[derive(Clone, Copy, Deserialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

/// An unset variable in a template leaves `null`, and so does commenting out a list's last item.
fn filled<'de, D: Deserializer<'de>, T: Deserialize<'de>>(value: D) -> Result<Option<T>, D::Error> {
    let empty = || de::Error::custom("is empty; fill it in, or remove the key");
    Option::deserialize(value)?.map(Some).ok_or_else(empty)
}

pub fn tree(yaml: &str) -> Result<Value, Error> {
    let tree = Dialect::Configuration.document(yaml);
    tree.map_err(|error| Error::new("not valid YAML", error))
}

pub fn parse(tree: Value) -> Result<File, Error> {
    if tree.is_null() {
        return Ok(File::default());
    }
    serde_path_to_error::deserialize(tree).map_err(|error| {
        let key = match error.path().to_string() {
            root if root == "." => "top level".to_owned(),
            key => key,
        };
        Error::new(key, without_value(&error.into_inner().to_string()))
    })
}

/// Drops the text that serde quotes in "invalid type: string "…", expected …".
fn without_value(message: &str) -> String {
    match message
        .strip_prefix("invalid type: string ")
        .and_then(|rest| rest.rsplit_once(", expected "))
    {
        Some((_, expected)) => format!("found text, expected {expected}"),
        None if message.ends_with("expected a string") => format!("{message}: put it in quotes"),
        None => message.to_owned(),
    }
}
