//! Names that follow from the inputs alone, so that every run finds what an earlier one made.

use crate::azure::arm::{ResourceId, Role, name_digest, name_guid};

/// Who makes a federated credential. It can have no tag, so its name has to tell.
#[derive(Clone, Copy)]
pub enum Maker {
    Setup,
    /// The script or the Terraform module.
    AnotherTool,
    /// Release 0.1.0 used one name for both.
    Either,
}

pub fn subject(namespace: &str, account: &str) -> String {
    format!("system:serviceaccount:{namespace}:{account}")
}

/// The issuer tells which cluster it is for. `cluster` only makes that readable.
pub fn identity(cluster: Option<&str>, issuer: &str, team: Option<&str>) -> String {
    match &*slug(cluster.unwrap_or_default()) {
        "" => format!("pullkey{}", ending(issuer, team)),
        cluster => format!("pullkey-{cluster}{}", ending(issuer, team)),
    }
}

/// Whether [`identity`] gives that name, for some name of the cluster.
pub fn is_identity(name: &str, issuer: &str, team: Option<&str>) -> bool {
    name.starts_with("pullkey-") && name.ends_with(&ending(issuer, team))
}

pub fn credential(namespace: &str, issuer: &str, subject: &str, maker: Maker) -> String {
    let suffix = match maker {
        Maker::Setup => "-setup",
        Maker::AnotherTool => "-emitted",
        Maker::Either => "",
    };
    format!("{namespace}-{}{suffix}", name_digest(&[issuer, subject]))
}

/// Anybody else gives an assignment a random name.
pub fn assignment(registry: &ResourceId, role: Role, object_id: &str) -> String {
    name_guid(&[&registry.to_string().to_lowercase(), role.id, object_id])
}

/// The Secret that holds a service principal's credentials file.
pub fn credentials_secret(installation: &str, client_id: &str) -> String {
    format!("{installation}-{client_id:.8}")
}

fn ending(issuer: &str, team: Option<&str>) -> String {
    let team = team.map(|team| format!("-{team}")).unwrap_or_default();
    format!("-{}{team}", name_digest(&[issuer]))
}

fn slug(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    format!("{:.40}", words.join("-"))
        .trim_end_matches('-')
        .to_ascii_lowercase()
}
