//! A Secret write that hangs: pullkey answers before the API server gives up on it.

use anyhow::{Result, ensure};
use lab::{Lab, Namespace, Reply, account, eventually, idle_pod, pull_secrets, unique, until};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::other_webhook::OtherWebhook;

/// Until `end`, Secret writes hang in namespaces with `labels`. The result owns the registration.
async fn hang_secret_writes(
    lab: &Lab,
    labels: &Value,
    end: CancellationToken,
) -> Result<Namespace> {
    let owner = lab.namespace_named(&unique("test"), labels.clone()).await?;
    let webhook = OtherWebhook {
        kind: "Validating",
        namespace_labels: labels.clone(),
        operations: &["CREATE", "UPDATE"],
        resource: "secrets",
    };
    let respond = move |request: Value| {
        let end = end.clone();
        async move {
            if request["name"] == "probe" {
                return json!({"warnings": ["reached"]});
            }
            end.cancelled().await;
            json!({})
        }
    };
    webhook.start(lab, &owner, respond).await?;
    let probe = json!({"metadata": {"name": "probe"}});
    until(
        "the webhook is in force",
        || owner.create("secrets?dryRun=All", &probe),
        |reply| reply.warnings == ["reached"],
    )
    .await?;
    Ok(owner)
}

/// An answer that the API server did not wait for would have no warning.
fn says_it_is_being_written(reply: &Reply) -> bool {
    matches!(&*reply.warnings, [only] if only.starts_with("pullkey: ") && only.ends_with("It is being written."))
}

#[tokio::test]
async fn while_a_write_hangs_pods_and_accounts_are_answered_and_others_are_served() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.shared().await?;
    let (hanging, end) = (unique("hanging"), CancellationToken::new());
    let _webhook = hang_secret_writes(&lab, &json!({&hanging: "true"}), end.clone()).await?;
    setup.served_namespace().await?;
    let mut labels = setup.pullkey.opt_in_labels();
    labels[&hanging] = "true".into();

    // Once the first write has timed out, the warning says that, so each attempt starts afresh.
    let (stuck, pod, new) = eventually("pullkey answers both in time", || async {
        let stuck = lab.namespace_named(&unique("test"), labels.clone()).await?;
        let pod = stuck.create("pods", &idle_pod(&setup.image)).await?;
        ensure!(says_it_is_being_written(&pod), "pod: {:?}", pod.warnings);
        let new = stuck
            .create("serviceaccounts", &account("new", &[]))
            .await?;
        ensure!(
            says_it_is_being_written(&new),
            "account: {:?}",
            new.warnings
        );
        Ok((stuck, pod, new))
    })
    .await?;
    assert_eq!(pull_secrets(&pod.body), ["acr-pull"]);
    assert_eq!(pull_secrets(&new.body), [""; 0]);

    setup.secret(&setup.served_namespace().await?).await?;
    assert!(!stuck.has_secret("acr-pull").await?);

    end.cancel();
    setup.secret(&stuck).await?;
    for name in ["default", "new"] {
        stuck.account_lists(name, &["acr-pull"]).await?;
    }
    Ok(())
}
