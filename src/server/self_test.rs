//! Shows that the API server really reaches the webhook.
//!
//! With `failurePolicy: Ignore`, a firewall or a bad certificate is otherwise silent. A dry-run
//! patch of pullkey's own account must come back with the webhook's warning.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;
use tracing::{info, warn};

use super::context::Context;
use crate::{
    k8s::accounts,
    rules::{account::Intent, admission::SELF_TEST_WARNING},
};

const INTERVAL: Duration = Duration::from_mins(1);
const RETRY: Duration = Duration::from_secs(3);
/// A new replica's Service takes a moment to gain endpoints, so one miss means little.
const MISSES_TO_REPORT: u32 = 5;

pub async fn run(context: Arc<Context>) {
    let mut misses = 0_u32;
    loop {
        let result = attempt(&context).await;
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

async fn attempt(context: &Context) -> Result<(), String> {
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
