//! A stand-in for the Azure CLI after `az login`: it shows its cloud and hands out tokens.

use std::{env, fs, os::unix::fs::PermissionsExt};

use anyhow::Result;
use serde_json::json;
use tempfile::TempDir;

use super::{Principal, Tenant, now};

/// Gone when it is dropped.
pub struct AzureCli(TempDir);

impl AzureCli {
    /// A `PATH` on which this is `az`.
    pub fn path(&self) -> Result<String> {
        Ok(format!("{}:{}", self.0.path().display(), env::var("PATH")?))
    }
}

impl Tenant {
    /// An `az` that is signed in to this tenant as `user`, for an hour.
    pub fn az_login(&self, user: &Principal) -> Result<AzureCli> {
        let (cloud, Self { id, domain, .. }) = (self.cloud, self);
        let shown = json!({
            "endpoints": {"activeDirectory": cloud.authority(), "resourceManager": cloud.management_audience()},
            "suffixes": {"acrLoginServerEndpoint": cloud.registry_suffix()},
        });
        let mut cases = vec![format!("'cloud show --output json') echo '{shown}' ;;")];
        for audience in [&cloud.management_audience(), cloud.registry_audience()] {
            let token = json!({"accessToken": user.token(audience)?, "expires_on": now() + 3600, "tokenType": "Bearer"});
            let ask = format!(
                "account get-access-token -o json --scope {}/.default",
                audience.trim_end_matches('/')
            );
            cases.push(format!(
                "'{ask}' | '{ask} --tenant {id}' | '{ask} --tenant {domain}') echo '{token}' ;;"
            ));
        }
        let script = format!(
            "#!/bin/sh\ncase \"$*\" in\n{}\n*) echo \"ERROR: Please run 'az login'.\" >&2; exit 1 ;;\nesac\n",
            cases.join("\n")
        );
        let directory = TempDir::new()?;
        let az = directory.path().join("az");
        fs::write(&az, script)?;
        fs::set_permissions(az, fs::Permissions::from_mode(0o700))?;
        Ok(AzureCli(directory))
    }
}
