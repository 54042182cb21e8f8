//! The credential of a grant that is the same for every namespace. It is renewed ahead of any need.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::{
    backoff::FIRST_RETRY,
    connection::{Connection, SignedIn},
    mint::{Minted, Minter, TokenOrder},
    refreshed::Refreshed,
    sign_in::SharedSignIn,
};
use crate::{
    clock,
    config::Grant,
    rules::{
        secret::offer::{CredentialOffer, Progress, Urgency},
        time::until,
    },
    server::context::Change,
};

/// How long an answer from Azure is worth a review's wait.
pub const PATIENCE: Duration = Duration::from_secs(5);

pub struct FixedGrant {
    pub order: TokenOrder,
    cell: Mutex<Refreshed<Minted>>,
    started_at: Instant,
}

impl FixedGrant {
    pub fn new(grant: &Arc<Grant>) -> Self {
        Self {
            order: TokenOrder {
                grant: grant.clone(),
                names: grant.rights.listed().map(Into::into).collect(),
                reusable: None,
                namespace: None,
                urgency: None,
            },
            cell: Mutex::default(),
            started_at: Instant::now(),
        }
    }

    pub fn offer(&self, sign_in: &SharedSignIn) -> CredentialOffer {
        let of_sign_in = sign_in.cell.borrow().problem.clone();
        let cell = self.cell.lock();
        let is_starting =
            !cell.has_been_tried() && of_sign_in.is_none() && self.started_at.elapsed() < PATIENCE;
        CredentialOffer {
            credential: cell.value.as_ref().map(|minted| minted.credential.clone()),
            progress: if is_starting {
                Progress::Underway(Urgency::Review)
            } else {
                Progress::Resting
            },
            problem: of_sign_in.or_else(|| cell.problem.clone()),
        }
    }

    /// Never returns.
    pub async fn keep(&self, connection: &Connection, sign_in: &SharedSignIn, minter: &Minter) {
        loop {
            let signed_in = sign_in.other_than(None).await;
            let result = minter.mint(connection, &signed_in, &self.order).await;
            connection.count_attempt(result.as_ref().err().map(|failed| &failed.problem));
            match result {
                Ok((made, doubt)) => {
                    let renew_every = connection.context.settings.renew_every;
                    let due = made.credential.lifetime.after_periods(1.0, renew_every);
                    let is_news = self.cell.lock().succeed(made, doubt);
                    self.report(connection, is_news, true);
                    let rest = until(due, clock::now()).max(FIRST_RETRY);
                    self.wait_for_renewal(connection, sign_in, signed_in, rest)
                        .await;
                }
                Err(failed) => {
                    sign_in.doubt_after(&failed.problem);
                    let period = connection.period(Some(&signed_in));
                    let (is_news, rest) = self.cell.lock().fail(failed, period);
                    self.report(connection, is_news, is_news);
                    timeout(rest, sign_in.other_than(Some(&signed_in)))
                        .await
                        .ok();
                }
            }
        }
    }

    /// Returns after `rest`, or as soon as the identity has become another than the one `used`, or has
    /// signed in again for a refresh.
    async fn wait_for_renewal(
        &self,
        connection: &Connection,
        sign_in: &SharedSignIn,
        used: Arc<SignedIn>,
        rest: Duration,
    ) {
        let is_due = async {
            sleep(rest).await;
            // A whole registry's token is the sign-in itself. Scoped ones can be made from an old one.
            if self.order.grant.rights.patterns().is_none() {
                sign_in.other_than(Some(&used)).await;
            }
        };
        let is_another = async {
            let mut latest = used.clone();
            while latest.signer == used.signer {
                latest = sign_in.other_than(Some(&latest)).await;
            }
        };
        let is_refreshed = async {
            connection
                .context
                .refresh_after(used.refresh.lifetime.issued_at)
                .await;
            sign_in.other_than(Some(&used)).await;
        };
        tokio::select! { () = is_due => {}, () = is_another => {}, () = is_refreshed => {} }
    }

    fn report(&self, connection: &Connection, is_news: bool, changes_offer: bool) {
        let problem = self.cell.lock().problem.clone();
        connection.log_attempt(None, problem.as_deref(), is_news);
        if changes_offer {
            connection
                .context
                .announce(Change::Grant(self.order.grant.clone()));
        }
    }
}
