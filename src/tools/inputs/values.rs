//! The values that `--values` names: several files, standard input, or a GitOps controller's object.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::{is_a, is_standard_input};
use crate::config::{text, values, yaml::Dialect};

pub struct GivenValues {
    /// The files, for messages.
    pub name: String,
    /// One plain file as it is, so that Helm reads what the user wrote. Otherwise, all of them merged.
    pub text: String,
    /// The kind of the object that some were inside of.
    pub wrapper: Option<&'static str>,
    /// Says that the object takes further values from elsewhere.
    pub doubt: Option<String>,
}

/// The values in a Flux or Argo CD object.
struct Embedded {
    kind: &'static str,
    /// Whatever names its chart.
    chart: Value,
    values: Value,
    /// The key by which it takes other values, which its own override.
    underlay: Option<&'static str>,
    /// The paths that it sets from elsewhere, which override its own.
    overrides: Vec<String>,
}

impl GivenValues {
    /// Later files override earlier ones, as in Helm.
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let from_input = paths.iter().filter(|path| is_standard_input(path));
        ensure!(
            from_input.count() <= 1,
            "standard input can be read only once"
        );
        let read = |path: &PathBuf| super::read(path, text::MAX_MIB);
        Self::of(&paths.iter().map(read).collect::<Result<Vec<_>, _>>()?)
    }

    /// Each of `files` is a name and its text.
    fn of(files: &[(String, String)]) -> Result<Self> {
        let (mut merged, mut wrapper, mut doubt) = (json!({}), None, None);
        for (name, text) in files {
            let tree = match Embedded::find(text).context(name.clone())? {
                Some(object) => {
                    wrapper = Some(object.kind);
                    doubt = doubt.or(object.underlay.map(|key| format!(
                        "{name} also takes values by `{key}`, which pullkey does not follow. If they are part of the policy, give them in an earlier --values."
                    )));
                    object.values
                }
                None => values::tree(text).with_context(|| format!("{name}: not valid YAML"))?,
            };
            ensure!(
                tree.is_object() || tree.is_null(),
                "{name} is not a map of Helm values"
            );
            if tree.is_object() {
                overlay(&mut merged, tree);
            }
        }
        let names: Vec<_> = files.iter().map(|(name, _)| name.as_str()).collect();
        Ok(Self {
            name: names.join(" with "),
            text: match files {
                [(_, text)] if wrapper.is_none() => text.clone(),
                _ => format!("{merged:#}"),
            },
            wrapper,
            doubt,
        })
    }
}

