use std::{fs, path::Path};

use super::{yaml::to_yaml, *};

const SERVER: &str = "contoso.azurecr.io";

fn edit(team: Option<&str>) -> Edit {
    Edit {
        server: SERVER.parse().unwrap(),
        identity: json!({ "type": if team.is_some() { "namespace" } else { "managedIdentity" } }),
        namespace: team.map(Into::into),
        repositories: Vec::new(),
        cloud: None,
    }
}

/// Also checks that merging again changes nothing.
fn merged(text: &str, edit: &Edit) -> Value {
    let once = Values::new(config::values::tree(text).unwrap())
        .unwrap()
        .with(edit);
    assert_eq!(once.with(edit), once);
    once.0
}

/// The file's text afterwards, and the copy's.
fn saved(path: &Path, edit: &Edit) -> (String, Option<String>) {
    let file = ValuesFile::read(path).unwrap();
    let values = file.values.with(edit);
    let backup = file.write(&values).unwrap();
    assert_eq!(ValuesFile::read(path).unwrap().values, values);
    let read = |path: &Path| fs::read_to_string(path).unwrap();
    (read(path), backup.as_deref().map(read))
}

fn saved_over(text: &str) -> (String, Option<String>) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("values.yaml");
    fs::write(&path, text).unwrap();
    saved(&path, &edit(None))
}

#[test]
fn a_team_goes_above_every_entry_that_could_match_it() {
    let order = |entries: &str| {
        let text = format!(
            "registries: [{}]",
            entries
                .replace('S', &format!("server: {SERVER}"))
                .replace("selector", "namespaceSelector")
        );
        let tree = merged(&text, &edit(Some("shop")));
        let entries = tree["registries"].as_array().unwrap();
        (
            entries
                .iter()
                .position(|entry| entry["identity"] == "teams")
                .unwrap(),
            entries.len(),
        )
    };
    assert_eq!(order("{S, namespaces: [bank]}, {S}"), (1, 3));
    assert_eq!(order("{S, namespaces: ['sh*']}"), (0, 2));
    assert_eq!(
        order("{S, selector: {matchLabels: {a: b}}}, {S, namespaces: [shop]}"),
        (0, 2)
    );
    assert_eq!(order("{server: other.azurecr.io}"), (1, 2));
}

#[test]
fn a_catch_all_is_updated_however_it_is_written_and_no_identity_is_replaced() {
    let text = "
registries:
  - {server: contoso.azurecr.io, namespaces: [shop]}
  - {server: 'https://Contoso.azurecr.io/', namespaces: ['*'], repositories: [a]}
identities: {default: {type: servicePrincipal}, contoso: {type: namespace}}";
    let mut expected = config::values::tree(text).unwrap();
    expected["registries"][1]["identity"] = "contoso-2".into();
    expected["identities"]["contoso-2"] = edit(None).identity;
    assert_eq!(merged(text, &edit(None)), expected);
}

#[test]
fn no_entry_for_every_namespace_is_added_to_a_registry_that_has_one() {
    let limited = Edit {
        repositories: vec!["shop/*".into()],
        ..edit(None)
    };
    for (entries, has_own_entry) in [
        ("{S, namespaces: ['shop-*']}", true),
        (
            "{S, namespaceSelector: {matchLabels: {a: b}}}, {S, namespaces: [x], identity: teams}",
            true,
        ),
        ("{S, namespaces: [shop]}, {S, namespaces: [bank]}", false),
        ("{S, namespaces: [shop], identity: teams}", false),
        ("{S, namespaces: [sandbox], deny: true}", false),
    ] {
        let entries = entries.replace("{S", &format!("{{server: {SERVER}"));
        let text = format!(
            "{{registries: [{entries}], identities: {{default: {{type: managedIdentity}}}}}}"
        );
        let mut expected = config::values::tree(&text).unwrap();
        assert_eq!(merged(&text, &edit(None)), expected);
        if has_own_entry {
            expected["registries"][0]["repositories"] = json!(["shop/*"]);
        }
        assert_eq!(merged(&text, &limited), expected);
    }
}

#[test]
fn an_identity_that_says_more_is_used_as_it_is() {
    let tree = merged(
        "identities: {node: {type: managedIdentity, endpoint: x}}",
        &edit(None),
    );
    assert_eq!(
        tree["identities"],
        json!({ "node": { "type": "managedIdentity", "endpoint": "x" } })
    );
    assert_eq!(
        tree["registries"],
        json!([{ "server": SERVER, "identity": "node" }])
    );
}

