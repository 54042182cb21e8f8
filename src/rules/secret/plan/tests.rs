use super::{
    Writer::{Leader, PodReview},
    *,
};
use crate::rules::{
    access::names::{MAX_BYTES, NameSources},
    secret::{
        Layout, Template,
        entitlement::Signer,
        readiness::{Readiness, WriteProgress},
    },
    time::minute,
};

const FOLLOWER: Writer = Writer::Follower {
    leader_is_failing: false,
};
pub const SHOP: &str = "repositories: [shop/*]";

/// The registry `a` or `b`, granted with these `keys`.
pub fn entitled(registry: &str, keys: &str) -> Entitlement {
    Entitlement::example(&format!("{registry}.azurecr.io"), keys)
}

impl RegistryInput {
    /// With a credential on offer that was issued at that minute, if any, and has all that `pods` name.
    pub fn example(entitlement: Entitlement, offered: Option<i64>, pods: &[&str]) -> Self {
        let sources = NameSources {
            pods: Some(pods),
            ..NameSources::default()
        };
        Self {
            names: WantedNames::of(&entitlement.grant, sources, MAX_BYTES),
            awaits_catalog: false,
            offer: CredentialOffer {
                credential: offered.map(|issued| entitlement.credential(issued, pods).into()),
                ..CredentialOffer::default()
            },
            entitlement,
        }
    }
}

fn whole(registry: &str, offered: Option<i64>) -> RegistryInput {
    RegistryInput::example(entitled(registry, ""), offered, &[])
}

impl PlanInput {
    /// With no Secret if nothing is `held`. Anything that is revoked has been so for a minute.
    pub fn example(
        writer: Writer,
        held: &[Credential],
        registries: &[RegistryInput],
        now: i64,
    ) -> Self {
        let template = Template::plain("acr-pull", Layout::DockerConfig);
        let today: Vec<_> = registries
            .iter()
            .map(|one| one.entitlement.clone())
            .collect();
        let observed = template.observe(&template.render(held.into()), &today);
        Self {
            namespace: "shop".into(),
            namespace_created_at: None,
            observed: (!held.is_empty()).then(|| observed.into()),
            observed_since: minute(now - 1),
            revoked_since: minute(now - 1),
            registries: registries.into(),
            writer,
            schedule: Schedule {
                renew_every: Duration::from_mins(30),
                refresh_at: Timestamp::MIN,
            },
            adopts: false,
            now: minute(now),
        }
    }

    /// The plan as text, such as `replace, wait+order: write`.
    fn told(&self) -> String {
        let plan = self.plan().unwrap();
        let words = plan.registries.iter().map(|one| {
            let decision = match one.decision {
                EntryDecision::Keep => "keep",
                EntryDecision::Replace(_) => "replace",
                EntryDecision::Drop => "drop",
                EntryDecision::Wait => "wait",
            };
            [decision, if one.orders { "+order" } else { "" }].concat()
        });
        words.collect::<Vec<_>>().join(", ") + if plan.writes { ": write" } else { "" }
    }

    fn damaged(mut self) -> Self {
        if let Some(Observed::Ours(contents)) = self.observed.as_mut().map(Arc::make_mut) {
            contents.intact = false;
        }
        self
    }
}

fn told(writer: Writer, held: &[Credential], registries: &[RegistryInput], now: i64) -> String {
    PlanInput::example(writer, held, registries, now).told()
}

fn token(registry: &str, issued: i64) -> Credential {
    entitled(registry, "").credential(issued, &[])
}

#[test]
fn a_missing_secret_is_created_only_with_something_to_put_in_it() {
    for writer in [
        PodReview,
        Leader,
        Writer::Follower {
            leader_is_failing: true,
        },
    ] {
        assert_eq!(
            told(writer, &[], &[whole("a", Some(0)), whole("b", None)], 1),
            "replace, wait+order: write"
        );
        assert_eq!(told(writer, &[], &[whole("a", None)], 1), "wait+order");
    }
    assert_eq!(told(FOLLOWER, &[], &[whole("a", Some(0))], 1), "keep");
}

#[test]
fn the_leader_renews_after_a_period_a_follower_in_the_last_quarter_and_a_review_in_the_last_tenth()
{
    for (writer, too_early, due) in [
        (Leader, 29, 38),
        (FOLLOWER, 134, 135),
        (PodReview, 161, 162),
    ] {
        let at = |now| told(writer, &[token("a", 0)], &[whole("a", Some(now))], now);
        assert_eq!(
            [at(too_early), at(due)],
            ["keep", "replace: write"],
            "{writer:?}"
        );
    }
}

