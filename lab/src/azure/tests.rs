//! The stand-in refuses what Azure refuses. Product tests prove nothing unless it does.

use std::{net::Ipv4Addr, time::Duration};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use axum::{body::Body, http::response::Parts};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64URL};
use serde_json::{Value, json};

use super::{http::Request, jwt::Signer, *};

pub(super) const ACR: &str = "https://containerregistry.azure.net";
const ISSUER: &str = "https://issuer.test/cluster/";

pub(super) fn azure() -> Azure {
    Azure::new(Ipv4Addr::LOCALHOST.into()).unwrap()
}

/// A POST if there is a form, and else a GET.
pub(super) async fn send(
    azure: &Azure,
    url: &str,
    authorization: &str,
    form: &[(&str, &str)],
) -> (Parts, Value) {
    let url = url::Url::parse(url).unwrap();
    let body = url::form_urlencoded::Serializer::new(String::new())
        .extend_pairs(form)
        .finish();
    let request = axum::http::Request::builder()
        .method(if form.is_empty() { "GET" } else { "POST" })
        .uri(&url[url::Position::BeforePath..])
        .header("host", url.host_str().unwrap())
        .header("authorization", authorization)
        .header("content-type", "application/x-www-form-urlencoded");
    let request = Request::read(
        request.body(Body::from(body)).unwrap(),
        Ipv4Addr::LOCALHOST.into(),
    );
    let (head, body) = azure.route(request.await.unwrap()).await.into_parts();
    let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
    (head, serde_json::from_slice(&body).unwrap_or_default())
}

async fn post(azure: &Azure, url: &str, form: &[(&str, &str)]) -> (u16, Value) {
    let (head, body) = send(azure, url, "", form).await;
    (head.status.as_u16(), body)
}

fn token_url(cloud: Cloud, app: &Principal) -> String {
    format!("{}/{}/oauth2/v2.0/token", cloud.authority(), app.tenant_id)
}

/// The AADSTS code, or `None` for a token.
async fn sign_in(
    azure: &Azure,
    cloud: Cloud,
    app: &Principal,
    credential: (&str, &str),
) -> Option<u64> {
    let form = [
        ("grant_type", "client_credentials"),
        ("client_id", &app.client_id),
        ("scope", "https://containerregistry.azure.net/.default"),
        (
            "client_assertion_type",
            "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
        ),
        credential,
    ];
    let (status, body) = post(azure, &token_url(cloud, app), &form).await;
    (status != 200).then(|| body["error_codes"][0].as_u64().unwrap())
}

async fn exchange(azure: &Azure, registry: &Registry, entra_token: &str) -> Result<String, u16> {
    let form = [
        ("grant_type", "access_token"),
        ("service", &registry.host),
        ("access_token", entra_token),
    ];
    let (status, body) = post(
        azure,
        &format!("https://{}/oauth2/exchange", registry.host),
        &form,
    )
    .await;
    body["refresh_token"]
        .as_str()
        .map(str::to_owned)
        .ok_or(status)
}

/// The actions that a refresh token gets for one scope.
async fn actions(
    azure: &Azure,
    registry: &Registry,
    refresh_token: &str,
    scope: &str,
) -> Result<Value, u16> {
    let form = [
        ("grant_type", "refresh_token"),
        ("service", &registry.host),
        ("scope", scope),
        ("refresh_token", refresh_token),
    ];
    let (status, body) = post(
        azure,
        &format!("https://{}/oauth2/token", registry.host),
        &form,
    )
    .await;
    let claims = claims_of(body["access_token"].as_str().ok_or(status)?).unwrap();
    Ok(claims["access"][0]["actions"].clone())
}

#[tokio::test]
async fn a_secret_works_only_while_valid_and_only_in_its_own_cloud() {
    let azure = azure();
    let app = azure.tenant_in(Cloud::China).application();
    let secret = app.add_secret();
    let attempt =
        async |cloud, secret: &str| sign_in(&azure, cloud, &app, ("client_secret", secret)).await;

    assert_eq!(attempt(Cloud::China, &secret).await, None);
    assert_eq!(attempt(Cloud::Public, &secret).await, Some(900_382));
    assert_eq!(
        attempt(Cloud::China, &format!("{secret}\n")).await,
        Some(7_000_215)
    );
    app.expire_secret(&secret);
    assert_eq!(attempt(Cloud::China, &secret).await, Some(7_000_222));
    assert!(azure.leak_in(&format!("refused {secret}")).is_some());
    assert!(azure.leak_in("refused").is_none());
}

