//! `repairPods`: deletes pods that were admitted without the reference, so that their owners make new ones.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::{
    admissionregistration::v1::MutatingWebhookConfiguration, core::v1::Namespace,
};
use kube::{Api, ResourceExt};
use tokio::time::sleep;
use tracing::debug;

use super::worker::Worker;
use crate::{
    clock,
    k8s::{api, pods},
    rules::{
        admission::registration::Registration,
        event::EventReason,
        stuck::{
            cause::Cause,
            limits::{MAX_RELAPSES, RepairLimits, Turn},
            pod::Workload,
        },
    },
    server::{cache::Pods, webhook::self_test},
};

/// A pod can also become worth replacing through its namespace, its account or the Secret.
const ROUND: Duration = Duration::from_secs(2);

/// Never returns.
pub async fn run(worker: &Worker, pods: &Pods) {
    let mut repair = Repair {
        worker,
        limits: RepairLimits::default(),
    };
    loop {
        sleep(ROUND).await;
        repair.round(pods.failing()).await;
    }
}

struct Repair<'a> {
    worker: &'a Worker,
    limits: RepairLimits,
}

impl Repair<'_> {
    async fn round(&mut self, mut stuck: Vec<Arc<Workload>>) {
        let cache = &self.worker.cache;
        // An account that is not known yet may have opted out.
        stuck.retain(|pod| {
            cache.cause_of(pod) == Some(Cause::NoReference)
                && cache.known_account(&pod.namespace, &pod.account).is_some()
        });
        for pod in stuck.extract_if(.., |pod| !pod.is_replaceable()) {
            self.report(
                EventReason::PodStuck,
                &pod,
                "pullkey replaces only a pod that has never run and is sure to come back",
            );
        }
        // So that pods which stay cannot use up the turns of the others.
        fastrand::shuffle(&mut stuck);
        let mut proven = None;
        for pod in stuck {
            let now = clock::now();
            match self.limits.take_turn(&pod, now) {
                Turn::Now => {}
                Turn::Later => continue,
                Turn::Capped => {
                    let why = format!(
                        "{MAX_RELAPSES} replacements were stuck too, so pullkey leaves this owner alone for up to an \
                         hour. First find what keeps the Secret from its pods, such as another webhook"
                    );
                    self.report(EventReason::RepairCapped, &pod, &why);
                    continue;
                }
            }
            let registration = match &proven {
                Some(registration) => registration,
                None => match self_test::attempt(&self.worker.context).await {
                    Ok(registration) => proven.insert(registration),
                    Err(why) => {
                        return debug!("no pod is replaced while the self-test fails: {why}");
                    }
                },
            };
            let result = self.replace(&pod, registration, now).await;
            self.worker.context.metrics.pod_repair(result);
        }
    }

    /// Returns the result, for the metric.
    async fn replace(
        &mut self,
        pod: &Workload,
        registration: &MutatingWebhookConfiguration,
        now: Timestamp,
    ) -> &'static str {
        let context = &self.worker.context;
        match self.delete_if_covered(pod, registration).await {
            Ok(true) => {
                self.limits.record_replaced(pod, now);
                let note = format!(
                    "This pod was admitted without {} and could never pull, so pullkey deleted it. Its owner makes a new one.",
                    context.settings.secret_name
                );
                context.events.info(EventReason::PodReplaced.on(
                    &pod.namespace,
                    &pod.name,
                    (),
                    note,
                ));
                "replaced"
            }
            Ok(false) => {
                self.report(EventReason::PodStuck, pod, "The webhook's registration would leave out a new one too. First restore it with `pullkey install` or an upgrade with Helm");
                "not_covered"
            }
            Err(error) if error.is_conflict() || error.is_not_found() => "conflict",
            Err(error) => {
                self.report(
                    EventReason::PodStuck,
                    pod,
                    &format!("It could not be deleted: {:.300}", error.to_string()),
                );
                "error"
            }
        }
    }

    async fn delete_if_covered(
        &self,
        pod: &Workload,
        registration: &MutatingWebhookConfiguration,
    ) -> api::Result<bool> {
        let (client, own) = (&self.worker.context.client, &self.worker.context.replica);
        let namespace =
            api::call(Api::<Namespace>::all(client.clone()).get(&pod.namespace)).await?;
        let registration = Registration {
            object: Some(registration),
            service: (&own.name, &own.namespace),
        };
        let is_covered = registration.covers_pod(namespace.labels(), &pod.labels);
        if is_covered {
            pods::delete(client, pod).await?;
        }
        Ok(is_covered)
    }

    fn report(&self, reason: EventReason, pod: &Workload, why: &str) {
        let context = &self.worker.context;
        let (secret, remedy) = (&context.settings.secret_name, pod.remedy("kubectl"));
        let note =
            format!("This pod was admitted without {secret}, and can never pull. {why}. {remedy}");
        context
            .events
            .warn(reason.on(&pod.namespace, &pod.name, &pod.uid, note));
    }
}
