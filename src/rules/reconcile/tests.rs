use super::*;
use crate::rules::{
    problem::Kind,
    secret::{
        credential::{Offer, tests::minute},
        plan::{
            Writer,
            tests::{holding, input, offer},
        },
    },
};

/// The needs as text, with times in minutes.
fn summary(needs: &Needs) -> String {
    let tasks = needs.tasks.iter().map(|task| match task {
        (Priority::Secret(by), _) if *by == Timestamp::MIN => "write first".into(),
        (Priority::Secret(by), _) => format!("write by {}", by.as_second() / 60),
        (_, Task::Reference(account)) => format!("refer {account}"),
        (_, task) => format!("{task:?}"),
    });
    let events = needs
        .events
        .iter()
        .map(|event| format!("{:?} on {}", event.reason, event.about.kind));
    let wanted = needs.wanted.iter().map(|index| format!("want {index}"));
    let next = needs
        .next
        .map(|next| format!("next {}", next.as_second() / 60));
    tasks
        .chain(events)
        .chain(wanted)
        .chain(next)
        .collect::<Vec<_>>()
        .join(", ")
}

fn owed(observed: Option<&Observed>, offer: Offer, accounts: &[&str], now: i64) -> Needs {
    let (none, offers) = (holding(&[], true), [offer]);
    let input = PlanInput {
        observed,
        ..input(Writer::Leader, &none, &offers, now)
    };
    Needs::of_owed(
        &input,
        "acr-pull",
        accounts.iter().map(|&name| name.into()).collect(),
    )
}

#[test]
fn a_secret_comes_before_its_references_and_is_renewed_when_due() {
    let (ours, foreign) = (holding(&[("a", "g", 0)], true), Observed::Foreign(None));
    for (observed, now, expected) in [
        (None, 1, "write first"),
        (Some(&ours), 1, "refer web, next 34"),
        (Some(&ours), 40, "write by 180, refer web"),
        (Some(&foreign), 1, "ForeignSecret on Secret, next 6"),
    ] {
        assert_eq!(
            summary(&owed(observed, offer("a", "g", Some(now)), &["web"], now)),
            expected
        );
    }
}

#[test]
fn an_outage_is_reported_to_a_team_only_once_it_hurts_and_needs_no_announcement_for_that() {
    let ours = holding(&[("a", "g", 0)], true);
    for (observed, is_bound, now, expected) in [
        (Some(&ours), false, 1, "next 34"),
        (Some(&ours), false, 40, "want 0, next 162"),
        (
            Some(&ours),
            false,
            162,
            "CredentialUnavailable on Secret, want 0, next 167",
        ),
        (
            None,
            false,
            1,
            "CredentialUnavailable on Secret, want 0, next 6",
        ),
        (
            Some(&ours),
            true,
            1,
            "FederationFailed on ServiceAccount, next 6",
        ),
    ] {
        let problem = Some(Kind::Unavailable.because("down").into());
        let failing = Offer {
            basis: if is_bound {
                Basis::Bound
            } else {
                Basis::Shared
            },
            problem,
            ..offer("a", "g", None)
        };
        assert_eq!(summary(&owed(observed, failing, &[], now)), expected);
    }
}

#[test]
fn a_first_answer_from_azure_is_looked_for_every_second() {
    let needs = owed(
        None,
        Offer {
            pending: true,
            ..offer("a", "g", None)
        },
        &["web"],
        0,
    );
    assert_eq!(summary(&needs), "want 0, next 0");
    assert_eq!(needs.next, Some(later(minute(0), RECHECK_PENDING)));
}

#[test]
fn a_leftover_goes_at_once_unless_the_label_merely_vanished() {
    let ours = holding(&[("a", "g", 0)], true);
    for (opt_in, now, expected) in [
        (OptIn::Disabled, 1, "CleanUp"),
        (OptIn::Selected([].into()), 1, "CleanUp"),
        (OptIn::Unselected, 1, "OptInLost on Secret, next 6"),
        (OptIn::Unselected, 178, "OptInLost on Secret, next 180"),
        (OptIn::Unselected, 180, "CleanUp"),
    ] {
        let needs = Needs::of_leftover(
            "shop",
            &opt_in,
            "acr-pull",
            ours.ours().unwrap(),
            minute(now),
        );
        assert_eq!(summary(&needs), expected);
    }
}

#[test]
fn a_refusal_is_reported_at_the_first_renewal_that_it_costs() {
    let ours = holding(&[("a", "g", 0)], true);
    for (now, expected) in [
        (1, "next 34"),
        (40, "CredentialUnavailable on Secret, want 0, next 45"),
    ] {
        let refused = Offer {
            problem: Some(Kind::Refused.because("expired").into()),
            ..offer("a", "g", None)
        };
        assert_eq!(summary(&owed(Some(&ours), refused, &[], now)), expected);
    }
}
