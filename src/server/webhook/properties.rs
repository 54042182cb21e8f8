//! Whatever arrives, and with no guard, the answer allows it, and its patch applies and touches only the list.

use base64::{Engine, prelude::BASE64_STANDARD};
use proptest::{
    collection::{btree_map, vec},
    option,
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};
use serde_json::{Value, json};

use super::review::{Review, ReviewedObject};
use crate::{
    config::Settings,
    rules::{
        admission::{Verdict, VerdictReason, pod::NamespaceGrants},
        secret::readiness::Readiness,
    },
};

const SECRET: &str = "acr-pull";

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        ".{0,8}".prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 12, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::from),
            btree_map("x.{0,6}", inner, 0..4).prop_map(|map| json!(map)),
        ]
    })
}

/// Absent, null, empty or filled, with nameless and repeated entries.
fn any_list() -> impl Strategy<Value = Option<Value>> {
    let entry = select(vec![
        json!({}),
        json!({"name": "a"}),
        json!({"name": "b", "new": 1}),
        json!({"name": SECRET}),
    ]);
    option::of(option::of(vec(entry, 0..5)).prop_map(|list| json!(list)))
}

prop_compose! {
    /// A review, and where its object keeps the list.
    fn any_review()(is_pod: bool, list in any_list(), unknown in any_json()) -> (Value, &'static str) {
        let mut holder = json!({ "unknown": unknown, "containers": [{ "image": "a.azurecr.io/a", "unknown": unknown }] });
        if let Some(list) = list {
            holder["imagePullSecrets"] = list;
        }
        let (kind, mut object, pointer) = if is_pod {
            ("Pod", json!({ "spec": holder }), "/spec")
        } else {
            ("ServiceAccount", holder, "")
        };
        object["metadata"] = json!({ "generateName": "a-", "annotations": { "note": unknown.to_string() } });
        let review = json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
            "uid": "1", "namespace": "shop", "operation": "CREATE", "unknown": unknown, "object": object,
            "kind": { "group": "", "version": "v1", "kind": kind },
        }});
        (review, pointer)
    }
}

/// The object after pullkey's answer, as the API server would compute it.
fn admit(review: &Value, withdraw: bool) -> Option<Value> {
    let parsed = Review::parse(review.to_string().as_bytes(), SECRET, "pullkey")?;
    let settings = Settings::example("registries: [{server: a.azurecr.io}]");
    let verdict = match parsed.request.as_ref().map(|request| &request.object) {
        Ok(ReviewedObject::Account(account)) if withdraw => {
            Verdict::patch(VerdictReason::Withdrawn, account.pull_secrets.remove())
        }
        Ok(ReviewedObject::Account(account)) => account.verdict(&Readiness::Usable, SECRET),
        Ok(ReviewedObject::Pod(pod)) => pod.verdict(
            &Readiness::Usable,
            NamespaceGrants {
                grants: &settings.grants,
                unbound: &[],
            },
            &settings,
        ),
        Ok(ReviewedObject::PodUpdate(_)) => Verdict::skip(VerdictReason::Ok),
        Err(reason) => Verdict::skip(*reason),
    };
    let answer: Value = serde_json::from_slice(&parsed.answer(&verdict)).unwrap();
    let response = &answer["response"];
    assert_eq!(response["allowed"], true);
    assert_eq!(response["patch"].is_null(), response["patchType"].is_null());
    let mut object = review["request"]["object"].clone();
    if let Some(patch) = response["patch"].as_str() {
        let patch: json_patch::Patch =
            serde_json::from_slice(&BASE64_STANDARD.decode(patch).unwrap()).unwrap();
        assert!(withdraw || matches!(patch[..], [json_patch::PatchOperation::Add(_)]));
        json_patch::patch(&mut object, &patch).unwrap();
    }
    Some(object)
}

/// An object's list, and the rest of it.
fn split(mut object: Value, pointer: &str) -> (Vec<Value>, Value) {
    let list = object
        .pointer_mut(pointer)
        .unwrap()
        .as_object_mut()
        .unwrap()
        .remove("imagePullSecrets");
    (
        list.and_then(|list| list.as_array().cloned())
            .unwrap_or_default(),
        object,
    )
}

fn pointers(value: &Value, path: &str) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(map) => map
            .iter()
            .filter(|(key, _)| *key != "unknown")
            .map(|(k, v)| (k.clone(), v))
            .collect(),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .map(|(i, v)| (i.to_string(), v))
            .collect(),
        _ => Vec::new(),
    };
    let below = children
        .into_iter()
        .flat_map(|(key, child)| pointers(child, &format!("{path}/{key}")));
    below.chain([path.to_owned()]).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_patch_appends_the_reference_once_and_changes_nothing_else((mut review, pointer) in any_review()) {
        let (mut expected, rest) = split(review["request"]["object"].clone(), pointer);
        if !expected.iter().any(|entry| entry["name"] == SECRET) {
            expected.push(json!({ "name": SECRET }));
        }
        let patched = admit(&review, false).unwrap();
        prop_assert_eq!(split(patched.clone(), pointer), (expected, rest));
        review["request"]["object"] = patched.clone();
        prop_assert_eq!(admit(&review, false).unwrap(), patched);
    }

    #[test]
    fn a_withdrawal_keeps_the_other_entries_in_order(
        (review, pointer) in any_review().prop_filter("accounts", |(_, pointer)| pointer.is_empty()),
    ) {
        let (mut expected, rest) = split(review["request"]["object"].clone(), pointer);
        expected.retain(|entry| entry["name"] != SECRET);
        prop_assert_eq!(split(admit(&review, true).unwrap(), pointer), (expected, rest));
    }

    #[test]
    fn a_review_with_any_part_replaced_is_allowed_if_its_uid_is_left(
        (mut review, _) in any_review(), part: Index, garbage in any_json(),
    ) {
        let pointer = part.get(&pointers(&review, "")).clone();
        *review.pointer_mut(&pointer).unwrap() = garbage;
        let answered = admit(&review, false).is_some();
        prop_assert!(answered || !review["request"]["uid"].is_string());
    }
}

#[test]
fn a_spec_that_is_an_array_of_the_right_length_gets_no_patch() {
    let object = json!({ "spec": [null, null, null, null, null] });
    let review = json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "1", "namespace": "shop", "operation": "CREATE", "object": object,
        "kind": { "version": "v1", "kind": "Pod" },
    }});
    assert_eq!(admit(&review, false), Some(object));
}
