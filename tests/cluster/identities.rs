//! The identities that an installation holds itself, from the chart's values to a real pull.

use anyhow::Result;
use futures::future::try_join_all;
use lab::{
    Lab, Namespace, Setup,
    azure::{Endpoint, Fault, Mode, Principal, Role},
    from_powershell, until,
};
use serde_json::json;

/// Waits until the namespace holds a token of `identity`.
async fn holds_token_of(setup: &Setup, namespace: &Namespace, identity: &Principal) -> Result<()> {
    let holder = || async {
        Ok(setup
            .secret(namespace)
            .await?
            .client_id(&setup.registry.host))
    };
    until("the token is the identity's", holder, |holder| {
        holder.as_ref() == Some(&identity.client_id)
    })
    .await?;
    Ok(())
}

#[tokio::test]
async fn each_type_ends_in_a_real_pull_and_rotated_files_need_no_restart() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.prepare().await?;
    let (tenant, pullkey) = (&setup.tenant, &setup.pullkey);
    let [secret, certificate, file, successor] = [(); 4].map(|()| tenant.application());
    let (managed, machine) = (tenant.managed_identity(), tenant.machine()?);
    machine.attach(&managed);
    for identity in [&secret, &certificate, &file, &successor, &managed] {
        setup.registry.grant(identity, Role::AcrPull);
    }
    let put_files = async |in_file: &Principal| {
        let (password, pem) = (secret.add_secret() + "\n", certificate.add_certificate()?);
        let credentials = from_powershell(&format!("{:#}\n", in_file.add_credentials()));
        let files = [
            ("password", password.as_bytes()),
            ("sp.pem", pem.as_bytes()),
            ("sp.json", &credentials),
        ];
        pullkey.namespace.put_secret("azure", &files).await
    };
    put_files(&file).await?;

    let key = |key| json!({"name": "azure", "key": key});
    let identities = json!({
        "workload": pullkey.workload_identity(&setup.identity),
        "secret": secret.identity("servicePrincipal", json!({"clientSecretRef": key("password")})),
        "certificate": certificate.identity("servicePrincipal", json!({"certificateRef": key("sp.pem")})),
        "file": {"type": "servicePrincipal", "credentialsRef": key("sp.json")},
        "managed": {"type": "managedIdentity", "clientId": managed.client_id, "endpoint": machine.endpoint},
    });
    let holders = [
        ("secret", &secret),
        ("certificate", &certificate),
        ("file", &file),
        ("workload", &setup.identity),
        ("managed", &managed),
    ];
    let registries = holders.map(|(name, _)| {
        json!({"server": setup.registry.host, "identity": name, "namespaces": [format!("{name}-*")]})
    });
    let values = json!({"identities": identities, "registries": registries, "renewEvery": "5s"});
    pullkey.install(values).await?;

    let pulls = holders.map(async |(name, identity)| {
        let namespace = pullkey.opted_in_namespace_like(name).await?;
        holds_token_of(&setup, &namespace, identity).await?;
        namespace.run(&setup.image).await?;
        anyhow::Ok(namespace)
    });
    let namespaces = try_join_all(pulls).await?;

    for identity in [&secret, &certificate, &file] {
        identity.remove_credentials();
    }
    pullkey.logged("AADSTS7000215").await?;
    pullkey.logged("AADSTS700027").await?;
    put_files(&successor).await?;
    holds_token_of(&setup, &namespaces[2], &successor).await?;
    for namespace in &namespaces[..2] {
        let old = setup.secret(namespace).await?;
        setup.renewal(namespace, &old).await?;
    }
    let logs = pullkey.logs().await?;
    assert!(logs.contains("AADSTS7000215"), "it restarted:\n{logs}");
    assert_eq!(lab.azure.leak_in(&logs), None);
    Ok(())
}

#[tokio::test]
async fn two_tenants_share_one_secret_and_one_going_down_does_not_stop_the_other() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.prepare().await?;
    let (pullkey, home) = (&setup.pullkey, &setup.registry);
    let tenant = lab.azure.tenant();
    let (identity, partner) = (tenant.application(), tenant.hashed_registry());
    identity.add_federated_credential(&lab.issuer, &pullkey.user(), "api://partner");
    partner.grant(&identity, Role::AcrPull);
    let partner_image = lab.push(&partner, "tool:1").await?;
    let values = json!({
        "renewEvery": "3s",
        "registries": [{"server": home.host}, {"server": partner.host, "identity": "partner"}],
        "identities": {
            "default": pullkey.workload_identity(&setup.identity),
            "partner": identity.identity("workloadIdentity", json!({"audience": "api://partner"})),
        },
    });
    pullkey.install(values).await?;
    let namespace = setup.namespace().await?;
    pullkey.secret_for(&namespace, &partner.host).await?;

    tenant.fail(&Fault::Hang);
    pullkey.logged("did not answer").await?;
    let (mut secret, exchanges) = (
        setup.secret(&namespace).await?,
        partner.calls(Endpoint::Exchange).len(),
    );
    for _ in 0..2 {
        secret = setup.renewal(&namespace, &secret).await?;
    }
    assert_eq!(partner.calls(Endpoint::Exchange).len(), exchanges);
    tokio::try_join!(namespace.run(&setup.image), namespace.run(&partner_image))?;

    // The switch invalidates the token in the Secret, hours before its expiry.
    partner.grant(&identity, Role::RepositoryReader);
    partner.switch_to(Mode::Abac);
    assert!(!partner.honours(secret.password(&partner.host)?));
    tenant.recover();
    pullkey.renewal(&namespace, &partner.host, &secret).await?;
    namespace.run(&partner_image).await?;
    Ok(())
}
