//! Judges the dry-run pod, which must come back with the reference.

use k8s_openapi::api::core::v1::Pod;

use super::{Scope, gather::Reader};
use crate::{
    k8s::api::Reply,
    rules::{
        access::scope::samples,
        admission::{exemption::Exemption, registration::POD_WEBHOOK},
    },
    tools::{
        findings::{Finding, Status},
        probe::{NAME, Probe, pull_secrets},
    },
};

pub const LINK: &str = "admission";

pub async fn send(
    reader: &Reader<'_>,
    scope: &Scope<'_>,
    account: &str,
    image: Option<&String>,
) -> Reply<Pod> {
    // A policy on registries is likeliest to accept one that the namespace uses.
    let granted = scope.grants.and_then(<[_]>::first).map(|grant| {
        let repository = samples(&grant.rights).into_iter().next();
        format!(
            "{}/{}:1",
            grant.server,
            repository.as_deref().unwrap_or(NAME)
        )
    });
    // A pod with a list of its own inherits nothing, so only the webhook can add the reference.
    let may_list = !scope
        .account(account)
        .is_some_and(|account| account.limits_secrets);
    let probe = Probe {
        namespace: reader.namespace,
        account,
        image: &image
            .cloned()
            .or(granted)
            .unwrap_or_else(|| format!("{NAME}:1")),
        labels: None,
        pull_secrets: &Vec::from_iter(may_list.then(|| NAME.into())),
    };
    probe.send(reader.client).await
}

/// The name of a Secret that is not there yet: only pullkey both adds one, and warns.
pub fn late_secret(answer: &Reply<Pod>) -> Option<String> {
    let [own, added] = pull_secrets(answer).try_into().ok()?;
    (own == NAME && !answer.warnings.is_empty()).then_some(added)
}

/// `is_owed` is whether the namespace is known to be granted something.
pub fn judge(
    answer: &Reply<Pod>,
    secret: &str,
    exemption: Option<Exemption>,
    is_owed: bool,
) -> Finding {
    let warnings = answer.warnings.join(" ");
    let without = |why| {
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
        Ok(_) => without(
            " If the links above hold, the API server cannot reach the webhook: check firewalls \
             and NetworkPolicies in front of its port.",
        ),
    };
    status.on(LINK, format!("{message} {warnings}").trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{k8s::api, tools::findings::object};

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
