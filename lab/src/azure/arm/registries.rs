//! Registries, and their own tokens. Each change of those is an operation that has to be polled.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Answer, BAD, Refusal, Session, require};
use crate::{
    azure::{Mode, NamedToken, Password, REGION, RegistryRecord, lag::Lag},
    names::{guid, random},
};

const API: &[&str] = &[
    "2023-07-01",
    "2025-03-01-preview",
    "2025-11-01",
    "2026-09-01-preview",
];

/// One that answers "not yet" once.
pub(super) struct Operation {
    is_asked: bool,
    /// What its `Location` comes to hold. With none, it has a status instead.
    result: Option<Value>,
}

impl Session<'_> {
    pub(super) fn describe_registry(&mut self, id: &str) -> Answer {
        let has_mode = self.version(API)? >= "2025";
        let omits_legacy = self.state().switches.omits_legacy_mode;
        let is_private = self.state().switches.private_registries;
        let registry = self.registry(id)?;
        let mut properties =
            json!({"loginServer": registry.host, "provisioningState": "Succeeded"});
        properties["publicNetworkAccess"] = if is_private { "Disabled" } else { "Enabled" }.into();
        match registry.mode {
            Mode::Legacy if has_mode && !omits_legacy => {
                properties["roleAssignmentMode"] = "LegacyRegistryPermissions".into();
            }
            Mode::Abac if has_mode => {
                properties["roleAssignmentMode"] = "AbacRepositoryPermissions".into();
            }
            _ => {}
        }
        let sku = json!({"name": "Basic", "tier": "Basic"});
        Ok((
            StatusCode::OK,
            json!({"id": registry.resource_id, "name": registry.name, "location": REGION, "sku": sku, "properties": properties}),
        ))
    }

    pub(super) fn tokens_or_scope_maps(&mut self, id: &str, kind: &str) -> Answer {
        self.version(API)?;
        let registry = self.registry(id)?;
        let names: Vec<_> = match kind {
            "tokens" => registry.named_tokens.keys().collect(),
            _ => registry.scope_maps.keys().collect(),
        };
        let items: Vec<_> = names
            .iter()
            .map(|name| json!({"name": name, "properties": {}}))
            .collect();
        self.page(&items)
    }

    pub(super) fn put_scope_map(&mut self, id: &str, name: &str) -> Answer {
        let actions = serde_json::from_value(self.body()?["properties"]["actions"].take());
        self.named(id, name)?
            .scope_maps
            .insert(name.into(), actions.map_err(|_| (BAD, "InvalidScopeMap"))?);
        Ok(self.begin(StatusCode::CREATED, None))
    }

    pub(super) fn policy_restrictions(&mut self) -> Answer {
        self.version(&["2023-03-01", "2024-10-01"])?;
        let switches = self.state().switches.clone();
        require(
            !switches.hides_policies,
            StatusCode::FORBIDDEN,
            "AuthorizationFailed",
        )?;
        let content = &self.body()?["resourceDetails"]["resourceContent"];
        let is_token = content["type"] == "Microsoft.ContainerRegistry/registries/tokens"
            && content["properties"]["status"] == "enabled";
        let assignment = format!(
            "/subscriptions/{}/providers/Microsoft.Authorization/policyAssignments/no-tokens",
            self.subscription
        );
        let evaluation = switches.token_policy.filter(|_| is_token).map(|effect| {
            json!({"policyInfo": {"policyAssignmentId": assignment}, "evaluationResult": "NonCompliant", "effectDetails": {"policyEffect": effect}})
        });
        let result = json!({"policyEvaluations": Vec::from_iter(evaluation)});
        Ok((
            StatusCode::OK,
            json!({"fieldRestrictions": [], "contentEvaluationResult": result}),
        ))
    }

    pub(super) fn put_token(&mut self, id: &str, name: &str) -> Answer {
        let is_forbidden = self.state().switches.token_policy == Some("Deny");
        require(
            !is_forbidden,
            StatusCode::FORBIDDEN,
            "RequestDisallowedByPolicy",
        )?;
        let body = self.body()?;
        let registry = self.named(id, name)?;
        let scope_map = part_of(&body["properties"]["scopeMapId"], id, "scopeMaps");
        let scope_map = scope_map
            .filter(|name| registry.scope_maps.contains_key(*name))
            .ok_or((BAD, "ScopeMapNotFound"))?;
        require(
            body["properties"]["status"] == "enabled",
            BAD,
            "InvalidTokenStatus",
        )?;
        registry.named_tokens.insert(
            name.into(),
            NamedToken {
                scope_map: scope_map.into(),
                passwords: BTreeMap::new(),
            },
        );
        Ok(self.begin(StatusCode::CREATED, None))
    }

    pub(super) fn delete_token_or_scope_map(&mut self, id: &str, kind: &str, name: &str) -> Answer {
        let registry = self.named(id, name)?;
        let existed = if kind == "tokens" {
            registry.named_tokens.remove(name).is_some()
        } else {
            require(
                !registry
                    .named_tokens
                    .values()
                    .any(|token| token.scope_map == name),
                StatusCode::CONFLICT,
                "ScopeMapInUse",
            )?;
            registry.scope_maps.remove(name).is_some()
        };
        Ok(if existed {
            self.begin(StatusCode::ACCEPTED, Some(Value::Null))
        } else {
            (StatusCode::NO_CONTENT, Value::Null)
        })
    }

    pub(super) fn generate_credentials(&mut self, id: &str) -> Answer {
        let (body, delay, azure) = (
            self.body()?,
            self.state().switches.password_delay,
            self.azure.clone(),
        );
        let name = part_of(&body["tokenId"], id, "tokens").unwrap_or_default();
        let token = self
            .named(id, name)?
            .named_tokens
            .get_mut(name)
            .ok_or((BAD, "TokenNotFound"))?;
        let expires_at = body["expiry"]
            .as_str()
            .map_or(Ok(Timestamp::MAX), str::parse)
            .map_err(|_| (BAD, "InvalidExpiry"))?;
        let mut passwords = Vec::new();
        for slot in ["password1", "password2"]
            .into_iter()
            .filter(|slot| body["name"].is_null() || body["name"] == *slot)
        {
            let value = format!("{}+ACR{}", random(40), random(8));
            azure.0.journal.note_secret(&value);
            passwords.push(json!({"name": slot, "value": value, "expiry": expires_at}));
            let lag = Lag::new(token.passwords.get(slot).map(|_| delay).unwrap_or_default());
            token.passwords.insert(
                slot.into(),
                Password {
                    value,
                    lag,
                    expires_at,
                },
            );
        }
        Ok(self.begin(
            StatusCode::ACCEPTED,
            Some(json!({"username": name, "passwords": passwords})),
        ))
    }

    pub(super) fn operation(&mut self, id: &str) -> Answer {
        self.headers.push(("retry-after", "1".into()));
        let operation = self
            .state()
            .operations
            .get_mut(id)
            .ok_or((StatusCode::NOT_FOUND, "ResourceNotFound"))?;
        Ok(
            match (
                std::mem::replace(&mut operation.is_asked, true),
                &operation.result,
            ) {
                (false, Some(_)) => (StatusCode::ACCEPTED, Value::Null),
                (true, Some(result)) => (StatusCode::OK, result.clone()),
                (is_done, None) => (
                    StatusCode::OK,
                    json!({"status": if is_done { "Succeeded" } else { "Creating" }}),
                ),
            },
        )
    }

    pub(super) fn registry(&mut self, id: &str) -> Result<&mut RegistryRecord, Refusal> {
        let mut registries = self.directory.registries.values_mut();
        registries
            .find(|registry| registry.resource_id.eq_ignore_ascii_case(id))
            .ok_or((StatusCode::NOT_FOUND, "ResourceNotFound"))
    }

    /// The registry, if `name` can be that of a token or a scope map in it.
    fn named(&mut self, id: &str, name: &str) -> Result<&mut RegistryRecord, Refusal> {
        self.version(API)?;
        require(
            (5..=50).contains(&name.len())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'),
            BAD,
            "InvalidResourceName",
        )?;
        self.registry(id)
    }

    fn begin(&mut self, status: StatusCode, result: Option<Value>) -> (StatusCode, Value) {
        let (id, own) = (guid(), self.request.host.clone());
        let host = self.state().switches.operation_host.clone().unwrap_or(own);
        let url = format!(
            "https://{host}/subscriptions/{}/providers/Microsoft.ContainerRegistry/operations/{id}",
            self.subscription
        );
        self.headers.push((
            if result.is_some() {
                "location"
            } else {
                "azure-asyncoperation"
            },
            url,
        ));
        self.headers.push(("retry-after", "1".into()));
        self.state().operations.insert(
            id,
            Operation {
                is_asked: false,
                result,
            },
        );
        (
            status,
            json!({"properties": {"provisioningState": "Creating"}}),
        )
    }
}

/// The name in the id of one of a registry's parts.
fn part_of<'a>(id: &'a Value, registry: &str, kind: &str) -> Option<&'a str> {
    id.as_str()?.strip_prefix(&format!("{registry}/{kind}/"))
}
