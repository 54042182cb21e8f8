//! Azure Resource Manager, for one subscription in each tenant.

mod assignments;
mod identities;

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use axum::{
    http::{Method, StatusCode},
    response::Response,
};
use serde_json::{Value, json};

use super::{
    Azure, Call, Cloud, Directory, Endpoint, Fault, Mode, Principal, REGION, RegistryRecord,
    Tenant,
    http::{Request, json_reply},
};

const REGISTRIES: &str = "Microsoft.ContainerRegistry/registries";
const IDENTITIES: &str = "Microsoft.ManagedIdentity/userAssignedIdentities";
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
pub struct ArmSwitches {
    /// How long a new identity is unknown to role assignments.
    pub replication_delay: Duration,
    /// This many writes of a federated credential meet a concurrent one.
    pub conflicts: u32,
    /// Puts every next page on this host.
    pub next_link_host: Option<String>,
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
    /// The path of every PUT, refused or not.
    puts: Vec<String>,
}

/// The status and `error.code` of a refusal.
type Refusal = (StatusCode, &'static str);
type Answer = Result<(StatusCode, Value), Refusal>;

/// A request whose caller is known.
struct Session<'a> {
    directory: &'a mut Directory,
    request: &'a Request,
    tenant: String,
    subscription: String,
    role: Option<ArmRole>,
}

