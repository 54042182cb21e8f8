//! The instance metadata service. Each machine has its own, on a port of the stand-in's address.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use axum::{
    http::{Method, StatusCode},
    response::Response,
};
use parking_lot::Mutex;
use serde_json::json;

use super::{
    Azure, Call, Cloud, Endpoint, Fault, Principal, Tenant, entra,
    http::{Request, json_reply, not_found},
    now, seconds, server,
};

const TOKEN_LIFETIME: i64 = 24 * 3600;

/// A virtual machine that managed identities can be attached to.
#[derive(Clone)]
pub struct Machine {
    /// The URL that stands for the metadata address.
    pub endpoint: String,
    azure: Azure,
    cloud: Cloud,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    system: Option<Principal>,
    user_assigned: Vec<Principal>,
    token_age: Duration,
}

impl Tenant {
    /// A machine with no identity yet.
    pub fn machine(&self) -> Result<Machine> {
        let runtime = &self.azure.0.runtime;
        let _inside = runtime.enter();
        let listener = std::net::TcpListener::bind((self.azure.0.address, 0))?;
        listener.set_nonblocking(true)?;
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let endpoint = format!("http://{}", listener.local_addr()?);
        let machine = Machine {
            endpoint,
            azure: self.azure.clone(),
            cloud: self.cloud,
            state: Arc::default(),
        };
        let served = machine.clone();
        runtime.spawn(async move {
            while let Ok((stream, peer)) = listener.accept().await {
                let machine = served.clone();
                tokio::spawn(async move {
                    server::serve(stream, peer.ip(), |request| machine.attend(request)).await;
                });
            }
        });
        Ok(machine)
    }
}

impl Machine {
    pub fn set_system_identity(&self, identity: &Principal) {
        self.state.lock().system = Some(identity.clone());
    }

    /// Adds a user-assigned identity.
    pub fn attach(&self, identity: &Principal) {
        self.state.lock().user_assigned.push(identity.clone());
    }

    /// Hands out tokens that the platform has cached for this much of their 24 hours.
    pub fn set_token_age(&self, age: Duration) {
        self.state.lock().token_age = age;
    }

    pub fn fail(&self, fault: &Fault) {
        self.azure
            .0
            .faults
            .set(&self.endpoint, &[Endpoint::Metadata], fault);
    }

    pub fn recover(&self) {
        self.azure.0.faults.clear(&self.endpoint);
    }

    pub fn calls(&self) -> Vec<Call> {
        self.azure.0.journal.calls(&self.endpoint)
    }

    async fn attend(&self, request: Request) -> Response {
        self.azure
            .attend(&self.endpoint, Endpoint::Metadata, &request, async {
                self.answer(&request)
            })
            .await
    }

    fn answer(&self, request: &Request) -> Result<Response> {
        if request.method != Method::GET || request.path() != "/metadata/identity/oauth2/token" {
            return Ok(not_found());
        }
        let (identity, resource) = match self.choose(request) {
            Ok(chosen) => chosen,
            Err((error, description)) => {
                let body = json!({"error": error, "error_description": description});
                return Ok(json_reply(StatusCode::BAD_REQUEST, &body));
            }
        };
        let issued = now() - seconds(self.state.lock().token_age);
        let expires = issued + TOKEN_LIFETIME;
        let body = json!({
            "access_token": entra::issue(&self.azure, &identity.object_id, resource, issued, expires)?,
            "refresh_token": "",
            "client_id": identity.client_id,
            // A cached reply keeps the lifetime that it had when it was new.
            "expires_in": TOKEN_LIFETIME.to_string(),
            "expires_on": expires.to_string(),
            "not_before": issued.to_string(),
            "resource": resource,
            "token_type": "Bearer",
        });
        Ok(json_reply(StatusCode::OK, &body))
    }

    /// The identity and resource that the request asks for, or an error and its description.
    fn choose<'a>(
        &self,
        request: &'a Request,
    ) -> Result<(Principal, &'a str), (&'static str, &'static str)> {
        let query = &request.query;
        if request.header("metadata") != Some("true") {
            return Err(("bad_request_102", "Required metadata header not specified"));
        }
        if request.header("x-forwarded-for").is_some() {
            return Err(("invalid_request", "The request came through a proxy"));
        }
        if query
            .get("api-version")
            .is_none_or(|version| version < "2018-02-01")
        {
            return Err(("invalid_request", "The api-version is missing or too old"));
        }
        let resource = query
            .get("resource")
            .filter(|resource| self.cloud.knows_audience(resource));
        let resource = resource.ok_or(("invalid_resource", "The resource was not found"))?;

        let state = self.state.lock();
        let selectors = ["client_id", "object_id", "msi_res_id"].map(|name| query.get(name));
        let identity = if selectors.iter().any(Option::is_some) {
            state
                .system
                .iter()
                .chain(&state.user_assigned)
                .find(|identity| {
                    let ids = [
                        &identity.client_id,
                        &identity.object_id,
                        &identity.resource_id,
                    ];
                    selectors.iter().zip(ids).all(|(wanted, id)| {
                        wanted.is_none_or(|wanted| wanted.eq_ignore_ascii_case(id))
                    })
                })
        } else if state.system.is_none() && state.user_assigned.len() > 1 {
            return Err((
                "invalid_request",
                "Multiple user assigned identities exist, please specify one",
            ));
        } else {
            state.system.as_ref().or(state.user_assigned.first())
        };
        Ok((
            identity
                .cloned()
                .ok_or(("invalid_request", "Identity not found"))?,
            resource,
        ))
    }
}
