use super::{
    Writer::{Leader, Webhook},
    *,
};
use crate::rules::secret::{
    Contents,
    credential::tests::{credential, fingerprint, minute},
    secret_state::{SecretState, Write},
};

const POLICY: Policy = Policy {
    renew_every: Duration::from_mins(30),
    adopt: false,
};

pub fn offer(server: &str, grant: &str, issued: Option<i64>) -> Offer {
    Offer {
        server: server.parse().unwrap(),
        grant: fingerprint(grant),
        basis: Basis::Shared,
        growth: Growth::None,
        credential: issued.map(|issued| credential(server, grant, issued).into()),
        pending: false,
        problem: None,
    }
}

pub fn holding(entries: &[(&str, &str, i64)], intact: bool) -> Observed {
    let entries = entries
        .iter()
        .map(|&(server, grant, issued)| credential(server, grant, issued).entry);
    Observed::Ours(Contents {
        entries: entries.collect(),
        intact,
        ..Contents::default()
    })
}

pub fn input<'a>(
    writer: Writer,
    observed: &'a Observed,
    offers: &'a [Offer],
    now: i64,
) -> PlanInput<'a> {
    PlanInput {
        namespace: "shop",
        observed: Some(observed),
        offers,
        writer,
        policy: POLICY,
        now: minute(now),
    }
}

/// The planned write as text, such as `new a, kept b`.
fn write(input: &PlanInput) -> Option<String> {
    let describe = |source: &Source| match source {
        Source::Kept(server) => format!("kept {server}"),
        Source::Offered(credential) => format!("new {}", credential.entry.server),
    };
    let sources = input.plan().unwrap().write?;
    Some(sources.iter().map(describe).collect::<Vec<_>>().join(", "))
}

#[test]
fn a_missing_secret_is_created_only_with_something_to_put_in_it() {
    let empty = holding(&[], true);
    for writer in [Webhook, Leader] {
        for (issued, expected) in [(Some(0), Some("new a")), (None, None)] {
            let offers = [offer("a", "g", issued), offer("b", "g", None)];
            let input = PlanInput {
                observed: None,
                ..input(writer, &empty, &offers, 1)
            };
            assert_eq!(write(&input).as_deref(), expected);
        }
    }
}

#[test]
fn the_leader_renews_after_a_period_and_the_webhook_in_the_last_tenth() {
    let held = holding(&[("a", "g", 0)], true);
    let writes =
        |writer, now| write(&input(writer, &held, &[offer("a", "g", Some(now))], now)).is_some();
    assert!(!writes(Leader, 29) && writes(Leader, 38));
    assert!(!writes(Webhook, 161) && writes(Webhook, 162));
}

#[test]
fn an_entry_is_never_replaced_by_one_that_expires_sooner() {
    let held = holding(&[("a", "g", 10)], true);
    let offers = [offer("a", "g", Some(5))];
    for writer in [Webhook, Leader] {
        let plan = input(writer, &held, &offers, 175).plan().unwrap();
        assert!(plan.write.is_none());
        assert_eq!(plan.lacking, [0]);
    }
}

#[test]
fn a_failing_registry_keeps_its_entry_and_holds_up_no_other() {
    let held = holding(&[("a", "g", 0), ("b", "g", 0)], true);
    let offers = [offer("a", "g", None), offer("b", "g", Some(40))];
    assert_eq!(
        write(&input(Leader, &held, &offers, 40)).unwrap(),
        "kept a, new b"
    );
}

#[test]
fn only_the_leader_replaces_or_drops_an_entry_of_another_grant() {
    let held = holding(&[("a", "wide", 10), ("gone", "g", 10)], true);
    for (writer, issued, expected) in [
        (Leader, Some(5), "new a, new b"),
        (Leader, None, "new b"),
        (Webhook, Some(11), "kept a, new b, kept gone"),
    ] {
        let offers = [offer("a", "narrow", issued), offer("b", "g", Some(11))];
        assert_eq!(write(&input(writer, &held, &offers, 11)).unwrap(), expected);
    }
}

