//! What is left over, and whether it is safe to touch.

use std::collections::BTreeSet;

use anyhow::{Context, bail};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Secret};
use kube::{Api, Client, ResourceExt};

use super::{CONCURRENCY, CleanupItem, CleanupPlan, CleanupQuery, ObjectKind, accounts};
use crate::{
    config::{ARGOCD_SECRET_TYPE, Host},
    k8s::api,
    rules::secret::{DOCKER_CONFIG_TYPE, Layout, Template, adoption, argocd::Form, is_ours},
    tools::cluster::{
        installation::{
            Installation, {self},
        },
        leftovers,
    },
};

impl CleanupQuery {
    /// Changes nothing. Fails if an installation may still manage the Secrets, unless it has
    /// dropped some of Argo CD's.
    pub async fn plan(&self, client: &Client) -> anyhow::Result<CleanupPlan> {
        let mut installed = installation::find(client, None)
            .await
            .context("cannot tell whether pullkey is still installed")?;
        if let Some(leaving) = &self.leaving {
            // A Secret names its writer, so a broken neighbour need not hold up an uninstall.
            installed
                .retain(|one| one.location != *leaving && one.configurations().all(Result::is_ok));
        }
        let manager = self.manager(&installed)?;
        // Everything else asks for Secrets by name, which is all that some callers may do.
        let mut others = leftovers::find(client, None, &installed)
            .await
            .unwrap_or_default();
        let mut hosts: BTreeSet<Host> = self.registries.iter().cloned().collect();
        others.retain(|other| match &other.origin {
            Some((writer, server)) if *writer == self.name => {
                hosts.insert(server.clone());
                false
            }
            _ => other.name != self.secret_name,
        });
        let mut items = match manager {
            Some(_) => Vec::new(),
            None => self.pull_secrets(client, &mut hosts).await?,
        };
        items.extend(self.argocd_secrets(client, &hosts, &installed).await?);
        if let Some(manager) = manager.filter(|_| items.is_empty()) {
            let location = &manager.location;
            let caveat = manager
                .caveat()
                .map(|finding| format!(". {}", finding.message));
            let former = others.iter().find(|other| other.origin.is_none());
            bail!(
                "{location} still manages {}, and would put it back; uninstall it first, \
                 or name a former Secret with --secret-name{}{}",
                self.secret_name,
                former
                    .map(|former| format!(", such as {}", former.name))
                    .unwrap_or_default(),
                caveat.unwrap_or_default()
            );
        }
        let lease = |lease: Lease| {
            self.is_left(&lease, &installed)
                .then(|| CleanupItem::new(ObjectKind::Lease, &lease))
        };
        let leases = api::list(&Api::all(client.clone()), api::named(&self.name), lease).await;
        items.extend(leases.context("cannot list the Leases")?);
        Ok(CleanupPlan { items, others })
    }

    /// Adds the registries that they mention to `hosts`.
    async fn pull_secrets(
        &self,
        client: &Client,
        hosts: &mut BTreeSet<Host>,
    ) -> anyhow::Result<Vec<CleanupItem>> {
        let secrets = Api::<Secret>::all(client.clone());
        let template = Template::plain(&self.secret_name, Layout::DockerConfig);
        let pull_secret = |secret: Secret| {
            let stored = template.read(&secret, &[]);
            let writers = self.leaving.as_ref().zip(stored.installation);
            let is_anothers =
                writers.is_some_and(|(leaving, writer)| leaving.to_string() != writer);
            // The serving certificate's Secret is ours too.
            let is_pull_secret = secret.type_.as_deref() == Some(DOCKER_CONFIG_TYPE);
            (is_ours(&secret.metadata) && is_pull_secret && !is_anothers).then(|| {
                hosts.extend(stored.credentials.into_iter().map(|held| held.server));
                let listed_by = adoption::listed_by(secret.annotations());
                CleanupItem {
                    kept_for: listed_by.map(Into::into).collect(),
                    ..CleanupItem::new(ObjectKind::PullSecret, &secret)
                }
            })
        };
        let found = api::list(&secrets, api::named(&self.secret_name), pull_secret)
            .await
            .context("cannot list the Secrets")?;
        let with_accounts = stream::iter(found).map(|item| async move {
            let accounts = accounts::unfinished(client, &item.namespace, &item.name).await?;
            let (kept_for, accounts) = accounts
                .iter()
                .map(ResourceExt::name_any)
                .partition(|name| item.kept_for.contains(name));
            Ok::<_, api::Error>(CleanupItem {
                accounts,
                kept_for,
                ..item
            })
        });
        let items = with_accounts.buffered(CONCURRENCY).try_collect().await;
        items.context("cannot list the accounts")
    }

