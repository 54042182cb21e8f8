//! What a namespace may pull, by its own Secret, for a tenant who may not read the policy.

use anyhow::{Context, Result};
use kube::Client;

use super::{Access, AccessReport, Holder};
use crate::{
    rules::{
        access::{image::Image, scope},
        secret::terms::IdentityKind,
    },
    tools::{
        cluster::{
            installation::{self, Location},
            namespace::{PullSecret, SecretClues},
        },
        finding::{Link, Status},
    },
};

/// Whether the user lacks the rights to read the installed policy.
pub async fn is_policy_hidden(client: &Client, location: Option<&Location>) -> bool {
    match installation::find(client, location).await {
        Err(error) => error.is_denial(),
        Ok(found) => found.iter().any(|one| {
            let settings = one.settings.as_ref();
            settings.is_err_and(|finding| finding.status == Status::NotChecked)
        }),
    }
}

pub async fn report(
    client: &Client,
    namespace: &str,
    image: Option<&Image<'_>>,
) -> Result<AccessReport> {
    let secret = PullSecret::read(client, namespace, SecretClues::default()).await;
    secret.observed.with_context(|| {
        format!(
            "you need the `edit` role in {namespace}, or the right to read pullkey's configuration"
        )
    })?;
    let source = if secret.recorded.is_empty() {
        format!(
            "{namespace} has no credential from pullkey. `pullkey doctor -n {namespace}` says why."
        )
    } else {
        format!(
            "This comes from Secret {}, since you may not read pullkey's configuration.",
            secret.name
        )
    };
    let (mut registries, mut findings) = (Vec::new(), vec![Status::Ok.on(Link::Secret, source)]);
    for (server, terms) in secret.recorded {
        let Some(rights) = terms.rights else {
            let message =
                format!("Its entry for {server} states its rights from the next renewal on.");
            findings.push(Status::NotChecked.on(Link::Secret, message));
            continue;
        };
        if image.is_none_or(|image| {
            image.host.parse() == Ok(server.clone()) && scope::matches(&rights, image.repository)
        }) {
            registries.push(Access {
                server,
                identity: terms.identity.name,
                entry: None,
                repositories: rights.patterns().map(Into::into),
                rights,
                is_static: terms.identity.kind == IdentityKind::Static,
            });
        }
    }
    let holder = (!registries.is_empty()).then(|| Holder {
        namespace: namespace.into(),
        registries,
        refusals: Vec::new(),
    });
    Ok(AccessReport {
        namespaces: Vec::from_iter(holder),
        changes: Vec::new(),
        findings,
    })
}
