//! The Secrets of one name: what is known of them, and the calls that change one.
//!
//! Every call carries the version that it was decided on, so that no writer can overwrite a
//! newer Secret, or somebody else's.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, Preconditions},
};
use parking_lot::Mutex;
use tokio::{
    sync::{Mutex as AsyncMutex, OwnedMutexGuard},
    time::Instant,
};

use crate::{
    k8s::{
        api,
        store::{Store, Version, version_of},
        watch,
    },
    rules::{
        MANAGER, adoption,
        credential::Credential,
        secret::{Observed, Template},
    },
};

/// Longer than the controller's slowest retry, so that a lasting failure is never forgotten.
const FAILURE_MEMORY: Duration = Duration::from_mins(2);

pub struct Secrets {
    pub template: Template,
    /// By namespace.
    pub store: Store<Observed>,
    client: Client,
    turns: Mutex<HashMap<Box<str>, Weak<AsyncMutex<()>>>>,
    failures: Mutex<HashMap<Box<str>, Failure>>,
}

#[derive(Clone)]
pub struct Failure {
    pub why: Arc<str>,
    pub at: Instant,
}

impl Secrets {
    /// Starts watching one namespace, or all of them.
    pub fn watch(
        client: &Client,
        namespace: Option<&str>,
        template: Template,
        store: Store<Observed>,
    ) -> Arc<Self> {
        let secrets = Arc::new(Self {
            template,
            store,
            client: client.clone(),
            turns: Mutex::default(),
            failures: Mutex::default(),
        });
        let api = namespace.map_or_else(
            || Api::all(client.clone()),
            |namespace| secrets.api(namespace),
        );
        let this = secrets.clone();
        tokio::spawn(async move {
            let Self {
                template, store, ..
            } = &*this;
            let summarise = |secret: &Secret| {
                (
                    secret.namespace().unwrap_or_default(),
                    template.observe(secret),
                )
            };
            watch::mirror(api, watch::named(&template.name), store, summarise).await;
        });
        secrets
    }

    /// Within one replica, one writer at a time has a namespace's Secret.
    pub async fn turn(&self, namespace: &str) -> OwnedMutexGuard<()> {
        let turn = {
            let mut turns = self.turns.lock();
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns
                .get(namespace)
                .and_then(Weak::upgrade)
                .unwrap_or_default();
            turns.insert(namespace.into(), Arc::downgrade(&turn));
            turn
        };
        turn.lock_owned().await
    }

    /// Why this replica's last write failed, if it did.
    pub fn failure(&self, namespace: &str) -> Option<Failure> {
        let failures = self.failures.lock();
        failures
            .get(namespace)
            .filter(|failure| failure.at.elapsed() < FAILURE_MEMORY)
            .cloned()
    }

    pub fn record(&self, namespace: &str, error: Option<&api::Error>) {
        let mut failures = self.failures.lock();
        let Some(error) = error else {
            failures.remove(namespace);
            return;
        };
        if failures.len() == failures.capacity() {
            failures.retain(|_, failure| failure.at.elapsed() < FAILURE_MEMORY);
        }
        let why = format!("It could not be written: {error}").into();
        failures.insert(
            namespace.into(),
            Failure {
                why,
                at: Instant::now(),
            },
        );
    }

    /// Reads the Secret live, to replace what was known of it at version `known`.
    pub async fn read(
        &self,
        namespace: &str,
        known: Version,
    ) -> Result<Option<Secret>, api::Error> {
        let live = api::call(self.api(namespace).get_opt(&self.template.name)).await?;
        match &live {
            Some(secret) => _ = self.learn(namespace, secret),
            None => self.store.forget(namespace, known),
        }
        Ok(live)
    }

    pub async fn apply(
        &self,
        namespace: &str,
        version: Version,
        credentials: &[Credential],
    ) -> Result<(), api::Error> {
        let mut secret = self.template.render(credentials);
        secret.metadata.resource_version = Some(version.to_string());
        let params = PatchParams::apply(MANAGER).force();
        let patch = Patch::Apply(secret);
        let written = api::call(
            self.api(namespace)
                .patch(&self.template.name, &params, &patch),
        )
        .await?;
        self.learn(namespace, &written);
        Ok(())
    }

    /// Frees a foreign Secret from its previous owner, and returns its new version.
    pub async fn release(&self, namespace: &str, version: Version) -> Result<Version, api::Error> {
        // Under our own field manager, this could make the Secret look like ours too early.
        let params = PatchParams {
            field_manager: Some(format!("{MANAGER}-adopt")),
            ..PatchParams::default()
        };
        let patch = Patch::Merge(adoption::release_patch(&version.to_string()));
        let released = api::call(
            self.api(namespace)
                .patch(&self.template.name, &params, &patch),
        )
        .await?;
        Ok(self.learn(namespace, &released))
    }

    pub async fn delete(&self, namespace: &str, version: Version) -> Result<(), api::Error> {
        let unchanged = Preconditions {
            resource_version: Some(version.to_string()),
            uid: None,
        };
        let params = DeleteParams::default().preconditions(unchanged);
        let reply = api::call(self.api(namespace).delete(&self.template.name, &params)).await;
        let remains = match reply {
            Ok(secret_or_status) => secret_or_status.left(),
            Err(error) if error.is_not_found() => None,
            Err(error) => return Err(error),
        };
        match remains.filter(|secret| !secret.finalizers().is_empty()) {
            Some(secret) => _ = self.learn(namespace, &secret),
            None => self.store.forget(namespace, version),
        }
        Ok(())
    }

    fn learn(&self, namespace: &str, secret: &Secret) -> Version {
        let version = version_of(secret);
        self.store
            .learn(namespace, version, self.template.observe(secret));
        version
    }

    fn api(&self, namespace: &str) -> Api<Secret> {
        Api::namespaced(self.client.clone(), namespace)
    }
}
