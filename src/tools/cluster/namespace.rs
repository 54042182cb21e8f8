//! The snapshot of one namespace: its accounts, its pull Secret and its pods.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::{Api, Client, ResourceExt, api::ListParams};

use super::policy::NamespacePolicy;
use crate::{
    config::{DEFAULT_SECRET_NAME, Host, syntax},
    k8s::{api, secrets},
    rules::{
        admission::{
            account::{Account, BINDING_ACCOUNT},
            exemption::Exemption,
        },
        secret::{Layout, Observed, Template, credential::Credential, is_ours, terms::Terms},
        stuck::{cause::Facts, pod::Workload},
    },
    tools::shell::Target,
};

pub struct NamespaceState<'a> {
    pub policy: NamespacePolicy<'a>,
    pub accounts: api::Result<Vec<ServiceAccount>>,
    pub secret: PullSecret,
    pub pods: api::Result<Vec<Workload>>,
    /// For printed commands.
    pub cluster: &'a Target,
    pub now: Timestamp,
}

pub struct PullSecret {
    pub name: String,
    /// Whether nothing showed the name, so that it is only the default.
    pub is_name_guessed: bool,
    /// Whether it is sure that this Secret, or the lack of it, is the one that matters.
    is_certain: bool,
    /// `Ok(None)` if it does not exist.
    pub observed: api::Result<Option<Observed>>,
    pub credentials: Vec<Credential>,
    /// What it says of its own rights, if it is pullkey's.
    pub recorded: BTreeMap<Host, Terms>,
}

/// What can show the Secret's name to a user who may not read the configuration.
#[derive(Default)]
pub struct SecretClues {
    /// The name that the user gave.
    pub name: Option<String>,
    /// The Secrets that a new pod gets.
    pub on_new_pod: Vec<String>,
    /// The one of those that pullkey added, and says is not there yet.
    pub late: Option<String>,
}

impl<'a> NamespaceState<'a> {
    pub async fn read(
        client: &Client,
        cluster: &'a Target,
        policy: NamespacePolicy<'a>,
        pods: api::Result<Vec<Workload>>,
        mut clues: SecretClues,
    ) -> Self {
        if let Some(settings) = policy.settings() {
            clues.name = Some(settings.secret_name.clone());
        }
        let accounts = Api::namespaced(client.clone(), policy.name);
        let (accounts, secret) = tokio::join!(
            api::list(&accounts, ListParams::default(), Some),
            PullSecret::read(client, policy.name, clues)
        );
        Self {
            policy,
            accounts,
            secret,
            pods,
            cluster,
            now: Timestamp::now(),
        }
    }

    /// What the cause of a stuck pod follows from.
    pub fn facts(&self) -> Facts<'_> {
        let has_binding = |account: Account| account.binding.is_some();
        Facts {
            settings: self.policy.settings(),
            is_out: self.policy.is_out(),
            grants: self.policy.grants(),
            exemption: self.policy.exemption(),
            bound: self.accounts.is_err() || self.account(BINDING_ACCOUNT).is_some_and(has_binding),
            secret: &self.secret.name,
            sees_secret: self.secret.is_certain,
            observed: self.secret.observed.iter().flatten().next(),
            recorded: &self.secret.recorded,
            now: self.now,
        }
    }

    pub fn service_account(&self, name: &str) -> Option<&ServiceAccount> {
        let mut accounts = self.accounts.iter().flatten();
        accounts.find(|account| account.name_any() == name)
    }

    pub fn account(&self, name: &str) -> Option<Account> {
        Some(Account::of(self.service_account(name)?, &self.secret.name))
    }

    /// Why no pod that runs as `account` is patched, if none is.
    pub fn exemption_of(&self, account: &str) -> Option<Exemption> {
        let of_account = || Exemption::of_account(&self.account(account)?);
        self.policy.exemption().or_else(of_account)
    }
}

impl PullSecret {
    pub async fn read(client: &Client, namespace: &str, clues: SecretClues) -> Self {
        let found = find_secret(&Api::namespaced(client.clone(), namespace), &clues).await;
        Self::new(found, clues)
    }

    fn new(found: api::Result<Option<Secret>>, clues: SecretClues) -> Self {
        let live = found.iter().flatten().next();
        let is_ours = live.is_some_and(|live| is_ours(&live.metadata));
        let is_certain = found.is_ok() && (clues.name.is_some() || is_ours);
        let name = clues.name.or(live.map(Secret::name_any)).or(clues.late);
        let template = Template::plain(
            name.as_deref().unwrap_or(DEFAULT_SECRET_NAME),
            Layout::DockerConfig,
        );
        let stored = live
            .map(|live| template.read(live, &[]))
            .unwrap_or_default();
        Self {
            is_name_guessed: name.is_none(),
            is_certain,
            recorded: if is_ours {
                stored.terms()
            } else {
                BTreeMap::new()
            },
            credentials: stored.credentials,
            observed: found.map(|live| live.map(|live| template.inspect(&live))),
            name: template.name,
        }
    }
}

/// Without a name, this takes one of pullkey's that a new pod gets, then any of pullkey's, and then the default.
async fn find_secret(secrets: &Api<Secret>, clues: &SecretClues) -> api::Result<Option<Secret>> {
    if let Some(name) = &clues.name {
        return api::call(secrets.get_opt(name)).await;
    }
    let listed = clues.on_new_pod.iter();
    for name in listed.filter(|name| syntax::is_object_name(name)) {
        if let Ok(Some(secret)) = api::call(secrets.get_opt(name)).await
            && is_ours(&secret.metadata)
        {
            return Ok(Some(secret));
        }
    }
    match secrets::longest_lasting(secrets).await {
        Ok(Some(secret)) => Ok(Some(secret)),
        _ => api::call(secrets.get_opt(DEFAULT_SECRET_NAME)).await,
    }
}

/// Namespace `shop`, which is granted all of `a.azurecr.io`, and one repository and one prefix of
/// `b.azurecr.io`. Its Secret is fresh. `accounts` is a list in YAML.
#[cfg(test)]
pub fn with_example<T>(accounts: &str, judge: impl FnOnce(NamespaceState) -> T) -> T {
    use super::installation::Installation;
    use crate::{
        rules::{stuck::cause::tests as example, time::minute},
        tools::finding::object,
    };

    let installation = Installation::example("system/pullkey", example::CONFIGURATION);
    let secret = example::fresh_secret(installation.settings.as_ref().unwrap());
    let labels = object("pullkey/inject: enabled");
    judge(NamespaceState {
        policy: NamespacePolicy::under(Some(&installation), "shop", Some(&labels)),
        accounts: Ok(object(accounts)),
        secret: PullSecret::new(Ok(Some(secret)), SecretClues::default()),
        pods: Ok(Vec::new()),
        cluster: &Target::default(),
        now: minute(1),
    })
}
