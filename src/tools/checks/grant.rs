//! What the policy gives a namespace, and why it gives no more.

use crate::{
    config::Host,
    rules::access::grants::Decision,
    tools::finding::{Finding, Link, Status},
};

pub const UNKNOWN_PASSWORD: &str =
    "pullkey does not know whether a static password is valid, or whether it can push.";

/// Why a namespace that has opted in is granted nothing, unless no entry matches it at all.
pub fn why_nothing(decisions: &[Decision]) -> Option<String> {
    let why = |made: &Decision| match &made.dropped[..] {
        [] => format!(
            "registries[{}] denies it access to {}.",
            made.entry, made.server
        ),
        dropped => dropped.join(" "),
    };
    let reasons: Vec<_> = decisions.iter().map(why).collect();
    (!reasons.is_empty()).then(|| reasons.join(" "))
}

/// A warning for each pattern that could not be filled in.
pub fn dropped(link: Link, decisions: &[Decision]) -> Vec<Finding> {
    let sentences = decisions.iter().flat_map(|made| &made.dropped);
    sentences
        .map(|sentence| Status::Warning.on(link, sentence))
        .collect()
}

/// A reminder for somebody who is about to hand out a password that is copied as it is.
pub fn static_login(name: &str, server: &Host) -> Finding {
    let copied = format!("The password of {name} for {server} is copied as it is.");
    let message = format!("{copied} {UNKNOWN_PASSWORD} To revoke it, rotate it.");
    Status::Ok.on(Link::Static, message)
}
