//! The identity and its federated credential: their names, and whose they are.

use super::{Case, GUID, ISSUER, reader, registry_id};
use crate::{
    azure::arm::{Credential, Mode, Role},
    tools::{
        setup::{
            emit,
            names::{self, Maker},
            resources::{self, Spec},
        },
        values_file::Values,
    },
};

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
fn terraform_only_reads_an_identity_that_exists() {
    let module = emit::terraform(&Case::default().plan().unwrap());
    assert!(!module.contains(r#"resource "azurerm_user_assigned_identity""#));
    assert!(module.contains("= data.azurerm_user_assigned_identity.pullkey.principal_id"));
    assert!(module.contains("destroy = false"));
}