#[test]
fn a_new_image_drops_the_old_digest() {
    let settings = "localhost:5000/pullkey:1.10"
        .parse::<ImageName>()
        .unwrap()
        .into();
    let old = Values::parse("image: {digest: 'sha256:0', pullPolicy: Never}").unwrap();
    let assignments = [
        "image.repository=localhost:5000/pullkey",
        "image.tag=1.10",
        "image.digest=",
    ];
    assert_eq!(old.image_assignments(&settings), assignments);
    assert_eq!(
        Values::default().image_assignments(&settings),
        assignments[..2]
    );
    let image = &old.with_image(&settings).0["image"];
    assert_eq!(
        *image,
        json!({ "repository": "localhost:5000/pullkey", "tag": "1.10", "pullPolicy": "Never" })
    );
    assert!("a b".parse::<ImageName>().is_err());
}

#[test]
fn text_that_looks_like_something_else_is_quoted() {
    for word in [
        "no", "on", "y", "1.10", "1e3", "012", "0x1f", "1_000", "null",
    ] {
        let text = to_yaml(&json!({ "a": word })).unwrap();
        assert!(text.contains(['"', '\'']), "{text}");
    }
}

#[test]
fn order_comments_and_quoting_are_kept() {
    let before = "---\n# Ours.\nreplicaCount:   3 # why\nregistries:\n# First.\n- {namespaces: ['a'], server: \"a.azurecr.io\"} # theirs\n";
    let after = "\n# Next.\nidentities:\n  old: {type: 'namespace'} # teams\n";
    let (entry, identity) = (
        "- server: contoso.azurecr.io\n",
        "  default:\n    type: managedIdentity\n",
    );
    assert_eq!(
        saved_over(&[before, after].concat()),
        ([before, entry, after, identity].concat(), None)
    );
    for old in [
        "# Nothing yet.\n",
        "{\"replicaCount\": 3",
        "registries: # None yet.\n",
    ] {
        let (text, backup) = saved_over(&format!(
            "{old}{}",
            if old.starts_with('{') { "}" } else { "" }
        ));
        assert!(text.starts_with(old) && backup.is_none(), "{text}");
    }
    assert!(
        saved_over("a: 1\r\n")
            .0
            .starts_with("a: 1\r\nregistries:\r\n")
    );
}

#[test]
fn a_comment_stays_with_its_entry_when_a_team_goes_above_it() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("values.yaml");
    let identities = "identities:\n  teams: {type: namespace}\nregistries:\n";
    let for_all = format!("  # Everybody else.\n  # Ask first.\n  - server: {SERVER}\n");
    let team =
        format!("  - server: {SERVER}\n    identity: teams\n    namespaces:\n      - shop\n");
    for above in [
        "",
        "  # Another registry.\n  - server: b.azurecr.io # Old.\n",
    ] {
        fs::write(&path, [identities, above, &for_all].concat()).unwrap();
        let expected = [identities, above, &team, &for_all].concat();
        assert_eq!(saved(&path, &edit(Some("shop"))), (expected, None));
    }
}

#[test]
fn undoing_takes_out_every_entry_that_needs_the_identitys_role() {
    let identities =
        "identities: {default: {type: managedIdentity}, other: {type: servicePrincipal}}";
    let others = format!("{{server: {SERVER}, namespaces: [bank], identity: other}}");
    let own = format!(
        "{{server: {SERVER}, namespaces: ['shop-*']}}, {{server: contoso.eastus.geo.azurecr.io}}"
    );
    let argocd = format!("argocd: {{namespace: cd, registries: [{{server: {SERVER}}}]}}");
    let before = Values::parse(&format!(
        "{{registries: [{others}, {own}], {argocd}, {identities}}}"
    ));
    let after = format!(
        "{{registries: [{others}], argocd: {{namespace: cd}}, identities: {{other: {{type: servicePrincipal}}}}}}"
    );
    assert_eq!(
        before.unwrap().without(&edit(None)),
        Values::parse(&after).unwrap()
    );
}

