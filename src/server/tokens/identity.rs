//! All that is kept for one Azure identity and registry, and the one task that keeps it current.

use std::sync::Arc;

use futures::future::{OptionFuture, join_all};

use super::{
    catalog::{Catalog, CatalogCopy},
    connection::Connection,
    fixed::FixedGrant,
    mint::Minter,
    sign_in::SharedSignIn,
};
use crate::{
    config::{Effect, Grant, Identity, Principal, RegistryIdentity, Settings, pattern, syntax},
    rules::{
        admission::account::{BINDING_ACCOUNT, Binding, CLIENT_ID, TENANT_ID, how_to_bind},
        secret::entitlement::Signer,
    },
};

pub struct AzureIdentity {
    pub connection: Connection,
    pub minter: Minter,
    /// `None` where each namespace signs in with an identity of its own.
    pub sign_in: Option<SharedSignIn>,
    fixed: Vec<FixedGrant>,
    /// `None` unless a prefix needs it.
    catalog: Option<CatalogCopy>,
}

impl AzureIdentity {
    pub fn new(connection: Connection) -> Self {
        let (settings, identity) = (&connection.context.settings, &connection.identity);
        let is_shared = !identity.is_per_namespace();
        let is_fixed = |grant: &&Arc<Grant>| {
            is_shared && grant.identity == *identity && grant.rights.is_fixed()
        };
        Self {
            minter: Minter::default(),
            sign_in: is_shared.then(|| SharedSignIn::new(&connection)),
            fixed: settings
                .grants
                .iter()
                .filter(is_fixed)
                .map(FixedGrant::new)
                .collect(),
            catalog: (is_shared && may_have_prefix(settings, identity)).then(CatalogCopy::default),
            connection,
        }
    }

    /// Never returns, unless there is no sign-in to keep.
    pub async fn keep(&self) {
        let (connection, Some(sign_in)) = (&self.connection, &self.sign_in) else {
            return;
        };
        let fixed = self.fixed.iter();
        let catalog = self.catalog.as_ref();
        tokio::join!(
            sign_in.keep(connection),
            join_all(fixed.map(|fixed| fixed.keep(connection, sign_in, &self.minter))),
            OptionFuture::from(catalog.map(|catalog| catalog.keep(connection, sign_in))),
        );
    }

    /// A namespace whose patterns need no filling in has the configuration's own grant.
    pub fn fixed(&self, grant: &Arc<Grant>) -> Option<(&FixedGrant, &SharedSignIn)> {
        let mut all = self.fixed.iter();
        let fixed = all.find(|fixed| Arc::ptr_eq(&fixed.order.grant, grant));
        fixed.zip(self.sign_in.as_ref())
    }

    pub fn catalog(&self) -> Catalog {
        let mut catalog = self
            .catalog
            .as_ref()
            .map(|copy| copy.get(&self.connection.context))
            .unwrap_or_default();
        catalog.is_awaited &= self
            .sign_in
            .iter()
            .all(|sign_in| sign_in.obstacle().is_none());
        catalog
    }

    /// Whether the last refresh is still waiting for its sign-in or its catalog.
    pub fn awaits_refresh(&self) -> bool {
        self.sign_in.iter().any(SharedSignIn::awaits_repeat) || self.catalog().is_awaited
    }

    /// Whether a prefix needs the catalog, and the last listing did not reach its end.
    pub fn lacks_catalog(&self) -> bool {
        self.catalog.is_some() && !self.catalog().is_complete
    }

    /// For the namespace with this UID and this binding.
    pub fn signer(&self, uid: &str, binding: Option<&Binding>) -> Signer {
        match &self.sign_in {
            Some(sign_in) => sign_in.signer.lock().clone(),
            None => Signer::Namespace {
                uid: uid.into(),
                principal: self.principal_of(binding).map(Arc::new),
            },
        }
    }

    fn principal_of(&self, binding: Option<&Binding>) -> Result<Principal, String> {
        let (
            Identity::Namespace {
                default_tenant,
                authority,
                ..
            },
            Some(binding),
        ) = (&self.connection.acr.identity, binding)
        else {
            return Err(how_to_bind(&self.connection.identity.server));
        };
        let invalid = |key, why| format!("The annotation {key} of {BINDING_ACCOUNT} {why}.");
        let tenant = binding.tenant.as_ref().unwrap_or(default_tenant);
        Ok(Principal {
            tenant: syntax::tenant(tenant).map_err(|why| invalid(TENANT_ID, why))?,
            client_id: syntax::guid(&binding.client_id).map_err(|why| invalid(CLIENT_ID, why))?,
            authority: authority.clone(),
        })
    }
}

/// Whether one of the identity's grants has a prefix, or can be given one by `addRepositories`.
fn may_have_prefix(settings: &Settings, identity: &RegistryIdentity) -> bool {
    let is_added = settings.registries.iter().any(|entry| match &entry.effect {
        Effect::Add(added) if entry.server == identity.server => {
            added.iter().any(|one| pattern::prefix(one).is_some())
        }
        _ => false,
    });
    let mut own = settings
        .grants
        .iter()
        .filter(|grant| *grant.identity == *identity);
    own.any(|grant| grant.rights.has_prefix() || (is_added && grant.rights.patterns().is_some()))
}
