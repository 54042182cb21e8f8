//! Entra's token endpoint, for the client credentials grant.

use std::time::Instant;

use anyhow::{Context, Result};
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use axum::{
    http::{Method, StatusCode},
    response::Response,
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64URL};
use serde_json::json;

use super::{
    Azure, Cloud, Directory, EntraToken, PrincipalKind, PrincipalRecord, TenantSwitches,
    http::{Request, json_reply, not_found},
    jwt::{Jwt, PublicKey},
    now, seconds,
};
use crate::names::{guid, random};

const JWT_BEARER: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

/// The number of an AADSTS error.
type Code = u32;

pub(super) fn tenant_in(request: &Request) -> Option<&str> {
    request
        .path()
        .strip_prefix('/')?
        .strip_suffix("/oauth2/v2.0/token")
}

pub(super) fn answer(azure: &Azure, cloud: Cloud, request: &Request) -> Result<Response> {
    let Some(tenant) = tenant_in(request) else {
        return Ok(discovery(cloud, request));
    };
    let mut directory = azure.directory();
    let switches = directory
        .tenant(tenant)
        .map(|tenant| tenant.switches.clone())
        .unwrap_or_default();
    let outcome = sign_in(&mut directory, cloud, tenant, request);
    drop(directory);
    let (principal, audience) = match outcome {
        Ok(signed_in) => signed_in,
        Err(code) => return Ok(refusal(code, &switches)),
    };
    let lifetime = seconds(switches.token_lifetime);
    let token = issue(azure, &principal, audience, now(), now() + lifetime)?;
    let body = json!({"token_type": "Bearer", "expires_in": lifetime, "ext_expires_in": lifetime, "access_token": token});
    Ok(json_reply(StatusCode::OK, &body))
}

/// The Azure CLI reads this before it signs in.
fn discovery(cloud: Cloud, request: &Request) -> Response {
    let Some(tenant) = request
        .path()
        .strip_suffix("/v2.0/.well-known/openid-configuration")
    else {
        return not_found();
    };
    let base = cloud.authority() + tenant;
    json_reply(
        StatusCode::OK,
        &json!({
        "issuer": format!("{base}/v2.0"),
        "authorization_endpoint": format!("{base}/oauth2/v2.0/authorize"),
        "token_endpoint": format!("{base}/oauth2/v2.0/token"),
        }),
    )
}

/// An access token for the principal with this object id.
pub(super) fn issue(
    azure: &Azure,
    principal: &str,
    audience: &str,
    issued: i64,
    expires: i64,
) -> Result<String> {
    let principal = azure
        .directory()
        .principals
        .get(principal)
        .cloned()
        .context("the principal was deleted")?;
    let PrincipalRecord {
        tenant,
        object_id,
        client_id,
        ..
    } = principal;
    let sts = format!("https://sts.windows.net/{tenant}/");
    let mut claims = json!({
        "aud": audience, "iss": sts, "idp": sts, "iat": issued - 300, "nbf": issued - 300, "exp": expires,
        "appid": client_id, "oid": object_id, "sub": object_id, "tid": tenant, "idtyp": "app", "ver": "1.0",
        // Opaque claims, which bring the token to its real size.
        "aio": random(120), "rh": random(60), "uti": random(22), "xms_ftd": random(160),
    });
    if principal.kind == PrincipalKind::User {
        claims["idtyp"] = "user".into();
        claims["upn"] = principal.name.into();
    }
    let token = azure.sign(&claims)?;
    let record = EntraToken {
        tenant,
        principal: object_id,
        client_id,
        audience: audience.to_owned(),
        expires,
    };
    azure.directory().entra_tokens.insert(token.clone(), record);
    Ok(token)
}

fn require(condition: bool, otherwise: Code) -> Result<(), Code> {
    condition.then_some(()).ok_or(otherwise)
}

/// The object id that signed in, and the audience that it asked for.
fn sign_in<'a>(
    directory: &mut Directory,
    cloud: Cloud,
    tenant: &str,
    request: &'a Request,
) -> Result<(String, &'a str), Code> {
    let form = &request.form;
    require(request.method == Method::POST, 900_561)?;
    let tenant = directory.tenant(tenant).cloned().ok_or(90_002_u32)?;
    require(tenant.cloud == cloud, 900_382)?;
    tenant.switches.forced_error.map_or(Ok(()), Err)?;
    require(
        form.get("grant_type").ok_or(900_144_u32)? == "client_credentials",
        70_003,
    )?;

    let basic = request.basic();
    let client_id = form
        .get("client_id")
        .or(basic.as_ref().map(|(id, _)| id.as_str()))
        .ok_or(900_144_u32)?;
    let secret = form
        .get("client_secret")
        .or(basic.as_ref().map(|(_, secret)| secret.as_str()));
    let principal = directory
        .client(&tenant.id, client_id)
        .cloned()
        .ok_or(700_016_u32)?;
    require(!principal.disabled, 7_000_112)?;

    if let Some(assertion) = form.get("client_assertion") {
        require(
            form.get("client_assertion_type") == Some(JWT_BEARER),
            900_144,
        )?;
        let assertion = Jwt::parse(assertion).ok_or(50_027_u32)?;
        if assertion.claims["iss"] == client_id {
            check_certificate(&principal, &assertion, request)?;
        } else {
            check_federation(directory, &principal, &assertion)?;
            require(!flakes(directory, &tenant.id), 70_021)?;
        }
    } else {
        let secret = secret
            .filter(|secret| !secret.is_empty())
            .ok_or(7_000_218_u32)?;
        require(
            !principal
                .expired_secrets
                .iter()
                .any(|expired| expired == secret),
            7_000_222,
        )?;
        require(
            principal.secrets.iter().any(|valid| valid == secret),
            7_000_215,
        )?;
    }

    let audience = form
        .get("scope")
        .ok_or(900_144_u32)?
        .strip_suffix("/.default")
        .ok_or(70_011_u32)?;
    require(cloud.knows_audience(audience), 70_011)?;
    Ok((principal.object_id, audience))
}

