//! Which roles a plan assigns, and what it limits them to.

use serde_json::json;

use super::{Case, reader, registry_id};
use crate::{azure::arm::Role, tools::setup::emit};

#[test]
fn a_limited_role_is_never_widened_by_leaving_the_limit_out() {
    let assignments = reader(&registry_id().to_string(), Some("limit"));
    let grant = Case {
        team: Some("shop"),
        assignments,
        ..Case::default()
    }
    .json()["role"]
        .take();
    assert_eq!([&grant["action"], &grant["condition"]], ["keep", "limit"]);
}

#[test]
fn a_limit_that_would_not_hold_is_refused_or_pointed_out() {
    let limited = || Case {
        team: Some("shop"),
        repositories: &["shop/api"],
        ..Case::default()
    };
    assert!(
        Case {
            legacy: true,
            ..limited()
        }
        .plan()
        .unwrap_err()
        .message
        .contains("ABAC")
    );
    let plan = Case {
        assignments: reader("/subscriptions/s", None),
        ..limited()
    }
    .plan()
    .unwrap();
    assert_eq!(json!(plan)["role"]["action"], "create");
    assert!(
        plan.warnings
            .concat()
            .contains("still pull every repository")
    );
}

#[test]
fn the_shared_identitys_role_is_not_limited_by_one_entrys_repositories() {
    let plan = Case {
        repositories: &["shop/api"],
        ..Case::default()
    }
    .plan()
    .unwrap();
    assert_eq!(json!(plan)["role"]["condition"], json!(null));
    assert_eq!(plan.edit.repositories, ["shop/api"]);
}

#[test]
fn an_inherited_role_is_enough() {
    let plan = Case {
        assignments: reader("/subscriptions/s", None),
        ..Case::default()
    }
    .plan();
    assert_eq!(json!(plan.unwrap())["role"]["action"], "keep");
}

#[test]
fn changing_the_limit_of_a_shared_identity_names_who_else_it_affects() {
    let of = |team| {
        Case {
            team: Some(team),
            ..Case::default()
        }
        .credential()
    };
    for (identity_name, credentials, others) in [
        (None, vec![of("shop")], None),
        (
            Some("shared"),
            vec![of("shop")],
            Some("anything else that uses it"),
        ),
        (
            Some("shared"),
            vec![of("shop"), of("bank")],
            Some(r#"users ("system:serviceaccount:bank:acr-pull")"#),
        ),
    ] {
        let case = Case {
            team: Some("shop"),
            repositories: &["shop/api"],
            identity_name,
            credentials,
            assignments: reader(&registry_id().to_string(), None),
            ..Case::default()
        };
        let plan = case.plan().unwrap();
        let warnings = plan.warnings.concat();
        assert_eq!(json!(plan)["role"]["action"], "change");
        assert_eq!(warnings.contains("pull only shop/api"), others.is_some());
        assert!(
            others.is_none_or(|others| warnings.contains(others)),
            "{warnings}"
        );
    }
}

#[test]
fn a_prefix_brings_the_catalog_role_only_to_a_shared_identity_on_an_abac_registry() {
    for (repositories, team, legacy, expected) in [
        (&["{labels.team}/*"], None, false, Some("create")),
        (&["shop/api"], None, false, None),
        (&["shop/*"], None, true, None),
        (&["shop/*"], Some("shop"), false, None),
    ] {
        let plan = Case {
            team,
            repositories,
            legacy,
            ..Case::default()
        }
        .plan()
        .unwrap();
        assert_eq!(json!(plan)["catalogRole"]["action"].as_str(), expected);
        let lister = Role::CATALOG_LISTER;
        assert_eq!(emit::script(&plan).contains(lister.id), expected.is_some());
        assert_eq!(
            emit::terraform(&plan).contains(lister.name),
            expected.is_some()
        );
    }
}

#[test]
fn a_teams_role_is_limited_to_its_prefix_and_cannot_follow_a_label() {
    let plan = |repositories| {
        Case {
            team: Some("shop"),
            repositories,
            ..Case::default()
        }
        .plan()
    };
    let condition = json!(plan(&["{namespace}/*"]).unwrap())["role"]["condition"].take();
    let condition = condition.as_str().unwrap();
    assert!(
        condition.ends_with("StringStartsWithIgnoreCase 'shop/'))"),
        "{condition}"
    );
    assert!(
        plan(&["{labels.team}/*"])
            .unwrap_err()
            .message
            .contains("cannot follow")
    );
}
