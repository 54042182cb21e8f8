//! Gathers what the rules need for one review, inside the time that the API server allows.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{
        State, {self},
    },
    http::{HeaderValue, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::post,
};
use tokio::time::{Instant, timeout_at};
use tracing::debug;

use super::{
    body::{Budget, Rejection},
    recheck_new_accounts::AccountRecheck,
    review::{Review, ReviewRequest, ReviewedObject},
};
use crate::{
    k8s::api,
    rules::{
        access::grants::OptIn,
        admission,
        admission::{
            AccountChange, Verdict, VerdictReason,
            exemption::Exemption,
            guard::{self, Guard, ImageChange, Ruling},
            pod::Pod,
        },
        secret::{Observed, readiness::Readiness},
    },
    server::{
        cache::{Cache, Namespace, Target},
        context::Context,
        secrets::{SecretWriter, WriteBudget},
    },
};

/// Half of the registration's timeout, which the API server rounds up when it tells us.
const POD_PATIENCE: Duration = Duration::from_millis(2500);
/// Kubernetes makes `default` accounts one at a time, so waiting here stalls every new namespace.
const ACCOUNT_PATIENCE: Duration = Duration::from_millis(100);
/// An account that opts out must be seen to, or it keeps its reference. This is rarely needed.
const ACCOUNT_LOOKUP: Duration = Duration::from_millis(500);

const JSON: HeaderValue = HeaderValue::from_static("application/json");

struct Webhook {
    context: Arc<Context>,
    cache: Arc<Cache>,
    writer: Arc<SecretWriter>,
    recheck: AccountRecheck,
    bodies: Budget,
}

pub fn router(
    context: Arc<Context>,
    cache: Arc<Cache>,
    writer: Arc<SecretWriter>,
    recheck: AccountRecheck,
) -> Router {
    let webhook = Webhook {
        context,
        cache,
        writer,
        recheck,
        bodies: Budget::default(),
    };
    Router::new()
        .route("/mutate", post(mutate))
        .with_state(Arc::new(webhook))
}

async fn mutate(State(webhook): State<Arc<Webhook>>, request: extract::Request) -> Response {
    match webhook.answer(request).await {
        Ok(answer) => ([(CONTENT_TYPE, JSON)], answer).into_response(),
        Err(rejection) => {
            webhook.context.metrics.rejected_request(rejection.into());
            (rejection.status(), format!("{rejection}\n")).into_response()
        }
    }
}

impl Webhook {
    async fn answer(&self, request: extract::Request) -> Result<Vec<u8>, Rejection> {
        let start = Instant::now();
        let deadline = start + patience(request.uri().query());
        let (body, share) = self.bodies.read(request.into_body()).await?;
        let Context {
            settings, replica, ..
        } = &*self.context;
        let review = Review::parse(&body, &settings.secret_name, &replica.name);
        let review = review.ok_or(Rejection::Unreadable)?;
        // From here on it may wait for Azure, and only a large one goes on counting against the budget.
        drop(body);
        let _share = review.is_large().then_some(share);

        let (Ok(verdict) | Err(verdict)) = match &review.request {
            Ok(request) => match &request.object {
                ReviewedObject::Pod(pod) => {
                    let (ruling, Ok(verdict) | Err(verdict)) = tokio::join!(
                        self.guard(request, &pod.images, deadline),
                        self.admit_pod(request, pod, deadline)
                    );
                    Ok(ruling.applied_to(match &pod.backstop {
                        Some(marker) => marker.applied_to(verdict, &pod.pull_secrets),
                        None => verdict,
                    }))
                }
                ReviewedObject::PodUpdate(images) => {
                    let ruling = self.guard(request, images, deadline).await;
                    Ok(ruling.applied_to(Verdict::patch(VerdictReason::Ok, Vec::new())))
                }
                ReviewedObject::Account(account) => {
                    self.admit_account(request, account, start).await
                }
            },
            Err(VerdictReason::Malformed) => Err(Verdict::skip(VerdictReason::Malformed)
                .warn("nothing was changed: the review could not be read")),
            Err(reason) => Err(Verdict::skip(*reason)),
        };
        let (kind, took) = (review.kind(), start.elapsed());
        self.context.metrics.admission(kind, &verdict, took);
        let namespace = review
            .request
            .as_ref()
            .ok()
            .map(|request| &request.namespace);
        let reason: &str = verdict.reason.into();
        debug!(
            namespace,
            kind,
            outcome = verdict.outcome(),
            reason,
            "answered a review"
        );
        Ok(review.answer(&verdict))
    }

