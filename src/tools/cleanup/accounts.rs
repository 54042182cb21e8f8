//! Takes the reference out of accounts when there is no webhook left to do it.
//!
//! Editing the list makes the editor its owner, and the real owner's next apply would conflict.
//! So a second patch hands the field back.

use k8s_openapi::{
    api::core::v1::ServiceAccount, apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::{Value, json};

use crate::{k8s::api, rules::admission::account::Account};

const EDITOR: &str = "pullkey-cleanup";
const FIELD: &str = "f:imagePullSecrets";
const ATTEMPTS: usize = 5;

/// The accounts that list the Secret, or that an interrupted run did not hand back.
pub async fn unfinished(
    client: &Client,
    namespace: &str,
    secret: &str,
) -> api::Result<Vec<ServiceAccount>> {
    let accounts = Api::namespaced(client.clone(), namespace);
    api::list(
        &accounts,
        ListParams::default(),
        |account: ServiceAccount| {
            (lists(&account, secret) || account.managed_fields().iter().any(is_editor))
                .then_some(account)
        },
    )
    .await
}

/// From all but the `spared` accounts. `Some` is why one is not as it should be.
pub async fn withdraw_all(
    client: &Client,
    namespace: &str,
    secret: &str,
    spared: &[String],
) -> api::Result<Option<String>> {
    let accounts = Api::namespaced(client.clone(), namespace);
    let mut obstacle = None;
    for account in unfinished(client, namespace, secret).await? {
        let name = account.name_any();
        if spared.contains(&name) {
            continue;
        }
        let why = match withdraw(&accounts, account, secret).await {
            Ok(account) if lists(&account, secret) => {
                "a webhook or a controller put the entry back".into()
            }
            Err(error) if !error.is_not_found() => error.to_string(),
            _ => continue,
        };
        obstacle.get_or_insert(format!("account {name} could not be changed: {why}"));
    }
    Ok(obstacle)
}

async fn withdraw(
    accounts: &Api<ServiceAccount>,
    account: ServiceAccount,
    secret: &str,
) -> api::Result<ServiceAccount> {
    let mut owners = Vec::new();
    let edited = update(accounts, account, |account| {
        owners = account.managed_fields().to_vec();
        let others: Vec<_> = account
            .image_pull_secrets
            .iter()
            .flatten()
            .filter(|entry| entry.name != secret)
            .collect();
        lists(account, secret)
            .then(|| json!({ "imagePullSecrets": (!others.is_empty()).then_some(others) }))
    })
    .await?;
    update(accounts, edited, |account| {
        let restored = handed_back(&owners, account.managed_fields());
        // The API server ignores an empty list, and takes one empty entry to mean none.
        let list = if restored.is_empty() {
            json!([{}])
        } else {
            json!(restored)
        };
        (restored != account.managed_fields())
            .then(|| json!({ "metadata": { "managedFields": list } }))
    })
    .await
}

/// Applies the merge patch that `change` asks for, to the version that it saw.
async fn update(
    accounts: &Api<ServiceAccount>,
    mut account: ServiceAccount,
    mut change: impl FnMut(&ServiceAccount) -> Option<Value>,
) -> api::Result<ServiceAccount> {
    let name = account.name_any();
    let params = PatchParams {
        field_manager: Some(EDITOR.into()),
        ..PatchParams::default()
    };
    for _ in 0..ATTEMPTS {
        let Some(mut patch) = change(&account) else {
            return Ok(account);
        };
        patch["metadata"]["resourceVersion"] = json!(account.resource_version());
        match api::call(accounts.patch(&name, &params, &Patch::Merge(patch))).await {
            Err(error) if error.is_conflict() => account = api::call(accounts.get(&name)).await?,
            result => return result,
        }
    }
    Err(api::Error::conflict())
}

/// The managers as they are `now`, with the list back in the hands that held it `before`.
fn handed_back(
    before: &[ManagedFieldsEntry],
    now: &[ManagedFieldsEntry],
) -> Vec<ManagedFieldsEntry> {
    let mut entries: Vec<_> = now
        .iter()
        .filter(|entry| !is_editor(entry))
        .cloned()
        .collect();
    if entries.iter().any(owns_list) {
        // Somebody has written it since.
        return entries;
    }
    for owner in before
        .iter()
        .filter(|entry| owns_list(entry) && !is_editor(entry))
    {
        let same = entries
            .iter_mut()
            .find(|entry| (&entry.manager, &entry.operation) == (&owner.manager, &owner.operation));
        match same.and_then(|entry| entry.fields_v1.as_mut()?.0.as_object_mut()) {
            Some(fields) => _ = fields.insert(FIELD.into(), json!({})),
            None => entries.push(owner.clone()),
        }
    }
    entries
}

fn lists(account: &ServiceAccount, secret: &str) -> bool {
    Account::of(account, secret).lists_secret
}

fn is_editor(entry: &ManagedFieldsEntry) -> bool {
    entry.manager.as_deref() == Some(EDITOR)
}

fn owns_list(entry: &ManagedFieldsEntry) -> bool {
    entry
        .fields_v1
        .as_ref()
        .is_some_and(|fields| fields.0.get(FIELD).is_some())
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::FieldsV1;

    use super::*;

    fn entry(manager: &str, fields: &[&str]) -> ManagedFieldsEntry {
        ManagedFieldsEntry {
            manager: Some(manager.into()),
            fields_v1: Some(FieldsV1(
                fields.iter().map(|&field| (field, json!({}))).collect(),
            )),
            ..ManagedFieldsEntry::default()
        }
    }

    #[test]
    fn the_list_goes_back_to_its_owner_and_later_writes_are_kept() {
        let helm = |fields| entry("helm", fields);
        let (editor, other) = (|| entry(EDITOR, &[FIELD]), || entry("other", &["f:b"]));
        for (before, now, restored) in [
            (
                vec![helm(&["f:a", FIELD])],
                vec![helm(&["f:a"]), editor()],
                vec![helm(&["f:a", FIELD])],
            ),
            (
                vec![helm(&[FIELD])],
                vec![editor(), other()],
                vec![other(), helm(&[FIELD])],
            ),
            (
                vec![helm(&["f:a"])],
                vec![helm(&["f:a"]), editor()],
                vec![helm(&["f:a"])],
            ),
            (
                vec![helm(&[FIELD])],
                vec![entry("flux", &[FIELD])],
                vec![entry("flux", &[FIELD])],
            ),
            (vec![editor()], vec![editor()], vec![]),
        ] {
            assert_eq!(handed_back(&before, &now), restored);
        }
    }
}
