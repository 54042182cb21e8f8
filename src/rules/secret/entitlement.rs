//! What a namespace is to have of one registry today, and how a stored entry compares with that.

use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};

use super::{
    credential::Credential,
    terms::{IdentityKind, StatedIdentity, Terms},
};
use crate::{
    config::{Acr, Grant, Identity, IdentitySource, ManagedId, Principal, Rights},
    rules::{access::scope, digest::Digest},
};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Entitlement {
    pub grant: Arc<Grant>,
    pub signer: Signer,
}

/// Who a grant's identity is at the moment. The configuration alone does not say: files and
/// annotations change while pullkey runs.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Signer {
    /// One of pullkey's own, with its application if it is one and its file has been readable.
    Azure(Option<Arc<Principal>>),
    /// The one that a namespace has brought, or why its annotations name none. The UID keeps a
    /// namespace from getting another's token by naming its client id.
    Namespace {
        uid: Box<str>,
        principal: Result<Arc<Principal>, String>,
    },
    /// With a hash of the user name and the password, if its file has been readable. The hash is
    /// never stored, since a password could be guessed from it.
    Static(Option<Digest>),
}

/// How a stored entry compares with today's grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    Current,
    /// It gives nothing that is not granted, so it may stay until it is replaced or expires.
    Outdated,
    /// It gives something that is no longer granted.
    Revoked,
}

impl Signer {
    pub fn of_login(username: &str, password: &SecretString) -> Self {
        Self::Static(Some(Digest::of([username, password.expose_secret()])))
    }

    pub fn kind(&self) -> IdentityKind {
        match self {
            Self::Azure(_) => IdentityKind::Azure,
            Self::Namespace { .. } => IdentityKind::Namespace,
            Self::Static(_) => IdentityKind::Static,
        }
    }
}

impl Entitlement {
    /// What a credential that is made for it states.
    pub fn terms(&self) -> Terms {
        Terms {
            identity: self.identity(),
            rights: Some(self.grant.rights.clone()),
        }
    }

    pub fn identity(&self) -> StatedIdentity {
        let id = match &self.grant.source {
            IdentitySource::Acr(acr) => self.azure_id(acr),
            IdentitySource::Static(login) => {
                let reference = login.password_file.to_string_lossy();
                Some(Digest::of([&*login.username, &reference]))
            }
        };
        StatedIdentity {
            name: self.grant.identity_name.clone(),
            kind: self.signer.kind(),
            id,
        }
    }

    /// This is stored, so other inputs would make the next release take it for another identity.
    fn azure_id(&self, acr: &Acr) -> Option<Digest> {
        let of_application = |principal: &Principal, namespace_uid: &str| {
            let authority = principal.authority.as_deref();
            let authority = authority.unwrap_or(&acr.cloud.authority);
            Digest::of([
                authority,
                &principal.tenant,
                &principal.client_id,
                namespace_uid,
            ])
        };
        Some(match (&self.signer, &acr.identity) {
            (Signer::Azure(Some(principal)), _) => of_application(principal, ""),
            (Signer::Namespace { uid, principal }, _) => {
                of_application(principal.as_ref().ok()?, uid)
            }
            (_, Identity::Managed { id, endpoint }) => {
                let id = match id {
                    ManagedId::System => "",
                    ManagedId::Client(id) | ManagedId::Object(id) | ManagedId::Resource(id) => id,
                };
                Digest::of(["managed", endpoint.as_str(), id])
            }
            (_, Identity::AzureCli { tenant }) => {
                Digest::of(["az", tenant.as_deref().unwrap_or_default()])
            }
            _ => return None,
        })
    }

    pub fn fit(&self, held: &Credential) -> Fit {
        let (own, stated) = (self.identity(), &held.terms.identity);
        if own.kind == IdentityKind::Static || held.is_static() {
            return self.static_fit(held, &own);
        }
        let Some(rights) = held
            .terms
            .rights
            .as_ref()
            .filter(|_| self.allows_all_of(held))
        else {
            return Fit::Revoked;
        };
        let has_same_name = (own.kind, &own.name) == (stated.kind, &stated.name);
        let is_same_identity = match own.id {
            Some(id) => stated.id == Some(id),
            // While its credentials file is unreadable, the name is all that there is to go by.
            None => own.kind == IdentityKind::Azure && has_same_name,
        };
        let is_rebound = [own.kind, stated.kind] == [IdentityKind::Namespace; 2];
        // Without `repositories`, the identity's own role is the grant, and pullkey cannot see that.
        let is_limited_by_names = self.grant.rights.patterns().is_some();
        if is_same_identity && *rights == self.grant.rights {
            Fit::Current
        } else if is_same_identity || (!is_rebound && (has_same_name || is_limited_by_names)) {
            Fit::Outdated
        } else {
            Fit::Revoked
        }
    }

    /// Whether today's rights reach as far as those of `held`.
    fn allows_all_of(&self, held: &Credential) -> bool {
        let granted = &self.grant.rights;
        match &held.terms.rights {
            Some(rights) if rights == granted => true,
            None | Some(Rights::Any) => false,
            Some(Rights::PullOnly) => *granted == Rights::Any,
            Some(rights) if held.names.is_empty() => {
                let probes = scope::probes(rights);
                probes.iter().all(|name| scope::matches(granted, name))
            }
            Some(_) => held.names.iter().all(|name| scope::matches(granted, name)),
        }
    }

    fn static_fit(&self, held: &Credential, own: &StatedIdentity) -> Fit {
        let is_same_reference =
            (held.terms.identity.kind, held.terms.identity.id) == (own.kind, own.id);
        let is_same_login =
            held.is_static() && self.signer == Signer::of_login(&held.username, &held.password);
        if is_same_reference && (is_same_login || self.signer == Signer::Static(None)) {
            Fit::Current
        } else if is_same_login {
            Fit::Outdated
        } else {
            Fit::Revoked
        }
    }
}

#[cfg(test)]
pub mod tests;
