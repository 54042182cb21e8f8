//! A registry's own tokens, which have a password and need no identity.

use jiff::Timestamp;
use reqwest::Method;
use secrecy::SecretString;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Arm, Call, ResourceId, explain,
    resources::{REGISTRY_API, Resource},
};
use crate::rules::problem::Problem;

/// A token has two passwords, so that one keeps working while the other is replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Slot {
    Password1,
    Password2,
}

impl Arm<'_> {
    pub async fn tokens(&self, registry: &ResourceId) -> Result<Vec<String>, Problem> {
        self.names(registry, "tokens").await
    }

    pub async fn scope_maps(&self, registry: &ResourceId) -> Result<Vec<String>, Problem> {
        self.names(registry, "scopeMaps").await
    }

    /// One that can only pull `repository`, with a scope map of the same name. It has no password yet.
    pub async fn create_token(
        &self,
        registry: &ResourceId,
        name: &str,
        repository: &str,
    ) -> Result<(), Problem> {
        let scope_map = format!("{registry}/scopeMaps/{name}");
        let actions = [format!("repositories/{repository}/content/read")];
        for (path, properties) in [
            (
                &scope_map,
                json!({ "actions": actions, "description": "Made by pullkey setup" }),
            ),
            (
                &format!("{registry}/tokens/{name}"),
                json!({ "scopeMapId": scope_map, "status": "enabled" }),
            ),
        ] {
            let call = self.get(path, REGISTRY_API, format!("create the token {name}"));
            self.send::<Value>(&call.put(json!({ "properties": properties })))
                .await?;
        }
        Ok(())
    }

    /// The password that was in that slot stops working.
    pub async fn generate_password(
        &self,
        registry: &ResourceId,
        token: &str,
        slot: Slot,
        expiry: Timestamp,
    ) -> Result<SecretString, Problem> {
        #[derive(Deserialize)]
        struct Generated {
            passwords: Vec<Password>,
        }
        #[derive(Deserialize)]
        struct Password {
            name: String,
            value: Option<SecretString>,
        }
        let slot: &str = slot.into();
        let call = Call {
            method: Method::POST,
            body: Some(
                json!({ "tokenId": format!("{registry}/tokens/{token}"), "name": slot, "expiry": expiry }),
            ),
            ..self.get(
                &format!("{registry}/generateCredentials"),
                REGISTRY_API,
                format!("give the token {token} a password"),
            )
        };
        let mut passwords = self.send::<Generated>(&call).await?.passwords.into_iter();
        let password = passwords
            .find(|password| password.name == slot)
            .and_then(|password| password.value);
        password.ok_or_else(|| explain::odd(&call, "has no password"))
    }

    pub async fn delete_token(&self, registry: &ResourceId, name: &str) -> Result<(), Problem> {
        for kind in ["tokens", "scopeMaps"] {
            self.delete(
                &format!("{registry}/{kind}/{name}"),
                REGISTRY_API,
                &format!("the token {name}"),
            )
            .await?;
        }
        Ok(())
    }

    async fn names(&self, registry: &ResourceId, kind: &str) -> Result<Vec<String>, Problem> {
        let call = self.get(
            &format!("{registry}/{kind}"),
            REGISTRY_API,
            format!("list the {kind} of {}", registry.name),
        );
        let found: Vec<Resource<Value>> = self.list(call).await?;
        Ok(found.into_iter().map(|one| one.name).collect())
    }
}
