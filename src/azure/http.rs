//! HTTP for requests that carry a credential: one deadline, a bounded reply, and no redirects.

use std::{env, fs::File, time::Duration};

use anyhow::Context;
use reqwest::{
    Certificate, Client, ClientBuilder, RequestBuilder, StatusCode, header::HeaderMap,
    redirect::Policy,
};
use rustls::pki_types::CertificateDer;
use serde_json::Value;

use crate::{
    clock,
    config::{proxy, proxy::Proxy},
    rules::{
        problem::{Kind, Problem, root_cause},
        time::until,
    },
};

/// For one request, unless the caller has a reason for another.
pub const DEADLINE: Duration = Duration::from_secs(15);
const MAX_REPLY_BYTES: usize = 4 << 20;

#[derive(Clone, Debug)]
pub struct Http {
    /// Honours `HTTPS_PROXY` and `NO_PROXY`.
    pub client: Client,
    /// For the instance metadata service, which must never be reached through a proxy.
    pub direct: Client,
    deadline: Duration,
    #[cfg(test)]
    pub network: Option<std::sync::Arc<dyn SimulatedNetwork>>,
}

/// Answers every request in a test's own process, so that none is sent.
#[cfg(test)]
#[async_trait::async_trait]
pub trait SimulatedNetwork: std::fmt::Debug + Send + Sync {
    async fn answer(&self, request: reqwest::Request) -> Result<Reply, Problem>;
}

/// A whole reply. It has no `Debug`, since the body may be a token.
pub struct Reply {
    pub host: String,
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Http {
    pub fn new(extra_roots: &[CertificateDer], deadline: Duration) -> anyhow::Result<Self> {
        // The TLS library passes over a file that it cannot read, and would then blame the server.
        if let Some(path) = env::var_os("SSL_CERT_FILE").filter(|path| !path.is_empty()) {
            File::open(&path).with_context(|| {
                format!("cannot read SSL_CERT_FILE, which is {}", path.display())
            })?;
        }
        let build = |client: ClientBuilder| {
            let roots = extra_roots.iter().map(|der| Certificate::from_der(der));
            client
                .user_agent(concat!("pullkey/", env!("CARGO_PKG_VERSION")))
                .redirect(Policy::none())
                .timeout(deadline)
                .tls_certs_merge(roots.collect::<reqwest::Result<Vec<_>>>()?)
                .build()
                .context("cannot load the trusted CAs")
        };
        let mut outward = Client::builder().https_only(true).no_proxy();
        // `az` also heeds ALL_PROXY.
        if let Some(proxy) =
            Proxy::of_process(&[proxy::VARIABLES, ["ALL_PROXY", "all_proxy"]].concat())?
        {
            outward = outward.proxy(reqwest::Proxy::custom(move |url| {
                let is_served = proxy.serves(url.host_str()?, url.port_or_known_default()?);
                is_served.then(|| proxy.address.to_string())
            }));
        }
        Ok(Self {
            client: build(outward)?,
            direct: build(Client::builder().no_proxy())?,
            deadline,
            #[cfg(test)]
            network: None,
        })
    }

    /// Any status is a reply. Only the lack of one is a problem.
    pub async fn send(&self, request: RequestBuilder) -> Result<Reply, Problem> {
        let (client, request) = request.build_split();
        let request = request.map_err(|error| {
            Kind::Misconfigured
                .because(format!("The request is not valid: {}.", root_cause(&error)))
        })?;
        #[cfg(test)]
        if let Some(network) = &self.network {
            return network.answer(request).await;
        }
        let host = request.url().host_str().unwrap_or_default().to_owned();
        let unreachable = |error| self.explain(&host, &error);

        let mut response = client.execute(request).await.map_err(unreachable)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            if body.len() + chunk.len() > MAX_REPLY_BYTES {
                return Err(Kind::Unavailable.because(format!(
                    "{host} sent a reply larger than the limit of 4 MiB. Check for a proxy that \
                     answers in its place."
                )));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Reply {
            status: response.status(),
            headers: std::mem::take(response.headers_mut()),
            host,
            body,
        })
    }

    fn explain(&self, host: &str, error: &reqwest::Error) -> Problem {
        let cause = root_cause(error);
        let message = if error.is_timeout() {
            format!(
                "{host} did not answer within {} s. Check that firewalls and proxies let pullkey reach it.",
                self.deadline.as_secs()
            )
        } else if anyhow::Chain::new(error).any(|cause| cause.to_string().starts_with("dns error"))
        {
            format!(
                "{host} was not found in DNS. Check the spelling, that it still exists, and any \
                 private DNS zone."
            )
        } else if cause.contains("certificate") {
            format!(
                "{host} presented a certificate that is not trusted ({cause}). If a proxy inspects \
                 TLS, trust its CA with extraCaBundle or SSL_CERT_FILE."
            )
        } else {
            format!(
                "{host} could not be reached ({cause}). Check the network path and HTTPS_PROXY."
            )
        };
        Kind::Unavailable.because(message)
    }
}

impl Reply {
    /// The body, or `null` if it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn retry_after(&self) -> Option<Duration> {
        let value = self.header("retry-after")?.trim();
        value.parse().map(Duration::from_secs).ok().or_else(|| {
            let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(value);
            Some(until(date.ok()?, clock::now()))
        })
    }
}
