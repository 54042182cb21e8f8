//! Which installations in the cluster sign in as the identity, by the configuration that each runs.

use anyhow::{Context, Result};
use kube::Client;

use crate::{
    config::{Identity, ManagedId, RegistryIdentity},
    rules::access::grants::OptIn,
    tools::{
        access::sources::Policy,
        cluster::{
            installation::{self, Location},
            namespaces::{self, Namespaces},
        },
        setup::observed::Observed,
    },
};

/// Recognises the identity in a policy, however the values write it.
pub struct UserSearch<'a> {
    observed: &'a Observed,
    team: Option<&'a str>,
    /// The Secret that holds its files, if it is a service principal.
    secret: Option<String>,
    /// Only a team's identity needs these.
    namespaces: Namespaces,
}

#[derive(Default)]
pub struct Users {
    /// Whether the release's own installation uses it on this registry.
    pub own_uses_role: bool,
    /// Whether it uses it on another.
    pub own_uses_elsewhere: bool,
    /// Whether another installation uses it on this registry.
    pub others_use_role: bool,
}

impl<'a> UserSearch<'a> {
    pub async fn new(
        client: &Client,
        observed: &'a Observed,
        team: Option<&'a str>,
        own: &Location,
    ) -> Result<Self> {
        Ok(Self {
            observed,
            team,
            secret: observed
                .principal_secret(&own.name)
                .map(|(_, secret)| secret),
            namespaces: match team {
                Some(_) => namespaces::read(client, None).await?,
                None => Namespaces::new(),
            },
        })
    }

    /// Fails if the configuration of the `own` installation cannot be read, unless Helm's
    /// `has_record` of it can stand in.
    pub async fn in_cluster(
        &self,
        client: &Client,
        own: &Location,
        has_record: bool,
    ) -> Result<Users> {
        let installations = installation::find(client, None).await;
        let mut users = Users::default();
        for installed in
            installations.context("cannot tell which installations use the identity")?
        {
            let is_own = installed.location == *own;
            let matters = match &installed.settings {
                Ok(settings) => {
                    is_own
                        || settings
                            .registry_identities
                            .iter()
                            .any(|login| self.is_on_registry(login))
                }
                Err(_) => is_own && !has_record,
            };
            if !matters {
                continue;
            }
            let unknown = format!(
                "cannot tell whether {} uses the identity",
                installed.location
            );
            let policy = Policy::of_installation(client, installed)
                .await
                .context(unknown)?;
            if is_own {
                (users.own_uses_role, users.own_uses_elsewhere) =
                    (self.uses(&policy, true), self.uses(&policy, false));
            } else {
                users.others_use_role |= self.uses(&policy, true);
            }
        }
        Ok(users)
    }

    /// Whether `policy` signs in as the identity: on this registry, or else on another.
    pub fn uses(&self, policy: &Policy, on_this_registry: bool) -> bool {
        let is_there = |login: &RegistryIdentity| self.is_on_registry(login) == on_this_registry;
        let Some(team) = self.team else {
            let mut logins = policy.settings.registry_identities.iter();
            return logins.any(|login| is_there(login) && self.is_it(login, policy));
        };
        self.namespaces.get(team).is_some_and(|labels| {
            let opt_in = OptIn::of(&policy.settings, team, labels);
            opt_in
                .grants()
                .iter()
                .any(|grant| is_there(grant) && grant.is_per_namespace())
        })
    }

    fn is_on_registry(&self, login: &RegistryIdentity) -> bool {
        login.server.token_issuer() == self.observed.registry.login_server
    }

    fn is_it(&self, login: &RegistryIdentity, policy: &Policy) -> bool {
        let Some((acr, ids)) = login.acr().zip(self.observed.ids()) else {
            return false;
        };
        match &acr.identity {
            Identity::Application { principal, .. } => {
                principal.client_id.eq_ignore_ascii_case(&ids.client_id)
            }
            Identity::Managed {
                id: ManagedId::Client(id) | ManagedId::Object(id),
                ..
            } => [&ids.client_id, &ids.object_id]
                .iter()
                .any(|own| own.eq_ignore_ascii_case(id)),
            Identity::CredentialsFile { path, .. } => self
                .secret
                .iter()
                .any(|secret| policy.source_of(path).starts_with(secret)),
            _ => false,
        }
    }
}
