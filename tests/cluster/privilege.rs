//! A namespace gets no more than it was granted, as the real registry sees it.

use anyhow::Result;
use lab::{
    Command, Lab, Namespace, PullSecret,
    azure::{Endpoint, Fault, Mode, Role},
    crane,
};
use serde_json::json;

use crate::check::assert_says;

fn push(lab: &Lab, secret: &PullSecret, image: &str) -> Command {
    let push = crane(&["push"]).arg(lab.directory.join("busybox.tar"));
    push.arg(image).docker_config(&secret.config)
}

#[tokio::test]
async fn an_identity_that_can_push_is_scoped_or_withheld_unless_that_is_allowed() -> Result<()> {
    let lab = Lab::join().await?;
    let (tenant, mut server) = (lab.azure.tenant(), lab.local_server().await?);
    let (application, registry) = (tenant.application(), tenant.registry());
    registry.grant(&application, Role::AcrPush);
    let (host, image) = (&registry.host, lab.push(&registry, "shop/api:1").await?);
    let other_image = lab.push(&registry, "bank/api:1").await?;
    let registries = json!([
        {"server": host, "namespaces": ["shop-*"], "repositories": ["shop/api", "shop/web"]},
        {"server": host, "namespaces": ["ci-??????"], "allowPush": true},
        {"server": host},
    ]);
    let identities = json!({"default": server.files.service_principal(&application)?});
    let config = json!({"identities": identities, "registries": registries, "renewEvery": "5s"});
    server.start(config).await?;
    let namespace = |prefix| server.namespace_like(prefix);
    let runs = async |namespace: &Namespace, image: &str| {
        namespace
            .running(&server.create_pod(namespace, image).await?)
            .await
    };
    let fails_to_pull = async |namespace: &Namespace, image: &str| {
        namespace
            .pull_failure(&server.create_pod(namespace, image).await?)
            .await
    };
    let new_image = format!("{host}/shop/api:2");

    let shop = namespace("shop").await?;
    let scoped = server.token(&shop, host, None).await?;
    let (_, refusal) = tokio::try_join!(runs(&shop, &image), fails_to_pull(&shop, &other_image))?;
    assert_says(&refusal, &["authoriz"]);
    let list = |name| crane(&["ls", &format!("{host}/{name}")]).docker_config(&scoped.config);
    assert_eq!(list("shop/api").run().await?.trim(), "1");
    for refused in [
        list("bank/api"),
        push(&lab, &scoped, &new_image),
        crane(&["delete", &image]).docker_config(&scoped.config),
    ] {
        assert_says(&refused.failure().await?, &["UNAUTHORIZED"]);
    }

    // A glob matches the whole name, so this one falls through to the last entry.
    let other = namespace("my-shop").await?;
    let ways_out = ["withheld", "List `repositories`", "pull-only identity"];
    assert_says(&other.event("CredentialUnavailable").await?, &ways_out);
    assert_says(&server.logs()?, &ways_out);
    fails_to_pull(&other, &image).await?;

    let ci = namespace("ci").await?;
    push(&lab, &server.token(&ci, host, None).await?, &new_image)
        .run()
        .await?;

    // Scoped tokens are still made, from the refresh token in hand.
    tenant.fail(&Fault::Unavailable);
    server.logged("is failing").await?;
    let mut secret = server.token(&shop, host, None).await?;
    for _ in 0..3 {
        secret = server.token(&shop, host, Some(&secret)).await?;
    }
    runs(&shop, &new_image).await?;
    Ok(())
}

