//! Keeps a copy of a registry's catalog, from which a prefix gets the names that no pod has yet.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{info, warn};

use super::{
    connection::{Connection, SignedIn},
    refreshed::Refreshed,
    sign_in::SharedSignIn,
};
use crate::{
    azure::catalog::{Listing, MAX_NAMES, WITHOUT_IT},
    clock,
    rules::{election::Role, problem::Kind},
    server::context::{Change, Context},
};

/// The leader reads a catalog of up to 20 pages this often.
const SHORTEST_INTERVAL: Duration = Duration::from_mins(1);
/// A larger one is read proportionally less often.
const INTERVAL_FOR_A_PAGE: Duration = Duration::from_secs(3);

#[derive(Clone, Default)]
pub struct Catalog {
    /// Sorted.
    pub names: Arc<[Box<str>]>,
    /// Whether the last listing was whole, so that a name which it lacks does not exist.
    pub is_complete: bool,
    /// Whether the first listing is under way, or one for a refresh.
    pub is_awaited: bool,
}

#[derive(Default)]
pub struct CatalogCopy(Mutex<Refreshed<Arc<[Box<str>]>>>);

impl CatalogCopy {
    pub fn get(&self, context: &Context) -> Catalog {
        let cell = self.0.lock();
        Catalog {
            names: cell.value.clone().unwrap_or_default(),
            is_complete: cell.has_been_tried() && !cell.is_failing(),
            is_awaited: !cell.has_been_tried() || context.awaits_repeat(cell.begun_at),
        }
    }

    /// Never returns.
    pub async fn keep(&self, connection: &Connection, sign_in: &SharedSignIn) {
        let mut role = connection.context.role.subscribe();
        loop {
            let signed_in = sign_in.other_than(None).await;
            let (pages, retry) = self.read(connection, &signed_in).await;
            let begun_at = self.0.lock().begun_at;
            let refresh = connection.context.refresh_after(begun_at);
            let (read_at, period) = (Instant::now(), connection.period(Some(&signed_in)));
            let for_its_size = (INTERVAL_FOR_A_PAGE * pages).min(period);
            if let Some(rest) = retry {
                timeout(rest.max(for_its_size), refresh).await.ok();
                continue;
            }
            // Only the leader adds the catalog's names to Secrets that exist.
            let as_leader = async {
                sleep_until(read_at + for_its_size.max(SHORTEST_INTERVAL)).await;
                role.wait_for(|role| *role == Role::Leader).await.ok();
            };
            tokio::select! { () = as_leader => {}, () = sleep(period) => {}, () = refresh => {} }
        }
    }

    /// Returns the number of pages and, if the listing was cut short, how soon to try again.
    async fn read(&self, connection: &Connection, signed_in: &SignedIn) -> (u32, Option<Duration>) {
        let Connection {
            context,
            http,
            identity,
            limits,
            ..
        } = connection;
        let (mut listing, begun_at) = (Listing::default(), clock::now());
        limits.end_of_pause().await;
        let read = listing.read(http, &identity.server, &signed_in.refresh, || {
            limits.catalog_turn()
        });
        let result = read.await.inspect_err(|problem| limits.heed(problem));

        let before = self.get(context);
        let mut cell = self.0.lock();
        cell.begun_at = begun_at;
        let (is_news, retry) = match result {
            Ok(()) => (
                cell.succeed(listing.names.into_iter().collect(), None),
                None,
            ),
            Err(problem) => {
                // What is known stays, since the pages that were not read may have it.
                let room = MAX_NAMES - before.names.len();
                listing
                    .names
                    .retain(|name| before.names.binary_search(name).is_err());
                let new = listing.names.into_iter().take(room);
                let mut names: Vec<_> = new.chain(before.names.iter().cloned()).collect();
                names.sort_unstable();
                cell.value = Some(names.into());
                // An identity without the right to list is a lasting choice, and no reason to hurry.
                let may_pass = problem.kind != Kind::Refused;
                let (is_news, rest) = cell.fail(problem.into(), connection.period(Some(signed_in)));
                (is_news, may_pass.then_some(rest))
            }
        };
        let (registry, identity_name) = (&*identity.server, &*identity.identity_name);
        match &cell.problem {
            _ if !is_news => {}
            Some(problem) => warn!(registry, identity = identity_name, "{problem} {WITHOUT_IT}"),
            None => info!(
                registry,
                identity = identity_name,
                "the catalog can be read again"
            ),
        }
        drop(cell);

        let after = self.get(context);
        context
            .metrics
            .catalog(identity, after.names.len(), after.is_complete);
        if before.is_awaited || before.names != after.names {
            context.announce(Change::Identity(identity.clone()));
        }
        (listing.pages.try_into().unwrap_or(u32::MAX), retry)
    }
}