/// Maps merge, and all else replaces. A `null` stays, since it removes one of the chart's defaults.
fn overlay(base: &mut Value, top: Value) {
    match (base, top) {
        (Value::Object(base), Value::Object(top)) => {
            for (key, value) in top {
                overlay(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, top) => *base = top,
    }
}

impl Embedded {
    /// `None` if `text` has no such object, and so is plain values.
    fn find(text: &str) -> Result<Option<Self>> {
        let Some(found) = Self::choose(Dialect::Manifests, text)? else {
            return Ok(None);
        };
        let kind = found.kind;
        let by_kustomize = Self::choose(Dialect::Kustomize, text)?;
        ensure!(
            by_kustomize.is_some_and(|other| other.values == found.values),
            "its {kind} has a `<<` below a key that it also sets, which kubectl and Kustomize read differently; move the `<<` to the top of its map"
        );
        let is_policy = |path: &&String| {
            values::CONFIGURATION.contains(&path.split(['.', '[']).next().unwrap_or_default())
        };
        if let Some(path) = found.overrides.iter().find(is_policy) {
            bail!(
                "its {kind} sets {path:?} apart from its values, so the policy cannot be read from it; move that into them, or give the output of `helm get values`"
            );
        }
        Ok(Some(found))
    }

    /// The only one, or else the only one whose chart is pullkey's.
    fn choose(dialect: Dialect, text: &str) -> Result<Option<Self>> {
        let mut found = Vec::new();
        for object in super::objects(dialect.documents(text).unwrap_or_default()) {
            let spec = &object["spec"];
            if is_a(&object, "helm.toolkit.fluxcd.io", "HelmRelease") {
                found.push(Self::of_helm_release(spec));
            } else if is_a(&object, "argoproj.io", "Application") {
                let several = spec["sources"].as_array().into_iter().flatten();
                for source in several.chain(spec.get("source")) {
                    found.push(Self::of_argocd_source(source)?);
                }
            }
        }
        if found.len() > 1 {
            found.retain(|one| one.chart.to_string().contains("pullkey"));
            ensure!(
                found.len() == 1,
                "it installs several charts, and {} of them are named pullkey; give a file with pullkey's alone",
                found.len()
            );
        }
        Ok(found.pop())
    }

    fn of_helm_release(spec: &Value) -> Self {
        let chart = &spec["chart"]["spec"];
        Self {
            kind: "HelmRelease",
            chart: json!([chart["chart"], spec["chartRef"]["name"]]),
            values: spec["values"].clone(),
            underlay: key_if_listed(spec, "valuesFrom").or(key_if_listed(chart, "valuesFiles")),
            overrides: texts(&spec["valuesFrom"], "targetPath").collect(),
        }
    }

    fn of_argocd_source(source: &Value) -> Result<Self> {
        let helm = &source["helm"];
        let values = match (&helm["valuesObject"], helm["values"].as_str()) {
            (Value::Null, Some(text)) => {
                values::tree(text).context("`helm.values` of its Application is not valid YAML")?
            }
            (object, _) => object.clone(),
        };
        let has_own_name = source["chart"].is_string() || source["ref"].is_string();
        let place = (!has_own_name).then(|| [&source["repoURL"], &source["path"]]);
        let parameters = ["parameters", "fileParameters"].into_iter();
        Ok(Self {
            kind: "Application",
            chart: json!([source["chart"], place]),
            values,
            underlay: key_if_listed(helm, "valueFiles"),
            overrides: parameters
                .flat_map(|key| texts(&helm[key], "name"))
                .collect(),
        })
    }
}

/// `key`, if `map` has a list under it that is not empty.
fn key_if_listed(map: &Value, key: &'static str) -> Option<&'static str> {
    map[key].get(0).map(|_| key)
}

/// The text under `key` in each item of `list`.
fn texts<'a>(list: &'a Value, key: &'a str) -> impl Iterator<Item = String> {
    let items = list.as_array().into_iter().flatten();
    items.filter_map(move |item| Some(item[key].as_str()?.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn given(texts: &[&str]) -> Result<GivenValues> {
        let files: Vec<_> = texts
            .iter()
            .map(|text| ("file".into(), (*text).into()))
            .collect();
        GivenValues::of(&files)
    }

    fn helm_release(chart: &str, rest: &str) -> String {
        format!(
            "---\n{{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, spec: {{chart: {{spec: {{chart: {chart}}}}}, {rest}}}}}\n"
        )
    }

    fn application(spec: &str) -> String {
        format!("{{apiVersion: argoproj.io/v1alpha1, kind: Application, spec: {{{spec}}}}}")
    }

    #[test]
    fn files_merge_as_in_helm() {
        let merged = given(&[
            "{a: {b: 1, c: [1, 2], d: 1}, e: 1}",
            "",
            "{a: {c: [3], d: null}, e: {f: 1}}",
        ]);
        assert_eq!(
            values::tree(&merged.unwrap().text).unwrap(),
            json!({"a": {"b": 1, "c": [3], "d": null}, "e": {"f": 1}})
        );
    }

    #[test]
    fn the_values_are_found_inside_a_controllers_object() {
        let ours = helm_release("pullkey", "values: {a: 1}");
        for (text, has_doubt) in [
            (
                format!(
                    "{{kind: Namespace}}\n{}{ours}",
                    helm_release("other", "values: {a: 2}")
                ),
                false,
            ),
            (
                helm_release("any", "values: {a: 1}, valuesFrom: [{name: ids}]"),
                true,
            ),
            (
                application("source: {helm: {values: 'a: 1', parameters: [{name: image.tag}]}}"),
                false,
            ),
            (
                application("source: {helm: {values: 'b: 2', valuesObject: {a: 1}}}"),
                false,
            ),
            (
                application(
                    "sources: [{repoURL: git/pullkey, ref: git}, {chart: pullkey, helm: {valuesObject: {a: 1}, valueFiles: [x]}}]",
                ),
                true,
            ),
        ] {
            let found = given(&[&text]).unwrap();
            assert_eq!(
                values::tree(&found.text).unwrap(),
                json!({"a": 1}),
                "{text}"
            );
            assert_eq!(
                (found.wrapper.is_some(), found.doubt.is_some()),
                (true, has_doubt),
                "{text}"
            );
        }
    }

    #[test]
    fn an_object_whose_policy_is_in_doubt_is_refused() {
        for (text, cause) in [
            (helm_release("pullkey", "").repeat(2), "2 of them"),
            (
                helm_release("pullkey", "values: {a: 1, <<: {a: 2}}"),
                "read differently",
            ),
            (
                helm_release(
                    "pullkey",
                    "valuesFrom: [{targetPath: 'registries[0].server'}]",
                ),
                "registries[0]",
            ),
            (
                application("source: {helm: {parameters: [{name: secretName}]}}"),
                "secretName",
            ),
            ("[a]".into(), "not a map"),
        ] {
            let error = format!("{:#}", given(&[&text]).err().unwrap());
            assert!(error.contains(cause), "{error}");
        }
    }
}
