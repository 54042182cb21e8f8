//! Gathers what the rules need for one review, inside the time that the API server allows.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::{self, State},
    http::{HeaderValue, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use tokio::time::{Instant, timeout_at};
use tracing::debug;

use super::{
    body::{Budget, Rejection},
    review::{Request, Review, Subject},
};
use crate::{
    k8s::api,
    rules::admission::{self, AccountChange, Pod, Reason, Verdict},
    server::{
        cache::{Cluster, Namespace},
        telemetry::Metrics,
        writer::WriteBudget,
    },
};

/// Half of the registration's timeout, which the API server rounds up when it tells us.
const POD_PATIENCE: Duration = Duration::from_millis(2500);
/// Kubernetes makes `default` accounts one at a time, so waiting here stalls every new namespace.
const ACCOUNT_PATIENCE: Duration = Duration::from_millis(100);
/// An account that opts out must be seen to, or it keeps its reference. This is rarely needed.
const ACCOUNT_LOOKUP: Duration = Duration::from_millis(500);

pub struct Webhook {
    pub cluster: Arc<Cluster>,
    pub metrics: Arc<Metrics>,
    pub budget: Budget,
}

pub async fn mutate(State(webhook): State<Arc<Webhook>>, request: extract::Request) -> Response {
    match webhook.answer(request).await {
        Ok(answer) => (
            [(CONTENT_TYPE, HeaderValue::from_static("application/json"))],
            answer,
        )
            .into_response(),
        Err(rejection) => {
            let (status, reason, text) = rejection.parts();
            webhook.metrics.rejected_request(reason);
            (status, text).into_response()
        }
    }
}

impl Webhook {
    async fn answer(&self, request: extract::Request) -> Result<Vec<u8>, Rejection> {
        let start = Instant::now();
        let deadline = start + patience(request.uri().query());
        let (body, _share) = self.budget.read(request.into_body()).await?;
        let review = Review::parse(&body).ok_or(Rejection::Unreadable)?;
        drop(body);

        let (Ok(verdict) | Err(verdict)) = match &review.request {
            Ok(request) => match &request.subject {
                Subject::Pod(pod) => self.admit_pod(request, pod, deadline).await,
                Subject::Account(account) => self.admit_account(request, account, start).await,
            },
            Err(Reason::Malformed) => Err(Verdict::skip(Reason::Malformed)
                .warn("nothing was changed: the review could not be read")),
            Err(reason) => Err(Verdict::skip(*reason)),
        };
        let (kind, outcome, reason) = (review.kind(), verdict.outcome(), verdict.reason.as_str());
        self.metrics
            .admission(kind, outcome, reason, start.elapsed());
        let namespace = review
            .request
            .as_ref()
            .map_or("", |request| &request.namespace);
        debug!(namespace, kind, outcome, reason, "answered a review");
        Ok(review.answer(&verdict))
    }

    /// `Err` is a verdict that was reached early.
    async fn admit_pod(
        &self,
        request: &Request,
        pod: &Pod,
        deadline: Instant,
    ) -> Result<Verdict, Verdict> {
        let (cluster, name) = (&self.cluster, &request.namespace);
        let settings = &cluster.settings;
        if cluster.is_system(name) {
            return Err(Verdict::skip(Reason::SystemNamespace));
        }
        pod.screen()?;
        let namespace = self.namespace(name, deadline).await?;
        pod.screen_namespace(&namespace.opt_in, settings)?;
        let account = self
            .look_up("its account", deadline, cluster.account(name, &pod.account))
            .await?;
        pod.screen_account(&account.unwrap_or_default(), &settings.secret_name)?;

        let budget = if request.dry_run {
            WriteBudget::DryRun
        } else {
            WriteBudget::WaitAndWrite(deadline)
        };
        let state = cluster.ensure_for_admission(name, &namespace, budget).await;
        Ok(pod.verdict(&state, namespace.opt_in.grants(), settings))
    }

    async fn admit_account(
        &self,
        request: &Request,
        account: &AccountChange,
        start: Instant,
    ) -> Result<Verdict, Verdict> {
        let (cluster, name) = (&self.cluster, &request.namespace);
        let settings = &cluster.settings;
        account.screen_intent(&settings.secret_name, cluster.is_system(name))?;
        let lookup = if account.newly_excluded {
            ACCOUNT_LOOKUP
        } else {
            ACCOUNT_PATIENCE
        };
        let namespace = self.namespace(name, start + lookup).await?;
        admission::screen_namespace(&namespace.opt_in)?;
        account.screen(settings, cluster.secret_is_foreign(name))?;

        let budget = if request.dry_run {
            WriteBudget::DryRun
        } else {
            WriteBudget::Write(start + ACCOUNT_PATIENCE)
        };
        let state = cluster.ensure_for_admission(name, &namespace, budget).await;
        Ok(account.verdict(&state, &settings.secret_name))
    }

    /// Anyone who reaches the port can send a review, so the opt-in is taken from the cluster.
    async fn namespace(&self, name: &str, deadline: Instant) -> Result<Namespace, Verdict> {
        let namespace = self
            .look_up("its namespace", deadline, self.cluster.namespace(name))
            .await?;
        namespace.ok_or_else(|| Verdict::skip(Reason::NotOptedIn))
    }

    /// Without the facts, a patch might get the object refused, so there is none.
    async fn look_up<T>(
        &self,
        what: &str,
        deadline: Instant,
        lookup: impl Future<Output = Result<T, api::Error>>,
    ) -> Result<T, Verdict> {
        let why = match timeout_at(deadline, lookup).await {
            Ok(Ok(found)) => return Ok(found),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "the API server was too slow".into(),
        };
        let secret = &self.cluster.settings.secret_name;
        Err(Verdict::skip(Reason::LookupFailed).warn(&format!(
            "{secret} not added: {what} could not be read: {why}"
        )))
    }
}

/// Other webhooks may have used up some of the request's time, which `?timeout=3s` then says.
fn patience(query: Option<&str>) -> Duration {
    let mut pairs = query.unwrap_or_default().split('&');
    let seconds = pairs.find_map(|pair| {
        pair.strip_prefix("timeout=")?
            .strip_suffix('s')?
            .parse()
            .ok()
    });
    seconds.map_or(POD_PATIENCE, |seconds| {
        POD_PATIENCE.min(Duration::from_secs(seconds) / 2)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patience_is_at_most_half_the_time_left() {
        for (query, millis) in [
            (None, 2500),
            (Some("timeout=30s"), 2500),
            (Some("a=b&timeout=1s"), 500),
            (Some("timeout=x"), 2500),
        ] {
            assert_eq!(patience(query).as_millis(), millis);
        }
    }
}
