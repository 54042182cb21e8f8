//! Each way to sign in.

use std::{os::unix::fs::symlink, time::Duration};

use anyhow::Result;
use lab::{
    Lab, StandIn,
    azure::{FEDERATION_AUDIENCE, Fault, Role},
};
use serde_json::{Value, json};

use super::{Workstation, assert_says};

#[tokio::test]
async fn a_service_principal_signs_in_with_whatever_azures_tools_wrote() -> Result<()> {
    let desk = Workstation::new().await?;
    let estate = desk.estate()?;
    let (app, tenant) = (&estate.application, &estate.tenant);
    let secret = app.add_secret();
    let secret_file = desk.files.write("secret", &secret)?;
    let pem = desk.files.write("sp.pem", app.add_certificate()?)?;
    let file = |name, contents: Value| -> Result<Value> {
        let path = desk.files.write(name, format!("{contents:#}"))?;
        Ok(json!({"type": "servicePrincipal", "credentialsFile": path}))
    };
    let with_certificate = |path: &str| json!({"appId": app.client_id, "password": null, "fileWithCertAndPrivateKey": path, "tenant": tenant.domain});
    let mut moved = file("moved.json", with_certificate("/home/someone/sp.pem"))?;
    moved["certificateFile"] = pem.as_str().into();

    let identities = [
        app.identity("servicePrincipal", json!({"clientSecretFile": secret_file})),
        app.identity("servicePrincipal", json!({"certificateFile": pem})),
        file("default.json", app.add_credentials())?,
        file("create-cert.json", with_certificate(&pem))?,
        moved,
        file(
            "json-auth.json",
            json!({
                "clientId": app.client_id, "clientSecret": secret, "tenantId": tenant.id,
                "subscriptionId": tenant.subscription, "galleryEndpointUrl": null,
                "activeDirectoryEndpointUrl": tenant.cloud.authority(),
            }),
        )?,
        file(
            "azure.json",
            json!({
                "cloud": "AzurePublicCloud", "tenantId": tenant.id, "aadClientId": app.client_id,
                "aadClientSecret": secret, "useManagedIdentityExtension": false,
                "userAssignedIdentityID": "", "aadClientCertPath": "", "cloudProviderBackoffRetries": 6,
            }),
        )?,
    ];
    let signs_in = |identity| estate.case_as(identity).ends("ok", &[&app.client_id]);
    desk.expect(&identities.map(signs_in)).await?;
    Ok(())
}

#[tokio::test]
async fn a_federated_token_signs_in_or_the_credential_to_register_is_spelled_out() -> Result<()> {
    let lab = Lab::join().await?;
    let desk = Workstation::in_reach_of(StandIn::clone(&lab))?;
    let (estate, namespace) = (desk.estate()?, lab.namespace().await?);
    let token = namespace.account_token("default", FEDERATION_AUDIENCE);
    let token = desk.files.write("token", token.await?)?;
    let issuer = lab.issuer.as_str();
    let subject = format!("system:serviceaccount:{}:default", namespace.name);
    let trusting = |issuer, subject, audience| {
        let identity = estate.tenant.managed_identity();
        identity.add_federated_credential(issuer, subject, audience);
        estate.registry.grant(&identity, Role::AcrPull);
        estate.case_as(identity.identity("workloadIdentity", json!({"tokenFile": token})))
    };
    let advice = format!("issuer {issuer}, subject {subject} and audience {FEDERATION_AUDIENCE}");
    desk.expect(&[
        trusting(issuer, &subject, FEDERATION_AUDIENCE),
        trusting(issuer.trim_end_matches('/'), &subject, FEDERATION_AUDIENCE)
            .fails(&["AADSTS700211", &advice]),
        trusting(issuer, &subject, "api://other").fails(&["AADSTS700212", &advice]),
        trusting(issuer, "system:serviceaccount:a:b", FEDERATION_AUDIENCE)
            .fails(&["AADSTS700213", &advice]),
        estate
            .case_as(json!({"type": "namespace", "tenantId": estate.tenant.id}))
            .ends("notChecked", &["pullkey doctor"]),
    ])
    .await?;
    Ok(())
}

