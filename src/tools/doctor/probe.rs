//! A pod created as a dry run, which must come back with the reference.

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Resource,
    api::PostParams,
    core::{Request, Status as Refusal},
};
use serde_json::{Value, json};

use super::{Scope, gather::Reader, pods::Workload, server::POD_WEBHOOK};
use crate::{
    k8s::api,
    tools::findings::{Finding, Seen, Status},
};

pub const LINK: &str = "admission";
const NAME: &str = "pullkey-doctor";

pub struct Answer {
    pull_secrets: Seen<Vec<String>>,
    /// pullkey's own.
    warnings: Vec<String>,
}

pub async fn send(
    reader: &Reader<'_>,
    scope: &Scope<'_>,
    account: &str,
    image: Option<&String>,
) -> Answer {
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
    if !answer
        .pull_secrets
        .as_ref()
        .is_err_and(api::Error::is_denial)
    {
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

/// Sent by hand, because the typed client drops warnings.
async fn create(reader: &Reader<'_>, pod: &Value) -> Answer {
    let mut warnings = Vec::new();
    let exchange = async {
        let params = PostParams {
            dry_run: true,
            ..PostParams::default()
        };
        let request = Request::new(Pod::url_path(&(), Some(reader.namespace)))
            .create(&params, pod.to_string().into())
            .map_err(kube::Error::BuildRequest)?;
        let (head, body) = reader
            .client
            .send(request.map(Into::into))
            .await?
            .into_parts();
        let headers = head.headers.get_all("warning").iter();
        warnings.extend(headers.filter_map(|header| own_warning(header.as_bytes())));
        let body = body.collect_bytes().await?;
        if head.status.is_success() {
            let pod = serde_json::from_slice(&body).map_err(kube::Error::SerdeError)?;
            Ok(Workload::of(pod).pull_secrets)
        } else {
            let refusal: Refusal =
                serde_json::from_slice(&body).map_err(kube::Error::SerdeError)?;
            Err(kube::Error::Api(refusal.boxed()))
        }
    };
    let pull_secrets = api::call(exchange).await;
    Answer {
        pull_secrets,
        warnings,
    }
}

/// From `299 - "pullkey: text"`.
fn own_warning(header: &[u8]) -> Option<String> {
    let text: String = serde_json::from_slice(header.strip_prefix(b"299 - ")?).ok()?;
    text.starts_with("pullkey: ").then(|| api::redact(&text))
}

impl Answer {
    pub fn pull_secrets(&self) -> &[String] {
        self.pull_secrets.as_deref().unwrap_or_default()
    }

    pub fn judge(&self, secret: &str, patched: bool) -> Finding {
        let warnings = self.warnings.join(" ");
        let (status, message) = match &self.pull_secrets {
            _ if !patched => (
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
            Ok(names) if names.iter().any(|name| name == secret) => (
                if warnings.is_empty() {
                    Status::Ok
                } else {
                    Status::Warning
                },
                format!("A dry-run pod came back with {secret}."),
            ),
            Ok(_) if warnings.is_empty() => (
                Status::Failed,
                format!(
                    "A dry-run pod came back without {secret}. If the links above hold, the API \
                     server cannot reach the webhook: check firewalls and NetworkPolicies in front of its port."
                ),
            ),
            Ok(_) => (
                Status::Failed,
                format!("A dry-run pod came back without {secret}."),
            ),
        };
        status.on(LINK, format!("{message} {warnings}").trim_end())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_pullkeys_own_part_in_an_answer_is_held_against_it() {
        let refused = |message| {
            Err(api::Error::Refused(
                Refusal::failure(message, "Forbidden").boxed(),
            ))
        };
        let with = |name: &str| Ok(vec![name.to_owned()]);
        for (pull_secrets, warning, status, words) in [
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
            let warnings = Vec::from_iter(own_warning(format!("299 - \"{warning}\"").as_bytes()));
            Answer {
                pull_secrets,
                warnings,
            }
            .judge("acr-pull", true)
            .assert(status, words);
        }
    }
}
