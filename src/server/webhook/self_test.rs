//! Shows that the API server really reaches the webhook.
//!
//! With `failurePolicy: Ignore`, a firewall or a bad certificate is otherwise silent. A dry-run
//! patch of pullkey's own account must come back with the webhook's warning. That proves one entry
//! of the registration, and the others are compared with it.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use kube::Api;
use tokio::time::sleep;
use tracing::{info, warn};

use crate::{
    k8s::{accounts, api},
    rules::admission::{SELF_TEST_WARNING, account::Intent, registration::Registration},
    server::context::{Context, Replica},
};

const INTERVAL: Duration = Duration::from_mins(1);
const RETRY: Duration = Duration::from_secs(3);
/// A new replica's Service takes a moment to gain endpoints, so one miss means little.
const MISSES_TO_REPORT: u32 = 5;

pub async fn run(context: Arc<Context>) {
    let mut misses = 0_u32;
    loop {
        let result = attempt(&context).await.map(drop);
        context.metrics.self_test.set(result.is_ok().into());
        match result {
            Ok(()) if std::mem::take(&mut misses) >= MISSES_TO_REPORT => {
                info!("the self-test passes again");
            }
            Ok(()) => {}
            Err(why) => {
                misses = misses.saturating_add(1);
                if misses == MISSES_TO_REPORT {
                    warn!("the self-test fails, so pods may be going unpatched: {why}");
                }
            }
        }
        sleep(if misses == 0 {
            INTERVAL
        } else {
            INTERVAL.min(RETRY * misses)
        })
        .await;
    }
}

/// Returns the registration, if new pods are sure to be sent to a replica that answers.
pub async fn attempt(context: &Context) -> Result<MutatingWebhookConfiguration, String> {
    let Replica {
        name, namespace, ..
    } = &context.replica;
    let object = api::call(Api::all(context.client.clone()).get_opt(name)).await;
    let object = object.map_err(|error| format!("the registration cannot be read: {error}"))?;
    let registration = Registration {
        object: object.as_ref(),
        service: (name, namespace),
    };
    registration.is_sound(&context.settings).map_err(|why| {
        format!("MutatingWebhookConfiguration {name} {why}. `pullkey install` or an upgrade with Helm restores it")
    })?;
    call_ourselves(context).await?;
    Ok(object.unwrap_or_default())
}

async fn call_ourselves(context: &Context) -> Result<(), String> {
    let (name, namespace) = (&context.replica.name, &context.replica.namespace);
    let (client, secret) = (&context.client, &context.settings.secret_name);
    let reply = accounts::send_empty_patch(client, namespace, name, Intent::SelfTest, secret).await;
    match reply.object {
        _ if reply
            .warnings
            .iter()
            .any(|warning| warning == SELF_TEST_WARNING) =>
        {
            Ok(())
        }
        Ok(_) => Err(
            "the API server did not reach the webhook. Check firewalls and NetworkPolicies \
                      between them, the Service's endpoints, and the registration's caBundle"
                .into(),
        ),
        Err(error) => Err(format!(
            "a dry-run patch of account {namespace}/{name} failed: {error}"
        )),
    }
}