    async fn argocd_secrets(
        &self,
        client: &Client,
        hosts: &BTreeSet<Host>,
        installed: &[Installation],
    ) -> anyhow::Result<Vec<CleanupItem>> {
        let left = |secret: Secret| {
            let item = CleanupItem::new(ObjectKind::ArgoCdSecret, &secret);
            let is_argocds =
                is_ours(&secret.metadata) && secret.labels().contains_key(ARGOCD_SECRET_TYPE);
            (is_argocds && !leftovers::is_kept_for_argocd(&item.namespace, &item.name, installed))
                .then_some(item)
        };
        let (secrets, mut items) = (Api::all(client.clone()), Vec::new());
        for name in hosts
            .iter()
            .flat_map(|host| Form::ALL.map(|form| form.secret_name(&self.name, host)))
        {
            let found = api::list(&secrets, api::named(&name), left).await;
            items.extend(found.context("cannot list Argo CD's Secrets")?);
        }
        Ok(items)
    }

    /// The installation that still manages the pull Secrets of that name, by its leader or by its ConfigMap.
    fn manager<'a>(
        &self,
        installed: &'a [Installation],
    ) -> anyhow::Result<Option<&'a Installation>> {
        let (secret, mut manager) = (&self.secret_name, None);
        for one in installed {
            for settings in one.configurations() {
                match settings {
                    Ok(settings) if settings.secret_name != *secret => {}
                    Ok(_) => manager = Some(one),
                    Err(finding) => bail!(
                        "cannot tell whether {} still manages {secret}: {} If it is gone, \
                         delete its MutatingWebhookConfiguration and ClusterRoleBinding.",
                        one.location,
                        finding.message
                    ),
                }
            }
        }
        Ok(manager)
    }

    /// The Lease has no label. It is ours if nobody, or one of the installation's pods, holds it.
    fn is_left(&self, lease: &Lease, installed: &[Installation]) -> bool {
        let holder = lease
            .spec
            .as_ref()
            .and_then(|spec| spec.holder_identity.as_deref());
        let in_use = installed.iter().any(|Installation { location, .. }| {
            location.name == self.name
                && Some(&location.namespace) == lease.metadata.namespace.as_ref()
        });
        // Kubernetes cuts a long name short when it names a pod after it.
        let stem = self.name.get(..58).unwrap_or(&self.name);
        !in_use && holder.is_none_or(|holder| holder.is_empty() || holder.starts_with(stem))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::tools::finding::{Link, Status};

    fn request(secret_name: &str) -> CleanupQuery {
        CleanupQuery {
            secret_name: secret_name.into(),
            name: "pullkey".into(),
            registries: Vec::new(),
            leaving: None,
        }
    }

    fn live() -> [Installation; 1] {
        [Installation::example(
            "system/pullkey",
            "argocd: {namespace: argocd, registries: [{server: a.azurecr.io}]}",
        )]
    }

    #[test]
    fn a_name_that_may_still_be_managed_is_refused() {
        assert!(request("old").manager(&live()).unwrap().is_none());
        assert!(request("acr-pull").manager(&live()).unwrap().is_some());
        let mut hidden = live();
        hidden[0].settings = Err(Status::NotChecked.on(Link::Installation, "Forbidden."));
        assert!(request("old").manager(&hidden).is_err());
    }

    #[test]
    fn what_only_the_leader_or_only_the_config_map_keeps_is_not_left_over() {
        let leader = || {
            Installation::example(
                "system/pullkey",
                "{secretName: old, registries: [{server: a.azurecr.io}]}",
            )
        };
        let [configured] = live();
        let mixed = [leader().with_config_map(configured.settings)];
        for (name, is_managed) in [("old", true), ("acr-pull", true), ("older", false)] {
            assert_eq!(request(name).manager(&mixed).unwrap().is_some(), is_managed);
        }
        assert!(leftovers::is_kept_for_argocd(
            "argocd",
            "pullkey-a.azurecr.io-oci",
            &mixed
        ));
        let hidden =
            [leader()
                .with_config_map(Err(Status::NotChecked.on(Link::Installation, "Forbidden.")))];
        assert!(request("older").manager(&hidden).is_err());
    }

    #[test]
    fn what_an_installation_still_uses_is_not_left_over() {
        for (namespace, name, kept) in [
            ("argocd", "pullkey-a.azurecr.io-oci", true),
            ("argocd", "pullkey-b.azurecr.io-oci", false),
            ("former", "pullkey-a.azurecr.io-oci", false),
        ] {
            assert_eq!(
                leftovers::is_kept_for_argocd(namespace, name, &live()),
                kept
            );
        }
        for (namespace, holder, left) in [
            ("system", "pullkey-1", false),
            ("former", "pullkey-1", true),
            ("former", "", true),
            ("former", "another-program", false),
        ] {
            let lease =
                json!({"metadata": {"namespace": namespace}, "spec": {"holderIdentity": holder}});
            assert_eq!(
                request("old").is_left(&serde_json::from_value(lease).unwrap(), &live()),
                left
            );
        }
    }
}
