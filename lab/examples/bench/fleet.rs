//! Thousands of namespaces, and a watch that sees their Secrets being written.

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, ResourceExt,
    core::PartialObjectMeta,
    runtime::{WatchStreamExt, watcher},
};
use lab::{
    Lab, Setup,
    azure::{Call, Endpoint},
};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;

/// Enough to keep the API server busy.
const CONCURRENCY: usize = 16;
const PREFIX: &str = "fleet-";
/// Of each team.
pub const REPOSITORIES: usize = 20;
pub const PATIENCE: Duration = Duration::from_mins(15);

pub fn name(index: u32) -> String {
    format!("{PREFIX}{index:05}")
}

pub fn has(namespace: Option<&str>) -> bool {
    namespace.is_some_and(|name| name.starts_with(PREFIX))
}

/// Runs `work` for the name of each of the first `size` namespaces.
pub async fn for_each(size: u32, work: impl AsyncFn(String) -> Result<()>) -> Result<()> {
    let names = stream::iter(0..size).map(|index| work(name(index)));
    names.buffer_unordered(CONCURRENCY).try_collect().await
}

/// Creates a namespace with these labels and accounts. Kubernetes adds `default`.
pub async fn create(lab: &Lab, name: &str, labels: &Value, accounts: &[Value]) -> Result<()> {
    let mut namespace = lab.namespace_named(name, labels.clone()).await?;
    namespace.keep();
    for metadata in accounts {
        let reply = namespace
            .post("serviceaccounts", &json!({"metadata": metadata}))
            .await?;
        ensure!(
            reply.status == 201,
            "an account was refused: {}",
            reply.body["message"]
        );
    }
    Ok(())
}

/// Every call that pullkey has made to Entra and to the registry's token endpoints.
pub fn azure_calls(setup: &Setup) -> Vec<Call> {
    [
        setup.tenant.calls(),
        setup.registry.calls(Endpoint::Exchange),
        setup.registry.calls(Endpoint::Token),
    ]
    .concat()
}

/// The most of `times`, which are in order, that fall within any one `window`.
pub fn busiest(times: &[Instant], window: Duration) -> usize {
    let within = |(index, start): (usize, &Instant)| {
        times[index..].partition_point(|time| *time < *start + window)
    };
    times
        .iter()
        .enumerate()
        .map(within)
        .max()
        .unwrap_or_default()
}

/// When each write of the fleet's Secrets of one name was seen.
pub struct Writes {
    times: watch::Receiver<Vec<Instant>>,
    _watch: AbortOnDropHandle<()>,
}

impl Writes {
    pub fn watch(lab: &Lab, secret: &str) -> Self {
        let (sender, times) = watch::channel(Vec::new());
        let config = watcher::Config::default().fields(&format!("metadata.name={secret}"));
        let secrets = watcher(
            Api::<PartialObjectMeta<Secret>>::all(lab.client.clone()),
            config,
        );
        let task = tokio::spawn(async move {
            // A re-list would report every Secret again, so each version counts once.
            let mut seen = std::collections::HashSet::new();
            let mut secrets = pin!(secrets.default_backoff().applied_objects());
            while let Some(secret) = secrets.next().await {
                if let Ok(secret) = secret
                    && has(secret.namespace().as_deref())
                    && seen.insert(secret.resource_version())
                {
                    sender.send_modify(|times| times.push(Instant::now()));
                }
            }
        });
        Self {
            times,
            _watch: AbortOnDropHandle::new(task),
        }
    }

    /// The times of the first `count` writes, once there have been that many.
    pub async fn first(&self, count: u32) -> Result<Vec<Instant>> {
        let (mut times, count) = (self.times.clone(), count as usize);
        let enough = timeout(PATIENCE, times.wait_for(|times| times.len() >= count)).await;
        Ok(enough.with_context(|| format!("saw fewer than {count} writes"))??[..count].to_vec())
    }

    pub fn count(&self) -> usize {
        self.times.borrow().len()
    }
}

/// Seconds from `start` to the last of `times`.
pub fn seconds(start: Instant, times: &[Instant]) -> f64 {
    times
        .last()
        .map_or(f64::NAN, |last| last.duration_since(start).as_secs_f64())
}
