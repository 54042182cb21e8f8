//! What a token can do, and whether a namespace may have it.
//!
//! ACR answers 200 for a token that can do nothing, and for one that can delete everything.

use super::{claims::Claims, explain::GRANT_A_ROLE};
use crate::{
    config::{Host, Rights},
    rules::problem::{Kind, Problem},
};

/// Listing tags, which Flux does, needs more than `pull`.
pub const PULL_ACTIONS: &str = "pull,metadata_read";

pub const PROBE_ACTIONS: &str = "pull,metadata_read,push,delete,metadata_write";

#[derive(Debug, Default)]
pub struct Assessment {
    /// What the token is known to be able to do, as repository actions.
    pub actions: Vec<String>,
    /// Why it may not do all that is wanted of it, though it is worth handing out.
    pub doubt: Option<Problem>,
}

/// Judges an access token that was asked to pull and list `repositories`.
pub fn of_scoped(
    server: &Host,
    repositories: &[String],
    claims: &Claims,
) -> Result<Assessment, Problem> {
    let cannot = |action| -> Vec<&str> {
        let lacks = |name: &&str| {
            claims
                .actions_on(name)
                .is_some_and(|actions| !actions.contains(&action))
        };
        repositories
            .iter()
            .map(String::as_str)
            .filter(lacks)
            .collect()
    };
    let refused = |verb, names: &[&str]| {
        let names = names.join(", ");
        Kind::Refused.because(format!(
            "The identity cannot {verb} {names} on {server}. {GRANT_A_ROLE}."
        ))
    };
    let (cannot_pull, cannot_list) = (cannot("pull"), cannot("metadata_read"));
    if cannot_pull.len() == repositories.len() {
        return Err(refused("pull", &cannot_pull));
    }
    let doubt = [("pull", cannot_pull), ("list the tags of", cannot_list)]
        .into_iter()
        .find(|(_, names)| !names.is_empty())
        .map(|(verb, names)| refused(verb, &names));
    let granted = repositories
        .iter()
        .filter_map(|name| claims.actions_on(name))
        .flatten();
    Ok(Assessment {
        actions: distinct(granted),
        doubt,
    })
}

/// Judges a legacy registry's refresh token by the permissions that it lists.
pub fn of_permissions(
    server: &Host,
    rights: &Rights,
    permissions: &[&str],
) -> Result<Assessment, Problem> {
    let actions = permissions.iter().flat_map(|permission| -> &[&str] {
        match permission.to_ascii_lowercase().as_str() {
            "read" => &["pull"],
            "write" => &["push"],
            "delete" => &["delete"],
            "metadata/read" => &["metadata_read"],
            "metadata/write" => &["metadata_write"],
            "*" => &["pull", "metadata_read", "push", "delete", "metadata_write"],
            _ => &[],
        }
    });
    let actions = within_rights(server, rights, distinct(actions.copied()))?;
    if actions.iter().any(|action| action == "pull") {
        return Ok(Assessment {
            actions,
            doubt: None,
        });
    }

    Err(Kind::Refused.because(format!(
        "The identity's role on {server} cannot pull. {GRANT_A_ROLE}."
    )))
}

/// Judges a refresh token that lists no permissions by what it was granted on the
/// `probes`. A role whose condition names other repositories does not show there.
pub fn of_probe(
    server: &Host,
    rights: &Rights,
    probes: &[String],
    token: &Claims,
) -> Result<Assessment, Problem> {
    let granted: Option<Vec<_>> = probes.iter().map(|name| token.actions_on(name)).collect();
    let Some(actions) = granted else {
        let doubt = Kind::Unavailable.because(format!(
            "The tokens of {server} do not say what they can do, so they are handed out \
             unchecked. List `repositories` to be sure that they cannot push."
        ));
        return Ok(Assessment {
            actions: Vec::new(),
            doubt: Some(doubt),
        });
    };
    let actions = within_rights(server, rights, distinct(actions.concat()))?;
    let doubt = (!actions.iter().any(|action| action == "pull")).then(|| {
        Kind::Refused.because(format!(
            "The identity cannot pull from {server}, unless its role is limited to certain \
             repositories: if so, list them or their prefix under `repositories` (`pullkey check \
             --image` tells). {GRANT_A_ROLE}."
        ))
    });
    Ok(Assessment { actions, doubt })
}

