//! A pair that pullkey makes, and keeps in a Secret that every replica follows.
//!
//! Each certificate has a CA of its own whose key is dropped after one signature, so there is no
//! CA key to steal. Any replica may replace the Secret: the resource version picks the winner.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{
    ByteString,
    api::core::v1::{Secret, ServiceAccount},
};
use kube::{
    Api, Client, Resource,
    api::{ObjectMeta, Patch, PatchParams},
};
use secrecy::ExposeSecret;
use tokio::{sync::watch, time::timeout};
use tracing::{info, warn};

use crate::{
    config::MANAGED_BY,
    k8s::{
        api,
        certificate::{Pair, issue, service_host},
        watch::follow,
    },
    rules::{MANAGER, credential::until, secret::is_ours},
    server::cache::Replica,
};

const CERTIFICATE: &str = "tls.crt";
const KEY: &str = "tls.key";
const AUTHORITY: &str = "ca.crt";
const RETRY: Duration = Duration::from_secs(3);
/// Expiry follows the wall clock, which a long monotonic sleep does not.
const RECHECK: Duration = Duration::from_mins(1);

pub async fn keep(
    client: Client,
    own: Replica,
    validity: Duration,
    offer: watch::Sender<Option<Arc<Pair>>>,
) {
    let name = format!("{}-tls", own.name);
    let host = service_host(&own.name, &own.namespace);
    let mut latest = follow(
        Api::<Secret>::namespaced(client.clone(), &own.namespace),
        &name,
    );
    latest.changed().await.ok();
    let mut reported = None;
    loop {
        let secret = latest.borrow_and_update().clone();
        let pair = secret.as_ref().and_then(|secret| open(secret, &host));
        let left = pair
            .as_ref()
            .map(|pair| until(pair.expires_at, Timestamp::now()));
        let mut rest = left
            .unwrap_or_default()
            .saturating_sub(validity / 3)
            .min(RECHECK);
        if pair.is_some() && offer.borrow().as_deref() != pair.as_ref() {
            offer.send_replace(pair.map(Arc::new));
        }
        if rest.is_zero() {
            rest = RETRY;
            let failure = replace(&client, &own, &name, secret, &host, validity)
                .await
                .err();
            if let Some(why) = failure.as_ref().filter(|_| failure != reported) {
                warn!(
                    "cannot write a certificate to Secret {}/{name}: {why}",
                    own.namespace
                );
            }
            reported = failure;
        }
        timeout(rest, latest.changed()).await.ok();
    }
}

/// The pair in `secret`, if it is a good one for `host`.
pub fn open(secret: &Secret, host: &str) -> Option<Pair> {
    let data = |key| Some(secret.data.as_ref()?.get(key)?.0.as_slice());
    let pair = Pair::parse(data(CERTIFICATE)?, data(KEY)?, Some(data(AUTHORITY)?)).ok()?;
    pair.is_for(host).then_some(pair)
}

async fn replace(
    client: &Client,
    own: &Replica,
    name: &str,
    old: Option<Secret>,
    host: &str,
    validity: Duration,
) -> Result<(), String> {
    if old.as_ref().is_some_and(|old| !is_ours(&old.metadata)) {
        return Err(
            "it is not pullkey's; delete it, or serve it with --tls-cert and --tls-key".into(),
        );
    }
    let issued = issue(host, Timestamp::now(), validity).map_err(|error| error.to_string())?;
    // Owned by our account, so that it goes when pullkey is uninstalled.
    let accounts = Api::<ServiceAccount>::namespaced(client.clone(), &own.namespace);
    let account = api::call(accounts.get_opt(&own.name))
        .await
        .map_err(|error| error.to_string())?;
    let data = [
        (CERTIFICATE, issued.certificate.as_str()),
        (KEY, issued.key.expose_secret()),
        (AUTHORITY, issued.authority.as_str()),
    ];
    let secret = Secret {
        metadata: ObjectMeta {
            name: Some(name.into()),
            labels: Some([(MANAGED_BY.into(), MANAGER.into())].into()),
            owner_references: account
                .and_then(|account| account.owner_ref(&()))
                .map(|owner| vec![owner]),
            resource_version: Some(
                old.and_then(|old| old.metadata.resource_version)
                    .unwrap_or(api::ABSENT.to_string()),
            ),
            ..ObjectMeta::default()
        },
        type_: Some("kubernetes.io/tls".into()),
        data: Some(
            data.map(|(key, pem)| (key.into(), ByteString(pem.into())))
                .into(),
        ),
        ..Secret::default()
    };
    let secrets = Api::<Secret>::namespaced(client.clone(), &own.namespace);
    match api::call(secrets.patch(
        name,
        &PatchParams::apply(MANAGER).force(),
        &Patch::Apply(secret),
    ))
    .await
    {
        Ok(_) => info!("made a new CA and serving certificate"),
        // Another replica was first, and the watch is bringing its pair.
        Err(error) if error.is_conflict() => {}
        Err(error) => return Err(error.to_string()),
    }
    Ok(())
}
