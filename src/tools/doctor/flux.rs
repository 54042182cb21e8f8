//! Flux objects that poll a granted registry anonymously. Flux never falls back to `default`.

use kube::{ResourceExt, api::DynamicObject};

use super::Scope;
use crate::{
    k8s::api,
    tools::findings::{Finding, Status, unseen},
};

pub const LINK: &str = "flux";
const HELM: &str = "HelmRepository";
/// Group, kind and plural.
pub const KINDS: [(&str, &str, &str); 3] = [
    (
        "image.toolkit.fluxcd.io",
        "ImageRepository",
        "imagerepositories",
    ),
    (
        "source.toolkit.fluxcd.io",
        "OCIRepository",
        "ocirepositories",
    ),
    ("source.toolkit.fluxcd.io", HELM, "helmrepositories"),
];

pub struct Source {
    kind: &'static str,
    name: String,
    host: String,
    /// Whether it names a Secret, or a provider that signs in by itself.
    has_credential: bool,
    account: Option<String>,
    ready: bool,
}

impl Source {
    /// `None` unless it polls a registry.
    pub fn of(kind: &'static str, object: &DynamicObject) -> Option<Self> {
        let spec = &object.data["spec"];
        let address = spec["image"]
            .as_str()
            .or_else(|| spec["url"].as_str()?.strip_prefix("oci://"))?;
        let mut conditions = object.data["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten();
        (spec["suspend"] != true).then_some(Self {
            kind,
            name: object.name_any(),
            host: address.split('/').next()?.into(),
            has_credential: spec["secretRef"]["name"].is_string()
                || spec["provider"]
                    .as_str()
                    .is_some_and(|provider| provider != "generic"),
            account: spec["serviceAccountName"]
                .as_str()
                .filter(|_| kind != HELM)
                .map(Into::into),
            ready: conditions
                .any(|condition| condition["type"] == "Ready" && condition["status"] == "True"),
        })
    }

    fn fault(&self, scope: &Scope) -> Option<Finding> {
        let Self {
            kind, name, host, ..
        } = self;
        let lack = match (&self.account, scope.accounts) {
            _ if self.has_credential => return None,
            (None, _) => "names no credential".into(),
            (Some(_), Err(error)) => return Some(unseen(LINK, error)),
            (Some(account), Ok(_)) => {
                let listed = scope
                    .raw_account(account)
                    .and_then(|found| found.image_pull_secrets.as_ref());
                if listed.is_some_and(|listed| !listed.is_empty()) {
                    return None;
                }
                format!("names ServiceAccount {account}, which has no pull secret")
            }
        };
        // One that is ready has found a registry that allows anonymous pulls.
        let status = if self.ready {
            Status::Warning
        } else {
            Status::Failed
        };
        Some(status.on(
            LINK,
            format!(
                "{kind} {name} polls {host} but {lack}. Add to its spec: secretRef: {{name: {}}}",
                scope.secret
            ),
        ))
    }
}

pub fn judge(scope: &Scope, sources: Result<&[Source], &api::Error>) -> Vec<Finding> {
    let sources: Vec<_> = match sources {
        Ok(sources) => sources
            .iter()
            .filter(|source| scope.serves(&source.host))
            .collect(),
        Err(error) => return vec![unseen(LINK, error)],
    };
    let faults: Vec<_> = sources
        .iter()
        .filter_map(|source| source.fault(scope))
        .collect();
    let message = match sources.len() {
        _ if !faults.is_empty() => return faults,
        0 => "No Flux object here polls a granted registry.".into(),
        count => {
            format!("Each object that polls a granted registry names a credential, of {count}.")
        }
    };
    vec![Status::Ok.on(LINK, message)]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools::{doctor::with_scope, findings::object};

    #[test]
    fn only_an_anonymous_poll_of_a_granted_registry_is_a_fault() {
        let accounts = "[{metadata: {name: full}, imagePullSecrets: [{name: acr-pull}]}, {metadata: {name: bare}}]";
        let (image, oci) = ("ImageRepository", "OCIRepository");
        for (kind, spec, status, words) in [
            (
                image,
                "image: a.azurecr.io/api",
                Status::Failed,
                "secretRef: {name: acr-pull}",
            ),
            (
                image,
                "image: a.azurecr.io/api, suspend: true",
                Status::Ok,
                "No Flux",
            ),
            (image, "image: quay.io/api", Status::Ok, "No Flux"),
            (
                image,
                "image: a.azurecr.io/api, secretRef: {name: x}",
                Status::Ok,
                "of 1",
            ),
            (
                oci,
                "url: 'oci://a.azurecr.io/x', provider: azure",
                Status::Ok,
                "of 1",
            ),
            (
                oci,
                "url: 'oci://a.azurecr.io/x', provider: generic",
                Status::Failed,
                "no credential",
            ),
            (
                oci,
                "url: 'oci://a.azurecr.io/x', serviceAccountName: full",
                Status::Ok,
                "of 1",
            ),
            (
                oci,
                "url: 'oci://a.azurecr.io/x', serviceAccountName: bare",
                Status::Failed,
                "no pull secret",
            ),
            (
                HELM,
                "url: 'oci://a.azurecr.io', serviceAccountName: full",
                Status::Failed,
                "no credential",
            ),
            (
                HELM,
                "url: 'https://a.azurecr.io/helm'",
                Status::Ok,
                "No Flux",
            ),
        ] {
            let found = object(&format!("{{metadata: {{name: x}}, spec: {{{spec}}}}}"));
            let sources = Vec::from_iter(Source::of(kind, &found));
            with_scope(accounts, |scope| judge(&scope, Ok(&sources)))[0].assert(status, words);
        }
    }
}
