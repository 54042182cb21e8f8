//! How the server treats Azure: one request at a time, with deadlines, and backing off.

use std::time::Duration;

use anyhow::{Result, ensure};
use lab::{
    A_WHILE, Lab, PullSecret,
    azure::{Call, Endpoint, FEDERATION_AUDIENCE, Fault, Role},
    throughout, until,
};
use serde_json::json;

async fn at_least(count: usize, what: &str, calls: impl Fn() -> Vec<Call>) -> Result<Vec<Call>> {
    until(what, || async { Ok(calls()) }, |calls| calls.len() >= count).await
}

#[tokio::test]
async fn calls_go_one_at_a_time_end_at_a_deadline_and_heed_retry_after() -> Result<()> {
    let lab = Lab::join().await?;
    let mut server = lab.local_server().await?;
    let mut config = json!({"renewEvery": "1s", "registries": []});
    let mut estate = |name: &str| {
        let tenant = lab.azure.tenant();
        let (application, registry) = (tenant.application(), tenant.registry());
        registry.grant(&application, Role::AcrPull);
        config["identities"][name] = server.files.service_principal(&application).unwrap();
        let entry = json!({"server": registry.host, "identity": name});
        config["registries"].as_array_mut().unwrap().push(entry);
        (tenant, registry)
    };
    let (slow_entra, slow_acr) = estate("slow");
    slow_entra.fail(&Fault::Slow(Duration::from_secs(2)));
    slow_acr.fail(&Fault::Slow(Duration::from_secs(2)));
    let (silent_entra, silent_acr) = (estate("silent-entra").0, estate("silent-acr").1);
    silent_entra.fail(&Fault::Hang);
    silent_acr.fail(&Fault::Hang);
    let (busy_entra, busy_acr) = (estate("busy-entra").0, estate("busy-acr").1);
    busy_entra.fail(&Fault::Throttled(Duration::from_mins(10)));
    busy_acr.fail(&Fault::Throttled(Duration::from_mins(10)));
    let failing = estate("failing").0;
    failing.fail(&Fault::Unavailable);
    server.start(config).await?;

    // Each of these wants every token, and none may cause a call of its own.
    let mut namespaces = Vec::new();
    for _ in 0..3 {
        namespaces.push(server.namespace(json!({})).await?);
    }
    let exchanges = || slow_acr.calls(Endpoint::Exchange);
    at_least(3, "the slow credential is renewed", exchanges).await?;
    assert_eq!(slow_entra.peak_concurrency(), 1);
    assert_eq!(slow_acr.peak_concurrency(Endpoint::Exchange), 1);

    at_least(2, "it gives up on Entra", || silent_entra.calls()).await?;
    let exchanges = || silent_acr.calls(Endpoint::Exchange);
    at_least(2, "it gives up on ACR", exchanges).await?;
    server.logged("did not answer within 5 s").await?;

    let retries = at_least(5, "a failure is retried", || failing.calls()).await?;
    for pair in retries.windows(2) {
        assert!(pair[1].at - pair[0].at >= Duration::from_millis(500));
    }
    let refusals = |calls: Vec<Call>| calls.iter().filter(|call| call.status == Some(429)).count();
    assert_eq!(refusals(busy_entra.calls()), 1);
    assert_eq!(refusals(busy_acr.calls(Endpoint::Exchange)), 1);
    Ok(())
}

#[tokio::test]
async fn the_token_file_is_read_for_each_request_and_a_late_federation_heals() -> Result<()> {
    let lab = Lab::join().await?;
    let (tenant, mut server) = (lab.azure.tenant(), lab.local_server().await?);
    let (identity, registry) = (tenant.managed_identity(), tenant.registry());
    registry.grant(&identity, Role::AcrPull);
    tenant.set(|switches| switches.flaky_federation = true);
    let namespace = server.namespace(json!({})).await?;
    lab.federate(&identity, &namespace.name, "default");

    let wrong = namespace.account_token("default", "api://other").await?;
    let file = server.files.write("token", wrong)?;
    let config = json!({
        "identities": {"default": identity.identity("workloadIdentity", json!({"tokenFile": file}))},
        "registries": [{"server": registry.host}],
        "renewEvery": "2s",
    });
    server.start(config).await?;
    let event = namespace.event("CredentialUnavailable").await?;
    assert!(event.contains("AADSTS700212"), "{event}");

    let right = namespace.account_token("default", FEDERATION_AUDIENCE);
    server.files.write("token", right.await?)?;
    let has_token = |secret: &PullSecret| !secret.hosts().is_empty();
    let first = server.secret(&namespace, "it works", has_token).await?;
    let is_new = |secret: &PullSecret| secret.config != first.config;
    server.secret(&namespace, "it is renewed", is_new).await?;
    server.logged("AADSTS70021,").await?;

    // A file that goes missing costs renewals, and nothing else.
    std::fs::remove_file(&file)?;
    server.logged("cannot read").await?;
    throughout(A_WHILE, "the token stays", || async {
        ensure!(has_token(&namespace.pull_secret(&server.name).await?));
        Ok(())
    })
    .await?;
    assert_eq!(lab.azure.leak_in(&server.logs()?), None);
    Ok(())
}
