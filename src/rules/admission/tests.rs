use serde_json::json;

use super::{
    account::{ARGOCD_TRACKING, Account},
    guard::ImageChange,
    images::{ImageList, PodImage},
    patch::{IN_ACCOUNT, IN_POD},
    pod::{NamespaceGrants, Pod},
    *,
};
use crate::rules::secret::Contents;

fn settings() -> Settings {
    Settings::example("registries: [{server: a.azurecr.io}]")
}

fn all_of(settings: &Settings) -> NamespaceGrants<'_> {
    NamespaceGrants {
        grants: &settings.grants,
        unbound: &[],
    }
}

fn pod(images: &[&str]) -> Pod {
    let image = |text: &&str| PodImage::new(ImageList::Containers, 0, text, None);
    Pod {
        pull_secrets: PullSecrets::new(IN_POD, &[], "acr-pull"),
        account: "default".into(),
        exemption: None,
        backstop: None,
        images: ImageChange {
            added: images.iter().map(image).collect(),
            ..ImageChange::default()
        },
    }
}

fn account(names: &[&str], exclusion: Option<Exclusion>, newly_excluded: bool) -> AccountChange {
    let names: Vec<_> = names.iter().copied().map(Some).collect();
    AccountChange {
        created_as: None,
        name: "web".into(),
        pull_secrets: PullSecrets::new(IN_ACCOUNT, &names, "acr-pull"),
        exclusion,
        newly_excluded,
        intent: Intent::Reference,
    }
}

#[test]
fn a_late_secret_is_referenced_by_a_pod_but_not_by_an_account() {
    let settings = settings();
    for (state, pod_outcome, account_outcome) in [
        (Readiness::Usable, "patched", "patched"),
        (Readiness::Incomplete("why".into()), "patched", "patched"),
        (Readiness::Absent("why".into()), "patched", "skipped"),
        (Readiness::Adoptable, "patched", "skipped"),
        (Readiness::Foreign, "skipped", "skipped"),
    ] {
        let verdict = pod(&[]).verdict(&state, all_of(&settings), &settings);
        assert_eq!(verdict.outcome(), pod_outcome, "{state:?}");
        assert_eq!(
            verdict.warnings.is_empty(),
            verdict.reason == VerdictReason::Ok
        );
        let verdict = account(&[], None, false).verdict(&state, "acr-pull");
        assert_eq!(verdict.outcome(), account_outcome, "{state:?}");
    }
}

#[test]
fn hosts_that_the_secret_will_not_serve_are_named() {
    let settings = settings();
    for (host, warning) in [
        ("a.azurecr.io", None),
        ("ghcr.io", None),
        ("a.azurecr.io.example.test", None),
        ("A.azurecr.io", Some("write the host as a.azurecr.io")),
        ("a.azurecr.io:443", Some("write the host as a.azurecr.io")),
        ("b.AzureCR.us", Some("b.AzureCR.us is not granted")),
    ] {
        let verdict = pod(&[&format!("{host}/api")]).verdict(
            &Readiness::Usable,
            all_of(&settings),
            &settings,
        );
        assert_eq!(verdict.outcome(), "patched");
        match warning {
            Some(text) => assert!(verdict.warnings[0].contains(text), "{verdict:?}"),
            None => assert!(verdict.warnings.is_empty(), "{verdict:?}"),
        }
    }
}

#[test]
fn a_pod_is_not_given_a_reference_that_its_account_would_refuse() {
    let screen = |lists_secret| {
        let account = Account {
            limits_secrets: true,
            lists_secret,
            ..Account::default()
        };
        pod(&[])
            .screen(Exemption::of_account(&account), "acr-pull")
            .map_err(|verdict| verdict.reason)
    };
    assert_eq!(screen(false), Err(VerdictReason::MountableSecrets));
    assert_eq!(screen(true), Ok(()));
}

