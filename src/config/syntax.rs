//! The shapes of names in Kubernetes, Entra and registries.

fn is_lower_alphanumeric(c: char) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit()
}

/// Whether `text` starts and ends with an `edge` character and has only those or `inner` between.
fn is_word(text: &str, edge: fn(char) -> bool, inner: &str) -> bool {
    text.starts_with(edge)
        && text.ends_with(edge)
        && text.chars().all(|c| edge(c) || inner.contains(c))
}

pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && is_word(text, is_lower_alphanumeric, "-")
}

pub fn is_dns_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

/// The name of an account or a Secret, whose parts may be longer than a host name's.
pub fn is_object_name(text: &str) -> bool {
    text.len() <= 253
        && text
            .split('.')
            .all(|part| is_word(part, is_lower_alphanumeric, "-"))
}

pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || (text.len() <= 63 && is_word(text, |c| c.is_ascii_alphanumeric(), "-_."))
}

/// The key of a label or an annotation.
pub fn is_metadata_key(text: &str) -> bool {
    let (prefix, name) = text
        .split_once('/')
        .map_or((None, text), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_dns_name) && !name.is_empty() && is_label_value(name)
}

pub const MAX_REPOSITORY: usize = 255;

pub fn is_loose_repository(text: &str) -> bool {
    text.len() <= MAX_REPOSITORY
        && text
            .split('/')
            .all(|part| is_word(part, is_lower_alphanumeric, "-_."))
}

/// By the registries' own grammar, which also limits runs of punctuation. One name that ACR
/// cannot parse would cost the whole token.
pub fn is_oci_repository(text: &str) -> bool {
    let is_separator =
        |run: &str| matches!(run, "/" | "." | "_" | "__") || run.bytes().all(|byte| byte == b'-');
    is_loose_repository(text) && text.split(is_lower_alphanumeric).all(is_separator)
}

pub fn is_guid(text: &str) -> bool {
    text.len() == 36 && uuid::Uuid::try_parse(text).is_ok()
}

/// A client or object id in lower case. The error never repeats the text: it may be a secret.
pub fn guid(text: &str) -> Result<String, &'static str> {
    let id = text.trim().to_ascii_lowercase();
    if is_guid(&id) {
        Ok(id)
    } else {
        Err("is not a GUID such as 11111111-2222-3333-4444-555555555555; copy the id from Azure")
    }
}

/// A tenant's id or domain name in lower case.
pub fn tenant(text: &str) -> Result<String, &'static str> {
    let id = text.trim().to_ascii_lowercase();
    if is_guid(&id) || (id.contains('.') && is_dns_name(&id)) {
        Ok(id)
    } else {
        Err("is neither a GUID nor a domain name; `az account show --query tenantId` prints it")
    }
}
