use super::{LeaseMove::*, *};
use crate::rules::time::minute;

const NOW: i64 = 10;

fn failure(identity: &str) -> IdentityFailure {
    IdentityFailure {
        server: "a.azurecr.io".parse().unwrap(),
        identity: identity.into(),
        is_outage: false,
        message: String::new(),
    }
}

/// Its pod's name starts with its configuration. It has the identities `a` and `b`.
fn note(pod: &str, failing: &[&str]) -> Note {
    let working = ["a", "b"]
        .into_iter()
        .filter(|name| !failing.contains(name));
    let key = |name| IdentityFailure::key(&failure(name).server, name);
    Note {
        pod: pod.into(),
        configuration: Digest::of([&pod[..3]]),
        at: minute(NOW),
        failures: failing.iter().copied().map(failure).collect(),
        working: Some(working.map(key).collect()),
        refreshed: None,
        unread_catalogs: Vec::new(),
    }
}

fn serving(pod: &str) -> Candidate {
    Candidate {
        stage: Stage::CanServe,
        has_served: true,
        note: note(pod, &[]),
        refused: Vec::new(),
        older_one_worked_at: None,
        failing_since: None,
    }
}

/// With a Lease that `holder` has just renewed, and `current` in the ConfigMap.
fn ballot<'a>(own: &'a Candidate, holder: &str, notes: &[Note], current: &str) -> Ballot<'a> {
    let mut lease = json!({"spec": {"holderIdentity": holder, "renewTime": MicroTime(minute(NOW)), "leaseDurationSeconds": 15}});
    for note in notes {
        let posting = Roster::default().posting(note, NotePlace::Serving).unwrap();
        json_patch::merge(&mut lease, &json!({"metadata": {"annotations": posting}}));
    }
    Ballot {
        own,
        roster: Roster::of(&serde_json::from_value(lease).unwrap(), minute(NOW)),
        renewal_seen_at: minute(NOW),
        current: Some(Digest::of([current])),
    }
}

#[test]
fn the_current_configuration_leads_and_the_other_writes_nothing_meanwhile() {
    let notes = ["old-1", "old-2", "new-1", "new-2"].map(|pod| note(pod, &[]));
    for (pod, holder, current, role, next_move, is_settled) in [
        (
            "old-1",
            "old-1",
            "new",
            Role::Superseded,
            Some(Release),
            false,
        ),
        ("new-1", "old-1", "new", Role::Superseded, None, false),
        ("old-1", "", "new", Role::ALONE, None, false),
        (
            "new-1",
            "",
            "new",
            Role::ALONE,
            Some(Assign("new-1")),
            false,
        ),
        ("new-1", "new-1", "new", Role::Leader, None, true),
        ("new-2", "new-1", "new", Role::ALONE, None, true),
        ("old-2", "new-1", "new", Role::Superseded, None, true),
        // After `helm rollback`.
        (
            "new-1",
            "new-1",
            "old",
            Role::Superseded,
            Some(Release),
            false,
        ),
        // No replica has what the ConfigMap has, so the leader's configuration stays in force.
        ("old-1", "old-1", "third", Role::Leader, None, true),
        ("new-1", "old-1", "third", Role::Superseded, None, true),
    ] {
        let own = serving(pod);
        let ballot = ballot(&own, holder, &notes, current);
        assert_eq!(
            (
                ballot.role(),
                ballot.next_move(),
                ballot.joining() == Joining::Joined
            ),
            (role, next_move, is_settled),
            "{pod}, with {holder:?} leading and {current} current"
        );
    }
}

#[test]
fn an_old_replica_leads_again_once_the_current_ones_note_has_aged() {
    let gone = Note {
        at: minute(NOW - 1),
        ..note("new-1", &[])
    };
    let own = serving("old-1");
    let ballot = ballot(&own, "", &[gone], "new");
    assert_eq!(ballot.next_move(), Some(Assign("old-1")));
    let patch = ballot.patch(Some("7")).unwrap();
    let annotations = patch["metadata"]["annotations"].as_object().unwrap();
    assert_eq!(
        annotations.values().filter(|note| note.is_null()).count(),
        1
    );
    assert_eq!(patch["metadata"]["resourceVersion"], "7");
}

