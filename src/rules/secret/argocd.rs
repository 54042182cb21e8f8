//! The Secrets from which Argo CD takes a registry's credential.

use std::collections::BTreeMap;

use super::credential::USERNAME;
use crate::config::{ArgoCd, Host};

/// Argo CD spells a registry three ways, and matches each as a plain string.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Helm repositories below the host.
    Helm,
    /// The Helm repository that is the bare host. It has no `name`, which keeps it from a chart's
    /// dependencies: those are matched by prefix, and could name a look-alike host.
    HelmRoot,
    /// Native OCI sources.
    Oci,
}

impl Form {
    pub const ALL: [Self; 3] = [Self::Helm, Self::HelmRoot, Self::Oci];

    pub fn wanted_by(argocd: &ArgoCd) -> &'static [Self] {
        if argocd.bare_host {
            &Self::ALL
        } else {
            &[Self::Helm, Self::Oci]
        }
    }

    /// The chart derives the same names, to grant rights over these Secrets alone.
    pub fn secret_name(self, installation: &str, server: &Host) -> String {
        let suffix = match self {
            Self::Helm => "helm",
            Self::HelmRoot => "helm-root",
            Self::Oci => "oci",
        };
        format!("{installation}-{server}-{suffix}")
    }

    pub fn secret_type(self) -> &'static str {
        match self {
            Self::Helm | Self::Oci => "repo-creds",
            Self::HelmRoot => "repository",
        }
    }

    pub fn data(self, server: &Host, password: &str) -> BTreeMap<&'static str, String> {
        let (r#type, url) = match self {
            Self::Helm => ("helm", format!("{server}/")),
            Self::HelmRoot => ("helm", server.to_string()),
            Self::Oci => ("oci", format!("oci://{server}/")),
        };
        let mut data = BTreeMap::from([
            ("type", r#type.into()),
            ("url", url),
            ("username", USERNAME.into()),
            ("password", password.into()),
        ]);
        if r#type == "helm" {
            data.insert("enableOCI", "true".into());
        }

        data
    }
}
