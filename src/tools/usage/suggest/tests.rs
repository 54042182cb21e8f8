use std::fmt::Write;

use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use serde_json::json;

use super::*;
use crate::{
    config::values,
    rules::access::{policy::dead_entries, scope},
    tools::{cluster::inventory::Inventory, finding::object, usage::UsageReport},
};

/// Each namespace is a name, its labels in YAML, and its repositories on `a.azurecr.io`.
fn suggest(base: &str, cluster: &[(&str, &str, &str)]) -> (Suggestion, UsageReport) {
    let (mut namespaces, mut pods) = (Namespaces::new(), Vec::new());
    for (name, labels, repositories) in cluster {
        namespaces.insert((*name).into(), object(&format!("{{{labels}}}")));
        let images = repositories
            .split_whitespace()
            .map(|one| json!({"image": format!("a.azurecr.io/{one}:1")}));
        pods.push(json!({"kind": "Pod", "metadata": {"namespace": name, "name": "app"}, "spec": {"containers": images.collect::<Vec<_>>()}}));
    }
    let query = UsageQuery {
        policy: &values::grants_alone(base).unwrap().into(),
        namespaces: &namespaces,
        inventory: &Inventory::example(&json!(pods).to_string()),
        image: None,
    };
    let suggestion = query.suggest();
    let settings = values::grants_alone(&suggestion.values)
        .unwrap_or_else(|error| panic!("{error}\n{}", suggestion.values));
    assert_eq!(dead_entries(&settings), [""; 0], "{}", suggestion.values);
    let outcome = UsageQuery {
        policy: &settings.into(),
        namespaces: &suggestion.namespaces,
        ..query
    };
    let report = outcome.answer();
    (suggestion, report)
}

fn labels(suggestion: &Suggestion) -> String {
    let mut text = String::new();
    for (name, labels) in &suggestion.team_labels {
        for (key, value) in labels {
            write!(text, "{name}:{key}={value} ").unwrap();
        }
    }
    text.trim_end().into()
}

#[test]
fn a_label_that_is_there_makes_the_template_and_another_teams_image_is_marked() {
    let (suggestion, report) = suggest(
        "",
        &[
            ("shop-dev", "squad: shop, env: dev", "shop/web base/go"),
            ("shop-prod", "env: prod", "shop/web base/go pay/client"),
            ("pay", "squad: pay", "pay/api base/java"),
            ("bank", "squad: bank", "bank/api base/go base/java"),
            ("tools", "squad: tools", "base/go"),
            ("kube-system", "", "platform/agent"),
            ("gone", "pullkey/inject: disabled", "gone/app"),
        ],
    );
    assert_eq!(
        suggestion.values,
        r#"registries:
  - server: "a.azurecr.io"
    namespaces: ["tools"]
    repositories: ["base/*"]
  - server: "a.azurecr.io"
    repositories: ["{labels.squad}/*", "base/*"]
  # REVIEW: pay/client belongs to the team of namespace pay.
  - server: "a.azurecr.io"
    namespaces: ["shop-prod"]
    addRepositories: ["pay/client"]"#
    );
    assert_eq!(
        (labels(&suggestion), suggestion.opt_in_labels.len()),
        ("shop-prod:squad=shop".into(), 5)
    );
    let left = report.workloads.iter().filter(|row| row.lacks_credential);
    assert_eq!(
        left.map(|row| &*row.id.namespace).collect::<Vec<_>>(),
        ["gone", "kube-system"]
    );
}

#[test]
fn the_template_follows_the_registrys_layout() {
    for (cluster, pattern, new_labels) in [
        (
            [("shop", "", "shop/a"), ("bank", "", "bank/a")],
            "{namespace}/*",
            "",
        ),
        (
            [
                ("shop", "team: shop", "shop/a"),
                ("bank", "team: bank", "bank/a"),
            ],
            "{labels.team}/*",
            "",
        ),
        (
            [("shop", "", "apps/shop"), ("bank", "", "apps/bank")],
            "apps/{namespace}",
            "",
        ),
        (
            [
                ("shop", "env: prod", "prod/shop/a"),
                ("bank", "env: prod", "prod/bank/a"),
            ],
            "prod/{namespace}/*",
            "",
        ),
        (
            [("shop-eu", "", "shop/a"), ("no", "", "bank/a")],
            "{labels.team}/*",
            "no:team=bank shop-eu:team=shop",
        ),
        (
            [("a", "team: x", "shop/c"), ("b", "", "bank/c")],
            "{labels.pullkey/team}/*",
            "a:pullkey/team=shop b:pullkey/team=bank",
        ),
    ] {
        let (suggestion, _) = suggest("", &cluster);
        let expected =
            format!("registries:\n  - server: \"a.azurecr.io\"\n    repositories: [\"{pattern}\"]");
        assert_eq!(
            (&suggestion.values, &*labels(&suggestion)),
            (&expected, new_labels)
        );
    }
}

