//! Tokens that expire while the test runs.

use std::time::Duration;

use anyhow::Result;
use lab::{Lab, azure::Fault, clock_passes, crane, eventually};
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
