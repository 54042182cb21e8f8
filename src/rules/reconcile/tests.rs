use super::*;
use crate::rules::{
    problem::Kind,
    secret::{
        credential::Credential,
        offer::Progress,
        plan::tests::{SHOP, entitled},
    },
    time::minute,
};

/// The needs as text, with times in minutes.
fn summary(needs: &Needs) -> String {
    let write = needs.write.map(|priority| match priority {
        Priority::Expiry(by) if by == Timestamp::MIN => "write first".into(),
        Priority::Expiry(by) => format!("write by {}", by.as_second() / 60),
        priority => format!("{priority:?}"),
    });
    let accounts = needs.accounts.iter().map(|task| match task {
        AccountTask::Reference(account) => format!("refer {account}"),
        AccountTask::CleanUp => "clean up".into(),
    });
    let events = needs
        .events
        .iter()
        .map(|event| format!("{:?} on {}", event.reason, event.about.kind));
    let next = needs
        .next
        .0
        .map(|next| format!("next {}", next.as_second() / 60));
    write
        .into_iter()
        .chain(accounts)
        .chain(events)
        .chain(next)
        .collect::<Vec<_>>()
        .join(", ")
}

fn needs(input: &PlanInput, accounts: &[&str]) -> String {
    let template = Template::plain("acr-pull", Layout::DockerConfig);
    let accounts = accounts.iter().map(|&name| name.into()).collect();
    summary(&Needs::for_granted(input, &template, accounts))
}

/// What a grant with these `keys` was issued at minute 0, if there was one.
fn held(keys: Option<&str>) -> Vec<Credential> {
    Vec::from_iter(keys.map(|keys| entitled("a", keys).credential(0, &[])))
}

#[test]
fn a_secret_comes_before_its_references_and_a_revocation_before_any_other_write() {
    for (was, now, expected) in [
        (None, 1, "write first"),
        (Some(""), 1, "refer web, next 34"),
        (Some(""), 40, "write by 180, refer web"),
        (Some("allowPush: true"), 1, "Revocation, refer web"),
    ] {
        let registry = RegistryInput::example(entitled("a", ""), Some(now), &[]);
        let input = PlanInput::example(Writer::Leader, &held(was), &[registry], now);
        assert_eq!(needs(&input, &["web"]), expected);
    }
}

#[test]
fn a_foreign_secret_is_reported_and_gets_no_reference() {
    let input = PlanInput {
        observed: Some(Observed::Foreign(None).into()),
        ..PlanInput::example(Writer::Leader, &[], &[], 1)
    };
    assert_eq!(needs(&input, &["web"]), "ForeignSecret on Secret, next 6");
}

#[test]
fn a_team_hears_of_an_outage_once_it_hurts_and_of_a_refusal_at_the_first_renewal_that_it_costs() {
    let (down, own) = (Kind::Unavailable, "identity: own");
    for (was, is, pods, kind, now, expected) in [
        (Some(""), "", &[][..], down, 1, "next 34"),
        (Some(""), "", &[], down, 40, "next 162"),
        (
            Some(""),
            "",
            &[],
            down,
            162,
            "CredentialUnavailable on Secret, next 167",
        ),
        (
            None,
            "",
            &[],
            down,
            1,
            "CredentialUnavailable on Secret, next 6",
        ),
        (
            Some(SHOP),
            SHOP,
            &["shop/new"],
            down,
            1,
            "CredentialUnavailable on Secret, next 6",
        ),
        (
            Some(SHOP),
            "",
            &[],
            down,
            1,
            "CredentialUnavailable on Secret, next 6",
        ),
        (
            Some(own),
            own,
            &[],
            down,
            1,
            "FederationFailed on ServiceAccount, next 6",
        ),
        (Some(""), "", &[], Kind::Refused, 1, "next 34"),
        (
            Some(""),
            "",
            &[],
            Kind::Refused,
            40,
            "CredentialUnavailable on Secret, next 45",
        ),
    ] {
        let mut registry = RegistryInput::example(entitled("a", is), None, pods);
        registry.offer.problem = Some(kind.because("no").into());
        registry.offer.progress = Progress::Resting;
        let input = PlanInput::example(Writer::Leader, &held(was), &[registry], now);
        assert_eq!(needs(&input, &[]), expected, "{was:?} to {is} at {now}");
    }
}

#[test]
fn a_leftover_is_emptied_and_then_cleaned_up_at_once_unless_the_label_merely_vanished() {
    let full = Observed::example("a.azurecr.io", true)
        .ours()
        .unwrap()
        .clone();
    let empty = Contents {
        intact: true,
        ..Contents::default()
    };
    for (opt_in, contents, has_failed, now, expected) in [
        (OptIn::Disabled, &full, false, 1, "Revocation"),
        (OptIn::Disabled, &full, true, 1, "Revocation, clean up"),
        (OptIn::Disabled, &empty, false, 1, "clean up"),
        (OptIn::Selected([].into()), &full, false, 1, "Revocation"),
        (
            OptIn::Unselected,
            &full,
            false,
            1,
            "OptInLost on Secret, next 6",
        ),
        (
            OptIn::Unselected,
            &full,
            false,
            178,
            "OptInLost on Secret, next 180",
        ),
        (OptIn::Unselected, &full, false, 180, "Revocation"),
    ] {
        let needs = Needs::for_leftover(
            "shop",
            &opt_in,
            ("acr-pull", contents),
            has_failed,
            minute(now),
        );
        assert_eq!(summary(&needs), expected);
    }
}
