//! How the server reaches Azure and the API server: through a proxy, and trusting another CA.

use anyhow::Result;
use lab::{Lab, LocalServer, PullSecret, azure::Role, kubectl, pullkey};
use serde_json::{Value, json};

const ENTRA: &str = "login.microsoftonline.com:443";

/// A server that is not running yet, and a configuration that works.
async fn local_server(lab: &Lab) -> Result<(LocalServer, Value)> {
    let (tenant, server) = (lab.azure.tenant(), lab.local_server().await?);
    let (application, registry) = (tenant.application(), tenant.registry());
    registry.grant(&application, Role::AcrPull);
    let config = json!({
        "identities": {"default": server.files.service_principal(&application)?},
        "registries": [{"server": registry.host}],
    });
    Ok((server, config))
}

/// This takes both Azure and the API server.
async fn serves_a_namespace(server: &LocalServer) -> Result<()> {
    let namespace = server.namespace(json!({})).await?;
    let has_token = |secret: &PullSecret| !secret.hosts().is_empty();
    server
        .secret(&namespace, "it has a token", has_token)
        .await?;
    Ok(())
}

#[tokio::test]
async fn an_extra_ca_is_trusted_beside_the_kubeconfigs_or_the_systems() -> Result<()> {
    let lab = Lab::join().await?;
    let (mut server, config) = local_server(&lab).await?;
    let other = rcgen::generate_simple_self_signed(["other.example".into()])?;
    let other = &server.files.write("other.crt", other.cert.pem())?;
    let right = &server.files.write("right.crt", lab.ca()?)?;
    let mut kubeconfig = kubectl(&["config", "view", "--raw", "--output=json"])
        .json()
        .await?;

    for (in_kubeconfig, system, extra) in [
        (Some(other), other, other),
        (Some(other), other, right),
        (Some(right), right, other),
        (None, other, right),
        (None, right, other),
    ] {
        let cluster = &mut kubeconfig["clusters"][0]["cluster"];
        *cluster = json!({"server": cluster["server"], "certificate-authority": in_kubeconfig});
        let file = server.files.write("kubeconfig", kubeconfig.to_string())?;
        let flags = ["--kubeconfig", &file, "--extra-ca", extra];
        server
            .start_with(config.clone(), |serve| {
                serve.args(&flags).env("SSL_CERT_FILE", system)
            })
            .await?;
        if [system, extra].contains(&right) {
            serves_a_namespace(&server).await?;
        } else {
            server.logged("will keep trying: the API server could not be reached: its certificate was not signed by a trusted CA").await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn with_a_kubeconfig_the_api_server_is_proxied_unless_it_is_exempt() -> Result<()> {
    let lab = Lab::join().await?;
    let (mut server, config) = local_server(&lab).await?;
    for (scheme, exempt) in [
        ("http://", true),
        ("http://", false),
        ("", false),
        ("socks5://me:pw@", false),
    ] {
        let proxy = lab.proxy().await?;
        let host = proxy.api_server.trim_end_matches(":443");
        let no_proxy = format!("{},", if exempt { host } else { "other.example" });
        server
            .start_with(config.clone(), |serve| {
                serve
                    .env("HTTPS_PROXY", proxy.url.replace("http://", scheme))
                    .env("NO_PROXY", &no_proxy)
            })
            .await?;
        serves_a_namespace(&server).await?;
        let targets = proxy.take_targets();
        assert!(targets.contains(&ENTRA.into()), "{targets:?}");
        assert_eq!(targets.contains(&proxy.api_server), !exempt, "{targets:?}");
    }
    Ok(())
}

#[tokio::test]
async fn in_a_pod_the_api_server_is_proxied_only_on_request() -> Result<()> {
    let lab = Lab::join().await?;
    let (setup, proxy) = (lab.prepare().await?, lab.proxy().await?);
    let api_server_was_proxied = async || {
        setup.secret(&setup.namespace().await?).await?;
        let targets = proxy.take_targets();
        assert!(targets.contains(&ENTRA.into()), "{targets:?}");
        anyhow::Ok(targets.contains(&proxy.api_server))
    };

    let mut values = json!({"proxy": {"httpsProxy": proxy.url}});
    setup.pullkey.install(values.clone()).await?;
    assert!(!api_server_was_proxied().await?);
    values["proxy"]["apiServer"] = true.into();
    setup.pullkey.upgrade(values).await?;
    assert!(api_server_was_proxied().await?);
    Ok(())
}

#[tokio::test]
async fn an_unusable_proxy_for_the_api_server_stops_start_up_and_is_not_quoted() -> Result<()> {
    let lab = Lab::join().await?;
    let (server, config) = local_server(&lab).await?;
    let config = server.files.write("config.yaml", config.to_string())?;
    for proxy in ["", "ftp://user:hunter2@proxy.example:3128"] {
        let serve = pullkey(&["serve", "--proxy-api-server", "--config", &config]);
        let failure = serve.env("HTTPS_PROXY", proxy).failure().await?;
        assert!(
            failure.contains("such as http://proxy.example:3128"),
            "{failure}"
        );
        assert!(!failure.contains("hunter2"), "{failure}");
    }
    Ok(())
}
