//! Azure Resource Manager (ARM), as the user of `az login`.
//!
//! The token goes to the cloud's ARM endpoint alone. Any call may be
//! repeated, and is while Azure throttles or replicates.

mod cloud;
mod explain;
mod id;
mod resources;
mod roles;
pub mod search;
mod tokens;
mod user;

use std::{
    rc::Rc,
    time::{Duration, Instant},
};

use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::Mutex;
use reqwest::{Method, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::sync::OnceCell;
use url::Url;

pub use self::{
    cloud::ActiveCloud,
    id::{CLUSTERS, IDENTITIES, REGISTRIES, ResourceId, is_name, name_digest, name_guid},
    resources::{Cluster, Credential, Ids, Mode, Registry, Subscription},
    roles::{Assignment, MAX_CONDITION, Role, repository_condition},
    search::RegistryName,
};
use crate::{
    azure::{Http, entra, http::Reply},
    config::Identity,
    rules::problem::{Kind, Problem},
};

/// For one request. ARM is slower than Entra and ACR.
pub const REQUEST_DEADLINE: Duration = Duration::from_mins(1);
/// An outage is worth a few tries, but not the whole deadline: it may be a wrong proxy.
const TRIES_WHEN_UNAVAILABLE: usize = 4;
const MAX_PAGES: usize = 1000;
const POLL: Duration = Duration::from_secs(1);

pub struct Arm {
    http: Http,
    pub cloud: ActiveCloud,
    user: Identity,
    token: Mutex<Option<SecretString>>,
    /// How long one call may be retried.
    patience: Duration,
    /// Told why, before each wait.
    progress: Rc<dyn Fn(&str)>,
}

/// A way to [`Arm`] that runs `az` only when it is first used, for a command that may not need Azure.
pub struct AzureLogin {
    pub http: Http,
    tenant: Option<String>,
    patience: Duration,
    progress: Rc<dyn Fn(&str)>,
    arm: OnceCell<Arm>,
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

impl AzureLogin {
    pub fn new(
        http: Http,
        tenant: Option<String>,
        patience: Duration,
        progress: Rc<dyn Fn(&str)>,
    ) -> Self {
        Self {
            http,
            tenant,
            patience,
            progress,
            arm: OnceCell::new(),
        }
    }

    pub async fn arm(&self) -> Result<&Arm, Problem> {
        let connect = async || {
            Ok(Arm {
                http: self.http.clone(),
                cloud: ActiveCloud::of_cli().await?,
                user: Identity::AzureCli {
                    tenant: self.tenant.clone(),
                },
                token: Mutex::default(),
                patience: self.patience,
                progress: self.progress.clone(),
            })
        };
        self.arm.get_or_try_init(connect).await
    }
}

impl Arm {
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
            call = self.follow(&call, &link)?;
        }
        Err(explain::odd(&call, "has pages without end"))
    }

    /// A GET of a link in the reply to `call`.
    fn follow(&self, call: &Call, link: &str) -> Result<Call, Problem> {
        let url = Url::parse(link)
            .ok()
            .filter(|next| next.origin() == self.cloud.management.origin());
        Ok(Call {
            method: Method::GET,
            url: url.ok_or_else(|| explain::odd(call, "leads to another host"))?,
            body: None,
            purpose: call.purpose.clone(),
        })
    }

    async fn send<T: DeserializeOwned>(&self, call: &Call) -> Result<T, Problem> {
        let reply = self.complete(call, self.exchange(call).await?).await?;
        T::deserialize(reply.json()).map_err(|_| explain::odd(call, "is not in the expected form"))
    }

    /// Succeeds if it is gone already.
    async fn delete(&self, path: &str, version: &str, what: &str) -> Result<(), Problem> {
        let call = Call {
            method: Method::DELETE,
            ..self.get(path, version, format!("delete {what}"))
        };
        self.send::<Value>(&call).await.map(drop)
    }

    /// Waits for an operation that goes on after its `reply`, and returns the last reply.
    async fn complete(&self, call: &Call, mut reply: Reply) -> Result<Reply, Problem> {
        let link = |name| {
            reply
                .header(name)
                .map(|link| self.follow(call, link))
                .transpose()
        };
        let result = if reply.status == StatusCode::ACCEPTED {
            link("location")?
        } else {
            None
        };
        let (is_result, started) = (result.is_some(), Instant::now());
        let Some(poll) = result.or(link("azure-asyncoperation")?) else {
            return Ok(reply);
        };
        while started.elapsed() < self.patience {
            tokio::time::sleep(reply.retry_after().unwrap_or(POLL).min(self.patience)).await;
            reply = self.exchange(&poll).await?;
            let state = reply.json();
            match state["status"].as_str() {
                Some("Failed" | "Canceled") => return Err(explain::failure(call, &state)),
                Some("Succeeded") => return Ok(reply),
                _ if is_result && reply.status != StatusCode::ACCEPTED => return Ok(reply),
                _ => {}
            }
        }
        let patience = humantime::format_duration(self.patience);
        Err(Kind::Unavailable.because(format!(
            "Cannot {}: it did not finish in {patience}.",
            call.purpose
        )))
    }

    /// Tries again for as long as a refusal may pass.
    async fn exchange(&self, call: &Call) -> Result<Reply, Problem> {
        let started = Instant::now();
        let mut pauses = ExponentialBuilder::new()
            .with_max_delay(Duration::from_secs(15))
            .without_max_times()
            .build();
        let mut outages = 0;
        loop {
            let mut problem = match self.send_once(call).await {
                Ok(reply) => return Ok(reply),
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
            if problem.kind == Kind::Throttled {
                // An identity takes one write in a few seconds, so this is usual.
                (self.progress)("Retrying, since Azure asks for a pause");
            } else {
                (self.progress)(&format!("Retrying. {}", problem.message));
            }
            tokio::time::sleep(pause).await;
        }
    }

    async fn send_once(&self, call: &Call) -> Result<Reply, Problem> {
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
            return Ok(reply);
        }
        let mut problem = explain::refusal(call, &reply);
        if let Some(advice) = explain::lack_of_mfa(call, &reply, &token, &self.scope()) {
            problem.message = advice;
        }
        // `az` hands out cached tokens, which may not outlast a pause at the prompt.
        if explain::is(&problem, explain::TOKEN_EXPIRED) {
            *self.token.lock() = None;
        }
        Err(problem)
    }

    fn scope(&self) -> String {
        format!("{}.default", self.cloud.management)
    }

    async fn token(&self) -> Result<SecretString, Problem> {
        if let Some(token) = self.token.lock().clone() {
            return Ok(token);
        }
        let scope = self.scope();
        let token =
            entra::sign_in(&self.http, &self.user, &self.cloud.cloud.authority, &scope).await?;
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

    fn post(self, body: Value) -> Self {
        Self {
            method: Method::POST,
            ..self.put(body)
        }
    }

    fn put(self, body: Value) -> Self {
        Self {
            method: Method::PUT,
            body: Some(body),
            ..self
        }
    }
}