#[test]
fn a_wider_token_is_dropped_unless_its_replacement_is_moments_away() {
    let held = holding(&[("a", "wide", 0)], true);
    for (pending, expected) in [(true, None), (false, Some(""))] {
        let offers = [Offer {
            pending,
            ..offer("a", "narrow", None)
        }];
        assert_eq!(
            write(&input(Leader, &held, &offers, 1)).as_deref(),
            expected
        );
    }
}

#[test]
fn only_the_leader_tidies() {
    let held = holding(&[("a", "g", 0)], false);
    let offers = [offer("a", "g", None)];
    assert_eq!(write(&input(Leader, &held, &offers, 1)).unwrap(), "kept a");
    assert_eq!(write(&input(Webhook, &held, &offers, 1)), None);
}

#[test]
fn renewals_are_spread_evenly_over_a_quarter_of_the_period() {
    let held = holding(&[("a", "g", 0)], true);
    let offers = [offer("a", "g", Some(0))];
    let mut turns = [0; 5];
    for index in 0..1000 {
        let namespace = &format!("team-{index}");
        let next = PlanInput {
            namespace,
            ..input(Leader, &held, &offers, 1)
        }
        .plan()
        .unwrap()
        .next;
        turns[usize::try_from((next.unwrap().as_second() - 1800) / 90).unwrap()] += 1;
    }
    assert!(
        turns.iter().all(|count| (150..250).contains(count)),
        "{turns:?}"
    );
}

#[test]
fn a_foreign_secret_is_adopted_only_when_asked_and_when_nothing_is_lost() {
    let foreign =
        |hosts: &[&str]| Observed::Foreign(Some(hosts.iter().map(|&host| host.into()).collect()));
    let offers = [offer("a", "g", Some(0)), offer("b", "g", None)];
    let adopts = |observed: &Observed, writer, adopt| {
        let policy = Policy { adopt, ..POLICY };
        let plan = PlanInput {
            policy,
            ..input(writer, observed, &offers, 1)
        }
        .plan();
        plan.map(|plan| plan.write.is_some())
    };
    assert_eq!(
        adopts(&foreign(&["a"]), Leader, false),
        Err(Refusal::NotAsked)
    );
    assert_eq!(adopts(&foreign(&["a"]), Leader, true), Ok(true));
    assert_eq!(adopts(&foreign(&["a"]), Webhook, true), Ok(false));
    assert_eq!(adopts(&foreign(&["a", "b"]), Leader, true), Ok(false));
    assert_eq!(
        adopts(&foreign(&["b", "c"]), Leader, true),
        Err(Refusal::WouldDrop("c".into()))
    );
    assert_eq!(
        adopts(&Observed::Foreign(None), Leader, true),
        Err(Refusal::NotUpdatable)
    );
}

#[test]
fn a_dry_run_is_answered_as_if_the_write_had_been_made() {
    let empty = holding(&[], true);
    let state = |offers: &[Offer], write| {
        SecretState::of(
            &PlanInput {
                observed: None,
                ..input(Webhook, &empty, offers, 1)
            },
            write,
        )
    };
    let offers = [offer("a", "g", Some(0)), offer("b", "g", None)];
    assert_eq!(state(&offers[..1], Write::Assumed), SecretState::Usable);
    assert_eq!(
        state(&offers[..1], Write::Failed("quota")),
        SecretState::Absent("quota".into())
    );
    assert!(matches!(
        state(&offers, Write::Assumed),
        SecretState::Incomplete(_)
    ));
    assert!(matches!(
        state(&offers[1..], Write::Assumed),
        SecretState::Absent(_)
    ));
}

#[test]
fn an_entry_is_usable_until_it_expires() {
    let held = holding(&[("a", "g", 0)], true);
    let offers = [offer("a", "g", None)];
    let state = |now| SecretState::of(&input(Webhook, &held, &offers, now), Write::Underway);
    assert_eq!(state(179), SecretState::Usable);
    assert!(matches!(state(180), SecretState::Incomplete(_)));
}