#[test]
fn an_entry_is_not_replaced_by_an_older_one() {
    for writer in [PodReview, Leader] {
        assert_eq!(
            told(writer, &[token("a", 10)], &[whole("a", Some(5))], 175),
            "wait+order"
        );
    }
}

#[test]
fn the_leader_writes_a_newer_token_even_if_it_expires_sooner() {
    let (mut short, mut registry) = (token("a", 40), whole("a", None));
    short.lifetime.expires_at = minute(60);
    registry.offer.credential = Some(short.into());
    for (now, expected) in [(41, "replace: write"), (56, "wait+order")] {
        assert_eq!(
            told(
                Leader,
                &[token("a", 0)],
                std::slice::from_ref(&registry),
                now
            ),
            expected
        );
    }
}

#[test]
fn a_failing_registry_holds_up_no_other_and_one_that_is_not_due_is_renewed_along_with_it() {
    let held = [token("a", 0), token("b", 0), token("c", 30)];
    let registries = [whole("a", None), whole("b", Some(40)), whole("c", Some(40))];
    assert_eq!(
        told(Leader, &held, &registries, 40),
        "wait+order, replace, replace: write"
    );
}

#[test]
fn only_the_leader_replaces_or_drops_what_is_revoked() {
    for (writer, offered, expected) in [
        (Leader, Some(5), "replace: write"),
        (Leader, None, "drop+order: write"),
        (PodReview, Some(11), "keep"),
        (FOLLOWER, Some(11), "keep"),
    ] {
        let narrower = RegistryInput::example(entitled("a", SHOP), offered, &["shop/api"]);
        assert_eq!(told(writer, &[token("a", 10)], &[narrower], 11), expected);
    }
    let held = [token("a", 0), token("gone", 0)];
    assert_eq!(told(Leader, &held, &[whole("a", None)], 1), "keep: write");
    assert_eq!(told(PodReview, &held, &[whole("a", None)], 1), "keep");
}

#[test]
fn a_revoked_entry_waits_three_seconds_for_its_replacement() {
    let narrower = RegistryInput::example(entitled("a", SHOP), None, &[]);
    let input = PlanInput {
        revoked_since: minute(1),
        ..PlanInput::example(Leader, &[token("a", 0)], &[narrower], 1)
    };
    assert_eq!(input.told(), "wait+order");
    assert_eq!(input.plan().unwrap().next.0, Some(minute(1) + GRACE));
}

#[test]
fn an_entry_that_gives_less_stays_until_it_is_replaced_or_expires() {
    let held = [entitled("a", SHOP).credential(10, &["shop/api"])];
    for (offered, now, expected) in [
        (Some(5), 11, "replace: write"),
        (None, 189, "wait+order"),
        (None, 190, "drop+order: write"),
    ] {
        assert_eq!(told(Leader, &held, &[whole("a", offered)], now), expected);
    }
}

#[test]
fn only_the_leader_tidies_and_not_while_a_damaged_entrys_replacement_is_moments_away() {
    let tidied = |writer, progress| {
        let mut registries = [whole("a", None), whole("b", None)];
        registries[1].offer.progress = progress;
        PlanInput::example(writer, &[token("a", 0)], &registries, 1)
            .damaged()
            .told()
    };
    assert_eq!(tidied(Leader, Progress::Resting), "keep, wait: write");
    assert_eq!(
        tidied(Leader, Progress::Underway(Urgency::Missing)),
        "keep, wait"
    );
    assert_eq!(tidied(PodReview, Progress::Resting), "keep, wait");
}

#[test]
fn a_pods_name_is_added_whatever_the_expiry_but_never_at_the_cost_of_one_that_is_wanted() {
    let held = [entitled("a", SHOP).credential(10, &["shop/old"])];
    for writer in [PodReview, Leader] {
        let mut registry = [RegistryInput::example(
            entitled("a", SHOP),
            Some(5),
            &["shop/new", "shop/old"],
        )];
        assert_eq!(told(writer, &held, &registry, 11), "replace: write");
        registry[0].offer.credential =
            Some(entitled("a", SHOP).credential(11, &["shop/new"]).into());
        assert_eq!(told(writer, &held, &registry, 11), "wait+order");
    }
}

