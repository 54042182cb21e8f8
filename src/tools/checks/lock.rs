//! Whether the labels that choose a grant can be set only by those who are allowed to.

use kube::ResourceExt;

use super::state::Judgement;
use crate::{
    rules::access::policy::labels_read,
    tools::{
        cluster::{
            lock::{EXCEPTED, keys_in},
            policy::NamespacePolicy,
            server::ServerState,
        },
        finding::{Link, Status},
    },
};

pub(super) fn check(state: &ServerState, _: Option<&NamespacePolicy>) -> Judgement {
    let settings = state.installation.settings.as_ref();
    let read = labels_read(settings.map_err(|_| "Needs the configuration.")?);
    if read.is_empty() {
        return Ok(vec![
            Status::Ok.on(Link::Lock, "No grant depends on a label."),
        ]);
    }
    let locked = state.locked_labels.as_ref()?;
    let mut registration = state.registration.as_ref()?.iter();
    let excepted = registration.find_map(|one| one.annotations().get(EXCEPTED));
    let excepted = keys_in(excepted.map(String::as_str));
    let judge = |key: &String| {
        let (status, words) = if locked.contains(key) {
            (Status::Ok, "is locked.")
        } else if excepted.contains(key) {
            (
                Status::Ok,
                "is not locked: lockLabels.except says that something else guards it.",
            )
        } else {
            (Status::Warning, UNLOCKED)
        };
        status.on(Link::Lock, format!("The label {key} {words}"))
    };
    Ok(read.iter().map(judge).collect())
}

const UNLOCKED: &str = "is not locked, so whoever can label a namespace chooses its grant. `pullkey install` \
    with your values restores the lock, unless they have lockLabels.enabled: false. If something else guards the \
    label, list it in lockLabels.except.";
