//! What a ServiceAccount's metadata means to pullkey, and what pullkey asks of its own webhook.

use k8s_openapi::api::core::v1::ServiceAccount;
use kube::core::ObjectMeta;

use crate::{config::INJECT, rules::MANAGER};

/// The account whose annotations bind a namespace to an identity of its own.
pub const BINDING_ACCOUNT: &str = "acr-pull";
pub const CLIENT_ID: &str = "azure.workload.identity/client-id";
pub const TENANT_ID: &str = "azure.workload.identity/tenant-id";
/// Each gives an account an identity in some cloud.
pub const IDENTITY_MARKS: [&str; 4] = [
    CLIENT_ID,
    "eks.amazonaws.com/role-arn",
    "iam.gke.io/gcp-service-account",
    "gcp.auth.fluxcd.io/workload-identity-provider",
];
/// Argo CD puts this on what it syncs.
pub const ARGOCD_TRACKING: &str = "argocd.argoproj.io/tracking-id";
pub const ENFORCE_MOUNTABLE: &str = "kubernetes.io/enforce-mountable-secrets";

/// What a namespace has to do about a registry whose identity is of type `namespace`.
pub fn how_to_bind(server: &str) -> String {
    format!(
        "For {server}, this namespace must bring its own identity. Annotate its \
             ServiceAccount {BINDING_ACCOUNT} with {CLIENT_ID}."
    )
}

/// Why an account is not to list the Secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exclusion {
    /// Its pods are left alone too.
    OptedOut,
    /// It has a cloud identity, which Flux stops using once the account has a pull secret.
    Federated,
    /// Argo CD syncs it with a list of its own, and would call it out of sync for ever.
    SyncedByArgoCd,
}

/// The marks on a pod or an account that can exclude it.
#[derive(Clone, Copy, Default)]
pub struct Marks<'a> {
    /// The value of the label `pullkey/inject`.
    pub label: Option<&'a str>,
    /// That of the annotation.
    pub annotation: Option<&'a str>,
    /// Whether one of [`IDENTITY_MARKS`] is annotated.
    pub is_federated: bool,
    /// Whether [`ARGOCD_TRACKING`] is.
    pub is_tracked: bool,
}

impl Marks<'_> {
    pub fn opts_out(self) -> bool {
        [self.label, self.annotation].contains(&Some("disabled"))
    }

    /// `lists_only_others` is whether the account has pull secrets, and ours is not among them.
    pub fn exclusion(self, lists_only_others: bool) -> Option<Exclusion> {
        if self.opts_out() {
            Some(Exclusion::OptedOut)
        } else if self.label == Some("enabled") {
            None
        } else if self.is_federated {
            Some(Exclusion::Federated)
        } else {
            (self.is_tracked && lists_only_others).then_some(Exclusion::SyncedByArgoCd)
        }
    }
}

/// All that is kept of an account.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Account {
    pub exclusion: Option<Exclusion>,
    pub lists_secret: bool,
    /// Whether Kubernetes refuses a pod that names a pull secret which the account does not.
    pub limits_secrets: bool,
    pub binding: Option<Box<Binding>>,
    /// Whether it is labelled as the account of an installation of pullkey.
    pub is_pullkeys: bool,
}

/// The identity that a team asks for, as annotated.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Binding {
    pub client_id: String,
    pub tenant: Option<String>,
}

impl Account {
    pub fn of(account: &ServiceAccount, secret: &str) -> Self {
        let meta = &account.metadata;
        let annotation = |key| Some(meta.annotations.as_ref()?.get(key)?.as_str());
        let label = |key| Some(meta.labels.as_ref()?.get(key)?.as_str());
        let client_id = annotation(CLIENT_ID);
        let binds = meta.name.as_deref() == Some(BINDING_ACCOUNT);
        let marks = Marks {
            label: label(INJECT),
            annotation: annotation(INJECT),
            is_federated: IDENTITY_MARKS.iter().any(|key| annotation(key).is_some()),
            is_tracked: annotation(ARGOCD_TRACKING).is_some(),
        };
        let listed = account.image_pull_secrets.as_deref().unwrap_or_default();
        let lists_secret = listed.iter().any(|entry| entry.name == secret);
        Self {
            exclusion: marks.exclusion(!listed.is_empty() && !lists_secret),
            lists_secret,
            // What Go's `ParseBool` takes for true.
            limits_secrets: matches!(
                annotation(ENFORCE_MOUNTABLE),
                Some("1" | "t" | "T" | "true" | "True" | "TRUE")
            ),
            is_pullkeys: label("app.kubernetes.io/name") == Some(MANAGER),
            binding: client_id.filter(|_| binds).map(|client_id| {
                Box::new(Binding {
                    client_id: client_id.into(),
                    tenant: annotation(TENANT_ID)
                        .filter(|id| !id.is_empty())
                        .map(Into::into),
                })
            }),
        }
    }

    pub fn lacks_reference(&self) -> bool {
        !self.lists_secret && self.exclusion.is_none()
    }
}

/// What the review of a new account says of its name.
#[derive(Clone, Debug)]
pub enum NewName {
    Given(String),
    /// Its `generateName`.
    Prefix(String),
}

impl NewName {
    pub fn may_be(&self, name: &str) -> bool {
        match self {
            Self::Given(given) => given == name,
            // The API server adds five characters, to at most 58.
            Self::Prefix(prefix) => name
                .strip_prefix(&format!("{prefix:.58}"))
                .is_some_and(|rest| rest.len() == 5),
        }
    }
}

/// Whether somebody has written an account's `imagePullSecrets` since it was created.
pub fn list_was_set_later(account: &ObjectMeta) -> bool {
    account.managed_fields.iter().flatten().any(|entry| {
        let mut fields = entry.fields_v1.iter();
        entry.time > account.creation_timestamp
            && fields.any(|fields| fields.0.get("f:imagePullSecrets").is_some())
    })
}

/// The purpose of an empty patch. It travels as the field manager, so that the replica that gets
/// the review does what the sender meant even if its own view of the namespace differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    Reference,
    Withdraw,
    SelfTest,
}

impl Intent {
    pub fn field_manager(self, secret: &str) -> String {
        match self {
            Self::Reference => MANAGER.into(),
            Self::Withdraw => format!("{MANAGER}-withdraw:{secret}"),
            Self::SelfTest => format!("{MANAGER}-self-test"),
        }
    }

    /// Anybody else's write is a chance to add the reference.
    pub fn of(field_manager: Option<&str>, secret: &str) -> Self {
        [Self::Withdraw, Self::SelfTest]
            .into_iter()
            .find(|intent| field_manager == Some(&intent.field_manager(secret)))
            .unwrap_or(Self::Reference)
    }
}
