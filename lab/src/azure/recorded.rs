//! The stand-in's replies have the shape of Azure's own.

use axum::http::response::Parts;
use serde_json::Value;

use super::{
    tests::{ACR, azure, send},
    *,
};
use crate::Recorded;

/// The same keys and types. A person's token fills in claims that are null in an application's.
fn is_like(ours: &Value, real: &Value) -> bool {
    match (ours, real) {
        (Value::Object(ours), Value::Object(real)) => {
            ours.keys().eq(real.keys())
                && ours
                    .values()
                    .zip(real.values())
                    .all(|(a, b)| a.is_null() || is_like(a, b))
        }
        (Value::Array(ours), Value::Array(real)) => {
            ours.is_empty() == real.is_empty() && ours.iter().all(|item| is_like(item, &real[0]))
        }
        _ => std::mem::discriminant(ours) == std::mem::discriminant(real),
    }
}

/// Returns the token in the reply, if any.
#[track_caller]
fn assert_like(name: &str, (head, body): (Parts, Value)) -> String {
    let real = Recorded::named(name).unwrap();
    assert_eq!(head.status, real.status, "{name}");
    assert_eq!(
        head.headers.contains_key("link"),
        real.headers.contains_key("link"),
        "{name}"
    );
    for (header, value) in &real.headers {
        assert!(
            head.headers[header] == value || header.ends_with("-id"),
            "{name}: {:?}",
            head.headers
        );
    }
    let token = body["access_token"]
        .as_str()
        .or(body["refresh_token"].as_str());
    assert!(
        body == real.body || (token.is_some() && is_like(&body, &real.body)),
        "{name}: {body}"
    );
    if real.claims.is_object() {
        let claims = claims_of(token.unwrap()).unwrap();
        assert!(is_like(&claims, &real.claims), "{name}: {claims}");
        let life = |claims: &Value| {
            (claims["exp"].as_i64().unwrap() - claims["iat"].as_i64().unwrap() + 30) / 60
        };
        assert_eq!(life(&claims), life(&real.claims), "{name}");
    }
    token.unwrap_or_default().into()
}

#[tokio::test]
async fn each_recorded_reply_has_its_like() {
    let azure = azure();
    let tenant = azure.tenant();
    let (registry, app) = (tenant.registry_at("contoso"), tenant.application());
    let (secret, scope) = (app.add_secret(), format!("{ACR}/.default"));
    let form = [
        ("grant_type", "client_credentials"),
        ("client_id", &app.client_id),
        ("client_secret", &secret),
        ("scope", &scope),
    ];
    let url = format!(
        "{}/{}/oauth2/v2.0/token",
        tenant.cloud.authority(),
        tenant.id
    );
    let entra = assert_like("sign-in", send(&azure, &url, "", &form).await);

    let post = async |path: &str, kind, token: &str, scope: &str| {
        let form = [
            ("grant_type", kind),
            (kind, token),
            ("service", &registry.host),
            ("scope", scope),
        ];
        send(
            &azure,
            &format!("https://{}/oauth2/{path}", registry.host),
            "",
            &form,
        )
        .await
    };
    let exchange = async |entra: &str| post("exchange", "access_token", entra, "").await;
    let narrow =
        async |refresh: &str, scope: &str| post("token", "refresh_token", refresh, scope).await;
    let get = async |path: &str, token: &str| {
        send(
            &azure,
            &format!("https://{}/v2/{path}", registry.host),
            &format!("Bearer {token}"),
            &[],
        )
        .await
    };
    let lister = async |refresh: &str| {
        narrow(refresh, "registry:catalog:*").await.1["access_token"]
            .as_str()
            .unwrap()
            .to_owned()
    };

    assert_like("refused-exchange", exchange("wrong").await);
    assert_like("challenge", get("", "").await);
    registry.grant(&app, Role::Owner);
    let refresh = assert_like("legacy-exchange", exchange(&entra).await);
    assert_like(
        "legacy-token",
        narrow(&refresh, "repository:shop/api:pull").await,
    );
    let token = lister(&refresh).await;
    assert_like("empty-catalog", get("_catalog", &token).await);
    registry.list(["bank", "base", "shop"].map(Into::into));
    for (name, query) in [
        ("first-page", ""),
        ("second-page", "&last=bank"),
        ("last-page", "&last=base"),
    ] {
        assert_like(name, get(&format!("_catalog?n=1{query}"), &token).await);
    }

    registry.switch_to(Mode::Abac);
    let refresh = assert_like("abac-exchange", exchange(&entra).await);
    assert_like(
        "abac-token-without-a-role",
        narrow(&refresh, "repository:shop/api:pull").await,
    );
    registry.grant(&app, Role::RepositoryReader);
    assert_like(
        "catalog-challenge",
        get("_catalog", &lister(&refresh).await).await,
    );
    registry.grant(&app, Role::CatalogLister);
    assert_like(
        "first-page",
        get("_catalog?n=1", &lister(&refresh).await).await,
    );
}