#[tokio::test]
async fn federation_needs_the_signature_issuer_subject_audience_and_time_to_match() {
    let azure = azure();
    let app = azure.tenant().application();
    app.add_federated_credential(ISSUER, "team", FEDERATION_AUDIENCE);
    let cluster = Signer::generate().unwrap();
    let attempt = async |signer: &Signer, claim: &str, value: Value| {
        let mut claims =
            json!({"iss": ISSUER, "sub": "team", "aud": [FEDERATION_AUDIENCE], "exp": now() + 600});
        claims[claim] = value;
        sign_in(
            &azure,
            Cloud::Public,
            &app,
            ("client_assertion", &signer.sign(&claims).unwrap()),
        )
        .await
    };

    assert_eq!(attempt(&cluster, "sub", json!("team")).await, Some(90_061));
    let key = json!({"n": BASE64URL.encode(&cluster.public.modulus), "e": BASE64URL.encode(&cluster.public.exponent)});
    azure.publish_issuer(ISSUER, json!({"keys": [key]}));
    assert_eq!(attempt(&cluster, "sub", json!("team")).await, None);
    assert_eq!(
        attempt(&azure.0.signer, "sub", json!("team")).await,
        Some(700_027)
    );
    assert_eq!(
        attempt(&cluster, "iss", json!(ISSUER.trim_end_matches('/'))).await,
        Some(700_211)
    );
    assert_eq!(
        attempt(&cluster, "sub", json!("other")).await,
        Some(700_213)
    );
    assert_eq!(
        attempt(&cluster, "aud", json!(["other"])).await,
        Some(700_212)
    );
    assert_eq!(
        attempt(&cluster, "exp", json!(now() - 1)).await,
        Some(700_024)
    );
}

#[tokio::test]
async fn a_certificate_assertion_needs_the_registered_key_and_this_endpoint() {
    let azure = azure();
    let app = azure.tenant().application();
    let (own, other) = (&Signer::generate().unwrap(), &azure.0.signer);
    app.register(own);
    let url = token_url(Cloud::Public, &app);

    for (algorithm, field, hash) in [
        ("RS256", "x5t", &SHA1_FOR_LEGACY_USE_ONLY),
        ("PS256", "x5t#S256", &SHA256),
    ] {
        let header =
            json!({"alg": algorithm, field: BASE64URL.encode(digest(hash, own.certificate.der()))});
        for (signer, audience, expected) in [
            (own, &*url, None),
            (other, &url, Some(700_027)),
            (own, ACR, Some(700_023)),
        ] {
            let id = &app.client_id;
            let claims =
                json!({"iss": id, "sub": id, "aud": audience, "jti": "1", "exp": now() + 600});
            let assertion = signer.sign_with(&header, &claims).unwrap();
            assert_eq!(
                sign_in(
                    &azure,
                    Cloud::Public,
                    &app,
                    ("client_assertion", &assertion)
                )
                .await,
                expected
            );
        }
    }
}

#[tokio::test]
async fn the_exchange_needs_a_propagated_role_the_tenant_and_an_accepted_audience() {
    let azure = azure();
    let tenant = azure.tenant();
    let (registry, app, late, stranger) = (
        tenant.registry(),
        tenant.user(),
        tenant.user(),
        azure.tenant().user(),
    );
    let attempt = async |who: &Principal, audience: &str| {
        exchange(&azure, &registry, &who.token(audience).unwrap()).await
    };

    assert_eq!(attempt(&app, ACR).await, Err(401));
    registry.grant(&app, Role::AcrPull);
    registry.grant(&stranger, Role::AcrPull);
    tenant.set(|switches| switches.propagation_delay = Duration::from_hours(1));
    registry.grant(&late, Role::AcrPull);
    assert_eq!(attempt(&late, ACR).await, Err(401));
    assert_eq!(attempt(&stranger, ACR).await, Err(401));

    let arm = Cloud::Public.management_audience();
    let claims = claims_of(&attempt(&app, &arm).await.unwrap()).unwrap();
    assert_eq!(
        claims["permissions"]["actions"],
        json!(["read", "metadata/read"])
    );
    assert!(claims["exp"].as_i64().unwrap() - claims["iat"].as_i64().unwrap() > 3 * 3600);
    registry.set(|switches| switches.arm_audience = false);
    assert_eq!(attempt(&app, &arm).await, Err(401));
}

