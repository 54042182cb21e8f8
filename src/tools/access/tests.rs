use serde_json::{Value, json};

use super::{sources::namespaces_in, *};

const IDENTITIES: &str = "identities:
  default: {type: managedIdentity}
  twin: {type: managedIdentity}
  file: {type: servicePrincipal, credentialsRef: {name: azure, key: sp.json}}";
const NAMESPACES: &str = "
kind: List
items:
  - {kind: Namespace, metadata: {name: shop, labels: {pullkey/inject: enabled, team: red}}}
  - {kind: Namespace, metadata: {name: bank, labels: {pullkey/inject: enabled, team: '*'}}}
---
{kind: Namespace, metadata: {name: outside}}
---
{kind: ConfigMap, metadata: {name: Other}}
";

fn policy(entries: &[&str]) -> Policy {
    let entries: Vec<_> = entries
        .iter()
        .map(|keys| format!("{{server: a.azurecr.io, {keys}}}"))
        .collect();
    Policy::of_values(&format!(
        "{IDENTITIES}\nregistries: [{}]",
        entries.join(",")
    ))
    .unwrap()
}

fn ask(policy: &Policy, old: Option<Policy>, image: Option<&str>) -> AccessReport {
    let (namespaces, image) = (
        namespaces_in(NAMESPACES).unwrap(),
        image.and_then(Image::parse),
    );
    AccessQuery {
        policy,
        against: old.map(|old| Before(Some(old))).as_ref(),
        namespaces: &namespaces,
        only: None,
        image: image.as_ref(),
    }
    .answer()
}

#[test]
fn the_report_has_each_opted_in_namespace_with_its_templates_filled_in() {
    let policy = policy(&[
        "namespaces: [shop], addRepositories: [extra]",
        "repositories: ['{labels.team}/*']",
    ]);
    let report = ask(&policy, None, None);
    assert_eq!(
        json!(report.namespaces),
        json!([
            {"namespace": "bank", "registries": []},
            {"namespace": "shop", "registries": [
                {"server": "a.azurecr.io", "identity": "default", "entry": 1, "repositories": ["extra", "red/*"]},
            ]},
        ])
    );
    report.findings[0].assert(Status::Warning, "bank: This namespace does not get");
    assert!(report.is_safe());
    for (image, count) in [
        ("a.azurecr.io/red/a/b:1", 1),
        ("a.azurecr.io/red", 0),
        ("b.azurecr.io/red/a", 0),
    ] {
        assert_eq!(
            ask(&policy, None, Some(image)).namespaces.len(),
            count,
            "{image}"
        );
    }
}

#[test]
fn a_change_is_safe_only_if_nobody_may_do_more_and_no_entry_is_dead() {
    let (own, deny) = (
        "namespaces: [shop], repositories: [red/*]",
        "namespaces: [shop], deny: true",
    );
    let (twin, file) = (
        format!("{own}, identity: twin"),
        format!("{own}, identity: file"),
    );
    for (old, new, change, is_safe) in [
        (&[own, ""][..], &[""][..], json!("widened"), false),
        (&[own, ""], &[deny, ""], json!("lost"), true),
        (&[deny, ""], &[own, ""], json!("gained"), false),
        (&[""], &[own, ""], json!("narrowed"), true),
        (&[own], &[&file], json!("changed"), false),
        (&[own], &[&twin], Value::Null, true),
        (&[own], &[own, deny], Value::Null, false),
    ] {
        let report = ask(&policy(new), Some(policy(old)), None);
        let expected = Vec::from_iter(change.as_str().map(
            |change| json!({"namespace": "shop", "server": "a.azurecr.io", "change": change}),
        ));
        assert_eq!(
            (json!(report.changes), report.is_safe()),
            (json!(expected), is_safe),
            "{new:?}"
        );
    }
}

#[test]
fn argo_cds_credentials_are_reviewed_too() {
    let values = format!(
        "{IDENTITIES}\nregistries: [{{server: a.azurecr.io}}]\nargocd: {{registries: [{{server: a.azurecr.io}}]}}"
    );
    let report = ask(
        &Policy::of_values(&values).unwrap(),
        Some(policy(&[""])),
        None,
    );
    assert_eq!(
        json!(report.changes),
        json!([{"namespace": "argocd:argocd", "server": "a.azurecr.io", "change": "gained"}])
    );
}

#[test]
fn a_file_of_namespaces_that_could_mislead_is_refused() {
    let namespace =
        |metadata: &str| format!("---\n{{kind: Namespace, metadata: {{{metadata}}}}}\n");
    for (text, cause) in [
        ("shop\nbank".into(), "holds no Namespace"),
        (namespace("name: Shop"), "not a namespace's name"),
        (namespace("name: a, labels: {team: 7}"), "labels.team"),
        (
            namespace("name: a") + &namespace("name: a, labels: {team: b}"),
            "twice",
        ),
    ] {
        let error = format!("{:#}", namespaces_in(&text).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}
