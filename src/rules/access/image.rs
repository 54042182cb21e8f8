//! The parts of an image reference, split as the kubelet splits them.

use crate::config::{DOCKER_HUB, syntax, unaliased};

const MAX_TAG: usize = 128;

#[derive(Debug, PartialEq, Eq)]
pub struct Image<'a> {
    /// As written, with any capitals and port: the kubelet matches credentials on exactly this.
    /// Only Docker Hub's names all become `docker.io`.
    pub host: &'a str,
    pub repository: &'a str,
    /// The digest if there is one, or else the tag.
    pub reference: &'a str,
}

impl<'a> Image<'a> {
    /// `None` for an image that names no registry, or one that no runtime would accept.
    pub fn parse(text: &'a str) -> Option<Self> {
        let host = registry(text)?;
        let (repository, tag, digest) = parts(path(text));
        path_fault(path(text)).is_none().then_some(Self {
            host,
            repository,
            reference: digest.or(tag).unwrap_or("latest"),
        })
    }
}

/// The repository, the tag and the digest.
fn parts(path: &str) -> (&str, Option<&str>, Option<&str>) {
    let (name, digest) = split(path, '@');
    let (repository, tag) = split(name, ':');
    (repository, tag, digest)
}

/// A sentence on the part of a reference that no runtime would accept, if pullkey can tell which.
pub fn fault(text: &str) -> Option<String> {
    if let Some(hidden) = text.chars().find(|c| !c.is_ascii_graphic()) {
        return Some(format!(
            "It has the character U+{:04X}, which no reference may have.",
            u32::from(hidden)
        ));
    }
    if text.contains("://") {
        return Some("It starts like a URL. Remove all up to and including `://`.".into());
    }
    let port = registry(text).and_then(|host| split(host, ':').1);
    if port.is_some_and(|port| port.parse::<u16>().is_err()) {
        return Some("Its tag may not have a `/`, and a host's port must be a number.".into());
    }
    path_fault(path(text)).map(Into::into)
}

/// Whether `image` is of the repository that `asked` names, and has any tag or digest that it names.
pub fn is_instance(image: &str, asked: &str) -> bool {
    let [(name, tag, digest), (asked_name, asked_tag, asked_digest)] = [image, asked].map(|text| {
        let (repository, tag, digest) = parts(path(text));
        let host = host(text).trim_end_matches(":443").to_ascii_lowercase();
        let short = repository
            .strip_prefix("library/")
            .filter(|_| host == DOCKER_HUB);
        ((host, short.unwrap_or(repository)), tag, digest)
    });
    let tag = tag.or(digest.is_none().then_some("latest"));
    let fits = |asked: Option<&str>, has| asked.is_none() || asked == has;
    name == asked_name
        && fits(asked_digest, digest)
        && (asked_digest.is_some() || fits(asked_tag, tag))
}

/// All but the registry.
fn path(image: &str) -> &str {
    registry(image)
        .and(image.split_once('/'))
        .map_or(image, |(_, path)| path)
}

fn path_fault(path: &str) -> Option<&'static str> {
    let (repository, tag, digest) = parts(path);
    let is_made_of = |text: &str, marks: &str| {
        text.chars()
            .all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
    };
    let is_tag =
        |tag: &str| tag.len() <= MAX_TAG && !tag.starts_with(['.', '-']) && is_made_of(tag, "_.-");
    let is_digest =
        |digest: &str| digest.len() <= 200 && digest.contains(':') && is_made_of(digest, ":");
    Some(if repository.contains(|c: char| c.is_ascii_uppercase()) {
        "Its repository must be in lower case."
    } else if !syntax::is_loose_repository(repository) {
        "Its repository may have only letters, digits, and `.`, `_`, `-` or `/` between them."
    } else if tag == Some("") {
        "Its tag is empty."
    } else if !tag.is_none_or(is_tag) {
        "Its tag may have only letters, digits, `_`, `.` and `-`, up to 128, and may not start with `.` or `-`."
    } else if !digest.is_none_or(is_digest) {
        "Its digest must be `sha256:` and 64 hexadecimal digits."
    } else {
        return None;
    })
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
    (is_host && is_plain).then(|| unaliased(first))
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
    fn an_image_is_asked_for_by_its_repository_its_tag_or_its_digest() {
        for (image, asked, is_meant) in [
            ("a.io/api:1", "a.io/api", true),
            ("A.io:443/api", "a.io/api:latest", true),
            ("a.io/api@sha256:ab", "a.io/api:1@sha256:ab", true),
            ("nginx:1", "index.docker.io/library/nginx", true),
            ("a.io/api:1", "a.io/api:2", false),
            ("a.io/api:1", "a.io/api@sha256:ab", false),
            ("a.io/api/v2", "a.io/api", false),
        ] {
            assert_eq!(is_instance(image, asked), is_meant, "{image} {asked}");
        }
    }

    #[test]
    fn the_invalid_part_is_named() {
        for (text, words) in [
            ("a.io/api:1.0.0+42", "Its tag may"),
            ("api:feature/x", "Its tag may"),
            ("nginx:", "tag is empty"),
            ("a.io/API:1", "lower case"),
            ("a.io//api", "Its repository may"),
            ("a.io/${app}", "Its repository may"),
            ("a.io/api@1f2e", "Its digest"),
            ("https://a.io/api", "like a URL"),
            ("a.io/ap\u{200b}i", "U+200B"),
        ] {
            assert!(fault(text).unwrap().contains(words), "{text}");
        }
        assert_eq!(fault("A.io:5000/api:V1"), None);
    }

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
            ("index.docker.io/a/b", Some(("docker.io", "a/b", "latest"))),
            ("registry-1.docker.io/a:1", Some(("docker.io", "a", "1"))),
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
