//! The docker config in a pull Secret.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::credential::Credential;
use crate::config::{DOCKER_HUB, Host, unaliased};

/// The one spelling of Docker Hub that the kubelet, Flux, Helm and Docker all take.
const DOCKER_HUB_KEY: &str = "https://index.docker.io/v1/";

#[derive(Default, Deserialize)]
pub struct Auths {
    auths: Option<Map<String, Value>>,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

impl Auths {
    pub fn parse(json: &[u8]) -> Option<Self> {
        serde_json::from_slice(json).ok()
    }

    /// Whether it has no other key. The kubelet also reads `Auths`, and Docker has keys of its own.
    pub fn is_whole(&self) -> bool {
        self.unknown.is_empty()
    }

    /// The user name and the password under a host's key, or one of its path keys.
    pub fn login(&self, server: &Host, path: &str) -> Option<(&str, &str)> {
        let entry = self.auths.as_ref()?.get(&key(server, path))?;
        Some((
            entry["username"].as_str().unwrap_or_default(),
            entry["password"].as_str()?,
        ))
    }

    /// Every password and token in it, in each form that it has them.
    pub fn secrets(&self) -> Vec<String> {
        let mut found = Vec::new();
        for entry in self.auths.iter().flat_map(Map::values) {
            // The kubelet takes these keys in any case.
            for (key, value) in entry.as_object().into_iter().flatten() {
                match (&*key.to_ascii_lowercase(), value.as_str()) {
                    ("password" | "identitytoken" | "registrytoken", Some(text)) => {
                        found.push(text.into());
                    }
                    ("auth", Some(text)) => {
                        found.extend(password_in(text).into_iter().chain([text.into()]));
                    }
                    _ => {}
                }
            }
        }
        found.retain(|text: &String| !text.is_empty());
        found
    }

    /// As the kubelet matches them: capitals and ports count.
    pub fn hosts(&self) -> Box<[String]> {
        let host_of = |key: &str| {
            let address = key.split_once("://").map_or(key, |(_, address)| address);
            let authority = address.split('/').next().unwrap_or_default();
            unaliased(authority.rsplit('@').next().unwrap_or_default()).into()
        };
        self.auths
            .iter()
            .flatten()
            .map(|(key, _)| host_of(key))
            .collect()
    }
}

fn password_in(auth: &str) -> Option<String> {
    let login = String::from_utf8(BASE64_STANDARD.decode(auth).ok()?).ok()?;
    Some(login.split_once(':')?.1.into())
}

pub fn write(credentials: &[Credential]) -> String {
    let mut auths = under_one_name(credentials);
    for held in credentials.iter().filter(|held| held.is_static()) {
        let login = entry(&held.username, held.password.expose_secret());
        auths.extend(
            held.server
                .other_spellings()
                .into_iter()
                .map(|other| (other, login.clone())),
        );
    }
    json!({ "auths": auths }).to_string()
}

/// Whether `stored` is what formats 1 to 3 made of `credentials`: it lacks only the other spellings.
pub fn is_older_form_of(stored: &[u8], credentials: &[Credential]) -> bool {
    stored
        == json!({ "auths": under_one_name(credentials) })
            .to_string()
            .as_bytes()
}

fn under_one_name(credentials: &[Credential]) -> BTreeMap<String, Value> {
    let mut auths = BTreeMap::new();
    for held in credentials {
        let (server, password) = (&held.server, held.password.expose_secret());
        let username = &held.username;
        auths.insert(key(server, ""), entry(username, password));
        // Those that know path keys do without `auth`, which would more than double their size.
        for (path, password) in &held.paths {
            auths.insert(
                key(server, path),
                json!({ "password": password.expose_secret(), "username": username }),
            );
        }
    }
    auths
}

/// One with a single login.
pub fn of_login(server: &Host, username: &str, password: &str) -> String {
    json!({ "auths": { key(server, ""): entry(username, password) } }).to_string()
}

/// Readers differ in which of the three fields they take.
fn entry(username: &str, password: &str) -> Value {
    let auth = BASE64_STANDARD.encode(format!("{username}:{password}"));
    json!({ "auth": auth, "password": password, "username": username })
}

fn key(server: &Host, path: &str) -> String {
    match path {
        "" if &**server == DOCKER_HUB => DOCKER_HUB_KEY.into(),
        "" => server.to_string(),
        // The kubelet takes one such part for the API's version, and drops it.
        _ if path.starts_with("v1/") || path.starts_with("v2/") => format!("{server}/v2/{path}"),
        _ => format!("{server}/{path}"),
    }
}
