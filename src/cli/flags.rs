//! Flags that several commands share.

use std::path::PathBuf;

use anyhow::Context;
use kube::config::{KubeConfigOptions, Kubeconfig};

use crate::config::{self, Environment, Settings};

#[derive(clap::Args)]
pub struct ConfigFlags {
    /// The configuration file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A registry's login server, used with the default identity; may be repeated
    #[arg(long = "registry", value_name = "HOST")]
    registries: Vec<String>,
}

impl ConfigFlags {
    pub fn load(&self, env: &Environment) -> Result<Settings, config::Error> {
        Settings::load(self.config.as_deref(), &self.registries, env)
    }
}

#[derive(clap::Args)]
pub struct KubeFlags {
    /// The kubeconfig file [default: as kubectl, or the pod's own account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
}

impl KubeFlags {
    /// What the kubeconfig calls the context's cluster.
    pub fn cluster_name(&self) -> Option<String> {
        let file = self
            .kubeconfig
            .as_ref()
            .map_or_else(Kubeconfig::read, Kubeconfig::read_from)
            .ok()?;
        let name = self.context.clone().or(file.current_context)?;
        let context = file
            .contexts
            .into_iter()
            .find(|context| context.name == name)?;
        Some(context.context?.cluster)
    }

    pub async fn load(&self) -> anyhow::Result<kube::Config> {
        let options = KubeConfigOptions {
            context: self.context.clone(),
            ..KubeConfigOptions::default()
        };
        match (&self.kubeconfig, &self.context) {
            (Some(path), _) => {
                let config = async {
                    kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options)
                        .await
                };
                config
                    .await
                    .with_context(|| format!("cannot use the kubeconfig {}", path.display()))
            }
            (None, Some(_)) => kube::Config::from_kubeconfig(&options)
                .await
                .context("cannot use the kubeconfig"),
            (None, None) => kube::Config::infer().await.ok().context(
                "found no cluster: this is not a pod, and there is no usable kubeconfig; \
                 set KUBECONFIG, or pass --kubeconfig to see what is wrong with one",
            ),
        }
    }
}
