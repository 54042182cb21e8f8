//! A second look at each account that was given the reference as it was being created.
//!
//! The account is stored some time after its review, so a clean-up in between does not see it.
//! Only the replica that answered the review can tell that reference from one of the owner's.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ServiceAccount;
use kube::Api;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use crate::{
    clock,
    k8s::{accounts, api},
    rules::{
        admission::{
            account,
            account::{Intent, NewName},
        },
        event::EventReason,
        secret::ownership,
    },
    server::{
        cache::Cache,
        context::{Context, SecretId},
    },
};

/// The API server gives a write up after 34 s.
const STORED_WITHIN: Duration = Duration::from_secs(40);
/// Anyone who reaches the port can send reviews. Accounts beyond these get no second look.
const MAX_WAITING: usize = 8192;

struct Referred {
    at: Instant,
    namespace: String,
    name: NewName,
}

pub struct AccountRecheck(mpsc::Sender<Referred>);

impl AccountRecheck {
    /// With the task that looks at them.
    pub fn new(context: Arc<Context>, cache: Arc<Cache>) -> (Self, impl Future<Output = ()>) {
        let (sender, mut waiting) = mpsc::channel::<Referred>(MAX_WAITING);
        let look = async move {
            while let Some(Referred {
                at,
                namespace,
                name,
            }) = waiting.recv().await
            {
                sleep_until(at + STORED_WITHIN).await;
                for account in cache.accounts_with_reference(&namespace, &name) {
                    if let Err(error) = withdraw(&context, &cache, &namespace, &account).await {
                        let secret = &context.settings.secret_name;
                        let note = format!(
                            "This ServiceAccount still lists {secret}, which is gone: {error}. Take it out of its imagePullSecrets."
                        );
                        context.events.warn(EventReason::AccountPatchRefused.on(
                            &namespace,
                            &account,
                            error.code(),
                            note,
                        ));
                    }
                }
            }
        };
        (Self(sender), look)
    }

    pub fn expect(&self, namespace: &str, name: &NewName) {
        let referred = Referred {
            at: Instant::now(),
            namespace: namespace.into(),
            name: name.clone(),
        };
        self.0.try_send(referred).ok();
    }
}

async fn withdraw(
    context: &Context,
    cache: &Cache,
    namespace: &str,
    name: &str,
) -> api::Result<()> {
    let if_left = || {
        let target = cache.target_of(&SecretId::Namespace(namespace.into()))?;
        let (opt_in, secret) = (&target.namespace.opt_in, target.observed());
        ownership::has_left(opt_in, secret.as_deref(), clock::now()).then_some(target)
    };
    let Some(target) = if_left() else {
        return Ok(());
    };
    // A reference that is removed by mistake does not come back.
    cache.read_namespace(namespace).await?;
    cache.read_secret(&target).await?;
    let accounts = Api::<ServiceAccount>::namespaced(context.client.clone(), namespace);
    let live = context.read_live(accounts, name).await?;
    if if_left().is_some() && live.is_some_and(|live| !account::list_was_set_later(&live.metadata))
    {
        let secret = &context.settings.secret_name;
        accounts::send_empty_patch(&context.client, namespace, name, Intent::Withdraw, secret)
            .await
            .object?;
    }
    Ok(())
}
