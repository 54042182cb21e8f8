//! Azure Resource Manager, for one subscription in each tenant.

mod assignments;
mod builds;
mod handles;
mod identities;
mod registries;
mod routes;

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use axum::{
    http::StatusCode,
    response::{AppendHeaders, IntoResponse, Response},
};
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use serde_json::{Value, json};

pub use self::builds::Build;
use super::{
    Azure, Cloud, Directory, Endpoint, PrincipalKind, REGION, Tenant,
    http::{Request, json_reply},
};

const BAD: StatusCode = StatusCode::BAD_REQUEST;
const GROUPS: [&str; 2] = [Tenant::RESOURCE_GROUP, Tenant::OTHER_RESOURCE_GROUP];
/// Small, so that every client has to follow `nextLink`.
const PAGE_SIZE: usize = 2;

/// What a principal may do in the subscription. None of these gives a right to images here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ArmRole {
    Reader,
    /// Anything but assign roles.
    Contributor,
    Owner,
}

#[derive(Clone, Debug, Default)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "the switches are independent"
)]
pub struct ArmSwitches {
    /// How long a new identity is unknown to role assignments.
    pub replication_delay: Duration,
    /// This many writes of a federated credential meet a concurrent one.
    pub conflicts: u32,
    /// Puts every next page on this host.
    pub next_link_host: Option<String>,
    /// Puts every operation's link on this host.
    pub operation_host: Option<String>,
    /// Users have signed in with one factor, so they may read but not write.
    pub demands_mfa: bool,
    /// A policy allows new identities only here, and not in the registry's region.
    pub only_location: Option<&'static str>,
    /// A legacy registry has no `roleAssignmentMode`.
    pub omits_legacy_mode: bool,
    /// As on free credits.
    pub refuses_tasks: bool,
    /// Every registry has public network access turned off, which shuts out its builders.
    pub private_registries: bool,
    /// The effect of a policy against registry tokens: `Audit` or `Deny`.
    pub token_policy: Option<&'static str>,
    /// Nobody may ask beforehand which policies apply.
    pub hides_policies: bool,
    pub saboteur: Option<crate::Saboteur>,
    /// How long a password that replaces another takes to work, from its first use.
    pub password_delay: Duration,
    pub other_subscriptions: Vec<OtherSubscription>,
}

/// One that has AKS clusters at most.
#[derive(Clone, Debug)]
pub struct OtherSubscription {
    pub id: String,
    /// `None` if it is listed, but cannot be read.
    pub clusters: Option<Vec<Value>>,
}

#[derive(Default)]
pub(super) struct Subscription {
    switches: ArmSwitches,
    roles: HashMap<String, ArmRole>,
    clusters: Vec<Value>,
    /// When each identity that ARM made was made, and last written to, by object id.
    created: HashMap<String, Instant>,
    written: HashMap<String, Instant>,
    /// The text of each assignment's condition, by its name.
    conditions: HashMap<String, String>,
    /// The location and the tags of each identity that ARM made, by object id.
    placed: HashMap<String, (Value, Value)>,
    operations: HashMap<String, registries::Operation>,
    builds: Vec<Build>,
    /// The path of every request but a GET, refused or not.
    writes: Vec<String>,
}

