//! No token or secret reaches anything that pullkey says.

use anyhow::Result;
use lab::{Lab, azure::Role};
use serde_json::json;

use crate::pods::{unnamed_pod, warned};

#[tokio::test]
async fn no_secret_shows_in_a_log_an_event_a_warning_or_a_metric() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.prepare().await?;
    let (pullkey, application) = (&setup.pullkey, setup.tenant.application());
    setup.registry.grant(&application, Role::AcrPull);
    let (valid, expired) = (application.add_secret(), application.add_secret());
    application.expire_secret(&expired);
    let files = [("valid", valid.as_bytes()), ("expired", expired.as_bytes())];
    pullkey.namespace.put_secret("principal", &files).await?;
    let identity = |key| {
        json!({
            "type": "servicePrincipal",
            "tenantId": application.tenant_id,
            "clientId": application.client_id,
            "clientSecretRef": {"name": "principal", "key": key},
        })
    };
    let (host, no_role) = (&setup.registry.host, setup.tenant.registry());
    let values = json!({
        "log": {"level": "debug"},
        "identities": {"default": identity("valid"), "expired": identity("expired")},
        "registries": [
            {"server": host, "namespaces": ["test-*"]},
            {"server": host, "namespaces": ["expired-*"], "identity": "expired"},
            {"server": no_role.host, "namespaces": ["refused-*"]},
        ],
    });
    pullkey.install(values).await?;

    let served = setup.served_namespace().await?;
    let secret = setup.secret(&served).await?;
    assert!(lab.azure.leak_in(&secret.config.to_string()).is_some());
    assert!(!secret.config.to_string().contains(&valid));

    // Somebody's policy repeats the Secret that it refuses.
    let quoted = lab.namespace().await?;
    let quote = "'not this: ' + object.data['.dockerconfigjson']";
    let probe = ["create", "secret", "generic", "probe"];
    let policy = quoted
        .refuse(("CREATE", "secrets"), "true", quote, &probe)
        .await?;
    setup.opt_in(&quoted).await?;
    let unknown = pullkey.opted_in_namespace_like("expired").await?;
    let refused = pullkey.opted_in_namespace_like("refused").await?;

    let mut said = String::new();
    for (namespace, warning, reason) in [
        (&quoted, "not this: [redacted]", "SecretWriteFailed"),
        (&unknown, "AADSTS7000222", "CredentialUnavailable"),
        (&refused, "AcrPull", "CredentialUnavailable"),
    ] {
        let reply = warned(namespace, &unnamed_pod("busybox"), warning).await?;
        said += &reply.warnings.concat();
        said += &namespace.event(reason).await?;
    }
    said += &pullkey.logs().await?;
    said += &pullkey.metrics().await?.text;
    said += &json!(secret.object.metadata).to_string();
    assert_eq!(lab.azure.leak_in(&said), None);
    // How a docker config starts, in a Secret's base64.
    assert!(!said.contains("eyJhdXRocyI6"));
    policy.remove().await
}
