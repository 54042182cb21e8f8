//! User-assigned managed identities and their federated credentials.

use std::time::{Duration, Instant};

use axum::http::StatusCode;
use serde_json::{Value, json};

use super::{Answer, Refusal, Session, require};
use crate::azure::{FederatedCredential, PrincipalKind, PrincipalRecord, REGION};

/// One identity takes a quarter of a write a second.
pub const WRITE_INTERVAL: Duration = Duration::from_secs(4);
const MAX_CREDENTIALS: usize = 20;
const API: &[&str] = &[
    "2023-01-31",
    "2024-11-30",
    "2025-01-31-preview",
    "2025-05-31-preview",
];

impl Session<'_> {
    pub(super) fn describe_identity(&mut self, id: &str) -> Answer {
        let identity = self.identity(id)?.clone();
        let placed = self.state().placed.get(&identity.object_id).cloned();
        let (location, tags) = placed.unwrap_or((REGION.into(), json!({})));
        let properties = json!({"clientId": identity.client_id, "principalId": identity.object_id, "tenantId": identity.tenant});
        Ok((
            StatusCode::OK,
            json!({"id": id, "name": identity.name, "location": location, "tags": tags, "properties": properties}),
        ))
    }

    pub(super) fn put_identity(&mut self, id: &str, name: &str) -> Answer {
        self.version(API)?;
        let (body, only) = (self.body()?, self.state().switches.only_location);
        require(
            only.is_none_or(|only| body["location"] == only),
            StatusCode::FORBIDDEN,
            "RequestDisallowedByPolicy",
        )?;
        require(
            body["location"] == only.unwrap_or(REGION),
            StatusCode::BAD_REQUEST,
            "LocationRequired",
        )?;
        require(is_name(name, 128), StatusCode::BAD_REQUEST, "BadRequest")?;
        if let Ok(existing) = self.describe_identity(id) {
            return Ok(existing);
        }
        let mut identity = PrincipalRecord::new(PrincipalKind::ManagedIdentity, &self.tenant, name);
        identity.resource_id = Some(id.to_owned());
        let object_id = identity.object_id.clone();
        self.state()
            .created
            .insert(object_id.clone(), Instant::now());
        self.state()
            .written
            .insert(object_id.clone(), Instant::now());
        self.state().placed.insert(
            object_id.clone(),
            (body["location"].clone(), body["tags"].clone()),
        );
        self.directory.principals.insert(object_id, identity);
        Ok((StatusCode::CREATED, self.describe_identity(id)?.1))
    }

    pub(super) fn credentials(&mut self, id: &str) -> Answer {
        let credentials: Vec<_> = self
            .parent(id)?
            .federated_credentials
            .iter()
            .map(describe)
            .collect();
        self.page(&credentials)
    }

    pub(super) fn credential(&mut self, id: &str, name: &str) -> Answer {
        let found = self
            .parent(id)?
            .federated_credentials
            .iter()
            .find(|one| one.name == name);
        Ok((
            StatusCode::OK,
            describe(found.ok_or((StatusCode::NOT_FOUND, "NotFound"))?),
        ))
    }

    pub(super) fn delete_credential(&mut self, id: &str, name: &str) -> Answer {
        self.parent(id)?
            .federated_credentials
            .retain(|one| one.name != name);
        Ok((StatusCode::OK, Value::Null))
    }

    /// Its role assignments stay, as in Azure.
    pub(super) fn delete_identity(&mut self, id: &str) -> Answer {
        self.version(API)?;
        let Ok(object_id) = self.identity(id).map(|found| found.object_id.clone()) else {
            return Ok((StatusCode::NO_CONTENT, Value::Null));
        };
        self.directory.principals.remove(&object_id);
        Ok((StatusCode::OK, Value::Null))
    }

    pub(super) fn federate(&mut self, id: &str, name: &str) -> Answer {
        let object_id = self.parent(id)?.object_id.clone();
        let state = self.state();
        if state.switches.conflicts > 0 {
            state.switches.conflicts -= 1;
            return Err((
                StatusCode::CONFLICT,
                "ConcurrentFederatedIdentityCredentialsWritesForSingleManagedIdentity",
            ));
        }
        let rested = state
            .written
            .get(&object_id)
            .is_none_or(|last| last.elapsed() >= WRITE_INTERVAL);
        require(rested, StatusCode::TOO_MANY_REQUESTS, "TooManyRequests")?;
        state.written.insert(object_id, Instant::now());

        let bad = (StatusCode::BAD_REQUEST, "BadRequest");
        let properties = &self.body()?["properties"];
        let text = |value: &Value| {
            value
                .as_str()
                .filter(|text| (1..=600).contains(&text.len()))
                .map(str::to_owned)
                .ok_or(bad)
        };
        let credential = FederatedCredential {
            name: name.to_owned(),
            issuer: text(&properties["issuer"])?,
            subject: text(&properties["subject"])?,
            audience: text(&properties["audiences"][0])?,
            effective_at: self.directory.propagated_at(&self.tenant),
        };
        let credentials = &mut self.parent(id)?.federated_credentials;
        let others: Vec<_> = credentials
            .iter()
            .filter(|other| other.name != name)
            .cloned()
            .collect();
        let is_duplicate = others
            .iter()
            .any(|other| other.issuer == credential.issuer && other.subject == credential.subject);
        if !is_name(name, 120)
            || !properties["audiences"][1].is_null()
            || is_duplicate
            || others.len() >= MAX_CREDENTIALS
        {
            return Err(bad);
        }
        let body = describe(&credential);
        *credentials = others;
        credentials.push(credential);
        Ok((StatusCode::CREATED, body))
    }

    fn identity(&mut self, id: &str) -> Result<&mut PrincipalRecord, Refusal> {
        self.version(API)?;
        let mut principals = self.directory.principals.values_mut();
        principals
            .find(|principal| {
                principal
                    .resource_id
                    .as_ref()
                    .is_some_and(|own| own.eq_ignore_ascii_case(id))
            })
            .ok_or((StatusCode::NOT_FOUND, "ResourceNotFound"))
    }

    fn parent(&mut self, id: &str) -> Result<&mut PrincipalRecord, Refusal> {
        self.version(API)?;
        self.identity(id)
            .map_err(|(status, _)| (status, "ParentResourceNotFound"))
    }
}

fn describe(credential: &FederatedCredential) -> Value {
    let properties = json!({"issuer": credential.issuer, "subject": credential.subject, "audiences": [credential.audience]});
    json!({"name": credential.name, "properties": properties})
}

fn is_name(name: &str, limit: usize) -> bool {
    (3..=limit).contains(&name.len())
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}
