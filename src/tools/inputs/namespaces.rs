//! Namespaces from manifests, or from what `kubectl get` printed.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use walkdir::{DirEntry, WalkDir};

use crate::{
    config::{NAME_LABEL, syntax, yaml::Dialect},
    tools::cluster::namespaces::{Labels, Namespaces},
};

/// `kubectl get namespaces -o json` prints about 1 KiB for each.
const MAX_FILE_MIB: u64 = 64;
/// Those that `kubectl apply` reads in a directory.
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

#[derive(Deserialize)]
struct Metadata {
    name: String,
    labels: Option<BTreeMap<String, Option<String>>>,
}

/// From one file, or from the manifests in a directory and below it.
pub fn read(path: &Path) -> Result<Namespaces> {
    let mut namespaces = Namespaces::new();
    for file in files(path)? {
        let (name, text) = super::read(&file, MAX_FILE_MIB)?;
        if file.file_stem().is_some_and(|stem| stem == "kustomization") {
            refuse_edits(&text).context(name)?;
        } else {
            add(&mut namespaces, &text).context(name)?;
        }
    }
    ensure!(
        !namespaces.is_empty(),
        "{} holds no Namespace; give manifests, or the output of `kubectl get namespaces -o yaml`",
        path.display()
    );
    Ok(namespaces)
}

/// What Kustomize would make of the labels cannot be read from the manifests.
fn refuse_edits(kustomization: &str) -> Result<()> {
    let tree = Dialect::Kustomize
        .document(kustomization)
        .context("not valid YAML")?;
    let edits = [
        "labels",
        "commonLabels",
        "patches",
        "patchesStrategicMerge",
        "patchesJson6902",
        "replacements",
        "transformers",
        "components",
    ];
    match edits.iter().find(|key| !tree[key].is_null()) {
        Some(key) => bail!(
            "its `{key}` may change a namespace's labels; give the output of `kustomize build`, as a file or as -"
        ),
        None => Ok(()),
    }
}

fn files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let is_shown = |entry: &DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let walk = WalkDir::new(path).follow_links(true).sort_by_file_name();
    let mut files = Vec::new();
    for entry in walk.into_iter().filter_entry(is_shown) {
        let file = entry?.into_path();
        let extension = file.extension().unwrap_or_default();
        if file.is_file()
            && EXTENSIONS
                .iter()
                .any(|known| extension.eq_ignore_ascii_case(known))
        {
            files.push(file);
        }
    }
    Ok(files)
}

/// Objects of other kinds are passed over.
pub fn add(namespaces: &mut Namespaces, text: &str) -> Result<()> {
    let documents = Dialect::Manifests
        .documents(text)
        .context("not valid YAML")?;
    for object in super::objects(documents) {
        if !super::is_a(&object, "", "Namespace") {
            // kubectl would refuse it, and passing over a namespace would hide what it gets.
            let kind = object["kind"].as_str().unwrap_or_default();
            let is_misspelt = kind.eq_ignore_ascii_case("namespace")
                || !kind.chars().all(|c| c.is_ascii_alphanumeric());
            ensure!(
                !(is_misspelt && object["apiVersion"] == "v1"),
                "{kind:?} is not a kind, such as Namespace"
            );
            continue;
        }
        let metadata = &object["metadata"];
        let Metadata { name, labels } =
            serde_path_to_error::deserialize(metadata).with_context(|| {
                format!(
                    "the metadata of Namespace {} is not valid; its name and labels must be text, which may need quotes",
                    metadata["name"]
                )
            })?;
        ensure!(
            syntax::is_dns_label(&name),
            "{name:?} is not a namespace's name"
        );
        // The API server takes `null` for an empty value, and sets the name's label on every namespace.
        let labels = labels
            .into_iter()
            .flatten()
            .map(|(key, value)| (key, value.unwrap_or_default()));
        let labels: Labels = labels.chain([(NAME_LABEL.into(), name.clone())]).collect();
        let first = namespaces
            .entry(name.clone())
            .or_insert_with(|| labels.clone());
        ensure!(
            *first == labels,
            "namespace {name} is there twice, with different labels; keep one, or give what \
             `kustomize build` makes of them"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read_files(files: &[(&str, &str)]) -> Result<Namespaces> {
        let directory = tempfile::tempdir()?;
        for (name, text) in files {
            let path = directory.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap())?;
            std::fs::write(path, text)?;
        }
        read(directory.path())
    }

    #[test]
    fn a_directory_gives_the_namespaces_that_kubectl_would_apply() {
        let rendered = "
apiVersion: v1
kind: Namespace
metadata: {name: shop, labels: {commit: 8e71234, empty: null}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: Twice, labels: {a: b, a: c}}}
---
{apiVersion: servicebus.azure.com/v1api20211101, kind: Namespace, metadata: {name: Bus}}
---
";
        let found = read_files(&[
            ("shop.yaml", rendered),
            (
                "teams/bank.YML",
                "{kind: List, items: [{kind: Namespace, metadata: {name: bank}}]}",
            ),
            (
                "raw.json",
                r#"{"kind": "NamespaceList", "items": [{"metadata": {"name": "raw"}}]}"#,
            ),
            ("kustomization.yaml", "resources: [shop.yaml]"),
            ("README.md", "a: b: c"),
            (".github/ci.yaml", "a: b: c"),
        ]);
        assert_eq!(
            json!(found.unwrap()),
            json!({
                "bank": {NAME_LABEL: "bank"},
                "raw": {NAME_LABEL: "raw"},
                "shop": {NAME_LABEL: "shop", "commit": "8e71234", "empty": ""},
            })
        );
    }

    #[test]
    fn a_file_of_namespaces_that_could_mislead_is_refused() {
        let namespace =
            |metadata: &str| format!("---\n{{kind: Namespace, metadata: {{{metadata}}}}}\n");
        for (text, cause) in [
            ("shop\nbank".into(), "holds no Namespace"),
            ("{apiVersion: v1, kind: NAMESPACE}".into(), "not a kind"),
            (namespace("name: Shop"), "not a namespace's name"),
            (namespace("name: a, labels: {team: 7}"), "labels.team"),
            (namespace("name: a, labels: {team: yes}"), "labels.team"),
            (
                namespace("name: a") + &namespace("name: a, labels: {team: b}"),
                "twice",
            ),
        ] {
            let error = format!("{:#}", read_files(&[("all.yaml", &text)]).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
        let edited = read_files(&[("kustomization.yaml", "commonLabels: {team: bank}")]);
        assert!(format!("{:#}", edited.unwrap_err()).contains("kustomize build"));
    }
}
