//! A registry's own tokens, which have a password and need no identity.

use secrecy::SecretString;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Arm, REGISTRIES, ResourceId, explain,
    resources::{REGISTRY_API, Resource},
};
use crate::rules::problem::{Kind, Problem};

const POLICY_API: &str = "2023-03-01";

impl Arm {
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
                json!({ "actions": actions, "description": "Made by pullkey" }),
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

    /// Returns a password that never expires. A token has two, in the slots `password1` and
    /// `password2`. This replaces the one in `slot`, or else both.
    pub async fn generate_password(
        &self,
        registry: &ResourceId,
        token: &str,
        slot: Option<&str>,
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
        let mut body = json!({ "tokenId": format!("{registry}/tokens/{token}") });
        if let Some(slot) = slot {
            body["name"] = slot.into();
        }
        let purpose = format!("give the token {token} a password");
        let call = self
            .get(
                &format!("{registry}/generateCredentials"),
                REGISTRY_API,
                purpose,
            )
            .post(body);
        let mut passwords = self.send::<Generated>(&call).await?.passwords.into_iter();
        let password = passwords
            .find(|password| password.name == slot.unwrap_or("password1"))
            .and_then(|password| password.value);
        password.ok_or_else(|| explain::odd(&call, "has no password"))
    }

    /// Fails if an Azure policy would refuse that token. A user who may not ask finds out when it is made.
    pub async fn check_token_policy(
        &self,
        registry: &ResourceId,
        name: &str,
    ) -> Result<(), Problem> {
        let ResourceId {
            subscription,
            group,
            ..
        } = registry;
        let path = format!(
            "/subscriptions/{subscription}/resourceGroups/{group}/providers/Microsoft.PolicyInsights/checkPolicyRestrictions"
        );
        let token = json!({ "type": format!("{REGISTRIES}/tokens"), "name": name, "properties": { "status": "enabled" } });
        let details =
            json!({ "resourceContent": token, "apiVersion": REGISTRY_API, "scope": registry });
        let call = self.get(
            &path,
            POLICY_API,
            "ask which policies apply to a token".into(),
        );
        let answer: Value = match self
            .send(&call.post(json!({ "resourceDetails": details })))
            .await
        {
            Err(problem) if problem.kind == Kind::Refused => return Ok(()),
            answer => answer?,
        };
        let denies = |one: &&Value| {
            let effect = one["effectDetails"]["policyEffect"]
                .as_str()
                .unwrap_or_default();
            one["evaluationResult"] == "NonCompliant" && effect.eq_ignore_ascii_case("deny")
        };
        let evaluations = answer["contentEvaluationResult"]["policyEvaluations"].as_array();
        match evaluations.into_iter().flatten().find(denies) {
            Some(denial) => Err(Kind::Refused.because(format!(
                "Cannot create the token {name}: {}. The policy's assignment is {}.",
                explain::TOKEN_FORBIDDEN,
                denial["policyInfo"]["policyAssignmentId"]
            ))),
            None => Ok(()),
        }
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
