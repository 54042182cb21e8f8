//! A pod created as a dry run, which must come back with the reference.

use k8s_openapi::api::core::v1::Pod;
use kube::{Resource, api::PostParams, core::Request};
use serde_json::{Value, json};

use super::{Scope, gather::Reader, pods::Workload};
use crate::{
    k8s::api::{self, Reply},
    rules::{exemption::Exemption, registration::POD_WEBHOOK},
    tools::findings::{Finding, Status},
};

pub const LINK: &str = "admission";
const NAME: &str = "pullkey-doctor";

pub async fn send(
    reader: &Reader<'_>,
    scope: &Scope<'_>,
    account: &str,
    image: Option<&String>,
) -> Reply<Pod> {
    // A policy on registries is likeliest to accept one that the namespace uses.
    let granted = scope
        .grants
        .and_then(<[_]>::first)
        .map(|grant| format!("{}/{NAME}:1", grant.server));
    let image = image
        .cloned()
        .or(granted)
        .unwrap_or_else(|| format!("{NAME}:1"));
    let mut pod = manifest(account, &image);
    // A pod with a list of its own inherits nothing, so only the webhook can add the reference.
    if !scope
        .account(account)
        .is_some_and(|account| account.limits_secrets)
    {
        pod["spec"]["imagePullSecrets"] = json!([{ "name": NAME }]);
    }
    // Without resources, a LimitRange supplies some that it accepts. With none, a quota may insist.
    let answer = create(reader, &pod).await;
    if !answer.object.as_ref().is_err_and(api::Error::is_denial) {
        return answer;
    }
    let little = json!({ "cpu": "1m", "memory": "4Mi", "ephemeral-storage": "1Mi" });
    pod["spec"]["containers"][0]["resources"] = json!({ "requests": little, "limits": little });
    create(reader, &pod).await
}

/// Passes the `restricted` Pod Security level.
fn manifest(account: &str, image: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "generateName": format!("{NAME}-") },
        "spec": {
            "serviceAccountName": account,
            "automountServiceAccountToken": false,
            "securityContext": { "runAsNonRoot": true, "seccompProfile": { "type": "RuntimeDefault" } },
            "containers": [{
                "name": NAME,
                "image": image,
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "readOnlyRootFilesystem": true,
                    "capabilities": { "drop": ["ALL"] },
                },
            }],
        },
    })
}

async fn create(reader: &Reader<'_>, pod: &Value) -> Reply<Pod> {
    let params = PostParams {
        dry_run: true,
        ..PostParams::default()
    };
    let pods = Request::new(Pod::url_path(&(), Some(reader.namespace)));
    api::send(reader.client, pods.create(&params, pod.to_string().into())).await
}

pub fn pull_secrets(answer: &Reply<Pod>) -> Vec<String> {
    let pod = answer.object.as_ref().cloned().unwrap_or_default();
    Workload::of(pod).pull_secrets
}

pub fn judge(answer: &Reply<Pod>, secret: &str, exemption: Option<Exemption>) -> Finding {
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
    use crate::tools::findings::object;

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
            judge(&Reply { object, warnings }, "acr-pull", None).assert(status, words);
        }
        let unpatched = Reply {
            object: with(NAME),
            warnings: Vec::new(),
        };
        judge(&unpatched, "acr-pull", Some(Exemption::AccountOptedOut))
            .assert(Status::Failed, "opted out");
    }
}
