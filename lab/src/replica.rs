//! One pod of an installation, reached directly.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::LogParams};
use serde_json::Value;

use crate::{Command, Metrics, wait::PATIENCE};

#[derive(Clone, Debug)]
pub struct Replica {
    pub name: String,
    pub ip: IpAddr,
    /// The pod as it was when the replica was looked up.
    pub pod: Pod,
    /// The name that its certificate has to bear.
    pub server_name: String,
    /// The registration's `caBundle` when the replica was looked up.
    pub ca_bundle: Vec<u8>,
    pods: Api<Pod>,
}

impl Replica {
    /// `None` for a pod that has no address yet, or is on its way out.
    pub(crate) fn of(
        pod: Pod,
        pods: &Api<Pod>,
        server_name: &str,
        ca_bundle: &[u8],
    ) -> Option<Self> {
        let ip = pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?;
        pod.metadata.deletion_timestamp.is_none().then(|| Self {
            name: pod.name_any(),
            ip,
            pod,
            server_name: server_name.to_owned(),
            ca_bundle: ca_bundle.to_vec(),
            pods: pods.clone(),
        })
    }

    /// The address of the container port `webhook` or `admin`.
    pub fn address(&self, port: &str) -> Result<SocketAddr> {
        let containers = self.pod.spec.iter().flat_map(|spec| &spec.containers);
        let mut ports = containers.flat_map(|container| container.ports.iter().flatten());
        let port = ports
            .find(|each| each.name.as_deref() == Some(port))
            .context("the pod has no such port")?;
        Ok(SocketAddr::new(self.ip, port.container_port.try_into()?))
    }

    pub async fn logs(&self) -> Result<String> {
        Ok(self.pods.logs(&self.name, &LogParams::default()).await?)
    }

    /// Gets a path of the admin port, such as `/readyz`.
    pub async fn admin(&self, path: &str) -> Result<reqwest::Response> {
        let client = reqwest::Client::builder()
            .tls_certs_only([])
            .timeout(PATIENCE)
            .build()?;
        Ok(client
            .get(format!("http://{}{path}", self.address("admin")?))
            .send()
            .await?)
    }

    pub async fn metrics(&self) -> Result<Metrics> {
        Ok(Metrics {
            text: self
                .admin("/metrics")
                .await?
                .error_for_status()?
                .text()
                .await?,
        })
    }

    /// A POST to `/mutate` on a new connection, which checks the certificate as the API server does.
    pub fn mutate(&self) -> Result<reqwest::RequestBuilder> {
        let address = self.address("webhook")?;
        let client = reqwest::Client::builder()
            .tls_certs_only(reqwest::Certificate::from_pem_bundle(&self.ca_bundle)?)
            .tls_info(true)
            .resolve(&self.server_name, address)
            .timeout(PATIENCE)
            .build()?;
        let url = format!("https://{}:{}/mutate", self.server_name, address.port());
        Ok(client.post(url).header("content-type", "application/json"))
    }

    /// One that has been answered once, and stays open while it is kept.
    pub async fn idle_connection(&self) -> Result<reqwest::Client> {
        let (client, request) = self.mutate()?.body("{}").build_split();
        client.execute(request?).await?.bytes().await?;
        Ok(client)
    }

    /// The certificate, in DER, that a new connection gets. An error unless the `caBundle` vouches for it.
    pub async fn certificate(&self) -> Result<Vec<u8>> {
        let reply = self.mutate()?.body("{}").send().await?;
        let tls = reply.extensions().get::<reqwest::tls::TlsInfo>();
        let certificate = tls.and_then(|tls| tls.peer_certificate());
        Ok(certificate.context("it showed no certificate")?.to_vec())
    }

    /// Sends a whole `AdmissionReview`, and returns the one that comes back.
    pub async fn review(&self, review: &Value) -> Result<Value> {
        Ok(self
            .mutate()?
            .json(review)
            .send()
            .await?
            .error_for_status()?
            .json()
            .await?)
    }

    /// Sends a signal, such as `SIGKILL`, to the replica's process. The kubelet restarts one that ends.
    pub async fn signal(&self, signal: &str) -> Result<()> {
        let status = self.pods.get(&self.name).await?.status;
        let id = status.and_then(|status| status.container_statuses?.pop()?.container_id);
        let id = id.context("the container has not started")?;
        let kill = Command::new(
            "ctr",
            &["--namespace", "k8s.io", "tasks", "kill", "--signal", signal],
        );
        kill.arg(id.trim_start_matches("containerd://"))
            .run()
            .await?;
        Ok(())
    }
}
