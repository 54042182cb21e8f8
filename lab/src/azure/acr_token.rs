//! ACR's tokens: the rights that one stands for, and the claims that it shows.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Azure, Claims, Mode, RegistryRecord, RoleAssignment, now, roles::CATALOG};
use crate::names::guid;

pub(super) const ISSUER: &str = "Azure Container Registry";
const BACKDATING: i64 = 900;

/// What the registry knows of a token that it issued.
#[derive(Clone, Debug)]
pub(super) struct AcrToken {
    /// The holder's object id.
    pub principal: String,
    pub client_id: String,
    pub expires: i64,
    pub rights: Rights,
}

#[derive(Clone, Debug)]
pub(super) enum Rights {
    /// A legacy registry's refresh token: the roles as they were at the exchange.
    Roles(Vec<RoleAssignment>),
    /// An ABAC registry's refresh token: whatever the roles are when it is used.
    CurrentRoles,
    /// The refresh token with which the lab itself fills a registry.
    Everything,
    /// An access token.
    Scopes(Vec<Scope>),
}

#[derive(Clone, Debug, serde::Serialize)]
pub(super) struct Scope {
    #[serde(rename = "type")]
    pub kind: String,
    pub name: String,
    pub actions: Vec<String>,
}

impl Scope {
    pub fn parse(text: &str) -> Option<Self> {
        let [kind, name, actions] = text.split(':').collect::<Vec<_>>().try_into().ok()?;
        let known = kind == "repository" || (kind, name) == ("registry", CATALOG);
        (known && !name.is_empty() && !actions.is_empty()).then(|| Self {
            kind: kind.to_owned(),
            name: name.to_owned(),
            actions: actions.split(',').map(str::to_owned).collect(),
        })
    }

    pub fn allows(&self, wanted: &Self, action: &str) -> bool {
        self.kind == wanted.kind
            && (self.name == wanted.name || self.name == "*")
            && self.actions.iter().any(|held| held == action)
    }
}

/// One that may do anything for a day.
pub(super) fn issue_almighty(azure: &Azure, host: &str) -> Result<String> {
    issue(
        azure,
        host,
        AcrToken {
            principal: guid(),
            client_id: guid(),
            expires: now() + 86_400,
            rights: Rights::Everything,
        },
    )
}

/// Signs the token, and has the registry honour it.
pub(super) fn issue(azure: &Azure, host: &str, token: AcrToken) -> Result<String> {
    let claims = azure
        .directory()
        .registry(host)
        .map(|registry| claims(registry, &token));
    let signed = azure.sign(&claims.context("the registry was deleted")?)?;
    if let Some(registry) = azure.directory().registries.get_mut(host) {
        registry.tokens.insert(signed.clone(), token);
    }
    Ok(signed)
}

fn claims(registry: &RegistryRecord, token: &AcrToken) -> Value {
    let issued = now() - BACKDATING;
    let mut claims = json!({
        "jti": guid(), "sub": token.principal, "nbf": issued, "iat": issued, "exp": token.expires,
        "iss": ISSUER, "aud": registry.host,
    });
    if registry.switches.claims == Claims::Bare {
        return claims;
    }
    let legacy = registry.mode == Mode::Legacy;
    let capitalised = legacy && registry.switches.claims == Claims::Capitalised;
    let registry_id = uuid::Uuid::new_v5(&uuid::Uuid::NAMESPACE_DNS, registry.host.as_bytes());
    claims["rid"] = registry_id.simple().to_string().into();
    claims["appid"] = token.client_id.as_str().into();
    claims["version"] = "1.0".into();
    if legacy {
        claims["roles"] = json!([]);
    } else {
        claims["aad_identity"] = json!({
            "ObjectId": token.principal, "TenantId": registry.tenant, "Groups": null, "ClaimNames": null,
            "ApplicationId": token.client_id, "ApplicationACR": "2", "RoleTemplate": null, "Scope": null, "Version": "1.0",
        });
    }
    if let Rights::Scopes(scopes) = &token.rights {
        claims["grant_type"] = "access_token".into();
        let capitalise = |scope: &Scope| json!({"Type": scope.kind, "Name": scope.name, "Actions": scope.actions});
        claims["access"] = if capitalised {
            scopes.iter().map(capitalise).collect()
        } else {
            json!(scopes)
        };
        if legacy && !capitalised {
            claims["version"] = "2.0".into();
        }
        return claims;
    }
    claims["grant_type"] = "refresh_token".into();
    claims["tenant"] = registry.tenant.as_str().into();
    if let Rights::Roles(roles) = &token.rights {
        let actions = permissions(roles);
        claims["permissions"] = if capitalised {
            json!({"Actions": actions, "NotActions": null})
        } else {
            json!({"actions": actions})
        };
    }
    claims
}

/// A refresh token names the rights differently from a scope.
fn permissions(roles: &[RoleAssignment]) -> Vec<&'static str> {
    [
        ("pull", "read"),
        ("push", "write"),
        ("delete", "delete"),
        ("metadata_read", "metadata/read"),
        ("metadata_write", "metadata/write"),
    ]
    .into_iter()
    .filter(|(action, _)| {
        roles
            .iter()
            .any(|assignment| assignment.role.actions(Mode::Legacy).contains(action))
    })
    .map(|(_, permission)| permission)
    .collect()
}