#[test]
fn a_prefix_that_holds_each_teams_own_images_is_not_shared() {
    let cluster = ["a", "b", "c", "d"].map(|name| (name, format!("apps/{name}x apps/proxy")));
    let cluster = cluster
        .each_ref()
        .map(|(name, repositories)| (*name, "", &**repositories));
    let (suggestion, report) = suggest("", &cluster);
    assert!(
        !suggestion.values.contains('*') && report.is_covered(),
        "{}",
        suggestion.values
    );
}

#[test]
fn what_use_cannot_show_is_kept() {
    let base = "
namespaceSelector: {matchLabels: {tier: apps}}
registries:
  - {server: a.azurecr.io, namespaces: ['sandbox-*'], deny: true}
  - {server: a.azurecr.io, namespaces: [ci], allowPush: true, identity: main}
  - {server: a.azurecr.io, namespaces: [bank], identity: bank, repositories: [bank/*]}
  - {server: a.azurecr.io, identity: main}
  - {server: unused.azurecr.io, identity: main}
  - {server: docker.io, namespaces: ['*'], identity: hub}";
    let cluster = [
        ("sandbox-1", "", "shop/a"),
        ("shop", "", "shop/a"),
        ("bank", "", "bank/a base/go"),
    ];
    let (suggestion, _) = suggest(base, &cluster);
    assert_eq!(
        values::tree(&suggestion.values).unwrap(),
        object::<Value>(
            "
namespaceSelector: {matchExpressions: [{key: tier, operator: In, values: [apps]}]}
registries:
  - {server: a.azurecr.io, namespaces: ['sandbox-*'], deny: true}
  - {server: a.azurecr.io, namespaces: [ci], allowPush: true, identity: main}
  - {server: a.azurecr.io, namespaces: [bank], identity: bank, repositories: [bank/*]}
  - {server: a.azurecr.io, identity: main, repositories: ['{namespace}/*']}
  - {server: a.azurecr.io, namespaces: [bank], addRepositories: [base/go]}
  - {server: docker.io, namespaces: ['*'], identity: hub}"
        )
    );
}

fn cluster() -> impl Strategy<Value = BTreeMap<&'static str, (&'static str, Vec<String>)>> {
    let names = select(
        &[
            "shop",
            "shop-prod",
            "bank",
            "pay",
            "pay-dev",
            "base",
            "no",
            "007",
            "a",
            "b",
        ][..],
    );
    let labels = select(
        &[
            "",
            "team: shop",
            "team: bank",
            "team: Pay",
            "env: apps",
            "pullkey/inject: enabled",
            "pullkey/inject: enabled, team: pay",
        ][..],
    );
    let part = select(&["shop", "bank", "pay", "base", "apps", "no", "007", "a"][..]);
    let repository = prop::collection::vec(part, 1..4).prop_map(|parts| parts.join("/"));
    prop::collection::btree_map(
        names,
        (labels, prop::collection::vec(repository, 0..5)),
        0..10,
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_suggestion_covers_its_workloads_and_gives_nothing_unused_but_what_is_shared(
        cluster in cluster(),
        base in select(&["", "registries: [{server: a.azurecr.io, namespaceSelector: {matchLabels: {team: shop}}, identity: other, repositories: [shop/*]}, {server: a.azurecr.io}]"][..]),
    ) {
        let joined: Vec<_> = cluster.iter().map(|(name, (labels, used))| (*name, *labels, used.join(" "))).collect();
        let borrowed: Vec<_> = joined.iter().map(|(name, labels, used)| (*name, *labels, &**used)).collect();
        let (suggestion, report) = suggest(base, &borrowed);
        let values = &suggestion.values;
        prop_assert!(report.workloads.iter().all(|row| row.access == ImageAccess::Granted), "{values}");
        for one in report.unused.iter().filter(|_| base.is_empty()) {
            let users = cluster.values().filter(|(_, used)| used.iter().any(|name| scope::includes(&one.pattern, name)));
            let is_shared = values.contains(&json!(one.pattern).to_string()) && users.count() > 1;
            prop_assert!(is_shared, "{} {}\n{values}", one.namespace, one.pattern);
        }
    }
}