#[test]
fn a_review_overtakes_a_renewal_that_is_waiting_in_the_queue() {
    for (ordered, expected) in [(Urgency::Renewal, "wait+order"), (Urgency::Review, "wait")] {
        let mut registry = whole("a", None);
        registry.offer.progress = Progress::Underway(ordered);
        assert_eq!(told(PodReview, &[], &[registry], 1), expected);
    }
}

#[test]
fn a_new_namespaces_first_tokens_wait_a_moment_for_its_pods() {
    for (writer, pods, created, expected) in [
        (Leader, &[][..], 1, "wait"),
        (Leader, &[], 0, "wait+order"),
        (Leader, &["shop/api"], 1, "wait+order"),
        (PodReview, &[], 1, "wait+order"),
    ] {
        let input = PlanInput {
            namespace_created_at: Some(minute(created)),
            ..PlanInput::example(
                writer,
                &[],
                &[RegistryInput::example(entitled("a", SHOP), None, pods)],
                1,
            )
        };
        assert_eq!(input.told(), expected);
    }
}

#[test]
fn only_the_leader_replaces_a_static_password_however_old_its_entry() {
    let hub = Entitlement::example("docker.io", "identity: hub");
    let held = [hub.credential(0, &[])];
    let rotated = hub.signed_by(Signer::of_login("me", &"new".into()));
    for (writer, now, is_written) in [
        (Leader, 1, true),
        (PodReview, 500, false),
        (FOLLOWER, 500, false),
    ] {
        let registry = RegistryInput::example(rotated.clone(), Some(now), &[]);
        assert_eq!(
            told(writer, &held, &[registry], now).ends_with("write"),
            is_written
        );
    }
}

#[test]
fn renewals_are_spread_evenly_over_a_quarter_of_the_period() {
    let mut input = PlanInput::example(Leader, &[token("a", 0)], &[whole("a", Some(0))], 1);
    let mut turns = [0; 5];
    for index in 0..1000 {
        input.namespace = format!("team-{index}").into();
        let next = input.plan().unwrap().next.0.unwrap();
        turns[usize::try_from((next.as_second() - 1800) / 90).unwrap()] += 1;
    }
    assert!(
        turns.iter().all(|count| (150..250).contains(count)),
        "{turns:?}"
    );
}

#[test]
fn a_foreign_secret_is_adopted_only_when_asked_and_when_nothing_is_lost() {
    let (a, b, c) = ("a.azurecr.io", "b.azurecr.io", "c.azurecr.io");
    for (hosts, writer, adopts, expected) in [
        (Some(&[a][..]), Leader, false, Err(Refusal::NotAsked)),
        (Some(&[a]), Leader, true, Ok(true)),
        (Some(&[a]), PodReview, true, Ok(false)),
        (Some(&[a, b]), Leader, true, Ok(false)),
        (
            Some(&[b, c]),
            Leader,
            true,
            Err(Refusal::WouldDrop(c.into())),
        ),
        (None, Leader, true, Err(Refusal::NotUpdatable)),
    ] {
        let hosts = hosts.map(|hosts| hosts.iter().map(|&host| host.into()).collect());
        let input = PlanInput {
            observed: Some(Observed::Foreign(hosts).into()),
            adopts,
            ..PlanInput::example(writer, &[], &[whole("a", Some(0)), whole("b", None)], 1)
        };
        assert_eq!(input.plan().map(|plan| plan.writes), expected);
    }
}

#[test]
fn a_dry_run_is_answered_as_if_the_write_had_been_made() {
    let registries = [whole("a", Some(0)), whole("b", None)];
    let readiness = |registries, write| {
        Readiness::of(
            &PlanInput::example(PodReview, &[], registries, 1),
            &[],
            write,
        )
    };
    assert_eq!(
        readiness(&registries[..1], WriteProgress::Assumed),
        Readiness::Usable
    );
    assert_eq!(
        readiness(&registries[..1], WriteProgress::Failed("quota")),
        Readiness::Absent("quota".into())
    );
    assert!(matches!(
        readiness(&registries, WriteProgress::Assumed),
        Readiness::Incomplete(_)
    ));
    assert!(matches!(
        readiness(&registries[1..], WriteProgress::Assumed),
        Readiness::Absent(_)
    ));
}

#[test]
fn an_entry_is_usable_until_it_expires() {
    let readiness = |now| {
        let input = PlanInput::example(PodReview, &[token("a", 0)], &[whole("a", None)], now);
        Readiness::of(&input, &[], WriteProgress::Underway)
    };
    assert_eq!(readiness(179), Readiness::Usable);
    assert!(matches!(readiness(180), Readiness::Incomplete(_)));
}
