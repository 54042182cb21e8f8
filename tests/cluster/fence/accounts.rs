use anyhow::Result;
use lab::{Lab, Namespace, pull_secrets, until};
use serde_json::{Value, json};

use super::{Attempt, Fenced, labeller};

const OTHER_ENTRIES: &str = "only its own entry";
const NOT_EMPTY: &str = "only by an empty patch";
const PROTECTED: &str = "a cloud or a deployment tool acts on";

fn patch(namespace: &Namespace, account: &str, body: Value) -> Attempt<'static> {
    Attempt::merge(
        &format!(
            "/api/v1/namespaces/{}/serviceaccounts/{account}",
            namespace.name
        ),
        body,
    )
}

/// An account with `managedFields`, which `default` lacks.
async fn declare_account(namespace: &Namespace) -> Result<()> {
    namespace.account("default").await?;
    namespace
        .apply(&json!({
            "apiVersion": "v1",
            "kind": "ServiceAccount",
            "metadata": {"name": "declared", "labels": {"team": "shop"}},
            "imagePullSecrets": [{"name": "first"}, {"name": "second"}],
        }))
        .await?;
    Ok(())
}

#[tokio::test]
async fn by_default_it_changes_only_its_own_entry_of_an_account() -> Result<()> {
    let lab = Lab::join().await?;
    let fenced = Fenced::install(&lab, json!({})).await?;
    nothing_that_carries_rights_can_change_even_behind_a_labelling_webhook(&lab, &fenced).await?;
    another_webhooks_label_passes_and_the_requests_own_does_not(&lab, &fenced).await
}

async fn nothing_that_carries_rights_can_change_even_behind_a_labelling_webhook(
    lab: &Lab,
    fenced: &Fenced,
) -> Result<()> {
    let namespace = fenced.pullkey.opted_in_namespace().await?;
    namespace.account("default").await?;
    let held = json!({
        "metadata": {"labels": {"kept": "1"}, "annotations": {"kept": "1"}},
        "imagePullSecrets": [{"name": "first"}, {"name": "second"}],
        "automountServiceAccountToken": false,
    });
    lab.request(
        "PATCH",
        &patch(&namespace, "default", json!({})).path,
        &held,
    )
    .await?;
    labeller::start(lab, &namespace).await?;
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "gone", "uid": "1"});

    for (body, reason) in [
        (json!({"imagePullSecrets": null}), OTHER_ENTRIES),
        (
            json!({"imagePullSecrets": [{"name": "second"}, {"name": "first"}]}),
            OTHER_ENTRIES,
        ),
        (
            json!({"imagePullSecrets": [{"name": "first"}, {"name": "second"}, {"name": "third"}]}),
            OTHER_ENTRIES,
        ),
        (json!({"secrets": [{"name": "token"}]}), "no other field"),
        (
            json!({"automountServiceAccountToken": true}),
            "no other field",
        ),
        (
            json!({"automountServiceAccountToken": null}),
            "no other field",
        ),
        (
            json!({"metadata": {"ownerReferences": [owner]}}),
            "owners or finalizers",
        ),
        (
            json!({"metadata": {"finalizers": ["example.com/hold"]}}),
            "owners or finalizers",
        ),
        (
            json!({"metadata": {"labels": {"kept": null}}}),
            "may not remove",
        ),
        (
            json!({"metadata": {"annotations": {"kept": null}}}),
            "may not remove",
        ),
        (
            json!({"metadata": {"annotations": {"azure.workload.identity/client-id": "x"}}}),
            PROTECTED,
        ),
        (
            json!({"metadata": {"annotations": {"eks.amazonaws.com/role-arn": "x"}}}),
            PROTECTED,
        ),
        (
            json!({"metadata": {"annotations": {"kubernetes.io/enforce-mountable-secrets": "true"}}}),
            PROTECTED,
        ),
        (
            json!({"metadata": {"labels": {"app.kubernetes.io/instance": "x"}}}),
            PROTECTED,
        ),
        (
            json!({"metadata": {"labels": {"pullkey/inject": "disabled"}}}),
            PROTECTED,
        ),
    ] {
        fenced
            .refuses(patch(&namespace, "default", body), reason)
            .await?;
    }

    let entries =
        json!([{"name": "first"}, {"name": fenced.pullkey.secret_name()}, {"name": "second"}]);
    for entries in [entries, held["imagePullSecrets"].clone()] {
        let account = fenced
            .allows(patch(
                &namespace,
                "default",
                json!({"imagePullSecrets": entries}),
            ))
            .await?;
        assert!(labeller::is_stamped(&account), "{account}");
    }
    Ok(())
}

async fn another_webhooks_label_passes_and_the_requests_own_does_not(
    lab: &Lab,
    fenced: &Fenced,
) -> Result<()> {
    let namespace = fenced.pullkey.opted_in_namespace().await?;
    declare_account(&namespace).await?;
    labeller::start(lab, &namespace).await?;
    let change = |metadata| patch(&namespace, "declared", json!({"metadata": metadata}));

    for attempt in [
        change(json!({"labels": {"new": "x"}})),
        change(json!({"annotations": {"new": "x"}})),
        change(json!({"labels": {"team": "bank"}})),
        change(json!({"labels": {"team": "bank"}})).by("kubectl-client-side-apply"),
        change(json!({"labels": {"team": "bank"}, "managedFields": [{}]})),
    ] {
        fenced.refuses(attempt, NOT_EMPTY).await?;
    }
    for manager in ["pullkey", "pullkey-withdraw:acr-pull", "pullkey-self-test"] {
        let account = fenced
            .allows(patch(&namespace, "declared", json!({})).by(manager))
            .await?;
        assert!(labeller::is_stamped(&account), "{account}");
    }
    Ok(())
}

#[tokio::test]
async fn without_tolerance_no_label_or_annotation_can_change() -> Result<()> {
    let lab = Lab::join().await?;
    let fenced =
        Fenced::install(&lab, json!({"fence": {"tolerateAccountMutators": false}})).await?;
    let namespace = fenced.pullkey.opted_in_namespace().await?;

    for field in ["labels", "annotations"] {
        let attempt = patch(
            &namespace,
            "default",
            json!({"metadata": {field: {"new": "x"}}}),
        );
        fenced
            .refuses(
                attempt,
                &format!("may not change a ServiceAccount's {field}"),
            )
            .await?;
    }
    fenced
        .allows(patch(&namespace, "default", json!({})))
        .await?;
    Ok(())
}

#[tokio::test]
async fn pullkey_adds_and_removes_its_entry_behind_a_labelling_webhook() -> Result<()> {
    let lab = Lab::join().await?;
    let _setup = lab.shared().await?;
    let namespace = lab.namespace().await?;
    declare_account(&namespace).await?;
    labeller::start(&lab, &namespace).await?;

    for (inject, expected) in [
        ("enabled", &["first", "second", "acr-pull"][..]),
        ("disabled", &["first", "second"]),
    ] {
        namespace.label(json!({"pullkey/inject": inject})).await?;
        let settled = |account: &_| pull_secrets(account) == expected;
        let account = until(
            "the list is right",
            || namespace.account("declared"),
            settled,
        )
        .await?;
        assert!(labeller::is_stamped(&json!(account)), "{account:?}");
    }
    assert_eq!(namespace.events("AccountPatchRefused").await?, []);
    Ok(())
}
