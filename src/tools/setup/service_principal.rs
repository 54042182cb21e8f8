//! A service principal's files: how to get them, and the Secret that takes them to pullkey's pods.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use crate::{
    azure::arm::{Registry, Role},
    tools::shell::{Shell, flag},
};

const CREDENTIALS_KEY: &str = "credentials.json";
const CERTIFICATE_KEY: &str = "certificate.pem";

#[derive(Clone, Debug)]
pub struct PrincipalFiles {
    pub credentials: PathBuf,
    /// The one that the credentials file names, if it has no password.
    pub certificate: Option<PathBuf>,
}

impl PrincipalFiles {
    /// Each with its key in the Secret.
    pub fn by_key(&self) -> impl Iterator<Item = (&'static str, &Path)> {
        let certificate = self
            .certificate
            .as_deref()
            .map(|path| (CERTIFICATE_KEY, path));
        [(CREDENTIALS_KEY, &*self.credentials)]
            .into_iter()
            .chain(certificate)
    }

    pub fn to_secret(&self, name: &str) -> Result<Secret> {
        let read = |(key, path): (&str, &Path)| {
            let bytes =
                fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            Ok((key.into(), ByteString(bytes)))
        };
        Ok(Secret {
            metadata: ObjectMeta {
                name: Some(name.into()),
                ..ObjectMeta::default()
            },
            data: Some(self.by_key().map(read).collect::<Result<_>>()?),
            ..Secret::default()
        })
    }

    /// Its entry under `identities`, once the files are in that Secret.
    pub fn in_values(&self, secret: &str) -> Value {
        let reference = |key| json!({ "name": secret, "key": key });
        let mut identity =
            json!({ "type": "servicePrincipal", "credentialsRef": reference(CREDENTIALS_KEY) });
        if self.certificate.is_some() {
            identity["certificateRef"] = reference(CERTIFICATE_KEY);
        }
        identity
    }
}

/// Makes a service principal that can only pull from `registry`, and saves it as `sp.json`.
///
/// It has no `--name`, because `az` would reset the passwords of an application with that name.
pub fn create_command(registry: &Registry) -> String {
    let create = format!(
        "az ad sp create-for-rbac {} {} --output=json",
        flag("role", Role::puller(registry.permission_mode).name),
        flag("scopes", &registry.id.to_string())
    );
    match Shell::of_user() {
        // The file is claimed first, so that no principal is made whose password has nowhere to go.
        Shell::PowerShell => format!("New-Item sp.json && {create} >sp.json"),
        // Git Bash would take the id for a path.
        Shell::Posix if cfg!(windows) => {
            format!("(set -C && MSYS_NO_PATHCONV=1 {create} >sp.json)")
        }
        Shell::Posix => format!("(umask 077 && set -C && {create} >sp.json)"),
    }
}

pub fn offer(registry: &Registry) -> String {
    format!(
        "A service principal works on any cluster. To make one that can only pull:\n\n  {}\n\n\
         Then run pullkey setup again with --service-principal sp.json",
        create_command(registry)
    )
}
