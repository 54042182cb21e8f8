//! Plans that are made from an imagined Azure, one module a topic.

mod entries;
mod identity;
mod roles;

use std::path::Path;

use serde_json::json;

use super::{
    observed::{FoundIdentity, ManagedIdentity},
    service_principal::PrincipalFiles,
    *,
};
use crate::{
    azure::arm::{
        Assignment, Credential, IDENTITIES, Ids, Mode, REGISTRIES, Registry, ResourceId, Role,
    },
    config::cloud,
    rules::problem::Problem,
    tools::{install::own_image::OwnImage, values_file::ValuesFile},
};

const GUID: &str = "11111111-2222-3333-4444-555555555555";
const ISSUER: &str = "https://oidc.example/";

fn registry_id() -> ResourceId {
    ResourceId {
        subscription: GUID.into(),
        group: "g".into(),
        kind: REGISTRIES,
        name: "contoso".into(),
    }
}

/// An identity that exists, and whatever else a test adds.
#[derive(Default)]
struct Case {
    team: Option<&'static str>,
    repositories: &'static [&'static str],
    legacy: bool,
    is_untagged: bool,
    emits: bool,
    identity_name: Option<&'static str>,
    values: Option<String>,
    credentials: Vec<Credential>,
    assignments: Vec<Assignment>,
}

impl Case {
    fn inputs(self) -> (SetupRequest, Observed, ValuesFile) {
        let request = SetupRequest {
            registry: RegistryName::Id(registry_id()),
            subscription: None,
            identity: IdentityChoice::Federated(Federation {
                team: self.team.map(Into::into),
                identity_name: self.identity_name.map(Into::into),
                ..Federation::default()
            }),
            repositories: self.repositories.iter().map(ToString::to_string).collect(),
            release: Release {
                name: "x".into(),
                namespace: "system".into(),
                ..Release::default()
            },
            image: None,
            location: None,
            mode: if self.emits {
                SetupMode::Emit
            } else {
                SetupMode::Grant
            },
        };
        let observed = Observed {
            cloud: cloud::KNOWN[0].clone(),
            tenant: GUID.into(),
            registry: Registry {
                id: registry_id(),
                location: "westeurope".into(),
                login_server: "contoso.azurecr.io".parse().unwrap(),
                is_private: false,
                permission_mode: if self.legacy {
                    Mode::Legacy
                } else {
                    Mode::Abac
                },
            },
            identity: FoundIdentity::Managed(ManagedIdentity {
                id: ResourceId {
                    kind: IDENTITIES,
                    ..registry_id()
                },
                ids: Some(Ids {
                    client_id: GUID.into(),
                    object_id: GUID.into(),
                }),
                is_tagged: !self.is_untagged,
                issuer: ISSUER.into(),
                credentials: self.credentials,
            }),
            assignments: self.assignments,
        };
        (
            request,
            observed,
            ValuesFile::parse(Path::new("v"), self.values).unwrap(),
        )
    }

    fn plan(self) -> Result<SetupPlan, Problem> {
        let (request, observed, file) = self.inputs();
        SetupPlan::new(&request, observed, &file)
    }

    /// The plan as `-o json` has it.
    fn json(self) -> serde_json::Value {
        json!(self.plan().unwrap())
    }

    fn credential(self) -> Credential {
        serde_json::from_value(self.json()["identity"]["credential"].take()).unwrap()
    }
}

impl SetupPlan {
    /// Between them, these have every field.
    pub fn examples() -> [Self; 2] {
        let prefixed = Case {
            repositories: &["shop/*"],
            ..Case::default()
        };
        let [mut federated, mut other] =
            [prefixed, Case::default()].map(|case| case.plan().unwrap());
        federated.use_own_image(&OwnImage::example());
        other.observed.identity = FoundIdentity::ServicePrincipal {
            ids: other.observed.ids().unwrap().clone(),
            files: PrincipalFiles {
                credentials: "sp.json".into(),
                certificate: None,
            },
            can_write: false,
        };
        [federated, other]
    }
}

fn reader(scope: &str, condition: Option<&str>) -> Vec<Assignment> {
    vec![Assignment {
        name: GUID.into(),
        scope: scope.to_uppercase(),
        role_definition_id: Role::puller(Mode::Abac).definition(GUID),
        condition: condition.map(Into::into),
    }]
}
