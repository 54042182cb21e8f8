//! The lab without its cluster: the one Azure stand-in, under Azure's own host names.

use std::{
    env, fs,
    net::IpAddr,
    path::PathBuf,
    sync::{Arc, LazyLock},
};

use anyhow::{Context, Result, anyhow};
use tokio::{runtime::Runtime, sync::OnceCell};

use crate::{azure::Azure, turns::Turn};

static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(Runtime::new);
static AZURE: OnceCell<Azure> = OnceCell::const_new();

/// One test's use of Azure and its registries. A run of such tests alone starts no cluster.
#[derive(Clone)]
pub struct StandIn {
    pub azure: Azure,
    /// The node's address, where pods reach the stand-in and any server that a test starts.
    pub ip: IpAddr,
    /// Holds `kubeconfig`, `log/`, and `pki/` with `ca.crt`, `lab.crt` and their keys.
    pub directory: PathBuf,
    pub(crate) turn: Arc<Turn>,
}

impl StandIn {
    /// In place of [`crate::Lab::join`], for a test that needs no cluster.
    pub async fn join() -> Result<Self> {
        Self::enter(false).await
    }

    pub(crate) async fn enter(alone: bool) -> Result<Self> {
        Ok(Self {
            azure: azure().await?,
            ip: setting("LAB_IP")?.parse()?,
            directory: setting("LAB_DIR")?.into(),
            turn: Arc::new(Turn::take(runtime()?, alone).await?),
        })
    }

    /// The CA behind the API server's and the stand-in's certificate, in PEM.
    pub fn ca(&self) -> Result<String> {
        Ok(fs::read_to_string(self.directory.join("pki/ca.crt"))?)
    }
}

/// Each test's runtime ends with the test, so whatever the tests share runs on this one.
pub(crate) fn runtime() -> Result<&'static Runtime> {
    RUNTIME.as_ref().context("cannot start the lab's runtime")
}

pub(crate) fn setting(name: &str) -> Result<String> {
    env::var(name).map_err(|_| anyhow!("this needs the lab: use `./dev test`"))
}

pub(crate) async fn azure() -> Result<Azure> {
    let listen = async {
        let pki = PathBuf::from(setting("LAB_DIR")?).join("pki");
        let azure = Azure::new(setting("LAB_IP")?.parse()?)?;
        azure
            .listen(&pki.join("lab.crt"), &pki.join("lab.key"))
            .await?;
        anyhow::Ok(azure)
    };
    let start = || async { runtime()?.spawn(listen).await? };
    AZURE.get_or_try_init(start).await.cloned()
}
