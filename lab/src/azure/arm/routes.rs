//! Which request is for which resource. ARM ignores the case of a path, and doubled slashes.

use axum::http::StatusCode;
use percent_encoding::percent_decode_str;
use serde_json::json;

use super::{Answer, ArmRole, BAD, GROUPS, Session, require};

const UNKNOWN: Answer = Err((BAD, "InvalidResourceType"));
const PROVIDERS: [&str; 3] = [
    "Microsoft.Authorization",
    "Microsoft.ContainerRegistry",
    "Microsoft.ManagedIdentity",
];

impl Session<'_> {
    pub(super) fn answer(&mut self) -> Answer {
        let (method, path) = (
            self.request.method.as_str(),
            percent_decode_str(self.request.path()).decode_utf8_lossy(),
        );
        let written: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
        let lower = written.join("/").to_lowercase();
        let parts: Vec<_> = lower.split('/').collect();
        let saboteur = self.state().switches.saboteur.clone();
        let is_sabotaged =
            saboteur.is_some_and(|saboteur| saboteur.fails(&format!("ARM {method} {lower}")));
        require(!is_sabotaged, BAD, "Sabotaged")?;
        // These are asked with a POST, which changes nothing.
        let is_question = matches!(parts[..], [.., "listlogsasurl" | "checkpolicyrestrictions"]);
        if method != "GET" && !is_question {
            self.state().writes.push(path.to_string());
        }
        let rest = match parts[..] {
            ["subscriptions"] if method == "GET" => return self.subscriptions(),
            ["subscriptions", id, ref rest @ ..] if id == self.subscription => rest,
            ["subscriptions", id, ref rest @ ..] => return self.in_another_subscription(id, rest),
            _ => return UNKNOWN,
        };
        if method == "GET" {
            self.needs(ArmRole::Reader)?;
        } else {
            self.needs(ArmRole::Contributor)?;
            self.second_factor()?;
        }
        match (method, rest) {
            ("GET", []) => Ok((
                StatusCode::OK,
                self.describe_subscription(&self.subscription, ""),
            )),
            ("GET", ["resources"]) => self.resources(),
            ("GET", ["providers"]) => self.page(
                &PROVIDERS
                    .map(|name| json!({"namespace": name, "registrationState": "Registered"})),
            ),
            ("GET", ["providers", "microsoft.containerservice", "managedclusters"]) => {
                self.version(&["2024-09-01"])?;
                let clusters = self.state().clusters.clone();
                self.page(&clusters)
            }
            ("GET", ["providers", "microsoft.containerregistry", "operations", id]) => {
                self.operation(id)
            }
            (
                "POST",
                [
                    "resourcegroups",
                    _,
                    "providers",
                    "microsoft.policyinsights",
                    "checkpolicyrestrictions",
                ],
            ) => self.policy_restrictions(),
            (_, ["providers", "microsoft.authorization", rest @ ..]) => {
                self.of_authorization(method, None, rest)
            }
            (
                _,
                [
                    "resourcegroups",
                    group,
                    "providers",
                    provider,
                    kind,
                    _,
                    rest @ ..,
                ],
            ) => {
                require(
                    GROUPS.contains(group),
                    StatusCode::NOT_FOUND,
                    "ResourceGroupNotFound",
                )?;
                let (id, last) = (
                    format!("/{}", written[..8].join("/")),
                    written[written.len() - 1],
                );
                match (*provider, *kind) {
                    ("microsoft.containerregistry", "registries") => {
                        self.of_registry(method, &id, rest, last)
                    }
                    ("microsoft.managedidentity", "userassignedidentities") => {
                        self.of_identity(method, &id, rest, last)
                    }
                    _ => UNKNOWN,
                }
            }
            _ => UNKNOWN,
        }
    }

    fn in_another_subscription(&mut self, id: &str, rest: &[&str]) -> Answer {
        let other = self
            .state()
            .switches
            .other_subscriptions
            .iter()
            .find(|other| other.id == id)
            .cloned();
        match other.map(|other| other.clusters) {
            Some(None) => Err((StatusCode::FORBIDDEN, "AuthorizationFailed")),
            Some(Some(clusters)) if rest.last() == Some(&"managedclusters") => self.page(&clusters),
            Some(Some(_)) => self.page(&[]),
            None if self
                .directory
                .tenants
                .values()
                .any(|tenant| tenant.subscription == id) =>
            {
                Err((StatusCode::UNAUTHORIZED, "InvalidAuthenticationTokenTenant"))
            }
            None => Err((StatusCode::NOT_FOUND, "SubscriptionNotFound")),
        }
    }

    /// `name` is the path's last part, as it was written.
    fn of_registry(&mut self, method: &str, id: &str, rest: &[&str], name: &str) -> Answer {
        match (method, rest) {
            ("GET", []) => self.describe_registry(id),
            (_, ["providers", "microsoft.authorization", rest @ ..]) => {
                self.of_authorization(method, Some(id), rest)
            }
            ("GET", [kind @ ("tokens" | "scopemaps")]) => self.tokens_or_scope_maps(id, kind),
            ("PUT", ["scopemaps", _]) => self.put_scope_map(id, name),
            ("PUT", ["tokens", _]) => self.put_token(id, name),
            ("DELETE", [kind @ ("tokens" | "scopemaps"), _]) => {
                self.delete_token_or_scope_map(id, kind, name)
            }
            ("POST", ["generatecredentials"]) => self.generate_credentials(id),
            ("POST", ["listbuildsourceuploadurl"]) => self.upload_url(id),
            ("POST", ["schedulerun"]) => self.schedule_run(id),
            ("POST", ["runs", run, "listlogsasurl"]) => self.log_url(run),
            _ => UNKNOWN,
        }
    }

    fn of_authorization(&mut self, method: &str, registry: Option<&str>, rest: &[&str]) -> Answer {
        match (method, registry, rest) {
            ("GET", _, ["roledefinitions"]) => self.definitions(),
            ("GET", _, ["roledefinitions", id]) => self.one_definition(id),
            ("GET", _, ["roleassignments"]) => self.assignments(registry),
            ("GET", Some(id), ["roleassignments", name]) => self.assignment(id, name),
            ("PUT", Some(id), ["roleassignments", name]) => self.assign(id, name),
            ("DELETE", Some(id), ["roleassignments", name]) => self.unassign(id, name),
            _ => UNKNOWN,
        }
    }

    fn of_identity(&mut self, method: &str, id: &str, rest: &[&str], name: &str) -> Answer {
        match (method, rest) {
            ("GET", []) => self.describe_identity(id),
            ("PUT", []) => self.put_identity(id, name),
            ("DELETE", []) => self.delete_identity(id),
            ("GET", ["federatedidentitycredentials"]) => self.credentials(id),
            ("GET", ["federatedidentitycredentials", _]) => self.credential(id, name),
            ("PUT", ["federatedidentitycredentials", _]) => self.federate(id, name),
            ("DELETE", ["federatedidentitycredentials", _]) => self.delete_credential(id, name),
            _ => UNKNOWN,
        }
    }
}
