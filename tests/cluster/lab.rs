//! The lab itself, without pullkey. The other tests mean something only if these hold.

use std::time::Duration;

use anyhow::{Context, Result};
use lab::{
    Lab, StandIn,
    azure::{
        Claims, Cloud, FEDERATION_AUDIENCE, Mode, Registry, Role, TOKEN_USER, UNRESOLVABLE_REGISTRY,
    },
    crane, docker_config, eventually, pod,
};
use serde_json::Value;

async fn post(url: &str, form: &[(&str, &str)], field: &str) -> Result<String> {
    let reply: Value = reqwest::Client::new()
        .post(url)
        .form(form)
        .send()
        .await?
        .json()
        .await?;
    Ok(reply[field]
        .as_str()
        .with_context(|| format!("{url} answered {reply}"))?
        .to_owned())
}

async fn exchange(registry: &Registry, entra_token: &str) -> Result<String> {
    let form = [
        ("grant_type", "access_token"),
        ("service", &registry.host),
        ("access_token", entra_token),
    ];
    post(
        &format!("https://{}/oauth2/exchange", registry.host),
        &form,
        "refresh_token",
    )
    .await
}

/// A docker config whose password is an access token for `scope`.
async fn scoped(registry: &Registry, scope: &str) -> Result<Value> {
    let (host, owner) = (&registry.host, registry.owner_password()?);
    let form = [
        ("grant_type", "refresh_token"),
        ("service", host),
        ("scope", scope),
        ("refresh_token", &owner),
    ];
    let token = post(
        &format!("https://{host}/oauth2/token"),
        &form,
        "access_token",
    )
    .await?;
    Ok(docker_config(host, TOKEN_USER, &token))
}

#[tokio::test]
async fn the_kubelet_pulls_with_a_hand_made_secret_and_not_without_one() -> Result<()> {
    let lab = Lab::join().await?;
    let (tenant, namespace) = (lab.azure.tenant(), lab.namespace().await?);
    let (identity, registry) = (tenant.managed_identity(), tenant.registry());
    registry.grant(&identity, Role::AcrPull);
    lab.federate(&identity, &namespace.name, "default");
    let image = lab.push(&registry, "shop/api:1").await?;

    let form = [
        ("grant_type", "client_credentials"),
        ("client_id", &identity.client_id),
        ("scope", "https://containerregistry.azure.net/.default"),
        (
            "client_assertion_type",
            "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
        ),
        (
            "client_assertion",
            &namespace
                .account_token("default", FEDERATION_AUDIENCE)
                .await?,
        ),
    ];
    let url = format!(
        "{}/{}/oauth2/v2.0/token",
        tenant.cloud.authority(),
        tenant.id
    );
    let password = exchange(&registry, &post(&url, &form, "access_token").await?).await?;
    namespace
        .create_pull_secret(
            "by-hand",
            &docker_config(&registry.host, TOKEN_USER, &password),
        )
        .await?;

    let mut manifest = pod(&image);
    manifest["spec"]["imagePullSecrets"] = serde_json::json!([{"name": "by-hand"}]);
    namespace
        .running(&namespace.create_pod(&manifest).await?)
        .await?;

    // The node has the image by now, which must not help.
    let failure = namespace.fail_to_pull(&image).await?;
    assert!(failure.contains("401"), "{failure}");
    Ok(())
}

