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
use kube::{Api, Resource, api::ObjectMeta};
use secrecy::ExposeSecret;
use tokio::{sync::watch, time::timeout};
use tracing::{info, warn};

use crate::{
    config::MANAGED_BY,
    k8s::{
        api,
        certificate::{Pair, issue, service_host},
        secrets,
        secrets::ABSENT,
        store::version_of,
        watch::follow,
    },
    rules::{MANAGER, problem::LastComplaint, secret::is_ours, time::until},
    server::context::Context,
};

type Offer = watch::Sender<Option<Arc<Pair>>>;

const CERTIFICATE: &str = "tls.crt";
const KEY: &str = "tls.key";
const AUTHORITY: &str = "ca.crt";
const RETRY: Duration = Duration::from_secs(3);
/// Expiry follows the wall clock, which a long monotonic sleep does not.
const RECHECK: Duration = Duration::from_mins(1);

pub async fn keep(context: Arc<Context>, validity: Duration, offer: Offer) {
    let secrets = Api::namespaced(context.client.clone(), &context.replica.namespace);
    let name = format!("{}-tls", context.replica.name);
    let renew = |latest| renew(&context, &name, validity, latest, offer);
    follow(secrets, &name, renew).await;
}

async fn renew(
    context: &Context,
    name: &str,
    validity: Duration,
    mut latest: watch::Receiver<Option<Secret>>,
    offer: Offer,
) {
    let own = &context.replica;
    let host = service_host(&own.name, &own.namespace);
    latest.changed().await.ok();
    let mut complaint = LastComplaint::default();
    loop {
        let (secret, now) = (latest.borrow_and_update().clone(), Timestamp::now());
        let pair = secret.as_ref().and_then(|secret| open(secret, &host, now));
        let left = until(pair.as_ref().map_or(now, |pair| pair.expires_at), now);
        let mut rest = left.saturating_sub(validity / 3).min(RECHECK);
        if pair.is_some() && offer.borrow().as_deref() != pair.as_ref() {
            offer.send_replace(pair.map(Arc::new));
        }
        if rest.is_zero() {
            rest = RETRY;
            let failure = replace(context, name, secret, &host, validity).await;
            let failure = failure.err().map(|error| error.to_string());
            if complaint.is_news(failure.clone())
                && let Some(why) = failure
            {
                warn!(
                    "cannot write a certificate to Secret {}/{name}: {why}",
                    own.namespace
                );
            }
        }
        timeout(rest, latest.changed()).await.ok();
    }
}

/// The pair in `secret`, if it is a good one for `host`.
pub fn open(secret: &Secret, host: &str, now: Timestamp) -> Option<Pair> {
    let data = |key| Some(secret.data.as_ref()?.get(key)?.0.as_slice());
    let pair = Pair::parse(data(CERTIFICATE)?, data(KEY)?, Some(data(AUTHORITY)?), now).ok()?;
    pair.is_for(host).then_some(pair)
}

async fn replace(
    context: &Context,
    name: &str,
    old: Option<Secret>,
    host: &str,
    validity: Duration,
) -> anyhow::Result<()> {
    let (client, replica) = (&context.client, &context.replica);
    anyhow::ensure!(
        old.as_ref().is_none_or(|old| is_ours(&old.metadata)),
        "it is not pullkey's; delete it, or serve it with --tls-cert and --tls-key"
    );
    let issued = issue(host, Timestamp::now(), validity)?;
    // Owned by our account, so that it goes when pullkey is uninstalled. Some clusters let only
    // those who may delete an object change its owners, so one that exists keeps them.
    let owner_references = if let Some(old) = &old {
        old.metadata.owner_references.clone()
    } else {
        let accounts = Api::<ServiceAccount>::namespaced(client.clone(), &replica.namespace);
        let account = api::call(accounts.get_opt(&replica.name)).await?;
        account
            .and_then(|account| account.owner_ref(&()))
            .map(|owner| vec![owner])
    };
    let data = [
        (CERTIFICATE, issued.certificate.as_str()),
        (KEY, issued.key.expose_secret()),
        (AUTHORITY, issued.authority.as_str()),
    ];
    let secret = Secret {
        metadata: ObjectMeta {
            name: Some(name.into()),
            labels: Some([(MANAGED_BY.into(), MANAGER.into())].into()),
            owner_references,
            ..ObjectMeta::default()
        },
        type_: Some("kubernetes.io/tls".into()),
        data: Some(
            data.map(|(key, pem)| (key.into(), ByteString(pem.into())))
                .into(),
        ),
        ..Secret::default()
    };
    let secrets = Api::namespaced(client.clone(), &replica.namespace);
    match secrets::apply(&secrets, secret, old.as_ref().map_or(ABSENT, version_of)).await {
        Ok(_) => info!("made a new CA and serving certificate"),
        // Another replica was first, and the watch is bringing its pair.
        Err(error) if error.is_conflict() => {}
        Err(error) => return Err(error.into()),
    }
    Ok(())
}
