//! ACR's token endpoints.
//!
//! The registry's challenge is never read, so no reply can steer a token to another host.

use secrecy::{ExposeSecret, SecretString};

use super::{
    Http,
    claims::Claims,
    entra,
    explain::{
        Call, {self},
    },
    http::Reply,
    privilege::{
        Assessment, PROBE_ACTIONS, PULL_ACTIONS, {self},
    },
};
use crate::{
    clock,
    config::{Cloud, Host, Identity, Rights},
    rules::{
        access::scope::PROBE,
        problem::{Kind, Problem},
        secret::credential::Lifetime,
        time::{later, whole_seconds},
    },
};

/// The life of the shorter-lived kind of token, assumed for one that does not state its own.
const ASSUMED_LIFE: std::time::Duration = std::time::Duration::from_hours(1);

#[derive(Clone, Debug)]
pub struct Token {
    pub secret: SecretString,
    pub lifetime: Lifetime,
}

/// An Entra token that is good at every registry in `cloud`, and so must go to no other host.
pub async fn sign_in(
    http: &Http,
    cloud: &Cloud,
    identity: &Identity,
) -> Result<SecretString, Problem> {
    entra::sign_in(http, identity, &cloud.authority, &cloud.registry_scope()).await
}

/// Exchanges an Entra token for a refresh token, which carries all the identity's rights.
pub async fn exchange(http: &Http, server: &Host, entra: &SecretString) -> Result<Token, Problem> {
    let form = [
        ("grant_type", "access_token"),
        ("access_token", entra.expose_secret()),
    ];
    let reply = post(http, server, "exchange", &form).await?;
    token_in(&reply, "refresh_token", Call::Exchange)
}

/// A token for `scope` alone: space-separated items such as `repository:shop/api:pull`.
pub async fn access_token(
    http: &Http,
    server: &Host,
    refresh: &Token,
    scope: &str,
) -> Result<Token, Problem> {
    let form = [
        ("grant_type", "refresh_token"),
        ("refresh_token", refresh.secret.expose_secret()),
        ("scope", scope),
    ];
    token_in(
        &post(http, server, "token", &form).await?,
        "access_token",
        Call::Token,
    )
}

/// A token that can only pull and list `names`, and its assessment, which fails if it can pull none.
pub async fn scoped(
    http: &Http,
    server: &Host,
    refresh: &Token,
    names: &[String],
) -> Result<(Token, Result<Assessment, Problem>), Problem> {
    let token = access_token(http, server, refresh, &scopes(names, PULL_ACTIONS)).await?;
    let assessment = privilege::of_scoped(server, names, &Claims::of(&token.secret));
    Ok((token, assessment))
}

/// Shows that `refresh` itself is within `rights`. A team's role is often limited to a prefix
/// that is named like its `namespace`, so that is tried too.
pub async fn assess(
    http: &Http,
    server: &Host,
    rights: &Rights,
    refresh: &Token,
    namespace: Option<&str>,
) -> Result<Assessment, Problem> {
    if let Some(permissions) = Claims::of(&refresh.secret).permissions() {
        return privilege::of_permissions(server, rights, &permissions);
    }
    let mut probes = vec![PROBE.to_owned()];
    probes.extend(namespace.map(|namespace| format!("{namespace}/{PROBE}")));
    let token = access_token(http, server, refresh, &scopes(&probes, PROBE_ACTIONS)).await?;
    privilege::of_probe(server, rights, &probes, &Claims::of(&token.secret))
}

fn scopes(names: &[String], actions: &str) -> String {
    let scopes: Vec<_> = names.iter().map(|name| scope(name, actions)).collect();
    scopes.join(" ")
}

pub(super) fn scope(repository: &str, actions: &str) -> String {
    format!("repository:{repository}:{actions}")
}

async fn post(
    http: &Http,
    server: &Host,
    endpoint: &str,
    form: &[(&str, &str)],
) -> Result<Reply, Problem> {
    let host = server.token_issuer();
    let form = [form, &[("service", &host)]].concat();
    http.send(
        http.client
            .post(format!("https://{host}/oauth2/{endpoint}"))
            .form(&form),
    )
    .await
}

pub(super) fn token_in(reply: &Reply, field: &str, call: Call) -> Result<Token, Problem> {
    if !reply.status.is_success() {
        return Err(explain::acr(reply, call));
    }
    let body = reply.json();
    let token = body[field].as_str().filter(|token| !token.is_empty());
    let secret: SecretString = token.ok_or_else(|| explain::no_token(&reply.host))?.into();

    let now = clock::now();
    let issued_at = whole_seconds(now);
    let expires_at = Claims::of(&secret)
        .expires_at()
        .unwrap_or(later(issued_at, ASSUMED_LIFE));
    if expires_at <= now {
        return Err(Kind::Misconfigured.because(format!(
            "{} issued a token that expired at {expires_at}. Check this machine's clock.",
            reply.host
        )));
    }
    Ok(Token {
        secret,
        lifetime: Lifetime {
            issued_at,
            expires_at,
        },
    })
}

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
    use serde_json::{Value, json};

    use super::*;

    fn life(claims: &Value) -> Result<i64, Kind> {
        let token = format!(
            "e30.{}.c2ln",
            BASE64_URL_SAFE_NO_PAD.encode(claims.to_string())
        );
        let reply = Reply {
            host: "a.azurecr.io".into(),
            status: reqwest::StatusCode::OK,
            headers: reqwest::header::HeaderMap::new(),
            body: json!({ "refresh_token": token }).to_string().into(),
        };
        let token =
            token_in(&reply, "refresh_token", Call::Exchange).map_err(|problem| problem.kind)?;
        let life = token
            .lifetime
            .expires_at
            .duration_since(token.lifetime.issued_at);
        Ok((life.as_secs() + 30) / 60)
    }

    #[test]
    fn a_tokens_life_runs_from_receipt_to_its_exp() {
        let now = clock::now().as_second();
        assert_eq!(
            life(&json!({ "iat": now - 900, "exp": now + 10_800 })),
            Ok(180)
        );
        assert_eq!(life(&json!({ "iat": now })), Ok(60));
        assert_eq!(life(&json!({ "exp": now - 1 })), Err(Kind::Misconfigured));
    }
}