#[tokio::test]
async fn a_managed_identity_is_the_systems_or_is_named_by_any_of_its_ids() -> Result<()> {
    let desk = Workstation::new().await?;
    let estate = desk.estate()?;
    let tenant = &estate.tenant;
    let [system, kubelet, powerless] = [(); 3].map(|()| tenant.managed_identity());
    estate.registry.grant(&system, Role::AcrPull);
    estate.registry.grant(&kubelet, Role::AcrPull);
    let (vm, node, updating) = (tenant.machine()?, tenant.machine()?, tenant.machine()?);
    vm.set_system_identity(&system);
    vm.attach(&powerless);
    vm.set_token_age(Duration::from_hours(23));
    node.attach(&powerless);
    node.attach(&kubelet);
    updating.fail(&Fault::Status(410));

    let on = |endpoint: &str, mut identity: Value| {
        identity["type"] = "managedIdentity".into();
        identity["endpoint"] = endpoint.into();
        estate.case_as(identity)
    };
    desk.expect(&[
        on(&vm.endpoint, json!({})),
        on(&node.endpoint, json!({"clientId": kubelet.client_id})),
        on(&node.endpoint, json!({"objectId": kubelet.object_id})),
        on(&node.endpoint, json!({"resourceId": kubelet.resource_id})),
        on(&node.endpoint, json!({})).fails(&["several", "clientId"]),
        on(&node.endpoint, json!({"clientId": system.client_id})).fails(&["not attached"]),
        on(&updating.endpoint, json!({})).fails(&["is updating", "HTTP 410"]),
    ])
    .await?;
    assert_eq!(updating.calls().len(), 1, "the library must not retry");
    Ok(())
}

#[tokio::test]
async fn a_proxy_carries_calls_to_azure_but_never_to_the_metadata_service() -> Result<()> {
    let desk = Workstation::new().await?;
    let (estate, proxy) = (desk.estate()?, desk.lab.proxy().await?);
    let (machine, identity) = (estate.tenant.machine()?, estate.tenant.managed_identity());
    machine.attach(&identity);
    estate.registry.grant(&identity, Role::AcrPull);
    let managed = json!({"type": "managedIdentity", "endpoint": machine.endpoint});
    let cases = [estate.case(), estate.case_as(managed)];

    let registry = format!("{}:443", estate.registry.host);
    let entra = "login.microsoftonline.com:443";
    for (no_proxy, expected) in [("", vec![&registry, entra]), (".azurecr.io", vec![entra])] {
        let mut check = desk.check_of(&cases, json!({}))?.env("NO_PROXY", no_proxy);
        for variable in ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY"] {
            check = check.env(variable, &proxy.url);
        }
        desk.expect_of(check, &cases).await?;
        let mut targets = proxy.take_targets();
        targets.sort();
        targets.dedup();
        assert_eq!(targets, expected);
    }
    assert_eq!(machine.calls().len(), 2);
    Ok(())
}

#[tokio::test]
async fn with_no_other_identity_it_is_the_user_of_az_login() -> Result<()> {
    let desk = Workstation::new().await?;
    let estate = desk.estate()?;
    let user = estate.tenant.user();
    estate.registry.grant(&user, Role::Owner);
    let az = estate.tenant.az_login(&user)?;
    let check = || desk.check(&["--registry", &estate.registry.host]);

    let output = desk.run(check().env("PATH", az.path()?)).await?;
    assert!(output.succeeded(), "{output:?}");
    assert_says(&output.stdout, &["(azureCli)", "You can also push"]);

    let elsewhere = check().env("AZURE_TENANT_ID", desk.lab.azure.tenant().id);
    let output = desk.run(elsewhere.env("PATH", az.path()?)).await?;
    assert_says(&output.stdout, &["FAILED", "Run `az login`"]);

    let bare = desk.files.path();
    symlink(env!("CARGO_BIN_EXE_pullkey"), bare.join("pullkey"))?;
    let output = desk.run(check().env("PATH", bare)).await?;
    assert_says(&output.stdout, &["FAILED", "`az` is not installed"]);
    Ok(())
}
