//! The password with which the nodes pull an image that setup has built. Nothing renews it.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret};
use kube::{Api, Client, ResourceExt};

use super::{Finding, Status};
use crate::{k8s::api, rules::time::later};

pub const LINK: &str = "own image";
pub const EXPIRES_AT: &str = "pullkey/password-expires-at";
const NOTICE: Duration = Duration::from_hours(31 * 24);
const REMEDY: &str = "and without it a new node cannot start pullkey. `pullkey setup --install`, with the flags that you used before, replaces it.";

pub fn secret_name(installation: &str) -> String {
    format!("{installation}-image")
}

pub fn expiry(secret: &Secret) -> Option<Timestamp> {
    secret.annotations().get(EXPIRES_AT)?.parse().ok()
}

/// From when the tools warn, setup replaces it.
pub fn is_due(expires_at: Timestamp, now: Timestamp) -> bool {
    expires_at < later(now, NOTICE)
}

/// A finding only if it is due or missing. `own` is the namespace and the name of the installation.
pub async fn judge(client: &Client, own: (&str, &str), now: Timestamp) -> Option<Finding> {
    let (namespace, name) = (own.0, secret_name(own.1));
    let Some(secret) = api::call(Api::namespaced(client.clone(), namespace).get_opt(&name))
        .await
        .ok()?
    else {
        let deployment: Deployment =
            api::call(Api::namespaced(client.clone(), namespace).get(own.1))
                .await
                .ok()?;
        let listed = deployment.spec?.template.spec?.image_pull_secrets?;
        let message = format!("Secret {namespace}/{name} is missing, {REMEDY}");
        return listed
            .iter()
            .any(|one| one.name == name)
            .then(|| Status::Failed.on(LINK, message));
    };
    let expires_at = expiry(&secret).filter(|at| is_due(*at, now))?;
    let (status, verb) = if expires_at <= now {
        (Status::Failed, "expired")
    } else {
        (Status::Warning, "expires")
    };
    Some(status.on(
        LINK,
        format!("The password in Secret {namespace}/{name} {verb} at {expires_at}, {REMEDY}"),
    ))
}