impl Azure {
    pub(super) async fn manage(&self, cloud: Cloud, request: &Request) -> Response {
        let token = request
            .bearer()
            .and_then(|token| self.directory().entra_token(token).cloned());
        let Some(token) = token.filter(|token| cloud.is_management_audience(&token.audience))
        else {
            return reply(Err((
                StatusCode::UNAUTHORIZED,
                "InvalidAuthenticationToken",
            )));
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
                directory,
                request,
            };
            Ok(reply(session.answer()))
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

fn reply(answer: Answer) -> Response {
    let (status, body) = answer.unwrap_or_else(|(status, code)| {
        (
            status,
            json!({"error": {"code": code, "message": "The request was refused."}}),
        )
    });
    let mut response = json_reply(status, &body);
    if status == StatusCode::TOO_MANY_REQUESTS {
        response
            .headers_mut()
            .insert("retry-after", identities::WRITE_INTERVAL.as_secs().into());
    }
    response
}

fn require(condition: bool, status: StatusCode, code: &'static str) -> Result<(), Refusal> {
    condition.then_some(()).ok_or((status, code))
}

impl Session<'_> {
    fn answer(&mut self) -> Answer {
        let request = self.request;
        let put = request.method == Method::PUT;
        require(
            put || request.method == Method::GET,
            StatusCode::METHOD_NOT_ALLOWED,
            "MethodNotAllowed",
        )?;
        if put {
            self.state().puts.push(request.path().to_owned());
        }
        let segments: Vec<_> = request.path().split('/').skip(1).collect();
        let rest = match segments[..] {
            ["subscriptions"] if !put => return self.subscriptions(),
            ["subscriptions", id, ref rest @ ..] if id == self.subscription => rest,
            ["subscriptions", id, ..]
                if self
                    .directory
                    .tenants
                    .values()
                    .any(|tenant| tenant.subscription == id) =>
            {
                return Err((StatusCode::UNAUTHORIZED, "InvalidAuthenticationTokenTenant"));
            }
            _ => return Err((StatusCode::NOT_FOUND, "SubscriptionNotFound")),
        };
        self.needs(if put {
            ArmRole::Contributor
        } else {
            ArmRole::Reader
        })?;
        match *rest {
            ["resources"] if !put => self.resources(),
            ["providers", "Microsoft.ContainerService", "managedClusters"] if !put => {
                self.version(&["2024-09-01"])?;
                let clusters = self.state().clusters.clone();
                self.page(&clusters)
            }
            [
                "resourceGroups",
                group,
                "providers",
                provider,
                kind,
                name,
                ref rest @ ..,
            ] => {
                require(
                    GROUPS.contains(&group),
                    StatusCode::NOT_FOUND,
                    "ResourceGroupNotFound",
                )?;
                let id = format!("/{}", segments[..8].join("/"));
                match (&*format!("{provider}/{kind}"), rest, put) {
                    (REGISTRIES, [], false) => self.describe_registry(&id),
                    (
                        REGISTRIES,
                        ["providers", "Microsoft.Authorization", "roleAssignments"],
                        false,
                    ) => self.assignments(&id),
                    (
                        REGISTRIES,
                        [
                            "providers",
                            "Microsoft.Authorization",
                            "roleAssignments",
                            name,
                        ],
                        true,
                    ) => self.assign(&id, name),
                    (IDENTITIES, [], false) => self.describe_identity(&id),
                    (IDENTITIES, [], true) => self.put_identity(&id, name),
                    (IDENTITIES, ["federatedIdentityCredentials"], false) => self.credentials(&id),
                    (IDENTITIES, ["federatedIdentityCredentials", name], true) => {
                        self.federate(&id, name)
                    }
                    _ => Err((StatusCode::BAD_REQUEST, "InvalidResourceType")),
                }
            }
            _ => Err((StatusCode::BAD_REQUEST, "InvalidResourceType")),
        }
    }

    fn subscriptions(&mut self) -> Answer {
        self.version(&["2022-12-01"])?;
        let own = json!({"subscriptionId": self.subscription, "tenantId": self.tenant, "displayName": Tenant::SUBSCRIPTION_NAME, "state": "Enabled"});
        self.page(self.role.map(|_| own).as_slice())
    }

    fn resources(&mut self) -> Answer {
        self.version(&["2022-09-01"])?;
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

    fn describe_registry(&mut self, id: &str) -> Answer {
        let version = self
            .version(&["2023-07-01", "2025-03-01-preview"])?
            .to_owned();
        let registry = self.registry(id)?;
        let mut properties =
            json!({"loginServer": registry.host, "provisioningState": "Succeeded"});
        if version.starts_with("2025") {
            properties["roleAssignmentMode"] = json!(match registry.mode {
                Mode::Legacy => "LegacyRegistryPermissions",
                Mode::Abac => "AbacRepositoryPermissions",
            });
        }
        let body = json!({"id": registry.resource_id, "name": registry.name, "location": REGION, "properties": properties});
        Ok((StatusCode::OK, body))
    }

    fn registry(&mut self, id: &str) -> Result<&mut RegistryRecord, Refusal> {
        let mut registries = self.directory.registries.values_mut();
        registries
            .find(|registry| registry.resource_id.eq_ignore_ascii_case(id))
            .ok_or((StatusCode::NOT_FOUND, "ResourceNotFound"))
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

impl Tenant {
    pub const SUBSCRIPTION_NAME: &str = "Lab subscription";
    /// A second, empty resource group.
    pub const OTHER_RESOURCE_GROUP: &str = "identities(lab)";

    pub fn authorise(&self, principal: &Principal, role: ArmRole) {
        self.arm(|arm| arm.roles.insert(principal.object_id.clone(), role));
    }

    /// Adds an AKS cluster whose API server is `host`, and returns its kubelet identity.
    pub fn aks_cluster(&self, name: &str, host: &str) -> Principal {
        let kubelet = self.managed_identity();
        let cluster = json!({
            // AKS writes this segment in lower case.
            "id": format!("/subscriptions/{}/resourcegroups/{}/providers/Microsoft.ContainerService/managedClusters/{name}", self.subscription, Self::RESOURCE_GROUP),
            "name": name,
            "properties": {
                "fqdn": host,
                "identityProfile": {"kubeletidentity": {"clientId": kubelet.client_id, "objectId": kubelet.object_id, "resourceId": kubelet.resource_id}},
            },
        });
        self.arm(|arm| arm.clusters.push(cluster));
        kubelet
    }

    pub fn set_arm(&self, change: impl FnOnce(&mut ArmSwitches)) {
        self.arm(|arm| change(&mut arm.switches));
    }

    /// Makes ARM fail for this tenant, until [`Self::recover_arm`].
    pub fn fail_arm(&self, fault: &Fault) {
        self.azure
            .0
            .faults
            .set(&journal_page(&self.id), &[Endpoint::Management], fault);
    }

    pub fn recover_arm(&self) {
        self.azure.0.faults.clear(&journal_page(&self.id));
    }

    pub fn arm_calls(&self) -> Vec<Call> {
        self.azure.0.journal.calls(&journal_page(&self.id))
    }

    /// The path of every attempt to change something.
    pub fn arm_writes(&self) -> Vec<String> {
        self.arm(|arm| arm.puts.clone())
    }

    fn arm<T>(&self, with: impl FnOnce(&mut Subscription) -> T) -> T {
        with(
            self.azure
                .directory()
                .subscriptions
                .entry(self.id.clone())
                .or_default(),
        )
    }
}
