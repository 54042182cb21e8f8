//! pullkey's own chart and source, so that installing it needs no checkout.

use std::{fs, io, path::Path};

use crate::rules::digest::Digest;

/// The path and the text of each file that `build.rs` lists.
static FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/files.rs"));

/// The release workflow sets this to the repository that it publishes the image to.
pub const PUBLISHED_IMAGE: Option<&str> = option_env!("PULLKEY_PUBLISHED_IMAGE");
/// Those that pullkey runs on, the preferred one first.
pub const ARCHITECTURES: [&str; 2] = ["amd64", "arm64"];

pub fn write_chart(directory: &Path) -> io::Result<()> {
    write("charts/pullkey/", directory)
}

/// The context of the Dockerfile.
///
/// Its `.dockerignore` names each file in full. Every builder understands that, and nothing that
/// a user leaves in the directory is uploaded.
pub fn write_source(directory: &Path) -> io::Result<()> {
    write("", directory)?;
    let mut rules = String::from("*\n");
    for (path, _) in FILES {
        rules.extend(["!", path, "\n"]);
    }
    fs::write(directory.join(".dockerignore"), rules)
}

/// It follows from the source, since two builds from Git can have one version.
pub fn tag(architecture: &str) -> String {
    let digest = Digest::of(FILES.iter().flat_map(|(path, text)| [*path, *text]));
    format!("{}-{digest}-{architecture}", env!("CARGO_PKG_VERSION"))
}

/// The architecture in a tag that some version's [`tag`] could have given.
pub fn architecture_of(tag: &str) -> Option<&str> {
    let [architecture, digest, _] = tag.rsplitn(3, '-').collect::<Vec<_>>()[..] else {
        return None;
    };
    let is_digest = digest.len() == 16 && digest.parse::<Digest>().is_ok();
    (is_digest && ARCHITECTURES.contains(&architecture)).then_some(architecture)
}

fn write(prefix: &str, directory: &Path) -> io::Result<()> {
    for (path, text) in FILES
        .iter()
        .filter_map(|(path, text)| Some((path.strip_prefix(prefix)?, text)))
    {
        let path = directory.join(path);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(path, text)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// The files under `root` that its `.dockerignore` lets through.
    fn allowed_in(root: &Path) -> BTreeSet<String> {
        let text = fs::read_to_string(root.join(".dockerignore")).unwrap();
        let mut rules = text.lines().filter(|line| !line.starts_with('#'));
        assert_eq!(rules.next(), Some("*"));
        let escaped_root = glob::Pattern::escape(root.to_str().unwrap());
        let matches = |rule: &str| {
            glob::glob(&format!(
                "{escaped_root}/{}",
                rule.strip_prefix('!').unwrap()
            ))
            .unwrap()
        };
        let relative = |path: &Path| {
            let path = path.strip_prefix(root).unwrap();
            path.to_str().unwrap().replace('\\', "/")
        };
        rules
            .flat_map(matches)
            .map(|path| relative(&path.unwrap()))
            .collect()
    }

    fn embedded_paths() -> BTreeSet<String> {
        FILES.iter().map(|(path, _)| (*path).into()).collect()
    }

    #[test]
    fn a_checkout_gives_the_builder_the_same_files_as_the_binary_does() {
        assert_eq!(
            allowed_in(Path::new(env!("CARGO_MANIFEST_DIR"))),
            embedded_paths()
        );
    }

    #[test]
    fn no_credential_left_in_the_source_reaches_the_builder() {
        let source = tempfile::tempdir().unwrap();
        let root = source.path();
        write_source(root).unwrap();
        for stray in [
            "sp.json",
            "src/cli/sp.json",
            "src/cli/kubeconfig",
            "charts/pullkey/prod.yaml",
        ] {
            fs::write(root.join(stray), "secret").unwrap();
        }
        assert_eq!(allowed_in(root), embedded_paths());

        let of_checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join(".dockerignore");
        fs::copy(of_checkout, root.join(".dockerignore")).unwrap();
        assert_eq!(allowed_in(root), embedded_paths());
    }

    #[test]
    fn every_file_of_the_chart_and_the_source_is_inside() {
        fn check(directory: &str, ending: &str) {
            for entry in
                fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(directory)).unwrap()
            {
                let entry = entry.unwrap();
                let path = format!("{directory}/{}", entry.file_name().display());
                if entry.path().is_dir() {
                    check(&path, ending);
                } else if path.ends_with(ending) {
                    assert!(
                        FILES.iter().any(|(known, _)| *known == path),
                        "add {path} to build.rs and .dockerignore"
                    );
                }
            }
        }
        check("charts/pullkey/templates", "");
        check("charts/pullkey/files", "");
        check("src", ".rs");
    }

    /// Docker's classic builder gives any other first instruction the architecture of its own
    /// machine, and the next `COPY` of an arm64 build then fails (moby#46294).
    #[test]
    fn the_last_stage_begins_with_a_copy() {
        let (_, dockerfile) = FILES
            .iter()
            .find(|(path, _)| *path == "Dockerfile")
            .unwrap();
        let (_, stage) = dockerfile.split_once("FROM scratch\n").unwrap();
        let first = stage.lines().find(|line| !line.starts_with('#')).unwrap();
        assert!(first.starts_with("COPY "), "{first}");
    }

    #[test]
    fn a_users_own_tag_is_not_taken_for_ours() {
        assert_eq!(architecture_of(&tag("arm64")), Some("arm64"));
        for theirs in ["0.1.0", "0.1.0-amd64", "0.1.0-abc-amd64", "latest"] {
            assert_eq!(architecture_of(theirs), None, "{theirs}");
        }
    }
}
