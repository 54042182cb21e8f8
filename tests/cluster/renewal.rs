//! Tokens that expire while the test runs.

use std::time::Duration;

use anyhow::Result;
use lab::{Lab, PullSecret, azure::Fault, clock_passes, crane, eventually, kubectl, until};
use serde_json::json;

#[tokio::test]
async fn twenty_second_tokens_are_renewed_in_place_though_another_registry_fails() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.prepare().await?;
    let failing = setup.another_registry();
    for registry in [&setup.registry, &failing] {
        registry.set_token_lifetime(Duration::from_secs(20));
    }
    let registries = json!([{"server": failing.host}, {"server": setup.registry.host}]);
    setup
        .pullkey
        .install(json!({"registries": registries}))
        .await?;
    let namespace = setup.namespace().await?;
    setup.pullkey.secret_for(&namespace, &failing.host).await?;
    failing.fail(&Fault::Hang);

    let first = setup.secret(&namespace).await?;
    let second = setup.renewal(&namespace, &first).await?;
    let third = setup.renewal(&namespace, &second).await?;
    let fourth = setup.renewal(&namespace, &third).await?;
    assert_eq!(fourth.uid(), first.uid());
    assert_eq!(
        fourth.password(&failing.host)?,
        third.password(&failing.host)?
    );

    clock_passes(first.expires_at()?).await?;
    assert!(
        !setup
            .registry
            .honours(first.password(&setup.registry.host)?)
    );
    namespace.run(&setup.image).await?;
    let tags = eventually("crane lists tags with the Secret", || async {
        let list = crane(&["ls", setup.image.trim_end_matches(":1")]);
        let secret = setup.secret(&namespace).await?;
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
