//! Entra and ACR on the paused clock. Tokens are unsigned, and say whose they are and what they can pull.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, LazyLock},
    time::Duration,
};

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use parking_lot::Mutex;
use reqwest::{Request, StatusCode, header::HeaderMap};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    azure::http::{DEADLINE, Http, Reply, SimulatedNetwork},
    clock,
    rules::problem::{Kind, Problem},
};

const LATENCY: Duration = Duration::from_millis(40);
const PAGE: usize = 100;
/// Entra knows every client id but this.
pub const MISTYPED_CLIENT: &str = "ffffffff-ffff-ffff-ffff-ffffffffffff";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Entra,
    Exchange,
    Token,
    /// With the page's index.
    Catalog(usize),
}

#[derive(Clone, Debug)]
pub struct AzureCall {
    pub at: Instant,
    pub pod: String,
    pub endpoint: Endpoint,
    /// The repositories that a token is asked for.
    pub names: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub enum AzureFault {
    Status(u16),
    /// A 429 with this many seconds of `Retry-After`.
    RetryAfter(u64),
    /// A proxy's page, with status 200.
    Html,
    Hang,
}

type AzureFaults = Box<dyn FnMut(&AzureCall) -> Option<AzureFault> + Send>;

pub struct Azure {
    pub catalog: Mutex<BTreeSet<String>>,
    pub token_life: Mutex<Duration>,
    pub calls: Mutex<Vec<AzureCall>>,
    faults: Mutex<AzureFaults>,
}

impl Default for Azure {
    fn default() -> Self {
        Self {
            catalog: Mutex::default(),
            token_life: Duration::from_hours(3).into(),
            calls: Mutex::default(),
            faults: Mutex::new(Box::new(|_| None)),
        }
    }
}

impl Azure {
    pub fn fail(&self, faults: impl FnMut(&AzureCall) -> Option<AzureFault> + Send + 'static) {
        *self.faults.lock() = Box::new(faults);
    }

    pub fn count(&self, is_counted: impl Fn(&AzureCall) -> bool) -> usize {
        self.calls
            .lock()
            .iter()
            .filter(|call| is_counted(call))
            .count()
    }

    pub fn http(self: &Arc<Self>, pod: &str) -> Http {
        // Loading the trusted CAs takes longer than most tests.
        static UNUSED: LazyLock<Http> = LazyLock::new(|| Http::new(&[], Duration::ZERO).unwrap());
        let mut http = UNUSED.clone();
        http.network = Some(Arc::new(WayToAzure(self.clone(), pod.into())));
        http
    }

    fn token(&self, mut claims: Value) -> String {
        claims["exp"] = (clock::now() + *self.token_life.lock()).as_second().into();
        format!(
            "e30.{}.c2ln",
            BASE64_URL_SAFE_NO_PAD.encode(claims.to_string())
        )
    }

    fn answer(
        &self,
        call: &AzureCall,
        form: &BTreeMap<String, String>,
        reply: &mut Reply,
    ) -> Value {
        let client = |field: &str| claims(&form[field])["client"].take();
        match call.endpoint {
            Endpoint::Entra if form["client_id"] == MISTYPED_CLIENT => {
                reply.status = StatusCode::BAD_REQUEST;
                json!({"error": "unauthorized_client", "error_codes": [700_016]})
            }
            Endpoint::Entra => {
                let token = self.token(json!({"client": form["client_id"]}));
                json!({"token_type": "Bearer", "expires_in": 3600, "ext_expires_in": 3600, "access_token": token})
            }
            Endpoint::Exchange => {
                let claims =
                    json!({"client": client("access_token"), "permissions": {"actions": ["read"]}});
                json!({"refresh_token": self.token(claims)})
            }
            Endpoint::Token => {
                let grant = |name| json!({"type": "repository", "name": name, "actions": ["pull", "metadata_read"]});
                let access: Vec<_> = call.names.iter().map(grant).collect();
                json!({"access_token": self.token(json!({"client": client("refresh_token"), "access": access}))})
            }
            Endpoint::Catalog(page) => {
                let catalog = self.catalog.lock();
                if catalog.len() > (page + 1) * PAGE {
                    let link = format!("</v2/_catalog?page={}>; rel=\"next\"", page + 1);
                    reply.headers.insert("link", link.parse().unwrap());
                }
                json!({"repositories": catalog.iter().skip(page * PAGE).take(PAGE).collect::<Vec<_>>()})
            }
        }
    }
}

/// `null` for a static password.
pub fn claims(token: &str) -> Value {
    let payload = token
        .split('.')
        .nth(1)
        .and_then(|payload| BASE64_URL_SAFE_NO_PAD.decode(payload).ok());
    serde_json::from_slice(&payload.unwrap_or_default()).unwrap_or_default()
}

/// One pod's way to Azure.
struct WayToAzure(Arc<Azure>, String);

impl std::fmt::Debug for WayToAzure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.1)
    }
}

#[async_trait]
impl SimulatedNetwork for WayToAzure {
    async fn answer(&self, request: Request) -> Result<Reply, Problem> {
        let (Self(azure, pod), url) = (self, request.url());
        let body = request
            .body()
            .and_then(reqwest::Body::as_bytes)
            .unwrap_or_default();
        let form: BTreeMap<_, _> = url::form_urlencoded::parse(body)
            .chain(url.query_pairs())
            .map(|(key, value)| (key.into_owned(), value.into_owned()))
            .collect();
        let scopes = form
            .get("scope")
            .into_iter()
            .flat_map(|scope| scope.split(' '));
        let names = scopes.filter_map(|scope| {
            Some(
                scope
                    .strip_prefix("repository:")?
                    .rsplit_once(':')?
                    .0
                    .into(),
            )
        });
        let call = AzureCall {
            at: Instant::now(),
            pod: pod.clone(),
            endpoint: match url.path() {
                "/oauth2/exchange" => Endpoint::Exchange,
                "/oauth2/token" => Endpoint::Token,
                "/v2/_catalog" => {
                    Endpoint::Catalog(form.get("page").map_or(0, |page| page.parse().unwrap()))
                }
                _ => Endpoint::Entra,
            },
            names: names.collect(),
        };
        azure.calls.lock().push(call.clone());
        let fault = azure.faults.lock()(&call);
        sleep(LATENCY).await;
        let mut reply = Reply {
            host: url.host_str().unwrap().into(),
            status: StatusCode::OK,
            headers: HeaderMap::new(),
            body: Vec::new(),
        };
        match fault {
            None => reply.body = azure.answer(&call, &form, &mut reply).to_string().into(),
            Some(AzureFault::Status(code)) => reply.status = code.try_into().unwrap(),
            Some(AzureFault::RetryAfter(seconds)) => {
                reply.status = StatusCode::TOO_MANY_REQUESTS;
                reply.headers.insert("retry-after", seconds.into());
            }
            Some(AzureFault::Html) => {
                reply.body = "<html>Sign in to the guest network</html>".into();
            }
            Some(AzureFault::Hang) => {
                sleep(DEADLINE).await;
                return Err(Kind::Unavailable.because(format!("{} did not answer.", reply.host)));
            }
        }
        Ok(reply)
    }
}
