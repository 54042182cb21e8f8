//! Lists the files that `.dockerignore` allows, for `src/tools/embedded.rs`.

use std::{collections::BTreeSet, env, error::Error, fmt::Write, fs, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    let mut paths = BTreeSet::new();
    for pattern in fs::read_to_string(".dockerignore")?
        .lines()
        .filter_map(|line| line.strip_prefix('!'))
    {
        // Up to the wildcard, so that a new file is noticed.
        println!(
            "cargo::rerun-if-changed={}",
            pattern.split('*').next().unwrap_or(pattern)
        );
        for path in glob::glob(pattern)? {
            paths.insert(path?.to_string_lossy().replace('\\', "/"));
        }
    }
    let mut list = String::new();
    for path in paths {
        writeln!(
            list,
            r#"({path:?}, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/", {path:?}))),"#
        )?;
    }
    Ok(fs::write(
        Path::new(&env::var("OUT_DIR")?).join("files.rs"),
        format!("&[{list}]"),
    )?)
}
