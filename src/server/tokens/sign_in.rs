//! Keeps one of pullkey's own identities signed in, so that no team waits while Entra hangs.

use std::sync::Arc;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    backoff::{Backoff, FIRST_RETRY},
    connection::{Connection, SignedIn},
    refreshed::Refreshed,
};
use crate::{
    clock,
    rules::{
        problem::{Kind, Problem},
        secret::entitlement::Signer,
        time::until,
    },
    server::context::{Change, Context},
};

pub struct SharedSignIn {
    pub cell: watch::Sender<Refreshed<Arc<SignedIn>>>,
    /// That of the last sign-in or, until there has been one, of the identity's file.
    pub signer: Mutex<Signer>,
    is_doubted: Notify,
    context: Arc<Context>,
}

impl Refreshed<Arc<SignedIn>> {
    pub fn unexpired(&self) -> Option<Arc<SignedIn>> {
        self.value.clone().filter(|last| !last.has_expired())
    }
}

impl SharedSignIn {
    pub fn new(connection: &Connection) -> Self {
        Self {
            cell: watch::Sender::default(),
            signer: connection.own_signer().into(),
            is_doubted: Notify::new(),
            context: connection.context.clone(),
        }
    }

    /// Waits until there is a sign-in that has not expired, and is not the `used` one. After a
    /// refresh it waits for the next attempt, so that no token is made with the rights of before.
    pub async fn other_than(&self, used: Option<&Arc<SignedIn>>) -> Arc<SignedIn> {
        let mut changes = self.cell.subscribe();
        loop {
            let found = changes.borrow_and_update().unexpired();
            match found.filter(|_| !self.awaits_repeat()) {
                Some(found) if used.is_none_or(|used| !Arc::ptr_eq(used, &found)) => return found,
                _ => _ = changes.changed().await,
            }
        }
    }

    pub fn awaits_repeat(&self) -> bool {
        self.context.awaits_repeat(self.cell.borrow().begun_at)
    }

    pub async fn first_attempt(&self) {
        let mut changes = self.cell.subscribe();
        changes.wait_for(Refreshed::has_been_tried).await.ok();
    }

    /// Why no token can be made, if there is no sign-in to make one from.
    pub fn obstacle(&self) -> Option<Arc<Problem>> {
        let cell = self.cell.borrow();
        cell.problem.clone().filter(|_| cell.unexpired().is_none())
    }

    /// Has the next sign-in made soon. The one in hand stays in use until then.
    pub fn renew_early(&self) {
        self.is_doubted.notify_one();
    }

    /// After a token has failed, a new sign-in shows whether the fault is this replica's, and picks
    /// up a role that has been assigned since. It would only add to a 429.
    pub fn doubt_after(&self, problem: &Problem) {
        if problem.kind != Kind::Throttled {
            self.renew_early();
        }
    }

    /// Never returns.
    pub async fn keep(&self, connection: &Connection) {
        let renew_every = connection.context.settings.renew_every;
        // One team's failing token must not keep everybody signing in.
        let mut early = None;
        loop {
            let begun_at = clock::now();
            let attempt = connection.sign_in().await;
            self.is_doubted.notified().now_or_never();
            let signed_in = match attempt {
                Ok(signed_in) => signed_in,
                Err(failed) => {
                    connection.count_attempt(Some(&failed.problem));
                    let mut outcome = Default::default();
                    self.cell.send_modify(|cell| {
                        cell.begun_at = begun_at;
                        outcome = cell.fail(failed, connection.period(cell.value.as_deref()));
                    });
                    let (is_news, rest) = outcome;
                    self.report(connection, is_news, false);
                    timeout(rest, self.context.refresh_after(begun_at))
                        .await
                        .ok();
                    continue;
                }
            };
            let last_signer = std::mem::replace(&mut *self.signer.lock(), signed_in.signer.clone());
            let mut is_news = false;
            self.cell.send_modify(|cell| {
                cell.begun_at = begun_at;
                is_news = cell.succeed(signed_in.clone(), None);
            });
            self.report(connection, is_news, last_signer != signed_in.signer);

            let due = signed_in.refresh.lifetime.after_periods(1.0, renew_every);
            let spacing =
                early.get_or_insert_with(|| Backoff::new(connection.period(Some(&signed_in))));
            let earliest = Instant::now() + spacing.delay(None);
            tokio::select! {
                () = sleep(until(due, clock::now()).max(FIRST_RETRY)) => early = None,
                () = self.is_doubted.notified().then(|()| sleep_until(earliest)) => {}
                () = self.context.refresh_after(begun_at) => {}
            }
        }
    }

    fn report(&self, connection: &Connection, is_news: bool, has_new_signer: bool) {
        if is_news {
            let problem = self.cell.borrow().problem.clone();
            connection.log_attempt(None, problem.as_deref(), true);
        }
        if is_news || has_new_signer {
            let change = Change::Identity(connection.identity.clone());
            connection.context.announce(change);
        }
    }
}
