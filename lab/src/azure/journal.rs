//! What the stand-in has seen.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    time::Instant,
};

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use parking_lot::Mutex;

use super::{TOKEN_USER, http::Request};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Endpoint {
    /// Entra's token endpoint.
    SignIn,
    /// The instance metadata service.
    Metadata,
    /// ACR's `/oauth2/exchange`.
    Exchange,
    /// ACR's `/oauth2/token` with a refresh token, as pullkey calls it.
    Token,
    /// ACR's `/oauth2/token` with a user and password, as the kubelet and other clients call it.
    Login,
    /// ACR's `/v2/_catalog`.
    Catalog,
    /// The rest of ACR's `/v2/`.
    Content,
    /// Azure Resource Manager.
    Management,
    Other,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub at: Instant,
    pub endpoint: Endpoint,
    pub peer: IpAddr,
    pub host: String,
    pub path: String,
    pub client_id: Option<String>,
    pub scopes: Vec<String>,
    pub has_credential: bool,
    /// The calls to this endpoint of this tenant or registry that were in flight, this one included.
    pub concurrent: usize,
    /// `None` until it is answered, and for good if the caller gave up.
    pub status: Option<u16>,
}

#[derive(Default)]
pub(super) struct Journal {
    /// By tenant id, registry host or machine address.
    pages: Mutex<HashMap<String, Page>>,
    /// Each secret, under the end of each form that it may show in. The end is a token's signature,
    /// and the rest is shared.
    secrets: Mutex<HashMap<Vec<u8>, String>>,
}

#[derive(Default)]
struct Page {
    calls: Vec<Call>,
    in_flight: HashMap<Endpoint, usize>,
}

impl Journal {
    pub fn begin<'a>(
        &'a self,
        target: &'a str,
        endpoint: Endpoint,
        request: &Request,
    ) -> InFlight<'a> {
        for secret in request.secrets() {
            self.note_secret(&secret);
        }
        let mut pages = self.pages.lock();
        let page = pages.entry(target.to_owned()).or_default();
        let in_flight = page.in_flight.entry(endpoint).or_default();
        *in_flight += 1;
        page.calls.push(Call {
            at: Instant::now(),
            endpoint,
            peer: request.peer,
            host: request.host.clone(),
            path: request.path().to_owned(),
            client_id: request.fields().get("client_id").map(str::to_owned),
            scopes: request.scopes().map(str::to_owned).collect(),
            has_credential: request.header("authorization").is_some(),
            concurrent: *in_flight,
            status: None,
        });
        InFlight {
            journal: self,
            target,
            index: page.calls.len() - 1,
            status: None,
        }
    }

    pub fn calls(&self, target: &str) -> Vec<Call> {
        self.pages
            .lock()
            .get(target)
            .map(|page| page.calls.clone())
            .unwrap_or_default()
    }

    pub fn note_secret(&self, secret: &str) {
        // A short wrong password, such as "wrong", would be found in any text.
        if secret.trim().len() >= 16 {
            let auth = BASE64.encode(format!("{TOKEN_USER}:{secret}"));
            let ends = [secret.trim(), &auth].map(|form| {
                let end = &form.as_bytes()[form.len().saturating_sub(40)..];
                (end.to_vec(), secret.to_owned())
            });
            self.secrets.lock().extend(ends);
        }
    }

    /// Looks up each stretch of the text, because the tests issue too many secrets to search for each.
    pub fn leak_in(&self, text: &str) -> Option<String> {
        let secrets = self.secrets.lock();
        let mut lengths = BTreeSet::new();
        lengths.extend(secrets.keys().map(Vec::len));
        let mut stretches = lengths
            .into_iter()
            .flat_map(|length| text.as_bytes().windows(length));
        stretches.find_map(|stretch| secrets.get(stretch)).cloned()
    }
}

/// Counts as a call in flight until it is dropped, which also happens when the caller hangs up.
pub(super) struct InFlight<'a> {
    journal: &'a Journal,
    target: &'a str,
    index: usize,
    status: Option<u16>,
}

impl InFlight<'_> {
    pub fn finish(mut self, status: u16) {
        self.status = Some(status);
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        if let Some(page) = self.journal.pages.lock().get_mut(self.target) {
            let call = &mut page.calls[self.index];
            call.status = self.status;
            page.in_flight
                .entry(call.endpoint)
                .and_modify(|count| *count -= 1);
        }
    }
}
