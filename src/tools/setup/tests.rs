use std::path::Path;

use serde_json::json;

use super::{
    names::Maker,
    observed::{FoundIdentity, ManagedIdentity},
    resources::Spec,
    service_principal::PrincipalFiles,
    *,
};
use crate::{
    azure::arm::{
        Assignment, Credential, IDENTITIES, Ids, Mode, REGISTRIES, Registry, ResourceId, Role,
    },
    config::cloud,
    rules::problem::Problem,
    tools::{
        install::own_image::OwnImage,
        values_file::{Values, ValuesFile},
    },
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

#[test]
fn the_subject_follows_the_charts_naming_rule() {
    let subject = |values: &str| {
        Case {
            values: Some(values.into()),
            ..Case::default()
        }
        .credential()
        .subject
        .unwrap()
    };
    assert_eq!(subject(""), "system:serviceaccount:system:x-pullkey");
    assert_eq!(
        subject("fullnameOverride: own"),
        "system:serviceaccount:system:own"
    );
    assert_eq!(
        Values::default().installation("my-pullkey-2"),
        "my-pullkey-2"
    );
    let long = Values::parse(&format!("fullnameOverride: {}-b", "a".repeat(62)));
    assert_eq!(long.unwrap().installation("x"), "a".repeat(62));
}

#[test]
fn an_identitys_name_fits_azure_and_is_known_by_its_issuer_and_team() {
    let name = names::identity(Some("arn:aws:eks:eu-west-1:1/Prod é"), ISSUER, None);
    assert!(
        name.starts_with("pullkey-arn-aws-eks-eu-west-1-1-prod-"),
        "{name}"
    );
    for name in [name, names::identity(None, ISSUER, None)] {
        assert!(names::is_identity(&name, ISSUER, None));
        assert!(!names::is_identity(&name, "https://b.example/", None));
        assert!(!names::is_identity(&name, ISSUER, Some("shop")));
    }
    let of_team = names::identity(None, ISSUER, Some("my-shop"));
    assert!(
        !names::is_identity(&of_team, ISSUER, None)
            && !names::is_identity(&of_team, ISSUER, Some("shop"))
    );
    assert!(names::identity(Some(&"a".repeat(300)), ISSUER, Some(&"t".repeat(63))).len() <= 128);
}

#[test]
fn a_credential_is_setups_only_if_its_name_or_setups_other_work_says_so() {
    let named = |maker| {
        let credential = Case::default().credential();
        let name = names::credential(
            "system",
            ISSUER,
            credential.subject.as_ref().unwrap(),
            maker,
        );
        Credential { name, ..credential }
    };
    let emitted = Case {
        emits: true,
        ..Case::default()
    };
    assert_eq!(emitted.credential(), named(Maker::AnotherTool));
    let mut setups_role = reader(&registry_id().to_string(), None);
    setups_role[0].name = names::assignment(&registry_id(), Role::puller(Mode::Abac), GUID);
    for (maker, is_untagged, assignments, is_ours) in [
        (Maker::Setup, true, vec![], true),
        (Maker::AnotherTool, false, setups_role.clone(), false),
        (Maker::Either, false, vec![], true),
        (Maker::Either, true, setups_role, true),
        (
            Maker::Either,
            true,
            reader(&registry_id().to_string(), None),
            false,
        ),
    ] {
        let case = Case {
            credentials: vec![named(maker)],
            is_untagged,
            assignments,
            ..Case::default()
        };
        let (request, observed, file) = case.inputs();
        let all = resources::list(&request, &observed, &file.values).unwrap();
        assert!(matches!(all[1].spec, Spec::Credential { .. }));
        assert_eq!((all[0].is_ours, all[1].is_ours), (!is_untagged, is_ours));
    }
}

#[test]
fn the_credential_has_the_audience_that_the_values_give_the_identity() {
    let values = format!(
        "identities: {{a: {{type: workloadIdentity, tenantId: {GUID}, clientId: {GUID}, audience: own}}}}"
    );
    let own = Case {
        values: Some(values),
        ..Case::default()
    }
    .credential();
    assert_eq!(own.audiences, ["own"]);
    let clash = Case {
        credentials: vec![own],
        ..Case::default()
    }
    .plan();
    assert!(clash.unwrap_err().message.contains("audience \"own\""));
}

#[test]
fn a_limited_role_is_never_widened_by_leaving_the_limit_out() {
    let assignments = reader(&registry_id().to_string(), Some("limit"));
    let grant = Case {
        team: Some("shop"),
        assignments,
        ..Case::default()
    }
    .json()["role"]
        .take();
    assert_eq!([&grant["action"], &grant["condition"]], ["keep", "limit"]);
}

#[test]
fn a_limit_that_would_not_hold_is_refused_or_pointed_out() {
    let limited = || Case {
        team: Some("shop"),
        repositories: &["shop/api"],
        ..Case::default()
    };
    assert!(
        Case {
            legacy: true,
            ..limited()
        }
        .plan()
        .unwrap_err()
        .message
        .contains("ABAC")
    );
    let plan = Case {
        assignments: reader("/subscriptions/s", None),
        ..limited()
    }
    .plan()
    .unwrap();
    assert_eq!(json!(plan)["role"]["action"], "create");
    assert!(
        plan.warnings
            .concat()
            .contains("still pull every repository")
    );
}

#[test]
fn the_shared_identitys_role_is_not_limited_by_one_entrys_repositories() {
    let plan = Case {
        repositories: &["shop/api"],
        ..Case::default()
    }
    .plan()
    .unwrap();
    assert_eq!(json!(plan)["role"]["condition"], json!(null));
    assert_eq!(plan.edit.repositories, ["shop/api"]);
}

#[test]
fn an_inherited_role_is_enough() {
    let plan = Case {
        assignments: reader("/subscriptions/s", None),
        ..Case::default()
    }
    .plan();
    assert_eq!(json!(plan.unwrap())["role"]["action"], "keep");
}

#[test]
fn moving_an_entry_to_another_identity_is_pointed_out() {
    let values = "{registries: [{server: contoso.azurecr.io}], identities: {default: {type: managedIdentity}}}".into();
    let warnings = Case {
        values: Some(values),
        ..Case::default()
    }
    .plan()
    .unwrap()
    .warnings;
    assert!(
        warnings
            .concat()
            .contains("no longer use the identity \"default\"")
    );
}

#[test]
fn changing_the_limit_of_a_shared_identity_names_who_else_it_affects() {
    let of = |team| {
        Case {
            team: Some(team),
            ..Case::default()
        }
        .credential()
    };
    for (identity_name, credentials, others) in [
        (None, vec![of("shop")], None),
        (
            Some("shared"),
            vec![of("shop")],
            Some("anything else that uses it"),
        ),
        (
            Some("shared"),
            vec![of("shop"), of("bank")],
            Some(r#"users ("system:serviceaccount:bank:acr-pull")"#),
        ),
    ] {
        let case = Case {
            team: Some("shop"),
            repositories: &["shop/api"],
            identity_name,
            credentials,
            assignments: reader(&registry_id().to_string(), None),
            ..Case::default()
        };
        let plan = case.plan().unwrap();
        let warnings = plan.warnings.concat();
        assert_eq!(json!(plan)["role"]["action"], "change");
        assert_eq!(warnings.contains("pull only shop/api"), others.is_some());
        assert!(
            others.is_none_or(|others| warnings.contains(others)),
            "{warnings}"
        );
    }
}

#[test]
fn terraform_only_reads_an_identity_that_exists() {
    let module = emit::terraform(&Case::default().plan().unwrap());
    assert!(!module.contains(r#"resource "azurerm_user_assigned_identity""#));
    assert!(module.contains("= data.azurerm_user_assigned_identity.pullkey.principal_id"));
    assert!(module.contains("destroy = false"));
}

#[test]
fn a_prefix_brings_the_catalog_role_only_to_a_shared_identity_on_an_abac_registry() {
    for (repositories, team, legacy, expected) in [
        (&["{labels.team}/*"], None, false, Some("create")),
        (&["shop/api"], None, false, None),
        (&["shop/*"], None, true, None),
        (&["shop/*"], Some("shop"), false, None),
    ] {
        let plan = Case {
            team,
            repositories,
            legacy,
            ..Case::default()
        }
        .plan()
        .unwrap();
        assert_eq!(json!(plan)["catalogRole"]["action"].as_str(), expected);
        let lister = Role::CATALOG_LISTER;
        assert_eq!(emit::script(&plan).contains(lister.id), expected.is_some());
        assert_eq!(
            emit::terraform(&plan).contains(lister.name),
            expected.is_some()
        );
    }
}

#[test]
fn a_teams_role_is_limited_to_its_prefix_and_cannot_follow_a_label() {
    let plan = |repositories| {
        Case {
            team: Some("shop"),
            repositories,
            ..Case::default()
        }
        .plan()
    };
    let condition = json!(plan(&["{namespace}/*"]).unwrap())["role"]["condition"].take();
    let condition = condition.as_str().unwrap();
    assert!(
        condition.ends_with("StringStartsWithIgnoreCase 'shop/'))"),
        "{condition}"
    );
    assert!(
        plan(&["{labels.team}/*"])
            .unwrap_err()
            .message
            .contains("cannot follow")
    );
}

#[test]
fn a_deny_is_never_overruled_in_silence() {
    let plan = |team, keys: &str| {
        let values = Some(format!(
            "registries: [{{server: contoso.azurecr.io, deny: true, {keys}}}]"
        ));
        Case {
            team,
            values,
            ..Case::default()
        }
        .plan()
    };
    assert!(plan(None, "").unwrap_err().message.contains("denies"));
    for (team, keys, warns) in [
        (Some("shop"), "namespaces: [shop]", true),
        (Some("shop"), "namespaces: [bank]", false),
        (Some("shop"), "", false),
        (None, "namespaces: [shop]", false),
    ] {
        assert_eq!(
            plan(team, keys)
                .unwrap()
                .warnings
                .concat()
                .contains("`deny`"),
            warns,
            "{keys}"
        );
    }
}

#[test]
fn a_plan_says_who_gets_what_and_widens_no_entry_that_was_narrowed() {
    let plan = |team, repositories, entries: &str| {
        let identity = Case::default().plan().unwrap().edit.identity;
        let values = format!("{{registries: [{entries}], identities: {{default: {identity}}}}}");
        let case = Case {
            team,
            repositories,
            values: Some(values),
            ..Case::default()
        };
        case.plan()
            .map(|plan| format!("{:?} {:?}", plan.steps().last(), plan.warnings))
    };
    let prefix = "{server: contoso.azurecr.io, repositories: ['{namespace}/*']}";
    let narrowed = "{server: contoso.azurecr.io, namespaces: ['shop-*']}";
    let anothers = "{server: contoso.azurecr.io, namespaces: [bank], identity: other}";
    for (team, entries, words) in [
        (
            None,
            "",
            ["for every opted-in namespace", "the whole registry"],
        ),
        (
            None,
            prefix,
            ["for every opted-in namespace", "only {namespace}/*"],
        ),
        (
            Some("shop"),
            prefix,
            [
                "for namespace shop, in place of any other entry",
                "the whole registry",
            ],
        ),
        (
            None,
            narrowed,
            ["Keep", "the namespaces that its entry names"],
        ),
        (None, anothers, ["stay as they are", "Nobody gains access"]),
    ] {
        let said = plan(team, &[], entries).unwrap();
        assert!(words.iter().all(|words| said.contains(words)), "{said}");
    }
    let refusal = plan(None, &["shop/*"], anothers).unwrap_err();
    assert!(refusal.message.contains("no entry to change"), "{refusal}");
}