#[test]
fn a_token_by_another_route_goes_at_once_and_one_by_an_unknown_route_once_it_can_be_replaced() {
    let route = |name: Option<&str>| name.map(|name| Digest::of([name]));
    for (stored, issued, expected) in [
        (Some("ours"), Some(5), None),
        (Some("other"), Some(5), Some("new a")),
        (Some("other"), None, Some("")),
        (None, Some(5), Some("new a")),
        (None, None, None),
    ] {
        let mut contents = holding(&[("a", "g", 10)], true).ours().unwrap().clone();
        contents.entries[0].grant.route = route(stored);
        let mut offers = [offer("a", "g", issued)];
        offers[0].grant.route = route(Some("ours"));
        let held = Observed::Ours(contents);
        assert_eq!(
            write(&input(Leader, &held, &offers, 11)).as_deref(),
            expected,
            "{stored:?}"
        );
    }
}

#[test]
fn a_name_is_added_whatever_the_expiry_but_by_the_webhook_only_for_a_pod_and_under_its_own_grant() {
    let held = holding(&[("a", "g", 10)], true);
    for (writer, grant, growth, expected) in [
        (Webhook, "g", Growth::ForPods, Some("new a")),
        (Webhook, "g", Growth::Routine, None),
        (Webhook, "other", Growth::ForPods, None),
        (Leader, "g", Growth::Routine, Some("new a")),
        (Leader, "g", Growth::None, None),
    ] {
        let offers = [Offer {
            growth,
            ..offer("a", grant, Some(5))
        }];
        assert_eq!(
            write(&input(writer, &held, &offers, 11)).as_deref(),
            expected,
            "{writer:?} {growth:?}"
        );
    }
}

#[test]
fn only_the_leader_replaces_a_static_password_however_old_its_entry() {
    let held = holding(&[("a", "old password", 0)], true);
    for (writer, now, expected) in [(Leader, 1, Some("new a")), (Webhook, 500, None)] {
        let offers = [Offer {
            basis: Basis::Static,
            ..offer("a", "new password", Some(now))
        }];
        assert_eq!(
            write(&input(writer, &held, &offers, now)).as_deref(),
            expected
        );
    }
}

#[test]
fn an_identity_whose_file_cannot_be_read_keeps_its_entry_but_a_removed_grant_does_not() {
    let held = holding(&[("a", "g", 0), ("gone", "g", 0)], true);
    let offers = [Offer {
        basis: Basis::Unread,
        ..offer("a", "a guess", None)
    }];
    assert_eq!(
        write(&input(Leader, &held, &offers, 100)).unwrap(),
        "kept a"
    );
}

#[test]
fn the_leader_writes_a_newer_token_even_if_it_expires_sooner() {
    let observed = holding(&[("a.azurecr.io", "g", 0)], true);
    let mut short = credential("a.azurecr.io", "g", 40);
    short.entry.lifetime.expires_at = minute(60);
    let offers = [Offer {
        credential: Some(short.into()),
        ..offer("a.azurecr.io", "g", None)
    }];
    for (writer, now, is_written) in [
        (Leader, 41, true),
        (Leader, 56, false),
        (Webhook, 41, false),
    ] {
        let written = write(&input(writer, &observed, &offers, now));
        assert_eq!(written.is_some(), is_written, "{writer:?} at {now}");
    }
}

#[test]
fn a_standby_renews_only_in_the_last_quarter() {
    let observed = holding(&[("a.azurecr.io", "g", 0)], true);
    let offers = [offer("a.azurecr.io", "g", Some(120))];
    for (now, is_written) in [(134, false), (135, true)] {
        assert_eq!(
            write(&input(Writer::Standby, &observed, &offers, now)).is_some(),
            is_written
        );
    }
}
