//! The calls that change a Secret. Each tells the cache what came of it.

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt};

use super::SecretWriter;
use crate::{
    k8s::{
        accounts, api,
        secrets::{
            ABSENT, {self},
        },
        store::{Version, version_of},
    },
    rules::secret::{Observed, credential::Credential},
    server::cache::Target,
};

impl SecretWriter {
    /// Clears away whatever would stand in the way of an apply, and then applies. `found` is the
    /// Secret that the write was planned on.
    pub(super) async fn replace(
        &self,
        target: &Target,
        found: Option<(&Secret, &Observed)>,
        credentials: Vec<Credential>,
    ) -> api::Result<()> {
        let version = match found {
            None => ABSENT,
            Some((live, Observed::Foreign(_))) => {
                let listing =
                    accounts::listing(&self.context.client, &target.name, target.secret_name());
                let released = secrets::release(&self.api(target), live, &listing.await?).await?;
                self.cache
                    .learn_secret(target, Some(&released), version_of(live));
                version_of(&released)
            }
            Some((live, Observed::Ours(contents))) => match contents.unpatchable {
                None => version_of(live),
                Some(unpatchable) => match self.delete(target, version_of(live)).await? {
                    None => ABSENT,
                    Some(held) => {
                        let finalizers = held.finalizers().join(", ");
                        return Err(api::Error::held_back(&format!(
                            "it is {unpatchable}, so it has to be replaced, but a finalizer keeps it. Remove {finalizers}"
                        )));
                    }
                },
            },
        };
        let wanted = target.secrets.template.render(credentials);
        let written = secrets::apply(&self.api(target), wanted, version).await?;
        // Noted first, or the controller would take this version for somebody else's.
        self.states
            .get_or_create(&target.id)
            .memory
            .lock()
            .note_write(version_of(&written));
        self.cache.learn_secret(target, Some(&written), version);
        Ok(())
    }

    /// Returns the Secret if a finalizer keeps it.
    pub(super) async fn delete(
        &self,
        target: &Target,
        version: Version,
    ) -> api::Result<Option<Secret>> {
        let remains = secrets::delete(&self.api(target), target.secret_name(), version).await?;
        self.cache.learn_secret(target, remains.as_ref(), version);
        Ok(remains)
    }

    fn api(&self, target: &Target) -> Api<Secret> {
        Api::namespaced(self.context.client.clone(), &target.name)
    }
}