#[test]
fn an_addition_goes_with_the_last_entry_that_it_adds_to() {
    let values = |entries: &str| Values::parse(&format!("registries: [{entries}]")).unwrap();
    let addition =
        |server| format!("{{server: {server}, namespaces: [shop], addRepositories: [pay/client]}}");
    let (here, elsewhere) = (addition(SERVER), addition("b.azurecr.io"));
    let others = format!("{{server: {SERVER}, namespaces: [shop], identity: other}}, {here}");
    for (before, after) in [
        (&format!("{here}, {elsewhere}"), &elsewhere),
        (&others, &others),
    ] {
        let before = Values::parse(&format!(
            "{{registries: [{before}, {{server: {SERVER}}}], identities: {{default: {{type: managedIdentity}}}}}}"
        ));
        assert_eq!(before.unwrap().without(&edit(None)), values(after));
    }
}

const ANCHORED: &str = "registries: &all [{server: a.azurecr.io}]\nargocd: {registries: *all}\n";

#[test]
fn the_old_file_is_kept_when_an_anchor_cannot_be() {
    assert_eq!(saved_over(ANCHORED).1.as_deref(), Some(ANCHORED));
}

#[test]
fn an_edit_can_be_undone_and_spares_what_others_need() {
    let (own, values) = (edit(None), |text: &str| Values::parse(text).unwrap());
    let image = ImageSettings {
        name: "contoso.azurecr.io/pullkey:1".parse().unwrap(),
        bootstrap: Some(Bootstrap {
            secret: "own".into(),
            architecture: "arm64".into(),
        }),
    };
    for text in [
        "",
        "{image: {pullPolicy: Never}, imagePullSecrets: [{name: x}], nodeSelector: {a: b}, cloud: {}}",
    ] {
        let changed = values(text).with(&own).with_image(&image);
        assert_eq!(
            changed.without(&own).without_image(Some("own")),
            values(text)
        );
    }
    let shared = values("argocd: {registries: [{server: b.azurecr.io}]}")
        .with(&own)
        .without(&own);
    assert!(shared.uses(&own.identity) && shared.0["registries"].is_null());
    let theirs = values(
        "{registries: [{server: contoso.azurecr.io}], identities: {default: {type: servicePrincipal}}}",
    );
    assert_eq!(theirs.without(&own), theirs);
}

#[test]
#[cfg(unix)]
fn a_link_its_mode_and_an_earlier_copy_survive() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let directory = tempfile::tempdir().unwrap();
    let [real, link, earlier] =
        ["real", "values.yaml", "values.yaml.bak"].map(|name| directory.path().join(name));
    fs::write(&real, ANCHORED).unwrap();
    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
    fs::write(&earlier, "earlier").unwrap();
    symlink(&real, &link).unwrap();
    assert!(saved(&link, &edit(None)).1.is_some());
    assert!(link.is_symlink());
    assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(fs::read_to_string(earlier).unwrap(), "earlier");
}

#[test]
fn a_file_that_is_not_values_is_refused() {
    for text in [
        "a: [",
        "- a",
        "registries: a",
        "registries: [a]",
        "identities: []",
        "image: a",
        "a: 1\n---\nb: 2",
    ] {
        assert!(
            ValuesFile::parse(Path::new("v"), Some(text.into())).is_err(),
            "{text}"
        );
    }
}

#[test]
fn the_opt_in_labels_satisfy_the_whole_selector() {
    for (selector, labels) in [
        ("null", "pullkey/inject=enabled"),
        ("{}", ""),
        (
            "{matchLabels: {a: x}, matchExpressions: [{key: b, operator: In, values: [u, v]}]}",
            "a=x b=u",
        ),
        (
            "{matchExpressions: [{key: a, operator: Exists}, {key: b, operator: NotIn, values: [u]}]}",
            "a=enabled",
        ),
        ("{matchLabels: {kubernetes.io/metadata.name: shop}}", ""),
    ] {
        let tree = config::values::tree(&format!("namespaceSelector: {selector}")).unwrap();
        assert_eq!(Values::new(tree).unwrap().opt_in_labels().join(" "), labels);
    }
}

#[test]
fn a_file_in_a_code_page_is_kept_before_its_accents_are_lost() {
    let directory = tempfile::tempdir().unwrap();
    let (path, saved) = (
        directory.path().join("values.yaml"),
        b"# Caf\xe9\nrenewEvery: 1h\n",
    );
    fs::write(&path, saved).unwrap();
    let file = ValuesFile::read(&path).unwrap();
    let changed = Values::new(json!({"renewEvery": "1h", "replicaCount": 3})).unwrap();
    let backup = file.write(&changed).unwrap().unwrap();
    assert_eq!(fs::read(backup).unwrap(), saved);
}
