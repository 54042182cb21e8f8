//! What is left over, and whether it is safe to touch.

use std::collections::BTreeSet;

use anyhow::{Context, bail};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Secret};
use kube::{Api, Client, ResourceExt};

use super::{CONCURRENCY, Item, Kind, Request, accounts};
use crate::{
    config::{ARGOCD_SECRET_TYPE, Host},
    k8s::api,
    rules::{
        adoption,
        argocd::Form,
        secret::{DOCKER_CONFIG_TYPE, Layout, Template, is_ours},
    },
    tools::installation::{self, Installation},
};

impl Request {
    /// Changes nothing. Fails while an installation may still manage the Secrets.
    pub async fn plan(&self, client: &Client) -> anyhow::Result<Vec<Item>> {
        let installed = installation::find(client, None)
            .await
            .context("cannot tell whether pullkey is still installed")?;
        self.ensure_unmanaged(&installed)?;

        let secrets = Api::<Secret>::all(client.clone());
        let template = Template::plain(&self.secret_name, Layout::DockerConfig);
        let mut hosts: BTreeSet<Host> = self.registries.iter().cloned().collect();
        let pull_secret = |secret: Secret| {
            // The serving certificate's Secret is ours too.
            (is_ours(&secret.metadata) && secret.type_.as_deref() == Some(DOCKER_CONFIG_TYPE)).then(
                || {
                    hosts.extend(
                        template
                            .credentials(&secret)
                            .into_iter()
                            .map(|held| held.entry.server),
                    );
                    let listed_by = adoption::listed_by(secret.annotations());
                    Item {
                        kept_for: listed_by.into_iter().map(Into::into).collect(),
                        ..Item::new(Kind::PullSecret, &secret)
                    }
                },
            )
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
            Ok::<_, api::Error>(Item {
                accounts,
                kept_for,
                ..item
            })
        });
        let items = with_accounts.buffered(CONCURRENCY).try_collect().await;
        let mut items: Vec<Item> = items.context("cannot list the accounts")?;

        let argocd_secret = |secret: Secret| {
            let is_left =
                is_ours(&secret.metadata) && secret.labels().contains_key(ARGOCD_SECRET_TYPE);
            is_left.then(|| Item::new(Kind::ArgoCdSecret, &secret))
        };
        for name in self.argocd_names(&hosts, &installed) {
            let found = api::list(&secrets, api::named(&name), argocd_secret).await;
            items.extend(found.context("cannot list Argo CD's Secrets")?);
        }
        let lease = |lease: Lease| {
            self.is_left(&lease, &installed)
                .then(|| Item::new(Kind::Lease, &lease))
        };
        let leases = api::list(&Api::all(client.clone()), api::named(&self.name), lease).await;
        items.extend(leases.context("cannot list the Leases")?);
        Ok(items)
    }

    fn ensure_unmanaged(&self, installed: &[Installation]) -> anyhow::Result<()> {
        let secret = &self.secret_name;
        for Installation { location, settings } in installed {
            match settings {
                Ok(settings) if settings.secret_name != *secret => {}
                Ok(_) => bail!(
                    "{location} still manages {secret}, and would put it back; uninstall it first, \
                     or name a former Secret with --secret-name"
                ),
                Err(finding) => bail!(
                    "cannot tell whether {location} still manages {secret}: {} If it is gone, \
                     delete its MutatingWebhookConfiguration and ClusterRoleBinding.",
                    finding.message
                ),
            }
        }
        Ok(())
    }

    /// The names for these registries, less those that an installation still keeps.
    fn argocd_names(&self, hosts: &BTreeSet<Host>, installed: &[Installation]) -> BTreeSet<String> {
        let names_for =
            |name: &str, host: &Host| Form::ALL.map(|form| form.secret_name(name, host));
        let mut names: BTreeSet<_> = hosts
            .iter()
            .flat_map(|host| names_for(&self.name, host))
            .collect();
        for Installation { location, settings } in installed {
            let kept = settings
                .iter()
                .flat_map(|settings| &settings.argocd)
                .flat_map(|argocd| &argocd.registries);
            for name in kept.flat_map(|grant| names_for(&location.name, &grant.server)) {
                names.remove(&name);
            }
        }
        names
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
    use crate::tools::findings::Status;

    fn request(secret_name: &str) -> Request {
        Request {
            secret_name: secret_name.into(),
            name: "pullkey".into(),
            registries: Vec::new(),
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
        assert!(request("old").ensure_unmanaged(&live()).is_ok());
        assert!(request("acr-pull").ensure_unmanaged(&live()).is_err());
        let mut hidden = live();
        hidden[0].settings = Err(Status::NotChecked.on("installation", "Forbidden."));
        assert!(request("old").ensure_unmanaged(&hidden).is_err());
    }

    #[test]
    fn what_an_installation_still_uses_is_not_left_over() {
        let hosts = ["a.azurecr.io", "b.azurecr.io"]
            .map(|host| host.parse().unwrap())
            .into();
        let names = request("old").argocd_names(&hosts, &live());
        assert!(
            names.iter().eq(["helm", "helm-root", "oci"]
                .map(|form| format!("pullkey-b.azurecr.io-{form}"))
                .iter())
        );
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
