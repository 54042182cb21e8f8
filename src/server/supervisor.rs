//! The lasting tasks. A replica that has lost one is of no use, so it fails its probes.

use tokio::{sync::watch, task::JoinHandle};
use tokio_util::sync::CancellationToken;
use tracing::error;

#[derive(Clone, Default)]
pub struct Supervisor {
    /// From here on, tasks are meant to end.
    pub draining: CancellationToken,
    /// Which task has died, if one has.
    pub fault: watch::Sender<Option<&'static str>>,
}

impl Supervisor {
    /// Starts `task`. The handle says when it has ended, and may be dropped.
    pub fn keep(
        &self,
        name: &'static str,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> JoinHandle<()> {
        let (task, Self { draining, fault }) = (tokio::spawn(task), self.clone());
        tokio::spawn(async move {
            task.await.ok();
            if !draining.is_cancelled() {
                error!("{name} has died, so this replica now fails its probes");
                fault.send_replace(Some(name));
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use axum::{body::Body, extract::Request};
    use tower::ServiceExt;

    use super::*;
    use crate::server::telemetry::admin;

    async fn probes(supervisor: &Supervisor) -> [u16; 2] {
        let router = admin::router(supervisor.fault.subscribe(), watch::channel(None).1, || {
            Ok(String::new())
        });
        let probe = async |path| {
            let request = Request::get(path).body(Body::empty()).unwrap();
            router
                .clone()
                .oneshot(request)
                .await
                .unwrap()
                .status()
                .as_u16()
        };
        [probe("/healthz").await, probe("/readyz").await]
    }

    #[tokio::test]
    async fn a_task_that_panics_or_returns_fails_both_probes() {
        for panics in [true, false] {
            let supervisor = Supervisor::default();
            supervisor.keep("the sound one", std::future::pending());
            assert_eq!(probes(&supervisor).await, [200, 200]);
            supervisor
                .keep("the other", async move { assert!(!panics) })
                .await
                .unwrap();
            assert_eq!(probes(&supervisor).await, [503, 503]);
        }
    }

    #[tokio::test]
    async fn a_task_may_end_during_the_drain() {
        let supervisor = Supervisor::default();
        supervisor.draining.cancel();
        supervisor.keep("the election", async {}).await.unwrap();
        assert_eq!(probes(&supervisor).await[0], 200);
    }
}