#[tokio::test]
async fn a_switch_to_abac_invalidates_tokens_and_ignores_acr_pull() {
    let azure = azure();
    let tenant = azure.tenant();
    let (registry, app) = (tenant.registry(), tenant.application());
    registry.grant(&app, Role::AcrPull);
    let entra_token = app.token(ACR).unwrap();
    let old = exchange(&azure, &registry, &entra_token).await.unwrap();
    let granted = async |token: &str, scope| actions(&azure, &registry, token, scope).await;
    assert_eq!(
        granted(&old, "repository:shop/api:pull,push").await,
        Ok(json!(["pull"]))
    );
    assert_eq!(granted(&old, "repository:*:pull").await, Ok(json!([])));

    registry.switch_to(Mode::Abac);
    assert_eq!(granted(&old, "repository:shop/api:pull").await, Err(401));
    let new = exchange(&azure, &registry, &entra_token).await.unwrap();
    assert_eq!(
        granted(&new, "repository:shop/api:pull").await,
        Ok(json!([]))
    );
    registry.grant_where(
        &app,
        Role::RepositoryReader,
        &[Condition::StartsWith("shop/".into())],
    );
    assert_eq!(
        granted(&new, "repository:shop/api:pull").await,
        Ok(json!(["pull"]))
    );
    assert_eq!(
        granted(&new, "repository:bank/api:pull").await,
        Ok(json!([]))
    );
}

#[tokio::test]
async fn a_fault_and_a_record_belong_to_one_registry() {
    let azure = azure();
    let tenant = azure.tenant();
    let (throttled, healthy) = (tenant.registry(), tenant.registry());
    throttled.fail(&Fault::Throttled(Duration::from_hours(1)));

    assert_eq!(exchange(&azure, &throttled, "token").await, Err(429));
    assert_eq!(exchange(&azure, &healthy, "token").await, Err(401));
    throttled.recover();
    assert_eq!(exchange(&azure, &throttled, "token").await, Err(401));
    let statuses: Vec<_> = throttled
        .calls(Endpoint::Exchange)
        .iter()
        .map(|call| call.status)
        .collect();
    assert_eq!(statuses, [Some(429), Some(401)]);
}

#[tokio::test]
async fn the_metadata_service_needs_its_header_and_an_unambiguous_identity() {
    let tenant = azure().tenant();
    let (machine, identity) = (tenant.machine().unwrap(), tenant.managed_identity());
    machine.attach(&identity);
    machine.attach(&tenant.managed_identity());
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()
        .unwrap();
    let ask = async |header: &str, selector: &str| {
        let url = format!(
            "{}/metadata/identity/oauth2/token?api-version=2019-08-01&resource={ACR}&{selector}",
            machine.endpoint
        );
        client
            .get(url)
            .header("metadata", header)
            .send()
            .await
            .unwrap()
            .json::<Value>()
            .await
            .unwrap()
    };

    let selector = format!("client_id={}", identity.client_id);
    assert!(ask("true", &selector).await["expires_on"].is_string());
    assert_eq!(ask("True", &selector).await["error"], "bad_request_102");
    assert_eq!(ask("true", "").await["error"], "invalid_request");
    assert_eq!(
        ask("true", "client_id=other").await["error_description"],
        "Identity not found"
    );
}

#[tokio::test]
async fn a_password_of_over_6089_characters_is_refused_unread() {
    let azure = azure();
    let registry = azure.tenant().registry();
    let url = format!("https://{0}/oauth2/token?service={0}", registry.host);
    for (length, is_limited, status) in [(6089, true, 401), (6090, true, 400), (6090, false, 401)] {
        registry.set(|switches| switches.limits_passwords = is_limited);
        let login =
            base64::prelude::BASE64_STANDARD.encode(format!("{TOKEN_USER}:{}", "x".repeat(length)));
        assert_eq!(
            send(&azure, &url, &format!("Basic {login}"), &[])
                .await
                .0
                .status,
            status
        );
    }
}
