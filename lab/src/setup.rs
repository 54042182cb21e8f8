//! The common case: a registry with an image, and pullkey with a workload identity that may pull it.

use anyhow::{Result, anyhow};
use k8s_openapi::api::core::v1::Secret;
use kube::api::DeleteParams;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::{
    Installation, Lab, Namespace, PullSecret,
    azure::{Principal, Registry, Role, Tenant},
    installation::OnDrop,
};

const DEFAULT_RELEASE: &str = "pullkey";
const DEFAULT_NAMESPACE: &str = "pullkey-system";

/// What tests share of the default installation. A failure is kept too, so that each reports it at once.
static SHARED: OnceCell<Result<Parts, String>> = OnceCell::const_new();

pub struct Setup {
    pub tenant: Tenant,
    /// Has `AcrPull`, and is pullkey's `default` identity.
    pub identity: Principal,
    pub registry: Registry,
    /// The full reference of `shop/api:1`.
    pub image: String,
    pub pullkey: Installation,
}

#[derive(Clone)]
struct Parts {
    tenant: Tenant,
    identity: Principal,
    registry: Registry,
    image: String,
    values: Value,
}

impl Lab {
    /// A setup of the test's own, installed with these values on top.
    pub async fn setup(&self, values: Value) -> Result<Setup> {
        let setup = self.prepare().await?;
        setup.pullkey.install(values).await?;
        Ok(setup)
    }

    /// [`Self::setup`] short of `setup.pullkey.install(..)`, to change Azure or the cluster first.
    pub async fn prepare(&self) -> Result<Setup> {
        let tenant = self.azure.tenant();
        self.prepare_with(self.installation().await?, tenant.registry(), tenant)
            .await
    }

    /// A setup with the chart's own defaults and `demo.azurecr.io`, not yet installed. A cluster has room for one.
    pub async fn prepare_default(&self) -> Result<Setup> {
        let namespace = self.namespace_named(DEFAULT_NAMESPACE, json!({})).await?;
        let tenant = self.azure.tenant();
        self.prepare_with(
            Installation::new(self, DEFAULT_RELEASE, namespace)?,
            tenant.registry_at("demo"),
            tenant,
        )
        .await
    }

    /// The default setup, installed once for every test. Use it only to look: change neither it nor its Azure.
    pub async fn shared(&self) -> Result<Setup> {
        let install = || async {
            self.install_shared()
                .await
                .map_err(|error| format!("{error:#}"))
        };
        let parts = SHARED.get_or_init(install).await.clone();
        let Parts {
            tenant,
            identity,
            registry,
            image,
            values,
        } = parts.map_err(|error| anyhow!("the shared installation failed: {error}"))?;
        let mut pullkey = Installation::new(
            self,
            DEFAULT_RELEASE,
            Namespace::existing(self, DEFAULT_NAMESPACE),
        )?;
        pullkey.set(&values);
        pullkey.on_drop = OnDrop::PrintLogs;
        Ok(Setup {
            tenant,
            identity,
            registry,
            image,
            pullkey,
        })
    }

    async fn install_shared(&self) -> Result<Parts> {
        let Setup {
            tenant,
            identity,
            registry,
            image,
            mut pullkey,
        } = self.prepare_default().await?;
        pullkey.install(json!({"backstop": false})).await?;
        pullkey.keep();
        Ok(Parts {
            tenant,
            identity,
            registry,
            image,
            values: pullkey.values(),
        })
    }

    async fn prepare_with(
        &self,
        pullkey: Installation,
        registry: Registry,
        tenant: Tenant,
    ) -> Result<Setup> {
        let identity = tenant.managed_identity();
        registry.grant(&identity, Role::AcrPull);
        let image = self.push(&registry, "shop/api:1").await?;
        pullkey.set(&json!({
            "registries": [{"server": registry.host}],
            "identities": {"default": pullkey.workload_identity(&identity)},
        }));
        Ok(Setup {
            tenant,
            identity,
            registry,
            image,
            pullkey,
        })
    }
}

impl Setup {
    /// A new namespace that is opted in from the start.
    pub async fn namespace(&self) -> Result<Namespace> {
        self.pullkey.opted_in_namespace().await
    }

    /// [`Self::namespace`], once it has the Secret and its `default` account lists it.
    pub async fn served_namespace(&self) -> Result<Namespace> {
        let namespace = self.namespace().await?;
        let secret = self.pullkey.secret_name();
        namespace.account_lists("default", &[&secret]).await?;
        Ok(namespace)
    }

    /// Returns once the controller has seen every change so far. Each of its three watches is in
    /// order, so this sends a later change through each, and waits for what only it can do.
    pub async fn controller_has_looked(&self) -> Result<()> {
        let (sentinel, name) = (
            self.pullkey.lab.namespace().await?,
            self.pullkey.secret_name(),
        );
        sentinel.account("default").await?;
        self.opt_in(&sentinel).await?;
        self.secret(&sentinel).await?;
        if self.pullkey.values()["injectServiceAccounts"] != false {
            sentinel.account_lists("default", &[&name]).await?;
        }
        sentinel
            .api::<Secret>()
            .delete(&name, &DeleteParams::default())
            .await?;
        self.secret(&sentinel).await.map(drop)
    }

    /// Opts an existing namespace in.
    pub async fn opt_in(&self, namespace: &Namespace) -> Result<()> {
        namespace.label(self.pullkey.opt_in_labels()).await
    }

    /// One more empty registry that the identity may pull from. It is not in the values yet.
    pub fn another_registry(&self) -> Registry {
        let registry = self.tenant.registry();
        registry.grant(&self.identity, Role::AcrPull);
        registry
    }

    /// Waits until the namespace's Secret has an entry for the registry.
    pub async fn secret(&self, namespace: &Namespace) -> Result<PullSecret> {
        self.pullkey
            .secret_for(namespace, &self.registry.host)
            .await
    }

    /// Waits until that entry has another token than it has in `old`.
    pub async fn renewal(&self, namespace: &Namespace, old: &PullSecret) -> Result<PullSecret> {
        self.pullkey
            .renewal(namespace, &self.registry.host, old)
            .await
    }
}