fn check_certificate(
    principal: &PrincipalRecord,
    assertion: &Jwt,
    request: &Request,
) -> Result<(), Code> {
    let (field, hash) = match assertion.header["alg"].as_str() {
        Some("PS256") => ("x5t#S256", &SHA256),
        _ => ("x5t", &SHA1_FOR_LEGACY_USE_ONLY),
    };
    let thumbprint = assertion.header[field]
        .as_str()
        .unwrap_or_default()
        .trim_end_matches('=');
    let signed = principal.certificates.iter().any(|certificate| {
        BASE64URL.encode(digest(hash, &certificate.der)) == thumbprint
            && assertion.is_signed_by(&certificate.key)
    });
    require(signed, 700_027)?;
    require(assertion.claims["sub"] == assertion.claims["iss"], 700_021)?;
    require(
        assertion.is_for(&format!("https://{}{}", request.host, request.path())),
        700_023,
    )?;
    require(assertion.claims["jti"].is_string(), 50_027)?;
    require(assertion.is_current(), 700_024)
}

fn check_federation(
    directory: &Directory,
    principal: &PrincipalRecord,
    token: &Jwt,
) -> Result<(), Code> {
    let mut matching: Vec<_> = principal.federated_credentials.iter().collect();
    require(!matching.is_empty(), 70_025)?;
    matching.retain(|credential| token.claims["iss"] == credential.issuer);
    let issuer = &matching.first().ok_or(700_211_u32)?.issuer;

    let key_set = directory.issuers.get(issuer).ok_or(90_061_u32)?;
    let mut keys = key_set["keys"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(PublicKey::from_jwk);
    require(
        token.header["alg"] == "RS256" && keys.any(|key| token.is_signed_by(&key)),
        700_027,
    )?;
    require(token.is_current(), 700_024)?;

    matching.retain(|credential| token.claims["sub"] == credential.subject);
    require(!matching.is_empty(), 700_213)?;
    matching.retain(|credential| token.is_for(&credential.audience));
    require(!matching.is_empty(), 700_212)?;
    require(
        matching
            .iter()
            .any(|credential| credential.effective_at <= Instant::now()),
        70_021,
    )
}

fn flakes(directory: &mut Directory, tenant: &str) -> bool {
    directory.tenants.get_mut(tenant).is_some_and(|tenant| {
        tenant.federated_sign_ins += 1;
        tenant.switches.flaky_federation && tenant.federated_sign_ins.is_multiple_of(2)
    })
}

fn refusal(code: Code, switches: &TenantSwitches) -> Response {
    let (status, error, sentence) = explain(code);
    let status = StatusCode::from_u16(switches.error_status.unwrap_or(status))
        .unwrap_or(StatusCode::BAD_REQUEST);
    let (trace, correlation) = (guid(), guid());
    let timestamp = jiff::Timestamp::now()
        .strftime("%Y-%m-%d %H:%M:%SZ")
        .to_string();
    let description = [
        format!("AADSTS{code}: {sentence}"),
        format!("Trace ID: {trace}"),
        format!("Correlation ID: {correlation}"),
        format!("Timestamp: {timestamp}"),
    ];
    let body = json!({
        "error": error,
        "error_description": description.join(if switches.crlf { "\r\n" } else { " " }),
        "error_codes": [code],
        "timestamp": timestamp,
        "trace_id": trace,
        "correlation_id": correlation,
    });
    json_reply(status, &body)
}

fn explain(code: Code) -> (u16, &'static str, &'static str) {
    let client = |sentence| (401, "invalid_client", sentence);
    let request = |sentence| (400, "invalid_request", sentence);
    match code {
        50_027 => client("The JWT is invalid or malformed."),
        70_003 => (
            400,
            "unsupported_grant_type",
            "The grant type is not supported.",
        ),
        70_011 => (
            400,
            "invalid_scope",
            "The value of the parameter 'scope' is not valid.",
        ),
        70_021 => request("No matching federated identity record was found for the assertion."),
        70_025 => client("The client has no federated identity credentials."),
        90_002 => request("The tenant was not found."),
        90_061 => request("The request to the external OIDC endpoint failed."),
        700_016 => (
            400,
            "unauthorized_client",
            "The application was not found in the directory.",
        ),
        700_021 => client("The assertion's subject is not the client id."),
        700_023 => client("The assertion's audience is not this token endpoint."),
        700_024 => client("The assertion is not within its valid time range."),
        700_027 => client("The assertion failed signature validation."),
        700_211 => {
            client("No matching federated identity record was found for the assertion's issuer.")
        }
        700_212 => {
            client("No matching federated identity record was found for the assertion's audience.")
        }
        700_213 => {
            client("No matching federated identity record was found for the assertion's subject.")
        }
        900_144 => request("The request body lacks a required parameter."),
        900_382 => request("A confidential client is not supported in a cross-cloud request."),
        900_561 => request("The endpoint only accepts POST requests."),
        7_000_112 => (400, "unauthorized_client", "The application is disabled."),
        7_000_215 => client("The client secret is invalid."),
        7_000_218 => client("The request body must contain 'client_assertion' or 'client_secret'."),
        7_000_222 => client("The client secret has expired."),
        _ => request("The request was refused."),
    }
}
