//! RBAC, and the policies on tokens, the registration and the Lease.

use anyhow::Result;
use lab::{Lab, Namespace, azure::FEDERATION_AUDIENCE};
use serde_json::{Value, json};

use super::{Attempt, Fenced, HOST};

/// How RBAC words a refusal.
const RBAC: &str = "cannot";
const REGISTRATIONS: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";

fn token(
    namespace: &Namespace,
    account: &str,
    audiences: &[&str],
    seconds: u32,
) -> Attempt<'static> {
    let path = format!(
        "/api/v1/namespaces/{}/serviceaccounts/{account}/token",
        namespace.name
    );
    Attempt::post(
        &path,
        json!({"spec": {"audiences": audiences, "expirationSeconds": seconds}}),
    )
}

async fn create_federated_account(namespace: &Namespace) -> Result<()> {
    let reply = namespace
        .post(
            "serviceaccounts",
            &json!({"metadata": {"name": "acr-pull"}}),
        )
        .await?;
    assert_eq!(reply.status, 201);
    Ok(())
}

#[tokio::test]
async fn by_default_it_has_only_the_rights_that_it_needs() -> Result<()> {
    let lab = Lab::join().await?;
    let fenced = Fenced::install(&lab, json!({})).await?;
    no_other_secret_and_no_pod_can_be_read(&fenced).await?;
    no_token_can_be_requested_unless_a_registry_uses_the_namespace_identity(&fenced).await?;
    only_the_ca_bundle_of_its_own_registration_can_change(&fenced).await?;
    only_its_own_lease_can_be_created(&fenced).await
}

async fn no_other_secret_and_no_pod_can_be_read(fenced: &Fenced) -> Result<()> {
    let (namespace, name) = (
        fenced.pullkey.opted_in_namespace().await?,
        fenced.pullkey.secret_name(),
    );

    for namespace in [&namespace, &fenced.pullkey.namespace] {
        namespace
            .put_secret("theirs", &[("password", b"theirs")])
            .await?;
        for resource in ["secrets/theirs", "secrets", "pods", "configmaps"] {
            let path = format!("/api/v1/namespaces/{}/{resource}", namespace.name);
            fenced.refuses(Attempt::get(&path), RBAC).await?;
        }
    }
    let secrets = format!("/api/v1/namespaces/{}/secrets", namespace.name);
    fenced
        .refuses(
            Attempt::get(&format!("{secrets}/{}-tls", fenced.pullkey.name)),
            RBAC,
        )
        .await?;
    fenced
        .refuses(
            Attempt::post(&secrets, json!({"metadata": {"name": "new"}})),
            RBAC,
        )
        .await?;
    fenced
        .refuses(Attempt::get("/api/v1/secrets"), RBAC)
        .await?;
    fenced
        .allows(Attempt::get(&format!(
            "/api/v1/secrets?fieldSelector=metadata.name%3D{name}"
        )))
        .await?;
    Ok(())
}

/// The release's values define such an identity, which no registry uses.
async fn no_token_can_be_requested_unless_a_registry_uses_the_namespace_identity(
    fenced: &Fenced,
) -> Result<()> {
    let namespace = fenced.pullkey.opted_in_namespace().await?;
    create_federated_account(&namespace).await?;
    let attempt = token(&namespace, "acr-pull", &[FEDERATION_AUDIENCE], 600);
    fenced.refuses(attempt.clone(), RBAC).await?;

    let user = format!("--user={}", fenced.pullkey.user());
    namespace
        .kubectl(&[
            "create",
            "role",
            "wide",
            "--verb=create",
            "--resource=serviceaccounts/token",
        ])
        .run()
        .await?;
    namespace
        .kubectl(&["create", "rolebinding", "wide", "--role=wide", &user])
        .run()
        .await?;
    fenced.refuses(attempt, "may request no token").await
}

#[tokio::test]
async fn a_token_is_for_one_account_one_audience_and_ten_minutes() -> Result<()> {
    let lab = Lab::join().await?;
    let fenced = Fenced::install(
        &lab,
        json!({"registries": [{"server": HOST, "identity": "teams"}]}),
    )
    .await?;
    let (inside, outside) = (
        fenced.pullkey.opted_in_namespace().await?,
        lab.namespace().await?,
    );
    create_federated_account(&inside).await?;
    create_federated_account(&outside).await?;
    let federation = [FEDERATION_AUDIENCE];

    for audiences in [
        &[][..],
        &[&*lab.issuer],
        &[FEDERATION_AUDIENCE, &lab.issuer],
    ] {
        fenced
            .refuses(
                token(&inside, "acr-pull", audiences, 600),
                "federation audience",
            )
            .await?;
    }
    fenced
        .refuses(token(&inside, "acr-pull", &federation, 3600), "ten minutes")
        .await?;
    fenced
        .refuses(token(&outside, "acr-pull", &federation, 600), "opted in")
        .await?;
    fenced
        .refuses(token(&inside, "default", &federation, 600), RBAC)
        .await?;
    fenced
        .allows(token(&inside, "acr-pull", &federation, 600))
        .await?;
    Ok(())
}

async fn only_the_ca_bundle_of_its_own_registration_can_change(fenced: &Fenced) -> Result<()> {
    let path = format!("{REGISTRATIONS}/{}", fenced.pullkey.name);
    let edit = |operation: Value| {
        Attempt::new(
            "PATCH",
            &path,
            "application/json-patch+json",
            json!([operation]),
        )
    };
    let set = |path: &str, value: Value| edit(json!({"op": "add", "path": path, "value": value}));
    let remove = |path: &str| edit(json!({"op": "remove", "path": path}));

    for attempt in [
        set(
            "/webhooks/0/clientConfig",
            json!({"url": "https://elsewhere.example/"}),
        ),
        set(
            "/webhooks/0/clientConfig/service/namespace",
            json!("default"),
        ),
        set("/webhooks/0/rules/0/resources/-", json!("secrets")),
        set("/webhooks/0/failurePolicy", json!("Fail")),
        remove("/webhooks/0/namespaceSelector"),
        remove("/webhooks/2/matchConditions"),
    ] {
        fenced.refuses(attempt, "only the caBundle").await?;
    }
    let mut added = json!(fenced.pullkey.registration().await?)["webhooks"][0].take();
    added["name"] = "more.admission.pullkey".into();
    for attempt in [
        set("/webhooks/-", added),
        remove("/webhooks/1"),
        remove("/webhooks"),
    ] {
        fenced.refuses(attempt, "add, remove or reorder").await?;
    }
    fenced
        .refuses(remove("/metadata/annotations"), "registration's metadata")
        .await?;
    fenced
        .refuses(
            Attempt::merge(&format!("{REGISTRATIONS}/other"), json!({})),
            RBAC,
        )
        .await?;
    fenced.refuses(Attempt::delete(&path), RBAC).await?;
    for bundle in ["YQ==", "Yg=="] {
        fenced
            .allows(set("/webhooks/0/clientConfig/caBundle", json!(bundle)))
            .await?;
    }
    Ok(())
}

async fn only_its_own_lease_can_be_created(fenced: &Fenced) -> Result<()> {
    let lease = |namespace: &str, name: &str| {
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases");
        Attempt::post(&path, json!({"metadata": {"name": name}}))
    };
    let (namespace, name) = (&fenced.pullkey.namespace.name, &fenced.pullkey.name);

    fenced
        .refuses(lease(namespace, "kube-scheduler"), "only its own Lease")
        .await?;
    fenced.refuses(lease("default", name), RBAC).await?;
    fenced.allows(lease(namespace, name)).await?;
    Ok(())
}
