//! The cluster that `lab/cluster` starts.

use std::{fs, ops::Deref, path::PathBuf};

use anyhow::{Result, ensure};
use axum::http::{Request, header};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, Config, api::DeleteParams};
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::{
    Command, StandIn,
    azure::{FEDERATION_AUDIENCE, Principal},
    eventually, eventually_within, kubectl,
    stand_in::{
        runtime, setting, {self},
    },
    wait::PATIENCE,
};

/// A client for work that outlives a test, once the cluster is up. A failure is kept too, so that
/// each test reports it at once.
static STARTED: OnceCell<Result<Client, String>> = OnceCell::const_new();

/// One test's use of the cluster and the [`StandIn`]. Get one for each test, and clone it where more are needed.
#[derive(Clone)]
pub struct Lab {
    /// The cluster's administrator.
    pub client: Client,
    /// The issuer of the cluster's account tokens.
    pub issuer: String,
    stand_in: StandIn,
    lasting_client: Client,
}

impl Deref for Lab {
    type Target = StandIn;

    fn deref(&self) -> &StandIn {
        &self.stand_in
    }
}

/// The API server's answer, with the warnings that a typed client drops.
#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub warnings: Vec<String>,
    pub body: Value,
}

impl Lab {
    /// Uses the cluster alongside other tests.
    pub async fn join() -> Result<Self> {
        Self::enter(false).await
    }

    /// Waits for the other tests to end, and keeps any more out until this one has.
    pub async fn exclusive() -> Result<Self> {
        Self::enter(true).await
    }

    async fn enter(alone: bool) -> Result<Self> {
        let start = || async {
            let started = async { runtime()?.spawn(start()).await? };
            started.await.map_err(|error| format!("{error:#}"))
        };
        let started = STARTED.get_or_init(start).await.clone();
        Ok(Self {
            lasting_client: started.map_err(anyhow::Error::msg)?,
            stand_in: StandIn::enter(alone).await?,
            client: Client::try_default().await?,
            issuer: setting("LAB_ISSUER")?,
        })
    }

    /// A client that impersonates `user`, such as [`crate::Installation::user`].
    pub async fn client_as(&self, user: &str) -> Result<Client> {
        let mut config = Config::infer().await?;
        config.auth_info.impersonate = Some(user.to_owned());
        Ok(config.try_into()?)
    }

    /// Whether the API server takes image volumes and mutating admission policies, which 1.30 lacks.
    pub fn has_beta_features() -> bool {
        std::env::var("LAB_K8S").as_deref() != Ok("1.30")
    }

    /// Lets a ServiceAccount of this cluster sign in as `identity`.
    pub fn federate(&self, identity: &Principal, namespace: &str, account: &str) {
        let subject = format!("system:serviceaccount:{namespace}:{account}");
        identity.add_federated_credential(&self.issuer, &subject, FEDERATION_AUDIENCE);
    }

    /// Sends `body` to a path of the API server, as a merge patch if the method is `PATCH`. A refusal is no error.
    pub async fn request(&self, method: &str, path: &str, body: &Value) -> Result<Reply> {
        let content_type = if method == "PATCH" {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::CONTENT_TYPE, content_type);
        let (head, body) = self
            .client
            .send(request.body(serde_json::to_vec(body)?.into())?)
            .await?
            .into_parts();
        let warnings = head.headers.get_all(header::WARNING).iter().map(|warning| {
            // 299 - "text"
            let warning = String::from_utf8_lossy(warning.as_bytes());
            serde_json::from_str(warning.trim_start_matches("299 - "))
                .unwrap_or_else(|_| warning.into_owned())
        });
        let warnings = warnings.collect();
        Ok(Reply {
            status: head.status.as_u16(),
            warnings,
            body: serde_json::from_slice(&body.collect_bytes().await?)?,
        })
    }

    /// Kills the API server, and waits until the next one is ready.
    pub async fn restart_api_server(&self) -> Result<()> {
        ensure!(
            self.turn.alone,
            "restarting the API server needs Lab::exclusive()"
        );
        let pid = || fs::read_to_string(self.directory.join("apiserver.pid"));
        let old = pid()?;
        Command::new("busybox", &["kill", "-KILL", old.trim()])
            .run()
            .await?;
        eventually("a new API server is ready", || async {
            ensure!(pid()? != old, "it has not started");
            kubectl(&["get", "--raw", "/readyz"]).run().await
        })
        .await?;
        Ok(())
    }

    pub(crate) fn delete_namespace_later(&self, name: String) {
        let namespaces = Api::<Namespace>::all(self.lasting_client.clone());
        if let Ok(runtime) = runtime() {
            runtime.spawn(async move {
                namespaces
                    .delete(&name, &DeleteParams::default())
                    .await
                    .ok()
            });
        }
    }
}

/// Asks `lab/cluster` for the cluster, which may be up already, and has Entra trust its keys.
async fn start() -> Result<Client> {
    let directory = PathBuf::from(setting("LAB_DIR")?);
    fs::write(directory.join("cluster.wanted"), "")?;
    let status = eventually_within(PATIENCE * 3, "the cluster has started", || async {
        let status = fs::read_to_string(directory.join("cluster.status"))?;
        Ok(status.trim().parse::<u8>()?)
    });
    ensure!(status.await? == 0, "the cluster did not start");
    let client = Client::try_default().await?;
    let keys = Request::get("/openid/v1/jwks").body(Vec::new())?;
    let (azure, keys) = (stand_in::azure().await?, client.request(keys).await?);
    azure.publish_issuer(&setting("LAB_ISSUER")?, keys);
    Ok(client)
}