#[tokio::test]
async fn an_access_token_opens_its_own_scope_and_no_more() -> Result<()> {
    let lab = StandIn::join().await?;
    let registry = lab.azure.tenant().registry();
    let (image, other) = (
        lab.push(&registry, "shop/api:1").await?,
        lab.push(&registry, "bank/api:1").await?,
    );
    let repository = image.trim_end_matches(":1");

    for claims in [Claims::Current, Claims::Capitalised, Claims::Bare] {
        registry.set(|switches| switches.claims = claims);
        let pull = scoped(&registry, "repository:shop/api:pull").await?;
        crane(&["manifest", &image])
            .docker_config(&pull)
            .run()
            .await?;
        for refused in [
            &["manifest", &other][..],
            &["tag", &image, "2"],
            &["ls", repository],
        ] {
            let failure = crane(refused).docker_config(&pull).failure().await?;
            assert!(failure.contains("UNAUTHORIZED"), "{claims:?}: {failure}");
        }
        let list = scoped(&registry, "repository:shop/api:pull,metadata_read").await?;
        assert_eq!(
            crane(&["ls", repository])
                .docker_config(&list)
                .run()
                .await?,
            "1\n"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_token_stops_working_when_it_expires_or_the_mode_changes() -> Result<()> {
    let lab = StandIn::join().await?;
    let registry = lab.azure.tenant().registry();
    let image = lab.push(&registry, "shop/api:1").await?;
    let fetch = |config| crane(&["manifest", &image]).docker_config(config);

    let lasting = scoped(&registry, "repository:shop/api:pull").await?;
    registry.set_token_lifetime(Duration::from_secs(1));
    let brief = scoped(&registry, "repository:shop/api:pull").await?;
    eventually("the brief token is refused", || fetch(&brief).failure()).await?;
    fetch(&lasting).run().await?;
    registry.switch_to(Mode::Abac);
    fetch(&lasting).failure().await?;
    Ok(())
}

#[tokio::test]
async fn a_wildcard_grants_nothing_unless_the_switch_is_on() -> Result<()> {
    let lab = StandIn::join().await?;
    let registry = lab.azure.tenant().registry();
    let image = lab.push(&registry, "shop/api:1").await?;

    for honoured in [false, true] {
        registry.set(|switches| switches.wildcards = honoured);
        let wildcard = scoped(&registry, "repository:*:pull").await?;
        let output = crane(&["manifest", &image])
            .docker_config(&wildcard)
            .output()
            .await?;
        assert_eq!(output.succeeded(), honoured, "{}", output.text());
    }
    Ok(())
}

#[tokio::test]
async fn every_cloud_has_hashed_and_regional_hosts() -> Result<()> {
    let lab = StandIn::join().await?;
    for cloud in Cloud::ALL {
        let tenant = lab.azure.tenant_in(cloud);
        let (application, registry) = (tenant.application(), tenant.hashed_registry());
        registry.grant(&application, Role::AcrPull);
        lab.push(&registry, "shop/api:1").await?;

        let form = [
            ("grant_type", "client_credentials"),
            ("client_id", &application.client_id),
            ("client_secret", &application.add_secret()),
            ("scope", &format!("{}/.default", cloud.registry_audience())),
        ];
        let url = format!("{}/{}/oauth2/v2.0/token", cloud.authority(), tenant.domain);
        let password = exchange(&registry, &post(&url, &form, "access_token").await?).await?;
        let regional = registry.regional_host();
        let config = docker_config(&regional, TOKEN_USER, &password);
        assert_eq!(
            crane(&["catalog", &regional])
                .docker_config(&config)
                .run()
                .await?,
            "shop/api\n"
        );
    }
    assert!(
        tokio::net::lookup_host((UNRESOLVABLE_REGISTRY, 443))
            .await
            .is_err()
    );
    Ok(())
}

#[tokio::test]
async fn the_issuer_publishes_the_keys_of_the_cluster() -> Result<()> {
    let lab = Lab::join().await?;
    let discovery: Value = reqwest::get(format!("{}.well-known/openid-configuration", lab.issuer))
        .await?
        .json()
        .await?;
    let published: Value = reqwest::get(discovery["jwks_uri"].as_str().context("no jwks_uri")?)
        .await?
        .json()
        .await?;
    assert_eq!(
        published,
        lab::kubectl(&["get", "--raw", "/openid/v1/jwks"])
            .json()
            .await?
    );
    Ok(())
}
