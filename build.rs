//! Lists the files that the binary carries, for `src/tools/install/embedded.rs`.

use std::{collections::BTreeSet, env, error::Error, fmt::Write, fs, path::Path};

/// What `.dockerignore` allows. That file is not read here, because it does not reach the builder.
const PATTERNS: &[&str] = &[
    "Dockerfile",
    "Cargo.lock",
    "Cargo.toml",
    "build.rs",
    "src/**/*.rs",
    "lab/Cargo.toml",
    "lab/src/lib.rs",
    "charts/pullkey/Chart.yaml",
    "charts/pullkey/values.yaml",
    "charts/pullkey/values.schema.json",
    "charts/pullkey/files/alerts.yaml",
    "charts/pullkey/files/dashboard.json",
    "charts/pullkey/templates/NOTES.txt",
    "charts/pullkey/templates/**/*.tpl",
    "charts/pullkey/templates/**/*.yaml",
];

fn main() -> Result<(), Box<dyn Error>> {
    let mut paths = BTreeSet::new();
    for pattern in PATTERNS {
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
