//! Makes `docs/values.md`: keys and types from the schema, defaults and meanings from `values.yaml`.

use std::{collections::HashMap, env, fmt::Write, fs};

use anyhow::{Result, ensure};
use lab::project;
use serde_json::Value;

const HEAD: &str = "# Chart values

<!-- `./dev docs` makes this page from the chart's values.schema.json and values.yaml. -->

[Configuration](configuration.md) explains the entries of `registries`, and [identities](identities.md) those of `identities`.

| Value | Type | Default | Meaning |
| --- | --- | --- | --- |
";

/// The comment above each key of the first two levels, by its path. Examples are indented further.
fn comments(values: &str) -> HashMap<String, String> {
    let (mut found, mut parent, mut above) = (HashMap::new(), "", Vec::new());
    for line in values.lines() {
        if let Some(text) = line.trim_start().strip_prefix("# ") {
            above.extend((!text.starts_with(' ')).then_some(text));
            continue;
        }
        let (key, _) = line.split_once(':').unwrap_or_default();
        let path = if let Some(key) = key.strip_prefix("  ") {
            format!("{parent}.{key}")
        } else {
            parent = key;
            key.into()
        };
        found.insert(path, std::mem::take(&mut above).join(" "));
    }
    found
}

fn type_of(property: &Value, schema: &Value) -> String {
    if let Some(target) = property["$ref"]
        .as_str()
        .or(property["allOf"][0]["$ref"].as_str())
    {
        return type_of(schema.pointer(&target[1..]).unwrap(), schema);
    }
    match property.get("enum").unwrap_or(&property["type"]) {
        Value::Array(choices) => choices
            .iter()
            .filter(|choice| !choice.is_null())
            .map(|choice| choice.as_str().map_or(choice.to_string(), String::from))
            .collect::<Vec<_>>()
            .join(", "),
        one => one.as_str().unwrap().into(),
    }
}

fn page() -> Result<String> {
    let read = |file| fs::read_to_string(project("charts/pullkey").join(file));
    let (text, schema_text) = (read("values.yaml")?, read("values.schema.json")?);
    let (defaults, schema): (Value, Value) = (
        serde_saphyr::from_str(&text)?,
        serde_json::from_str(&schema_text)?,
    );
    let (comments, mut page) = (comments(&text), HEAD.to_owned());
    let mut keys: Vec<_> = schema["properties"].as_object().unwrap().iter().collect();
    keys.sort_by_key(|(key, _)| text.find(&format!("\n{key}:")).unwrap_or(usize::MAX));
    for (key, property) in keys {
        let children = property["properties"].as_object();
        let own = (
            key.clone(),
            property,
            defaults.get(key).filter(|_| children.is_none()),
        );
        let nested = children.into_iter().flatten().map(|(child, property)| {
            (format!("{key}.{child}"), property, defaults[key].get(child))
        });
        for (path, property, default) in [own].into_iter().chain(nested) {
            let meaning = property["description"]
                .as_str()
                .or(comments.get(&path).map(String::as_str))
                .unwrap_or_default();
            ensure!(
                path != *key || !meaning.is_empty(),
                "{key} has no comment in values.yaml"
            );
            let default = default
                .map(|value| format!("`{value}`"))
                .unwrap_or_default();
            writeln!(
                page,
                "| `{path}` | {} | {default} | {meaning} |",
                type_of(property, &schema)
            )?;
        }
    }
    Ok(page)
}

#[test]
fn the_page_is_current() -> Result<()> {
    let (file, page) = (project("docs/values.md"), page()?);
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&file, &page)?;
    }
    assert!(
        fs::read_to_string(file)? == page,
        "docs/values.md is stale: run ./dev docs"
    );
    Ok(())
}
