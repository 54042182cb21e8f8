//! ServiceAccounts: the empty patch that changes them, and tokens for a namespace's own identity.

use k8s_openapi::api::{
    authentication::v1::{TokenRequest, TokenRequestSpec},
    core::v1::ServiceAccount,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ListParams, Patch, PatchParams, PostParams},
    core::Request,
};
use secrecy::SecretString;
use serde_json::json;

use super::api::{
    Reply, {self},
};
use crate::rules::{
    admission::account::{Account, BINDING_ACCOUNT, Intent},
    problem::{Kind, Problem},
};

/// The shortest life that Kubernetes allows. The token is used once, straight away.
const TOKEN_SECONDS: i64 = 600;

/// A patch that changes nothing, but sends the account through the webhook. What the webhook
/// then does belongs to no field manager, so the owner's next apply neither conflicts nor drifts.
pub async fn send_empty_patch(
    client: &Client,
    namespace: &str,
    name: &str,
    intent: Intent,
    secret: &str,
) -> Reply<ServiceAccount> {
    let params = PatchParams {
        field_manager: Some(intent.field_manager(secret)),
        dry_run: intent == Intent::SelfTest,
        ..PatchParams::default()
    };
    let accounts = Request::new(ServiceAccount::url_path(&(), Some(namespace)));
    api::send(
        client,
        accounts.patch(name, &params, &Patch::Merge(json!({}))),
    )
    .await
}

/// The accounts that list `secret`.
pub async fn listing(client: &Client, namespace: &str, secret: &str) -> api::Result<Vec<Box<str>>> {
    let accounts = Api::namespaced(client.clone(), namespace);
    let lists = |account: ServiceAccount| {
        Account::of(&account, secret)
            .lists_secret
            .then(|| account.name_any().into())
    };
    api::list(&accounts, ListParams::default(), lists).await
}

/// A token of the account that binds `namespace` to its own identity.
pub async fn token(
    client: &Client,
    namespace: &str,
    audience: &str,
) -> Result<SecretString, Problem> {
    let accounts = Api::<ServiceAccount>::namespaced(client.clone(), namespace);
    let request = TokenRequest {
        spec: TokenRequestSpec {
            audiences: vec![audience.into()],
            expiration_seconds: Some(TOKEN_SECONDS),
            ..TokenRequestSpec::default()
        },
        ..TokenRequest::default()
    };
    let params = PostParams::default();
    match api::call(accounts.create_token_request(BINDING_ACCOUNT, &params, &request)).await {
        Ok(reply) => Ok(reply
            .status
            .map(|status| status.token.into())
            .unwrap_or_default()),
        Err(error) => Err(Kind::Unavailable.because(format!(
            "Kubernetes gave no token for account {BINDING_ACCOUNT}: {error}."
        ))),
    }
}
