//! Tokens that expire while the test runs.

use std::time::Duration;

use anyhow::Result;
use lab::{
    Lab, PullSecret,
    azure::{Fault, Role},
    clock_passes, crane, eventually, kubectl, until,
};
use serde_json::json;

#[tokio::test]
async fn twenty_second_tokens_are_renewed_in_place_though_another_registry_fails() -> Result<()> {
    let lab = Lab::join().await?;
    let (tenant, mut server) = (lab.azure.tenant(), lab.local_server().await?);
    let application = tenant.application();
    let [failing, registry] = [(); 2].map(|()| {
        let registry = tenant.registry();
        registry.grant(&application, Role::AcrPull);
        registry
    });
    let (host, image) = (&registry.host, lab.push(&registry, "shop/api:1").await?);
    for registry in [&registry, &failing] {
        registry.set_token_lifetime(Duration::from_secs(20));
    }
    let config = json!({
        "identities": {"default": server.files.service_principal(&application)?},
        "registries": [{"server": failing.host}, {"server": host}],
    });
    server.start(config).await?;
    let namespace = server.namespace(json!({})).await?;
    server.token(&namespace, &failing.host, None).await?;
    failing.fail(&Fault::Hang);

    let first = server.token(&namespace, host, None).await?;
    let second = server.token(&namespace, host, Some(&first)).await?;
    let third = server.token(&namespace, host, Some(&second)).await?;
    let fourth = server.token(&namespace, host, Some(&third)).await?;
    assert_eq!(fourth.uid(), first.uid());
    assert_eq!(
        fourth.password(&failing.host)?,
        third.password(&failing.host)?
    );

    clock_passes(first.expires_at()?).await?;
    assert!(!registry.honours(first.password(host)?));
    namespace
        .running(&server.create_pod(&namespace, &image).await?)
        .await?;
    let tags = eventually("crane lists tags with the Secret", || async {
        let list = crane(&["ls", image.trim_end_matches(":1")]);
        let secret = server.token(&namespace, host, None).await?;
        list.docker_config(&secret.config).run().await
    });
    assert_eq!(tags.await?, "1\n");
    Ok(())
}

#[tokio::test]
async fn secrets_are_renewed_and_revoked_after_a_restart_with_no_webhook_registration() -> Result<()>
{
    let lab = Lab::join().await?;
    let setup = lab.setup(json!({"renewEvery": "3s"})).await?;
    let (pullkey, name) = (&setup.pullkey, setup.pullkey.secret_name());
    let (kept, revoked) = (
        setup.served_namespace().await?,
        setup.served_namespace().await?,
    );
    pullkey.scale(0).await?;
    kubectl(&["delete", "mutatingwebhookconfiguration", &pullkey.name])
        .run()
        .await?;
    let old = setup.secret(&kept).await?;

    // It never becomes ready, so there is no rollout to wait for.
    let scale = ["scale", "deployment", &pullkey.name, "--replicas=1"];
    pullkey.namespace.kubectl(&scale).run().await?;
    setup
        .renewal(&kept, &setup.renewal(&kept, &old).await?)
        .await?;
    kept.run(&setup.image).await?;

    revoked.label(json!({"pullkey/inject": "disabled"})).await?;
    let is_empty = |secret: &PullSecret| secret.hosts().is_empty();
    until("its token is gone", || revoked.pull_secret(&name), is_empty).await?;
    Ok(())
}
