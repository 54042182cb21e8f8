//! How the cache watches, reads and summarises Secrets.
//!
//! A summary keeps only what matters under today's entitlements. When those change, it is stale,
//! and the Secret has to be read again.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt};

use super::{
    Cache,
    target::{JudgedSecret, NamedSecrets, Target},
};
use crate::{
    clock,
    k8s::{
        api,
        store::{Version, version_of},
        watch,
    },
    rules::secret::{Contents, entitlement::Entitlement, ownership},
    server::context::SecretId,
};

impl JudgedSecret {
    pub fn of(secrets: &NamedSecrets, live: &Secret, entitlements: &[Entitlement]) -> Self {
        Self {
            observed: secrets.template.observe(live, entitlements).into(),
            judged_by: hash_of(entitlements),
            seen_at: clock::now(),
        }
    }
}

pub fn hash_of(entitlements: &[Entitlement]) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(entitlements)
}

impl Cache {
    /// One for each of the target's grants.
    pub fn entitlements(&self, target: &Target) -> Vec<Entitlement> {
        let (uid, binding) = (&target.namespace.uid, target.binding.as_deref());
        let grants = target.grants.iter().cloned();
        grants
            .map(|grant| Entitlement {
                signer: self.broker.signer(&grant, uid, binding),
                grant,
            })
            .collect()
    }

    /// The other installation whose Secret it is, so that this one must leave it alone.
    pub fn other_owner<'a>(&self, target: &Target, secret: &'a Contents) -> Option<&'a str> {
        let is_installed = |key: &str| {
            self.accounts
                .get(key)
                .is_some_and(|found| found.is_pullkeys)
        };
        let opt_in = &target.namespace.opt_in;
        ownership::other_owner(&target.name, opt_in, secret, is_installed, clock::now())
    }

    /// Reads the Secret live, and remembers what it finds.
    pub async fn read_secret(&self, target: &Target) -> api::Result<Option<Secret>> {
        let (known, _) = target.judged().unzip();
        let secrets = Api::namespaced(self.context.client.clone(), &target.name);
        let live = self
            .context
            .read_live(secrets, target.secret_name())
            .await?;
        self.learn_secret(target, live.as_ref(), known.unwrap_or_default());
        Ok(live)
    }

    /// Takes in what has become of the Secret that was at version `known`.
    pub fn learn_secret(&self, target: &Target, live: Option<&Secret>, known: Version) {
        let store = &target.secrets.store;
        match live {
            Some(live) => {
                let judged = self.judge(&target.secrets, &target.id, live);
                store.learn(&target.name, version_of(live), judged);
            }
            None => store.forget(&target.name, known),
        }
    }

    /// Follows the one Secret of `only`, or else those of all namespaces.
    pub(super) async fn watch_secrets(&self, secrets: &NamedSecrets, only: Option<&Target>) {
        let summarise = |live: &Secret| {
            let namespace = live.namespace().unwrap_or_default();
            let id = match only {
                Some(target) => target.id.clone(),
                None => SecretId::Namespace(namespace.as_str().into()),
            };
            (namespace, self.judge(secrets, &id, live))
        };
        let api = api::within(&self.context.client, only.map(|target| &*target.name));
        let named = watch::named(&secrets.template.name);
        watch::mirror(api, named, &secrets.store, summarise).await;
    }

    fn judge(&self, secrets: &NamedSecrets, id: &SecretId, live: &Secret) -> JudgedSecret {
        let entitlements = self
            .known_target(id)
            .map(|target| self.entitlements(&target));
        JudgedSecret::of(secrets, live, &entitlements.unwrap_or_default())
    }
}
