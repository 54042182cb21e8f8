//! `pullkey serve`

use std::{env, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::Context;
use hyper::Uri;
use tracing::Level;

use super::flags::{ConfigFlags, ExtraCaFlag, KubeFlags, dns_label};
use crate::{
    config::{Environment, proxy, proxy::Proxy},
    rules::digest::Digest,
    server::{
        Service, context::Replica, telemetry::logs, tls, tls::Files, webhook::address::Listen,
    },
};

/// Run the admission webhook and the controller
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pullkey serve --config /etc/pullkey/config.yaml
  pullkey serve --registry contoso.azurecr.io --tls-cert tls.crt --tls-key tls.key")]
pub struct Args {
    #[command(flatten)]
    config: ConfigFlags,
    /// Where to serve POST /mutate over HTTPS
    #[arg(long, value_name = "ADDR", default_value = ":9443")]
    listen: Listen,
    /// Where to serve /healthz, /readyz and /metrics over HTTP
    #[arg(long, value_name = "ADDR", default_value = ":8080")]
    admin_listen: Listen,
    /// Serve this PEM certificate in place of the built-in one; it is re-read as it changes
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The key of --tls-cert
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The CA of --tls-cert, to keep in the webhook registration's caBundle
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_ca: Option<PathBuf>,
    /// How long a built-in certificate lasts; it is replaced after two thirds of that
    #[arg(long, value_name = "DURATION", default_value = "365d", value_parser = validity)]
    tls_validity: Duration,
    /// The name of this installation's Service, account, Lease and webhook registration
    #[arg(long, default_value = "pullkey", value_parser = dns_label)]
    name: String,
    /// The namespace of this installation [default: the pod's, or the context's]
    #[arg(short, long, value_parser = dns_label)]
    namespace: Option<String>,
    #[command(flatten)]
    kube: KubeFlags,
    #[command(flatten)]
    extra_ca: ExtraCaFlag,
    #[arg(
        long,
        help = "Always reach the API server through HTTPS_PROXY, even from a pod"
    )]
    proxy_api_server: bool,
    /// How long to keep serving after SIGTERM, while clients move to another replica
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = humantime::parse_duration)]
    drain: Duration,
    /// How log lines are written
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: logs::Format,
    /// The least severe lines to log: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        logs::init(self.log_format, self.log_level);
        let settings = self.config.load(&Environment::of_process())?;
        let extra_roots = self.extra_ca.read()?;
        let proxy = self.proxy_api_server.then(https_proxy).transpose()?;
        let mut kube = self.kube.load()?;
        kube.proxy_url = proxy.or(kube.proxy_url);
        let pod = env::var("POD_NAME").or_else(|_| env::var("HOSTNAME"));
        let service = Service {
            settings,
            configuration: Digest::of([&*self.config.text()?]),
            replica: Replica {
                name: self.name,
                namespace: self
                    .namespace
                    .unwrap_or_else(|| kube.default_namespace.clone()),
                pod: pod.unwrap_or_else(|_| format!("pullkey-{}", uuid::Uuid::new_v4())),
            },
            kube,
            listen: self.listen,
            admin_listen: self.admin_listen,
            tls: match self.tls_cert.zip(self.tls_key) {
                Some((certificate, key)) => tls::CertificateSource::Files(Files {
                    certificate,
                    key,
                    authority: self.tls_ca,
                }),
                None => tls::CertificateSource::BuiltIn(self.tls_validity),
            },
            extra_roots,
            drain: self.drain,
        };
        service.run().await?;
        Ok(ExitCode::SUCCESS)
    }
}

fn https_proxy() -> anyhow::Result<Uri> {
    let proxy = Proxy::of_process(&proxy::VARIABLES).context("--proxy-api-server")?;
    Ok(proxy
        .context("--proxy-api-server: set HTTPS_PROXY to a URL such as http://proxy.example:3128")?
        .address)
}

fn validity(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_secs(30)..=Duration::from_hours(24 * 3653);
    let validity = humantime::parse_duration(text)
        .ok()
        .filter(|validity| allowed.contains(validity));
    validity.ok_or("write a duration from 30s to 10y, such as 365d")
}
