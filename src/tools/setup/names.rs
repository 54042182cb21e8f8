//! Names that follow from the inputs alone, so that every run finds what an earlier one made.

use uuid::Uuid;

use super::arm::{ResourceId, Role};

/// The name that the chart gives its objects, including pullkey's account.
pub fn installation(release: &str, fullname_override: Option<&str>) -> String {
    let name = match fullname_override {
        Some(name) => name.into(),
        None if release.contains("pullkey") => release.into(),
        None => format!("{release}-pullkey"),
    };
    let name: String = name.chars().take(63).collect();
    name.strip_suffix('-').unwrap_or(&name).into()
}

pub fn subject(namespace: &str, account: &str) -> String {
    format!("system:serviceaccount:{namespace}:{account}")
}

/// The issuer's digest keeps apart clusters that are all called `default` or `kubernetes`.
pub fn identity(cluster: &str, issuer: &str, team: Option<&str>) -> String {
    let words = [
        "pullkey",
        &slug(cluster),
        &digest(&[issuer]),
        team.unwrap_or_default(),
    ];
    words
        .into_iter()
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join("-")
}

pub fn credential(namespace: &str, issuer: &str, subject: &str) -> String {
    format!("{namespace}-{}", digest(&[issuer, subject]))
}

pub fn assignment(registry: &ResourceId, role: Role, object_id: &str) -> String {
    guid(&[&registry.to_string().to_lowercase(), role.id, object_id])
}

/// The Secret that holds a service principal's credentials file.
pub fn credentials_secret(installation: &str, client_id: &str) -> String {
    format!("{installation}-{client_id:.8}")
}

fn slug(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    format!("{:.40}", words.join("-"))
        .trim_end_matches('-')
        .to_ascii_lowercase()
}

fn guid(parts: &[&str]) -> String {
    Uuid::new_v5(&Uuid::NAMESPACE_URL, parts.join("\n").as_bytes()).to_string()
}

fn digest(parts: &[&str]) -> String {
    format!("{:.8}", guid(parts))
}
