//! ServiceAccounts: the empty patch that changes them, and tokens for a namespace's own identity.

use futures::FutureExt;
use k8s_openapi::api::{
    authentication::v1::{TokenRequest, TokenRequestSpec},
    core::v1::ServiceAccount,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};

use super::{api, store::version_of};
use crate::{
    rules::{
        account::{Account, BINDING_ACCOUNT, Intent},
        problem::Kind,
    },
    server::{broker::AccountTokens, cache::Cluster},
};

/// The shortest life that Kubernetes allows. The token is used once, straight away.
const TOKEN_SECONDS: i64 = 600;

pub fn key(namespace: &str, name: &str) -> String {
    [namespace, name].join("/")
}

pub fn key_of(account: &ServiceAccount) -> String {
    key(
        &account.namespace().unwrap_or_default(),
        &account.name_any(),
    )
}

/// A patch that changes nothing, but sends the account through the webhook. What the webhook
/// then does belongs to no field manager, so the owner's next apply neither conflicts nor drifts.
pub fn empty_patch(intent: Intent, secret: &str) -> (PatchParams, Patch<Value>) {
    let params = PatchParams {
        field_manager: Some(intent.field_manager(secret)),
        dry_run: intent == Intent::SelfTest,
        ..PatchParams::default()
    };
    (params, Patch::Merge(json!({})))
}

impl Cluster {
    pub fn account_api(&self, namespace: &str) -> Api<ServiceAccount> {
        Api::namespaced(self.client.clone(), namespace)
    }

    pub fn learn_account(&self, live: &ServiceAccount) -> Account {
        let account = Account::of(live, &self.settings.secret_name);
        self.accounts
            .learn(&key_of(live), version_of(live), account.clone());
        account
    }

    /// Sends an account through the webhook. `None` if it is gone.
    pub async fn send_empty_patch(
        &self,
        namespace: &str,
        name: &str,
        intent: Intent,
    ) -> Result<Option<Account>, api::Error> {
        let (params, patch) = empty_patch(intent, &self.settings.secret_name);
        match api::call(self.account_api(namespace).patch(name, &params, &patch)).await {
            Ok(live) => Ok(Some(self.learn_account(&live))),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Read live: the Secret is deleted on the strength of this.
    pub async fn accounts_with_reference(
        &self,
        namespace: &str,
    ) -> Result<Vec<String>, api::Error> {
        let name_if_it_refers = |live: ServiceAccount| {
            let account = Account::of(&live, &self.settings.secret_name);
            account.lists_secret.then(|| live.name_any())
        };
        api::list(
            &self.account_api(namespace),
            ListParams::default(),
            name_if_it_refers,
        )
        .await
    }
}

pub fn account_tokens(client: Client) -> AccountTokens {
    Box::new(move |namespace, audience| {
        let accounts = Api::<ServiceAccount>::namespaced(client.clone(), namespace);
        let request = TokenRequest {
            spec: TokenRequestSpec {
                audiences: vec![audience.into()],
                expiration_seconds: Some(TOKEN_SECONDS),
                ..TokenRequestSpec::default()
            },
            ..TokenRequest::default()
        };
        async move {
            let params = PostParams::default();
            match api::call(accounts.create_token_request(BINDING_ACCOUNT, &params, &request)).await
            {
                Ok(reply) => Ok(reply
                    .status
                    .map(|status| status.token.into())
                    .unwrap_or_default()),
                Err(error) => Err(Kind::Unavailable.because(format!(
                    "Kubernetes gave no token for account {BINDING_ACCOUNT}: {error}."
                ))),
            }
        }
        .boxed()
    })
}
