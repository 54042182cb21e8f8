//! Judges the dry-run pod, which must come back with the reference.

use kube::ResourceExt;

use super::state::{Judgement, Trials};
use crate::{
    k8s::api::Reply,
    rules::{
        admission::{backstop::MARKER, exemption::Exemption, registration::POD_WEBHOOK},
        stuck::fields::Pod,
    },
    tools::{
        cluster::{
            dry_run_pod::{NAME, pull_secrets},
            namespace::{NamespaceState, SecretClues},
        },
        finding::{Finding, Link, Status},
    },
};

const UNREACHABLE: &str = "If the links above hold, the API server cannot reach the webhook: check firewalls \
    and NetworkPolicies in front of its port.";

#[expect(clippy::unnecessary_wraps, reason = "every check has this type")]
pub fn check(state: &NamespaceState, trials: &Trials) -> Judgement {
    let is_owed = state.policy.grants().is_some() || !state.secret.recorded.is_empty();
    let exemption = state.exemption_of(&trials.account);
    Ok(vec![judge(
        &trials.dry_run,
        &state.secret.name,
        exemption,
        is_owed,
    )])
}

/// What the dry run shows of the Secret's name.
pub fn secret_clues(answer: &Reply<Pod>) -> SecretClues {
    let on_new_pod = pull_secrets(answer);
    // Only pullkey both adds a Secret, and warns.
    let late = match &on_new_pod[..] {
        [own, added] if own == NAME && !answer.warnings.is_empty() => Some(added.clone()),
        _ => None,
    };
    SecretClues {
        name: None,
        on_new_pod,
        late,
    }
}

/// `is_owed` is whether the namespace is known to be granted something.
fn judge(
    answer: &Reply<Pod>,
    secret: &str,
    exemption: Option<Exemption>,
    is_owed: bool,
) -> Finding {
    let warnings = answer.warnings.join("; ");
    let without = |why: &str| {
        (
            Status::Failed,
            format!("A dry-run pod came back without {secret}.{why}"),
        )
    };
    let (status, message) = match &answer.object {
        _ if exemption == Some(Exemption::SystemNamespace) => (
            Status::NotChecked,
            "Pods are never patched in this namespace.".into(),
        ),
        Err(error) if error.to_string().contains(POD_WEBHOOK) => (
            Status::Failed,
            format!(
                "New pods are refused: {error}. Bring pullkey back, or set failurePolicy: Ignore."
            ),
        ),
        Err(error) => (
            Status::NotChecked,
            format!("A dry-run pod was refused, and not by pullkey: {error}."),
        ),
        Ok(pod) if pod.annotations().contains_key(MARKER) => (
            Status::Failed,
            format!("Only the backstop has seen a dry-run pod. {UNREACHABLE}"),
        ),
        Ok(_) if pull_secrets(answer).iter().any(|name| name == secret) => (
            if warnings.is_empty() {
                Status::Ok
            } else {
                Status::Warning
            },
            format!("A dry-run pod came back with {secret}."),
        ),
        Ok(_) if !warnings.is_empty() => without(""),
        Ok(_) if exemption.is_some() => without(" Its account has opted out."),
        Ok(_) if !is_owed => {
            without(" With your rights, pullkey cannot tell whether it should have it.")
        }
        Ok(_) => without(&format!(" {UNREACHABLE}")),
    };
    status.on(Link::Admission, format!("{message} {warnings}").trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{k8s::api, tools::finding::object};

    #[test]
    fn only_pullkeys_own_part_in_an_answer_is_held_against_it() {
        let refused = |message| {
            Err(api::Error::Refused(
                kube::core::Status::failure(message, "Forbidden").boxed(),
            ))
        };
        let with = |name: &str| {
            Ok(object(&format!(
                "spec: {{imagePullSecrets: [{{name: {name}}}]}}"
            )))
        };
        for (object, warning, status, words) in [
            (with("acr-pull"), "", Status::Ok, "with acr-pull"),
            (
                with("acr-pull"),
                "somebody else's",
                Status::Ok,
                "with acr-pull",
            ),
            (
                with("acr-pull"),
                "pullkey: late",
                Status::Warning,
                "pullkey: late",
            ),
            (with(NAME), "", Status::Failed, "cannot reach the webhook"),
            (
                with(NAME),
                "pullkey: foreign",
                Status::Failed,
                "acr-pull. pullkey: foreign",
            ),
            (
                refused("exceeded quota"),
                "",
                Status::NotChecked,
                "not by pullkey: exceeded quota",
            ),
            (
                refused("failed calling webhook \"pods.admission.pullkey\""),
                "",
                Status::Failed,
                "New pods are refused",
            ),
        ] {
            let warnings =
                Vec::from_iter(api::own_warning(format!("299 - \"{warning}\"").as_bytes()));
            judge(&Reply { object, warnings }, "acr-pull", None, true).assert(status, words);
        }
        let unpatched = Reply {
            object: with(NAME),
            warnings: Vec::new(),
        };
        judge(
            &unpatched,
            "acr-pull",
            Some(Exemption::AccountOptedOut),
            true,
        )
        .assert(Status::Failed, "opted out");
    }
}
