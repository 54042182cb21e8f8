//! Names that follow from the inputs alone, so that every run finds what an earlier one made.

use uuid::Uuid;

use crate::azure::arm::{ResourceId, Role};

pub const IMAGE_TOKEN_PREFIX: &str = "pullkey-image-";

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

/// Each installation has a token of its own, since a password cannot be read back to be shared.
pub fn image_token(cluster_id: &str, namespace: &str, installation: &str) -> String {
    format!(
        "{IMAGE_TOKEN_PREFIX}{}",
        digest(&[cluster_id, namespace, installation])
    )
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
