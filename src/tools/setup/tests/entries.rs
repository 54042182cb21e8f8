//! What a plan does to the entries that the values already have.

use super::Case;

#[test]
fn moving_an_entry_to_another_identity_is_pointed_out() {
    let values = "{registries: [{server: contoso.azurecr.io}], identities: {default: {type: managedIdentity}}}".into();
    let warnings = Case {
        values: Some(values),
        ..Case::default()
    }
    .plan()
    .unwrap()
    .warnings;
    assert!(
        warnings
            .concat()
            .contains("no longer use the identity \"default\"")
    );
}

#[test]
fn a_deny_is_never_overruled_in_silence() {
    let plan = |team, keys: &str| {
        let values = Some(format!(
            "registries: [{{server: contoso.azurecr.io, deny: true, {keys}}}]"
        ));
        Case {
            team,
            values,
            ..Case::default()
        }
        .plan()
    };
    assert!(plan(None, "").unwrap_err().message.contains("denies"));
    for (team, keys, warns) in [
        (Some("shop"), "namespaces: [shop]", true),
        (Some("shop"), "namespaces: [bank]", false),
        (Some("shop"), "", false),
        (None, "namespaces: [shop]", false),
    ] {
        assert_eq!(
            plan(team, keys)
                .unwrap()
                .warnings
                .concat()
                .contains("`deny`"),
            warns,
            "{keys}"
        );
    }
}

#[test]
fn a_plan_says_who_gets_what_and_widens_no_entry_that_was_narrowed() {
    let plan = |team, repositories, entries: &str| {
        let identity = Case::default().plan().unwrap().edit.identity;
        let values = format!("{{registries: [{entries}], identities: {{default: {identity}}}}}");
        let case = Case {
            team,
            repositories,
            values: Some(values),
            ..Case::default()
        };
        case.plan()
            .map(|plan| format!("{:?} {:?}", plan.steps().last(), plan.warnings))
    };
    let prefix = "{server: contoso.azurecr.io, repositories: ['{namespace}/*']}";
    let narrowed = "{server: contoso.azurecr.io, namespaces: ['shop-*']}";
    let anothers = "{server: contoso.azurecr.io, namespaces: [bank], identity: other}";
    for (team, entries, words) in [
        (
            None,
            "",
            ["for every opted-in namespace", "the whole registry"],
        ),
        (
            None,
            prefix,
            ["for every opted-in namespace", "only {namespace}/*"],
        ),
        (
            Some("shop"),
            prefix,
            [
                "for namespace shop, in place of any other entry",
                "the whole registry",
            ],
        ),
        (
            None,
            narrowed,
            ["Keep", "the namespaces that its entry names"],
        ),
        (None, anothers, ["stay as they are", "Nobody gains access"]),
    ] {
        let said = plan(team, &[], entries).unwrap();
        assert!(words.iter().all(|words| said.contains(words)), "{said}");
    }
    let refusal = plan(None, &["shop/*"], anothers).unwrap_err();
    assert!(refusal.message.contains("no entry to change"), "{refusal}");
}
