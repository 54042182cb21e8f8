use serde_json::json;

use super::*;
use crate::rules::{
    admission::account::Exclusion,
    secret::{
        Layout, Template,
        entitlement::{Entitlement, Signer},
    },
    stuck::pod::tests::stuck,
    time::minute,
};

/// Grants all of `a.azurecr.io`, and one repository and one prefix of `b.azurecr.io`.
pub const CONFIGURATION: &str =
    "registries: [{server: a.azurecr.io}, {server: b.azurecr.io, repositories: [api, shop/*]}]";

pub fn fresh_secret(settings: &Settings) -> k8s_openapi::api::core::v1::Secret {
    let entry = |grant: &Arc<Grant>| {
        let (grant, signer) = (grant.clone(), Signer::Azure(None));
        Entitlement { grant, signer }.credential(0, &["shop/web"])
    };
    let template = Template::plain("acr-pull", Layout::DockerConfig);
    template.render(settings.grants.iter().map(entry).collect())
}

/// As an administrator sees a namespace that has a [`fresh_secret`] under [`CONFIGURATION`].
fn with_facts<T>(judge: impl FnOnce(Facts) -> T) -> T {
    let settings = Settings::example(CONFIGURATION);
    let template = Template::plain("acr-pull", Layout::DockerConfig);
    let secret = fresh_secret(&settings);
    let observed = template.inspect(&secret);
    judge(Facts {
        settings: Some(&settings),
        is_out: false,
        grants: Some(&settings.grants),
        exemption: None,
        bound: false,
        secret: "acr-pull",
        sees_secret: true,
        observed: Some(&observed),
        recorded: &template.read(&secret, &[]).terms(),
        now: minute(1),
    })
}

fn pod(image: &str, secret: &str, symptom: Option<Symptom>) -> Workload {
    let mut pod = stuck(
        image,
        &json!({"spec": {"imagePullSecrets": [{"name": secret}]}}),
    );
    pod.failures[0].symptom = symptom;
    pod
}

/// The administrator's answer, once it is clear that a tenant gets no other.
fn cause(facts: Facts, pod: &Workload, account: Option<&Account>) -> Cause {
    let editor = Facts {
        settings: None,
        grants: None,
        is_out: false,
        bound: true,
        ..facts
    };
    let viewer = Facts {
        sees_secret: false,
        observed: None,
        recorded: &BTreeMap::new(),
        ..editor
    };
    let [known, rest @ ..] =
        [facts, editor, viewer].map(|facts| facts.diagnose(pod, account).unwrap().0);
    assert!(
        rest.iter()
            .all(|seen| [known, Cause::CannotTell].contains(seen)),
        "{known:?} {rest:?}"
    );
    known
}

#[test]
fn the_image_and_the_kubelets_words_give_the_cause() {
    let (anonymous, denied) = (Some(Symptom::Anonymous), Some(Symptom::Denied));
    for (image, secret, symptom, expected) in [
        ("a.azurecr.io/api", "other", anonymous, Cause::NoReference),
        ("a.azurecr.io/api", "other", None, Cause::NoReference),
        (
            "b.azurecr.io/shop/new",
            "other",
            anonymous,
            Cause::NoReference,
        ),
        (
            "a.azurecr.io/api",
            "other",
            Some(Symptom::Firewall),
            Cause::Firewall,
        ),
        (
            "a.azurecr.io/api",
            "other",
            Some(Symptom::NotFound),
            Cause::NotFound,
        ),
        (
            "b.azurecr.io/bank",
            "other",
            anonymous,
            Cause::RepositoryNotGranted,
        ),
        (
            "c.azurecr.io/api",
            "other",
            anonymous,
            Cause::HostNotGranted,
        ),
        ("A.azurecr.io/api", "other", anonymous, Cause::HostSpelling),
        (
            "a.azurecr.io:443/api",
            "acr-pull",
            anonymous,
            Cause::HostSpelling,
        ),
        ("quay.io/api", "other", anonymous, Cause::OtherRegistry),
        ("nginx", "acr-pull", denied, Cause::OtherRegistry),
        (
            "b.azurecr.io/shop/new",
            "acr-pull",
            denied,
            Cause::NotCovered,
        ),
        ("b.azurecr.io/shop/web", "acr-pull", denied, Cause::NoRole),
        (
            "a.azurecr.io/api",
            "acr-pull",
            Some(Symptom::TokenRefused),
            Cause::TokenRefused,
        ),
        ("a.azurecr.io/api", "acr-pull", anonymous, Cause::BackOff),
        ("a.azurecr.io/api", "acr-pull", None, Cause::Unknown),
    ] {
        assert_eq!(
            with_facts(|facts| cause(facts, &pod(image, secret, symptom), None)),
            expected,
            "{image}"
        );
    }
}

#[test]
fn a_missing_reference_is_the_cause_only_when_a_new_pod_would_pull() {
    let pod = pod("a.azurecr.io/api", "other", Some(Symptom::Anonymous));
    let opted_out = Account {
        exclusion: Some(Exclusion::OptedOut),
        ..Account::default()
    };
    let system = Exemption::SystemNamespace;
    with_facts(|facts| {
        let bare = Facts {
            observed: None,
            recorded: &BTreeMap::new(),
            ..facts
        };
        for (facts, account, expected) in [
            (
                Facts {
                    is_out: true,
                    ..bare
                },
                None,
                Cause::NotOptedIn,
            ),
            (bare, None, Cause::NoToken),
            (
                Facts {
                    observed: Some(&Observed::Foreign(None)),
                    ..bare
                },
                None,
                Cause::ForeignSecret,
            ),
            (
                Facts {
                    now: minute(180),
                    ..facts
                },
                None,
                Cause::Expired,
            ),
            (
                Facts {
                    exemption: Some(system),
                    ..facts
                },
                None,
                Cause::Exempt(system),
            ),
            (
                facts,
                Some(&opted_out),
                Cause::Exempt(Exemption::AccountOptedOut),
            ),
        ] {
            assert_eq!(cause(facts, &pod, account), expected);
        }
    });
}

#[test]
fn a_registry_that_throttles_an_anonymous_pod_is_not_to_blame() {
    for (secret, symptom, expected) in [
        ("other", Symptom::Throttled, Cause::NoReference),
        ("acr-pull", Symptom::Throttled, Cause::RegistryFailing),
        ("other", Symptom::RegistryFailing, Cause::RegistryFailing),
        ("other", Symptom::Unrelated, Cause::Unknown),
    ] {
        let pod = pod("a.azurecr.io/api", secret, Some(symptom));
        assert_eq!(with_facts(|facts| cause(facts, &pod, None)), expected);
    }
}
