//! Helm and pullkey are given the same files. They agree on what those mean, or pullkey refuses.

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use lab::{CHART, Command, Scratch, object, objects, project};
use serde_json::Value;

/// Goes on top of the minimal values. `Some` has words of pullkey's refusal.
const FILES: [(&[&str], Option<&str>); 20] = [
    (
        &["registries:
  - &shop {server: a.azurecr.io, namespaces: [shop], repositories: [shop/*]}
  - namespaces: [bank]
    repositories: [bank/*]
    <<: *shop
  - {server: a.azurecr.io}"],
        None,
    ),
    (
        &["registries:\n- &a {server: a.azurecr.io, namespaces: [a]}\n- <<: *a\n  namespaces: [b]"],
        None,
    ),
    (
        &[
            "registries:\n- &a {server: a.azurecr.io, namespaces: [a]}\n- &b {server: b.azurecr.io, namespaces: [b]}\n- {namespaces: [c], <<: [*b, *a]}",
        ],
        None,
    ),
    (&["registries: [{server: a.azurecr.io}]\n---\n"], None),
    (
        &["# Ours\n---\nregistries: [{server: a.azurecr.io}]\n...\n"],
        None,
    ),
    (&["\u{feff}registries:\r\n- server: a.azurecr.io\r\n"], None),
    (
        &["{\n\t\"registries\": [{\"server\": \"a.azurecr.io\"}]\n}"],
        None,
    ),
    (
        &[
            "registries: [{server: a.azurecr.io, namespaces: [8e71234, 2026-01-01, '007', !!str 12]}]",
        ],
        None,
    ),
    (
        &[
            "registries: [{server: a.azurecr.io, namespaces: [a], deny: yes}, {server: a.azurecr.io, allowPush: Off}]",
        ],
        None,
    ),
    (
        &[
            "registries: [{server: a.azurecr.io, namespaceSelector: {matchLabels: {on: a, n: b, 010: c, 'no': 8e71234}}}]",
        ],
        None,
    ),
    (
        &["registries:\n- server: >-\n    a.azurecr.io\n  repositories:\n  - |\n    shop/*\n"],
        None,
    ),
    (
        &[
            "registries: [{server: a.azurecr.io}, {server: b.azurecr.io}]",
            "registries: [{server: c.azurecr.io}]",
        ],
        None,
    ),
    (
        &[
            "namespaceSelector: {matchLabels: {a: b}}",
            "",
            "namespaceSelector: {matchLabels: {c: d}}",
        ],
        None,
    ),
    (
        &[
            "namespaceSelector: {matchLabels: {a: b}}",
            "namespaceSelector: null",
        ],
        None,
    ),
    (
        &["registries: [{server: a.azurecr.io}]\n---\nregistries: [{server: b.azurecr.io}]"],
        Some("line 3"),
    ),
    (
        &["registries: [{server: a.azurecr.io}]\nregistries: [{server: b.azurecr.io}]"],
        Some("line 2"),
    ),
    (
        &["registries: [{server: a.azurecr.io, namespaces: [no]}]"],
        Some("quotes"),
    ),
    (
        &["registries: [{server: a.azurecr.io, namespaces: [0123]}]"],
        Some("quotes"),
    ),
    (
        &["registries:\n- server: a.azurecr.io\n  repositories:\n  - {namespace}/*"],
        Some("line 4"),
    ),
    (
        &["registries:\n- server: a.azurecr.io\n  namespaces: [*]"],
        Some("line 3"),
    ),
];
/// Each name and label above, so that any other reading of an entry shows in somebody's access.
const NAMESPACES: &str = "shop bank a b c 8e71234 2026-01-01 007 12";
const LABELS: [&str; 5] = [
    "pullkey/inject: enabled",
    "pullkey/inject: enabled, 'true': a, 'false': b, '8': c, 'no': '8e71234'",
    "a: b",
    "c: d",
    "a: b, c: d",
];

fn namespaces() -> String {
    let named = NAMESPACES
        .split(' ')
        .map(|name| (name.to_owned(), LABELS[0]));
    let labelled = LABELS
        .iter()
        .enumerate()
        .map(|(index, labels)| (format!("n{index}"), *labels));
    let manifest = |(name, labels)| {
        format!("---\n{{kind: Namespace, metadata: {{name: '{name}', labels: {{{labels}}}}}}}\n")
    };
    named.chain(labelled).map(manifest).collect()
}

/// The configuration that `helm` renders. It has no anchor or merge, and quotes what needs it.
async fn rendered(helm: &str, flags: &[&str]) -> Result<String> {
    let template = Command::new(helm, &["template", CHART, "--kube-version=1.30.0"]);
    let objects = objects(&template.args(flags).run().await?)?;
    let text = object(&objects, "ConfigMap")?["data"]["config.yaml"].as_str();
    Ok(text.context("no configuration")?.into())
}

#[tokio::test]
async fn helm_and_pullkey_read_values_alike_or_pullkey_refuses() -> Result<()> {
    let check = async |(texts, refusal): (&[&str], Option<&str>)| {
        let files = Scratch::new()?;
        let namespaces = format!("--namespaces={}", files.write("namespaces", namespaces())?);
        let access = |flags: &[&str]| {
            Command::new(
                env!("CARGO_BIN_EXE_pullkey"),
                &["access", "--output=json", &namespaces],
            )
            .args(flags)
        };
        let mut flags = vec![format!(
            "--values={}",
            project("charts/pullkey/ci/minimal-values.yaml").display()
        )];
        for (index, text) in texts.iter().enumerate() {
            flags.push(format!(
                "--values={}",
                files.write(&index.to_string(), text)?
            ));
        }
        let flags: Vec<_> = flags.iter().map(String::as_str).collect();
        if let Some(words) = refusal {
            let said = access(&flags).failure().await?;
            assert!(said.contains(words), "{texts:?}: {said}");
            return Ok(());
        }
        let ours: Value = access(&flags).json().await?;
        assert!(ours.to_string().contains("azurecr.io"), "{texts:?}: {ours}");
        for helm in ["helm", "helm3"] {
            let values = rendered(helm, &flags).await.context(texts.concat())?;
            let theirs = access(&["--values=-"]).stdin(values).json().await?;
            assert_eq!(ours, theirs, "{helm}: {texts:?}");
        }
        anyhow::Ok(())
    };
    stream::iter(FILES)
        .map(check)
        .buffered(2)
        .try_collect()
        .await
}