#[test]
fn an_account_loses_the_reference_only_on_the_request_that_excludes_it() {
    let outcome = |newly_excluded, secret: Observed| {
        let change = account(
            &["mine", "acr-pull"],
            Some(Exclusion::Federated),
            newly_excluded,
        );
        change
            .screen(&settings(), Some(&secret))
            .unwrap_err()
            .outcome()
    };
    let listed_by = |account: &str| {
        Observed::Ours(Contents {
            listed_by: [account].into_iter().collect(),
            ..Contents::default()
        })
    };
    assert_eq!(outcome(true, listed_by("other")), "patched");
    assert_eq!(outcome(false, listed_by("other")), "skipped");
    assert_eq!(outcome(true, listed_by("web")), "skipped");
    assert_eq!(outcome(true, Observed::Foreign(None)), "skipped");
}

#[test]
fn a_withdrawal_is_honoured_only_for_our_secret_and_outside_system_namespaces() {
    let screen = |secret, is_system: bool| {
        let change = AccountChange {
            intent: Intent::of(Some(&Intent::Withdraw.field_manager(secret)), "acr-pull"),
            ..account(&["acr-pull"], None, false)
        };
        change
            .screen_intent(is_system.then_some(Exemption::SystemNamespace))
            .map_err(|verdict| verdict.outcome())
    };
    assert_eq!(screen("acr-pull", false), Err("patched"));
    assert_eq!(screen("acr-pull", true), Err("skipped"));
    assert_eq!(screen("regcred", false), Ok(()));
}

#[test]
fn where_nothing_is_granted_only_a_pod_that_a_grant_could_help_gets_the_reference() {
    let settings = Settings::example(
        "{registries: [{server: docker.io, identity: hub, namespaces: [other]}], \
        identities: {hub: {type: static, username: a, passwordFile: b}}}",
    );
    let granted = NamespaceGrants {
        grants: &[],
        unbound: &["own.azurecr.io".parse().unwrap()],
    };
    for (host, warning) in [
        ("ghcr.io", None),
        ("new.azurecr.io", Some("new.azurecr.io is not granted")),
        ("docker.io", Some("docker.io is not granted")),
        ("own.azurecr.io", Some("must bring its own identity")),
    ] {
        let pod = pod(&[&format!("{host}/api")]);
        let verdict = pod
            .screen_grants(granted, &settings)
            .err()
            .unwrap_or_else(|| pod.verdict(&Readiness::Usable, granted, &settings));
        assert_eq!(verdict.reason, VerdictReason::NoGrant);
        assert_eq!(verdict.outcome() == "patched", warning.is_some(), "{host}");
        assert_eq!(verdict.warnings.len(), usize::from(warning.is_some()));
        assert!(
            verdict
                .warnings
                .concat()
                .contains(warning.unwrap_or_default())
        );
    }
}

#[test]
fn a_repository_that_is_not_granted_is_named() {
    let settings =
        Settings::example("registries: [{server: a.azurecr.io, repositories: [api, shop/*]}]");
    for (name, is_granted) in [("api", true), ("shop/web", true), ("pay/api", false)] {
        let pod = pod(&[&format!("a.azurecr.io/{name}")]);
        let ungranted = pod.ungranted(all_of(&settings), &settings);
        assert_eq!(ungranted.is_empty(), is_granted);
        let warnings = pod
            .verdict(&Readiness::Usable, all_of(&settings), &settings)
            .warnings;
        assert_eq!(
            warnings.concat().contains("`addRepositories`"),
            !is_granted,
            "{warnings:?}"
        );
    }
}

#[test]
fn an_account_that_argo_cd_syncs_with_a_list_of_its_own_is_left_alone() {
    let (tracked, enabled) = (
        json!({ARGOCD_TRACKING: "shop:/ServiceAccount:shop/web"}),
        json!({"pullkey/inject": "enabled"}),
    );
    for (metadata, listed, lacks_reference) in [
        (json!({"annotations": tracked}), &["own"][..], false),
        (json!({"annotations": tracked}), &[], true),
        (
            json!({"annotations": tracked, "labels": enabled}),
            &["own"],
            true,
        ),
        (json!({}), &["own"], true),
    ] {
        let listed: Vec<_> = listed.iter().map(|name| json!({"name": name})).collect();
        let live = json!({"metadata": metadata, "imagePullSecrets": listed});
        let account = Account::of(&serde_json::from_value(live).unwrap(), "acr-pull");
        assert_eq!(account.lacks_reference(), lacks_reference, "{metadata}");
        assert_eq!(Exemption::of_account(&account), None);
    }
}