/// The status and `error.code` of a refusal.
type Refusal = (StatusCode, &'static str);
type Answer = Result<(StatusCode, Value), Refusal>;

/// A request whose caller is known.
struct Session<'a> {
    azure: &'a Azure,
    directory: &'a mut Directory,
    request: &'a Request,
    tenant: String,
    subscription: String,
    role: Option<ArmRole>,
    principal: String,
    /// For the reply.
    headers: Vec<(&'static str, String)>,
}

impl Azure {
    pub(super) async fn manage(&self, cloud: Cloud, request: &Request) -> Response {
        let token = request
            .bearer()
            .and_then(|token| self.directory().entra_token(token).cloned());
        let Some(token) = token.filter(|token| cloud.is_management_audience(&token.audience))
        else {
            return reply(
                Err((StatusCode::UNAUTHORIZED, "InvalidAuthenticationToken")),
                request,
                Vec::new(),
            );
        };
        let service = async {
            let directory = &mut *self.directory();
            let state = directory
                .subscriptions
                .entry(token.tenant.clone())
                .or_default();
            let mut session = Session {
                role: state.roles.get(&token.principal).copied(),
                subscription: directory.tenants[&token.tenant].subscription.clone(),
                tenant: token.tenant.clone(),
                principal: token.principal.clone(),
                headers: Vec::new(),
                azure: self,
                directory,
                request,
            };
            Ok(reply(session.answer(), request, session.headers))
        };
        self.attend(
            &journal_page(&token.tenant),
            Endpoint::Management,
            request,
            service,
        )
        .await
    }
}

fn journal_page(tenant: &str) -> String {
    format!("{tenant}/arm")
}

fn reply(answer: Answer, request: &Request, mut headers: Vec<(&'static str, String)>) -> Response {
    let (status, body) = answer.unwrap_or_else(|(status, code)| {
        let message = format!(
            "The request {} {} was refused.",
            request.method, request.uri
        );
        (status, json!({"error": {"code": code, "message": message}}))
    });
    if status == StatusCode::TOO_MANY_REQUESTS {
        headers.push((
            "retry-after",
            identities::WRITE_INTERVAL.as_secs().to_string(),
        ));
    }
    let response = if body.is_null() {
        status.into_response()
    } else {
        json_reply(status, &body)
    };
    (AppendHeaders(headers), response).into_response()
}

fn require(condition: bool, status: StatusCode, code: &'static str) -> Result<(), Refusal> {
    condition.then_some(()).ok_or((status, code))
}

impl Session<'_> {
    fn second_factor(&mut self) -> Result<(), Refusal> {
        let is_user = self
            .directory
            .principals
            .get(&self.principal)
            .is_some_and(|one| one.kind == PrincipalKind::User);
        if !(is_user && self.state().switches.demands_mfa) {
            return Ok(());
        }
        let claims =
            BASE64.encode(r#"{"access_token":{"acrs":{"essential":true,"values":["p1"]}}}"#);
        self.headers.push((
            "www-authenticate",
            format!(r#"Bearer realm="", error="insufficient_claims", claims="{claims}""#),
        ));
        Err((StatusCode::UNAUTHORIZED, "RequestDisallowedByAzure"))
    }

    fn subscriptions(&mut self) -> Answer {
        self.version(&["2022-12-01"])?;
        let others = self.state().switches.other_subscriptions.clone();
        let mut all: Vec<_> = others
            .iter()
            .map(|other| self.describe_subscription(&other.id, "Another"))
            .collect();
        all.extend(
            self.role
                .map(|_| self.describe_subscription(&self.subscription, Tenant::SUBSCRIPTION_NAME)),
        );
        self.page(&all)
    }

    fn describe_subscription(&self, id: &str, name: &str) -> Value {
        json!({"id": format!("/subscriptions/{id}"), "subscriptionId": id, "tenantId": self.tenant, "displayName": name, "state": "Enabled"})
    }

    fn resources(&mut self) -> Answer {
        self.version(&["2022-09-01", "2024-11-01"])?;
        let kind = self.filter("resourceType")?;
        let registries = self
            .directory
            .registries
            .values()
            .map(|registry| &registry.resource_id);
        let identities = self
            .directory
            .principals
            .values()
            .filter_map(|principal| principal.resource_id.as_ref());
        let mut ids: Vec<_> = registries.chain(identities).collect();
        ids.retain(|id| {
            id.contains(&self.subscription) && id.contains(&format!("/providers/{kind}/"))
        });
        ids.sort();
        let entry = |id: &String| json!({"id": id, "name": id.rsplit('/').next(), "type": kind, "location": REGION});
        self.page(&ids.into_iter().map(entry).collect::<Vec<_>>())
    }

    fn state(&mut self) -> &mut Subscription {
        self.directory
            .subscriptions
            .entry(self.tenant.clone())
            .or_default()
    }

    fn needs(&self, role: ArmRole) -> Result<(), Refusal> {
        require(
            self.role >= Some(role),
            StatusCode::FORBIDDEN,
            "AuthorizationFailed",
        )
    }

    fn version(&self, known: &[&str]) -> Result<&str, Refusal> {
        let version = self.request.query.get("api-version");
        version
            .filter(|version| known.contains(version))
            .ok_or((StatusCode::BAD_REQUEST, "InvalidApiVersionParameter"))
    }

    /// The value in `$filter=FIELD eq 'VALUE'`.
    fn filter(&self, field: &str) -> Result<String, Refusal> {
        let filter = self.request.query.get("$filter").unwrap_or_default();
        let value = filter
            .strip_prefix(&format!("{field} eq '"))
            .and_then(|rest| rest.strip_suffix('\''));
        value
            .map(str::to_owned)
            .ok_or((StatusCode::BAD_REQUEST, "InvalidFilterInQueryString"))
    }

    fn body(&self) -> Result<Value, Refusal> {
        let is_json = self
            .request
            .header("content-type")
            .is_some_and(|kind| kind.starts_with("application/json"));
        require(
            is_json,
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "UnsupportedMediaType",
        )?;
        serde_json::from_slice(&self.request.body)
            .map_err(|_| (StatusCode::BAD_REQUEST, "InvalidRequestContent"))
    }

    fn page(&mut self, items: &[Value]) -> Answer {
        let request = self.request;
        let start: usize = request
            .query
            .get("skiptoken")
            .unwrap_or("0")
            .parse()
            .map_err(|_| (StatusCode::BAD_REQUEST, "InvalidSkipToken"))?;
        let page: Vec<_> = items.iter().skip(start).take(PAGE_SIZE).collect();
        let (mut body, next) = (json!({"value": page}), start + PAGE_SIZE);
        if next < items.len() {
            let host = self
                .state()
                .switches
                .next_link_host
                .as_ref()
                .unwrap_or(&request.host);
            let uri = request.uri.to_string();
            let first = uri.split("&skiptoken=").next().unwrap_or_default();
            body["nextLink"] = format!("https://{host}{first}&skiptoken={next}").into();
        }
        Ok((StatusCode::OK, body))
    }
}
