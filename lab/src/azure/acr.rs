//! ACR's token service: `/oauth2/exchange` and `/oauth2/token`.

use anyhow::{Context, Result};
use axum::{
    http::{Method, StatusCode},
    response::{Html, IntoResponse, Response},
};
use serde_json::json;

use super::{
    Azure, Directory, Endpoint, Mode, NamedToken, NoRole, RegistryRecord, RoleAssignment,
    acr_token::{AcrToken, Rights, Scope, issue},
    http::{Request, json_reply, not_found},
    now,
    roles::{CATALOG, EVERY_ACTION},
    seconds,
};
use crate::names::guid;

/// The docker user name that goes with any ACR token.
pub const TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";
pub(super) const CORRELATION_HEADER: &str = "x-ms-correlation-request-id";
pub(super) const AUTHENTICATION_REQUIRED: &str =
    "authentication required, visit https://aka.ms/acr/authorization for more information.";
/// One more makes an `Authorization` line of over 8 KiB.
const LONGEST_PASSWORD: usize = 6089;

/// Why a request gets no token.
enum Refusal {
    Malformed(&'static str),
    BadCredential,
    NoRole,
}

pub(super) fn endpoint(request: &Request) -> Endpoint {
    match request.path() {
        "/oauth2/exchange" if request.method == Method::POST => Endpoint::Exchange,
        "/oauth2/token" if request.form.get("grant_type") == Some("refresh_token") => {
            Endpoint::Token
        }
        "/oauth2/token" => Endpoint::Login,
        "/v2/_catalog" => Endpoint::Catalog,
        path if path.starts_with("/v2/") => Endpoint::Content,
        _ => Endpoint::Other,
    }
}

pub(super) fn answer(
    azure: &Azure,
    host: &str,
    endpoint: Endpoint,
    request: &Request,
) -> Result<Response> {
    let directory = azure.directory();
    let registry = directory
        .registry(host)
        .context("the registry was deleted")?;
    if registry.switches.limits_passwords
        && request
            .basic()
            .is_some_and(|(_, password)| password.len() > LONGEST_PASSWORD)
    {
        let page =
            "<html>\r\n<body><h1>400 Request Header Or Cookie Too Large</h1></body>\r\n</html>\r\n";
        return Ok((StatusCode::BAD_REQUEST, Html(page)).into_response());
    }
    let service = request.fields().get("service");
    let outcome = match endpoint {
        Endpoint::Other => return Ok(not_found()),
        _ if service != Some(host) && service != Some(&request.host) => {
            Err(Refusal::Malformed("service does not name this registry"))
        }
        Endpoint::Exchange => exchange(&directory, registry, request),
        Endpoint::Token => {
            refresh_token(registry, request).and_then(|held| narrow(registry, held, request))
        }
        _ => login(&directory, registry, request).and_then(|held| narrow(registry, held, request)),
    };
    let no_role = registry.switches.no_role;
    drop(directory);
    let field = if endpoint == Endpoint::Exchange {
        "refresh_token"
    } else {
        "access_token"
    };
    Ok(match outcome {
        Ok(token) => json_reply(StatusCode::OK, &json!({field: issue(azure, host, token)?})),
        Err(refusal) => refuse(&refusal, no_role),
    })
}

fn exchange(
    directory: &Directory,
    registry: &RegistryRecord,
    request: &Request,
) -> Result<AcrToken, Refusal> {
    let form = &request.form;
    if form.get("grant_type") != Some("access_token") {
        return Err(Refusal::Malformed("grant_type is not supported"));
    }
    let presented = form
        .get("access_token")
        .ok_or(Refusal::Malformed("access_token is missing"))?;
    let entra = directory
        .entra_token(presented)
        .ok_or(Refusal::BadCredential)?;
    let right_audience = registry.cloud.is_registry_audience(&entra.audience)
        || (registry.switches.arm_audience
            && registry.cloud.is_management_audience(&entra.audience));
    let is_ours = |tenant: &str| {
        directory
            .tenant(tenant)
            .is_some_and(|tenant| tenant.id == registry.tenant)
    };
    if !(right_audience && is_ours(&entra.tenant) && form.get("tenant").is_none_or(is_ours)) {
        return Err(Refusal::BadCredential);
    }
    admit(registry, &entra.principal, &entra.client_id)
}

/// The refresh token of a principal that has proved who it is.
fn admit(registry: &RegistryRecord, principal: &str, client_id: &str) -> Result<AcrToken, Refusal> {
    let roles = registry.roles_of(principal);
    let has_role = roles
        .iter()
        .any(|assignment| !assignment.role.actions(registry.mode).is_empty());
    let rights = match registry.mode {
        Mode::Legacy if has_role => Rights::Roles(roles),
        Mode::Abac if has_role || !registry.switches.abac_refuses_no_role => Rights::CurrentRoles,
        _ => return Err(Refusal::NoRole),
    };
    let expires = now() + seconds(registry.switches.refresh_lifetime);
    Ok(AcrToken {
        principal: principal.to_owned(),
        client_id: client_id.to_owned(),
        expires,
        rights,
    })
}

fn refresh_token(registry: &RegistryRecord, request: &Request) -> Result<AcrToken, Refusal> {
    let held = request
        .form
        .get("refresh_token")
        .and_then(|token| registry.token(token));
    held.filter(|token| !matches!(token.rights, Rights::Scopes(_)))
        .cloned()
        .ok_or(Refusal::BadCredential)
}

/// A docker login: a token as the password, a registry's own token, or a service principal's id and secret.
fn login(
    directory: &Directory,
    registry: &RegistryRecord,
    request: &Request,
) -> Result<AcrToken, Refusal> {
    let (user, password) = if request.method == Method::POST {
        let field = |name| request.form.get(name).unwrap_or_default().to_owned();
        if field("grant_type") != "password"
            || (field("username") == TOKEN_USER && !registry.switches.password_grant)
        {
            return Err(Refusal::Malformed("grant_type is not supported"));
        }
        (field("username"), field("password"))
    } else {
        request.basic().ok_or(Refusal::BadCredential)?
    };
    if user == TOKEN_USER {
        return registry
            .token(&password)
            .cloned()
            .ok_or(Refusal::BadCredential);
    }
    if let Some(token) = registry.named_tokens.get(&user) {
        return by_scope_map(registry, token, &password);
    }
    let principal = directory
        .client(&registry.tenant, &user)
        .filter(|principal| !principal.disabled && principal.secrets.contains(&password))
        .ok_or(Refusal::BadCredential)?;
    admit(registry, &principal.object_id, &principal.client_id)
}

fn by_scope_map(
    registry: &RegistryRecord,
    token: &NamedToken,
    password: &str,
) -> Result<AcrToken, Refusal> {
    let mut passwords = token.passwords.values();
    let found = passwords.find(|one| one.value == password && one.lag.is_over());
    found
        .filter(|one| one.expires_at.as_second() > now())
        .ok_or(Refusal::BadCredential)?;
    let scope = |action: &String| {
        let name = action
            .strip_prefix("repositories/")?
            .strip_suffix("/content/read")?;
        Scope::parse(&format!("repository:{name}:pull"))
    };
    let actions = registry
        .scope_maps
        .get(&token.scope_map)
        .into_iter()
        .flatten();
    Ok(AcrToken {
        principal: guid(),
        client_id: guid(),
        expires: now() + seconds(registry.switches.access_lifetime),
        rights: Rights::Scopes(actions.filter_map(scope).collect()),
    })
}

/// An access token for as much of the request's scopes as `held` allows.
fn narrow(
    registry: &RegistryRecord,
    held: AcrToken,
    request: &Request,
) -> Result<AcrToken, Refusal> {
    let wanted: Option<Vec<_>> = request.scopes().map(Scope::parse).collect();
    let mut scopes = wanted.ok_or(Refusal::Malformed("scope is malformed"))?;
    for scope in &mut scopes {
        if scope.kind == "repository" && scope.actions == ["*"] {
            scope.actions = EVERY_ACTION
                .iter()
                .filter(|&&action| action != CATALOG)
                .map(|&action| action.into())
                .collect();
        }
        let actions = std::mem::take(&mut scope.actions);
        scope.actions = actions
            .into_iter()
            .filter(|action| allows(registry, &held, scope, action))
            .collect();
    }
    let expires = match held.rights {
        Rights::Scopes(_)
            if registry.switches.refuse_out_of_scope
                && scopes.iter().any(|s| s.actions.is_empty()) =>
        {
            return Err(Refusal::BadCredential);
        }
        Rights::Scopes(_) => held.expires,
        _ => now() + seconds(registry.switches.access_lifetime),
    };
    Ok(AcrToken {
        expires,
        rights: Rights::Scopes(scopes),
        ..held
    })
}

fn allows(registry: &RegistryRecord, held: &AcrToken, wanted: &Scope, action: &str) -> bool {
    let honours_wildcard = registry.mode == Mode::Legacy && registry.switches.wildcards;
    if wanted.name.contains('*') && !(wanted.name == "*" && honours_wildcard) {
        return false;
    }
    let right = if wanted.kind == "registry" {
        CATALOG
    } else {
        action
    };
    let granted = |roles: &[RoleAssignment]| {
        roles
            .iter()
            .any(|role| role.allows(registry.mode, &wanted.name, right))
    };
    match &held.rights {
        Rights::Roles(roles) => granted(roles),
        Rights::CurrentRoles => granted(&registry.roles_of(&held.principal)),
        Rights::Everything => true,
        Rights::Scopes(scopes) => scopes.iter().any(|scope| scope.allows(wanted, action)),
    }
}

fn refuse(refusal: &Refusal, no_role: NoRole) -> Response {
    match (refusal, no_role) {
        (Refusal::Malformed(message), _) => {
            error(StatusCode::BAD_REQUEST, "REQUEST_BODY_INVALID", message)
        }
        (Refusal::BadCredential, _) | (Refusal::NoRole, NoRole::EmptyBody) => {
            StatusCode::UNAUTHORIZED.into_response()
        }
        (Refusal::NoRole, NoRole::Forbidden) => error(
            StatusCode::FORBIDDEN,
            "DENIED",
            "retrieving permissions failed",
        ),
        (Refusal::NoRole, NoRole::Unauthorized) => {
            let id = guid();
            let message = format!("{AUTHENTICATION_REQUIRED} CorrelationId: {id}");
            (
                [(CORRELATION_HEADER, id)],
                error(StatusCode::UNAUTHORIZED, "UNAUTHORIZED", &message),
            )
                .into_response()
        }
    }
}

pub(super) fn error(status: StatusCode, code: &str, message: &str) -> Response {
    json_reply(
        status,
        &json!({"errors": [{"code": code, "message": message}]}),
    )
}
