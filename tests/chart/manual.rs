//! The manual's examples render, and its links lead somewhere.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use lab::{CHART, helm, objects, project};
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd, TextMergeStream};
use serde_json::Value;

const ANY_ID: &str = "11111111-1111-1111-1111-111111111111";

#[derive(Default)]
struct Page {
    anchors: Vec<String>,
    links: Vec<String>,
    examples: Vec<String>,
}

impl Page {
    fn read(path: &Path) -> Result<Self> {
        let (text, mut page) = (fs::read_to_string(path)?, Self::default());
        let mut events = TextMergeStream::new(Parser::new_ext(&text, Options::ENABLE_TABLES));
        while let Some(event) = events.next() {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string());
                }
                Event::Start(Tag::Heading { .. }) => {
                    let heading = words(
                        events
                            .by_ref()
                            .take_while(|event| !matches!(event, Event::End(TagEnd::Heading(_)))),
                    );
                    let kept = heading
                        .to_lowercase()
                        .replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "");
                    page.anchors.push(kept.replace(' ', "-"));
                }
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language)))
                    if &*language == "yaml" =>
                {
                    page.examples.push(words(events.next().into_iter()));
                }
                _ => {}
            }
        }
        Ok(page)
    }
}

fn words<'a>(events: impl Iterator<Item = Event<'a>>) -> String {
    let text = |event| match event {
        Event::Text(text) | Event::Code(text) => Some(text.into_string()),
        _ => None,
    };
    events.filter_map(text).collect()
}

fn pages() -> Result<Vec<(PathBuf, Page)>> {
    let mut pages = Vec::new();
    for directory in [
        "",
        "docs",
        "charts/pullkey",
        "certs",
        "examples",
        "lab",
        "tests/released",
    ] {
        for entry in fs::read_dir(project(directory))? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "md") {
                pages.push((path.clone(), Page::read(&path)?));
            }
        }
    }
    Ok(pages)
}

#[test]
fn every_relative_link_resolves() -> Result<()> {
    let mut count = 0;
    for (path, page) in pages()? {
        for link in page.links.iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                path.clone()
            } else {
                path.with_file_name(file)
            };
            let resolves = target.exists()
                && (anchor.is_empty()
                    || Page::read(&target)?
                        .anchors
                        .iter()
                        .any(|found| found == anchor));
            ensure!(resolves, "{} links to {link}", path.display());
            count += 1;
        }
    }
    assert!(count > 100, "{count}");
    Ok(())
}

/// An example is an object with a `kind`, or else chart values.
#[tokio::test]
async fn every_yaml_example_parses_and_those_of_values_render() -> Result<()> {
    let minimal: Value = serde_saphyr::from_str(&fs::read_to_string(project(
        "charts/pullkey/ci/minimal-values.yaml",
    ))?)?;
    let mut rendered = 0;
    for (path, page) in pages()? {
        for text in page.examples {
            let place = || format!("{}:\n{text}", path.display());
            for mut values in objects(&text.replace('…', ANY_ID)).with_context(place)? {
                if values.get("kind").is_some() {
                    continue;
                }
                for pointer in [&["image"][..], &["registries"], &["identities", "default"]] {
                    let own = pointer
                        .iter()
                        .fold(&mut values, |value, key| &mut value[key]);
                    if own.is_null() {
                        *own = pointer
                            .iter()
                            .fold(&minimal, |value, key| &value[key])
                            .clone();
                    }
                }
                let template = helm(&[
                    "template",
                    "pullkey",
                    CHART,
                    "--kube-version=1.30.0",
                    "--values=-",
                ]);
                template
                    .stdin(values.to_string())
                    .run()
                    .await
                    .with_context(place)?;
                rendered += 1;
            }
        }
    }
    assert!(rendered > 10, "{rendered}");
    Ok(())
}