#[tokio::test]
async fn a_narrowed_or_withdrawn_grant_reaches_the_secret_with_azure_down() -> Result<()> {
    let lab = Lab::join().await?;
    let (tenant, mut server) = (lab.azure.tenant(), lab.local_server().await?);
    let application = tenant.application();
    let identities = json!({"default": server.files.service_principal(&application)?});
    let [kept, narrowed, removed, labelled] = [(); 4].map(|()| {
        let registry = tenant.registry();
        registry.grant(&application, Role::AcrPull);
        registry
    });
    let by_label =
        json!({"server": labelled.host, "namespaceSelector": {"matchLabels": {"team": "shop"}}});
    let registries = json!([{"server": kept.host}, {"server": narrowed.host}, {"server": removed.host}, by_label]);
    server
        .start(json!({"identities": identities, "registries": registries}))
        .await?;
    let namespace = server.namespace(json!({"team": "shop"})).await?;
    let has = |count| move |secret: &PullSecret| secret.hosts().len() == count;
    let before = server.secret(&namespace, "it has all four", has(4)).await?;

    tenant.fail(&Fault::Hang);
    namespace.label(json!({"team": "bank"})).await?;
    let secret = server.secret(&namespace, "one has gone", has(3)).await?;
    assert!(secret.password(&labelled.host).is_err());

    let registries =
        json!([{"server": kept.host}, {"server": narrowed.host, "repositories": ["shop/api"]}]);
    server
        .start(json!({"identities": identities, "registries": registries}))
        .await?;
    let secret = server.secret(&namespace, "one is left", has(1)).await?;
    assert_eq!(secret.password(&kept.host)?, before.password(&kept.host)?);

    tenant.recover();
    let secret = server.secret(&namespace, "one is back", has(2)).await?;
    let claims = lab::azure::claims_of(secret.password(&narrowed.host)?).unwrap();
    assert_eq!(claims["access"][0]["name"], "shop/api");
    let scopes = narrowed.calls(Endpoint::Token).remove(0).scopes;
    assert_eq!(scopes, ["repository:shop/api:pull,metadata_read"]);
    Ok(())
}

#[tokio::test]
async fn a_token_that_has_come_to_push_is_handed_to_no_more_namespaces() -> Result<()> {
    let lab = Lab::join().await?;
    let (tenant, mut server) = (lab.azure.tenant(), lab.local_server().await?);
    let (application, registry) = (tenant.application(), tenant.registry());
    registry.switch_to(Mode::Abac);
    registry.grant(&application, Role::RepositoryReader);
    let config = json!({
        "identities": {"default": server.files.service_principal(&application)?},
        "registries": [{"server": registry.host}],
        "renewEvery": "2s",
    });
    server.start(config).await?;
    let early = server.namespace(json!({})).await?;
    let has_token = |secret: &PullSecret| !secret.hosts().is_empty();
    server.secret(&early, "it has a token", has_token).await?;

    // An ABAC registry reads the roles at each use, so the token in hand can now push too.
    registry.grant(&application, Role::RepositoryWriter);
    server.logged("withheld").await?;
    let late = server.namespace(json!({})).await?;
    assert_says(&late.event("CredentialUnavailable").await?, &["withheld"]);
    late.secret_stays_away(&server.name, late.event("CredentialUnavailable"))
        .await?;
    assert!(has_token(&early.pull_secret(&server.name).await?));
    Ok(())
}

#[tokio::test]
async fn identities_that_differ_only_in_their_endpoint_share_no_token() -> Result<()> {
    let lab = Lab::join().await?;
    let (tenant, mut server) = (lab.azure.tenant(), lab.local_server().await?);
    let (registry, mut identities, mut registries) = (tenant.registry(), json!({}), Vec::new());
    let teams = ["shop", "bank"].map(|team| (team, tenant.managed_identity()));
    for (team, identity) in &teams {
        let machine = tenant.machine()?;
        machine.set_system_identity(identity);
        registry.grant(identity, Role::AcrPull);
        identities[team] = json!({"type": "managedIdentity", "endpoint": machine.endpoint});
        let selector = json!({"matchLabels": {"team": team}});
        registries.push(
            json!({"server": registry.host, "identity": team, "namespaceSelector": selector}),
        );
    }
    server
        .start(json!({"identities": identities, "registries": registries}))
        .await?;

    let namespace = server.namespace(json!({})).await?;
    for (team, identity) in &teams {
        namespace.label(json!({"team": team})).await?;
        let is_theirs = |secret: &PullSecret| {
            secret.client_id(&registry.host).as_ref() == Some(&identity.client_id)
        };
        server
            .secret(&namespace, "it has its team's token", is_theirs)
            .await?;
    }
    Ok(())
}
