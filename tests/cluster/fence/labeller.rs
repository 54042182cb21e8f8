//! Somebody else's webhook, which stamps every account that is updated in one namespace.

use anyhow::{Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use lab::{Lab, Namespace, eventually};
use serde_json::{Value, json};

use crate::other_webhook::OtherWebhook;

/// The key of a label and an annotation whose value is new on each request.
pub const STAMP: &str = "example.com/stamp";

/// Serves until the test ends. The registration goes with the namespace.
pub async fn start(lab: &Lab, namespace: &Namespace) -> Result<()> {
    let webhook = OtherWebhook {
        kind: "Mutating",
        namespace_labels: json!({"kubernetes.io/metadata.name": namespace.name}),
        operations: &["UPDATE"],
        resource: "serviceaccounts",
    };
    webhook
        .start(lab, namespace, |request| async move { stamp(&request) })
        .await?;

    let probe = format!(
        "/api/v1/namespaces/{}/serviceaccounts/default?dryRun=All",
        namespace.name
    );
    eventually("the labeller is called", || async {
        let account = lab.request("PATCH", &probe, &json!({})).await?.body;
        ensure!(is_stamped(&account), "{account}");
        Ok(())
    })
    .await
}

pub fn is_stamped(account: &Value) -> bool {
    account["metadata"]["labels"][STAMP].is_string()
}

fn stamp(request: &Value) -> Value {
    let patch = ["labels", "annotations"].map(|field| {
        let mut stamped = request["object"]["metadata"][field].clone();
        stamped[STAMP] = request["uid"].clone();
        json!({"op": "add", "path": format!("/metadata/{field}"), "value": stamped})
    });
    json!({"patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(json!(patch).to_string())})
}
