//! Programs that get less from a Secret than it is granted, because they use only one of its tokens.

use secrecy::ExposeSecret;

use super::state::{Judgement, Trials};
use crate::{
    azure::claims::Claims,
    rules::{access::packing, secret::credential::Credential},
    tools::{
        cluster::namespace::NamespaceState,
        finding::{Finding, Link, Status},
    },
};

/// How many of the repositories that are left out a message names.
const MAX_NAMED: usize = 30;

/// The credential's repositories for which the token under the host's own key has no room.
pub fn beyond_first_token(held: &Credential) -> Vec<&str> {
    let names: Vec<_> = held.names.iter().map(String::as_str).collect();
    let claims = Claims::of(&held.password);
    // A token that states its names also shows how long it would be without them.
    let overhead = claims
        .repositories()
        .map_or(packing::USUAL_OVERHEAD, |named| {
            let length = held.password.expose_secret().len();
            length.saturating_sub(packing::length_of(&named))
        });
    let mut groups = packing::pack(&names, overhead);
    if groups.len() == 1 {
        return Vec::new();
    }
    let first = claims.repositories().unwrap_or(groups.swap_remove(0).names);
    names
        .into_iter()
        .filter(|name| !first.contains(name))
        .collect()
}

pub fn list(names: &[&str]) -> String {
    match names.split_at_checked(MAX_NAMED) {
        Some((shown, more @ [_, ..])) => format!("{} and {} more", shown.join(", "), more.len()),
        _ => names.join(", "),
    }
}

/// Image Updater takes whichever key that starts with the host it finds first, in a random order.
#[expect(clippy::unnecessary_wraps, reason = "every check has this type")]
pub(super) fn image_updater(state: &NamespaceState, trials: &Trials) -> Judgement {
    let Some(configuration) = &trials.image_updater else {
        return Ok(Vec::new());
    };
    let secret = &state.secret.name;
    let is_named = configuration.contains(&format!("pullsecret:{}/{secret}", state.policy.name));
    // An Application or an ImageUpdater object can name the Secret too.
    let status = if is_named {
        Status::Failed
    } else {
        Status::Warning
    };
    let warn = |held: &Credential| -> Finding {
        let message = format!(
            "{secret} has several keys for {}, and Image Updater picks one at random, so its polls \
             with this Secret often fail. Give this namespace an entry of its own, for the whole \
             registry or for up to about 40 repositories.",
            held.server
        );
        status.on(Link::ImageUpdater, message)
    };
    let split = state
        .secret
        .credentials
        .iter()
        .filter(|held| !held.paths.is_empty());
    Ok(split.map(warn).collect())
}
