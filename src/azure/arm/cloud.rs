//! The cloud that `az` is set to, which is the only one that it has tokens for.

use std::{io, process::Stdio};

use serde_json::Value;
use tokio::process::Command;
use url::Url;

use crate::{
    azure::entra::{AZ, CLI_DEADLINE},
    config::{Cloud, cloud},
    rules::problem::{Kind, Problem},
};

#[derive(Debug)]
pub struct ActiveCloud {
    pub cloud: Cloud,
    /// ARM's address, with no path.
    pub management: Url,
}

impl ActiveCloud {
    pub async fn of_cli() -> Result<Self, Problem> {
        let mut az = Command::new(AZ);
        az.args(["cloud", "show", "--output", "json"])
            .stdin(Stdio::null())
            .kill_on_drop(true);
        let shown = match tokio::time::timeout(CLI_DEADLINE, az.output()).await {
            Ok(Ok(output)) => serde_json::from_slice(&output.stdout).unwrap_or_default(),
            Ok(Err(error)) if error.kind() == io::ErrorKind::NotFound => {
                return Err(Kind::Misconfigured
                    .because("`az` is not installed. Install the Azure CLI and run `az login`."));
            }
            _ => Value::Null,
        };
        Self::parse(&shown).ok_or_else(|| {
            Kind::Misconfigured.because(
                "`az cloud show` did not give the addresses of ARM, Entra and ACR. Run it to see why.",
            )
        })
    }

    fn parse(shown: &Value) -> Option<Self> {
        let origin = |name| cloud::authority(shown["endpoints"][name].as_str()?).ok();
        let suffix = shown["suffixes"]["acrLoginServerEndpoint"].as_str()?;
        let mut known = cloud::KNOWN.iter();
        Some(Self {
            cloud: match known.find(|cloud| cloud.registry_suffix == suffix) {
                Some(cloud) => cloud.clone(),
                None => Cloud::custom(
                    suffix.trim_start_matches('.'),
                    origin("activeDirectory")?,
                    None,
                ),
            },
            management: origin("resourceManager")?.parse().ok()?,
        })
    }
}