    /// Memory is enough to let a pod pass. Before the guard acts, it reads the namespace live.
    async fn guard(
        &self,
        request: &ReviewRequest,
        images: &ImageChange,
        deadline: Instant,
    ) -> Ruling {
        let (name, settings) = (&request.namespace, &self.context.settings);
        if !guard::is_needed(settings) || self.context.exemption_of(name).is_some() {
            return Ruling::Pass;
        }
        let rule_by = |grants| Guard { settings, grants }.rule_on(images);
        let known = self.cache.known_namespace(name);
        let from_memory = rule_by(known.as_ref().map_or(&[], |known| known.opt_in.grants()));
        if matches!(from_memory, Ruling::Pass) {
            return from_memory;
        }
        let Ok(Ok(live)) = timeout_at(deadline, self.cache.read_namespace(name)).await else {
            return from_memory;
        };
        match live.map(|live| live.opt_in) {
            Some(OptIn::Selected(grants)) => Guard {
                settings,
                grants: &grants,
            }
            .rule_on(images),
            _ => Ruling::Pass,
        }
    }

    /// `Err` is a verdict that was reached early.
    async fn admit_pod(
        &self,
        request: &ReviewRequest,
        pod: &Pod,
        deadline: Instant,
    ) -> Result<Verdict, Verdict> {
        let Self { context, cache, .. } = self;
        let (name, settings) = (&request.namespace, &context.settings);
        let secret = &settings.secret_name;
        pod.screen(context.exemption_of(name).or(pod.exemption), secret)?;
        let namespace = self.namespace(name, deadline).await?;
        admission::screen_namespace(&namespace.opt_in)?;
        let target = cache.target(name.as_str().into(), namespace);
        pod.screen_grants(target.namespace_grants(), settings)?;
        let account = self.look_up("its account", deadline, cache.account(name, &pod.account));
        let account = account.await?.unwrap_or_default();
        pod.screen(Exemption::of_account(&account), secret)?;
        if let Some(Observed::Foreign(_)) = target.observed().as_deref() {
            // It may have been deleted a moment ago, to make way for ours.
            timeout_at(deadline, cache.read_secret(&target)).await.ok();
        }
        let budget = WriteBudget::WaitAndWrite(deadline);
        let state = self
            .ensure(request, &target, &pod.repositories(), budget)
            .await;
        if !request.dry_run {
            self.tell_the_team(pod, &target);
        }
        Ok(pod.verdict(&state, target.namespace_grants(), settings))
    }

    fn tell_the_team(&self, pod: &Pod, target: &Target) {
        let Context {
            settings,
            events,
            metrics,
            ..
        } = &*self.context;
        let (name, secret) = (&target.name, &settings.secret_name);
        for event in pod.unbound_events(name, target.namespace_grants(), secret) {
            events.warn(event);
        }
        for ungranted in pod.ungranted(target.namespace_grants(), settings) {
            let mut servers = settings.registries.iter().map(|entry| &entry.server);
            metrics.ungranted_image(servers.find(|server| ungranted.image.host() == Some(server)));
            events.warn(ungranted.event(name, secret));
        }
    }

    async fn admit_account(
        &self,
        request: &ReviewRequest,
        account: &AccountChange,
        start: Instant,
    ) -> Result<Verdict, Verdict> {
        let (name, settings) = (&request.namespace, &self.context.settings);
        account.screen_intent(self.context.exemption_of(name))?;
        let lookup = if account.newly_excluded {
            ACCOUNT_LOOKUP
        } else {
            ACCOUNT_PATIENCE
        };
        let namespace = self.namespace(name, start + lookup).await?;
        admission::screen_namespace(&namespace.opt_in)?;
        let target = self.cache.target(name.as_str().into(), namespace);
        admission::screen_grants(&target.grants)?;
        account.screen(settings, target.observed().as_deref())?;
        let budget = WriteBudget::Write(start + ACCOUNT_PATIENCE);
        let state = self.ensure(request, &target, &[], budget);
        let verdict = account.verdict(&state.await, &settings.secret_name);
        if let Some(new) = &account.created_as
            && verdict.changes_it()
            && !request.dry_run
        {
            self.recheck.expect(name, new);
        }
        Ok(verdict)
    }

    async fn ensure(
        &self,
        request: &ReviewRequest,
        target: &Target,
        images: &[(String, String)],
        budget: WriteBudget,
    ) -> Readiness {
        let budget = if request.dry_run {
            WriteBudget::DryRun
        } else {
            budget
        };
        self.writer.prepare_for_review(target, images, budget).await
    }

    /// Anyone who reaches the port can send a review, so the opt-in is taken from the cluster.
    async fn namespace(&self, name: &str, deadline: Instant) -> Result<Namespace, Verdict> {
        let namespace = self.look_up("its namespace", deadline, self.cache.namespace(name));
        namespace
            .await?
            .ok_or_else(|| Verdict::skip(VerdictReason::NotOptedIn))
    }

    /// Without the facts, a patch might get the object refused, so there is none.
    async fn look_up<T>(
        &self,
        what: &str,
        deadline: Instant,
        lookup: impl Future<Output = api::Result<T>>,
    ) -> Result<T, Verdict> {
        let why = match timeout_at(deadline, lookup).await {
            Ok(Ok(found)) => return Ok(found),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "the API server was too slow".into(),
        };
        let secret = &self.context.settings.secret_name;
        Err(Verdict::skip(VerdictReason::LookupFailed).warn(&format!(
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
