//! The parts of a replica that need no port or certificate, and how they are joined.

use std::sync::Arc;

use axum::Router;
use futures::{FutureExt, future::BoxFuture};
use tokio::sync::SetOnce;

use super::{
    cache::Cache,
    context::Context,
    controller::{
        Worker, {self},
    },
    election::Election,
    secrets::SecretWriter,
    tokens::Broker,
    webhook::{
        recheck_new_accounts::AccountRecheck,
        {self},
    },
};
use crate::{azure::Http, rules::digest::Digest};

pub struct Parts {
    pub webhook: Router,
    /// Gives the metrics as text.
    pub scrape: Arc<dyn Fn() -> prometheus::Result<String> + Send + Sync>,
    pub election: Arc<Election>,
}

/// A task that has to run for as long as the replica does, with its name for the log.
pub type LastingTask = (&'static str, BoxFuture<'static, ()>);

impl Parts {
    /// `configuration` is the digest of the settings' text. `registered` is set once the API server
    /// can reach the webhook.
    pub fn new(
        context: &Arc<Context>,
        http: &Http,
        configuration: Digest,
        registered: Arc<SetOnce<()>>,
    ) -> (Self, [LastingTask; 5]) {
        let (broker, renewing) = Broker::new(context, http);
        let cache = Cache::new(context, broker.clone());
        let writer = SecretWriter::new(context, cache.clone(), broker.clone());
        let election = Election::new(context, broker, configuration);
        let (recheck, rechecking) = AccountRecheck::new(context.clone(), cache.clone());
        let worker = Worker {
            context: context.clone(),
            cache: cache.clone(),
            writer: writer.clone(),
            registered: registered.clone(),
        };
        let tasks = [
            ("the broker", renewing.boxed()),
            ("the cache", cache.clone().watch().boxed()),
            (
                "the election",
                election.clone().run(cache.clone(), registered).boxed(),
            ),
            ("the controller", controller::run(worker.into()).boxed()),
            ("the second look at new accounts", rechecking.boxed()),
        ];
        let webhook = webhook::router(context.clone(), cache.clone(), writer.clone(), recheck);
        let context = context.clone();
        let scrape = Arc::new(move || context.metrics.render(&writer.counts(), &cache.causes()));
        (
            Self {
                webhook,
                scrape,
                election,
            },
            tasks,
        )
    }
}
