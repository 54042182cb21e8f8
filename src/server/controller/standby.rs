//! A replica that does not lead renews what the leader has let age.
//!
//! The leader may be alone in not reaching Azure, and another replica alone for another registry.
//! Handing the Lease over would not mend both, and would flap when no replica can get a token.

use std::{convert::Infallible, time::Duration};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use tokio::{sync::watch::Receiver, time::sleep};

use super::Worker;
use crate::{
    rules::secret::secret_state,
    server::{cache::Target, election::Standing},
};

const CONCURRENCY: usize = 8;
const SHORTEST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(15);

pub async fn run(worker: &Worker, standing: &Receiver<Standing>) -> Infallible {
    let Worker {
        context,
        cache,
        writer,
        ..
    } = worker;
    let rest = (context.settings.renew_every / 4).clamp(SHORTEST_REST, LONGEST_REST);
    loop {
        sleep(rest).await;
        let is_needed = *standing.borrow() == Standing::Needed;
        let is_neglected = |target: &Target| {
            let observed = target.secrets.store.get(&target.namespace);
            secret_state::is_neglected(
                &target.grants,
                observed.as_ref(),
                is_needed,
                Timestamp::now(),
            )
        };
        // Each is looked up at its turn, so that a namespace which has just opted out gets nothing.
        let attend = |subject| async move {
            if let Some(target) = cache.target_of(&subject).filter(is_neglected) {
                writer.stand_in(&target).await;
            }
        };
        stream::iter(cache.subjects(|_| true))
            .for_each_concurrent(CONCURRENCY, attend)
            .await;
    }
}