fn within_rights(
    server: &Host,
    rights: &Rights,
    actions: Vec<String>,
) -> Result<Vec<String>, Problem> {
    let writes = |action: &&str| matches!(*action, "push" | "delete" | "metadata_write" | "*");
    let excess: Vec<_> = actions.iter().map(String::as_str).filter(writes).collect();
    if excess.is_empty() || *rights == Rights::Any {
        return Ok(actions);
    }
    Err(Kind::Withheld.because(format!(
        "The token for {server} is withheld, because the identity can also {}. List `repositories` to \
         get a token that can only pull them, or use a pull-only identity. `allowPush: true` \
         hands it out as it is.",
        excess.join(", ")
    )))
}

fn distinct<'a>(actions: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let mut distinct = Vec::new();
    for action in actions.into_iter().map(str::to_ascii_lowercase) {
        if !distinct.contains(&action) {
            distinct.push(action);
        }
    }
    distinct
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::{Value, json};

    use super::*;
    use crate::{
        config::{Grant, Settings},
        rules::access::scope::PROBE,
    };

    fn grant(keys: &str) -> Arc<Grant> {
        Settings::example(&format!("registries: [{{server: a.azurecr.io, {keys}}}]"))
            .grants
            .remove(0)
    }

    /// Whether there is a doubt, or the kind of refusal.
    fn outcome(result: Result<Assessment, Problem>) -> Result<bool, Kind> {
        result
            .map(|assessment| assessment.doubt.is_some())
            .map_err(|problem| problem.kind)
    }

    #[test]
    fn a_legacy_token_must_pull_and_must_not_write() {
        let judge = |keys, claims: Value| {
            outcome(of_permissions(
                &grant(keys).server,
                &grant(keys).rights,
                &Claims::from(claims).permissions().unwrap(),
            ))
        };
        let with = |actions: &[&str]| json!({ "permissions": { "actions": actions } });
        assert_eq!(judge("", with(&["read", "metadata/read"])), Ok(false));
        assert_eq!(judge("", with(&["metadata/read"])), Err(Kind::Refused));
        assert_eq!(judge("", with(&["read", "delete"])), Err(Kind::Withheld));
        assert_eq!(
            judge("allowPush: true", with(&["read", "write"])),
            Ok(false)
        );
        let capitals =
            json!({ "Permissions": { "Actions": ["read", "write"], "NotActions": null } });
        assert_eq!(judge("", capitals), Err(Kind::Withheld));
    }

    #[test]
    fn a_probe_withholds_what_it_sees_writing_and_doubts_what_it_cannot_see() {
        let judge = |claims: Value| {
            outcome(of_probe(
                &grant("").server,
                &Rights::PullOnly,
                &[PROBE.into()],
                &claims.into(),
            ))
        };
        let with = |actions: &[&str]| json!({ "access": [{ "name": PROBE, "actions": actions }] });
        assert_eq!(judge(with(&["pull"])), Ok(false));
        assert_eq!(judge(with(&["pull", "push"])), Err(Kind::Withheld));
        assert_eq!(judge(with(&[])), Ok(true));
        assert_eq!(judge(json!({})), Ok(true));
    }

    #[test]
    fn a_scoped_token_is_kept_while_it_can_pull_anything() {
        let judge = |a: &[&str], b: &[&str]| {
            let claims =
                json!({ "access": [{ "Name": "a", "Actions": a }, { "name": "b", "actions": b }] });
            outcome(of_scoped(
                &grant("").server,
                &["a".into(), "b".into()],
                &claims.into(),
            ))
        };
        let both = ["pull", "metadata_read"];
        assert_eq!(judge(&both, &both), Ok(false));
        assert_eq!(judge(&both, &["pull"]), Ok(true));
        assert_eq!(judge(&both, &[]), Ok(true));
        assert_eq!(judge(&[], &[]), Err(Kind::Refused));
    }
}
