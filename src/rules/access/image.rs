//! The parts of an image reference, split as the kubelet splits them.

use crate::config::syntax;

pub const DOCKER_HUB: &str = "docker.io";

#[derive(Debug, PartialEq, Eq)]
pub struct Image<'a> {
    /// As written, with any capitals and port: the kubelet matches credentials on exactly this.
    pub host: &'a str,
    pub repository: &'a str,
    /// The digest if there is one, or else the tag.
    pub reference: &'a str,
}

impl<'a> Image<'a> {
    /// `None` for an image on Docker Hub, or one that no runtime would accept.
    pub fn parse(text: &'a str) -> Option<Self> {
        let host = registry(text)?;
        let path = &text[host.len() + 1..];
        let (name, digest) = split(path, '@');
        let (repository, tag) = split(name, ':');
        let reference = digest.or(tag).unwrap_or("latest");
        let is_reference = (1..=200).contains(&reference.len())
            && !reference.starts_with('.')
            && reference
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "_.-:".contains(c));
        (is_reference && syntax::is_loose_repository(repository)).then_some(Self {
            host,
            repository,
            reference,
        })
    }
}

/// The registry that an image names, if it names one.
pub fn registry(image: &str) -> Option<&str> {
    let (first, _) = image.split_once('/')?;
    let is_host = first == "localhost"
        || first.contains(|c: char| c == '.' || c == ':' || c.is_ascii_uppercase());
    let is_plain = first.len() <= 260
        && first
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || ".-:".contains(c));
    (is_host && is_plain).then_some(first)
}

/// The registry that an image is pulled from.
pub fn host(image: &str) -> &str {
    registry(image).unwrap_or(DOCKER_HUB)
}

/// Whether a runtime would take `text` for an image's id. containerd also resolves a shortened one.
pub fn is_id(text: &str) -> bool {
    let digits = text.strip_prefix("sha256:").filter(|rest| !rest.is_empty());
    let digits = digits.or((text.len() == 64).then_some(text));
    digits.is_some_and(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

pub fn without_port(host: &str) -> &str {
    split(host, ':').0
}

fn split(text: &str, separator: char) -> (&str, Option<&str>) {
    text.split_once(separator)
        .map_or((text, None), |(head, tail)| (head, Some(tail)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_split_as_the_kubelet_splits_them() {
        for (text, parts) in [
            (
                "a.azurecr.io/shop/api:1.2",
                Some(("a.azurecr.io", "shop/api", "1.2")),
            ),
            (
                "A.azurecr.io:443/api",
                Some(("A.azurecr.io:443", "api", "latest")),
            ),
            ("a.io/api:1@sha256:ab", Some(("a.io", "api", "sha256:ab"))),
            ("Registry/api", Some(("Registry", "api", "latest"))),
            ("library/nginx", None),
            ("nginx:1.2", None),
            ("a.io/API", None),
            ("a.io/../x", None),
            ("a.io/api:..", None),
            ("a.io/api:1?x=y", None),
            ("a\n.io/api", None),
        ] {
            let image = Image::parse(text).map(|i| (i.host, i.repository, i.reference));
            assert_eq!(image, parts, "{text}");
        }
    }
}
