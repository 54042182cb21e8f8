use serde_json::{Value, json};

use super::*;
use crate::tools::{cluster::inventory::Inventory, inputs};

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

fn namespaces_in(text: &str) -> Namespaces {
    let mut namespaces = Namespaces::new();
    inputs::namespaces::add(&mut namespaces, text).unwrap();
    namespaces
}

fn ask(policy: &Policy, old: Option<&Policy>, image: Option<&str>) -> AccessReport {
    let (namespaces, image) = (&namespaces_in(NAMESPACES), image.and_then(Image::parse));
    AccessQuery {
        policy,
        against: old.map(|old| Before {
            policy: Some(old),
            namespaces,
        }),
        namespaces,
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
        let report = ask(&policy(new), Some(&policy(old)), None);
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
        Some(&policy(&[""])),
        None,
    );
    assert_eq!(
        json!(report.changes),
        json!([{"namespace": "argocd:argocd", "server": "a.azurecr.io", "change": "gained"}])
    );
}

#[test]
fn what_a_namespace_that_does_not_exist_yet_would_gain_is_a_change() {
    let own = "repositories: ['{labels.team}/*']";
    let selecting = |values| {
        format!(
            "namespaceSelector: {{matchExpressions: [{{key: env, operator: In, values: [{values}]}}]}}"
        )
    };
    for (old, new, expected) in [
        (
            vec![own],
            vec!["namespaces: ['pr-*'], allowPush: true", own],
            vec!["new:pr-* widened"],
        ),
        (
            vec!["namespaces: [later], deny: true", own],
            vec![own],
            vec!["new:later gained"],
        ),
        (
            vec![&selecting("a")],
            vec![&selecting("a, b")],
            vec!["new:env=b gained"],
        ),
        (
            vec![own],
            vec!["namespaces: ['pr-*'], deny: true", own],
            vec![],
        ),
        // The row of a namespace that exists says it already.
        (
            vec![own],
            vec!["repositories: ['{labels.team}/*', base/*]"],
            vec!["bank gained", "shop widened"],
        ),
    ] {
        let report = ask(&policy(&new), Some(&policy(&old)), None);
        let row = |one: &Difference| format!("{} {}", one.namespace, <&str>::from(one.change));
        assert_eq!(
            report.changes.iter().map(row).collect::<Vec<_>>(),
            expected,
            "{new:?}"
        );
        assert_eq!(report.is_safe(), expected.is_empty());
    }
}

#[test]
fn a_label_that_moves_to_another_team_is_a_change() {
    let policy = &policy(&["repositories: ['{labels.team}/*']"]);
    let query = AccessQuery {
        policy,
        against: Some(Before {
            policy: Some(policy),
            namespaces: &namespaces_in(NAMESPACES),
        }),
        namespaces: &namespaces_in(&NAMESPACES.replace("red", "blue")),
        only: None,
        image: None,
    };
    let report = query.answer();
    assert_eq!(
        json!(report.changes),
        json!([{"namespace": "shop", "server": "a.azurecr.io", "change": "widened"}])
    );
    assert!(!report.is_safe());
}

#[test]
fn what_loses_an_image_is_named() {
    let inventory = Inventory::example("
- {kind: Deployment, metadata: {namespace: shop, name: web}, spec: {template: {spec: {containers: [{image: a.azurecr.io/red/web}, {image: a.azurecr.io/pay/client}]}}}}
- {kind: Pod, metadata: {namespace: shop, name: never-had}, spec: {containers: [{image: a.azurecr.io/other}]}}
- {kind: Pod, metadata: {namespace: outside, name: web}, spec: {containers: [{image: a.azurecr.io/pay/client}]}}
- {kind: HelmRepository, metadata: {namespace: shop, name: charts}, spec: {url: 'oci://a.azurecr.io/charts'}}
");
    let old = policy(&["repositories: [red/*, pay/client, charts/web]"]);
    let report = ask(&policy(&["repositories: [red/*, more]"]), Some(&old), None);
    let found = losses::losses(&report.changes, &inventory);
    assert_eq!(
        found.iter().map(|one| &*one.message).collect::<Vec<_>>(),
        [
            "shop/deployment/web loses a.azurecr.io/pay/client. Its next pull fails.",
            "shop/helmrepository/charts loses a.azurecr.io/charts/*. Its next pull fails.",
        ]
    );
}

#[test]
fn docker_hub_is_one_registry_under_all_its_names() {
    let values = "
identities: {hub: {type: static, username: me, passwordRef: {name: hub, key: token}}}
registries:
  - {server: docker.io, namespaces: [bank], deny: true}
  - {server: 'https://index.docker.io/v1/', namespaces: ['*'], identity: hub}
  - {server: registry-1.docker.io, namespaces: ['*'], identity: hub}";
    let report = ask(
        &Policy::of_values(values).unwrap(),
        None,
        Some("registry-1.docker.io/contoso/api"),
    );
    assert_eq!(
        report
            .namespaces
            .iter()
            .map(|one| &*one.namespace)
            .collect::<Vec<_>>(),
        ["shop"]
    );
}

#[test]
fn a_lost_safeguard_and_a_denial_of_a_mistyped_host_are_not_safe() {
    let read = |rest: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        let own = "{server: a.azurecr.io, repositories: ['{labels.team}/*']}";
        std::fs::write(&file, format!("{IDENTITIES}\nregistries:\n- {own}\n{rest}")).unwrap();
        Policy::read(&[file.path().into()]).unwrap()
    };
    assert!(ask(&read(""), Some(&read("lockLabels: {enabled: false}")), None).is_safe());
    for (rest, words) in [
        ("guardCachedImages: false", "guard is turned off"),
        ("lockLabels: {except: [team]}", "team is no longer locked"),
        ("lockLabels: {enabled: false}", "team is no longer locked"),
        (
            "- {server: a, namespaces: [shop], deny: true}",
            "which no entry grants",
        ),
    ] {
        let report = ask(&read(rest), Some(&read("")), None);
        assert!(
            !report.is_safe()
                && report
                    .findings
                    .iter()
                    .any(|one| one.message.contains(words)),
            "{rest}"
        );
    }
}
