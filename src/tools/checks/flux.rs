//! Flux objects that poll a granted registry anonymously, or with too few of the Secret's tokens.
//! Flux never falls back to `default`.

use super::{
    readers,
    state::{Judgement, NotChecked, Trials},
};
use crate::tools::{
    cluster::{
        flux::{FluxObject, HELM},
        namespace::NamespaceState,
    },
    finding::{Finding, Link, Status},
};

pub fn check(state: &NamespaceState, trials: &Trials) -> Judgement {
    judge(state, trials.flux.as_ref()?)
}

fn judge(state: &NamespaceState, objects: &[FluxObject]) -> Judgement {
    let polling = objects.iter().filter(|one| state.policy.serves(&one.host));
    let mut faults = Vec::new();
    for object in polling.clone() {
        faults.extend(fault(object, state)?);
    }
    let message = match polling.count() {
        _ if !faults.is_empty() => return Ok(faults),
        0 => "No Flux object here polls a granted registry.".into(),
        count => {
            format!(
                "Each object that polls a granted registry names a credential. Objects checked: {count}."
            )
        }
    };
    Ok(vec![Status::Ok.on(Link::Flux, message)])
}

fn fault(object: &FluxObject, state: &NamespaceState) -> Result<Option<Finding>, NotChecked> {
    let FluxObject {
        kind, name, host, ..
    } = object;
    let lack = match &object.account {
        _ if object.secret.is_some() => return Ok(lacking_charts(object, state)),
        _ if object.has_provider => return Ok(None),
        None => "names no credential".into(),
        Some(account) => {
            state.accounts.as_ref()?;
            let found = state.service_account(account);
            let listed = found.and_then(|found| found.image_pull_secrets.as_ref());
            if listed.is_some_and(|listed| !listed.is_empty()) {
                return Ok(None);
            }
            format!("names ServiceAccount {account}, which has no pull secret")
        }
    };
    // One that is ready has found a registry that allows anonymous pulls.
    let status = if object.ready {
        Status::Warning
    } else {
        Status::Failed
    };
    let secret = &state.secret.name;
    let message = format!(
        "{kind} {name} polls {host} but {lack}. Add to its spec: secretRef: {{name: {secret}}}"
    );
    Ok(Some(status.on(Link::Flux, message)))
}

/// A `HelmRepository` looks up the host alone, and so never finds a further token.
fn lacking_charts(object: &FluxObject, state: &NamespaceState) -> Option<Finding> {
    let (secret, name) = (&state.secret, &object.name);
    let uses_ours = object.kind == HELM && object.secret.as_ref() == Some(&secret.name);
    let mut credentials = secret.credentials.iter();
    let held = credentials.find(|held| uses_ours && *held.server == *object.host)?;
    let mut lacking = readers::beyond_first_token(held);
    lacking.retain(|name| object.path.is_empty() || name.starts_with(&format!("{}/", object.path)));
    let message = format!(
        "{HELM} {name} uses only the first token in {}, so it cannot pull {}. Use an OCIRepository for \
         each chart, or list the charts by name in the grant: they go first.",
        secret.name,
        readers::list(&lacking)
    );
    (!lacking.is_empty()).then(|| Status::Warning.on(Link::Flux, message))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools::{cluster::namespace::with_example, finding::object};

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
                "checked: 1",
            ),
            (
                oci,
                "url: 'oci://a.azurecr.io/x', provider: azure",
                Status::Ok,
                "checked: 1",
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
                "checked: 1",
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
            let sources = Vec::from_iter(FluxObject::of(kind, &found));
            with_example(accounts, |state| judge(&state, &sources)).unwrap()[0]
                .assert(status, words);
        }
    }
}