#[test]
fn a_lease_lasts_fifteen_seconds_whatever_its_holders_clock_says() {
    let ago = |seconds| minute(NOW) - Duration::from_secs(seconds);
    for (pod, renewed_at, seen_at, next_move) in [
        ("new-1", ago(4), ago(4), None),
        ("new-1", ago(5), ago(5), Some(Renew)),
        ("new-2", ago(14), ago(14), None),
        ("new-2", ago(15), ago(0), Some(Assign("new-2"))),
        ("new-2", minute(9999), ago(14), None),
        ("new-2", minute(9999), ago(15), Some(Assign("new-2"))),
    ] {
        let own = serving(pod);
        let mut ballot = ballot(&own, "new-1", &[], "new");
        (ballot.roster.renewed_at, ballot.renewal_seen_at) = (Some(renewed_at), seen_at);
        assert_eq!(
            ballot.next_move(),
            next_move,
            "{pod} {renewed_at} {seen_at}"
        );
    }
}

#[test]
fn a_refused_identity_holds_a_new_replica_back_only_while_an_older_one_signs_in_with_it() {
    let released = |failing| Note {
        working: None,
        ..note("old-1", failing)
    };
    for (other, refused, has_served, is_held_back) in [
        (note("old-1", &[]), "a", false, true),
        (released(&[]), "a", false, true),
        (note("old-1", &["a"]), "a", false, false),
        (released(&["a"]), "a", false, false),
        (note("old-1", &[]), "added", false, false),
        (note("new-2", &[]), "a", false, false),
        (note("old-1", &[]), "a", true, false),
    ] {
        let own = Candidate {
            has_served,
            refused: vec![failure(refused)],
            ..serving("new-1")
        };
        let ballot = ballot(&own, "", std::slice::from_ref(&other), "new");
        assert_eq!(ballot.held_back_by().is_some(), is_held_back, "{other:?}");
        let patch = ballot.patch(None).unwrap();
        assert_eq!(patch["spec"].is_null(), is_held_back, "{other:?}");
        let roster = Roster::of(&serde_json::from_value(patch).unwrap(), minute(NOW));
        assert_eq!(roster.notes.is_empty(), is_held_back, "{other:?}");
    }
}

#[test]
fn a_leader_that_has_failed_for_a_minute_hands_over_to_a_replica_that_fares_better() {
    for (own_failures, since, other, hands_over) in [
        (&["a"][..], Some(NOW - 1), note("new-2", &[]), true),
        (&["a", "b"], Some(NOW - 1), note("new-2", &["b"]), true),
        (&["a"], Some(NOW), note("new-2", &[]), false),
        (&["a"], None, note("new-2", &[]), false),
        (&["a"], Some(0), note("new-2", &["a"]), false),
        (&["a"], Some(0), note("new-2", &["b"]), false),
        (&["a"], Some(0), note("old-1", &[]), false),
    ] {
        let own = Candidate {
            note: note("new-1", own_failures),
            failing_since: since.map(minute),
            ..serving("new-1")
        };
        let ballot = ballot(&own, "new-1", &[own.note.clone(), other.clone()], "new");
        assert_eq!(
            ballot.next_move(),
            hands_over.then_some(Assign("new-2")),
            "{other:?}"
        );
        assert_eq!(ballot.role() == Role::Leader, !hands_over);
    }
}

#[test]
fn a_note_is_posted_again_only_when_it_changes_or_ages() {
    let own = serving("new-1");
    let roster = ballot(&own, "", &[note("new-1", &[])], "new").roster;
    assert_eq!(roster.posting(&own.note, NotePlace::Serving), None);
    assert!(
        roster
            .posting(&note("new-1", &["a"]), NotePlace::Serving)
            .is_some()
    );
    let later = Note {
        at: minute(NOW + 1),
        ..own.note
    };
    assert!(roster.posting(&later, NotePlace::Serving).is_some());
}

#[test]
fn a_replica_that_drains_gives_up_the_lease_and_its_note_in_one_patch() {
    let own = Candidate {
        stage: Stage::Draining,
        ..serving("new-1")
    };
    let ballot = ballot(&own, "new-1", std::slice::from_ref(&own.note), "new");
    let patch = ballot.patch(Some("7")).unwrap();
    assert_eq!(
        (ballot.role(), ballot.next_move()),
        (Role::ALONE, Some(Release))
    );
    let annotations = patch["metadata"]["annotations"].as_object().unwrap();
    assert_eq!(annotations.values().collect::<Vec<_>>(), [&Value::Null]);
}
