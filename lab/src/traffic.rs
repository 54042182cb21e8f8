//! Creates pods while something goes wrong, and counts the harm.

use std::{
    cell::{Cell, RefCell},
    io::{
        Write, {self},
    },
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures::{StreamExt, future::LocalBoxFuture};
use k8s_openapi::api::core::v1::Secret;
use kube::runtime::{
    WatchStreamExt,
    watcher::{Config, Event, watcher},
};
use serde_json::json;
use tokio::time::sleep;

use crate::{Installation, Namespace, PullSecret, azure::Registry, idle_pod, pull_secrets};

const PAUSE: Duration = Duration::from_millis(250);

/// One opted-in namespace that should be able to pull from some registries at every moment.
pub struct Traffic {
    pub namespace: Namespace,
    /// That of its pods. The backstop acts only on one that names a granted registry.
    pub image: String,
    secret: String,
    registries: Vec<Registry>,
}

#[derive(Debug, Default)]
pub struct Tally {
    pub pods: usize,
    /// Created without the reference.
    pub unpatched: usize,
    /// Refused because of a webhook, with the message.
    pub rejected: Vec<String>,
    /// Not created for any other reason, such as an API server that is down.
    pub not_accepted: Vec<String>,
    /// Times that the Secret was deleted, or written without one of the registries.
    pub lost: usize,
    /// Pods whose Secret held a token that its registry would not take.
    pub expired: usize,
}

impl Installation {
    /// Waits until a new namespace has its account, and an entry for each registry.
    pub async fn traffic(&self, registries: &[Registry]) -> Result<Traffic> {
        let namespace = self.opted_in_namespace().await?;
        namespace.account("default").await?;
        for registry in registries {
            self.secret_for(&namespace, &registry.host).await?;
        }
        Ok(Traffic {
            namespace,
            image: "lab.local/pause:1".into(),
            secret: self.secret_name(),
            registries: registries.to_vec(),
        })
    }
}

impl Traffic {
    /// Creates pods from before `action` starts until after it ends, and prints a row of a table.
    pub fn during<'a>(
        &'a self,
        fault: &'a str,
        action: impl Future<Output = Result<()>> + 'a,
    ) -> LocalBoxFuture<'a, Result<Tally>> {
        Box::pin(self.count(fault, action))
    }

    async fn count(&self, fault: &str, action: impl Future<Output = Result<()>>) -> Result<Tally> {
        let (tally, over, start) = (RefCell::default(), Cell::new(false), Instant::now());
        let work = async {
            self.create_pod(&tally).await;
            let action = async {
                let result = action.await;
                over.set(true);
                result
            };
            let pods = async {
                while !over.get() {
                    sleep(PAUSE).await;
                    self.create_pod(&tally).await;
                }
            };
            tokio::join!(action, pods).0
        };
        tokio::select! {
            result = work => result?,
            () = self.watch_secret(&tally) => anyhow::bail!("the watch of the Secret ended"),
        }
        let tally: Tally = tally.into_inner();
        // Unlike `eprintln!`, this also shows when the test passes.
        let row = format!(
            "| {fault} | {} s | {} pods | {} unpatched | {} rejected | {} lost or expired |\n",
            start.elapsed().as_secs(),
            tally.pods,
            tally.unpatched,
            tally.rejected.len(),
            tally.lost + tally.expired,
        );
        io::stderr().write_all(row.as_bytes())?;
        Ok(tally)
    }

    async fn create_pod(&self, tally: &RefCell<Tally>) {
        // A pod with a list of its own inherits nothing, so only the webhook can give it the reference.
        let mut pod = idle_pod(&self.image);
        pod["spec"]["imagePullSecrets"] = json!([{"name": "own"}]);
        let reply = self.namespace.post("pods", &pod).await;
        let secret = self.namespace.pull_secret(&self.secret).await;

        let mut tally = tally.borrow_mut();
        match reply {
            Ok(reply) if reply.status == 201 => {
                tally.pods += 1;
                tally.unpatched += usize::from(!pull_secrets(&reply.body).contains(&self.secret));
            }
            Ok(reply) => match reply.body["message"].to_string() {
                message if message.contains("webhook") => tally.rejected.push(message),
                message => tally.not_accepted.push(message),
            },
            Err(error) => tally.not_accepted.push(format!("{error:#}")),
        }
        let has_expired = |secret: PullSecret| {
            self.registries.iter().any(|registry| {
                let token = secret.password(&registry.host);
                token.is_ok_and(|token| !registry.honours(token))
            })
        };
        tally.expired += usize::from(secret.is_ok_and(has_expired));
    }

    /// Sees every version, so that even a loss which is repaired at once counts.
    async fn watch_secret(&self, tally: &RefCell<Tally>) {
        let config = Config::default().fields(&format!("metadata.name={}", self.secret));
        let mut events = pin!(watcher(self.namespace.api::<Secret>(), config).default_backoff());
        let is_whole = |secret: PullSecret| {
            let mut registries = self.registries.iter();
            registries.all(|registry| secret.password(&registry.host).is_ok())
        };
        let mut listed = false;
        while let Some(event) = events.next().await {
            let lost = match event {
                Ok(Event::InitApply(secret) | Event::Apply(secret)) => {
                    listed = true;
                    !PullSecret::parse(secret).is_ok_and(is_whole)
                }
                Ok(Event::Init) => {
                    listed = false;
                    false
                }
                Ok(Event::InitDone) => !listed,
                Ok(Event::Delete(_)) => true,
                Err(_) => false,
            };
            tally.borrow_mut().lost += usize::from(lost);
        }
    }
}

impl Tally {
    /// Requires that every pod was created and patched, and that the Secret always worked.
    pub fn unharmed(&self) -> Result<()> {
        ensure!(
            self.unpatched == 0 && self.not_accepted.is_empty(),
            "{self:?}"
        );
        self.nothing_broke()
    }

    /// Requires that no webhook refused a pod, and that the Secret always worked.
    pub fn nothing_broke(&self) -> Result<()> {
        ensure!(
            self.pods > 0 && self.rejected.is_empty() && self.lost + self.expired == 0,
            "{self:?}"
        );
        Ok(())
    }
}
