//! The cluster that `lab/cluster` started, and the one stand-in beside it.

use std::{
    env, fs,
    net::IpAddr,
    path::PathBuf,
    sync::{Arc, LazyLock},
};

use anyhow::{Context, Result, anyhow, ensure};
use axum::http::{Request, header};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, Config, api::DeleteParams};
use serde_json::Value;
use tokio::{
    runtime::Runtime,
    sync::{OnceCell, RwLock, RwLockReadGuard, RwLockWriteGuard},
};

use crate::{
    Command,
    azure::{Azure, FEDERATION_AUDIENCE, Principal},
    eventually, kubectl,
};

/// Each test's runtime ends with the test, so whatever the tests share runs on this one.
static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(Runtime::new);
static SHARED: OnceCell<Shared> = OnceCell::const_new();
static TURNS: RwLock<()> = RwLock::const_new(());

struct Shared {
    azure: Azure,
    runtime: &'static Runtime,
    /// For work that outlives a test.
    client: Client,
}

/// One test's use of the lab. Get one for each test, and clone it where more are needed.
#[derive(Clone)]
pub struct Lab {
    pub azure: Azure,
    /// The cluster's administrator.
    pub client: Client,
    /// The node's address, where pods reach the stand-in and any server that a test starts.
    pub ip: IpAddr,
    /// The issuer of the cluster's account tokens.
    pub issuer: String,
    /// Holds `kubeconfig`, `log/`, and `pki/` with `ca.crt`, `lab.crt` and their keys.
    pub directory: PathBuf,
    shared: &'static Shared,
    turn: Arc<Turn>,
}

enum Turn {
    Shared {
        _guard: RwLockReadGuard<'static, ()>,
    },
    Exclusive {
        _guard: RwLockWriteGuard<'static, ()>,
    },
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
        Self::enter(Turn::Shared {
            _guard: TURNS.read().await,
        })
        .await
    }

    /// Waits for the running tests to end, and keeps others out until this one has.
    pub async fn exclusive() -> Result<Self> {
        Self::enter(Turn::Exclusive {
            _guard: TURNS.write().await,
        })
        .await
    }

    async fn enter(turn: Turn) -> Result<Self> {
        let setting = |name| {
            env::var(name).map_err(|_| anyhow!("this needs the lab's cluster: use `./dev test`"))
        };
        let directory = PathBuf::from(setting("LAB_DIR")?);
        let (ip, issuer) = (setting("LAB_IP")?.parse()?, setting("LAB_ISSUER")?);
        let start = || async {
            let runtime = RUNTIME.as_ref().context("cannot start the lab's runtime")?;
            runtime
                .spawn(Shared::start(
                    runtime,
                    ip,
                    issuer.clone(),
                    directory.join("pki"),
                ))
                .await?
        };
        let shared = SHARED.get_or_try_init(start).await?;
        let client = Client::try_default().await?;
        Ok(Self {
            azure: shared.azure.clone(),
            client,
            ip,
            issuer,
            directory,
            shared,
            turn: Arc::new(turn),
        })
    }

    /// The CA behind the API server's and the stand-in's certificate, in PEM.
    pub fn ca(&self) -> Result<String> {
        Ok(fs::read_to_string(self.directory.join("pki/ca.crt"))?)
    }

    /// A client that impersonates `user`, such as [`crate::Installation::user`].
    pub async fn client_as(&self, user: &str) -> Result<Client> {
        let mut config = Config::infer().await?;
        config.auth_info.impersonate = Some(user.to_owned());
        Ok(config.try_into()?)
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
            matches!(*self.turn, Turn::Exclusive { .. }),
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
        let namespaces = Api::<Namespace>::all(self.shared.client.clone());
        self.shared.runtime.spawn(async move {
            namespaces
                .delete(&name, &DeleteParams::default())
                .await
                .ok()
        });
    }
}

impl Shared {
    async fn start(
        runtime: &'static Runtime,
        ip: IpAddr,
        issuer: String,
        pki: PathBuf,
    ) -> Result<Self> {
        let client = Client::try_default().await?;
        let azure = Azure::new(ip)?;
        azure.publish_issuer(
            &issuer,
            client
                .request(Request::get("/openid/v1/jwks").body(Vec::new())?)
                .await?,
        );
        azure
            .listen(&pki.join("lab.crt"), &pki.join("lab.key"))
            .await?;
        Ok(Self {
            azure,
            runtime,
            client,
        })
    }
}
