//! Starting with a bad configuration, or with no Azure.

use anyhow::Result;
use futures::future::try_join_all;
use lab::{Lab, Namespace, Setup, azure::Fault, idle_pod, pull_secrets, pullkey, until};
use serde_json::json;

use crate::pods::{unnamed_pod, warned};

#[tokio::test]
async fn a_bad_configuration_stops_start_up_with_the_key_the_problem_and_the_fix() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let file = directory.path().join("config.yaml");
    let identity = "identities: {default: {type: servicePrincipal, credentialsFile: /no/sp.json}}";
    for (registries, expected) in [
        ("[]", ["registries", "--registry"]),
        (
            "[{server: a.azurecr.io, namespace: [shop]}]",
            ["registries[0].namespace", "namespaces"],
        ),
        (
            "[{server: a.azurecr.io.example.test}]",
            ["registries[0].server", "not an ACR login server"],
        ),
        (
            "[{server: a.azurecr.io}, {server: a.azurecr.io, namespaces: [shop]}]",
            ["registries[1].server", "never be used"],
        ),
    ] {
        std::fs::write(&file, format!("registries: {registries}\n{identity}"))?;
        let failure = pullkey(&["serve", "--config"]).arg(&file).failure().await?;
        assert!(
            expected.iter().all(|part| failure.contains(part)),
            "{failure}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn without_azure_it_becomes_ready_patches_pods_and_stalls_no_namespace() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.setup(json!({})).await?;
    let (name, pod) = (setup.pullkey.secret_name(), idle_pod(&setup.image));
    let served = setup.served_namespace().await?;
    let good = setup.secret(&served).await?;

    // With no replica at all, a pod still inherits from its account.
    setup.pullkey.scale(0).await?;
    assert_eq!(pull_secrets(&served.try_pod(&pod).await?.body), [&*name]);
    setup.tenant.fail(&Fault::Hang);
    setup.pullkey.scale(1).await?;

    let labelled = no_account_waits_for_azure(&lab, &setup).await?;

    let late = &labelled[0];
    let reply = warned(late, &unnamed_pod(&setup.image), "No token for").await?;
    assert_eq!(pull_secrets(&reply.body), [&*name]);
    setup.tenant.fail(&Fault::Unavailable);
    let event = late.event("CredentialUnavailable").await?;
    assert!(event.contains(&setup.registry.host), "{event}");
    assert_eq!(served.create("pods", &pod).await?.warnings, [""; 0]);
    assert_eq!(setup.secret(&served).await?.version(), good.version());

    setup.tenant.recover();
    for namespace in &labelled {
        namespace.account_lists("default", &[&name]).await?;
    }
    setup.secret(late).await?;
    Ok(())
}

/// Kubernetes makes `default` accounts one at a time, so the way to stall an unlabelled namespace
/// is to let the API server time out on each labelled one before it. Returns the labelled ones.
async fn no_account_waits_for_azure(lab: &Lab, setup: &Setup) -> Result<Vec<Namespace>> {
    // The warning shows that pullkey answered before that timeout, with Azure still silent.
    let (first, account) = (
        setup.namespace().await?,
        json!({"metadata": {"generateName": "new-"}}),
    );
    first.account("default").await?;
    let reply = until(
        "pullkey answers for an account",
        || first.create("serviceaccounts", &account),
        |reply| reply.warnings.concat().contains("No token for"),
    );
    assert_eq!(pull_secrets(&reply.await?.body), [""; 0]);

    // A review that the API server gives up on is dropped, and not counted.
    let answered = async || {
        let metrics = setup.pullkey.metrics().await?;
        anyhow::Ok(metrics.count("pullkey_admissions_total", &[("kind", "serviceaccount")]))
    };
    let before = answered().await?;
    let labelled = try_join_all((0..20).map(|_| setup.namespace())).await?;
    lab.namespace().await?.account("default").await?;
    for namespace in &labelled {
        assert_eq!(pull_secrets(&namespace.account("default").await?), [""; 0]);
    }
    // A busy machine may lose a few. Waiting for Azure would lose them all.
    let answered = answered().await? - before;
    assert!(answered >= 10, "{answered} of 20 were answered in time");
    Ok(labelled)
}
