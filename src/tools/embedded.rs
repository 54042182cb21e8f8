//! pullkey's own chart and source, so that installing it needs no checkout.

use std::{fs, io, path::Path};

use crate::rules::digest::Digest;

/// The path and the text of each file that `.dockerignore` allows.
static FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/files.rs"));

/// Of an image that setup builds.
pub const REPOSITORY: &str = "pullkey";
const ARCHITECTURES: [&str; 2] = ["amd64", "arm64"];

pub fn write_chart(directory: &Path) -> io::Result<()> {
    write("charts/pullkey/", directory)
}

/// The context of the Dockerfile.
pub fn write_source(directory: &Path) -> io::Result<()> {
    write("", directory)
}

/// The first of `offered` that pullkey runs on.
pub fn architecture(offered: &[String]) -> Option<&'static str> {
    ARCHITECTURES
        .into_iter()
        .find(|known| offered.iter().any(|one| one == known))
}

/// It follows from the source, since two builds from Git can have one version.
pub fn tag(architecture: &str) -> String {
    let digest = Digest::of(FILES.iter().flat_map(|(path, text)| [*path, *text]));
    format!("{}-{digest}-{architecture}", env!("CARGO_PKG_VERSION"))
}

/// Whether some version's [`tag`] could be this one.
pub fn is_own_tag(tag: &str) -> bool {
    matches!(tag.rsplitn(3, '-').collect::<Vec<_>>()[..], [architecture, digest, _]
        if ARCHITECTURES.contains(&architecture) && digest.len() == 16 && digest.parse::<Digest>().is_ok())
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
    use super::*;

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
                        "add {path} to .dockerignore"
                    );
                }
            }
        }
        check("charts/pullkey/templates", "");
        check("charts/pullkey/files", "");
        check("src", ".rs");
    }

    #[test]
    fn a_users_own_tag_is_not_taken_for_ours() {
        assert!(is_own_tag(&tag("arm64")));
        for theirs in ["0.1.0", "0.1.0-amd64", "0.1.0-abc-amd64", "latest"] {
            assert!(!is_own_tag(theirs), "{theirs}");
        }
    }
}
