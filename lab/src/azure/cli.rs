//! The Azure CLI after `az login`: the real one, or a quick script that shows its cloud and hands out tokens.

use std::{env, fs, os::unix::fs::PermissionsExt, path::Path};

use anyhow::Result;
use serde_json::json;
use tempfile::TempDir;

use super::{Principal, Tenant, now};
use crate::Command;

/// Gone when it is dropped.
pub struct AzureCli(TempDir);

impl AzureCli {
    /// A `PATH` on which this is `az`.
    pub fn path(&self) -> Result<String> {
        Ok(format!("{}:{}", self.0.path().display(), env::var("PATH")?))
    }

    fn of(script: impl FnOnce(&Path) -> String) -> Result<Self> {
        let directory = TempDir::new()?;
        let az = directory.path().join("az");
        fs::write(&az, script(directory.path()))?;
        fs::set_permissions(az, fs::Permissions::from_mode(0o700))?;
        Ok(Self(directory))
    }

    pub fn command(&self, args: &[&str]) -> Command {
        Command::new(self.0.path().join("az"), args)
    }
}

impl Tenant {
    /// The real `az`, signed in as `application`, with a configuration of its own.
    pub async fn real_az_login(&self, application: &Principal) -> Result<AzureCli> {
        let path = env::var("PATH")?;
        let az = AzureCli::of(|home| {
            format!(
                "#!/bin/sh\nPATH='{path}' AZURE_CONFIG_DIR='{}' exec az \"$@\"\n",
                home.display()
            )
        })?;
        let login = [
            "login",
            "--service-principal",
            "--tenant",
            &self.id,
            "--username",
            &application.client_id,
            "--password=@-",
        ];
        az.command(&login)
            .stdin(application.add_secret())
            .run()
            .await?;
        Ok(az)
    }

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
        AzureCli::of(|_| script)
    }
}
