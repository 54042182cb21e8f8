//! Azure Resource Manager (ARM), as the user of `az login`.
//!
//! The token goes to the cloud's ARM endpoint alone. Every write is a PUT, so any call may be
//! repeated, and is while Azure throttles or replicates.

mod cloud;
mod explain;
mod id;
mod resources;
mod roles;

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::Mutex;
use reqwest::Method;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use url::Url;

pub use self::{
    cloud::ActiveCloud,
    id::{CLUSTERS, IDENTITIES, REGISTRIES, ResourceId, is_name},
    resources::{Cluster, Credential, Ids, Mode, Registry, Subscription},
    roles::{Assignment, Role, repository_condition},
};
use crate::{
    azure::{Http, entra},
    config::Identity,
    rules::problem::{Kind, Problem},
};

/// An outage is worth a few tries, but not the whole deadline: it may be a wrong proxy.
const TRIES_WHEN_UNAVAILABLE: usize = 4;
const MAX_PAGES: usize = 1000;

pub struct Arm<'a> {
    http: &'a Http,
    cloud: &'a ActiveCloud,
    user: Identity,
    token: Mutex<Option<SecretString>>,
    /// How long one call may be retried.
    patience: Duration,
    /// Told why, before each wait.
    on_wait: &'a dyn Fn(&Problem),
}

/// A request, and its purpose in words that follow "cannot".
struct Call {
    method: Method,
    url: Url,
    body: Option<Value>,
    purpose: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<T> {
    value: Vec<T>,
    next_link: Option<String>,
}

impl<'a> Arm<'a> {
    pub fn new(
        http: &'a Http,
        cloud: &'a ActiveCloud,
        tenant: Option<String>,
        patience: Duration,
        on_wait: &'a dyn Fn(&Problem),
    ) -> Self {
        Self {
            http,
            cloud,
            user: Identity::AzureCli { tenant },
            token: Mutex::default(),
            patience,
            on_wait,
        }
    }

    fn get(&self, path: &str, version: &str, purpose: String) -> Call {
        let mut url = self.cloud.management.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.clear().extend(path.split('/').skip(1));
        }
        url.query_pairs_mut().append_pair("api-version", version);
        Call {
            method: Method::GET,
            url,
            body: None,
            purpose,
        }
    }

    /// Every page of a list.
    async fn list<T: DeserializeOwned>(&self, mut call: Call) -> Result<Vec<T>, Problem> {
        let mut items = Vec::new();
        for _ in 0..MAX_PAGES {
            let page: Page<T> = self.send(&call).await?;
            items.extend(page.value);
            let Some(link) = page.next_link.filter(|link| !link.is_empty()) else {
                return Ok(items);
            };
            call.url = Url::parse(&link)
                .ok()
                .filter(|next| next.origin() == self.cloud.management.origin())
                .ok_or_else(|| explain::odd(&call, "puts its next page on another host"))?;
        }
        Err(explain::odd(&call, "has pages without end"))
    }

    async fn send<T: DeserializeOwned>(&self, call: &Call) -> Result<T, Problem> {
        let started = Instant::now();
        let mut pauses = ExponentialBuilder::new()
            .with_max_delay(Duration::from_secs(15))
            .without_max_times()
            .build();
        let mut outages = 0;
        loop {
            let mut problem = match self.send_once(call).await {
                Ok(body) => {
                    return serde_json::from_slice(&body)
                        .map_err(|_| explain::odd(call, "is not in the expected form"));
                }
                Err(problem) => problem,
            };
            outages += usize::from(problem.kind == Kind::Unavailable);
            if !explain::may_pass(&problem) || outages >= TRIES_WHEN_UNAVAILABLE {
                return Err(problem);
            }
            let pause = problem.retry_after.max(pauses.next()).unwrap_or_default();
            if started.elapsed().saturating_add(pause) > self.patience {
                let patience = humantime::format_duration(self.patience);
                problem.message = format!("{} It did not pass in {patience}.", problem.message);
                return Err(problem);
            }
            (self.on_wait)(&problem);
            tokio::time::sleep(pause).await;
        }
    }

    async fn send_once(&self, call: &Call) -> Result<Vec<u8>, Problem> {
        let token = self.token().await?;
        let mut request = self
            .http
            .client
            .request(call.method.clone(), call.url.clone())
            .bearer_auth(token.expose_secret());
        if let Some(body) = &call.body {
            request = request.json(body);
        }
        let reply = self.http.send(request).await?;
        if reply.status.is_success() {
            return Ok(reply.body);
        }
        let problem = explain::refusal(call, &reply);
        // `az` hands out cached tokens, which may not outlast a pause at the prompt.
        if explain::is(&problem, explain::TOKEN_EXPIRED) {
            *self.token.lock() = None;
        }
        Err(problem)
    }

    async fn token(&self) -> Result<SecretString, Problem> {
        if let Some(token) = self.token.lock().clone() {
            return Ok(token);
        }
        let scope = format!("{}.default", self.cloud.management);
        let token =
            entra::sign_in(self.http, &self.user, &self.cloud.cloud.authority, &scope).await?;
        Ok(self.token.lock().insert(token).clone())
    }
}

impl Call {
    fn filter(mut self, filter: &str) -> Self {
        // As `az` writes it. A form's encoding would turn the spaces into plus signs.
        let query = format!("{}&$filter={filter}", self.url.query().unwrap_or_default());
        self.url.set_query(Some(&query));
        self
    }

    fn put(self, body: Value) -> Self {
        Self {
            method: Method::PUT,
            body: Some(body),
            ..self
        }
    }
}
